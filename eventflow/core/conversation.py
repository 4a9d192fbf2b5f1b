"""What a role has said and heard, as the seqs of those events and an estimate of their size in a prompt."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import msgspec

from eventflow.core import events as ev
from eventflow.core import lines
from eventflow.core.actions import ToolCall
from eventflow.core.convergence import challenge_anew
from eventflow.core.values import Value

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

NOTE_CHARS = 250  # An estimate of the wording around whatever a message quotes.

ThreadState = Literal["in_call", "calls_queued", "between_turns"]


class Exchange(msgspec.Struct, kw_only=True):
    """A reply with its answers, or a note. It is compacted whole, so that no call loses its answer."""

    seqs: list[int]
    chars: int


class Summary(Value, frozen=True, kw_only=True):
    seq: int
    first_seq: int
    last_seq: int
    tier: int  # 1 for a summary of exchanges, and one more for each summary of summaries.
    chars: int


class OpenCall(msgspec.Struct, kw_only=True):
    """A tool call that is not yet answered."""

    call: ToolCall
    results: list[int] = []  # The events that its answer will tell of.
    chars: int = 0
    started: bool = False
    command_seq: int | None = None  # The command that it waits for.
    failed: bool = False
    interrupted: bool = False
    refusal: ev.Refusal | None = None  # Set when the worker gave up waiting.
    output_hash: int = 0  # To notice the same call with the same result.


class Thread(msgspec.Struct, kw_only=True):
    """One role's conversation."""

    role: str
    assignment: str = ""
    report: str | None = None  # A specialist's last word.
    briefed_seq: int  # The opening of its prompts is renewed only when this changes.
    fixed_chars: int = 0  # The part of its prompt that no compaction can shrink.
    summaries: list[Summary] = []
    exchanges: list[Exchange] = []
    notes: list[Exchange] = []  # They wait for the next turn: nothing may come between a call and its answer.

    # The tool calls of the latest reply.
    queue: list[ToolCall] = []
    call: OpenCall | None = None
    failed_call: bool = False
    skip: bool = False  # The rest of the queue is not run.

    must_compact: bool = False
    unexplained: int = 0  # Refusals in a row that might be overflows.
    refused_chars: int | None = None  # The size of such a prompt, until the next compaction.

    @property
    def state(self) -> ThreadState:
        if self.call:
            return "in_call"
        return "calls_queued" if self.queue else "between_turns"


def open_call(worker: Worker) -> OpenCall:
    call = worker.thread.call
    assert call is not None
    return call


def note(state: RunState, worker: Worker, chars: int = 0) -> None:
    """Have the role at work hear of the current event at its next turn."""
    if worker.threads and state.role(worker):
        worker.thread.notes.append(Exchange(seqs=[state.seq], chars=chars + NOTE_CHARS))


def add_result(state: RunState, worker: Worker, chars: int = 0) -> None:
    """The current event is part of the open call's answer, or a note if no call is open."""
    if call := worker.thread.call:
        call.results.append(state.seq)
        call.chars += chars
    else:
        note(state, worker, chars)


def on_steered(state: RunState, event: ev.Steered) -> None:
    """The user's word gets a fair try before the search counts as stalled or spent."""
    state.steering.append(event.text)
    state.barren_branches = 0
    challenge_anew(state)
    for worker in state.workers.values():
        lines.count_anew(state, worker)
        for thread in worker.threads:
            if thread.fixed_chars:  # Otherwise its first prompt is still to be made, and will hold the text.
                thread.notes.append(Exchange(seqs=[state.seq], chars=len(event.text) + NOTE_CHARS))


def resume_conversation(state: RunState, worker: Worker) -> None:
    """Prompts are built anew, as the options and the team may have changed."""
    lines.count_anew(state, worker)
    for thread in worker.threads:
        thread.briefed_seq = state.seq
        thread.unexplained = 0
    if worker.threads:
        worker.threads[0].role = state.setup.team.lead
        if worker.thread.exchanges:
            note(state, worker)
