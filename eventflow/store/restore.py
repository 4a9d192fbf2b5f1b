"""Writing stored trees to disk, never through a link and never outside the folder given."""

import errno
import os
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from eventflow.core.errors import EventflowError
from eventflow.core.units import format_size
from eventflow.store import file_io, stat_cache, trees
from eventflow.store.blobs import BlobStore, MissingBlobError
from eventflow.store.database import DiskFullError, disk_errors
from eventflow.store.selection import Selection
from eventflow.store.stat_cache import StatCache, signature
from eventflow.store.trees import Entry, spell

_LARGE_BYTES = 32 << 20


def extract(store: BlobStore, entry: Entry, to: Path) -> None:
    """Write one file, link or folder to a path that does not exist yet."""
    renamed = Entry(os.fsencode(to.name), entry.kind, entry.mode, entry.hash, entry.size)
    _write_new(store, [renamed], to.parent)


def write_tree(store: BlobStore, tree: str, into: Path) -> None:
    """Write a tree into a folder, which is made if need be. Nothing that is there is replaced."""
    trees.measure(store, tree)
    _write_new(store, trees.entries(store, tree), into)


def _write_new(store: BlobStore, listing: Sequence[Entry], into: Path) -> None:
    cancelled = threading.Event()
    restorer = Restorer(store, lambda path: False, cancelled)
    size = sum(trees.measure(store, e.hash).size_bytes if e.kind == "dir" else e.size for e in listing)
    restorer.check(listing, None)
    for entry in listing:
        if os.path.lexists(path := into / os.fsdecode(entry.name)):
            raise EventflowError(f"{path} already exists. Choose a new path.")
    with disk_errors(into):
        into.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(into).free
        if size > free and _allocated_bytes(store, listing, free, {}) > free:
            raise DiskFullError(
                into, f"it needs {format_size(size)}, and its disk has {format_size(free)} free"
            )
        fd = os.open(into, os.O_RDONLY | os.O_DIRECTORY)
        # Hashing and writing release the GIL, so large files are written on a second thread.
        helper = ThreadPoolExecutor(1)

        def place(entry: Entry) -> None:
            restorer.place(fd, "", os.fsdecode(entry.name), entry, None, StatCache(), None)

        try:
            large = [entry for entry in listing if entry.size > _LARGE_BYTES]
            in_background = {entry.name: helper.submit(place, entry) for entry in large}
            for entry in listing:
                if entry.name not in in_background:
                    place(entry)
            for placing in in_background.values():
                placing.result()
        finally:
            cancelled.set()
            helper.shutdown(cancel_futures=True)
            os.close(fd)


def _allocated_bytes(store: BlobStore, listing: Sequence[Entry], limit: int, sizes: dict[Entry, int]) -> int:
    """The room that entries take as sparse files. It reads them, so counting stops past `limit`."""
    total = 0
    for entry in listing:
        if entry not in sizes:
            if entry.kind == "dir":
                sizes[entry] = _allocated_bytes(store, trees.entries(store, entry.hash), limit, sizes)
            else:
                sizes[entry] = _nonzero_bytes(store, entry.hash, limit)
        total += sizes[entry]
        if total > limit:
            break
    return total


def _nonzero_bytes(store: BlobStore, blob: str, limit: int) -> int:
    total = 0
    for piece in store.stream(blob):
        total += sum(len(part) for _, part in file_io.nonzero_parts(piece, 0))
        if total > limit:
            break
    return total


