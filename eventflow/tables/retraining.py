"""Predicting new rows by training an answer's members again, for a run that has no saved model."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Candidate
from eventflow.core.state import RunState
from eventflow.runtime.artifacts import write_artifact
from eventflow.runtime.seams import Plugins
from eventflow.store.blobs import BlobStore
from eventflow.store.history import History
from eventflow.tables.confinement import prediction_sandbox
from eventflow.tables.intake import NewRows
from eventflow.tables.member_runner import MemberRunner
from eventflow.tables.new_rows import KnownRows, Views
from eventflow.tables.scored_package import scored_package
from eventflow.tables.submission import Array, average
from eventflow.tasks.package import load_package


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
        runner = MemberRunner(history, state, sandbox, temp)
        known = None
        shares = {}
        for member, weight in state.answer.members:
            notify(f"Training {member.name}: {member.command}")
            output, problem = runner.run(member, "data")
            if output:
                problem = new.fault(output)
            if not problem and not _is_the_baselines(state, member):
                notify(f"Checking {member.name} on known rows under new keys")
                known = known or views.of_known_rows(temp / "known", new.form.test_rows)
                problem = _key_fault(runner, history.blobs, member, known, temp)
            if output and not problem:
                shares[output] = weight
            else:
                notify(f"{member.name} is left out, as {problem}")
        if not shares:
            raise EventflowError("No member of the answer could predict these rows. The reasons are above.")
        return new, average(list(shares), list(shares.values()), new.form)


def _key_fault(
    runner: MemberRunner, blobs: BlobStore, member: Candidate, known: KnownRows, temp: Path
) -> str | None:
    output, problem = runner.run(member, "known")
    if output:
        scored = write_artifact(blobs, member.artifact, temp / f"{member.name}-scored.csv")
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
