"""What a run has spent, its deadlines and its stop rules. All of them count over every resume."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from eventflow.core import events as ev
from eventflow.core.noise import claim_ms
from eventflow.core.options import DEFAULT_TIME_MS
from eventflow.core.researchers import floor_pending, floor_researcher
from eventflow.core.values import Spend, Usage, gain

if TYPE_CHECKING:
    from eventflow.core.final_answer import Candidate
    from eventflow.core.state import RunState, Worker

HEARTBEAT_MS = 5_000
OVERTIME_MS = 3_000  # Past --time, for warned commands to exit and their work to be stored.
BLEND_MEMBERS = 5
_BLEND_START_MS = 4_000
_EVALUATOR_MS = 1_000
SAVE_MS = 4_000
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

Used = tuple[int, int, float, int]  # Milliseconds, calls, USD and tokens.


class Resources(msgspec.Struct, kw_only=True):
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    known_cost: float = 0.0
    unpriced_calls: int = 0
    commands: int = 0
    command_ms: int = 0
    cpu_ms: int = 0
    peak_memory_bytes: int = 0
    gpu_memory_bytes: int = 0
    gpu_busy_ms: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float | None:
        """In USD; None once any call had no known price."""
        return None if self.unpriced_calls else round(self.known_cost, 9)

    def add_call(self, spend: Spend) -> None:
        self.calls += 1
        self.input_tokens += spend.input_tokens
        self.cached_tokens += spend.cached_tokens
        self.output_tokens += spend.output_tokens
        if spend.cost is None:
            self.unpriced_calls += 1
        else:
            self.known_cost += spend.cost

    def add_usage(self, usage: Usage) -> None:
        self.command_ms += usage.elapsed_ms
        self.cpu_ms += usage.cpu_ms
        self.peak_memory_bytes = max(self.peak_memory_bytes, usage.peak_memory_bytes)
        if usage.gpu_memory_bytes:
            self.gpu_memory_bytes = max(self.gpu_memory_bytes, usage.gpu_memory_bytes)
        if usage.gpu_percent:
            self.gpu_busy_ms += round(usage.elapsed_ms * usage.gpu_percent / 100)


def charge_call(state: RunState, worker: Worker, spend: Spend) -> None:
    state.resources.add_call(spend)
    worker.draft.resources.add_call(spend)


def charge_usage(state: RunState, worker: Worker, usage: Usage) -> None:
    state.resources.add_usage(usage)
    worker.draft.resources.add_usage(usage)


# Time


def research_deadline_ms(state: RunState) -> int | None:
    """Research stops early by what the final answer and the claim should take, within a share of the time."""
    time_ms = state.options.time_ms
    if time_ms is None:
        return None
    needed_ms = state.evaluation_ms + _blend_ms(state)
    if state.task.refittable:
        # A rerun trains on a quarter more rows than the run that was timed.
        needed_ms += sum(member.elapsed_ms for member in state.candidates[:BLEND_MEMBERS]) * 3 // 2
    if state.task.saves_model and state.candidates:
        needed_ms += SAVE_MS
    if measuring_ms := claim_ms(state):
        return time_ms - min(needed_ms + measuring_ms, time_ms // 3)
    return time_ms - min(needed_ms, time_ms // 5)


def _blend_ms(state: RunState) -> int:
    if not state.candidates:
        return 0
    mixes = 2 if state.task.refittable else 1
    files = len(state.candidates) + mixes * min(len(state.candidates), BLEND_MEMBERS)
    return _BLEND_START_MS + files * blending_ms(state, state.candidates[0])


def blending_ms(state: RunState, candidate: Candidate) -> int:
    """To try a candidate in the blend, or to mix it in, takes at most about as long as its evaluator."""
    # Where scoring also makes the artifact, that is most of its time.
    return min(candidate.scoring_ms, _EVALUATOR_MS) if state.task.rebuild else candidate.scoring_ms


def floor_deadline_ms(state: RunState) -> int | None:
    """A researcher that searches for the floor, before another takes over, has a tenth of the time."""
    if not floor_pending(state) or not state.branches:
        return None
    first = floor_researcher(state)
    if first is None or not first.searches:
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
    moments += [worker.outage.retry_at_ms for worker in state.workers.values() if worker.outage]
    later = [moment for moment in moments if moment is not None and moment > state.clock_ms]
    return min([state.clock_ms + HEARTBEAT_MS, *later])


# Stop rules


def spent_on_calls(state: RunState) -> ev.StopReason | None:
    """The budget, if any, that lets no further model call start."""
    options = state.options
    spent = state.resources
    if options.max_calls is not None and spent.calls + _calls_in_flight(state) >= options.max_calls:
        return "calls"
    if options.max_cost is not None and round(spent.known_cost, 9) >= options.max_cost:
        return "cost"
    if options.max_total_tokens is not None and spent.tokens >= options.max_total_tokens:
        return "tokens"
    return None


def _calls_in_flight(state: RunState) -> int:
    asking = (worker for worker in state.workers.values() if worker.phase in ("prompting", "thinking"))
    return sum(1 for worker in asking if worker.turn and worker.turn.request.model)


def counted_stages(state: RunState) -> int:
    """The stages that --max-stages limits. A floor that another researcher set is outside the limit."""
    return len(state.stages) if state.researcher.sets_floor else state.stages_above_floor


def stages_full(state: RunState) -> bool:
    limit = state.options.max_stages
    return limit is not None and counted_stages(state) >= limit


def stop_rule(state: RunState) -> ev.StopReason | None:
    """The rule, if any, that ends research whatever the workers are doing."""
    if state.stop_asked:
        return "stopped"
    target = state.options.stop_at_score
    if target is not None and state.best and gain(state.task.direction, state.best.score, target) >= 0:
        return "score"
    if stages_full(state):
        return "stages"
    deadline_ms = research_deadline_ms(state)
    if deadline_ms is not None and state.clock_ms >= deadline_ms:
        return "time"
    if state.barren_branches >= state.options.patience and not floor_pending(state):
        return "patience"
    return None


def used(state: RunState) -> Used:
    spent = state.resources
    return state.clock_ms, spent.calls, spent.known_cost, spent.tokens


def share_spent(state: RunState, since: Used = (0, 0, 0.0, 0)) -> float:
    """Of the tightest budget."""
    options = state.options
    limits = (options.time_ms, options.max_calls, options.max_cost, options.max_total_tokens)
    budgets = zip(used(state), since, limits, strict=True)
    return max(((now - before) / limit for now, before, limit in budgets if limit), default=0.0)


def budget_left(state: RunState) -> ev.BudgetLeft:
    options = state.options
    spent = state.resources
    best = state.best
    return ev.BudgetLeft(
        time_ms=time_left_ms(state),
        calls=options.max_calls and max(options.max_calls - spent.calls, 0),
        cost=options.max_cost and max(round(options.max_cost - spent.known_cost, 6), 0.0),
        tokens=options.max_total_tokens and max(options.max_total_tokens - spent.tokens, 0),
        stage=best.number if best else None,
        score=best.score if best else None,
        std_error=best.std_error if best else None,
        reserve_ms=max((options.time_ms or 0) - max(research_deadline_ms(state) or 0, state.clock_ms), 0),
    )
