"""The `result/` folder, which is replaced in one step whenever the answer changes."""

import ctypes
import os
from pathlib import Path

from eventflow.compute.files import remove
from eventflow.core import events as ev
from eventflow.core.state import Answer, Candidate
from eventflow.evaluation.package import Task
from eventflow.runtime.artifacts import write_artifact
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.store.restore import extract

MAX_CODE_BYTES = 16 << 20
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def member_name(member: Candidate) -> str:
    return f"stage-{member.stage}" if member.stage else f"event-{member.evaluation_seq}"


def publish(history: History, task: Task, answer: Answer, summary: str) -> None:
    assert history.folder is not None
    blobs, name, draft = history.blobs, task.info.artifact, history.folder.cache / "result"
    with disk_errors(history.folder.result):
        remove(draft)
        draft.mkdir(parents=True)
        if task.info.table:
            _write_table(blobs, task, answer, draft, history.folder.result)
        else:
            ((member, _),) = answer.members
            evaluated = history.event(member.evaluation_seq)
            assert isinstance(evaluated, ev.Evaluated)
            write_artifact(blobs, answer.artifact, draft / name, folder=evaluated.artifact_kind == "dir")
            _write_code(blobs, member.tree, _free(draft / "code"))
        _free(draft / "summary.md").write_text(summary, encoding="utf-8")
        _swap(draft, history.folder.result)
        remove(draft)


def _write_table(blobs: BlobStore, task: Task, answer: Answer, draft: Path, home: Path) -> None:
    from eventflow.evaluation.tables.final import TablePackage

    table, raw = TablePackage(task.root), write_artifact(blobs, answer.artifact, draft / "keyed.csv")
    table.deliver(raw, draft / task.info.artifact)
    raw.unlink()
    for member, _ in answer.members:
        _write_code(blobs, member.tree, draft / "code" / member_name(member))
    recipes = [(member_name(member), member.command or "false", weight) for member, weight in answer.members]
    refitted = [
        member_name(member) for member, _ in answer.members if member.evaluation_seq in answer.refitted
    ]
    table.write_rebuild(draft, recipes, refitted, home)


def _write_code(blobs: BlobStore, tree: str, into: Path) -> None:
    """A tree without its checkpoints and installed packages, which would make each new best slow to write."""
    into.mkdir(parents=True)
    for entry in trees.entries(blobs, tree):
        path = into / os.fsdecode(entry.name)
        if entry.size <= MAX_CODE_BYTES:
            extract(blobs, entry, path)
        elif entry.kind == "dir" and not entry.name.startswith(b"."):
            _write_code(blobs, entry.hash, path)


def _free(path: Path) -> Path:
    """The artifact keeps its name, even if that is one of ours."""
    return path.with_name(f"eventflow-{path.name}") if path.exists() else path


def _swap(draft: Path, result: Path) -> None:
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and exchange(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(result), _RENAME_EXCHANGE) == 0:
        return
    # There is no result yet, or the file system cannot exchange two folders.
    old = draft.with_name("result.old")
    remove(old)
    if os.path.lexists(result):
        result.rename(old)
    draft.rename(result)
    remove(old)
