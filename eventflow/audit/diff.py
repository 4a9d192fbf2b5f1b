"""How two workspaces differ: as text for people, and as a patch for `git apply`."""

import base64
import difflib
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from eventflow.core import events as ev
from eventflow.core.state import RunState
from eventflow.core.units import format_size
from eventflow.store import trees
from eventflow.store.blobs import MAX_GET_BYTES, BlobStore, MissingBlobError
from eventflow.store.history import History
from eventflow.store.trees import Entry, spell

# Past these, comparing line by line is slow, and no person would read the result.
MAX_TEXT_BYTES, MAX_TEXT_LINES, MAX_FILES_SHOWN = 1 << 20, 5_000, 200
MAX_PATCH_LINES = 20_000
_BASE85_LENGTHS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class Pair(NamedTuple):
    path: bytes
    old: Entry | None
    new: Entry | None


def _listing(blobs: BlobStore, tree: str | None) -> dict[bytes, Entry]:
    if tree is None:
        return {}
    trees.measure(blobs, tree)  # It refuses a forged tree that unfolds without end.
    return {entry.name: entry for entry in trees.entries(blobs, tree)}


def pairs(blobs: BlobStore, old: str | None, new: str | None, prefix: bytes = b"") -> Iterator[Pair]:
    """The files and links that differ. One that changes its kind is deleted and then added, as in git."""
    before, after = _listing(blobs, old), _listing(blobs, new)
    for name in sorted(name for name in before | after if before.get(name) != after.get(name)):
        was, now = before.get(name), after.get(name)
        for one, other in (
            [(was, None), (None, now)] if was and now and was.kind != now.kind else [(was, now)]
        ):
            if any(entry and entry.kind == "dir" for entry in (one, other)):
                yield from pairs(
                    blobs, one.hash if one else None, other.hash if other else None, prefix + name + b"/"
                )
            else:
                yield Pair(prefix + name, one, other)


def diff_trees(history: History, old: str, new: str) -> str:
    """Code comes first. A table's predictions, packages, and large or binary files get one line each."""
    first = history.event(1)
    predictions = isinstance(first, ev.RunStarted) and first.setup.task.predicts and first.setup.task.artifact
    found = sorted(pairs(history.blobs, old, new), key=lambda pair: pair.path.startswith(b".packages/"))
    shown, named = [], []
    for pair in found[:MAX_FILES_SHOWN]:
        path, entries = spell(pair.path), [entry for entry in pair[1:] if isinstance(entry, Entry)]
        wanted = path != predictions and not path.startswith(".packages/")
        note = " -> ".join(
            format_size(entry.size) + ", executable" * (_mode(entry) == b"100755") for entry in entries
        )
        try:
            small = wanted and all(entry.size <= MAX_TEXT_BYTES for entry in entries)
            hunks = small and _hunks(pair, *_contents(history.blobs, pair))
        except MissingBlobError:
            hunks, note = None, "its content was dropped or left out"
        if hunks:
            shown.append(hunks.decode(errors="replace").replace("\r\n", "\n"))
        else:
            named.append(
                f"{'modified' if len(entries) == 2 else 'added' if pair.new else 'deleted'} {path} ({note})\n"
            )
    more = [f"and {len(found) - MAX_FILES_SHOWN} more files\n"] * (len(found) > MAX_FILES_SHOWN)
    return "".join([*shown, *named, *more])


