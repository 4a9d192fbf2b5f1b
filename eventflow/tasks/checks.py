"""Trying a task out: the quick checks before every run, and the full ones of `eventflow task check`."""

import asyncio
import dataclasses
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from eventflow.compute.commands import run_command
from eventflow.compute.hardware import probe_pool
from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.sandbox import choose_mode
from eventflow.compute.threads import in_thread
from eventflow.core.units import clip, format_score, parse_duration_ms
from eventflow.core.values import Evidence, Value
from eventflow.tasks.evaluator import FAILED, evaluate, rebuild
from eventflow.tasks.fingerprints import Fingerprinter, first_difference
from eventflow.tasks.leaks import copied_answers, editable_installs
from eventflow.tasks.package import Task, copy_start, start_files

QUICK_TIMEOUT = "2s"
BASELINE_TIMEOUT = "1h"
_BROKEN = {"missing": None, "empty": b"", "garbage": b"not an artifact\n\x00\xff{[,\n"}
# A missing artifact cannot be to blame for these, so the evaluator would crash on every artifact.
_HOPELESS = re.compile(r"^(SyntaxError|IndentationError|ModuleNotFoundError|NotImplementedError)\b", re.M)

Status = Literal["passed", "warning", "failed"]


class Finding(Value, frozen=True):
    fatal: bool
    message: str


class Check(Value, frozen=True):
    name: str
    status: Status
    message: str


async def quick_findings(task: Task, python: str) -> list[Finding]:
    """What a user should hear before the first model call. A fatal finding makes a run pointless."""
    copies, installs = await asyncio.gather(
        in_thread(copied_answers, task), in_thread(editable_installs, task, python)
    )
    findings = [Finding(False, message) for message in copies + installs]
    if task.built_from or task.evaluator.gpus:
        return findings
    hasty = dataclasses.replace(
        task, evaluator=msgspec.structs.replace(task.evaluator, timeout=QUICK_TIMEOUT)
    )
    for kind in ("missing", "garbage"):
        evidence = await _try_broken(hasty, kind, ())
        if evidence.valid:
            return [*findings, Finding(False, _too_lenient(kind, evidence))]
        if kind == "missing" and _HOPELESS.search(evidence.fault or ""):
            return [*findings, Finding(True, f"The task's evaluator cannot run. {evidence.fault}")]
        if evidence.fault and evidence.message != FAILED:  # It is too slow to try again before every run.
            break
    return findings


async def _try_broken(task: Task, kind: str, gpus: Sequence[str]) -> Evidence:
    with tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        artifact = Path(scratch, Path(task.info.artifact).name)
        if (content := _BROKEN[kind]) is not None:
            if artifact.suffix:
                artifact.write_bytes(content)
            else:  # A name without a suffix is taken for a folder's.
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
    return Sandbox(
        mode=choose_mode("auto") or "none",
        python=os.path.abspath(python),
        data=str(task.data) if task.data else None,
        mounts=tuple(map(os.path.abspath, mounts)),
        hidden=tuple(map(str, task.hidden)),
    )


async def full_checks(task: Task, sandbox: Sandbox) -> AsyncIterator[Check]:
    """Each check's result, as soon as it is known."""
    gpus = probe_pool(None, None).gpus
    for notice in task.notices:
        yield Check("table", "passed", notice)
    for name, problems, fine in (
        ("private files", copied_answers(task), "None has a copy in the data or the start files."),
        ("editable installs", editable_installs(task, sandbox.python), "None points at the start files."),
    ):
        yield Check(name, "failed" if problems else "passed", "\n".join(problems) or fine)
    with tempfile.TemporaryDirectory(prefix="eventflow-") as folder:
        scratch = Path(folder)
        crashes = 0
        fingerprinter = Fingerprinter(task, scratch / "fingerprints")
        recorded = fingerprinter.take()
        for kind in _BROKEN:
            evidence = await _try_broken(task, kind, gpus)
            name = f"{kind} artifact"
            if evidence.valid:
                yield Check(name, "failed", _too_lenient(kind, evidence))
            elif kind == "missing" and _HOPELESS.search(evidence.fault or ""):
                yield Check("evaluator", "failed", str(evidence.fault))
                return
            elif evidence.fault:
                crashes += 1
                yield Check(name, "warning", f"Refused, but the agent would not hear why. {evidence.fault}")
            else:
                yield Check(name, "passed", f"Refused: {evidence.message}")
        found = await _valid_artifact(task, sandbox, gpus, scratch)
        if isinstance(found, Check):
            yield msgspec.structs.replace(found, status="failed") if crashes == len(_BROKEN) else found
        else:
            for check in await _try_valid(task, *found, gpus):
                yield check
        yield _package_check(task, first_difference(recorded, fingerprinter.take()))


