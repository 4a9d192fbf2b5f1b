"""The `result/` folder, which is replaced in one step whenever the answer changes."""

import ctypes
import os
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from eventflow.compute.cleanup import remove
from eventflow.core import events as ev
from eventflow.core.final_answer import Answer
from eventflow.runtime.artifacts import write_artifact
from eventflow.runtime.result.mirror import Mirror
from eventflow.store import trees
from eventflow.store.database import disk_errors
from eventflow.store.file_io import CancelledError
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.tasks.kind import TaskKind
from eventflow.tasks.package import Task

MAX_CODE_BYTES = 16 << 20  # Checkpoints and installed packages would make each new best slow to write.
_MANY_ENTRIES = 1_000  # A smaller folder is quick to write, so it needs no spare copy.
_CODE_MISSING = """
The code is missing from this folder, as the run's time ran out while it was being copied.
`eventflow resume`, with no larger budget, writes it.
"""
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def spare_folder(folder: RunFolder) -> Path:
    return folder.cache / "spare"


class _Part(NamedTuple):
    """A folder of the result that comes from a stored tree."""

    tree: str
    max_bytes: int | None = MAX_CODE_BYTES


class ResultFolder:
    """Parts with many files exist twice: in `result/`, and as a spare in the cache.

    A new answer is written over the spare, which costs only what differs, and the two then change places.
    The methods block, and are called one at a time.
    """

    def __init__(self, history: History, task: Task, kind: TaskKind) -> None:
        assert history.folder is not None
        self._history = history
        self._blobs = history.blobs
        self._task = task
        self._kind = kind
        self._home = history.folder.result
        self._draft = history.folder.cache.resolve() / "result"
        self._spare = spare_folder(history.folder)
        self._spare_mirrors: dict[str, Mirror] = defaultdict(lambda: Mirror(self._blobs))
        self._shown: dict[str, tuple[Path, Mirror]] = {}  # By part: its place in the draft, and its mirror.

    def prepare(self, answer: Answer, cancelled: threading.Event) -> bool:
        """Write the parts of an answer. False if its code was cancelled; the artifact never is."""
        try:
            for name, part in self._parts(answer).items():
                self._update(name, part, None if name == "artifact" else cancelled)
        except CancelledError:
            return False
        return True

    def prepare_spare(self, answer: Answer, cancelled: threading.Event) -> None:
        """Make the spares that are lacking, so that the next answer need not wait for them."""
        with suppress(CancelledError):
            for name, part in self._parts(answer).items():
                if self._is_large(part) and not (self._spare / name).exists():
                    self._update(name, part, cancelled)

    def publish(self, answer: Answer, summary: str, with_code: bool) -> None:
        """Put the answer that was prepared last in place."""
        parts = self._parts(answer)
        with disk_errors(self._home):
            remove(self._draft)
            self._draft.mkdir(parents=True)
            try:
                placed, notes = self._assemble(answer, parts, with_code)
                text = summary + "".join(f"{line}\n" for line in notes)
                if not with_code:
                    text += _CODE_MISSING
                _unused_name(self._draft / "summary.md").write_text(text, encoding="utf-8")
                _swap(self._draft, self._home)
                replaced = self._shown
                self._shown = {name: (path, self._spare_mirrors.pop(name)) for name, path in placed.items()}
                for name, (path, mirror) in replaced.items():
                    if name in placed and self._is_large(parts[name]):
                        self._keep_as_spare(name, path, mirror)
            finally:
                remove(self._draft)
            with suppress(OSError):
                self._spare.rmdir()  # Only if it is empty.

    def withdraw(self) -> None:
        """There is no answer, so there is no result."""
        with disk_errors(self._home):
            remove(self._home)
        self._shown = {}

    def _parts(self, answer: Answer) -> dict[str, _Part]:
        parts = {}
        evaluated = self._history.event(answer.members[0][0].evaluation_seq)
        assert isinstance(evaluated, ev.Evaluated)
        if evaluated.artifact_kind == "dir":
            parts["artifact"] = _Part(answer.artifact, max_bytes=None)
        if evaluated.outputs and evaluated.outputs != trees.EMPTY:
            parts["outputs"] = _Part(evaluated.outputs, max_bytes=None)
        if answer.model:
            parts["model"] = _Part(answer.model, max_bytes=None)
        for index, (member, _) in enumerate(answer.members):
            parts[f"code-{index}"] = _Part(member.tree if index else evaluated.code or member.tree)
        return parts

    def _is_large(self, part: _Part) -> bool:
        return trees.measure(self._blobs, part.tree).entries >= _MANY_ENTRIES

    def _update(self, name: str, part: _Part, cancelled: threading.Event | None) -> None:
        with disk_errors(self._home):
            self._spare_mirrors[name].update(self._spare / name, part.tree, part.max_bytes, cancelled)

    def _assemble(
        self, answer: Answer, parts: dict[str, _Part], with_code: bool
    ) -> tuple[dict[str, Path], list[str]]:
        """Fill the draft. Returns where each part went, and the task's own lines for the summary."""
        artifact = self._draft / self._task.info.artifact
        placed = {}

        def place(name: str, path: Path) -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            placed[name] = (self._spare / name).rename(path)

        notes = []
        if "artifact" in parts:
            place("artifact", artifact)
        else:
            write_artifact(self._blobs, answer.artifact, artifact)
            notes = self._kind.deliver(self._task, answer, artifact, self._draft, self._home)
        if with_code:
            if "model" in parts:
                place("model", self._draft / "model")
            if "outputs" in parts:
                place("outputs", _unused_name(self._draft / "outputs"))
            code = _unused_name(self._draft / "code")
            for index, (member, _) in enumerate(answer.members):
                place(f"code-{index}", code / member.name if self._task.info.combinable else code)
        return placed, notes

    def _keep_as_spare(self, name: str, path: Path, mirror: Mirror) -> None:
        """The user may have deleted the part, or put a link to files of their own on the way to it."""
        if os.path.realpath(path) == str(path):
            with suppress(OSError):
                path.rename(self._spare / name)
                self._spare_mirrors[name] = mirror


def _unused_name(path: Path) -> Path:
    """If the artifact is itself named `code`, `outputs` or `summary.md`, eventflow's file gets a prefix."""
    return path.with_name(f"eventflow-{path.name}") if path.exists() else path


def _swap(draft: Path, result: Path) -> None:
    """Afterwards `draft` holds the old result, if there was one."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and exchange(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(result), _RENAME_EXCHANGE) == 0:
        return
    # There is no result yet, or the file system cannot exchange two folders.
    old = draft.with_name("result.old")
    remove(old)
    if os.path.lexists(result):
        result.rename(old)
    draft.rename(result)
    if os.path.lexists(old):
        old.rename(draft)
