"""A branch as a conversation: step by step, what the researcher was told, thought, ran and got back."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field

from eventflow.core import events as ev
from eventflow.core.actions import Action, ChooseAnchor
from eventflow.core.branches import Branch
from eventflow.core.errors import EventflowError
from eventflow.core.state import RunState
from eventflow.core.units import format_duration
from eventflow.core.values import Spend
from eventflow.store.history import History
from eventflow.ui.passages import Passage, of_call, of_event, of_prompt, on_its_own
from eventflow.ui.phrases import call_cost

_PURPOSES = {"act": "", "anchor": "choosing where to go on", "fold": "summarizing earlier steps"}


@dataclass
class Item:
    """A tool call with what came of it or, with no title, something said or noted between calls."""

    seq: int
    title: str
    passages: list[Passage]

    @property
    def failed(self) -> bool:
        return any(passage.failed for passage in self.passages)


@dataclass
class Step:
    """One turn of a researcher, and all that its worker did until the next."""

    number: int
    seq: int
    clock_ms: int = 0
    role: str = ""
    purpose: str = ""  # In words; empty for an ordinary step.
    spend: Spend | None = None
    items: list[Item] = field(default_factory=list)

    @property
    def facts(self) -> str:
        cost = call_cost(self.spend) if self.spend else ""
        return " · ".join(filter(None, [format_duration(self.clock_ms), self.role, self.purpose, cost]))


class Transcript:
    """Steps are read from the log as they are asked for, as a branch may have thousands."""

    def __init__(self, history: History, state: RunState, number: int) -> None:
        if not 1 <= number <= len(state.branches):
            known = f"its branches are 1 to {len(state.branches)}" if state.branches else "it has none yet"
            raise EventflowError(f"The run has no branch {number}: {known}.")
        self._history = history
        self.branch: Branch = state.branches[number - 1]
        self._worker = self.branch.opened.worker
        self._researcher = state.traits[self.branch.opened.researcher]
        openings = "SELECT seq FROM events WHERE type = 'branch_opened' AND worker = ? AND seq <= ?"
        ((self._first,),) = history.db.query(
            f"{openings} AND payload ->> '$.branch' = ?", (self._worker, state.seq, number)
        )
        later = history.db.query(
            f"{openings} AND seq > ? ORDER BY seq LIMIT 1", (self._worker, state.seq, self._first)
        )
        self._last = later[0][0] - 1 if later else state.seq
        self.is_latest = not later  # Of its worker.
        turns = history.db.query(
            "SELECT seq FROM events WHERE type = 'turn_requested' AND worker = ? AND seq BETWEEN ? AND ? "
            "ORDER BY seq",
            (self._worker, self._first, self._last),
        )
        # What happens before the first turn belongs to the first step.
        self._starts = [self._first, *(seq for (seq,) in turns[1:])]

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Step]:
        return map(self.step, range(1, len(self) + 1))

    def number_at(self, seq: int) -> int:
        """The step that an event belongs to."""
        return max(bisect_right(self._starts, seq), 1)

    def step(self, number: int) -> Step:
        first = self._starts[number - 1]
        last = self._starts[number] - 1 if number < len(self) else self._last
        rows = self._history.db.query(
            "SELECT seq, payload FROM events WHERE seq BETWEEN ? AND ? AND coalesce(worker, ?) = ? "
            "AND +type != 'heartbeat' ORDER BY seq",
            (first, last, self._worker, self._worker),
        )
        step = Step(number, first, role=self._researcher.name)
        call: Item | None = None  # The one that is not yet answered.
        command_seq = None  # Its command.
        for seq, payload in rows:
            event = ev.decode(payload)
            self._note_facts(step, event)
            match event:
                case ev.ToolCalled():
                    call = Item(seq, *of_call(self._action(seq, event)))
                    step.items.append(call)
                case ev.CommandRequested():
                    command_seq = None if event.background else seq
                    if call and event.background:
                        call.passages.append(Passage("note", f"started as job {seq}"))
                case ev.CommandFinished() if event.command_seq != command_seq:
                    title = f"job {event.command_seq} has ended"
                    step.items.append(Item(seq, title, on_its_own(self._history, event)))
                case ev.Measured() if event.worker is None:
                    pass  # The claim's measurements belong to no branch.
                case _ if call and event.worker:
                    call.passages += of_event(self._history, event)
                case _:
                    step.items += self._between_calls(seq, event)
            if isinstance(event, ev.ToolAnswered):
                call = None
        return step

    def _note_facts(self, step: Step, event: ev.Event) -> None:
        if isinstance(event, ev.BranchOpened | ev.TurnRequested):
            step.clock_ms = event.clock_ms
        if isinstance(event, ev.TurnRequested):
            step.purpose = _PURPOSES[event.purpose]
            if self._researcher.converses:
                step.role = event.role
        if isinstance(event, ev.ModelReplied):
            step.spend = event.spend

    def _between_calls(self, seq: int, event: ev.Event) -> list[Item]:
        if isinstance(event, ev.EvaluationRequested):
            return [Item(seq, "", [Passage("note", "the work that was left unsubmitted is scored")])]
        if isinstance(event, ev.ModelReplied) and event.purpose == "fold":
            return []  # The compaction that follows holds the same words.
        if isinstance(event, ev.PromptSent):
            passages = of_prompt(self._history, event)
        else:
            passages = of_event(self._history, event)
        items = [Item(seq, "", passages)] if passages else []
        if isinstance(event, ev.ModelReplied) and event.purpose == "anchor":  # No tool carries a choice out.
            choices = [call.action for call in event.calls if isinstance(call.action, ChooseAnchor)]
            items += [Item(seq, *of_call(choice)) for choice in choices]
        return items

    def _action(self, seq: int, called: ev.ToolCalled) -> Action:
        """It is in the latest reply, or in an earlier one if a specialist has worked since."""
        ((payload,),) = self._history.db.query(
            "SELECT payload FROM events WHERE seq < ? AND worker = ? "
            "AND +type IN ('model_replied', 'step_proposed') "
            "AND EXISTS (SELECT 1 FROM json_each(payload, '$.calls') WHERE value ->> '$.id' = ?) "
            "ORDER BY seq DESC LIMIT 1",
            (seq, called.worker, called.call_id),
        )
        reply = ev.decode(payload)
        assert isinstance(reply, ev.ModelReplied | ev.StepProposed)
        return next(call.action for call in reply.calls if call.id == called.call_id)
