"""Applying a table run's answer to new rows. Nothing is written to its log."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.hardware import probe_pool
from eventflow.compute.interface import Launch, Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Answer
from eventflow.core.options import Options
from eventflow.core.state import RunState
from eventflow.runtime.final_answer import run_member
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import make_sandbox
from eventflow.runtime.tasks import checked_task, package_fault
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.tables.final import TablePackage
from eventflow.tables.sources import competition_folder, table_files
from eventflow.tasks.package import Task, load_package

_MEMBER_TIMEOUT_MS = 7 * 24 * 3_600_000  # In effect no limit: the user can interrupt it.


def predict(
    plugins: Plugins, path: Path, rows: Path, out: Path, source: str | None, notify: Callable[[str], None]
) -> None:
    """Train the answer's members on all labelled rows, and write their mixed predictions for `rows`."""
    with History.open(path) as history, tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        state = history.state()
        temp = Path(scratch).resolve()
        if not state.task.table:
            raise EventflowError(
                f"{state.task.name} is no table task. `eventflow replay --to best --into DIR` has its code."
            )
        answer = answer_of(state, path)
        source = source or state.task.source
        origin = Path(source).absolute()
        _check_destination(out, [rows, *_tables_at(origin)], history.path)
        package = _package(plugins, history, state, source, temp, notify)
        task = load_package(package)
        table = TablePackage(package)
        new = table.view_for(rows, temp / "data")
        for notice in new.notices:
            notify(notice)
        sandbox = _sandbox(history, state, task, origin, temp)
        pool = probe_pool(None, None)
        shares = {}
        for member, weight in answer.members:
            name = member.name
            notify(f"Training {name}: {member.command}")
            launch = Launch(
                id=1,
                command=member.command or "echo No command was submitted with it; false",
                timeout_ms=_MEMBER_TIMEOUT_MS,
                cpus=pool.cpus,
                gpus=pool.gpus,
            )
            output, problem, _ = asyncio.run(
                run_member(history.blobs, member, launch, sandbox, temp / name, state.task.artifact)
            )
            if output:
                problem = new.fault(output)
            if output and not problem:
                shares[output] = weight
            else:
                notify(f"{name} is left out, as {problem}")
        if not shares:
            raise EventflowError(f"No member of the answer could predict {rows}. The reasons are above.")
        with disk_errors(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            new.deliver(shares, out)


def _sandbox(history: History, state: RunState, task: Task, origin: Path, temp: Path) -> Sandbox:
    """Shows `temp/data` as the data, and hides the run and the user's own tables."""
    # An export may come from anyone, so its recorded sandbox options are not used.
    options = state.options if history.folder else Options()
    sandbox = make_sandbox(task, options, temp, [], trusted=state.researcher.sets_floor)
    hidden = [str(path.resolve()) for path in (history.path, competition_folder(origin) or origin)]
    return replace(sandbox, data=str(temp / "data"), hidden=(*sandbox.hidden, *hidden))


def _package(
    plugins: Plugins,
    history: History,
    state: RunState,
    source: str,
    temp: Path,
    notify: Callable[[str], None],
) -> Path:
    """The rows that the run was scored on: its own copy if that is intact, or else built anew in `temp`."""
    own = history.path / "task"
    if own.exists():
        fault = package_fault(history.path, state.setup)
        if fault is None:
            return own
        notify(f"{own} is not what the run was scored on: {fault}. Reading {source} instead.")
    return checked_task(plugins, source, state.options, temp, state.setup)[0].root


def _tables_at(origin: Path) -> list[Path]:
    with suppress(EventflowError):  # The folder may have changed in any way since the run.
        return [Path(file) for _, file in table_files(origin)]
    return list(origin.iterdir())


def answer_of(state: RunState, path: Path) -> Answer:
    if state.answer is None:
        raise EventflowError(f"{path} has no result, as nothing has passed the gate.")
    return state.answer


def _check_destination(out: Path, inputs: list[Path], run: Path) -> None:
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise EventflowError(f"The predictions are a CSV file, so --out {out} must be a name ending in .csv.")
    if out.exists() and any(path.exists() and os.path.samefile(out, path) for path in inputs):
        raise EventflowError(f"--out {out} would overwrite your data. Give another name.")
    nearest_existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not os.access(nearest_existing, os.W_OK):
        raise EventflowError(f"--out {out} cannot be written. Give a place that you may write to.")
    if out.resolve().is_relative_to(run.resolve()):
        raise EventflowError(
            f"--out {out} lies in the run's folder, which is eventflow's. Give another place."
        )
