"""A team's lead hands an assignment to a specialist, who works in a conversation of its own and reports."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eventflow.core import events as ev
from eventflow.core.branches import trigger
from eventflow.core.conversation import NOTE_CHARS, Thread, add_result, open_call
from eventflow.core.researchers import winding_down

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker


def specialist_is_done(state: RunState, worker: Worker) -> bool:
    """Whether a specialist is at work, and has reported or is called back."""
    if len(worker.threads) == 1:
        return False
    if worker.thread.report is not None:
        return True
    if winding_down(state, worker) and not worker.next_branch.while_halted:
        return False  # It keeps its place, so that a resume goes on from there.
    return state.role(worker) is None or trigger(state, worker) is not None


def hand_back(state: RunState, worker: Worker) -> ev.Event | None:
    """A specialist's jobs end first, so that what they wrote is held to its own scope, not the lead's."""
    jobs = state.commands_of(worker)
    for job in jobs:
        if not job.stopping:
            return ev.CommandStopRequested(worker=worker.name, command_seq=job.seq)
    if jobs:
        return None
    thread = worker.thread
    return ev.RoleReturned(
        worker=worker.name, role=thread.role, report=thread.report, tree=worker.workspace.tree
    )


def on_role_delegated(state: RunState, event: ev.RoleDelegated) -> None:
    worker = state.worker_of(event)
    open_call(worker).started = True
    worker.threads.append(Thread(role=event.role, assignment=event.assignment, briefed_seq=state.seq))


def on_role_returned(state: RunState, event: ev.RoleReturned) -> None:
    worker = state.worker_of(event)
    worker.threads.pop()
    if worker.turn:
        worker.turn.summary = None
    open_call(worker).failed = event.report is None
    add_result(state, worker, len(event.report or "") + 4 * NOTE_CHARS)
