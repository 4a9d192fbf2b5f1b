"""Content hashes of all that a score depends on, so that a changed task is noticed.

The data, private files, rebuild inputs and code always count. The package's other files count too, except
for those that appear later and those that the evaluator itself was seen to write, such as its log.
"""

import contextlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from blake3 import blake3

from eventflow.tasks.listing import walk
from eventflow.tasks.package import Task

MAX_NAMES = 60  # For each of the five groups of files.
SETTLED_NS = 2 * 10**9  # A newer file could change again and keep its timestamps, so it is not cached.
SCRATCH = "written by the evaluator"
_CLOSED = ("data/", "private/", "inputs/")  # Where even a new file is a change.
_PROGRAM = "the evaluator's code"
_OTHER = "one of the package's other files"
_CODE = (".py", ".sh", ".R", ".jl", ".js", ".c", ".cpp", ".rs", ".so", "task.toml", "task.md")
# The folder depths at which a group's hashes may be combined, in the order that they are tried.
_EACH_FILE = 99
_DEPTHS = {_OTHER: (1,), _PROGRAM: (_EACH_FILE,)}
_DEFAULT_DEPTHS = (_EACH_FILE, 2, 1)


class HashCache(msgspec.Struct):
    """File hashes by path and stat. Losing it costs only time."""

    hashes: dict[bytes, tuple[str, str]] = {}
    written: dict[str, bool] = {}

    @classmethod
    def load(cls, path: Path) -> "HashCache":
        try:
            return msgspec.msgpack.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls()

    def save(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.msgpack.encode(self))

    def hash(self, path: str | Path) -> str:
        try:
            key = os.fsencode(path)
            stat = os.stat(path)
            stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"
            if (known := self.hashes.get(key)) and known[0] == stamp:
                return known[1]
            settled = time.time_ns() - stat.st_ctime_ns > SETTLED_NS
            hasher = blake3()
            with open(path, "rb", buffering=0) as file:
                while block := file.read(min(stat.st_size + 1, 1 << 20)):
                    hasher.update(block)
        except OSError:
            return "unreadable"
        if settled:
            self.hashes[key] = (stamp, hasher.hexdigest())
        return hasher.hexdigest()


class Fingerprinter:
    def __init__(self, task: Task, cache: Path) -> None:
        self._task = task
        self._path = cache
        self._unsaved = False
        self._cache: HashCache | None = None
        self._lock = threading.Lock()

    def take(self, *, save: bool = True) -> dict[str, str]:
        """Without `save` nothing is written, and the hashes wait for the next call to store them."""
        with self._lock:
            if self._cache is None:
                self._cache = HashCache.load(self._path)
            cache = self._cache
            before = HashCache(dict(cache.hashes), dict(cache.written))
            cache.written |= self._task.written
            found: dict[str, str] = {}
            for label, files in self._groups(cache.written).items():
                found |= _bounded({name: cache.hash(path) for name, path in files}, label)
            overwritten = [name for name, existed in cache.written.items() if existed]
            found |= dict.fromkeys(overwritten[:MAX_NAMES], SCRATCH)
            self._unsaved |= cache != before
            if save and self._unsaved:
                cache.save(self._path)
                self._unsaved = False
            return {_readable(name): digest for name, digest in sorted(found.items())}

    def _groups(self, written: Mapping[str, bool]) -> dict[str, list[tuple[str, str]]]:
        task = self._task
        if task.watched is not None:
            return {f"{name}/": list(walk(path, name)) for name, path in task.watched}
        folders = {"data": task.data, "private": task.root / "private", "inputs": task.inputs}
        groups = {f"{name}/": list(walk(path, name)) for name, path in folders.items() if path}
        if task.built_from:  # The rest of its package is eventflow's own text, which an upgrade may reword.
            return groups | {"the source folder": task.built_from()}
        loose = [(name, path) for name, path in _loose_files(task) if path != str(self._path)]
        outside = [word for word in task.evaluator.command[1:] if word.startswith(("/", "../"))]
        groups[_PROGRAM] = [(name, path) for name, path in loose if _is_code(task, name)]
        groups[_PROGRAM] += [(word, str(task.root / word)) for word in outside if word.endswith(_CODE)]
        groups[_OTHER] = [
            (name, path)
            for name, path in loose
            if not (_is_code(task, name) or _readable(_top(name)) in written or _is_incidental(path))
        ]
        return groups


def without_source(fingerprints: Mapping[str, str]) -> dict[str, str]:
    """Of a built package's fingerprints, those of its own files."""
    return {name: digest for name, digest in fingerprints.items() if name.startswith(_CLOSED)}


def _readable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _is_code(task: Task, name: str) -> bool:
    command = task.evaluator.command
    return name.endswith(_CODE) or name in command or f"./{name}" in command


def _is_incidental(path: str) -> bool:
    """Notes, and files that a shell may be sending this very run's output to."""
    try:
        return path.endswith((".log", ".out", ".err", ".tmp", "README.md")) or not os.path.getsize(path)
    except OSError:
        return True


def _top(name: str, depth: int = 1) -> str:
    """The file itself, or the folder at that depth which holds it."""
    parts = name.split("/", depth)
    return name if len(parts) <= depth else "/".join([*parts[:depth], ""])


def _loose_files(task: Task) -> Iterator[tuple[str, str]]:
    """The package's files outside its data, start, inputs and private folders."""
    apart = tuple(f"{path}/" for path in (task.data, task.start, task.inputs) if path)
    for entry in task.root.glob("[!.]*"):
        if entry.name in ("private", "runs", "__pycache__") or entry.name.endswith("~"):
            continue
        if entry.resolve() not in (task.data, task.start, task.inputs):
            yield from (file for file in walk(entry, entry.name) if not file[1].startswith(apart))


def _bounded(hashes: dict[str, str], label: str) -> dict[str, str]:
    """The hashes under their own names, or combined by folder until there are few enough."""
    for depth in _DEPTHS.get(label, _DEFAULT_DEPTHS):
        if len({_top(name, depth) for name in hashes}) <= MAX_NAMES:
            members: dict[str, dict[str, str]] = defaultdict(dict)
            for name, digest in hashes.items():
                members[_top(name, depth)][name] = digest
            return {top: hashes.get(top) or combined(inner) for top, inner in members.items()}
    return {label: combined(hashes)}


def combined(hashes: Mapping[str, str]) -> str:
    return blake3(os.fsencode("\0".join(f"{name}\0{hashes[name]}" for name in sorted(hashes)))).hexdigest()


def scratch_stamps(task: Task) -> dict[str, set[tuple[str, int, int]]]:
    """The state of the files that an evaluator may write without harm, by top-level name."""
    stamps = defaultdict(set)
    for name, path in _loose_files(task):
        if not _is_code(task, name):
            with contextlib.suppress(OSError):
                stat = os.stat(path)
                stamps[_readable(_top(name))].add((name, stat.st_size, stat.st_mtime_ns))
    return dict(stamps)


def first_difference(recorded: Mapping[str, str], found: Mapping[str, str]) -> str | None:
    for name, digest in recorded.items():
        if name in found and found[name] != digest and SCRATCH not in (digest, found[name]):
            return f"{name} has changed"
    for name, digest in recorded.items():
        if name not in found and digest != SCRATCH:
            # Hashes are combined under their folder once there are many.
            regrouped = any(
                name.startswith(other) or other.startswith(name) for other in found if "/" in other
            )
            return f"{_top(name)} has changed" if regrouped else f"{name} is missing"
    for name in found:
        if name not in recorded and name.startswith(_CLOSED):
            return f"{name} is new"
    return None