class Restorer:
    """One restore. `check` or `prepare` comes first, so that nothing changes unless all can be written."""

    def __init__(self, store: BlobStore, ignored: Callable[[str], bool], cancelled: threading.Event | None):
        self.store = store
        self.ignored = ignored
        self.cancelled = cancelled
        self._listings: dict[str, list[Entry]] = {}
        # Folders whose own files need no check, with their listings.
        self.stored: dict[str, list[Entry]] = {}
        # Written files are dated one tick back, so any later write shows and the cache can trust them.
        self._now_ns = time.time_ns()
        self._written_ns = self._now_ns - stat_cache.TICK_NS

    def prepare(self, tree: str, only: Selection) -> None:
        trees.measure(self.store, tree)
        self._listings[tree] = trees.entries(self.store, tree)
        self.check(self._listings[tree], only)

    def check(self, listing: Sequence[Entry], only: Selection) -> None:
        """Raise unless every blob that these entries need is stored, with the size that they give."""
        needed = list(self._needed(listing, "", only))
        sizes = self.store.sizes_of({entry.hash for _, entry in needed})
        for prefix, entry in needed:
            size = sizes.get(entry.hash)
            if size is None:
                raise MissingBlobError(entry.hash, prefix + spell(entry.name))
            if size != entry.size:
                raise trees.refusal(entry.hash, f"the size of {prefix + spell(entry.name)!r} is wrong")
            if entry.kind == "link" and not self._has_valid_target(entry):
                path = prefix + spell(entry.name)
                raise trees.refusal(entry.hash, f"{path!r} is a link to no possible path")

    def _has_valid_target(self, link: Entry) -> bool:
        return 0 < link.size <= trees.MAX_LINK_BYTES and b"\0" not in self._target(link)

    def _target(self, link: Entry) -> bytes:
        return self.store.get(link.hash, trees.MAX_LINK_BYTES)

    def _needed(self, listing: Sequence[Entry], prefix: str, only: Selection) -> Iterator[tuple[str, Entry]]:
        """The files and links to check, each with its folder's path. Keeps the listings that it reads."""
        for entry in listing:
            if only is not None and spell(entry.name) not in only:
                continue
            below = only[spell(entry.name)] if only else None
            if entry.kind == "dir":
                if stored := self.stored.get(entry.hash):
                    self._listings[entry.hash] = stored
                    inside = [one for one in stored if one.kind == "dir"]
                else:
                    inside = self._listings.get(entry.hash) or trees.entries(self.store, entry.hash)
                    self._listings[entry.hash] = inside
                yield from self._needed(inside, f"{prefix}{spell(entry.name)}/", below)
            elif below is None:
                yield prefix, entry

    def folder(self, fd: int, prefix: str, tree: str | None, cache: StatCache, only: Selection) -> None:
        """Make an open folder equal to `tree`. With None, empty it of all that is not ignored."""
        file_io.check_cancelled(self.cancelled)
        wanted = {os.fsdecode(entry.name): entry for entry in self._listings[tree]} if tree else {}
        present = set(os.listdir(fd))
        # Removals come first, as they make room.
        for name in [*present.difference(wanted), *wanted]:
            entry = wanted.get(name)
            below = None
            if only is not None:
                if (spelled := spell(os.fsencode(name))) not in only:
                    continue
                below = only[spelled]
                if below is not None and entry and entry.kind != "dir":
                    entry = None  # The selected paths lie below a file of the tree, so the tree lacks them.
            try:
                info = os.stat(name, dir_fd=fd, follow_symlinks=False) if name in present else None
            except FileNotFoundError:
                info = None
            if entry is None:
                if info is not None:
                    self._remove(fd, prefix, name, info, below)
            elif info is None or cache.files.get(name) != (signature(info), entry):
                self.place(fd, prefix, name, entry, info, cache, below)

    def place(
        self,
        fd: int,
        prefix: str,
        name: str,
        entry: Entry,
        found: os.stat_result | None,
        cache: StatCache,
        only: Selection,
    ) -> None:
        """Put `entry` where `found` is now, unless that is already the same."""
        is_folder = found is not None and stat.S_ISDIR(found.st_mode)
        if entry.kind == "dir":
            if not is_folder:
                if found is not None:
                    os.unlink(name, dir_fd=fd)
                os.mkdir(name, 0o700, dir_fd=fd)
            mode = None if is_folder and only is not None else entry.mode & 0o777
            below = cache.folders.setdefault(name, StatCache())
            self._descend(fd, prefix, name, entry.hash, below, only, mode)
            return
        if found is not None and self._same(fd, name, entry, found, cache):
            if self._now_ns >= stat_cache.settled_at_ns(found.st_ctime_ns) and not self.ignored(
                prefix + name
            ):
                cache.files[name] = signature(found), entry
            return
        # What is there stays until its replacement has passed the hash check.
        draft = name if found is None else f".eventflow-{os.urandom(8).hex()}"
        self._create(fd, draft, entry)
        if draft != name:
            if is_folder:
                ignoring_nothing = Restorer(self.store, lambda path: False, None)
                ignoring_nothing._descend(fd, prefix, name, None, StatCache(), None, None)
                os.rmdir(name, dir_fd=fd)
            os.rename(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
        info = os.stat(name, dir_fd=fd, follow_symlinks=False)
        if info.st_mtime_ns == self._written_ns and not self.ignored(prefix + name):
            cache.files[name] = signature(info), entry

    def _descend(
        self,
        fd: int,
        prefix: str,
        name: str,
        tree: str | None,
        cache: StatCache,
        only: Selection,
        mode: int | None,
    ) -> None:
        """Restore a subfolder, and leave it with `mode`, or else with the mode that it had."""
        child, old_mode = file_io.unlock_folder(name, fd)
        try:
            self.folder(child, f"{prefix}{name}/", tree, cache, only)
        finally:
            if mode is None:
                mode = old_mode
            if mode != old_mode | 0o700:  # The mode that unlocking gave it.
                os.fchmod(child, mode)
            os.close(child)

    def _remove(self, fd: int, prefix: str, name: str, found: os.stat_result, only: Selection) -> None:
        if not stat.S_ISDIR(found.st_mode):
            if only is None and not self.ignored(prefix + name):
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=fd)
        elif not self.ignored(f"{prefix}{name}/") and prefix.count("/") < trees.MAX_DEPTH:
            self._descend(fd, prefix, name, None, StatCache(), only, None)
            try:
                os.rmdir(name, dir_fd=fd)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:  # It still holds what is ignored or not selected.
                    raise

    def _same(self, fd: int, name: str, entry: Entry, found: os.stat_result, cache: StatCache) -> bool:
        if entry.kind == "link":
            return stat.S_ISLNK(found.st_mode) and os.readlink(entry.name, dir_fd=fd) == self._target(entry)
        if found.st_mode != stat.S_IFREG | (entry.mode & 0o777) or found.st_size != entry.size:
            return False
        cached_signature, cached = cache.files.get(name) or (None, None)
        if cached_signature == signature(found):
            return cached is not None and cached.hash == entry.hash
        try:
            file = os.open(name, file_io.OPEN_FILE, dir_fd=fd)
        except PermissionError:
            return False
        try:
            whole = blake3()
            for block in file_io.read_blocks(file, entry.size, self.cancelled):
                whole.update(block)
            return whole.hexdigest() == entry.hash
        finally:
            os.close(file)

    def _create(self, fd: int, name: str, entry: Entry) -> None:
        if entry.kind == "link":
            os.symlink(self._target(entry), name, dir_fd=fd)
            return
        file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd)
        try:
            size = 0
            written_to = 0
            for piece in self.store.stream(entry.hash):
                file_io.check_cancelled(self.cancelled)
                for offset, part in file_io.nonzero_parts(piece, size):
                    written_to = offset
                    while written_to < offset + len(part):
                        written_to += os.pwrite(file, part[written_to - offset :], written_to)
                size += len(piece)
            if written_to < size:
                os.ftruncate(file, size)
            os.fchmod(file, entry.mode & 0o777)
            os.utime(file, ns=(self._written_ns, self._written_ns))
        except BaseException:
            os.unlink(name, dir_fd=fd)
            raise
        finally:
            os.close(file)
