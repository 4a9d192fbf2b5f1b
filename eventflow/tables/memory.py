"""Refuses a table that will not fit in memory, before the kernel ends the process for it."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import pyarrow

from eventflow.compute.hardware import memory_bytes
from eventflow.core.errors import EventflowError
from eventflow.core.units import format_size

MAX_TABLE_BYTES = 8 * 2**30
MEMORY_PER_TEXT_BYTE = 6  # At the peak of building a package from a CSV file.
REMEDY = "Use a sample of its rows, or make a task package with `eventflow task new`."


def most_table_bytes() -> int:
    """The size, as CSV text, of the largest table that fits."""
    used = psutil.Process().memory_info()
    room = [memory_bytes() - used.rss + used.shared]
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room.append(limit - taken)
    return max(0, min(MAX_TABLE_BYTES, int(min(room)) // MEMORY_PER_TEXT_BYTE))


def require_room(path: Path, size_bytes: int) -> None:
    if size_bytes > (limit := most_table_bytes()):
        raise EventflowError(
            f"{path} is too large: it holds {format_size(size_bytes)} or more, and the limit with the memory "
            f"that this process may use is {format_size(limit)}. {REMEDY}"
        )


@contextmanager
def within_memory(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        message = f"{path} does not fit in the memory that this process may use. {REMEDY}"
        raise EventflowError(message) from None
    finally:
        release_memory()


def release_memory() -> None:
    """Give freed memory back to the system."""
    pyarrow.default_memory_pool().release_unused()
