"""A workspace as a stored tree, and back."""

import errno
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from eventflow.core.errors import EventflowError
from eventflow.core.values import Change, Value
from eventflow.store import file_io, stat_cache, trees
from eventflow.store.blobs import BlobStore
from eventflow.store.database import disk_errors
from eventflow.store.file_io import CancelledError
from eventflow.store.packs import MAX_CHUNK_BYTES, Batch
from eventflow.store.restore import Restorer, extract, write_tree
from eventflow.store.selection import Selection, select
from eventflow.store.stat_cache import StatCache, signature
from eventflow.store.trees import Entry, spell

__all__ = ["CancelledError", "Capture", "Snapshotter", "extract", "write_tree"]

# The name is gone, or has become another kind of thing, since the folder was listed.
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.ESTALE)
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EIO, errno.EAGAIN)
_GONE = -1  # In place of the descriptor of a folder that cannot be opened.


class Capture(Value, frozen=True, kw_only=True):
    tree: str
    changes: tuple[Change, ...]
    size_bytes: int
    left_out: tuple[str, ...] = ()


class _SecretFoundError(Exception):
    pass


class Snapshotter:
    """Captures and restores one folder, one call at a time. The methods block, so call them in a thread.

    What `ignore` matches, and the top-level names in `reserved`, are neither stored nor removed.
    """

    def __init__(
        self,
        root: Path,
        store: BlobStore,
        *,
        ignore: Sequence[str] = (),
        reserved: Sequence[str] = (),
        secrets: Sequence[bytes] = (),
    ) -> None:
        self.root = root
        self.store = store
        self._ignored = _matcher(ignore, reserved)
        self._secrets = [secret for secret in secrets if secret]
        self._cache = StatCache()
        # The number of drops when every blob in the cache was last seen to be stored.
        self._checked_at: int | None = store.db.drops
        self._lock = threading.Lock()

    def capture(
        self,
        previous: str | None,
        only: Sequence[str] | None = None,
        cancelled: threading.Event | None = None,
    ) -> Capture:
        """Store the folder. With `only`, read just those paths and take all else from `previous`."""
        with self._lock, disk_errors(self.root):
            with self.store.batch() as batch:
                drops = self.store.db.drops
                if self._checked_at != drops:
                    self._forget_missing()
                self._checked_at = None  # Until the batch is committed, the cache is ahead of the store.
                scan = _Scan(self.store, batch, self._ignored, self._secrets, cancelled)
                fd, _ = file_io.unlock_folder(str(self.root), None)
                try:
                    tree, size = scan.folder(fd, "", self._cache, select(only), previous)
                finally:
                    os.close(fd)
            self._checked_at = drops
        changes = tuple(trees.diff(self.store, previous, tree)) if previous else ()
        return Capture(tree=tree, changes=changes, size_bytes=size, left_out=tuple(sorted(scan.left_out)))

    def restore(
        self, tree: str, only: Sequence[str] | None = None, cancelled: threading.Event | None = None
    ) -> None:
        """Make the folder, or just the paths in `only`, equal to the tree."""
        with self._lock, disk_errors(self.root):
            restorer = Restorer(self.store, self._ignored, cancelled)
            selection = select(only)
            if self._checked_at == self.store.db.drops and not self.store.lost_packs():
                folders = self._cache.with_descendants()
                restorer.stored = {cache.tree: cache.listing for cache in folders if cache.listing}
            restorer.prepare(tree, selection)
            self.root.mkdir(parents=True, exist_ok=True)
            fd, _ = file_io.unlock_folder(str(self.root), None)
            try:
                restorer.folder(fd, "", tree, self._cache, selection)
            finally:
                os.close(fd)

    def _forget_missing(self) -> None:
        """Take the files whose blobs were dropped out of the cache, so that they are stored again."""
        folders = list(self._cache.with_descendants())
        named = (entry.hash for cache in folders for _, entry in cache.files.values() if entry)
        gone = set(self.store.missing(named))
        for cache in folders:
            cache.listing = None
            for name, (_, entry) in list(cache.files.items()):
                if entry is None or entry.hash in gone:
                    del cache.files[name]


