"""The user withdraws a stage. It and all that was built on it stay in the log, and count for nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core import final_answer, noise
from eventflow.core.convergence import challenge_anew
from eventflow.core.conversation import note
from eventflow.core.values import gain

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState, Worker


def built_on(state: RunState, number: int) -> tuple[int, ...]:
    """A stage and those that descend or borrowed from it, less any that is withdrawn already."""
    tainted = {number}
    for stage in state.stages[number:]:
        if tainted.intersection(stage.sources):
            tainted.add(stage.number)
    return tuple(sorted(tainted - state.withdrawn.keys()))


def sources_of(worker: Worker) -> tuple[int, ...]:
    """The stages that a worker's workspace has files from."""
    return tuple(filter(None, (worker.stage, *worker.draft.borrowed)))


def is_tainted(state: RunState, worker: Worker) -> bool:
    return any(number in state.withdrawn for number in sources_of(worker))


def sound_anchor(state: RunState, anchor: ev.Anchor) -> ev.Anchor:
    """The anchor itself, or else the nearest stage before it that is not withdrawn."""
    if anchor.stage not in state.withdrawn:
        return anchor
    return _last_sound(state, anchor.stage)


def _last_sound(state: RunState, number: int | None) -> ev.Anchor:
    sound = [stage for stage in state.lineage(number) if stage.number not in state.withdrawn]
    return sound[-1].anchor if sound else state.start


def next_withdrawal(state: RunState) -> ev.StagesWithdrawn | None:
    if not state.withdrawals_asked:
        return None
    asked = state.withdrawals_asked[0]
    return ev.StagesWithdrawn(stages=built_on(state, asked.stage), reason=asked.reason)


def on_withdrawal_requested(state: RunState, event: ev.WithdrawalRequested) -> None:
    assert state.stage(event.stage) is not None
    state.withdrawals_asked.append(event)


def on_stages_withdrawn(state: RunState, event: ev.StagesWithdrawn) -> None:
    state.withdrawals_asked.pop(0)
    if not event.stages:
        return
    state.withdrawals.append(event)
    state.withdrawn |= dict.fromkeys(event.stages, event.reason)
    _rank_again(state)
    _answer_again(state)
    for trial in state.trials:
        if trial.stage in event.stages:
            trial.status = "failed"
            trial.stage = None
            trial.score = None
    for worker in state.workers.values():
        if is_tainted(state, worker) and worker.next_branch.rewind is None:
            worker.next_branch.rewind = _last_sound(state, worker.stage)
        for thread in worker.threads:
            thread.briefed_seq = state.seq
        note(state, worker, len(event.reason))
    state.barren_branches = 0
    challenge_anew(state)
    state.examine_at = state.seq


def _rank_again(state: RunState) -> None:
    def best_of(stages: list[Stage]) -> int | None:
        best = min(
            stages, key=lambda one: gain(state.task.direction, 0, noise.level(state, one)), default=None
        )
        return best.number if best else None

    sound = [stage for stage in state.stages if stage.number not in state.withdrawn]
    if state.best_number in state.withdrawn:
        state.best_number = best_of(sound)
    if state.floor_number in state.withdrawn:
        state.floor_number = best_of([one for one in sound if state.traits[one.researcher].sets_floor])
    for branch in state.branches:
        if branch.best in state.withdrawn:
            branch.best = best_of([stage for stage in sound if stage.branch == branch.opened.branch])
        if branch.rival in state.withdrawn:
            branch.rival = _last_sound(state, branch.rival).stage


def _answer_again(state: RunState) -> None:
    """The blend and the claim are made anew. A run that has ended closes once more for that."""
    if state.final.request:
        final_answer.end_step(state)
    state.final = final_answer.FinalSteps()
    state.claim = None
    state.candidates = [
        one for one in state.candidates if state.withdrawn.keys().isdisjoint((one.stage, *one.sources))
    ]
    state.answer = None
    if state.best:
        final_answer.answer_with(state, state.best.as_candidate())
    if state.status == "ended":
        assert state.ending is not None
        state.status = "closing"
        state.ending = replace(state.ending, clock_ms=state.clock_ms)
