"""Self-contained copies of a run: a fork, which can be resumed, and an export, which is one file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from eventflow import __version__
from eventflow.audit.replay import require_empty
from eventflow.audit.verify import left_out
from eventflow.core import events as ev
from eventflow.core.decide import POLICY_VERSION
from eventflow.core.errors import DamageError, EventflowError
from eventflow.core.evolve import fold
from eventflow.core.refs import seq_at
from eventflow.core.state import RunState
from eventflow.runtime.controller import Controller
from eventflow.store import trees
from eventflow.store.blobs import MissingBlobError
from eventflow.store.database import Database, disk_errors, sync_path
from eventflow.store.folder import RunFolder
from eventflow.store.gc import inventory, live_trees
from eventflow.store.history import History

LARGE_BYTES = 256 << 10
_LARGE_MODEL_BYTES = 16 << 20
_FORK_ATTEMPTS = 5


@contextmanager
def _draft(out: Path) -> Iterator[Path]:
    """A path that becomes `out` in one step, so that a crash never leaves half a copy there."""
    with disk_errors(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".eventflow-", dir=out.parent) as folder:
            yield Path(folder) / "draft"
            os.rename(Path(folder) / "draft", out)
        sync_path(out.parent)


def _copy(source: History, copy: History, blobs: set[str], state: RunState) -> set[str]:
    """Copy blobs of a run that may be live, and return those that it dropped meanwhile."""
    # The current workspaces are copied first, as a live run may soon drop them.
    urgent = blobs & trees.reachable(source.blobs, blobs.intersection(live_trees(state)))
    gone = source.blobs.copy_remaining_to(copy.blobs, [*sorted(urgent), *sorted(blobs - urgent)])
    if gone and (lost := gone - left_out(source, 0)):
        raise MissingBlobError(min(lost))
    return gone


def _floor_files(history: History, state: RunState) -> set[str]:
    """The baseline's stages hold a fitted model, without which an export could not bring them back."""
    floors = [stage.tree for stage in state.stages if state.traits[stage.researcher].sets_floor]
    return trees.reachable(history.blobs, floors) if state.task.predicts else set()


def export(history: History, out: Path, *, full: bool = False) -> int:
    """Write the log as far as it has come. Returns how many large files were left out."""
    if os.path.lexists(out):
        raise EventflowError(f"{out} already exists. Give the name of a new file.")
    upto = history.log.head()[0]
    state = history.state(upto)
    found = inventory(history, upto)
    sizes = history.blobs.sizes_of(found.blobs)
    large: set[str] = set()
    if not full:
        large = {blob for blob, size in sizes.items() if size > LARGE_BYTES} - found.folders - found.messages
        large -= {blob for blob in _floor_files(history, state) if sizes.get(blob, 0) <= _LARGE_MODEL_BYTES}
    with _draft(out) as draft, History(Database.create(draft), None) as copy:
        wanted = sizes.keys() - large
        gone = _copy(history, copy, wanted, state)
        omitted = large | (left_out(history, upto) - (wanted - gone))
        copy.log.copy_from(history.log, upto)
        copy.db.query("CREATE TABLE left_out (hash TEXT NOT NULL)")
        copy.db.write_many(("INSERT INTO left_out VALUES (?)", [(blob,) for blob in sorted(omitted)]))
        copy.db.query("VACUUM")
        copy.db.seal()
    return len(omitted)


def fork(parent: History, ref: str, out: Path) -> RunState:
    """A paused run that shares the parent's events up to `ref`. Returns the state at `ref`."""
    require_empty(out)
    if problem := next(parent.log.check_chain(), None):
        raise DamageError(f"{parent.path} cannot be forked, as {problem}. Restore it from a copy.")
    for _ in range(_FORK_ATTEMPTS - 1):
        seq = seq_at(parent.state(), ref)
        try:
            return _fork_at(parent, seq, ref, out)
        except EventflowError:
            # A live run may have moved past its `last` moment, and dropped that workspace.
            if seq_at(parent.state(), ref) == seq or not left_out(parent, seq):
                raise
    return _fork_at(parent, seq_at(parent.state(), ref), ref, out)


def _fork_at(parent: History, seq: int, ref: str, out: Path) -> RunState:
    state = fold(parent.events(0, seq))
    found = inventory(parent, seq)
    absent = set(parent.blobs.missing(found.blobs))
    if absent:
        _require_needed(parent, state, ref, absent & (found.messages | found.folders))
    forked = ev.RunForked(
        setup=replace(state.setup, version=__version__, policy_version=POLICY_VERSION),
        parent=str(parent.path.absolute()),
        parent_hash=next(parent.log.rows(seq - 1, seq)).hash,
    )
    with _draft(out) as draft:
        folder = RunFolder(draft)
        with History(Database.create(folder.database), folder) as history:
            folder.packs.mkdir()
            if gone := _copy(parent, history, found.blobs - absent, state):
                absent |= gone
                _require_needed(history, state, ref, gone & (found.messages | found.folders))
            history.log.copy_from(parent.log, seq)
            controller = Controller(history, history.state())
            controller.record(forked)
            # The parent dropped these later on, or its export left them out. This log must say so too.
            if unexplained := tuple(sorted(absent - found.dropped)):
                controller.record(ev.BlobsDropped(blobs=unexplained, size_bytes=0))
    return state


def _require_needed(parent: History, state: RunState, ref: str, lost: set[str]) -> None:
    """A run must be able to rebuild each of its workspaces and stages, and its result."""
    answer = state.answer
    members = [member.tree for member, _ in answer.members] if answer else []
    if answer and answer.model:
        members.append(answer.model)
    names = dict.fromkeys([*live_trees(state), *members], ref)
    for stage in state.stages:
        names |= dict.fromkeys(filter(None, (stage.tree, stage.outputs)), f"stage:{stage.number}")
    for tree, name in names.items():
        parent.require_whole(tree, name)
    artifacts = [*(stage.artifact for stage in state.stages), answer.artifact if answer else None]
    if missing := [*lost, *parent.blobs.missing(filter(None, artifacts))]:
        raise MissingBlobError(missing[0])


def outside_access(state: RunState) -> list[str]:
    """The recorded options by which a run reaches outside its sandbox."""
    options = state.options
    values = {
        "--base-url": options.base_url,
        "--python": options.python,
        "--mount": " ".join(options.mounts),
        "--pass-env": " ".join(options.pass_env),
        "--ray": options.ray,
        "--team": options.team if "/" in options.team else None,
        "--sandbox": None if options.sandbox == "auto" else options.sandbox,
    }
    flags = [f"{flag} {value}" for flag, value in values.items() if value]
    if options.network:
        flags.append("--network")
    return flags
