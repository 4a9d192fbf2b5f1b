"""Trying a task out: the quick checks before every run, and the full ones of `eventflow task check`."""

import asyncio
import dataclasses
import os
import re
import shutil
import statistics
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

import msgspec

from eventflow.compute.hardware import probe_pool
from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.run_once import run_once
from eventflow.compute.sandbox import choose_mode
from eventflow.compute.threads import in_thread
from eventflow.core.estimates import all_same
from eventflow.core.units import clip, format_error, format_score, parse_duration_ms
from eventflow.core.values import Evidence
from eventflow.tasks.check_result import CheckResult
from eventflow.tasks.evaluator import FAILED, evaluate
from eventflow.tasks.fingerprints import Fingerprinter, first_difference
from eventflow.tasks.leaks import copied_answers, editable_installs
from eventflow.tasks.package import PASS_THE_SEED, Task, copy_start, sandbox_for, start_files, with_seed
from eventflow.tasks.rebuilding import rebuild

QUICK_TIMEOUT = "2s"
BASELINE_TIMEOUT = "1h"
_REBUILT = "the rebuild step"
_BASELINE = "the baseline"
_BROKEN = {"missing": None, "empty": b"", "garbage": b"not an artifact\n\x00\xff{[,\n"}
# A missing artifact cannot cause these errors, so the evaluator would crash on every artifact.
_BROKEN_EVALUATOR = re.compile(
    r"^(SyntaxError|IndentationError|ModuleNotFoundError|NotImplementedError)\b", re.M
)


async def quick_findings(task: Task, python: str) -> list[CheckResult]:
    """The problems to report before the first model call. A run does not start if one has failed."""
    copies, installs = await asyncio.gather(
        in_thread(copied_answers, task), in_thread(editable_installs, task, python)
    )
    findings = [CheckResult("private files", "warning", message) for message in copies]
    findings += [CheckResult("editable installs", "warning", message) for message in installs]
    if task.built_from or task.evaluator.gpus:
        return findings
    quick = dataclasses.replace(
        task, evaluator=msgspec.structs.replace(task.evaluator, timeout=QUICK_TIMEOUT)
    )
    for kind in ("missing", "garbage"):
        evidence = await _try_broken(quick, kind, ())
        if evidence.valid:
            return [*findings, CheckResult(f"{kind} artifact", "warning", _too_lenient(kind, evidence))]
        if kind == "missing" and _BROKEN_EVALUATOR.search(evidence.fault or ""):
            message = f"The task's evaluator cannot run. {evidence.fault}"
            return [*findings, CheckResult("evaluator", "failed", message)]
        if evidence.fault and evidence.message != FAILED:  # It timed out, and a second try would too.
            break
    return findings


async def _try_broken(task: Task, kind: str, gpus: Sequence[str]) -> Evidence:
    with tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        artifact = Path(scratch, Path(task.info.artifact).name)
        if (content := _BROKEN[kind]) is not None:
            if artifact.suffix:
                artifact.write_bytes(content)
            else:  # A name without a suffix is taken to be a folder.
                artifact.mkdir()
                if content:
                    (artifact / "garbage").write_bytes(content)
        return (await evaluate(task, artifact, gpus))[0]


def _too_lenient(kind: str, evidence: Evidence) -> str:
    return (
        f"The evaluator gives a score of {format_score(evidence.score or 0)} when the artifact is {kind}. "
        'Make it print {"valid": false, "message": "..."} instead.'
    )


def trial_sandbox(task: Task, python: str, mounts: Sequence[str]) -> Sandbox:
    """What a run would give its commands. No model's code runs in a check, so it can do without a sandbox."""
    plain = Sandbox(
        mode=choose_mode("auto") or "none",
        python=os.path.abspath(python),
        mounts=tuple(map(os.path.abspath, mounts)),
    )
    return sandbox_for(task, plain)


