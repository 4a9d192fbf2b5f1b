"""Merkle trees: a folder is a blob that lists its entries. A stored tree is untrusted input."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
from blake3 import blake3

from eventflow.core.errors import DamageError
from eventflow.core.values import Change
from eventflow.store.blobs import BlobStore, MissingBlobError

MAX_DEPTH = 128
MAX_ENTRIES = 5_000_000
MAX_LINK_BYTES = 4095


class Entry(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    name: Annotated[bytes, msgspec.Meta(min_length=1, max_length=255)]
    kind: Literal["file", "dir", "link"]
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)]
    hash: Annotated[str, msgspec.Meta(min_length=64, max_length=64)]  # Of the content, tree or link target.
    size: Annotated[int, msgspec.Meta(ge=0)]  # For a folder, of all the files below it.


class Extent(NamedTuple):
    entries: int
    depth: int
    size_bytes: int


EMPTY = blake3(msgspec.msgpack.encode([])).hexdigest()
_DECODER = msgspec.msgpack.Decoder(list[Entry])
_EXTENTS: WeakKeyDictionary[BlobStore, dict[str, Extent]] = WeakKeyDictionary()


def spell(name: bytes) -> str:
    """A name as `Change.path` writes it."""
    return name.decode(errors="backslashreplace")


def encode(listing: Iterable[Entry]) -> bytes:
    return msgspec.msgpack.encode(sorted(listing, key=attrgetter("name")))


def total_size(listing: Iterable[Entry]) -> int:
    return sum(entry.size for entry in listing if entry.kind != "link")


def refusal(tree: str, cause: str) -> DamageError:
    return DamageError(f"Tree {tree[:12]} is refused: {cause}. The log is damaged or was forged.")


def empty_tree(store: BlobStore) -> str:
    return store.put(encode([]))


def entries(store: BlobStore, tree: str) -> list[Entry]:
    """One folder's entries, sorted by name. Each name is a single, ordinary path component."""
    try:
        listing = _DECODER.decode(store.get(tree))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise refusal(tree, f"it is not a list of entries ({str(error)[:100]})") from None
    names = [entry.name for entry in listing]
    unique = set(names)
    joined = b"".join(names)
    if b"/" in joined or b"\0" in joined or b"." in unique or b".." in unique:
        raise refusal(tree, "one of its names is a path")
    if len(unique) < len(names) or names != sorted(names):
        raise refusal(tree, "its names are repeated or out of order")
    return listing


def measure(store: BlobStore, tree: str, level: int = 0) -> Extent:
    """The size of a tree when it is written out. Refuses one that is over the limits."""
    known = _EXTENTS.setdefault(store, {})  # A subtree that is repeated is read only once.
    extent = known.get(tree)
    if extent is None and level <= MAX_DEPTH:
        listing = entries(store, tree)
        count = len(listing)
        depth = 0
        for entry in listing:
            if entry.kind == "dir":
                below = measure(store, entry.hash, level + 1)
                if below.size_bytes != entry.size:
                    raise refusal(tree, f"the size of {spell(entry.name)!r} is wrong")
                count = count + below.entries
                depth = max(depth, below.depth + 1)
        if count > MAX_ENTRIES:
            raise refusal(tree, f"it holds more than {MAX_ENTRIES:,} entries")
        if len(known) > 100_000:
            known.clear()
        extent = Extent(count, depth, total_size(listing))
        known[tree] = extent
    if extent is None or level + extent.depth > MAX_DEPTH:
        raise refusal(tree, f"its folders nest more than {MAX_DEPTH} deep")
    return extent


def lookup(store: BlobStore, tree: str, path: str) -> Entry | None:
    """The entry at a relative path, never through a link. The path "." is the tree itself."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or len(parts) > MAX_DEPTH + 1:
        return None
    if not parts:
        return Entry(b".", "dir", 0o755, tree, measure(store, tree).size_bytes)
    found: Entry | None = Entry(b".", "dir", 0o755, tree, 0)
    for part in parts:
        if found is None or found.kind != "dir":
            return None
        found = next((entry for entry in entries(store, found.hash) if spell(entry.name) == part), None)
    return found


def walk(store: BlobStore, tree: str, prefix: str = "") -> Iterator[tuple[str, Entry]]:
    """Every entry with its path, each folder before what it holds."""
    measure(store, tree)
    for entry in entries(store, tree):
        path = prefix + spell(entry.name)
        yield path, entry
        if entry.kind == "dir":
            yield from walk(store, entry.hash, f"{path}/")


def walk_distinct(roots: Iterable[str], read: Callable[[str], list[Entry]]) -> Iterator[Entry]:
    """The entries of these trees and all below them, without paths. A repeated folder is read only once.

    `read` lists one folder, and so decides what happens if that is missing or damaged.
    """
    seen = set(roots)
    pending = list(seen)
    while pending:
        for entry in read(pending.pop()):
            yield entry
            if entry.kind == "dir" and entry.hash not in seen:
                seen.add(entry.hash)
                pending.append(entry.hash)


def diff(store: BlobStore, old: str, new: str) -> list[Change]:
    """The files and links whose content, kind or mode differs. Equal subtrees are skipped."""
    if old == new:
        return []
    measure(store, old)
    measure(store, new)
    return list(_changes(store, old, new, ""))


def _changes(store: BlobStore, old: str | None, new: str | None, prefix: str) -> Iterator[Change]:
    before = _by_name(store, old)
    after = _by_name(store, new)
    differing = [name for name in before | after if before.get(name) != after.get(name)]
    for name in sorted(differing):
        path = prefix + spell(name)
        was = before.get(name)
        now = after.get(name)
        was_file = was is not None and was.kind != "dir"
        if now is not None and now.kind != "dir":
            yield Change(path=path, change="modified" if was_file else "added", size=now.size, blob=now.hash)
        elif was_file:
            yield Change(path=path, change="deleted")
        if _subtree(was) != _subtree(now):
            yield from _changes(store, _subtree(was), _subtree(now), f"{path}/")


def _by_name(store: BlobStore, tree: str | None) -> dict[bytes, Entry]:
    if not tree:
        return {}
    return {entry.name: entry for entry in entries(store, tree)}


def _subtree(entry: Entry | None) -> str | None:
    return entry.hash if entry is not None and entry.kind == "dir" else None


def reachable(store: BlobStore, trees: Iterable[str]) -> set[str]:
    """The hashes of these trees and of every tree, file and link below them."""
    roots = set(trees)
    below = walk_distinct(roots, lambda folder: entries(store, folder))
    return roots | {entry.hash for entry in below}


def missing_under(store: BlobStore, tree: str) -> list[str]:
    """What to fetch next to complete a tree. Ask again after fetching, until nothing is left."""
    missing_folders = []

    def read(folder: str) -> list[Entry]:
        try:
            return entries(store, folder)
        except MissingBlobError:
            missing_folders.append(folder)
            return []

    files = [entry.hash for entry in walk_distinct([tree], read) if entry.kind != "dir"]
    # A file can have the same bytes as a folder's listing, and is then named only once.
    return list(dict.fromkeys(missing_folders + store.missing(files)))
