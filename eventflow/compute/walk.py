"""Listing all that lies below a folder on disk."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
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
