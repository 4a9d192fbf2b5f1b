"""Budgets, deadlines and stop rules. All of them count over every resume of a run."""

from eventflow.core import events as ev
from eventflow.core.options import DEFAULT_TIME_MS
from eventflow.core.state import RunState
from eventflow.core.values import gain

HEARTBEAT_MS = 5_000
OVERTIME_MS = 3_000  # Past --time, for warned commands to exit and their work to be stored.
BLEND_MEMBERS = 5
_BLEND_START_MS = 4_000
RAISE_TO_GO_ON: dict[ev.StopReason, str] = {
    "time": "--time DURATION",
    "cost": "--max-cost USD",
    "tokens": "--max-total-tokens N",
    "calls": "--max-calls N",
    "stages": "--max-stages N",
    "score": "--stop-at-score X",
    "patience": "--patience N",
    "context": "--context TOKENS",
}


def research_deadline_ms(state: RunState) -> int | None:
    """Research stops early by what the final answer should take, but by at most a fifth of the time."""
    time_ms = state.options.time_ms
    if time_ms is None:
        return None
    needed_ms = state.evaluation_ms + _blend_ms(state)
    if state.task.has_test_rows:
        # A rerun trains on a quarter more rows than the run that was timed.
        needed_ms += sum(member.elapsed_ms for member in state.candidates[:BLEND_MEMBERS]) * 3 // 2
    return time_ms - min(needed_ms, time_ms // 5)


def _blend_ms(state: RunState) -> int:
    """To try a candidate in the blend, or to mix a member in, takes at most about as long as to score it."""
    if not state.candidates:
        return 0
    mixes = 2 if state.task.has_test_rows else 1
    files = len(state.candidates) + mixes * min(len(state.candidates), BLEND_MEMBERS)
    return _BLEND_START_MS + files * state.candidates[0].scoring_ms


def floor_deadline_ms(state: RunState) -> int | None:
    """Beside a model, the baseline researcher has a tenth of the time."""
    options = state.options
    if (
        not (options.has_model and options.baseline and state.task.table and state.branches)
        or state.floor_set
    ):
        return None
    return state.branches[0].opened.clock_ms + (state.options.time_ms or DEFAULT_TIME_MS) // 10


def time_left_ms(state: RunState) -> int | None:
    """For the researcher that is at work now."""
    ends = [end for end in (research_deadline_ms(state), floor_deadline_ms(state)) if end is not None]
    return max(min(ends) - state.clock_ms, 0) if ends else None


def halt_deadline_ms(state: RunState) -> int | None:
    """When a run that is winding down waits no longer."""
    if state.status == "pausing":
        return state.pause_deadline_ms
    if state.status == "closing" and state.ending and state.options.time_ms is not None:
        return max(state.options.time_ms, state.ending.clock_ms) + OVERTIME_MS
    return None


def overdue(state: RunState) -> bool:
    deadline_ms = halt_deadline_ms(state)
    return deadline_ms is not None and state.clock_ms >= deadline_ms


def next_deadline_ms(state: RunState) -> int:
    """When the controller must next record that time has passed."""
    moments = [research_deadline_ms(state), halt_deadline_ms(state)]
    moments += [w.failure.clock_ms + w.failure.wait_ms for w in state.workers.values() if w.failure]
    later = [moment for moment in moments if moment is not None and moment > state.clock_ms]
    return min([state.clock_ms + HEARTBEAT_MS, *later])


def calls_in_flight(state: RunState) -> int:
    asking = (worker for worker in state.workers.values() if worker.phase in ("prompting", "thinking"))
    return sum(1 for worker in asking if worker.turn and worker.turn.model)


def spent_on_calls(state: RunState) -> ev.StopReason | None:
    """The budget, if any, that lets no further model call start."""
    options, spent = state.options, state.resources
    if options.max_calls is not None and spent.calls + calls_in_flight(state) >= options.max_calls:
        return "calls"
    if options.max_cost is not None and round(spent.known_cost, 9) >= options.max_cost:
        return "cost"
    if options.max_total_tokens is not None and spent.tokens >= options.max_total_tokens:
        return "tokens"
    return None


def stages_full(state: RunState) -> bool:
    """Beside a model, the floor's stages are outside the limit."""
    made = state.counted_stages if state.options.has_model else len(state.stages)
    return state.options.max_stages is not None and made >= state.options.max_stages


def stop_rule(state: RunState) -> ev.StopReason | None:
    """The rule, if any, that ends research whatever the workers are doing."""
    options, best, deadline_ms = state.options, state.best, research_deadline_ms(state)
    if state.stop_asked:
        return "stopped"
    if best and options.stop_at_score is not None:
        reached = gain(state.task.direction, best.score, options.stop_at_score) >= 0
        if reached:
            return "score"
    if stages_full(state):
        return "stages"
    if deadline_ms is not None and state.clock_ms >= deadline_ms:
        return "time"
    if state.barren_branches >= options.patience and (state.floor_set or not options.has_model):
        return "patience"
    return None


def progress(state: RunState) -> float:
    """The share that is spent of the tightest budget."""
    options, spent = state.options, state.resources
    budgets = [
        (state.clock_ms, options.time_ms),
        (spent.calls, options.max_calls),
        (spent.known_cost, options.max_cost),
        (spent.tokens, options.max_total_tokens),
    ]
    return max((used / limit for used, limit in budgets if limit), default=0.0)


def standing(state: RunState) -> ev.Standing:
    options, spent, best = state.options, state.resources, state.best
    return ev.Standing(
        time_ms=time_left_ms(state),
        calls=options.max_calls and max(options.max_calls - spent.calls, 0),
        cost=options.max_cost and max(round(options.max_cost - spent.known_cost, 6), 0.0),
        tokens=options.max_total_tokens and max(options.max_total_tokens - spent.tokens, 0),
        stage=best.number if best else None,
        score=best.score if best else None,
    )
