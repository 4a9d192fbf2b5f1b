"""Running a task's evaluator. Output that cannot be understood gives no score."""

import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from eventflow.compute.commands import run_trusted
from eventflow.compute.threads import in_thread
from eventflow.core.estimates import standard_error
from eventflow.core.units import clip, headline, parse_duration_ms
from eventflow.core.values import Evidence, Usage
from eventflow.tasks.cases import read_cases
from eventflow.tasks.fingerprints import scratch_stamps
from eventflow.tasks.package import Task

FAILED = "the evaluator failed"
MAX_LINE = 1_000_000
MAX_MESSAGE = 4000
MAX_FAULT = 8000
MAX_METRICS = 50


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """The last line that an evaluator prints."""

    valid: bool = True
    score: float | None = None
    std_error: float | None = None
    holdout: float | None = None
    metrics: dict[str, Any] | None = None
    message: str | None = None
    # Evaluators were free to print these keys before they had a meaning, so no value of theirs is an error.
    cases: Any = None
    holdout_cases: Any = None
    chance: Any = None


async def evaluate(
    task: Task, artifact: Path, gpus: Sequence[str] = (), seed: int = 0
) -> tuple[Evidence, Usage]:
    """Score a copy of the artifact, which lies outside every workspace."""
    artifact = artifact.absolute()
    if await in_thread(_holds_link, artifact):
        # The evaluator can read the private files, and would follow a link to them.
        return Evidence(valid=False, message=f"{task.info.artifact} is or holds a symbolic link"), Usage()
    before = await in_thread(scratch_stamps, task)
    try:
        finished = await run_trusted(
            [*task.evaluator_argv, str(artifact)],
            task.root,
            timeout_ms=parse_duration_ms(task.evaluator.timeout),
            gpus=tuple(gpus[: task.evaluator.gpus]),
            seed=seed,
        )
    except OSError as error:
        return _fault(f"The evaluator could not be started: {error}"), Usage()
    finally:
        after = await in_thread(scratch_stamps, task)
        for name in before.keys() | after.keys():
            if before.get(name) != after.get(name):
                task.written.setdefault(name, name in before)
    if finished.outcome == "timed_out":
        fault = f"The evaluator was stopped at its time-out of {task.evaluator.timeout}.\n{finished.stderr}"
        return _fault(fault, f"{FAILED}: it did not finish in {task.evaluator.timeout}"), finished.usage
    if finished.exit_code != 0:
        how = finished.outcome if finished.exit_code is None else f"exit status {finished.exit_code}"
        fault = f"The evaluator ended with {how}.\n{finished.stderr or finished.stdout}"
        return _fault(fault), finished.usage
    line = finished.stdout.rstrip().rpartition("\n")[2].rpartition("\r")[2]
    try:
        return _normalize(line, artifact, task.info.artifact), finished.usage
    except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        fault = (
            f'The last line of output must be JSON such as {{"score": 4.2}}, but was {headline(line, 200)!r}'
        )
        return _fault(f"{fault}: {error}\n{finished.stderr}"), finished.usage


def _holds_link(artifact: Path) -> bool:
    return artifact.is_symlink() or any(
        os.path.islink(f"{top}/{name}") for top, dirs, files in os.walk(artifact) for name in dirs + files
    )


def _fault(fault: str, message: str = FAILED) -> Evidence:
    return Evidence(valid=False, message=message, fault=_text(fault, MAX_FAULT))


def _text(text: str, limit: int) -> str:
    """JSON can hold a lone surrogate, which the log cannot store as UTF-8."""
    return clip(text.strip(), limit).encode(errors="replace").decode()


def _normalize(line: str, artifact: Path, name: str) -> Evidence:
    if len(line) > MAX_LINE:
        raise ValueError(f"it is longer than {MAX_LINE} characters")
    verdict = msgspec.convert(json.loads(line), Verdict)
    message = _text((verdict.message or "").replace(str(artifact), name), MAX_MESSAGE)
    if not verdict.valid:
        return Evidence(valid=False, message=message or "the evaluator calls the artifact invalid")
    if verdict.score is None:
        raise ValueError("it has no score")
    if not math.isfinite(verdict.score):
        return Evidence(valid=False, message=f"the score is {verdict.score}, which is not a finite number")
    if not math.isfinite(verdict.holdout or 0) or not 0 <= (verdict.std_error or 0) < math.inf:
        raise ValueError("holdout must be finite, and std_error finite and not negative")
    metrics = [
        (_text(headline(key, 80), 80), float(value))
        for key, value in (verdict.metrics or {}).items()
        if type(value) in (int, float) and abs(value) < 1e308 and not re.search("hold.?out", key, re.I)
    ]
    has_chance = type(verdict.chance) in (int, float) and abs(verdict.chance) < 1e308
    evidence = Evidence(
        valid=True,
        score=verdict.score,
        std_error=verdict.std_error,
        holdout=verdict.holdout,
        metrics=dict(metrics[:MAX_METRICS]),
        message=message,
        chance=float(verdict.chance) if has_chance else None,
    )
    return _with_cases(evidence, verdict)


def _with_cases(evidence: Evidence, verdict: Verdict) -> Evidence:
    try:
        cases = read_cases(verdict.cases, verdict.score, "cases")
        holdout_cases = read_cases(verdict.holdout_cases, verdict.holdout, "holdout_cases")
    except ValueError as error:
        problem = f"Results are not compared case by case, as {error}."
        return msgspec.structs.replace(evidence, cases_problem=problem)
    std_error = evidence.std_error
    if std_error is None and cases:
        std_error = standard_error(cases)
    return msgspec.structs.replace(evidence, cases=cases, holdout_cases=holdout_cases, std_error=std_error)
