"""Using a run's answer: on the true test answers, and on new rows. Neither writes to the log."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.hardware import probe_pool
from eventflow.compute.interface import Launch
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.state import Answer, RunState
from eventflow.tasks.fingerprints import table_files
from eventflow.tasks.package import load_package
from eventflow.tasks.sources import find_task
from eventflow.tables.final import TablePackage
from eventflow.benchmarks.grading import Grade, grade, grade_entry
from eventflow.tables.sources import competition_folder
from eventflow.runtime.final_answer import run_member
from eventflow.runtime.result.folder import member_name
from eventflow.runtime.setup import make_sandbox
from eventflow.runtime.tasks import checked_task, package_fault
from eventflow.store.database import disk_errors
from eventflow.store.history import History

_MEMBER_TIMEOUT_MS = 7 * 24 * 3_600_000  # The new file may be of any size, and someone is watching.


def grade_run(path: Path, leaderboards: Path | None = None, source: str | None = None) -> Grade:
    """The true answers are read only once the run has ended, so that they cannot steer it."""
    with History.open(path) as history:
        state = history.state()
        if history.folder is None:
            raise EventflowError(f"{path} is an export, which has no result/. Name the run's folder.")
        if state.status != "ended":
            raise EventflowError(f"{path} has not ended. Wait for it, or end it: eventflow stop {path}")
        _answer(state, path)
        result = (history.folder.result / state.task.artifact).absolute()
    if not result.exists():
        raise EventflowError(f"{result} is gone. `eventflow resume {path}` writes it again.")
    place = find_task(source or state.task.source)
    if state.task.table:
        return grade(place, state.options.table, result, leaderboards)
    task, entry = load_package(place), result.with_name("entry.csv")
    if task.competition is None:
        raise EventflowError(
            f"{state.task.name} has no test answers but its evaluator's. `eventflow status` has that score."
        )
    command = [sys.executable, "split.py", str(result), str(entry)]
    if (done := subprocess.run(command, cwd=task.root, capture_output=True, text=True)).returncode:
        raise EventflowError(f"{task.root / 'split.py'} could not make the entry:\n{done.stderr[-2000:]}")
    return grade_entry(task.competition, entry, leaderboards)


def list_for_mlebench(graded: Grade, jsonl: Path) -> None:
    """Add the line that `mlebench grade` reads, unless the file has it."""
    line = json.dumps({"competition_id": graded.competition, "submission_path": graded.submission})
    with disk_errors(jsonl), jsonl.open("a+", encoding="utf-8", errors="replace") as file:
        file.seek(0)
        if line not in (text := file.read()).splitlines():
            file.write("\n" * (text[-1:] not in "\n") + line + "\n")


def predict(path: Path, rows: Path, out: Path, source: str | None, notify: Callable[[str], None]) -> None:
    """Train the answer's members on all labelled rows, and write their mixed predictions for `rows`."""
    with History.open(path) as history, tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        state, temp = history.state(), Path(scratch).resolve()
        if not state.task.table:
            raise EventflowError(
                f"{state.task.name} is no table task. `eventflow replay --to best --into DIR` has its code."
            )
        _answer(state, path)
        source = source or state.task.source
        origin = Path(source).absolute()
        _check_destination(out, [rows, *_tables_at(origin)], history.path)
        package = _package(history, state, source, temp, notify)
        task = load_package(package)
        table = TablePackage(package)
        new = table.view_for(rows, temp / "data")
        for notice in new.notices:
            notify(notice)
        hidden = [str(path.resolve()) for path in (history.path, competition_folder(origin) or origin)]
        # An export may be a stranger's, so what it says of the sandbox is not taken on trust.
        options = state.options if history.folder else Options(model=state.options.model)
        sandbox = make_sandbox(task, options, temp, [])
        sandbox = replace(sandbox, data=str(temp / "data"), hidden=(*sandbox.hidden, *hidden))
        pool, shares = probe_pool(None, None), {}
        for member, weight in _answer(state, path).members:
            name = member_name(member)
            notify(f"Training {name}: {member.command}")
            launch = Launch(
                id=1,
                command=member.command or "echo No command was submitted with it; false",
                timeout_ms=_MEMBER_TIMEOUT_MS,
                cpus=pool.cpus,
                gpus=pool.gpus,
            )
            output, problem, _ = asyncio.run(run_member(history.blobs, member, launch, sandbox, temp / name))
            if problem := problem or new.fault(output):
                notify(f"{name} is left out, as {problem}")
            else:
                shares[output] = weight
        if not shares:
            raise EventflowError(f"No member of the answer could predict {rows}. The reasons are above.")
        with disk_errors(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            new.deliver(shares, out)


def _package(
    history: History, state: RunState, source: str, temp: Path, notify: Callable[[str], None]
) -> Path:
    """The rows that the run was scored on: its own copy if that is intact, or else built anew in `temp`."""
    own = history.path / "task"
    if own.exists():
        fault = package_fault(history.path, state.setup)
        if fault is None:
            return own
        notify(f"{own} is not what the run was scored on: {fault}. Reading {source} instead.")
    return checked_task(source, state.options, temp, state.setup)[0].root


def _tables_at(origin: Path) -> list[Path]:
    with suppress(EventflowError):  # The folder may have changed in any way since the run.
        return [Path(file) for _, file in table_files(origin)]
    return list(origin.iterdir())


def _answer(state: RunState, path: Path) -> Answer:
    if state.answer is None:
        raise EventflowError(f"{path} has no result, as nothing has passed the gate.")
    return state.answer


def _check_destination(out: Path, inputs: list[Path], run: Path) -> None:
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise EventflowError(f"The predictions are a CSV file, so --out {out} must be a name ending in .csv.")
    if out.exists() and any(path.exists() and os.path.samefile(out, path) for path in inputs):
        raise EventflowError(f"--out {out} would overwrite your data. Give another name.")
    if not os.access(next(path for path in (out, *out.absolute().parents) if path.exists()), os.W_OK):
        raise EventflowError(f"--out {out} cannot be written. Give a place that you may write to.")
    if out.resolve().is_relative_to(run.resolve()):
        raise EventflowError(
            f"--out {out} lies in the run's folder, which is eventflow's. Give another place."
        )
