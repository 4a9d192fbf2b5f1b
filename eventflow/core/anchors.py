"""ESTRA, the search policy: where a worker's next branch is anchored."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Literal

from eventflow.core import events as ev
from eventflow.core import lines
from eventflow.core.actions import ChooseAnchor, Finish
from eventflow.core.budget import share_spent
from eventflow.core.convergence import lacking
from eventflow.core.errors import EventflowError
from eventflow.core.refs import anchor_of, parse_ref, stage_at
from eventflow.core.researchers import researcher_for
from eventflow.core.stages import Stage
from eventflow.core.withdrawals import sound_anchor

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker


def needs_no_choice(state: RunState, worker: Worker) -> bool:
    """Whether the next branch can open with no further word from the researcher of the one that ended."""
    branch = state.branch(worker)
    assert branch.ended is not None
    if worker.next_branch.rewind or worker.next_branch.asked or branch.ended.trigger == "handover":
        return True
    wanted = researcher_for(state, worker)
    return wanted is not None and wanted.name != branch.opened.researcher


def open_branch(state: RunState, worker: Worker) -> ev.BranchOpened:
    """The next branch: as the user asked, as the researcher chose, or by the fallback rule."""
    researcher = researcher_for(state, worker)
    assert researcher is not None
    ended = state.branch(worker).ended if worker.branch else None
    cause: ev.Trigger = ended.trigger if ended else "start"
    opened = partial(
        ev.BranchOpened, worker=worker.name, branch=len(state.branches) + 1, researcher=researcher.name
    )
    if rewind := worker.next_branch.rewind:
        return opened(trigger="user", anchor=sound_anchor(state, rewind), action="continue", chosen_by="user")
    if cause in ("start", "handover"):
        floor = state.floor
        if floor and state.traits[floor.researcher].starting_point:
            return opened(trigger=cause, anchor=floor.anchor, action="continue", chosen_by="rule")
        return opened(trigger=cause, anchor=state.start, action="redirect", chosen_by="rule")
    choice = worker.next_branch.choice
    if choice and (anchor := _sound_choice(state, worker, choice)):
        second_parent = _second_parent(state, choice, anchor)
        action: Literal["continue", "redirect"] = "redirect" if choice.action == "redirect" else "continue"
        return opened(
            trigger=cause,
            anchor=anchor,
            current=anchor.seq == state.seq and not lines.is_stalled(state, worker),
            action="combine" if second_parent else action,
            second_parent=second_parent,
            chosen_by="model" if researcher.metered else "rule",
            bottleneck=choice.bottleneck,
            plan=choice.plan,
        )
    if cause == "timebox" and state.best is None:
        # Slow work towards a first result is not thrown away for want of an answer.
        here = anchor_of(state, worker)
        return opened(trigger=cause, anchor=here, current=True, action="continue", chosen_by="rule")
    by_rule = partial(opened, trigger=cause, chosen_by="rule")
    if way := lines.way_out(state, worker):
        if way.stage and way.second_parent:
            return by_rule(anchor=way.stage.anchor, action="combine", second_parent=way.second_parent.number)
        return by_rule(anchor=state.start, action="redirect")
    stage, action = _fallback(state, worker)
    return by_rule(anchor=stage.anchor if stage else state.start, action=action)


def choose_at_finish(state: RunState, worker: Worker, finish: Finish) -> None:
    """Take the choice that came with `finish`. Where it cannot be followed, the researcher is asked."""
    if not (finish.action or finish.anchor or finish.plan or finish.combine_with):
        return
    choice = ChooseAnchor(
        anchor=finish.anchor or "current",
        action=finish.action or ("combine" if finish.combine_with else "continue"),
        bottleneck="",
        plan=finish.plan or "",
        combine_with=finish.combine_with,
    )
    anchor = _sound_choice(state, worker, choice)
    if choice.action == "stop":
        possible = not lacking(state)
    elif choice.action == "combine":
        possible = anchor is not None and _second_parent(state, choice, anchor) is not None
    else:
        possible = anchor is not None
    if possible:
        worker.next_branch.choice = choice
        worker.next_branch.asked = True


def _sound_choice(state: RunState, worker: Worker, choice: ChooseAnchor) -> ev.Anchor | None:
    anchor = None if choice.action == "stop" else _chosen_anchor(state, worker, choice)
    if anchor is None or anchor.stage in state.withdrawn:
        return None
    stays = lines.stays(state, worker, anchor.stage, choice.action, _second_parent(state, choice, anchor))
    return None if stays and lines.way_out(state, worker) else anchor


def _second_parent(state: RunState, choice: ChooseAnchor, anchor: ev.Anchor) -> int | None:
    """The stage to combine with the anchor's, if the choice names another that stands."""
    if choice.action != "combine" or anchor.stage is None:
        return None
    ref = str(choice.combine_with).strip()
    try:
        stage = stage_at(state, f"stage:{ref}" if ref.isdigit() else ref)
    except EventflowError:
        return None
    if stage is None or stage.number == anchor.stage or stage.number in state.withdrawn:
        return None
    return stage.number


def _chosen_anchor(state: RunState, worker: Worker, choice: ChooseAnchor) -> ev.Anchor | None:
    if choice.anchor.strip().lower() in ("current", "last"):
        return anchor_of(state, worker)
    try:
        kind, _ = parse_ref(choice.anchor)
        stage = stage_at(state, choice.anchor)
    except EventflowError:
        return None
    if stage:
        return stage.anchor
    return state.start if kind == "start" else worker.next_branch.located


def _fallback(state: RunState, worker: Worker) -> tuple[Stage | None, Literal["continue", "redirect"]]:
    """Draft afresh while the run is young, then improve the best work that no other worker is on."""
    researcher = state.branch(worker).opened.researcher
    own = [branch for branch in state.branches if branch.opened.researcher == researcher]
    early = share_spent(state) < lines.EARLY
    drafts = sum(branch.opened.anchor.stage is None and not branch.opened.current for branch in own)
    if state.best is None or drafts < lines.drafts_wanted(state):
        return None, "redirect"
    heads = state.ranked([stage for branch in state.branches if (stage := state.stage(branch.best))])
    taken = {other.stage for other in state.workers.values() if other is not worker}
    free = [stage for stage in heads if stage.number not in taken]
    if not free:
        return (None if early else heads[0]), "redirect"
    barren = [branch.opened.anchor.stage for branch in own if branch.ended and branch.best is None]
    stage = free[0]
    if early:  # A stage that has twice led nowhere makes way for the next best.
        stage = next((one for one in free if barren.count(one.number) < 2), stage)
    return stage, "redirect" if barren.count(stage.number) % 2 else "continue"
