"""What a folder held when it was last read or written, so that unchanged files are not read again."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from eventflow.store.trees import Entry

TICK_NS = 20_000_000  # The kernel takes file times from a clock that can be 10 ms behind.
_SECOND_NS = 10**9


@dataclass(slots=True)
class StatCache:
    """The cache of one folder, with those of its subfolders."""

    # Each file's signature and entry, by name. The entry is None for a file that holds a secret.
    files: dict[str, tuple[int, Entry | None]] = field(default_factory=dict)
    folders: dict[str, "StatCache"] = field(default_factory=dict)
    listing: list[Entry] | None = None  # In the order of `os.listdir`, which seldom changes.
    tree: str = ""
    size_bytes: int = 0

    def with_descendants(self) -> Iterator["StatCache"]:
        yield self
        for below in self.folders.values():
            yield from below.with_descendants()


def signature(info: os.stat_result) -> int:
    """No program can set ctime back, so a rewrite shows even if it keeps the size and mtime."""
    return hash((info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_mode))


def settled_at_ns(ctime_ns: int) -> int:
    """The time from which a new write is sure to get a later ctime than this one."""
    if ctime_ns % _SECOND_NS == 0:  # Some file systems store times in steps of one or two seconds.
        return ctime_ns + TICK_NS + 2 * _SECOND_NS
    return ctime_ns + TICK_NS
