"""What the dashboard shows, as plain values that another thread can draw while the state changes."""

from typing import NamedTuple

from eventflow.audit import status
from eventflow.core.claims import current_claim
from eventflow.core.machine import Phase
from eventflow.core.state import RunState
from eventflow.core.units import format_duration, format_estimate, format_within
from eventflow.runtime.result.claim import claim_sentence
from eventflow.runtime.result.summary import caution_lines
from eventflow.ui import phrases

PHASE_LABELS: dict[Phase, str] = {
    "idle": "idle",
    "restoring": "rebuilding its workspace",
    "ready": "ready",
    "prompting": "preparing a step",
    "thinking": "waiting for the model",
    "acting": "using a tool",
    "waiting": "running a command",
    "capturing": "storing its workspace",
    "undoing": "undoing a stray write",
    "evaluating": "being evaluated",
    "measuring": "being measured again",
    "judging": "at the gate",
    "stopped": "stopped",
}
_TREND_STAGES = 40


class BudgetBar(NamedTuple):
    name: str
    share: float
    words: str


class Dashboard(NamedTuple):
    task: str
    now: status.RunCondition
    status_sentence: str
    best: str
    claim: str
    verdict: str  # Of the claim; `unclear` where there is none.
    cautions: list[str]
    trend: list[float]  # Each new best, signed so that higher is better.
    cost: str
    budgets: list[BudgetBar]
    workers: list[status.WorkerStatus]
    leases: list[str]


def dashboard_of(state: RunState, now: status.RunCondition) -> Dashboard:
    spent = state.resources
    live = now == "running"
    claim = current_claim(state)
    return Dashboard(
        task=state.task.name,
        now=now,
        status_sentence=phrases.status_sentence(now, state),
        best=_best(state, now),
        claim="No result yet." if live and not state.stages else claim_sentence(state),
        verdict=claim.verdict if claim else "unclear",
        cautions=caution_lines(state),
        trend=_trend(state),
        cost=f"{phrases.format_cost(spent.cost)}, {phrases.spending(spent)}",
        budgets=[_budget(name, budget) for name, budget in status.budgets(state).items()],
        workers=status.workers(state) if live else [],
        leases=[_lease(state, lease) for lease in status.leases(state)] if live else [],
    )


def _best(state: RunState, now: status.RunCondition) -> str:
    stage = state.best
    if stage is None:
        return "no stage yet" if now == "running" else "no stage"
    line = f"{state.task.metric} {format_estimate(stage.score, stage.std_error)}"
    line += f", stage {stage.number} of {len(state.stages)}"
    if state.answer and (found := state.answer.holdout):
        line += f"; final answer's holdout {format_within(found.score, found.std_error)}"
    elif stage.evidence.holdout is not None:
        line += f"; holdout {format_within(stage.evidence.holdout, stage.std_error)}"
        if state.holdout_used:
            line += " (used)"
    return line


def _trend(state: RunState) -> list[float]:
    trend: list[float] = []
    for stage in state.stages:
        height = stage.score if state.task.direction == "maximize" else -stage.score
        if stage.number not in state.withdrawn and (not trend or height > trend[-1]):
            trend.append(height)
    return trend[-_TREND_STAGES:]


def _lease(state: RunState, lease: status.LeaseStatus) -> str:
    line = f"{lease.worker or 'the final answer'} holds {phrases.hardware(lease.cpus, lease.gpus)}"
    return f"{line} on {lease.node}" if state.setup.remote else line


def _budget(name: str, budget: status.BudgetStatus) -> BudgetBar:
    def words(amount: float) -> str:
        if name == "seconds":
            return format_duration(amount * 1000)
        return phrases.format_cost(amount) if name == "cost" else f"{amount:,}"

    used = budget.used
    limit = budget.limit
    label = {"seconds": "time", "cost": "spend"}.get(name, name)
    left = f", {words(limit - used)} left" if used < limit else ""
    return BudgetBar(label, min(used / limit, 1), f"{words(used)} of {words(limit)}{left}")
