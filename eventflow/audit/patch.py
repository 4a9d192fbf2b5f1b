"""The difference between two workspaces as a patch for `git apply`."""

import base64
import hashlib
import zlib
from collections.abc import Callable

from eventflow.core.state import RunState
from eventflow.store import trees
from eventflow.store.blobs import MAX_GET_BYTES, BlobStore, MissingBlobError
from eventflow.store.diff import Pair, contents, git_mode, git_quoted, pairs, unified_diff
from eventflow.store.gitignore import gitignored
from eventflow.store.history import History

MAX_PATCH_LINES = 20_000
_NO_OBJECT = b"0" * 40
_BASE85_LENGTHS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def patch(history: History, state: RunState, old: str, new: str) -> tuple[bytes, list[str]]:
    """The patch, and the new paths that it leaves out, as outputs of the run, too large or not stored."""
    blobs = history.blobs
    users_own = {path for path, _ in trees.walk(blobs, state.start.tree)}
    is_output = _output_filter(blobs, state)
    parts = []
    left_out = []
    for pair in pairs(blobs, old, new):
        path = trees.spell(pair.path)
        unreadable = pair.new and (pair.new.size > MAX_GET_BYTES or blobs.size(pair.new.hash) is None)
        unwanted = path not in users_own and (unreadable or is_output(path))
        if unwanted or ".git" in path.lower().split("/"):
            left_out.append(path)
            continue
        try:
            placed = pair._replace(path=state.task.git_prefix.encode() + pair.path)
            parts.append(_git_diff(placed, *contents(blobs, pair)))
        except MissingBlobError as error:
            raise MissingBlobError(error.hash, path) from None
    return b"".join(parts), left_out


def _output_filter(blobs: BlobStore, state: RunState) -> Callable[[str], bool]:
    """A test of whether a new path is an output of the run, and so not a change to the user's code."""
    task = state.task
    outputs = [".packages/", "notebook/"]
    # An artifact that no known command makes may be the very work that the user wants.
    if task.predicts or task.baseline or task.rebuild:
        outputs.append(f"{task.artifact.rstrip('/')}/")
    # What the untouched code wrote, such as a model or a log, may by now lie in the user's folder too.
    by_products: set[str] = set()
    if task.baseline and state.floor:
        by_products = {path for path, _ in trees.walk(blobs, state.floor.code or state.floor.tree)}

    is_ignored = gitignored(blobs, state.start.tree)
    return lambda path: path in by_products or f"{path}/".startswith(tuple(outputs)) or is_ignored(path)


def _git_diff(pair: Pair, old: bytes, new: bytes) -> bytes:
    was = git_mode(pair.old) if pair.old else None
    now = git_mode(pair.new) if pair.new else None
    if (was, old) == (now, new):
        return b""  # Only permissions that git does not keep have changed.
    header = b"diff --git %s %s\n" % (git_quoted(b"a/" + pair.path), git_quoted(b"b/" + pair.path))
    if not (was and now):
        header += b"%s file mode %s\n" % (b"new" if now else b"deleted", now or was)
    elif was != now:
        header += b"old mode %s\nnew mode %s\n" % (was, now)
    hunks = unified_diff(pair, old, new, MAX_PATCH_LINES)
    if hunks is not None:
        return header + hunks
    if old == new:
        return header
    old_id = _object_id(old) if was else _NO_OBJECT
    new_id = _object_id(new) if now else _NO_OBJECT
    return header + b"index %s..%s\nGIT binary patch\n" % (old_id, new_id) + _literal(new) + _literal(old)


def _object_id(content: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest().encode()


def _literal(content: bytes) -> bytes:
    packed = zlib.compress(content)
    pieces = (packed[at : at + 52] for at in range(0, len(packed), 52))
    lines = (b"%c%s\n" % (_BASE85_LENGTHS[len(piece)], base64.b85encode(piece, pad=True)) for piece in pieces)
    return b"literal %d\n%s\n" % (len(content), b"".join(lines))
