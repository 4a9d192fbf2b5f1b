"""A line of work is a first result and all that was built on it. This is when one must be left.

Left to choose, a model goes on from the best stage however long that has brought nothing, and then no
rewind ever gives it a second method to compare or to combine. It may also try its ideas in the shell and
submit none, so the budget that it spends counts as well as its results.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import msgspec

from eventflow.core import events as ev
from eventflow.core.budget import Used, share_spent, used
from eventflow.core.estimates import negligible
from eventflow.core.values import gain

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState, Worker

EARLY = 0.5  # The share of the budget in which a fresh draft can still catch up.
_CLEAR = 2  # In standard errors. The gate's own bar is lower, so luck passes it now and then.
_STALLED_SHARE = 0.2  # Of the budget.
_FEWEST_STALLED_CALLS = 15
_LEAST_STALLED_MS = 300_000
_LAST_CALLS = 3  # After a warning, to submit and note what it has.


class SinceGain(msgspec.Struct, kw_only=True):
    """What a worker has spent on its line since the last clear gain, in all branches."""

    score: float | None  # Where the line stood then. Small gains over it add up to a clear one.
    used_before: Used
    results: int = 0
    calls: int = 0
    stalled: bool = False  # The researcher has been told so.
    last_calls: int = 0  # Since then, and since its last job.


class WayOut(NamedTuple):
    """Two stages to combine or, with neither, a fresh draft."""

    stage: Stage | None = None
    second_parent: Stage | None = None


def line_of(state: RunState, number: int | None) -> int | None:
    """The first stage of a stage's line. The floor and the start are in none."""
    own = (stage for stage in state.lineage(number) if not state.traits[stage.researcher].sets_floor)
    return next((stage.number for stage in own), None)


def stays(state: RunState, worker: Worker, stage: int | None, action: str, second_parent: int | None) -> bool:
    """Whether a branch that opens so goes on with the worker's line."""
    parents = {line_of(state, stage), line_of(state, second_parent)} - {None}
    own = line_of(state, worker.stage)
    return parents == {own} if own else not parents and action != "redirect"


def since_now(state: RunState, number: int | None) -> SinceGain:
    stage = state.stage(number)
    return SinceGain(score=stage.score if stage else None, used_before=used(state))


def count_anew(state: RunState, worker: Worker) -> None:
    if worker.branch:
        state.branch(worker).since_gain = since_now(state, worker.stage)


def count_result(state: RunState, worker: Worker, verdict: ev.GateDecided) -> None:
    """A valid result has been rejected, or has become the worker's stage."""
    since = state.branch(worker).since_gain
    stage = state.stage(verdict.stage)
    if stage and (line_of(state, stage.number) == stage.number or _gains(state, since, stage, verdict)):
        count_anew(state, worker)
    else:
        since.results += 1


def _gains(state: RunState, since: SinceGain, stage: Stage, verdict: ev.GateDecided) -> bool:
    if since.score is None:
        return True
    in_all = gain(state.task.direction, stage.score, since.score)
    if negligible(stage.score, since.score):
        in_all = 0.0
    # A timing drifts, so its lead in the race may show what the older score hides.
    lead = max(in_all, verdict.gain or 0.0)
    error = verdict.gain_error or stage.std_error or 0.0
    return lead > max(_CLEAR * error, state.policy.least_gain)


def count_call(state: RunState, worker: Worker) -> None:
    since = state.branch(worker).since_gain
    since.calls += 1
    since.last_calls = since.last_calls + 1 if since.stalled and not state.commands_of(worker) else 0


def must_warn(state: RunState, worker: Worker) -> bool:
    """Work towards the run's first result may be slow, but has not stalled. Nor has a running job."""
    if not (state.policy.rewinds and state.researcher_at(worker).converses and state.tries):
        return False
    if state.commands_of(worker):
        return False
    since = state.branch(worker).since_gain
    if since.stalled or since.results >= 2 * state.policy.plateau:
        return True
    ms_before, *_ = since.used_before
    has_a_result = since.results > 0 or line_of(state, worker.stage) is not None
    allowance = 1 if has_a_result else 2  # A draft takes longer than a change.
    return (
        since.calls >= allowance * _FEWEST_STALLED_CALLS
        and state.clock_ms - ms_before >= allowance * _LEAST_STALLED_MS
        and share_spent(state, since.used_before) >= allowance * _STALLED_SHARE
    )


def is_stalled(state: RunState, worker: Worker) -> bool:
    return state.branch(worker).since_gain.stalled


def must_finish(state: RunState, worker: Worker) -> bool:
    """A warning alone is not enough: a model that is deep in its trials goes on with them."""
    return state.branch(worker).since_gain.last_calls >= _LAST_CALLS


def drafts_wanted(state: RunState) -> int:
    """Zero once half of the budget is spent."""
    return state.policy.drafts + state.options.workers - 1 if share_spent(state) < EARLY else 0


def way_out(state: RunState, worker: Worker) -> WayOut | None:
    """Where the rule sends a worker whose line has stalled. None if it has not, or there is nowhere new."""
    if not is_stalled(state, worker):
        return None
    heads = _heads(state)
    tried = {
        frozenset(line_of(state, one) for one in (opened.anchor.stage, opened.second_parent))
        for opened in (branch.opened for branch in state.branches)
        if opened.second_parent
    }
    ranking = list(heads)
    for line in ranking[1:]:
        if frozenset((ranking[0], line)) not in tried:
            return WayOut(heads[ranking[0]], heads[line])
    return WayOut() if len(heads) < drafts_wanted(state) else None


def _heads(state: RunState) -> dict[int, Stage]:
    """Each line's best stage, best first."""
    standing = state.ranked([stage for stage in state.stages if stage.number not in state.withdrawn])
    heads: dict[int, Stage] = {}
    for stage in ([state.best] if state.best else []) + standing:
        if line := line_of(state, stage.number):
            heads.setdefault(line, stage)
    return heads