def _matcher(patterns: Sequence[str], names: Sequence[str]) -> Callable[[str], bool]:
    """Whether a path is no part of any tree. The path of a folder ends in a slash."""
    reserved = {*names, *(f"{name}/" for name in names)}
    if not patterns:
        return reserved.__contains__
    from pathspec import GitIgnoreSpec

    try:
        spec = GitIgnoreSpec.from_lines(patterns)
    except ValueError as error:
        raise EventflowError(f"An ignore pattern is wrong: {error}. Write it as in .gitignore.") from None
    return lambda path: path in reserved or spec.match_file(path)


@dataclass
class _Scan:
    """One capture. Each name is opened relative to its folder's descriptor, so no link can lead outside."""

    store: BlobStore
    batch: Batch
    ignored: Callable[[str], bool]
    secrets: Sequence[bytes]
    cancelled: threading.Event | None
    left_out: list[str] = field(default_factory=list)

    def folder(
        self, fd: int, prefix: str, cache: StatCache, only: Selection, base: str | None
    ) -> tuple[str, int]:
        """Store a folder, and return its tree and size. What `only` does not select comes from `base`."""
        file_io.check_cancelled(self.cancelled)
        names = os.listdir(fd) if fd != _GONE else []
        if only is None:
            listing = self._entries(fd, prefix, cache, names)
            if listing == cache.listing:
                return cache.tree, cache.size_bytes
        else:
            listing = self._selected(fd, prefix, cache, names, only, base)
        for by_name in (cache.files, cache.folders):
            for name in by_name.keys() - names:
                del by_name[name]
        cache.tree, _ = self.batch.put([trees.encode(listing)])
        cache.listing = listing
        cache.size_bytes = trees.total_size(listing)
        return cache.tree, cache.size_bytes

    def _entries(self, fd: int, prefix: str, cache: StatCache, names: Iterable[str]) -> list[Entry]:
        listing = []
        for name in names:
            try:
                info = os.stat(name, dir_fd=fd, follow_symlinks=False)
                cached_signature, entry = cache.files.get(name) or (None, None)
                if cached_signature != signature(info):
                    entry = self._entry(fd, prefix, cache, name, info)
                elif entry is None:
                    self._leave_out(prefix, name)
                if entry is not None:
                    listing.append(entry)
            except OSError as error:
                if error.errno in _UNREADABLE:
                    self._leave_out(prefix, name)
                elif error.errno not in _VANISHED:
                    raise
        return listing

    def _selected(
        self,
        fd: int,
        prefix: str,
        cache: StatCache,
        names: list[str],
        only: dict[str, Selection],
        base: str | None,
    ) -> list[Entry]:
        """The entries of `base`, with the selected ones read anew."""
        listing = {os.fsdecode(e.name): e for e in trees.entries(self.store, base)} if base else {}
        for name in {*names, *listing}:
            spelled = spell(os.fsencode(name))
            if spelled not in only:
                continue
            old = listing.pop(name, None)
            if only[spelled] is not None:
                if new := self._on_the_way(fd, prefix, cache, name, only[spelled], old):
                    listing[name] = new
            elif fd != _GONE and (found := self._entries(fd, prefix, cache, [name])):
                listing[name] = found[0]
        return list(listing.values())

    def _on_the_way(
        self, fd: int, prefix: str, cache: StatCache, name: str, only: Selection, old: Entry | None
    ) -> Entry | None:
        """The entry of a folder that is not selected itself, but leads to paths that are."""
        base = old if old and old.kind == "dir" else None
        if self._excluded(prefix, name, is_folder=True):
            return old
        try:
            child = os.open(name, file_io.OPEN_FOLDER, dir_fd=fd)
        except OSError as error:
            if error.errno in _UNREADABLE:
                self._leave_out(prefix, name)
            if base is None:
                return old
            tree, size = self.folder(_GONE, f"{prefix}{name}/", StatCache(), only, base.hash)
            return None if tree == trees.EMPTY else Entry(base.name, "dir", base.mode, tree, size)
        return self._subfolder(child, prefix, cache, name, only, base)

    def _subfolder(
        self, child: int, prefix: str, cache: StatCache, name: str, only: Selection, base: Entry | None
    ) -> Entry:
        try:
            if name not in cache.folders:
                cache.folders[name] = StatCache()
            below = cache.folders[name]
            tree, size = self.folder(child, f"{prefix}{name}/", below, only, base.hash if base else None)
            mode = base.mode if base else os.fstat(child).st_mode & 0o777
            return Entry(os.fsencode(name), "dir", mode, tree, size)
        finally:
            os.close(child)

    def _excluded(self, prefix: str, name: str, *, is_folder: bool) -> bool:
        if self.ignored(f"{prefix}{name}/" if is_folder else prefix + name):
            return True
        too_deep = is_folder and prefix.count("/") >= trees.MAX_DEPTH
        if too_deep or any(secret in os.fsencode(prefix + name) for secret in self.secrets):
            self._leave_out(prefix, name)
            return True
        return False

    def _entry(self, fd: int, prefix: str, cache: StatCache, name: str, info: os.stat_result) -> Entry | None:
        """Read an entry that is not in the cache, or has changed."""
        kind = stat.S_IFMT(info.st_mode)
        cache.files.pop(name, None)
        if self._excluded(prefix, name, is_folder=kind == stat.S_IFDIR):
            return None
        if kind == stat.S_IFDIR:
            child = os.open(name, file_io.OPEN_FOLDER, dir_fd=fd)
            return self._subfolder(child, prefix, cache, name, None, None)
        if kind not in (stat.S_IFREG, stat.S_IFLNK):
            return None
        settled_ns = stat_cache.settled_at_ns(info.st_ctime_ns)
        if info.st_size > MAX_CHUNK_BYTES and 0 < settled_ns - time.time_ns() <= stat_cache.TICK_NS:
            time.sleep(stat_cache.TICK_NS / 1e9)  # Waiting out the tick costs less than reading it twice.
        settled = time.time_ns() >= settled_ns
        try:
            entry = self._file(fd, name) if kind == stat.S_IFREG else self._link(fd, name)
            if entry is None:
                return None
        except _SecretFoundError:
            self._leave_out(prefix, name)
            entry = None
        # A write since the stat has a later ctime, so the next capture will not match this signature.
        if settled:
            cache.files[name] = signature(info), entry
        return entry

    def _file(self, fd: int, name: str) -> Entry | None:
        file = os.open(name, file_io.OPEN_FILE, dir_fd=fd)
        try:
            info = os.fstat(file)
            if not stat.S_ISREG(info.st_mode):
                return None
            blocks = file_io.read_blocks(file, info.st_size, self.cancelled)
            digest, size = self.batch.put(self._screened(blocks))
            return Entry(os.fsencode(name), "file", info.st_mode & 0o777, digest, size)
        finally:
            os.close(file)

    def _link(self, fd: int, name: str) -> Entry:
        digest, size = self.batch.put(self._screened([os.readlink(os.fsencode(name), dir_fd=fd)]))
        return Entry(os.fsencode(name), "link", 0o777, digest, size)

    def _screened(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Stop before a secret reaches the store, even one that spans two blocks."""
        last = b""
        for block in blocks:
            for secret in self.secrets:
                if secret in block or secret in last[-len(secret) :] + block[: len(secret)]:
                    raise _SecretFoundError
            yield block
            last = block

    def _leave_out(self, prefix: str, name: str) -> None:
        path = os.fsencode(prefix + name)
        for secret in self.secrets:
            path = path.replace(secret, b"[secret]")
        self.left_out.append(spell(path))
