"""Predicting new rows by training an answer's members again, for a run that has no saved model."""

import asyncio
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from msgspec.structs import replace

from eventflow.compute.interface import Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Candidate
from eventflow.core.state import RunState
from eventflow.runtime.artifacts import write_artifact
from eventflow.runtime.final_answer import run_member
from eventflow.runtime.seams import Plugins
from eventflow.runtime.tasks import ChangedTaskError, checked_task, package_fault
from eventflow.store.history import History
from eventflow.tables.confinement import prediction_launch, prediction_sandbox
from eventflow.tables.intake import NewRows
from eventflow.tables.new_rows import KnownRows, Views
from eventflow.tables.submission import Array, average
from eventflow.tasks.fingerprints import Fingerprinter, first_difference
from eventflow.tasks.package import load_package
from eventflow.tasks.sources import open_task

_WRITTEN = re.compile(r"private/.*|data/(train|test|sample_submission)\.csv|data/columns\.json|task\.md")


def retrain(
    plugins: Plugins,
    history: History,
    state: RunState,
    rows: Path | pd.DataFrame,
    source: str,
    notify: Callable[[str], None],
) -> tuple[NewRows, Array]:
    """Train the answer's members on all labelled rows, and mix their predictions."""
    assert state.answer is not None
    with tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        temp = Path(scratch).resolve()
        package = scored_package(plugins, history, state, source, temp, notify)
        views = Views(package)
        new = views.of_new_rows(rows, temp / "data")
        for notice in new.notices:
            notify(notice)
        sandbox = prediction_sandbox(plugins, history, state, load_package(package), source, temp)
        members = MemberRunner(history, state, sandbox, temp)
        known = None
        shares = {}
        for member, weight in state.answer.members:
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
            raise EventflowError("No member of the answer could predict these rows. The reasons are above.")
        return new, average(list(shares), list(shares.values()), new.form)


class MemberRunner:
    """Runs the members of an answer on the views in `temp`."""

    def __init__(self, history: History, state: RunState, sandbox: Sandbox, temp: Path) -> None:
        self._blobs = history.blobs
        self._artifact = state.task.artifact
        self._launch = prediction_launch(state)
        self._sandbox = sandbox
        self._temp = temp

    def run(self, member: Candidate, view: str) -> tuple[Path | None, str | None]:
        """Its output, or why there is none."""
        launch = replace(
            self._launch, command=member.command or "echo No command was submitted with it; false"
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


def scored_package(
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
