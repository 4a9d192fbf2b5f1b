"""The failure that explains why a run has no floor, no result or a poor end."""

from itertools import islice
from typing import NamedTuple

from eventflow.audit.status import RunCondition
from eventflow.core import events as ev
from eventflow.core.state import RunState
from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.passages import CAN_FAIL, Passage, is_failure, on_its_own
from eventflow.ui.transcript import Transcript

_EVENTS_SEARCHED = 400
# The kinds of failure that stand behind a cause. Any kind may stand behind the others.
_EVIDENCE: dict[ev.Cause | None, tuple[type[ev.Event], ...]] = {
    "service": (ev.ModelFailed,),
    "invalid_calls": (ev.ToolAnswered,),
    "failing_commands": (ev.CommandFinished,),
    "memory": (ev.CommandFinished,),
    "invalid_results": (ev.Evaluated, ev.Measured),
}


class Trouble(NamedTuple):
    title: str
    seq: int
    passages: list[Passage]


def needs_attention(state: RunState, now: RunCondition) -> bool:
    """Whether the next command matters more than the result."""
    if now == "ended":
        return state.best is None or bool(state.ending and state.ending.cause)
    return now != "running"


def troubles(index: HistoryIndex, state: RunState) -> list[Trouble]:
    floor = _failed_floor(index, state)
    cause = state.ending.cause if state.ending else None
    latest = None
    if cause in _EVIDENCE or (state.best is None and cause != "floor"):
        latest = _latest_failure(index, state, _EVIDENCE.get(cause, CAN_FAIL))
    if floor and latest and latest.passages[-1] in floor.passages:
        latest = None
    return [one for one in (floor, latest) if one]


def _failed_floor(index: HistoryIndex, state: RunState) -> Trouble | None:
    """A model may go on without a floor, so this shows beside a result too."""
    if state.floor:
        return None
    for branch in reversed(state.branches):
        researcher = state.traits[branch.opened.researcher]
        if not researcher.sets_floor:
            continue
        transcript = Transcript(index.history, state, branch.opened.branch)
        for item in (item for step in transcript for item in step.items if item.title and item.failed):
            what = "The untouched code" if state.task.measures_code else "The baseline"
            shown = [one for one in item.passages if one.kind in ("code", "output") or one.failed]
            return Trouble(f"{what} failed, so the run has no floor", item.seq, shown)
    return None


def _latest_failure(
    index: HistoryIndex, state: RunState, kinds: tuple[type[ev.Event], ...]
) -> Trouble | None:
    for seq, event in islice(index.latest(state.seq + 1, kinds), _EVENTS_SEARCHED):
        if is_failure(event):
            return Trouble("The latest failure", seq, on_its_own(index.history, event))
    return None
