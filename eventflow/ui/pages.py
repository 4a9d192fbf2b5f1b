"""Rendering the monitor's pages and the report from their templates."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup
from msgspec.structs import replace

from eventflow.audit import status
from eventflow.core import events as ev
from eventflow.core import units
from eventflow.core.claims import current_claim
from eventflow.core.errors import EventflowError
from eventflow.core.state import RunState
from eventflow.models.values import text_in
from eventflow.runtime.result.summary import validation
from eventflow.store import trees
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.ui import (
    activity,
    charts,
    dashboard,
    directions,
    event_lines,
    highlighting,
    lineage,
    offers,
    passages,
    phrases,
    review,
    submissions,
)
from eventflow.ui.escaping import printable, printable_value
from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.stored_content import File, listing, spelled_out, text_of
from eventflow.ui.trouble import needs_attention, troubles

STATIC = Path(__file__).with_name("static")
_SIGNATURE = b'<meta name="generator" content="eventflow">'


def _with_code(sentence: str) -> Markup:
    """What stands between backticks is set as code."""
    parts = re.split("`([^`]+)`", printable(sentence))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts)
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=printable_value,
    )
    environment.globals.update(phrases=phrases, charts=charts, lineage=lineage, dashboard=dashboard)
    environment.globals.update(
        activity=activity, directions=directions, offers=offers, submissions=submissions
    )
    environment.globals.update(validation=validation, listing=listing, text_of=text_of, text_in=text_in)
    environment.globals.update(troubles=troubles, needs_attention=needs_attention, spelled_out=spelled_out)
    environment.globals.update(worker_statuses=status.workers, review=review)
    environment.globals.update(current_claim=current_claim, SHELL=highlighting.SHELL, DIFF=highlighting.DIFF)
    environment.tests.update(failure=passages.is_failure)
    environment.filters.update(
        score=units.format_score,
        error=units.format_error,
        within=units.format_within,
        duration=units.format_duration,
        size=units.format_size,
        headline=units.headline,
        clip=units.clip,
        cost=phrases.format_cost,
        count=phrases.count,
        describe=event_lines.describe,
        highlight=highlighting.as_html,
        gate_words=phrases.gate_words,
        with_code=_with_code,
        sentence=lambda words: words[:1].upper() + words[1:],
        json=lambda value: msgspec.json.format(msgspec.json.encode(value)).decode(),
    )
    return environment


def render(page: str, index: HistoryIndex, state: RunState, now: status.RunCondition, **values: Any) -> str:
    silence_ms = activity.silence_ms(index.history, state) if now == "running" else 0
    state = replace(state, clock_ms=state.clock_ms + silence_ms)
    shared = {
        "page": page,
        "index": index,
        "history": index.history,
        "verdicts": [one for one in index.verdicts if one.seq <= state.seq],
        "state": state,
        "now": now,
        "board": dashboard.dashboard_of(state, now),
        "silence_ms": silence_ms,
        "online": status.networked_stages(index.history),
    }
    return _environment().get_template(f"{page}.html").render(shared | values)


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


def write_report(history: History, out: Path) -> None:
    """One file that needs nothing else. It replaces only an earlier report."""
    with disk_errors(out):
        if out.is_file() and out.stat().st_size:
            with out.open("rb") as file:
                if _SIGNATURE not in file.read(500):
                    raise EventflowError(f"{out} already holds something else. Give another --out.")
    index = HistoryIndex(history)
    style = (STATIC / "style.css").read_text(encoding="utf-8")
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
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    setup = _setup_at(history, state.best.seq) if state.best else state.setup
    values = {"style": style, "style_hash": digest, "plots": plots, "head": head, "setup": setup}
    page = render("report", index, state, now, changed=changed, changes=changes, **values)
    with disk_errors(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
