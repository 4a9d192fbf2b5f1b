"""The links, such as `data`, that lead from a workspace to the task's read-only folders."""

import os
from contextlib import suppress
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.compute.interface import Sandbox
from eventflow.compute.walk import folder_below


def input_links(sandbox: Sandbox) -> dict[str, str]:
    """The names in a workspace that are links to the task's folders. Any other name is the researcher's."""
    targets = {"data": sandbox.data, "inputs": sandbox.inputs, **dict(sandbox.links)}
    return {name: target for name, target in targets.items() if target}


def link_identities(root: Path, sandbox: Sandbox) -> dict[str, tuple[int, int]]:
    """The inode and mtime of each link that is in place. They change if the link is recreated."""
    identities = {}
    for name, target in input_links(sandbox).items():
        with suppress(OSError):
            if os.readlink(root / name) == target:
                info = os.lstat(root / name)
                identities[name] = info.st_ino, info.st_mtime_ns
    return identities


def link_inputs(root: Path, sandbox: Sandbox) -> None:
    """Make the links what they should be, whatever a command has done to them."""
    # The folder may be gone, and another command of the same worker may be doing this too.
    with suppress(FileNotFoundError):
        if (mode := root.stat().st_mode) & 0o700 != 0o700:
            root.chmod(mode | 0o700)
        for name, target in input_links(sandbox).items():
            with suppress(FileExistsError, NotADirectoryError, PermissionError):
                _link(root, Path(name), target)


def _link(root: Path, name: Path, target: str) -> None:
    """This runs outside the sandbox, so it must not follow a link that a command left on the way."""
    with folder_below(root, name.parent) as folder:
        with suppress(OSError):
            if os.readlink(name.name, dir_fd=folder) == target:
                return
        remove(Path(f"/proc/{os.getpid()}/fd/{folder}", name.name))
        os.symlink(target, name.name, dir_fd=folder)
