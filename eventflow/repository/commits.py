"""The way to a stage as a new git branch. Only git's object store and that one new ref are written."""

import os
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from eventflow.core.errors import EventflowError
from eventflow.core.refs import stage_at
from eventflow.core.stages import Stage
from eventflow.core.state import RunState
from eventflow.core.values import Origin
from eventflow.repository.messages import STARTING_POINT, commit_message, inherited_message
from eventflow.repository.scope import SOURCE_SUFFIXES, used_by
from eventflow.store.blobs import BlobStore
from eventflow.store.diff import git_mode, pairs
from eventflow.store.gitignore import gitignored
from eventflow.store.history import History
from eventflow.store.tree_edits import files_of
from eventflow.store.trees import Entry
from eventflow.tasks.listing import git

Changes = dict[str, Entry | None]


@dataclass(frozen=True)
class Commit:
    id: str
    stage: int | None  # None for what the run started with: uncommitted edits, or an earlier run's work.
    subject: str


@dataclass(frozen=True)
class GitBranch:
    repository: str
    branch: str
    base: str
    commits: list[Commit]
    untracked: list[str]  # The user's own files that git did not know, and that the branch holds.


def write_branch(history: History, ref: str, name: str, repository: Path | None) -> GitBranch:
    state = history.state()
    origin = _origin(history, state)
    steps = _steps(history.blobs, state, _stage(state, ref))
    if not steps and not state.setup.inheritance:
        raise EventflowError(f"There is nothing to commit: {ref} has the code that the run started with.")
    with tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        writer = _Writer(
            repository or Path(origin.folder), state.task.git_prefix, history.blobs, Path(scratch)
        )
        writer.begin(origin.commit, name)
        commits = []
        touched = {path for _, changes in steps for path in changes}
        uncommitted = _uncommitted(writer, history.blobs, state, origin, touched)
        for changes, message in ((uncommitted, STARTING_POINT), *_inherited(history.blobs, state)):
            if made := writer.commit(changes, message):
                commits.append(Commit(made, None, message.partition("\n")[0]))
        for stage, changes in steps:
            message = commit_message(history, state, stage)
            if made := writer.commit(changes, message):
                commits.append(Commit(made, stage.number, message.partition("\n")[0]))
        if not commits:
            raise EventflowError(f"There is nothing to commit: git sees no change in {ref}.")
        writer.finish(name)
    return GitBranch(
        str(writer.top), name, origin.commit, commits, sorted(uncommitted.keys() - origin.uncommitted)
    )


def _origin(history: History, state: RunState) -> Origin:
    if state.task.origin:
        return state.task.origin
    why = "started from no git commit" if state.task.measures_code else "was not started with --command"
    raise EventflowError(
        f"This run {why}, so there is no base for a branch. For its changes as a patch: "
        f"eventflow diff {shlex.quote(str(history.path))} --from start --to best --patch"
    )


def _stage(state: RunState, ref: str) -> Stage:
    if state.best is None:
        raise EventflowError(
            "There is nothing to commit, as the run has no stage. `eventflow status` says why."
        )
    stage = stage_at(state, ref)
    if stage is None:
        raise EventflowError(f"Only measured code is committed, and {ref} is no stage. Use best or stage:N.")
    if stage.number in state.withdrawn:
        raise EventflowError(f"Stage {stage.number} was withdrawn. Name another with --at.")
    return stage


def _steps(blobs: BlobStore, state: RunState, last: Stage) -> list[tuple[Stage, Changes]]:
    """Each stage on the way that changed the code, with those changes."""
    steps = []
    before = state.start.tree
    for stage in state.lineage(last.number):
        assert stage.code is not None
        if changes := _changes(blobs, before, stage.code):
            steps.append((stage, changes))
        before = stage.code
    return steps


def _changes(blobs: BlobStore, old: str, new: str) -> Changes:
    return {os.fsdecode(pair.path): pair.new for pair in pairs(blobs, old, new)}


def _uncommitted(
    writer: "_Writer", blobs: BlobStore, state: RunState, origin: Origin, touched: set[str]
) -> Changes:
    """How the run's start differs from the base commit. Of untracked files, only those that the code uses."""
    start = files_of(blobs, state.start.tree)
    base = writer.files(origin.commit)
    changes: Changes = {}
    for path in origin.uncommitted:
        # A file that is there but not in the start was only not copied, and so is no deletion.
        if path in start or not os.path.lexists(Path(origin.folder, path)):
            changes[path] = start.get(path)
    is_ignored = gitignored(blobs, state.start.tree)
    untracked = {
        path: entry
        for path, entry in start.items()
        if path not in base and not is_ignored(path) and not _in_submodule(path, base)
    }
    changes |= {path: entry for path, entry in untracked.items() if path in touched}
    sources = (entry for path, entry in start.items() if path in base and path.endswith(SOURCE_SUFFIXES))
    options = state.options.repository
    commands = f"{state.task.rebuild}\n{options.check}\n{options.score}"
    changes |= used_by(blobs, untracked, [*changes.values(), *sources], commands)
    inherited = state.setup.inheritance.changed if state.setup.inheritance else ()
    return {path: entry for path, entry in changes.items() if path not in inherited}


