"""Deleting what commands leave behind, whatever its permissions or depth."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def remove(path: Path) -> None:
    """Delete a file, link or folder, if there is one."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        # Unlike rmtree, these cope with folders that lack permissions, and with any depth.
        subprocess.run(["chmod", "-R", "u+rwx", path], capture_output=True)
        subprocess.run(["rm", "-rf", path], capture_output=True)


@contextmanager
def temporary_folder(scratch: Path) -> Iterator[Path]:
    """Its name says which process made it, so that a later one can clean up after a crash."""
    folder = scratch / f"tmp-{os.getpid()}-{os.urandom(4).hex()}"
    folder.mkdir(0o700, parents=True)
    try:
        yield folder
    finally:
        remove(folder)
