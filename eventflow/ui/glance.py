"""A run at a glance: plain values, which another thread can draw while the state moves on."""

from typing import Any, NamedTuple

from eventflow.audit import status
from eventflow.core.machine import Phase
from eventflow.core.state import RunState
from eventflow.core.units import format_duration, format_error, format_score
from eventflow.ui import text

DOING: dict[Phase, str] = {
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


class Budget(NamedTuple):
    name: str
    share: float
    words: str


class Glance(NamedTuple):
    task: str
    now: status.RunCondition
    standing: str
    best: str
    lead: str
    trend: list[float]  # Each new best, signed so that higher is better.
    cost: str
    budgets: list[Budget]
    workers: list[dict[str, Any]]
    leases: list[str]


def glance(state: RunState, now: status.RunCondition) -> Glance:
    best, task, trend = "no stage yet" if now == "running" else "no stage", state.task, list[float]()
    if stage := state.best:
        error = f" ± {format_error(stage.evidence.std_error)}" if stage.evidence.std_error else ""
        best = (
            f"{task.metric} {format_score(stage.score)}{error}, stage {stage.number} of {len(state.stages)}"
        )
        if stage.evidence.holdout is not None:
            best += f"; holdout {format_score(stage.evidence.holdout)}" + " (used)" * state.holdout_used
    for stage in state.stages:
        height = stage.score if task.direction == "maximize" else -stage.score
        if not trend or height > trend[-1]:
            trend.append(height)
    spent, live = state.resources, now == "running"
    return Glance(
        task=task.name,
        now=now,
        standing=text.standing(now, state),
        best=best,
        lead=text.against_floor(state),
        trend=trend[-_TREND_STAGES:],
        cost=f"{text.format_cost(spent.cost)}, {text.spending(spent)}",
        budgets=[_budget(name, **amounts) for name, amounts in status.budgets(state).items()],
        workers=status.workers(state) if live else [],
        leases=[
            f"{lease['worker'] or 'the final answer'} holds {text.holding(lease['cpus'], lease['gpus'])}"
            + f" on {lease['node']}" * bool(state.setup.remote)
            for lease in status.leases(state)
            if live
        ],
    )


def _budget(name: str, used: float, limit: float) -> Budget:
    def words(amount: float) -> str:
        if name == "seconds":
            return format_duration(amount * 1000)
        return text.format_cost(amount) if name == "cost" else f"{amount:,}"

    label = {"seconds": "time", "cost": "spend"}.get(name, name)
    left = f", {words(limit - used)} left" if used < limit else ""
    return Budget(label, min(used / limit, 1), f"{words(used)} of {words(limit)}{left}")