async def _valid_artifact(
    task: Task, sandbox: Sandbox, gpus: Sequence[str], scratch: Path
) -> tuple[str, Path] | Check:
    """An artifact that ought to be valid and where it came from, or else why there is none."""
    info = task.info
    workspace = scratch / "workspace"
    copy_start(task, workspace)
    cpus = tuple(sorted(os.sched_getaffinity(0)))
    if info.baseline:
        timeout_ms = parse_duration_ms(BASELINE_TIMEOUT)
        launch = Launch(id=1, command=info.baseline, timeout_ms=timeout_ms, cpus=cpus, gpus=tuple(gpus))
        ran = await run_command(workspace, launch, sandbox, scratch / "baseline")
        if ran.exit_code != 0 or not (task.rebuild or (workspace / info.artifact).exists()):
            problem = f"did not write {info.artifact}" if ran.exit_code == 0 else f"failed. {ran.detail}"
            return Check("baseline", "failed", f"`{info.baseline}` {problem}\n{clip(ran.output, 4000)}")
    if task.rebuild and (info.baseline or start_files(task)):
        ran, failure = await rebuild(task, workspace, sandbox, cpus, gpus, scratch / "rebuild")
        if failure is None:
            return "the rebuild step", workspace / info.artifact
        if info.baseline:  # Without one, the start files are not meant to work yet.
            return Check("rebuild", "failed", f"{failure.partition('. Its')[0]}.\n{clip(ran.output, 4000)}")
    elif (workspace / info.artifact).exists():
        return "the baseline" if info.baseline else "the start files", workspace / info.artifact
    samples = sorted(task.data.glob("*[sS]ample*[sS]ubmission*")) if task.data else []
    for example in [*sorted(task.root.glob("private/example*")), *samples]:
        copy = scratch / "example" / Path(info.artifact).name
        copy.parent.mkdir()
        (shutil.copytree if example.is_dir() else shutil.copyfile)(example, copy)
        return f"{example.parent.name}/{example.name}", copy
    remedy = f"Set `baseline`, or put a valid one at private/example{Path(info.artifact).suffix}."
    return Check("valid artifact", "warning", f"There is none to try. {remedy}")


async def _try_valid(task: Task, origin: str, artifact: Path, gpus: Sequence[str]) -> list[Check]:
    first, _ = await evaluate(task, artifact, gpus)
    if first.score is None:
        return [Check("valid artifact", "failed", f"From {origin}: {first.fault or first.message}")]
    second, _ = await evaluate(task, artifact, gpus)
    scored = Check(
        "valid artifact", "passed", f"From {origin}: {task.info.metric} {format_score(first.score)}."
    )
    if (second.score, second.holdout) == (first.score, first.holdout):
        return [scored, Check("determinism", "passed", "It got the same score again.")]
    again = (
        f"It then got {second.score or second.message}, so luck could pass for progress. Seed the evaluator."
    )
    return [scored, Check("determinism", "warning", again)]


def _package_check(task: Task, difference: str | None) -> Check:
    remedy = "Make it write to a temporary folder."
    if difference:
        problem = f"The evaluator alters its package: {difference}. A run would reject every result."
        return Check("package", "failed", f"{problem} {remedy}")
    if task.written:
        problem = f"The evaluator writes {', '.join(sorted(task.written)[:5])} in its package"
        return Check("package", "warning", f"{problem}, which evaluations at the same time share. {remedy}")
    return Check("package", "passed", "The evaluator leaves it as it was.")
