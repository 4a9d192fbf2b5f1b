"""The report: one HTML file about a run, which needs nothing else."""

import base64
import hashlib
from pathlib import Path

from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.store import trees
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.ui import pages, submissions
from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.stored_content import File, listing

_SIGNATURE = b'<meta name="generator" content="eventflow">'


def write_report(history: History, out: Path) -> None:
    """It replaces an earlier report, and no other file."""
    with disk_errors(out):
        if _holds_something_else(out):
            raise EventflowError(f"{out} already holds something else. Give another --out.")
    page = _render_report(history)
    with disk_errors(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")


def _holds_something_else(out: Path) -> bool:
    if not out.is_file() or not out.stat().st_size:
        return False
    with out.open("rb") as file:
        return _SIGNATURE not in file.read(500)


def _render_report(history: History) -> str:
    index = HistoryIndex(history)
    style = (pages.STATIC / "style.css").read_text(encoding="utf-8")
    state, now = index.present()
    best = state.best
    plots = _plots(history, best.code or best.tree) if best else []
    changed = []
    changes = None
    if best and best.code and best.outputs and state.task.measures_code:
        plots = _plots(history, best.outputs)
        changed = trees.diff(history.blobs, state.start.tree, best.code)
        changes = submissions.changes_between(history, state.start.tree, best.code)
    (head,) = history.log.rows(state.seq - 1, state.seq)
    return pages.render(
        "report",
        index,
        state,
        now,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        setup=_setup_at(history, best.seq) if best else state.setup,
        head=head,
        plots=plots,
        changed=changed,
        changes=changes,
    )


def _setup_at(history: History, seq: int) -> ev.Setup:
    """The setup that held at an event. A later resume may have changed it."""
    event = history.event(history.db.query("SELECT max(seq) FROM run_info WHERE seq <= ?", (seq,))[0][0])
    assert isinstance(event, ev.RunStarted | ev.RunResumed | ev.RunForked)
    return event.setup


def _plots(history: History, tree: str) -> list[tuple[File, str]]:
    """The first few small pictures of a workspace, each with its content in base64."""
    pictures = [file for file in listing(history, tree) if file.picture]
    small = [file for file in pictures if 0 < (history.blobs.size(file.entry.hash) or 0) < 1 << 20]
    return [(file, base64.b64encode(history.blobs.get(file.entry.hash)).decode()) for file in small[:6]]
