"""What the dashboard shows, as plain values that another thread can draw while the state changes."""

from typing import NamedTuple

from eventflow.audit import status
from eventflow.core.machine import Phase
from eventflow.core.state import RunState
from eventflow.core.units import format_duration, format_error, format_score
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
    lead: str  # How far the best stage is ahead of the floor.
    trend: list[float]  # Each new best, signed so that higher is better.
    cost: str
    budgets: list[BudgetBar]
    workers: list[status.WorkerStatus]
    leases: list[str]


def dashboard_of(state: RunState, now: status.RunCondition) -> Dashboard:
    spent = state.resources
    live = now == "running"
    return Dashboard(
        task=state.task.name,
        now=now,
        status_sentence=phrases.status_sentence(now, state),
        best=_best(state, now),
        lead=phrases.against_floor(state),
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
    line = f"{state.task.metric} {format_score(stage.score)}"
    if stage.evidence.std_error:
        line += f" ± {format_error(stage.evidence.std_error)}"
    line += f", stage {stage.number} of {len(state.stages)}"
    if stage.evidence.holdout is not None:
        line += f"; holdout {format_score(stage.evidence.holdout)}"
        if state.holdout_used:
            line += " (used)"
    return line


def _trend(state: RunState) -> list[float]:
    trend: list[float] = []
    for stage in state.stages:
        height = stage.score if state.task.direction == "maximize" else -stage.score
        if not trend or height > trend[-1]:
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
