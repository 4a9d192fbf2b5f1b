"""Reading the stored files and prompts that the pages show."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.units import format_size
from eventflow.store import trees
from eventflow.store.history import History

PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp", ".svg": "svg+xml"}
_EDGE_BYTES = 128 << 10
_LISTED = 300


class File(NamedTuple):
    path: str
    entry: trees.Entry

    @property
    def is_cut(self) -> bool:
        return self.entry.size > 2 * _EDGE_BYTES

    @property
    def picture(self) -> str | None:
        kind = PICTURES.get(Path(self.path).suffix.lower())
        return f"image/{kind}" if kind and self.entry.kind == "file" else None


def listing(history: History, tree: str, prefix: str = "") -> list[File]:
    """A folder, and as many of the small folders below it as fit. Installed packages stay collapsed."""
    found = [File(prefix + trees.spell(entry.name), entry) for entry in trees.entries(history.blobs, tree)]
    for path, entry in found:  # The list grows on the way, so this goes breadth first.
        if entry.kind == "dir" and not entry.name.startswith(b".") and len(found) < _LISTED:
            below = trees.entries(history.blobs, entry.hash)
            if len(below) < 100:
                found += [File(f"{path}/{trees.spell(one.name)}", one) for one in below]
    return sorted(found, key=lambda file: file.path.split("/"))


def text_of(history: History, entry: trees.Entry) -> str:
    """All of a small file, and the start and the end of a large one."""
    head = b""
    tail = b""
    try:
        for piece in history.blobs.stream(entry.hash):
            room = _EDGE_BYTES - len(head)
            head += piece[:room]
            tail = (tail + piece[room:])[-_EDGE_BYTES:]
            if b"\0" in head:
                return "This is not text."
    except EventflowError as error:
        return str(error)
    if cut := entry.size - len(head) - len(tail):
        head += f"\n[... {format_size(cut)} left out ...]\n".encode()
    return (head + tail).decode(errors="replace").replace("\r\n", "\n")


def prompt_at(history: History, seq: int, worker: str) -> tuple[int, list[Any], Any] | None:
    """The seq, messages and tools of the last prompt that a worker had sent by an event."""
    sql = "SELECT seq FROM events WHERE type = 'prompt_sent' AND seq <= ? AND worker = ?"
    found = history.db.query(f"{sql} ORDER BY seq DESC LIMIT 1", (seq, worker))
    if not found:
        return None
    sent = found[0][0]
    event = history.event(sent)
    assert isinstance(event, ev.PromptSent)
    try:
        tools = json.loads(history.blobs.get(event.tools))
        messages = [json.loads(history.blobs.get(blob)) for blob in history.prompt(sent)]
    except EventflowError:
        return sent, [{"role": "missing", "content": "This prompt is not stored in this copy."}], []
    return sent, messages, tools


def spelled_out(arguments: str) -> str:
    """A tool call's JSON as names and plain text, so that code has its line breaks."""
    try:
        values = dict(json.loads(arguments))
    except (ValueError, TypeError):
        return arguments
    return "\n".join(f"{name}: {value}" for name, value in values.items())
