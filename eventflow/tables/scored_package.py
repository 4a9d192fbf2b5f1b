"""Finds the package that a finished run was scored on, or builds it again from the user's table."""

import re
from collections.abc import Callable
from pathlib import Path

from eventflow.core.state import RunState
from eventflow.runtime.seams import Plugins
from eventflow.runtime.tasks import ChangedTaskError, checked_task, package_fault
from eventflow.store.history import History
from eventflow.tasks.fingerprints import Fingerprinter, first_difference
from eventflow.tasks.sources import open_task

_WRITTEN = re.compile(r"private/.*|data/(train|test|sample_submission)\.csv|data/columns\.json|task\.md")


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
