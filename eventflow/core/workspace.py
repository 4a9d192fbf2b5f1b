"""A worker's workspace: where it is, whether it is stored, and which writes must be undone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import msgspec

from eventflow.core import events as ev
from eventflow.core.budget import overdue
from eventflow.core.conversation import NOTE_CHARS, add_result, note
from eventflow.core.disk import gc_due
from eventflow.core.researchers import winding_down
from eventflow.core.values import Pool

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

Condition = Literal["unavailable", "stray", "changed", "rejected", "stored"]


class WorkspaceState(msgspec.Struct, kw_only=True):
    tree: str  # As last stored.
    previous_tree: str = ""
    size_bytes: int = 0
    unsettled: ev.SnapshotCause | None = None  # Why the workspace may differ from `tree`.
    written: list[str] = []  # By file tools, since the last snapshot.
    stray: tuple[str, ...] = ()  # Protected, or written outside the role's scope.
    revert: ev.CodeReverted | None = None  # What must be taken back of a rejected attempt.
    left_out: tuple[str, ...] = ()  # Files that could not be stored, of which the researcher has heard.

    artifact: str | None = None
    submitted: str | None = None  # The `submission_mark` that was last scored.
    maker: str | None = None  # The command that last changed the artifact.
    finished_commands: list[str] = []  # Since the last full snapshot; two at most, which stand for many.

    slot: Pool | None = None  # On a cluster, the part of a node that it lives on.
    lost: bool = False  # That node is gone.

    def touch(self) -> None:
        self.unsettled = self.unsettled or "work"

    def count_command(self, command: str) -> None:
        self.finished_commands = [*self.finished_commands[:1], command]


def unplaced(state: RunState, worker: Worker) -> bool:
    """Whether the workspace is on a cluster that has not yet given it a node."""
    return state.setup.remote and worker.workspace.slot is None


def out_of_reach(state: RunState, worker: Worker) -> bool:
    """Whether the workspace has no node, or there is no time left to touch it."""
    return overdue(state) or unplaced(state, worker)


def condition(state: RunState, worker: Worker) -> Condition:
    """What a ready worker's workspace needs before the work goes on.

    A worker that must halt does not wait for a workspace that is out of reach: the last tree stands.
    """
    if overdue(state):
        return "stored"
    if gc_due(state):
        return "unavailable"
    if unplaced(state, worker):
        return "stored" if winding_down(state, worker) else "unavailable"
    workspace = worker.workspace
    if workspace.stray:
        return "stray"
    # While a job runs, only what the file tools wrote can be stored.
    if workspace.written or (workspace.unsettled and not state.commands_of(worker)):
        return "changed"
    return "rejected" if workspace.revert else "stored"


def submission_mark(state: RunState, worker: Worker) -> str | None:
    """What must change for a new evaluation to be worth it: the artifact, or the code that rebuilds it."""
    return worker.workspace.tree if state.task.rebuild else worker.workspace.artifact


def request_snapshot(state: RunState, worker: Worker) -> ev.SnapshotRequested:
    workspace = worker.workspace
    only = tuple(workspace.written) if state.commands_of(worker) else None
    return ev.SnapshotRequested(worker=worker.name, cause=workspace.unsettled or "work", only=only)


def refuse_writes(state: RunState, worker: Worker) -> ev.WritesRefused:
    workspace = worker.workspace
    return ev.WritesRefused(
        worker=worker.name, role=worker.thread.role, paths=workspace.stray, tree=workspace.previous_tree
    )


def plan_revert(state: RunState, worker: Worker, evaluated: ev.Evaluated, evaluation_seq: int) -> None:
    """Left in place, a rejected change would ride into the next stage."""
    if evaluated.changed and not evaluated.task_change:
        parent = state.stage(worker.stage)
        worker.workspace.revert = ev.CodeReverted(
            worker=worker.name,
            evaluation_seq=evaluation_seq,
            stage=worker.stage,
            paths=evaluated.changed,
            tree=parent.tree if parent else state.start.tree,
        )


def distrust(worker: Worker) -> None:
    """A halted run's workspace is out of the controller's sight, so a person may have edited it."""
    if worker.branch:
        at_rest = worker.workspace.unsettled in (None, "user") and worker.phase != "restoring"
        worker.workspace.unsettled = "user" if at_rest else "recovery"


def on_workspace_restored(state: RunState, event: ev.WorkspaceRestored) -> None:
    worker = state.worker_of(event)
    workspace = worker.workspace
    workspace.tree = event.tree
    workspace.artifact = event.artifact
    workspace.size_bytes = event.size_bytes
    if worker.next_branch.rewind is None:
        worker.next_branch.while_halted = False
    if not state.branch(worker).opened.current:
        workspace.unsettled = None
        workspace.revert = None
        workspace.submitted = submission_mark(state, worker)
        workspace.maker = None


def on_snapshot_taken(state: RunState, event: ev.SnapshotTaken) -> None:
    worker = state.worker_of(event)
    workspace = worker.workspace
    state.disk.grew_to(event.stored_bytes)
    if event.artifact != workspace.artifact:
        by_command = event.settled and state.task.artifact not in workspace.written
        workspace.artifact = event.artifact
        # Of commands that overlapped, any may have written it.
        known = by_command and len(workspace.finished_commands) == 1
        workspace.maker = workspace.finished_commands[0] if known else None
    workspace.previous_tree = workspace.tree
    workspace.tree = event.tree
    workspace.size_bytes = event.size_bytes
    workspace.written = []
    workspace.stray = ()
    if event.settled:
        workspace.unsettled = None
        workspace.finished_commands = []
    if event.cause == "revert":
        workspace.revert = None
        workspace.submitted = event.tree
        return
    newly_left_out = not set(event.left_out).issubset(workspace.left_out)
    if newly_left_out or event.settled:
        workspace.left_out = event.left_out
    if newly_left_out or (event.changes and event.cause == "user"):
        note(state, worker)
    if not event.changes:
        return
    paths = [change.path for change in event.changes]
    worker.draft.add_edits(paths)
    stray = set(event.protected)
    if event.cause == "work" and (role := state.role(worker)) and role.writes != ("*",):
        stray.update(path for path in paths if not role.may_write(path))
    workspace.stray = tuple(path for path in paths if path in stray)


def on_writes_refused(state: RunState, event: ev.WritesRefused) -> None:
    worker = state.worker_of(event)
    refused = set(event.paths)
    worker.workspace.stray = ()
    worker.draft.edited = [path for path in worker.draft.edited if path not in refused]
    add_result(state, worker, NOTE_CHARS)


def on_code_reverted(state: RunState, event: ev.CodeReverted) -> None:
    worker = state.worker_of(event)
    reverted = set(event.paths)
    worker.draft.edited = [path for path in worker.draft.edited if path not in reverted]
    add_result(state, worker, NOTE_CHARS)


def on_slot_reserved(state: RunState, event: ev.SlotReserved) -> None:
    workspace = state.worker_of(event).workspace
    workspace.slot = event.slot
    workspace.lost = False


def on_worker_lost(state: RunState, event: ev.WorkerLost) -> None:
    worker = state.worker_of(event)
    worker.workspace.slot = None
    worker.workspace.lost = True
    worker.workspace.written = []
    note(state, worker)
