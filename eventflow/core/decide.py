"""The controller's next decision, from the state alone.

It reads no clock, blob or template, so every decision in a log can be derived again and compared.
Raise POLICY_VERSION with any change that makes it decide otherwise on the same events. A change of wording
is no such change: see `substance`.
"""

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core import lifecycle, worker
from eventflow.core.cautions import next_caution
from eventflow.core.commands import end_commands
from eventflow.core.leases import schedule
from eventflow.core.state import RunState
from eventflow.core.withdrawals import next_withdrawal

POLICY_VERSION = 2


def decide(state: RunState) -> ev.Event | None:
    """One decision, or None when nothing can be done until the next input."""
    event = (
        next_withdrawal(state)
        or next_caution(state)
        or lifecycle.halt_research(state)
        or end_commands(state)
        or schedule(state)
        or _move_a_worker(state)
        or lifecycle.next_move(state)
    )
    return replace(event, clock_ms=state.clock_ms) if event else None


def _move_a_worker(state: RunState) -> ev.Event | None:
    # The worker that has waited longest goes first, so that none can take all of a scarce budget.
    for one in sorted(state.workers.values(), key=lambda one: one.phase_seq):
        may_move = not state.halted or one.next_branch.while_halted
        if may_move and (event := worker.next_move(state, one)):
            return event
    return None


def substance(event: ev.Event) -> ev.Event:
    """A decision without its English: the kind and the figures by which two decisions are compared."""
    match event:
        case ev.GateDecided():
            trace = tuple(replace(check, detail="") for check in event.trace)
            return replace(event, reason="", trace=trace)
        case ev.ResearchEnded() | ev.PauseRequested() | ev.CommandFinished():
            return replace(event, detail="")
        case ev.EvaluationRequested():
            return replace(event, summary="")
        case ev.CautionRaised():
            return replace(event, message="")
        case ev.ToolCalled():
            return replace(event, subject="")
    return event
