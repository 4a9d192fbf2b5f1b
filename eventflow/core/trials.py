"""The ideas that a researcher with no conversation has proposed, and what became of each.

Such a researcher remembers nothing between turns, so this is all that it has to go on.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import msgspec

from eventflow.core import events as ev

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker


class Trial(msgspec.Struct, kw_only=True):
    """One idea, on any worker."""

    idea: str
    branch: int
    conclusive: bool = False
    status: Literal["running", "failed", "timed_out", "out_of_memory", "interrupted", "scored"] = "running"
    elapsed_ms: int = 0  # Of its commands.
    score: float | None = None
    std_error: float | None = None
    stage: int | None = None  # None when the gate rejected it.


class Ideas(msgspec.Struct, kw_only=True):
    """One worker's part in the trials."""

    running: int | None = None  # The index of its trial.
    ran_out_at: int | None = None  # How many trials had ended when it had no idea left.


def running_trial(state: RunState, worker: Worker) -> Trial | None:
    return None if worker.ideas.running is None else state.trials[worker.ideas.running]


def out_of_ideas(state: RunState, worker: Worker) -> bool:
    """Another worker's result may give it a new idea, so it is asked again after each."""
    return worker.ideas.ran_out_at == _ended_trials(state)


def _ended_trials(state: RunState) -> int:
    return sum(trial.status != "running" for trial in state.trials)


def take_proposal(state: RunState, worker: Worker, proposed: ev.StepProposed, *, acting: bool) -> None:
    worker.ideas.ran_out_at = _ended_trials(state) if acting and not proposed.calls else None
    if acting:
        state.short_of_time = proposed.short_of_time
    if proposed.idea and proposed.calls:
        state.setbacks.turns += 1
        worker.ideas.running = len(state.trials)
        state.trials.append(Trial(idea=proposed.idea, branch=worker.branch, conclusive=proposed.conclusive))


def count_command(state: RunState, worker: Worker, finished: ev.CommandFinished) -> None:
    if trial := running_trial(state, worker):
        trial.elapsed_ms += finished.usage.elapsed_ms
        if finished.outcome == "timed_out" or finished.outcome == "out_of_memory":
            trial.status = finished.outcome


def count_score(state: RunState, worker: Worker, evaluated: ev.Evaluated, stage: int | None) -> None:
    if trial := running_trial(state, worker):
        trial.status = "scored"
        trial.stage = stage
        trial.score = evaluated.evidence.score
        trial.std_error = evaluated.evidence.std_error


def close_trial(state: RunState, worker: Worker) -> None:
    """Its last call is answered."""
    trial = running_trial(state, worker)
    worker.ideas.running = None
    if trial and trial.status == "running":
        interrupted = worker.thread.skip and not worker.thread.failed_call
        trial.status = "interrupted" if interrupted else "failed"


def allow_retries(state: RunState) -> None:
    """The run goes on with other options, which may be what a trial lacked."""
    for trial in state.trials:
        if trial.status == "out_of_memory" or (trial.status == "failed" and not state.stages):
            trial.status = "interrupted"
