"""Applying a table run's answer to new rows. Nothing is written to its log."""

import asyncio
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.hardware import probe_pool
from eventflow.compute.interface import Launch, Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Answer, Candidate
from eventflow.core.options import Options
from eventflow.core.state import RunState
from eventflow.runtime.artifacts import write_artifact
from eventflow.runtime.final_answer import run_member
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import make_sandbox
from eventflow.runtime.tasks import ChangedTaskError, checked_task, package_fault
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.tables.memory import within_memory
from eventflow.tables.new_rows import KnownRows, Views
from eventflow.tables.salt import key_file
from eventflow.tables.sources import competition_folder, table_files
from eventflow.tasks.fingerprints import Fingerprinter, first_difference
from eventflow.tasks.package import Task, load_package
from eventflow.tasks.sources import open_task

_MEMBER_TIMEOUT_MS = 7 * 24 * 3_600_000  # In effect no limit: the user can interrupt it.
_WRITTEN = re.compile(r"private/.*|data/(train|test|sample_submission)\.csv|data/columns\.json|task\.md")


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
        views = Views(package)
        with within_memory(rows):
            new = views.of_new_rows(rows, temp / "data")
        for notice in new.notices:
            notify(notice)
        members = _Members(
            history, state, _sandbox(history, state, load_package(package), origin, temp), temp
        )
        known = None
        shares = {}
        for member, weight in answer.members:
            notify(f"Training {member.name}: {member.command}")
            output, problem = members.run(member, "data")
            if output:
                problem = new.fault(output)
            if not problem and not _is_the_baselines(state, member):
                notify(f"Checking {member.name} on known rows under new keys")
                known = known or views.of_known_rows(temp / "known", new.form.test_rows)
                problem = members.key_fault(member, known)
            if output and not problem:
                shares[output] = weight
            else:
                notify(f"{member.name} is left out, as {problem}")
        if not shares:
            raise EventflowError(f"No member of the answer could predict {rows}. The reasons are above.")
        with disk_errors(out):
            out.parent.mkdir(parents=True, exist_ok=True)
            new.deliver(shares, out)


class _Members:
    """Runs the members of an answer on the views in `temp`."""

    def __init__(self, history: History, state: RunState, sandbox: Sandbox, temp: Path) -> None:
        self._blobs = history.blobs
        self._artifact = state.task.artifact
        self._seed = state.options.seed
        self._sandbox = sandbox
        self._temp = temp
        self._pool = probe_pool(None, None)

    def run(self, member: Candidate, view: str) -> tuple[Path | None, str | None]:
        """Its output, or why there is none."""
        launch = Launch(
            id=1,
            command=member.command or "echo No command was submitted with it; false",
            timeout_ms=_MEMBER_TIMEOUT_MS,
            cpus=self._pool.cpus,
            gpus=self._pool.gpus,
            seed=self._seed,
        )
        sandbox = replace(self._sandbox, data=str(self._temp / view))
        work = self._temp / f"{member.name}-{view}"
        output, problem, _ = asyncio.run(
            run_member(self._blobs, member, launch, sandbox, work, self._artifact)
        )
        return output, problem

    def key_fault(self, member: Candidate, known: KnownRows) -> str | None:
        output, problem = self.run(member, "known")
        if output:
            scored = write_artifact(self._blobs, member.artifact, self._temp / f"{member.name}-scored.csv")
            problem = known.fault(output, scored)
        if problem is None:
            return None
        return (
            "it does not repeat its scored predictions once the rows have new keys, so it may answer for "
            f"other rows. Its code may cache something by a row's key or place. In that check, {problem}"
        )


def _is_the_baselines(state: RunState, member: Candidate) -> bool:
    """The baseline's code is eventflow's own, and caches nothing."""
    stage = state.stage(member.stage) if member.stage else None
    researchers = {stage.researcher} if stage else set(state.traits)
    return researchers == {"baseline"}


def _sandbox(history: History, state: RunState, task: Task, origin: Path, temp: Path) -> Sandbox:
    """Hides the run and the user's own tables."""
    # An export may come from anyone, so its recorded sandbox options are not used.
    options = state.options if history.folder else Options()
    sandbox = make_sandbox(task, options, temp, [], trusted=state.researcher.sets_floor)
    hidden = [
        str(path.resolve()) for path in (history.path, competition_folder(origin) or origin, key_file())
    ]
    return replace(sandbox, hidden=(*sandbox.hidden, *hidden))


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
    try:
        return checked_task(plugins, source, state.options, temp, state.setup)[0].root
    except ChangedTaskError:
        if state.task.salt or not (package := _read_anew(plugins, state, source, temp)):
            raise
    notify(f"{source} is unchanged, but this version reads some of its cells otherwise than the run's did.")
    return package


def _read_anew(plugins: Plugins, state: RunState, source: str, temp: Path) -> Path | None:
    """Today's package for a run of release 0.1.0, if nothing differs but what is written from its tables."""
    task = open_task(plugins.task_kinds, source, state.options, temp / "task", state.task)
    prints = (state.setup.fingerprints, Fingerprinter(task, temp / "hashes").take(save=False))
    recorded, found = ({name: one[name] for name in one if not _WRITTEN.fullmatch(name)} for one in prints)
    return None if first_difference(recorded, found) else task.root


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
