"""Running one command in a throw-away folder, to get the artifact that it makes."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from eventflow.compute.cleanup import remove
from eventflow.compute.commands import run_command
from eventflow.compute.input_links import input_links
from eventflow.compute.interface import Completion, Launch, Sandbox
from eventflow.compute.output import Listener
from eventflow.compute.threads import in_thread
from eventflow.compute.walk import walk_folder
from eventflow.store.blobs import BlobStore
from eventflow.store.restore import write_tree
from eventflow.store.stat_cache import signature


@dataclass(frozen=True)
class StoredTree:
    blobs: BlobStore
    tree: str


@dataclass(frozen=True)
class NoArtifact:
    """Why a command's work cannot be used."""

    kind: Literal["failed", "linked", "missing"]
    reason: str  # Completes "the command ...".


@dataclass(frozen=True, kw_only=True)
class RunOnceResult:
    completion: Completion
    folder: Path  # Where the command ran.
    artifact: Path | None  # None after a failure, or if no artifact was asked for.
    failure: NoArtifact | None
    written: tuple[str, ...]  # The files and links that it made or touched, from `folder`.
    deleted: tuple[str, ...]


async def run_once(
    start: StoredTree | Path | None,
    launch: Launch,
    sandbox: Sandbox,
    temp: Path,
    artifact: str | None = None,
    listener: Listener | None = None,
) -> RunOnceResult:
    """Run a command with a new home folder, on the data that `sandbox` shows.

    `start` is a stored tree, a throw-away folder that is used in place, or None for an empty folder.
    `temp` serves this call alone, and the caller deletes it once the artifact has been read.

    `artifact` is a path relative to the folder. An old one is removed first, so that it cannot pass for the
    command's work. A new one that is reached through a symlink is refused, as the link could lead to a file
    that the sandbox hides. Links inside an artifact that is a folder are left for its reader to refuse.
    """
    folder = await in_thread(_make_folder, start, temp)
    if artifact:
        await in_thread(_remove_artifact, folder, artifact)
    before = await in_thread(_signatures, folder, sandbox)
    completion = await run_command(folder, launch, sandbox, temp / "scratch", listener)
    after = await in_thread(_signatures, folder, sandbox)
    failure = _failure(completion, folder, artifact)
    made = folder / artifact if artifact and failure is None else None
    return RunOnceResult(
        completion=completion,
        folder=folder,
        artifact=made,
        failure=failure,
        written=tuple(sorted(path for path in after if after[path] != before.get(path))),
        deleted=tuple(sorted(before.keys() - after.keys())),
    )


def _signatures(folder: Path, sandbox: Sandbox) -> dict[str, object]:
    """Each includes the time of the last change, which no command can set."""
    found: dict[str, object] = {}
    cut = len(f"{folder}/")
    for entry in walk_folder(str(folder)):
        with suppress(OSError):
            if not entry.is_dir(follow_symlinks=False):
                found[entry.path[cut:]] = signature(entry.stat(follow_symlinks=False))
    for name in input_links(sandbox):
        found.pop(name, None)
    return found


def _make_folder(start: StoredTree | Path | None, temp: Path) -> Path:
    if isinstance(start, Path):
        return start.resolve()
    folder = temp.resolve() / "work"
    if start is None:
        folder.mkdir(parents=True)
    else:
        write_tree(start.blobs, start.tree, folder)
    return folder


def _remove_artifact(folder: Path, artifact: str) -> None:
    """A symlink on the way to the artifact is removed, and what it points to is left alone."""
    parent = folder
    for name in Path(artifact).parent.parts:
        parent = parent / name
        if parent.is_symlink():
            parent.unlink()
        if not parent.is_dir():
            return
        parent.chmod(parent.stat().st_mode | 0o700)  # It may have been stored read-only.
    remove(folder / artifact)


def _failure(completion: Completion, folder: Path, artifact: str | None) -> NoArtifact | None:
    if completion.exit_code != 0:
        ending = completion.detail or f"exit code {completion.exit_code}"
        return NoArtifact("failed", f"failed ({ending})")
    if artifact is None:
        return None
    path = folder / artifact
    if os.path.realpath(path) != str(path):
        return NoArtifact("linked", f"made {artifact} through a symbolic link")
    if not os.path.exists(path):
        return NoArtifact("missing", f"wrote no {artifact}")
    return None