def patch(history: History, state: RunState, old: str, new: str) -> tuple[bytes, list[str]]:
    """The patch, and the new paths that it leaves out, as outputs of the run, too large or not stored."""
    blobs, task, parts, left_out = history.blobs, state.task, [], []
    # An artifact that no known command makes may be the very work that the user wants.
    made = [task.artifact] * bool(task.predicts or task.baseline or task.rebuild)
    outputs = tuple(f"{name.rstrip('/')}/" for name in (".packages", "notebook", *made))
    users_own = {path for path, _ in trees.walk(blobs, state.start.tree)}
    # What the untouched code wrote, such as a model or a log, may by now lie in the user's folder too.
    by_products = (
        {path for path, _ in trees.walk(blobs, state.floor.tree)} if task.baseline and state.floor else ()
    )

    @cache
    def ignores(folder: str) -> GitIgnoreSpec:
        entry = trees.lookup(blobs, state.start.tree, f"{folder}.gitignore")
        text = blobs.get(entry.hash) if entry and entry.kind == "file" else b""
        return GitIgnoreSpec.from_lines(text.decode("utf-8-sig", errors="replace").splitlines())

    def is_output(path: str) -> bool:
        cuts = [0, *(slash.end() for slash in re.finditer("/", path))]
        verdicts = [ignores(path[:cut]).check_file(path[cut:]).include for cut in reversed(cuts)]
        return f"{path}/".startswith(outputs) or next((one for one in verdicts if one is not None), False)

    for pair in pairs(blobs, old, new):
        path = spell(pair.path)
        unreadable = pair.new and (pair.new.size > MAX_GET_BYTES or blobs.size(pair.new.hash) is None)
        unwanted = path not in users_own and (unreadable or path in by_products or is_output(path))
        if unwanted or ".git" in path.lower().split("/"):
            left_out.append(path)
            continue
        try:
            placed = pair._replace(path=task.git_prefix.encode() + pair.path)
            parts.append(_git_diff(placed, *_contents(blobs, pair)))
        except MissingBlobError as error:
            raise MissingBlobError(error.hash, path) from None
    return b"".join(parts), left_out


def _contents(blobs: BlobStore, pair: Pair) -> tuple[bytes, bytes]:
    return blobs.get(pair.old.hash) if pair.old else b"", blobs.get(pair.new.hash) if pair.new else b""


def _mode(entry: Entry) -> bytes:
    return b"120000" if entry.kind == "link" else b"100755" if entry.mode & 0o100 else b"100644"


def _quoted(path: bytes) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % odd[0][0], path)
    return path if escaped == path and b" " not in path else b'"%s"' % escaped


def _hunks(pair: Pair, old: bytes, new: bytes, max_lines: int = MAX_TEXT_LINES) -> bytes | None:
    """A unified diff, or None for content that is binary or too long for one."""
    if any(b"\0" in one or len(one) > MAX_TEXT_BYTES or one.count(b"\n") > max_lines for one in (old, new)):
        return None
    before = _quoted(b"a/" + pair.path) if pair.old else b"/dev/null"
    after = _quoted(b"b/" + pair.path) if pair.new else b"/dev/null"
    lines = difflib.diff_bytes(
        difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)), before, after
    )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _git_diff(pair: Pair, old: bytes, new: bytes) -> bytes:
    was, now = (_mode(entry) if entry else None for entry in (pair.old, pair.new))
    if (was, old) == (now, new):
        return b""  # Only permissions that git does not keep have changed.
    header = b"diff --git %s %s\n" % (_quoted(b"a/" + pair.path), _quoted(b"b/" + pair.path))
    if not (was and now):
        header += b"%s file mode %s\n" % (b"new" if now else b"deleted", now or was)
    elif was != now:
        header += b"old mode %s\nnew mode %s\n" % (was, now)
    if (hunks := _hunks(pair, old, new, MAX_PATCH_LINES)) is not None or old == new:
        return header + (hunks or b"")
    ids = (
        hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest().encode() if mode else b"0" * 40
        for mode, content in ((was, old), (now, new))
    )
    return header + b"index %s..%s\nGIT binary patch\n" % tuple(ids) + _literal(new) + _literal(old)


def _literal(content: bytes) -> bytes:
    packed = zlib.compress(content)
    pieces = (packed[at : at + 52] for at in range(0, len(packed), 52))
    lines = (b"%c%s\n" % (_BASE85_LENGTHS[len(piece)], base64.b85encode(piece, pad=True)) for piece in pieces)
    return b"literal %d\n%s\n" % (len(content), b"".join(lines))
