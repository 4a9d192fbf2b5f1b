"""New trees that are made from stored ones and from a few files, without writing a whole folder."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.snapshots import Snapshotter
from eventflow.store.trees import Entry, spell


def store_paths(
    blobs: BlobStore,
    folder: Path,
    paths: Sequence[str],
    *,
    ignore: Sequence[str] = (),
    secrets: Sequence[bytes] = (),
) -> str:
    """The tree of these paths of a folder and nothing else of it. No link is followed."""
    spelled = [spell(os.fsencode(path)) for path in paths]
    return (
        Snapshotter(folder, blobs, ignore=ignore, secrets=secrets)
        .capture(trees.empty_tree(blobs), spelled)
        .tree
    )


def files_of(blobs: BlobStore, tree: str, prefix: str = "") -> dict[str, Entry]:
    """A tree's files and links, by their paths as the operating system takes them."""
    trees.measure(blobs, tree)
    files: dict[str, Entry] = {}
    for entry in trees.entries(blobs, tree):
        path = prefix + os.fsdecode(entry.name)
        files |= files_of(blobs, entry.hash, f"{path}/") if entry.kind == "dir" else {path: entry}
    return files


def edited(blobs: BlobStore, tree: str, edits: Mapping[str, Entry | None]) -> str:
    """The tree with these files put in, or taken out where the entry is None."""
    return blobs.put(trees.encode(_edited(blobs, trees.entries(blobs, tree), edits))) if edits else tree


def _edited(blobs: BlobStore, entries: list[Entry], edits: Mapping[str, Entry | None]) -> list[Entry]:
    listing = {entry.name: entry for entry in entries}
    here: dict[bytes, Entry | None] = {}
    below: dict[bytes, dict[str, Entry | None]] = defaultdict(dict)
    for path, entry in edits.items():
        first, slash, rest = path.partition("/")
        if slash:
            below[os.fsencode(first)][rest] = entry
        else:
            here[os.fsencode(first)] = entry
    for name, entry in here.items():
        if entry is None:
            listing.pop(name, None)
    for name, inner in below.items():
        old = listing.get(name)
        folder = old if old and old.kind == "dir" else None
        inside = _edited(blobs, trees.entries(blobs, folder.hash) if folder else [], inner)
        if inside:
            tree = blobs.put(trees.encode(inside))
            listing[name] = Entry(
                name, "dir", folder.mode if folder else 0o755, tree, trees.total_size(inside)
            )
        elif folder:
            del listing[name]
    listing |= {name: entry for name, entry in here.items() if entry}
    return list(listing.values())
