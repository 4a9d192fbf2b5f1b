"""What came of each branch, and what each stage took and won."""

from collections import defaultdict
from typing import Literal, NamedTuple

from eventflow.core.branches import Branch
from eventflow.core.stages import Stage
from eventflow.core.state import RunState
from eventflow.core.units import format_within
from eventflow.core.values import gain
from eventflow.ui.history_index import GateRecord

Standing = Literal[
    "best", "led to the best", "in the blend", "dead end", "behind", "withdrawn", "no stage", "floor"
]
_LATEST_SHOWN = 7


class Direction(NamedTuple):
    branch: Branch
    standing: Standing
    outcome: str


class Progress(NamedTuple):
    """With the cost, these are the last columns of the view `stages`."""

    gain: float | None
    elapsed_ms: int
    behind: bool  # An earlier stage had a better score: it was accepted only for its own branch.

    @property
    def signed_gain(self) -> str:
        if self.gain is None:
            return ""
        text = f"{self.gain:+.3g}"
        return "\N{MINUS SIGN}" + text[1:] if self.gain < 0 else text


def directions(state: RunState) -> list[Direction]:
    on_path = _branches_on_path(state)
    return [_direction(state, branch, on_path) for branch in state.branches]


def direction_of(state: RunState, branch: Branch) -> Direction:
    return _direction(state, branch, _branches_on_path(state))


def notable(found: list[Direction]) -> list[Direction]:
    """The one with the best stage, and the latest."""
    return [one for one in found[:-_LATEST_SHOWN] if one.standing == "best"] + found[-_LATEST_SHOWN:]


def intent(state: RunState, branch: Branch) -> str:
    """Its plan. A first branch has none, as no one chose it."""
    opened = branch.opened
    if opened.plan:
        return opened.plan
    if state.traits[opened.researcher].sets_floor:
        return "Set the floor: the score that can be had without a model."
    return "Start on the task." if opened.trigger in ("start", "handover") else "No plan was given."


def attempts(verdicts: list[GateRecord]) -> defaultdict[int, list[GateRecord]]:
    by_branch = defaultdict(list)
    for record in verdicts:
        by_branch[record.gate.branch].append(record)
    return by_branch


def _branches_on_path(state: RunState) -> set[int]:
    """Through both parents of a combination."""
    ancestors = {state.best_number}
    for stage in reversed(state.stages):
        if stage.number in ancestors:
            ancestors |= {stage.parent, stage.second_parent}
    return {stage.branch for stage in state.stages if stage.number in ancestors}


def _direction(state: RunState, branch: Branch, on_path: set[int]) -> Direction:
    number = branch.opened.branch
    own = state.stage(branch.best)
    best = state.best
    if own is None:
        over = branch.ended or state.status == "ended"
        return Direction(branch, "no stage", "It made no stage." if over else "It has made no stage so far.")
    if best and best.branch == number:
        standing: Standing = "floor" if best == state.floor_to_beat else "best"
        return Direction(
            branch, standing, f"It made the best stage, {best.number}, which scores {_score(best)}."
        )
    scores = f"Its last stage, {own.number}, scores {_score(own)}"
    if own == state.floor_to_beat:
        return Direction(
            branch, "floor", f"It set the floor, stage {own.number}, which scores {_score(own)}."
        )
    if best and number in on_path:
        return Direction(branch, "led to the best", f"{scores}. The best stage is built on its work.")
    blended = [state.stage(member.stage) for member, _ in state.answer.members] if state.answer else []
    if any(stage and stage.branch == number for stage in blended):
        return Direction(branch, "in the blend", f"{scores}. Its work is part of the final blend.")
    if best is None or own.number in state.withdrawn:
        return Direction(branch, "withdrawn", f"{scores}, and was withdrawn.")
    outcome = f"{scores}, against {_score(best)} for the best stage, which does not descend from it."
    return Direction(branch, "dead end" if branch.ended else "behind", outcome)


def _score(stage: Stage) -> str:
    return format_within(stage.score, stage.std_error)


def progress(state: RunState) -> dict[int, Progress]:
    """By stage. Its time runs from its worker's previous stage, or else from that worker's first branch."""
    since_ms = {branch.opened.worker: branch.opened.clock_ms for branch in reversed(state.branches)}
    direction = state.task.direction
    leader: Stage | None = None
    found = {}
    for stage in state.stages:
        parent = state.stage(stage.parent)
        found[stage.number] = Progress(
            gain=gain(direction, stage.score, parent.score) if parent else None,
            elapsed_ms=stage.clock_ms - since_ms[stage.worker],
            behind=leader is not None and gain(direction, stage.score, leader.score) < 0,
        )
        since_ms[stage.worker] = stage.clock_ms
        if stage.number not in state.withdrawn and state.beats(stage.score, leader):
            leader = stage
    return found