def _inherited(blobs: BlobStore, state: RunState) -> list[tuple[Changes, str]]:
    inheritance = state.setup.inheritance
    if inheritance is None:
        return []
    start = files_of(blobs, state.start.tree)
    return [({path: start.get(path) for path in inheritance.changed}, inherited_message(inheritance))]


def _in_submodule(path: str, base: set[str]) -> bool:
    """git lists a submodule as one entry, in the place of its folder."""
    return any(str(folder) in base for folder in Path(path).parents)


def _content(blobs: BlobStore, entry: Entry) -> bytes:
    return b"".join(blobs.stream(entry.hash))


class _Writer:
    """Builds commits in an index of its own."""

    def __init__(self, folder: Path, prefix: str, blobs: BlobStore, scratch: Path) -> None:
        if not shutil.which("git"):
            raise EventflowError("git is not installed. Install it, or use `eventflow diff --patch`.")
        top = git(folder, "rev-parse", "--show-toplevel")
        if top.returncode:
            raise EventflowError(f"{folder} is no git repository. If it has moved, give --repo PATH.")
        self.top = Path(os.fsdecode(top.stdout.removesuffix(b"\n")))
        self._prefix = prefix
        self._blobs = blobs
        self._env = {"GIT_INDEX_FILE": str(scratch / "index")}
        self._head = ""
        self._base_files: set[str] = set()
        for role in ("AUTHOR", "COMMITTER"):
            if git(self.top, "var", f"GIT_{role}_IDENT").returncode:  # The user has told git no name.
                self._env |= {f"GIT_{role}_NAME": "eventflow", f"GIT_{role}_EMAIL": "eventflow@localhost"}

    def begin(self, base: str, branch: str) -> None:
        if (
            branch.startswith("-")
            or branch == "HEAD"
            or self._fails("check-ref-format", f"refs/heads/{branch}")
        ):
            raise EventflowError(f"{branch!r} cannot be the name of a branch. Use letters, digits, - and /.")
        if not self._fails("show-ref", "--verify", "--quiet", f"refs/heads/{branch}"):
            raise EventflowError(
                f"{self.top} has a branch {branch} already, which is left as it is. Name a new one."
            )
        if not re.fullmatch("[0-9a-f]+", base) or self._fails("cat-file", "-e", f"{base}^{{commit}}"):
            raise EventflowError(
                f"{self.top} lacks the run's base commit, {base[:10]}. Fetch it, or give --repo PATH."
            )
        self._git("read-tree", base)
        self._head = base
        self._base_files = self.files(base)

    def files(self, commit: str) -> set[str]:
        """By their paths from the run's folder."""
        paths = self._git("ls-tree", "-r", "-z", "--name-only", commit).split("\0")
        return {path.removeprefix(self._prefix) for path in paths if path and path.startswith(self._prefix)}

    def commit(self, changes: Changes, message: str) -> str | None:
        """None if git sees no change in them."""
        if inside := [path for path in changes if _in_submodule(path, self._base_files) and changes[path]]:
            raise EventflowError(
                f"{inside[0]} lies in a submodule, out of reach of a commit. Use `eventflow diff --patch`."
            )
        lines = (self._index_line(self._prefix + path, entry) for path, entry in changes.items())
        self._git("update-index", "-z", "--index-info", feed=b"".join(lines))
        tree = self._git("write-tree")
        if tree == self._git("rev-parse", f"{self._head}^{{tree}}"):
            return None
        self._head = self._git("commit-tree", tree, "-p", self._head, feed=message.encode())
        return self._head

    def finish(self, branch: str) -> None:
        # With an empty old value, git refuses to move a branch that has appeared meanwhile.
        self._git("update-ref", "-m", "eventflow commit", f"refs/heads/{branch}", self._head, "")

    def _index_line(self, path: str, entry: Entry | None) -> bytes:
        if entry is None:
            return b"0 %s\t%s\0" % (b"0" * len(self._head), os.fsencode(path))
        # With --path, git applies the repository's rules for line endings and filters.
        how = "--no-filters" if entry.kind == "link" else f"--path={path}"
        blob = self._git("hash-object", "-w", how, "--stdin", feed=_content(self._blobs, entry))
        return b"%s %s\t%s\0" % (git_mode(entry), blob.encode(), os.fsencode(path))

    def _fails(self, *arguments: str) -> bool:
        return git(self.top, *arguments).returncode != 0

    def _git(self, *arguments: str, feed: bytes = b"") -> str:
        done = git(self.top, *arguments, feed=feed, env=self._env)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise EventflowError(
                f"`git {arguments[0]}` failed in {self.top}, so no branch was written: {said}"
            )
        return os.fsdecode(done.stdout).removesuffix("\n")
