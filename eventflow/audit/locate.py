"""Finding the run that a command is about."""

from contextlib import suppress
from pathlib import Path

from eventflow.core.errors import EventflowError
from eventflow.store.folder import RunFolder
from eventflow.store.history import History


def find_run(given: Path | None, *, to_change: bool = False) -> Path:
    """The run that was named, or else the newest under ./runs. With `to_change`, prefer a live run."""
    if given is not None:
        return given
    found = [path.parent for path in Path("runs").glob("*/events.db")]
    if not found:
        raise EventflowError("There is no run under ./runs. Name one, or start one: eventflow run concrete")
    live = sorted(path for path in found if RunFolder(path).holder()) if to_change else []
    if len(live) > 1:
        raise EventflowError(f"Several runs are live, so name the one to change: {', '.join(map(str, live))}")
    return live[0] if live else max(found, key=lambda path: (_last_started(path), path))


def _last_started(path: Path) -> str:
    """When it was started, resumed or forked. A file's time would also count a `gc` or a copy."""
    sql = "SELECT max(ts) FROM events WHERE seq IN (SELECT seq FROM run_info)"
    with suppress(EventflowError), History.open(path) as history:
        return str(history.db.query(sql)[0][0])
    return ""
