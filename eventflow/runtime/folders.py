"""Finding a run's folder, and claiming one for a new run."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.core.errors import EventflowError
from eventflow.store.database import Database, disk_errors
from eventflow.store.folder import RunFolder
from eventflow.store.history import History

# What a start that failed or was killed leaves in its folder.
_LEFTOVERS = re.compile(r"lock|reserve|\.gitignore|conftest\.py|task|cache|packs|requests|\.?events\.db.*")


def _make_run_folder(source: str) -> Path:
    """A new, empty folder under ./runs."""
    name = re.sub(r"[^\w.-]+", "-", Path(os.path.abspath(source)).stem)[:40]
    stem = Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
    with disk_errors(stem):
        for number in range(1, 10_000):
            path = stem if number == 1 else Path(f"{stem}-{number}")
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                return path
    raise EventflowError(f"Cannot make a new folder like {stem}. Give --out DIR.")


@contextmanager
def new_run_folder(source: str) -> Iterator[Path]:
    """A new folder under ./runs, which is removed again if no run begins in it."""
    with no_empty_folders(Path("runs")):
        path = _make_run_folder(source)
        try:
            yield path
        finally:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def no_empty_folders(path: Path) -> Iterator[None]:
    """Afterwards, remove `path` and the folders above it, as far as they are new and still empty."""
    new = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
    try:
        yield
    finally:
        for folder in new:
            with suppress(OSError):
                folder.rmdir()


def run_folder(path: Path) -> RunFolder:
    """The folder of a run that is to be changed."""
    with History.open(path) as history:
        if history.folder is None:
            raise EventflowError(
                f"{path} is an export, which is only read. `eventflow fork` makes a run of it."
            )
        return RunFolder(history.folder.path.absolute())


def claim_folder(folder: RunFolder) -> None:
    """Refuse a folder that holds anything but the leftovers of a run that never started."""
    path = folder.path
    occupied = f"{path} already holds something else. Give a new or empty folder as --out."
    with disk_errors(path):
        if path.is_dir():
            names = set(os.listdir(path))
        elif os.path.lexists(path):
            raise EventflowError(occupied)
        else:
            return
    if "events.db" in names:
        with History(Database.open(folder.database, writable=False), folder) as history:
            if history.log.head()[0]:
                raise EventflowError(
                    f"{path} already holds a run. Go on with `eventflow resume {path}`, or give a new --out."
                )
    if names and not ("lock" in names and all(map(_LEFTOVERS.fullmatch, names))):
        raise EventflowError(occupied)


def hide_from_tools(folder: RunFolder) -> None:
    """A run inside the user's repository holds copies of its code, which git and pytest must pass over."""
    with disk_errors(folder.path):
        (folder.path / ".gitignore").write_text("*\n", encoding="utf-8")
        (folder.path / "conftest.py").write_text('collect_ignore_glob = ["*"]\n', encoding="utf-8")


def clear_folder(folder: RunFolder, *, with_lock: bool = False) -> None:
    """Remove the leftovers of a run that never started."""
    for path in list(folder.path.iterdir()):
        if _LEFTOVERS.fullmatch(path.name) and (with_lock or path.name != "lock"):
            remove(path)
