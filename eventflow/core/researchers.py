"""Which researcher works on which worker. The core knows a researcher only by its recorded traits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eventflow.core.values import Traits

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker


def floor_researcher(state: RunState) -> Traits | None:
    """The one that sets the floor before the run's own researcher starts, if there is one."""
    researchers = state.setup.researchers
    return researchers[0] if len(researchers) > 1 else None


def floor_pending(state: RunState) -> bool:
    """Whether the run's own researcher has yet to take over."""
    has_to_wait = not state.researcher.sets_floor or floor_researcher(state) is not None
    return has_to_wait and not state.floor_set


def researcher_for(state: RunState, worker: Worker) -> Traits | None:
    """Who should be at work on this worker; None while it must wait for the floor, or has no part."""
    if retired(state, worker):
        return None
    first = floor_researcher(state)
    if first and floor_pending(state):
        return first if worker.index == 0 else None
    if state.researcher.searches or worker.index == 0:
        return state.researcher
    return None


def workers_at_work(state: RunState) -> int:
    if floor_pending(state) or not state.researcher.searches:
        return 1
    return state.options.workers


def retired(state: RunState, worker: Worker) -> bool:
    """Whether a resume with fewer workers has left this one out."""
    return worker.index >= state.options.workers


def winding_down(state: RunState, worker: Worker) -> bool:
    return state.status == "closing" or retired(state, worker)


def dismissed(state: RunState, worker: Worker) -> bool:
    """Whether what the worker's researcher has asked for is no longer wanted."""
    return winding_down(state, worker) or worker.next_branch.rewind is not None
