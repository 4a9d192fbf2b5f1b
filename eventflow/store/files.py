"""What capture and restore share: reading below a folder without following links, and the stat cache."""

import os
import stat
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from eventflow.store.packs import MAX_CHUNK_BYTES
from eventflow.store.trees import Entry

_HOLE = bytes(4096)
TICK_NS = 20_000_000  # The kernel stamps files from a clock that can be 10 ms behind.
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

# Paths as nested names, spelled as `Change.path`. None selects all that lies below.
Selection: TypeAlias = "dict[str, Selection] | None"


class CancelledError(Exception):
    """The caller set `cancelled`. The store is sound; a restore may be half done."""


@dataclass(slots=True)
class Known:
    """The stat cache of one folder. An entry of None is a file that holds a secret."""

    files: dict[str, tuple[int, Entry | None]] = field(default_factory=dict)
    folders: dict[str, "Known"] = field(default_factory=dict)
    listing: list[Entry] | None = None  # In the order of the disk, which seldom changes.
    tree: str = ""
    size_bytes: int = 0

    def walk(self) -> Iterator["Known"]:
        yield self
        for below in self.folders.values():
            yield from below.walk()


def signature(info: os.stat_result) -> int:
    """No program can set ctime back, so a rewrite shows even if it keeps the size and mtime."""
    return hash((info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_mode))


def settled_at_ns(stamp_ns: int) -> int:
    """From when a write is sure to get a later stamp. Whole seconds betray a coarse file system."""
    return stamp_ns + TICK_NS + (0 if stamp_ns % 10**9 else 2 * 10**9)


def select(paths: Sequence[str] | None) -> Selection:
    if paths is None:
        return None
    top: dict[str, Selection] = {}
    # The longest go first, so that a folder replaces the paths inside it.
    split = [[part for part in path.split("/") if part not in ("", ".")] for path in paths]
    for parts in sorted(split, key=len, reverse=True):
        if not parts:
            return None
        node: Selection = top
        for part in parts[:-1]:
            assert node is not None
            node = node.setdefault(part, {})
        assert node is not None
        node[parts[-1]] = None
    return top


def check_cancelled(cancelled: threading.Event | None) -> None:
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def read_blocks(fd: int, size: int, cancelled: threading.Event | None) -> Iterator[bytes]:
    """At most `size` bytes, so that a file which keeps growing still ends."""
    while size > 0 and (block := os.read(fd, min(size, MAX_CHUNK_BYTES))):
        check_cancelled(cancelled)
        size -= len(block)
        yield block


def solid_parts(piece: bytes, offset: int) -> Iterator[tuple[int, memoryview]]:
    """What must be written of a piece that belongs at `offset`, each part with its own offset.

    Runs of zeros as long as a disk block are left out, so that they become holes.
    """
    view = memoryview(piece)
    start = 0
    while start < len(piece):
        end = piece.find(_HOLE, start)
        if end < 0:
            end = len(piece)
        if end > start:
            yield offset + start, view[start:end]
        start = end
        while piece.startswith(_HOLE, start):
            start += len(_HOLE)
        # The rest of a run that ends the piece may join a hole at the start of the next.
        if _HOLE.startswith(view[start:]):
            return


def unlock_folder(name: str, parent: int | None) -> tuple[int, int]:
    """Open a folder for changes whatever its mode. Returns the descriptor and the mode that it had."""
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        mode = stat.S_IMODE(os.fstat(handle).st_mode) & 0o777
        if mode & 0o700 != 0o700:
            # By the handle, since by now the name could be a link.
            os.chmod(f"/proc/self/fd/{handle}", mode | 0o700)
        return os.open(".", OPEN_FOLDER, dir_fd=handle), mode
    finally:
        os.close(handle)
