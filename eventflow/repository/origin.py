"""Where a repository stands in git: the commit that a run starts from, and the folder of its history."""

import os
import shutil
from pathlib import Path

from eventflow.core.values import Origin
from eventflow.tasks.listing import git, is_seen_by_git


def origin_of(folder: Path) -> Origin | None:
    """None if the folder is in no git repository, is ignored there, or has no commit yet."""
    if not is_seen_by_git(folder):
        return None
    head = git(folder, "rev-parse", "--verify", "--quiet", "HEAD^{commit}")
    if head.returncode:
        return None
    # Unlike `git diff`, this never writes the index.
    status = git(folder, "status", "--porcelain", "-z", "--untracked-files=no", "--no-renames", ".").stdout
    prefix = git(folder, "rev-parse", "--show-prefix").stdout.removesuffix(b"\n")
    edited = (line[3:].removeprefix(prefix) for line in status.split(b"\0") if line)
    names = tuple(name.decode(errors="backslashreplace") for name in edited)
    return Origin(folder=str(folder), commit=head.stdout.decode().strip(), uncommitted=names)


def git_folders(folder: Path) -> list[Path]:
    """The history holds every tracked file, the private ones too."""
    if not shutil.which("git"):
        return []
    found = git(folder, "rev-parse", "--git-common-dir")
    return [] if found.returncode else [(folder / os.fsdecode(found.stdout.strip())).resolve()]
