"""Whether a symlink in a stored tree stays inside that tree."""

from collections.abc import Sequence

from eventflow.store import trees
from eventflow.store.blobs import BlobStore

_MAX_LINKS_FOLLOWED = 40  # As in Linux.


class TreeLinks:
    """Resolves paths as the kernel would, but in the store: the answer holds wherever the tree is written."""

    def __init__(self, blobs: BlobStore, tree: str) -> None:
        self._blobs = blobs
        self._tree = tree
        self._listings: dict[str, dict[bytes, trees.Entry]] = {}

    def stays_inside(self, path: Sequence[bytes]) -> bool:
        """False if following `path`, a list of names, ever leaves the tree or runs into a loop.

        A name that the tree lacks counts as an empty folder, since the user may make one there.
        """
        folders: list[str | None] = [self._tree]  # From the root to where the walk stands.
        pending = list(reversed(path))
        followed = 0
        while pending:
            name = pending.pop()
            if name in (b"", b"."):
                continue
            if name == b"..":
                folders.pop()
                if not folders:
                    return False
                continue
            entry = self._entry(folders[-1], name)
            if entry is None or entry.kind == "file":
                folders.append(None)
            elif entry.kind == "dir":
                folders.append(entry.hash)
            else:
                followed += 1
                target = self._blobs.get(entry.hash, trees.MAX_LINK_BYTES)
                if target.startswith(b"/") or followed > _MAX_LINKS_FOLLOWED:
                    return False
                pending.extend(reversed(target.split(b"/")))
        return True

    def _entry(self, folder: str | None, name: bytes) -> trees.Entry | None:
        if folder is None:
            return None
        if folder not in self._listings:
            self._listings[folder] = {entry.name: entry for entry in trees.entries(self._blobs, folder)}
        return self._listings[folder].get(name)
