"""A folder that is made equal to one stored tree after another, by writing only what differs."""

import os
import stat
import threading
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.runtime.result.links import TreeLinks
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.file_io import check_cancelled, unlock_folder
from eventflow.store.restore import Restorer
from eventflow.store.stat_cache import StatCache, signature


class Mirror:
    """Remembers the files that it wrote, wherever their folder is moved. Any that was touched is replaced."""

    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._known = StatCache()

    def update(self, path: Path, tree: str, max_bytes: int | None, cancelled: threading.Event | None) -> None:
        """A cancelled update can be resumed.

        Left out are files and hidden folders over `max_bytes`, and symlinks that lead out of the tree.
        """
        trees.measure(self._blobs, tree)
        restorer = Restorer(self._blobs, lambda _: False, cancelled)
        update = _Update(restorer, TreeLinks(self._blobs, tree), max_bytes)
        update.folder(path, (), tree, 0o755, self._known)


class _Update:
    def __init__(self, restorer: Restorer, links: TreeLinks, max_bytes: int | None) -> None:
        self._restorer = restorer
        self._links = links
        self._max_bytes = max_bytes

    def folder(self, path: Path, names: tuple[bytes, ...], tree: str, mode: int, known: StatCache) -> None:
        """Make `path` equal to `tree`, the folder that `names` lead to from the root."""
        restorer = self._restorer
        check_cancelled(restorer.cancelled)
        if path.is_symlink() or not path.is_dir():
            remove(path)
            path.mkdir(parents=True)
        listing = trees.entries(restorer.store, tree)
        wanted = {os.fsdecode(entry.name): entry for entry in listing if self._is_wanted(names, entry)}
        fd, _ = unlock_folder(str(path), None)
        try:
            present = set(os.listdir(fd))
            for name in present.difference(wanted):
                remove(path / name)
                known.files.pop(name, None)
                known.folders.pop(name, None)
            for name, entry in wanted.items():
                if entry.kind == "dir":
                    below = known.folders.setdefault(name, StatCache())
                    self.folder(path / name, (*names, entry.name), entry.hash, entry.mode, below)
                    continue
                found = os.lstat(name, dir_fd=fd) if name in present else None
                if found and known.files.get(name) == (signature(found), entry):
                    continue
                if found and (stat.S_ISDIR(found.st_mode) or found.st_nlink > 1):
                    remove(path / name)
                    found = None
                restorer.place(fd, "", name, entry, found, known, None)
            os.fchmod(fd, mode & 0o777)
        finally:
            os.close(fd)

    def _is_wanted(self, folder: tuple[bytes, ...], entry: trees.Entry) -> bool:
        if entry.kind == "link":
            return self._links.stays_inside((*folder, entry.name))
        if self._max_bytes is None or entry.size <= self._max_bytes:
            return True
        return entry.kind == "dir" and not entry.name.startswith(b".")
