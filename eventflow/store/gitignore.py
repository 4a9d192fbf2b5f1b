"""What the .gitignore files of a stored tree leave out."""

import re
from collections.abc import Callable
from functools import cache

from pathspec import GitIgnoreSpec

from eventflow.store import trees
from eventflow.store.blobs import BlobStore


def gitignored(blobs: BlobStore, tree: str) -> Callable[[str], bool]:
    """A test of a file's path. As in git, the nearest .gitignore that has a matching pattern decides."""

    @cache
    def patterns(folder: str) -> GitIgnoreSpec:
        entry = trees.lookup(blobs, tree, f"{folder}.gitignore")
        text = blobs.get(entry.hash) if entry and entry.kind == "file" else b""
        return GitIgnoreSpec.from_lines(filter(_is_pattern, text.decode("utf-8-sig", "replace").splitlines()))

    def is_ignored(path: str) -> bool:
        cuts = [0, *(slash.end() for slash in re.finditer("/", path))]
        for cut in reversed(cuts):
            ignored = patterns(path[:cut]).check_file(path[cut:]).include
            if ignored is not None:
                return ignored
        return False

    return is_ignored


def _is_pattern(line: str) -> bool:
    """git passes over a line that is none, such as one that ends in a backslash."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
