"""A line of work is a first result and all that was built on it. This is when one must be left.

Left to choose, a model goes on from the best stage however long that has brought nothing, and then no
rewind ever gives it a second method to compare or to combine.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from eventflow.core import events as ev
from eventflow.core.budget import share_spent

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState, Worker

EARLY = 0.5  # The share of the budget in which a fresh draft can still catch up.
_CLEAR = 2  # In standard errors. The gate's own bar is lower, so luck passes it now and then.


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


def count_result(state: RunState, worker: Worker, verdict: ev.GateDecided) -> None:
    """Before the verdict makes a stage. A branch's first result, with nothing to beat, is no gain."""
    branch = state.branch(worker)
    ahead = verdict.accepted and not verdict.within_noise and (branch.rival is not None or verdict.gain)
    clear = verdict.gain is None or verdict.gain > _CLEAR * (verdict.gain_error or 0.0)
    branch.since_gain = 0 if ahead and clear else branch.since_gain + 1


def stall_after(state: RunState) -> int:
    """So many valid results with no clear gain stall a line."""
    return 2 * state.policy.plateau


def is_stalled(state: RunState, worker: Worker) -> bool:
    return state.researcher_at(worker).converses and state.branch(worker).since_gain >= stall_after(state)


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
