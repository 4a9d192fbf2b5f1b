"""A branch is one direction of research. This is when it ends; `anchors` has where the next one begins."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

import msgspec

from eventflow.core import events as ev
from eventflow.core import lines
from eventflow.core.actions import Action, ChooseAnchor
from eventflow.core.budget import time_left_ms
from eventflow.core.conversation import Thread, add_result
from eventflow.core.findings import Finding, lesson_topic, record
from eventflow.core.researchers import researcher_for
from eventflow.core.stages import Attempt, Draft

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

_LEAST_TIMEBOX_MS = 1_800_000


class Branch(msgspec.Struct, kw_only=True):
    opened: ev.BranchOpened
    opened_seq: int = 0
    rival: int | None  # The stage to beat.
    best: int | None = None  # The best stage that it made itself.
    attempts: int = 0
    plateau: int = 0  # Submissions in a row with no gain beyond noise.
    since_gain: lines.SinceGain
    made_best: bool = False
    rejected: list[Attempt] = []  # The latest few.
    ended: ev.BranchEnded | None = None


class Streaks(msgspec.Struct, kw_only=True):
    """Signs that a worker is stuck, each counted in a row."""

    failures: int = 0
    repeats: int = 0  # Of one call with one result.
    idle_replies: int = 0
    last_action: tuple[Action, int] | None = None  # With the hash of its result.


class NextBranch(msgspec.Struct, kw_only=True):
    """What has been said about leaving the current branch."""

    lesson: str | None = None  # The researcher has called `finish`.
    asked: bool = False  # It has had its chance to choose an anchor.
    choice: ChooseAnchor | None = None
    located: ev.Anchor | None = None  # The event that the choice names.
    rewind: ev.Anchor | None = None  # Where the user wants it.
    while_halted: bool = False  # That rewind is carried out at once, though the run is halted.


def timebox_ms(state: RunState) -> int | None:
    time_ms = state.options.time_ms
    return state.policy.branch_timebox_ms or (time_ms and max(time_ms // 3, _LEAST_TIMEBOX_MS))


def trigger(state: RunState, worker: Worker) -> ev.Trigger | None:
    """Why the worker's branch should end now, if it should."""
    if worker.next_branch.rewind:
        return "user"
    if _hands_over(state, worker):
        return "handover"
    if worker.next_branch.lesson is not None:
        return "finish"
    if not state.policy.rewinds and state.researcher_at(worker).converses:
        return None
    return _stuck(state, worker) or _spent(state, worker)


def _hands_over(state: RunState, worker: Worker) -> bool:
    """Whether another researcher's turn has come on this worker."""
    researcher = state.researcher_at(worker)
    wanted = researcher_for(state, worker)
    if wanted is None or wanted.name != researcher.name:
        return True
    if researcher.name == state.researcher.name:
        return False
    return worker.ideas.ran_out_at is not None or time_left_ms(state) == 0


def _stuck(state: RunState, worker: Worker) -> ev.Trigger | None:
    if worker.streaks.repeats >= state.policy.repeats:
        return "repeats"
    if worker.streaks.failures >= state.policy.failures:
        return "failures"
    if worker.streaks.idle_replies >= state.policy.idle_replies:
        return "idle"
    return None


def _spent(state: RunState, worker: Worker) -> ev.Trigger | None:
    if state.commands_of(worker) or not state.researcher_at(worker).searches:
        return None  # A job may be hours of training, and its own time-out bounds it.
    branch = state.branch(worker)
    # A specialist gets the chance to report first.
    if branch.plateau >= state.policy.plateau * len(worker.threads) or lines.must_finish(state, worker):
        return "plateau"
    box_ms = timebox_ms(state)
    return "timebox" if box_ms and state.clock_ms - branch.opened.clock_ms >= box_ms else None


def on_branch_ended(state: RunState, event: ev.BranchEnded) -> None:
    worker = state.worker_of(event)
    branch = state.branch(worker)
    assert branch.ended is None and event.branch == worker.branch
    branch.ended = event
    worker.next_branch.lesson = None
    if event.lesson and not state.researcher_at(worker).sets_floor:
        topic = lesson_topic(event.branch)
        record(state, Finding(topic=topic, text=event.lesson, branch=event.branch, stage=worker.stage))
    if event.trigger == "handover":
        state.floor_set = True
        state.barren_branches = 0
    elif event.trigger != "user" and not branch.made_best:
        state.barren_branches += 1


def _first_rival(state: RunState, opened: ev.BranchOpened) -> int | None:
    """A combination must beat the better of its parents."""
    if opened.action == "redirect":
        return None
    parents = [stage for one in (opened.anchor.stage, opened.second_parent) if (stage := state.stage(one))]
    return state.ranked(parents)[0].number if parents else None


def _since_gain(
    state: RunState, worker: Worker, opened: ev.BranchOpened, rival: int | None
) -> lines.SinceGain:
    """A line gets a new chance with a new researcher, at the user's word, and once it has stalled."""
    new_chance = opened.trigger in ("start", "handover", "user") or lines.is_stalled(state, worker)
    if new_chance or not lines.stays(state, worker, opened.anchor.stage, opened.action, opened.second_parent):
        return lines.since_now(state, rival or opened.anchor.stage)
    return copy(state.branch(worker).since_gain)


def on_branch_opened(state: RunState, event: ev.BranchOpened) -> None:
    worker = state.worker_of(event)
    researcher = state.traits[event.researcher]
    assert event.branch == len(state.branches) + 1
    rival = _first_rival(state, event)
    since_gain = _since_gain(state, worker, event, rival)
    state.branches.append(Branch(opened=event, opened_seq=state.seq, rival=rival, since_gain=since_gain))
    if not researcher.sets_floor:
        state.floor_set = True
    worker.branch = event.branch
    worker.stage = event.anchor.stage
    if not event.current:
        worker.threads = [Thread(role=state.setup.team.lead, briefed_seq=state.seq)]
        keeps_files = event.chosen_by == "model" and event.anchor.seq == state.seq - 1
        if not keeps_files:
            worker.draft = Draft(since_seq=state.seq, resources=worker.draft.resources)
    elif researcher.converses:
        add_result(state, worker, len(event.plan))
    if event.action != "continue":
        worker.draft.second_parent = event.second_parent
    if event.second_parent:
        worker.draft.borrowed.append(event.second_parent)
    worker.thread.briefed_seq = state.seq
    worker.streaks = Streaks(last_action=worker.streaks.last_action)
    if worker.turn:
        worker.turn.summary = None
    worker.next_branch.asked = False
    worker.next_branch.choice = None
    worker.next_branch.located = None
    if event.chosen_by == "user":
        worker.next_branch.rewind = None
    if event.trigger in ("user", "handover"):
        worker.ideas.ran_out_at = None
