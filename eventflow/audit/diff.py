"""How two workspaces differ, as text for people."""

import difflib
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from eventflow.core import events as ev
from eventflow.core.units import format_size
from eventflow.store import trees
from eventflow.store.blobs import BlobStore, MissingBlobError
from eventflow.store.history import History
from eventflow.store.trees import Entry, spell

# Past these, comparing line by line is slow, and no person would read the result.
MAX_TEXT_BYTES = 1 << 20
MAX_TEXT_LINES = 5_000
MAX_FILES_SHOWN = 200
_EXECUTABLE = b"100755"
_CACHE_FOLDERS = (b"__pycache__", b"cache", b"node_modules")
_SOURCE_SUFFIXES = tuple(
    b".py .sh .r .jl .c .cc .cpp .cu .h .hpp .rs .go .java .js .ts .toml .yaml .yml .cfg makefile".split()
)


class Pair(NamedTuple):
    path: bytes
    old: Entry | None
    new: Entry | None


class Comparison(NamedTuple):
    compared: list[tuple[str, str]]  # The path and unified diff of each file that is compared line by line.
    listed: list[str]  # A line about each of the others.
    total: int  # Of all files that differ, those past `MAX_FILES_SHOWN` too.


def _listing(blobs: BlobStore, tree: str | None) -> dict[bytes, Entry]:
    if tree is None:
        return {}
    trees.measure(blobs, tree)  # This refuses a forged tree that expands without bound.
    return {entry.name: entry for entry in trees.entries(blobs, tree)}


def pairs(blobs: BlobStore, old: str | None, new: str | None, prefix: bytes = b"") -> Iterator[Pair]:
    """The files and links that differ. One that changes its kind is deleted and then added, as in git."""
    before = _listing(blobs, old)
    after = _listing(blobs, new)
    for name in sorted(name for name in before | after if before.get(name) != after.get(name)):
        was = before.get(name)
        now = after.get(name)
        changes = [(was, now)]
        if was and now and was.kind != now.kind:
            changes = [(was, None), (None, now)]
        for one, other in changes:
            if any(entry and entry.kind == "dir" for entry in (one, other)):
                yield from pairs(
                    blobs, one.hash if one else None, other.hash if other else None, prefix + name + b"/"
                )
            else:
                yield Pair(prefix + name, one, other)


def compare(history: History, old: str, new: str) -> Comparison:
    """Code comes first. Predictions, packages, and large or binary files get one line each."""
    first = history.event(1)
    predictions = None
    if isinstance(first, ev.RunStarted) and first.setup.task.predicts:
        predictions = first.setup.task.artifact
    found = sorted(pairs(history.blobs, old, new), key=_reading_order)
    compared = []
    listed = []
    for pair in found[:MAX_FILES_SHOWN]:
        path = spell(pair.path)
        entries = [entry for entry in (pair.old, pair.new) if entry]
        note = " -> ".join(map(_size_and_mode, entries))
        is_code = path != predictions and not path.startswith(".packages/")
        hunks = None
        if is_code and all(entry.size <= MAX_TEXT_BYTES for entry in entries):
            try:
                hunks = unified_diff(pair, *contents(history.blobs, pair))
            except MissingBlobError:
                note = "its content was dropped or left out"
        if hunks:
            compared.append((path, hunks.decode(errors="replace").replace("\r\n", "\n")))
        else:
            listed.append(f"{_change(pair)} {path} ({note})")
    return Comparison(compared, listed, total=len(found))


def is_source(path: bytes) -> bool:
    return path.lower().endswith(_SOURCE_SUFFIXES)


def is_cache(path: bytes) -> bool:
    return any(name.startswith(b".") or name in _CACHE_FOLDERS for name in path.split(b"/")[:-1])


def _reading_order(pair: Pair) -> tuple[int, ...]:
    """Source files, other edited files, then new ones, which are mostly output. Caches come last."""
    path = pair.path
    is_new = not (pair.old and pair.new)
    return path.startswith(b".packages/"), is_cache(path), not is_source(path), is_new, path.count(b"/")


def diff_trees(history: History, old: str, new: str) -> str:
    compared, listed, total = compare(history, old, new)
    if total > MAX_FILES_SHOWN:
        listed = [*listed, f"and {total - MAX_FILES_SHOWN} more files"]
    return "".join(hunks for _, hunks in compared) + "".join(f"{line}\n" for line in listed)


def _change(pair: Pair) -> str:
    if pair.old and pair.new:
        return "modified"
    return "added" if pair.new else "deleted"


def _size_and_mode(entry: Entry) -> str:
    size = format_size(entry.size)
    return f"{size}, executable" if git_mode(entry) == _EXECUTABLE else size


def contents(blobs: BlobStore, pair: Pair) -> tuple[bytes, bytes]:
    old = blobs.get(pair.old.hash) if pair.old else b""
    new = blobs.get(pair.new.hash) if pair.new else b""
    return old, new


def git_mode(entry: Entry) -> bytes:
    if entry.kind == "link":
        return b"120000"
    return _EXECUTABLE if entry.mode & 0o100 else b"100644"


def git_quoted(path: bytes) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % odd[0][0], path)
    return path if escaped == path and b" " not in path else b'"%s"' % escaped


def unified_diff(pair: Pair, old: bytes, new: bytes, max_lines: int = MAX_TEXT_LINES) -> bytes | None:
    """A unified diff, or None for content that is binary or too long for one."""
    if any(b"\0" in one or len(one) > MAX_TEXT_BYTES or one.count(b"\n") > max_lines for one in (old, new)):
        return None
    before = git_quoted(b"a/" + pair.path) if pair.old else b"/dev/null"
    after = git_quoted(b"b/" + pair.path) if pair.new else b"/dev/null"
    lines = difflib.diff_bytes(
        difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)), before, after
    )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
