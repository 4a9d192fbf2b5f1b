"""Reaching what lies below a folder on disk, never through a link."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def walk_folder(
    top: str | Path, enter: Callable[[str], bool] = lambda path: True
) -> Iterator[os.DirEntry[str]]:
    """Every file, link and folder below `top`, in no set order. A link is listed but never followed.

    `enter` says whether to look inside a subfolder. One that has vanished or cannot be read counts as empty.
    """
    pending = [str(top)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False) and enter(entry.path):
                    pending.append(entry.path)


@contextmanager
def folder_below(root: Path, path: Path) -> Iterator[int]:
    """Open a folder below `root`, making it if need be. A link on the way raises NotADirectoryError."""
    with ExitStack() as opened:
        folder = os.open(root, os.O_PATH | os.O_DIRECTORY)
        opened.callback(os.close, folder)
        for name in path.parts:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder
