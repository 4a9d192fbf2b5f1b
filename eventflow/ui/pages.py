"""Rendering the monitor's pages and the report, and reading the files that they show."""

import base64
import hashlib
import json
import re
import shlex
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import msgspec

from eventflow.audit import status
from eventflow.audit.diff import diff_trees
from eventflow.core import events as ev
from eventflow.core import units
from eventflow.core.errors import EventflowError
from eventflow.core.state import RunState
from eventflow.runtime.result.summary import validation
from eventflow.store import trees
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.ui import charts, glance, lineage, lines, text
from eventflow.ui.chronicle import Chronicle

STATIC = Path(__file__).with_name("static")
PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp", ".svg": "svg+xml"}
_TEXT_BYTES = 512 << 10
_LISTED = 300
_SIGNATURE = b'<meta name="generator" content="eventflow">'


class File(NamedTuple):
    path: str
    entry: trees.Entry

    @property
    def picture(self) -> str | None:
        kind = PICTURES.get(Path(self.path).suffix.lower())
        return f"image/{kind}" if kind and self.entry.kind == "file" else None


def listing(history: History, tree: str, prefix: str = "") -> list[File]:
    """A folder, and as many of the small folders below it as fit. Installed packages stay folded."""
    found = [File(prefix + trees.spell(entry.name), entry) for entry in trees.entries(history.blobs, tree)]
    for path, entry in found:  # The list grows on the way, so this goes breadth first.
        if entry.kind == "dir" and not entry.name.startswith(b".") and len(found) < _LISTED:
            below = trees.entries(history.blobs, entry.hash)
            found += [File(f"{path}/{trees.spell(one.name)}", one) for one in below if len(below) < 100]
    return sorted(found, key=lambda file: file.path.split("/"))


def text_of(history: History, entry: trees.Entry) -> str:
    try:
        head = next(history.blobs.stream(entry.hash))[:_TEXT_BYTES]
    except EventflowError as error:
        return str(error)
    if b"\0" in head:
        return "This is not text. `eventflow replay --into` writes it out."
    rest = f"\n[... {units.format_size(entry.size - len(head))} more ...]" * (entry.size > len(head))
    return head.decode(errors="replace").replace("\r\n", "\n") + rest


def changes(history: History, old: str, new: str) -> tuple[list[tuple[str, list[str]]], list[str]]:
    """The hunks of each file that is compared line by line, and a line about each of the others."""
    files: list[tuple[str, list[str]]] = []
    parts = re.split(r"(?m)^--- (.*)\n\+\+\+ (.*)\n(?=@@)", diff_trees(history, old, new))
    others = parts[0].splitlines()
    for before, after, hunks in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        body = hunks.rstrip("\n").split("\n")
        name = (before if after == "/dev/null" else after).strip('"')[2:]
        files.append((name, [line for line in body if line[:1] in " +-@"]))
        others += [line for line in body if line[:1] not in " +-@\\"]
    return files, others


def prompt_at(history: History, seq: int, worker: str) -> tuple[int, list[Any], Any] | None:
    """The seq, messages and tools of the last prompt that a worker had sent by an event."""
    sql = "SELECT seq FROM events WHERE type = 'prompt_sent' AND seq <= ? AND worker = ?"
    for (sent,) in history.db.query(f"{sql} ORDER BY seq DESC LIMIT 1", (seq, worker)):
        event = history.event(sent)
        assert isinstance(event, ev.PromptSent)
        with suppress(EventflowError):
            tools, *messages = (
                json.loads(history.blobs.get(b)) for b in (event.tools, *history.prompt(sent))
            )
            return sent, messages, tools
        return sent, [{"role": "missing", "content": "This prompt is not stored in this copy."}], []
    return None


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # Markup is our own; a plain string may hold anything.
        finalize=lambda value: text.printable(value) if type(value) is str else value,
    )
    environment.globals.update(text=text, charts=charts, lineage=lineage, status=status, glance=glance)
    environment.globals.update(validation=validation, listing=listing, text_of=text_of)
    environment.filters.update(
        score=units.format_score,
        error=units.format_error,
        duration=units.format_duration,
        size=units.format_size,
        headline=units.headline,
        clip=units.clip,
        cost=text.format_cost,
        count=text.count,
        describe=lines.describe,
        shell=lambda word: shlex.quote(str(word)),
        sentence=lambda words: words[:1].upper() + words[1:],
        json=lambda value: msgspec.json.format(msgspec.json.encode(value)).decode(),
    )
    return environment


def render(page: str, chronicle: Chronicle, state: RunState, now: status.RunCondition, **values: Any) -> str:
    history, verdicts = chronicle.history, [one for one in chronicle.verdicts if one.seq <= state.seq]
    shared = {"chronicle": chronicle, "history": history, "verdicts": verdicts, "state": state, "now": now}
    shared |= {"page": page, "seen": glance.glance(state, now), "online": status.networked(history)}
    return _environment().get_template(f"{page}.html").render(shared | values)


def _setup_at(history: History, seq: int) -> ev.Setup:
    """The setup that held at an event. A later resume may have changed it."""
    event = history.event(history.db.query("SELECT max(seq) FROM run_info WHERE seq <= ?", (seq,))[0][0])
    assert isinstance(event, ev.RunStarted | ev.RunResumed | ev.RunForked)
    return event.setup


def write_report(history: History, out: Path) -> None:
    """One file that needs nothing else. It replaces only an earlier report."""
    with disk_errors(out):
        if out.is_file() and out.stat().st_size:
            with out.open("rb") as file:
                if _SIGNATURE not in file.read(500):
                    raise EventflowError(f"{out} already holds something else. Give another --out.")
    chronicle, style = Chronicle(history), (STATIC / "style.css").read_text(encoding="utf-8")
    state, now = chronicle.present()
    files = listing(history, state.best.tree) if state.best else []
    stored = [
        file for file in files if file.picture and 0 < (history.blobs.size(file.entry.hash) or 0) < 1 << 20
    ]
    plots = [(file, base64.b64encode(history.blobs.get(file.entry.hash)).decode()) for file in stored[:6]]
    (head,) = history.log.rows(state.seq - 1, state.seq)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    setup = _setup_at(history, state.best.seq) if state.best else state.setup
    values = {"style": style, "style_hash": digest, "plots": plots, "head": head, "setup": setup}
    page = render("report", chronicle, state, now, **values)
    with disk_errors(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
