"""The file operations that capture and restore share. None follows a link."""

import os
import stat
import threading
from collections.abc import Iterator

from eventflow.store.packs import MAX_CHUNK_BYTES

_HOLE = bytes(4096)
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class CancelledError(Exception):
    """The caller set `cancelled`. The store is sound; a restore may be half done."""


def check_cancelled(cancelled: threading.Event | None) -> None:
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def read_blocks(fd: int, size: int, cancelled: threading.Event | None) -> Iterator[bytes]:
    """At most `size` bytes, so that a file which keeps growing still ends."""
    while size > 0 and (block := os.read(fd, min(size, MAX_CHUNK_BYTES))):
        check_cancelled(cancelled)
        size -= len(block)
        yield block


def nonzero_parts(piece: bytes, offset: int) -> Iterator[tuple[int, memoryview]]:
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
            # Through the descriptor, since the name could have been replaced by a link.
            os.chmod(f"/proc/self/fd/{handle}", mode | 0o700)
        return os.open(".", OPEN_FOLDER, dir_fd=handle), mode
    finally:
        os.close(handle)
