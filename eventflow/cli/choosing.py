"""Which run a command is about, and telling the user where that is not plain."""

import os
import shlex
from pathlib import Path

from eventflow.cli.output import print_notice
from eventflow.core.errors import EventflowError

_RUNS = Path("runs")


def choose_run(given: Path | None, *, to_change: bool = False) -> Path:
    """The run that RUN names, or else the last started in ./runs. With `to_change`, prefer a live run."""
    from eventflow.audit.locate import find_run
    from eventflow.store.folder import RunFolder

    if given is not None:
        if not os.path.lexists(RunFolder(given).database):
            _ask_which_run(given)
        return given
    try:
        path = find_run(None, to_change=to_change)
    except EventflowError:
        if not any(_RUNS.glob("*/events.db")):
            _ask_which_run(_RUNS)
        raise
    if any(other != path and os.path.isdir(other) for other in _RUNS.iterdir()):
        print_notice(f"Using {path}, as no run was named.")
    return path


def _ask_which_run(folder: Path) -> None:
    """Refuse a folder that holds runs further down, and say how to name one."""
    if not os.path.isdir(folder):
        return
    from eventflow.ui.run_list import find_runs

    if inside := find_runs(folder):
        raise EventflowError(
            f"Name one of the runs in {folder}, such as {inside[0]}. "
            f"`eventflow list {shlex.quote(str(folder))}` shows them all."
        )