async def full_checks(task: Task, sandbox: Sandbox) -> AsyncIterator[CheckResult]:
    """Each check's result, as soon as it is known."""
    gpus = probe_pool(None, None).gpus
    for check in checks_of_any_task(task):
        yield check
    installs = editable_installs(task, sandbox.python)
    yield _leak_check("editable installs", installs, "None points at the start files.")
    with tempfile.TemporaryDirectory(prefix="eventflow-") as folder:
        scratch = Path(folder)
        crashes = 0
        fingerprinter = Fingerprinter(task, scratch / "fingerprints")
        recorded = fingerprinter.take()
        for kind in _BROKEN:
            evidence = await _try_broken(task, kind, gpus)
            name = f"{kind} artifact"
            if evidence.valid:
                yield CheckResult(name, "failed", _too_lenient(kind, evidence))
            elif kind == "missing" and _BROKEN_EVALUATOR.search(evidence.fault or ""):
                yield CheckResult("evaluator", "failed", str(evidence.fault))
                return
            elif evidence.fault:
                crashes += 1
                yield CheckResult(
                    name, "warning", f"Refused, but the agent would not hear why. {evidence.fault}"
                )
            else:
                yield CheckResult(name, "passed", f"Refused: {evidence.message}")
        found = await _valid_artifact(task, sandbox, gpus, scratch)
        if not isinstance(found, CheckResult):
            for check in await _try_valid(task, *found, sandbox, gpus, scratch):
                yield check
        elif crashes == len(_BROKEN):  # The evaluator has not been seen to work on any artifact.
            yield msgspec.structs.replace(found, status="failed")
        else:
            yield found
        yield _package_check(task, first_difference(recorded, fingerprinter.take()))


def checks_of_any_task(task: Task) -> Iterator[CheckResult]:
    for notice in task.notices:
        yield CheckResult(task.info.kind, "passed", notice)
    for caution in task.cautions:
        yield CheckResult(caution.kind, "warning", caution.message)
    if task.private:
        passed = "None has a copy in the data or the start files."
        yield _leak_check("private files", copied_answers(task), passed)


def _leak_check(name: str, problems: list[str], if_none: str) -> CheckResult:
    if problems:
        return CheckResult(name, "failed", "\n".join(problems))
    return CheckResult(name, "passed", if_none)


async def _valid_artifact(
    task: Task, sandbox: Sandbox, gpus: Sequence[str], scratch: Path
) -> tuple[str, Path] | CheckResult:
    """An artifact that ought to be valid and where it came from, or else why there is none."""
    info = task.info
    workspace = scratch / "workspace"
    copy_start(task, workspace)
    cpus = tuple(sorted(os.sched_getaffinity(0)))
    if info.baseline and (problem := await _run_baseline(task, workspace, sandbox, gpus, scratch, 0)):
        return CheckResult("baseline", "failed", problem)
    if task.rebuild and (info.baseline or start_files(task)):
        rebuilt, problem = await rebuild(task, workspace, sandbox, cpus, gpus, scratch / "rebuild", 0)
        if problem is None:
            return _REBUILT, workspace / info.artifact
        if info.baseline:  # Without one, the start files are not meant to work yet.
            # The task's author sees the output, even where the agent would not.
            cause = problem.partition(". Its")[0]
            return CheckResult("rebuild", "failed", f"{cause}.\n{clip(rebuilt.completion.output, 4000)}")
    elif (workspace / info.artifact).exists():
        return _BASELINE if info.baseline else "the start files", workspace / info.artifact
    return _example_artifact(task, scratch)


async def _run_baseline(
    task: Task, workspace: Path, sandbox: Sandbox, gpus: Sequence[str], scratch: Path, seed: int
) -> str | None:
    """Returns what went wrong, if anything did."""
    info = task.info
    assert info.baseline is not None
    launch = Launch(
        id=1,
        command=with_seed(info.baseline, seed),
        timeout_ms=parse_duration_ms(BASELINE_TIMEOUT),
        cpus=tuple(sorted(os.sched_getaffinity(0))),
        gpus=tuple(gpus),
        seed=seed,
    )
    # No artifact is named, so one among the start files stays, as it does when a run sets its floor.
    ran = (await run_once(workspace, launch, sandbox, scratch / "baseline")).completion
    if ran.exit_code != 0:
        problem = f"failed. {ran.detail}"
    elif not task.rebuild and not (workspace / info.artifact).exists():
        problem = f"did not write {info.artifact}"
    else:
        return None
    return f"`{info.baseline}` {problem}\n{clip(ran.output, 4000)}"


