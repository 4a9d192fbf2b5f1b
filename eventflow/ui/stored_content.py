"""Reading the stored files, diffs and prompts that the pages show."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from eventflow.audit.diff import diff_trees
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.units import format_size
from eventflow.store import trees
from eventflow.store.history import History

PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp", ".svg": "svg+xml"}
_TEXT_BYTES = 512 << 10
_LISTED = 300


class File(NamedTuple):
    path: str
    entry: trees.Entry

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
            found += [File(f"{path}/{trees.spell(one.name)}", one) for one in below if len(below) < 100]
    return sorted(found, key=lambda file: file.path.split("/"))


def text_of(history: History, entry: trees.Entry) -> str:
    try:
        head = next(history.blobs.stream(entry.hash))[:_TEXT_BYTES]
    except EventflowError as error:
        return str(error)
    if b"\0" in head:
        return "This is not text. `eventflow replay --into` writes it out."
    text = head.decode(errors="replace").replace("\r\n", "\n")
    if entry.size > len(head):
        text += f"\n[... {format_size(entry.size - len(head))} more ...]"
    return text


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
