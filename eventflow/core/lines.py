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
    """What a line has taken since its last clear gain, in all of its branches."""

    used_before: Used
    results: int = 0
    warned_at: int | None = None  # The run's calls when the researcher first heard of the stall.


class WayOut(NamedTuple):
    """Two stages to combine or, with neither, a fresh draft."""

    stage: Stage | None = None
    second_parent: Stage | None = None


def line_of(state: RunState, number: int | None) -> int | None:
    """The first stage of a stage's line. The floor and the start are in none."""
    own = (stage for stage in state.lineage(number) if not state.traits[stage.researcher].sets_floor)
    return next((stage.number for stage in own), None)


def stays(state: RunState, worker: Worker, anchor: ev.Anchor, action: str) -> bool:
    """Whether a branch that opens so goes on with the worker's line."""
    line = line_of(state, anchor.stage)
    is_draft = line is None and action == "redirect"
    return line == line_of(state, worker.stage) and not is_draft and action != "combine"


def count_anew(state: RunState) -> SinceGain:
    return SinceGain(used_before=used(state))


def count_result(state: RunState, worker: Worker, verdict: ev.GateDecided) -> None:
    """Before the verdict makes a stage. A branch's first result, with nothing to beat, is no gain."""
    branch = state.branch(worker)
    ahead = verdict.accepted and not verdict.within_noise and (branch.rival is not None or verdict.gain)
    clear = verdict.gain is None or verdict.gain > _CLEAR * (verdict.gain_error or 0.0)
    if ahead and clear:
        branch.since_gain = count_anew(state)
    else:
        branch.since_gain.results += 1


def is_stalled(state: RunState, worker: Worker) -> bool:
    """Work towards the run's first result may be slow, but it has not stalled."""
    if not (state.researcher_at(worker).converses and state.tries):
        return False
    since = state.branch(worker).since_gain
    ms_before, calls_before, _, _ = since.used_before
    costly = (
        state.resources.calls - calls_before >= _FEWEST_STALLED_CALLS
        and state.clock_ms - ms_before >= _LEAST_STALLED_MS
        and share_spent(state, since.used_before) >= _STALLED_SHARE
    )
    return costly or since.results >= 2 * state.policy.plateau


def should_finish(state: RunState, worker: Worker) -> bool:
    role = state.role(worker)
    may_finish = state.policy.rewinds and role is not None and "finish" in role.tools
    return may_finish and is_stalled(state, worker)


def count_warning(state: RunState, worker: Worker) -> None:
    since = state.branch(worker).since_gain
    if since.warned_at is None:
        since.warned_at = state.resources.calls


def must_finish(state: RunState, worker: Worker) -> bool:
    """A warning alone is not enough: a model that is deep in its trials goes on with them."""
    warned_at = state.branch(worker).since_gain.warned_at
    if warned_at is None or not should_finish(state, worker):
        return False
    return state.resources.calls - warned_at >= _LAST_CALLS * state.options.workers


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