def _example_artifact(task: Task, scratch: Path) -> tuple[str, Path] | CheckResult:
    """A copy of the package's example or sample submission, and its name."""
    artifact = Path(task.info.artifact)
    examples = sorted(task.root.glob("private/example*"))
    if task.data:
        examples += sorted(task.data.glob("*[sS]ample*[sS]ubmission*"))
    if not examples:
        remedy = f"Set `baseline`, or put a valid one at private/example{artifact.suffix}."
        return CheckResult("valid artifact", "warning", f"There is none to try. {remedy}")
    example = examples[0]
    copy = scratch / "example" / artifact.name
    copy.parent.mkdir()
    if example.is_dir():
        shutil.copytree(example, copy)
    else:
        shutil.copyfile(example, copy)
    return f"{example.parent.name}/{example.name}", copy


async def _try_valid(
    task: Task, origin: str, artifact: Path, sandbox: Sandbox, gpus: Sequence[str], scratch: Path
) -> list[CheckResult]:
    first, _ = await evaluate(task, artifact, gpus)
    if first.score is None:
        return [CheckResult("valid artifact", "failed", f"From {origin}: {first.fault or first.message}")]
    message = f"From {origin}: {task.info.metric} {format_score(first.score)}."
    results = [CheckResult("valid artifact", "passed", message)]
    if first.cases_problem:
        results.append(CheckResult("cases", "warning", first.cases_problem))
    second, _ = await evaluate(task, artifact, gpus)
    if (second.score, second.holdout) != (first.score, first.holdout) and task.info.repeats == 1:
        again = second.message if second.score is None else second.score
        message = f"It then got {again}, so luck could pass for progress. Seed the evaluator."
        return [*results, CheckResult("determinism", "warning", message)]
    if origin not in (_REBUILT, _BASELINE):
        return [*results, CheckResult("determinism", "passed", "The evaluator gave it the same score again.")]
    return [*results, await _measure_again(task, first.score, sandbox, gpus, scratch)]


async def _measure_again(
    task: Task, score: float, sandbox: Sandbox, gpus: Sequence[str], scratch: Path
) -> CheckResult:
    """Make the artifact anew on two other seeds, as a run that learns the noise does."""
    scores = [score]
    cpus = tuple(sorted(os.sched_getaffinity(0)))
    for seed in (1, 2):
        temp = scratch / f"seed-{seed}"
        if task.rebuild:
            made, problem = await rebuild(task, scratch / "workspace", sandbox, cpus, gpus, temp, seed)
            folder = made.folder
        else:
            folder = temp / "workspace"
            copy_start(task, folder)
            problem = await _run_baseline(task, folder, sandbox, gpus, temp, seed)
        if problem:
            return CheckResult("determinism", "failed", f"On seed {seed}, {problem}")
        evidence, _ = await evaluate(task, folder / task.info.artifact, gpus, seed)
        if evidence.score is None:
            return CheckResult(
                "determinism", "failed", f"On seed {seed}: {evidence.fault or evidence.message}"
            )
        scores.append(evidence.score)
    return noise_check(task, scores)


def noise_check(task: Task, scores: list[float]) -> CheckResult:
    if all_same(scores):
        message = "Made anew on three seeds, it got the same score each time."
        if task.info.repeats > 1:
            message += f" {PASS_THE_SEED}"
        return CheckResult("determinism", "passed", message)
    found = (
        f"It is noisy: three seeds gave {', '.join(map(format_score, scores))}, "
        f"a standard deviation of {format_error(statistics.stdev(scores))}."
    )
    if task.info.repeats > 1:
        return CheckResult("determinism", "passed", f"{found} A run measures an unsure lead again.")
    remedy = "Set repeats = 5" if task.info.rebuild else "Run it under [rebuild], with repeats = 5"
    return CheckResult("determinism", "warning", f"{found} Luck could pass for progress. {remedy}.")


def _package_check(task: Task, difference: str | None) -> CheckResult:
    remedy = "Make it write to a temporary folder."
    if difference:
        problem = f"The evaluator alters its package: {difference}. A run would reject every result."
        return CheckResult("package", "failed", f"{problem} {remedy}")
    if task.written:
        problem = f"The evaluator writes {', '.join(sorted(task.written)[:5])} in its package"
        return CheckResult(
            "package", "warning", f"{problem}, which evaluations at the same time share. {remedy}"
        )
    return CheckResult("package", "passed", "The evaluator leaves it as it was.")
