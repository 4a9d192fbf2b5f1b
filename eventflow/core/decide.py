"""The controller's next decision, from the state alone.

It reads no clock, blob or template, so every decision in a log can be derived again and compared.
Raise POLICY_VERSION with any change that makes it decide otherwise on the same events.
"""

from msgspec.structs import replace

from eventflow.core import budget, steps
from eventflow.core import events as ev
from eventflow.core.ending import end_research
from eventflow.core.estra import researcher_for
from eventflow.core.final import next_final_step
from eventflow.core.scheduling import schedule
from eventflow.core.state import RunState
from eventflow.core.units import format_size

POLICY_VERSION = 2
_CHANGED_TASK_VERDICTS = 3


def decide(state: RunState) -> ev.Event | None:
    """One decision, or None when nothing can be done until the next input."""
    event = _decide(state)
    return event and replace(event, clock_ms=state.clock_ms)


def _decide(state: RunState) -> ev.Event | None:
    if state.status == "researching" and (reason := budget.stop_rule(state)):
        return end_research(state, reason)
    if state.status == "researching" and state.changed_task_verdicts >= _CHANGED_TASK_VERDICTS:
        detail = f"No result can pass the gate, as {state.task_change}. Put the original back, and resume."
        return ev.PauseRequested(reason="task_changed", detail=detail)
    if event := steps.end_commands(state) or schedule(state):
        return event
    # The worker that has waited longest goes first, so that none can take all of a scarce budget.
    for worker in sorted(state.workers.values(), key=lambda worker: worker.phase_seq):
        if (worker.tended or not state.halted) and (event := steps.next_step(state, worker)):
            return event
    match state.status:
        case "researching":
            return _keep_disk_limit(state) or _notice_standstill(state)
        case "closing":
            return _close(state)
        case "pausing":
            return _pause(state)
    return None


def _keep_disk_limit(state: RunState) -> ev.Event | None:
    if not steps.over_disk_limit(state) or state.sweep_seq is not None:
        return None
    if state.swept:
        used, limit = format_size(steps.disk_bytes(state)), format_size(state.options.disk_bytes or 0)
        detail = f"Stages and workspaces take {used}, and --disk allows {limit}. Resume with a larger --disk."
        return ev.PauseRequested(reason="disk", detail=detail)
    storing = {"restoring", "acting", "capturing", "undoing", *(["evaluating"] if state.task.rebuild else [])}
    placed = (worker for worker in state.workers.values() if not steps.unplaced(state, worker))
    return None if any(worker.phase in storing for worker in placed) else ev.SweepRequested()


def _notice_standstill(state: RunState) -> ev.Event | None:
    """Budgets of calls, and a researcher's ideas, end research only once the last reply has been acted on."""
    if state.sweep_seq is not None or steps.over_disk_limit(state):
        return None
    working = [w for w in state.workers.values() if w.phase != "stopped" and researcher_for(state, w)]
    # A worker for which the cluster has no room is waited for only if no other has a slot.
    placed = [worker for worker in working if not steps.unplaced(state, worker)]
    if (working and not placed) or any(worker.phase != "ready" for worker in placed):
        return None
    reason = budget.spent_on_calls(state) if state.options.has_model else "exhausted"
    return reason and end_research(state, reason)


def _close(state: RunState) -> ev.Event | None:
    assert state.ending is not None
    if state.final.request or state.sweep_seq is not None:
        return ev.WorkInterrupted() if budget.overdue(state) else None
    unfinished = (w for w in state.workers.values() if w.phase not in ("idle", "stopped"))
    if not budget.overdue(state) and any(
        not steps.unplaced(state, w) or w.phase == "evaluating" for w in unfinished
    ):
        return None
    return next_final_step(state) or ev.RunEnded(reason=state.ending.reason)


def _pause(state: RunState) -> ev.Event | None:
    assert state.pause is not None
    if state.final.request or state.sweep_seq is not None:
        return ev.WorkInterrupted()
    # A restore is safe to repeat, so the pause does not wait for one.
    storing = any(w.phase in ("acting", "waiting", "capturing", "undoing") for w in state.workers.values())
    return None if storing or state.commands else ev.RunPaused(reason=state.pause.reason)
