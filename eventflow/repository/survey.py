"""Sorting a repository's files: those that are copied, those that are only shown, and those left out."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from eventflow.compute.walk import walk_folder
from eventflow.core.units import format_size
from eventflow.repository.scope import SOURCE_SUFFIXES, patterns
from eventflow.tasks.listing import git, is_run_or_environment, is_seen_by_git, unignored

MAX_FILES = 100_000
MAX_BYTES = 1 << 30
_LARGEST_COPIED_BYTES = 64 << 20
_LARGE_IGNORED_BYTES = 1 << 20
_LARGE_IGNORED_FILES = 200
_INPUT_FOLDERS = {"data", "dataset", "datasets", "node_modules"}
# A command must be able to write to these, and must not find an earlier run's work there.
_OUTPUT_FOLDERS = {
    "out", "output", "outputs", "results", "checkpoints", "ckpt", "ckpts", "logs", "log", "runs", "wandb",
    "mlruns", "lightning_logs", "build", "dist", "target", "tmp", "htmlcov",
}  # fmt: skip
_DATA_SUFFIXES = (
    ".csv", ".tsv", ".txt", ".jsonl", ".parquet", ".arrow", ".npy", ".npz", ".bin", ".h5", ".gz", ".zip",
)  # fmt: skip
_BUILT_SUFFIXES = (".so", "_version.py", "/version.py")  # An installation puts these among the sources.


@dataclass
class Survey:
    """All names are relative to the repository."""

    copied: list[str] = field(default_factory=list)  # One that ends in a slash is an empty folder.
    built: list[str] = field(default_factory=list)  # Of those, the ones that git ignores.
    shown: list[str] = field(default_factory=list)  # Read-only, where they lie.
    left_out: list[str] = field(default_factory=list)


def survey(folder: Path, *, hidden: Sequence[Path], edit: Sequence[str], mounts: Sequence[str]) -> Survey:
    """What `edit` matches is never made read-only, and what lies in `mounts` always is."""
    secret = tuple(f"{path.relative_to(folder)}/" for path in hidden if folder in path.parents)
    names = [name for name in unignored(folder) if not f"{name}/".startswith(secret)]
    editable = patterns(edit)
    found = Survey()
    found.shown = [os.path.relpath(mount, folder) for mount in mounts if folder in Path(mount).parents]
    in_data = [name for name in names if name.startswith("data/")]
    has_code = any(name.endswith(SOURCE_SUFFIXES) or editable.match_file(name) for name in in_data)
    if (folder / "data").is_dir() and not has_code and not "data/".startswith(secret):
        found.shown.append("data")
    settled = (*secret, *(f"{name}/" for name in found.shown))
    for name in names:
        if f"{name}/".startswith(settled):
            continue
        if _is_too_much_to_copy(folder, name):
            found.shown.append(name)
        else:
            found.copied.append(name)
    for name in _ignored(folder):
        if not f"{name}/".startswith(settled) and not _is_clutter(folder / name):
            _sort_ignored(found, folder, name, is_editable=editable.match_file(f"{name}/"))
    found.shown = sorted(set(found.shown))
    return found


def _is_too_much_to_copy(folder: Path, name: str) -> bool:
    """A large file, or a link to something outside the repository, which a copy could not follow."""
    path = folder / name
    if path.is_symlink():
        return path.exists() and not path.resolve().is_relative_to(folder)
    return path.stat().st_size > _LARGEST_COPIED_BYTES


def _ignored(folder: Path) -> list[str]:
    """Ignored files, and folders that are ignored whole."""
    if not is_seen_by_git(folder):
        return []
    listed = git(
        folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    ).stdout
    names = sorted(os.fsdecode(name).rstrip("/") for name in listed.split(b"\0") if name)
    whole = set(names)
    return [name for name in names if whole.isdisjoint(map(str, PurePosixPath(name).parents))]


def _is_clutter(path: Path) -> bool:
    if path.name.startswith(".") or path.name.endswith(("__pycache__", ".egg-info", ".pyc")):
        return True
    return not os.access(path, os.R_OK) or (path.is_dir() and is_run_or_environment(set(os.listdir(path))))


def _sort_ignored(found: Survey, folder: Path, name: str, *, is_editable: bool) -> None:
    """Small ignored files stay out, as that is where people keep keys."""
    path = folder / name
    is_input = not _INPUT_FOLDERS.isdisjoint(PurePosixPath(name).parts)
    if path.is_dir():
        is_output = is_editable or path.name in _OUTPUT_FOLDERS
        if not is_output and (is_input or _is_large(path)):
            found.shown.append(name)
            return
        found.copied.append(f"{name}/")
        if path.name != "runs":
            found.left_out.append(f"{name}/")
    elif is_input or (name.endswith(_DATA_SUFFIXES) and path.stat().st_size >= _LARGE_IGNORED_BYTES):
        found.shown.append(name)
    elif name.endswith(_BUILT_SUFFIXES):
        found.copied.append(name)
        found.built.append(name)
    else:
        found.left_out.append(name)


def _is_large(folder: Path) -> bool:
    size_bytes = 0
    for count, entry in enumerate(walk_folder(folder), 1):
        size_bytes += entry.stat(follow_symlinks=False).st_size
        if size_bytes >= _LARGE_IGNORED_BYTES or count >= _LARGE_IGNORED_FILES:
            return True
    return False


def too_large(folder: Path, names: Sequence[str]) -> str | None:
    """Why so much cannot be copied into each workspace, if it cannot."""
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for name in names:
        top = name.partition("/")[0]
        counts[top] += 1
        sizes[top] += (folder / name).lstat().st_size
    if sizes.total() <= MAX_BYTES and len(names) <= MAX_FILES:
        return None
    ((largest, _),) = (sizes if sizes.total() > MAX_BYTES else counts).most_common(1)
    return (
        f"{folder} has {len(names):,} files to copy, of {format_size(sizes.total())}. The limits are "
        f"{MAX_FILES:,} and {format_size(MAX_BYTES)}. Most is in {largest}: with --mount {folder / largest} "
        "it is read where it lies."
    )
