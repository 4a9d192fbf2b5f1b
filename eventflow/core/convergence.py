"""When a worker opens no further branch: the search has converged, or no experiment fits the time left.

A researcher's word is not enough for the first. The best result must have stood against other branches'
results, and for a share of the budget, so that giving up is never the cheap way out.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import msgspec

from eventflow.core import events as ev
from eventflow.core.budget import Used, share_spent, time_left_ms, used

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

LEAST_BRANCHES = 2
LEAST_SHARE = 0.1

Lack = Literal["stage", "branches", "redirect", "budget"]


class Challenge(msgspec.Struct, kw_only=True):
    """What the best result has stood against since the last real gain, or the user's last word."""

    since_seq: int = 0
    since: Used = (0, 0, 0.0, 0)
    branches: list[int] = []  # Those that had a valid, new result scored.


def challenge_anew(state: RunState) -> None:
    """Whoever has asked to stop is asked again."""
    state.challenge = Challenge(since_seq=state.seq, since=used(state))
    for worker in state.workers.values():
        if _asks_to_stop(worker):
            worker.next_branch.choice = None
            worker.next_branch.asked = False


def count_result(state: RunState, worker: Worker, made_ms: int, *, real_gain: bool) -> None:
    """A valid, new result has had its verdict. Its longest command and its scoring took `made_ms`."""
    converses = state.researcher_at(worker).converses
    if converses and worker.turn:
        took_ms = max(state.clock_ms - worker.turn.request.clock_ms, made_ms)
        state.quickest_experiment_ms = min(took_ms, state.quickest_experiment_ms or took_ms)
    if real_gain or not converses:
        challenge_anew(state)
    elif worker.branch not in state.challenge.branches:
        state.challenge.branches.append(worker.branch)


def lacking(state: RunState) -> list[Lack]:
    """What must still happen before research may end as converged."""
    challenge = state.challenge
    branches = [state.branches[number - 1] for number in challenge.branches]
    redirected = any(
        one.opened.action == "redirect" and one.opened_seq > challenge.since_seq for one in branches
    )
    has_budget = share_spent(state) > 0
    lacks: dict[Lack, bool] = {
        "stage": state.best is None,
        "branches": len(branches) < LEAST_BRANCHES,
        "redirect": not redirected,
        "budget": has_budget and share_spent(state, challenge.since) < LEAST_SHARE,
    }
    return [lack for lack, holds in lacks.items() if holds]


def rest_reason(state: RunState, worker: Worker) -> ev.StopReason | None:
    """Why a worker whose branch has ended opens no other for now. Research ends once all of them rest."""
    if not worker.branch or state.branch(worker).ended is None or worker.next_branch.rewind:
        return None
    if not (state.researcher.converses and state.researcher_at(worker).converses):
        return None
    if _asks_to_stop(worker) and not lacking(state):
        return "converged"
    left_ms = time_left_ms(state)
    return "time" if left_ms is not None and left_ms < state.quickest_experiment_ms else None


def _asks_to_stop(worker: Worker) -> bool:
    choice = worker.next_branch.choice
    return choice is not None and choice.action == "stop"
