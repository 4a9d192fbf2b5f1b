"""Which files belong to a task's folders."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from eventflow.core.errors import EventflowError

_SKIPPED_NAMES = {"__pycache__", ".git", ".DS_Store", ".ipynb_checkpoints"}


def is_run_or_environment(names: set[str]) -> bool:
    """Whether a folder with these entries is a run or a Python environment, and so no part of the task."""
    is_run = "events.db" in names and bool(names & {"packs", "workers", "lock"})
    return is_run or bool(names & {"pyvenv.cfg", "conda-meta"})


def _entries(folder: str | Path) -> dict[str, os.DirEntry[str]]:
    try:
        return {entry.name: entry for entry in os.scandir(folder)}
    except OSError:
        return {}


def walk(path: Path, name: str = "", *, follow: bool = True) -> Iterator[tuple[str, str]]:
    """The name below `name`, and the path, of each file at or under `path`. Paths are text, for speed."""
    if path.is_file():
        yield name, str(path)
    pending = [(name, str(path), frozenset([os.path.realpath(path)]))]
    while pending:
        label, folder, followed = pending.pop()
        entries = _entries(folder)
        if label and is_run_or_environment(set(entries)):
            continue
        for own in sorted(entries.keys() - _SKIPPED_NAMES):
            entry = entries[own]
            child = f"{label}/{own}" if label else own
            if not entry.is_symlink():
                if entry.is_dir():
                    pending.append((child, entry.path, followed))
                elif entry.is_file():
                    yield child, entry.path
            elif not follow or os.path.isfile(entry):
                yield child, entry.path
            elif (target := os.path.realpath(entry)) not in followed:  # Links may form a loop.
                pending.append((child, entry.path, followed | {target}))


def git(
    folder: Path, *arguments: str, feed: bytes = b"", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(folder), *arguments]
    return subprocess.run(
        command, capture_output=True, input=feed, env={**os.environ, **(env or {})}, check=False
    )


def is_seen_by_git(folder: Path) -> bool:
    """Whether git is installed, and the folder lies in a repository that does not ignore it."""
    return shutil.which("git") is not None and git(folder, "check-ignore", "-q", ".").returncode == 1


def unignored(folder: Path) -> list[str]:
    """The files and links under a folder; within a git repository, those that git does not ignore."""
    is_repository = (folder / ".git").exists()
    if is_repository and not shutil.which("git"):
        raise EventflowError(f"{folder} is a git repository, but git is not installed. Install git.")
    if is_repository or is_seen_by_git(folder):
        return _tracked_or_new(folder)
    return sorted(name for name, _ in walk(folder, follow=False))


def git_prefix(folder: Path) -> str:
    """Where a folder lies in its git repository, as in `models/net/`. Empty at the top, or outside one."""
    found = git(folder, "rev-parse", "--show-prefix").stdout if shutil.which("git") else b""
    return found.decode(errors="replace").removesuffix("\n")


def _tracked_or_new(folder: Path) -> list[str]:
    listed = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if listed.returncode:
        raise EventflowError(f"git cannot list {folder}: {listed.stderr.decode(errors='replace').strip()}")
    names = {Path(os.fsdecode(name)) for name in listed.stdout.split(b"\0") if name}
    parents = {parent for name in names for parent in name.parents[:-1]}
    skipped = {
        parent
        for parent in parents
        if parent.name in _SKIPPED_NAMES or is_run_or_environment(set(_entries(folder / parent)))
    }
    found = []
    for name in sorted(name for name in names if skipped.isdisjoint(name.parents)):
        if (folder / name).is_symlink() or (folder / name).is_file():
            found.append(str(name))
        elif (folder / name / ".git").exists():  # A submodule, which git lists as one entry.
            found += [f"{name}/{inner}" for inner in _tracked_or_new(folder / name)]
    return found
