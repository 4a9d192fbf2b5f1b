"""What is learned from a model call that fails, how long it is retried, and when the run gives up."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from eventflow.core import events as ev
from eventflow.core.budget import charge_call, time_left_ms
from eventflow.core.conversation import note

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

_SHORTEST_PATIENCE_MS = 1_800_000
_LONGEST_PATIENCE_MS = 7_200_000
_WRONG_ADDRESS_PATIENCE_MS = 5_000
_FIRST_MINUTE_MS = 60_000
_EMPTY_ATTEMPTS = 6
_UNEXPLAINED_ATTEMPTS = 4  # The prompt twice as it is, and after each of two compactions.
_FILTERED_ATTEMPTS = 3
_OVERFLOW_ATTEMPTS = 40


class ModelFacts(msgspec.Struct, kw_only=True):
    """What the run has learned of a model's service."""

    chars_per_token: float = 3.5
    window_tokens: int | None = None
    cap_chars: int | None = None  # Below the size of a prompt that overflowed.
    quirks: list[str] = []


class Outage(msgspec.Struct, kw_only=True):
    """A worker's failed calls since its last reply."""

    failure: ev.ModelFailed  # The latest.
    since_ms: int
    attempts: int = 1

    @property
    def retry_at_ms(self) -> int:
        return self.failure.clock_ms + self.failure.wait_ms


def facts_of(state: RunState, model: str) -> ModelFacts:
    return state.models.get(model) or ModelFacts()


def window_tokens(state: RunState, model: str) -> int | None:
    learned = facts_of(state, model).window_tokens
    stated = state.options.context or state.setup.windows.get(model)
    return min((tokens for tokens in (learned, stated) if tokens), default=None)


def never_fits(outage: Outage, *, nothing_to_compact: bool) -> bool:
    """Whether the prompt is too large for good."""
    if outage.failure.kind != "overflow":
        return False
    unsent = outage.failure.unsent_chars is not None
    return (unsent and nothing_to_compact) or outage.attempts >= _OVERFLOW_ATTEMPTS


def too_large(state: RunState, failure: ev.ModelFailed, limit_chars: int) -> ev.ResearchEnded:
    rate = facts_of(state, failure.model).chars_per_token
    needed = round((failure.unsent_chars or limit_chars) / rate)
    if window := window_tokens(state, failure.model):
        room = f"a window of {window} tokens, reply included"
    else:
        room = f"room for {round(limit_chars / rate)} tokens"
    detail = (
        f"The task and guidance alone take about {needed} tokens, and {failure.model} has {room}. "
        "Resume with a model that has a larger window, or start anew with a shorter task."
    )
    return ev.ResearchEnded(reason="context", detail=detail)


def reason_to_pause(state: RunState, worker: Worker, outage: Outage) -> ev.PauseReason | None:
    failure = outage.failure
    if failure.kind == "quota":
        return "provider"
    if failure.kind == "usage_limit":
        return None if _resets_in_time(state, outage) else "provider"
    if failure.kind == "transient":
        return None if _worth_waiting(state, outage) else "provider"
    if worker.turn and worker.turn.request.compaction:
        return None  # A compaction may fail for what is peculiar to it, such as offering no tools.
    if failure.kind == "empty" and outage.attempts >= _EMPTY_ATTEMPTS:
        return "provider"
    if failure.kind == "filtered" and outage.attempts >= _FILTERED_ATTEMPTS:
        return "refused"
    if failure.guessed and worker.thread.unexplained >= _UNEXPLAINED_ATTEMPTS:
        return "refused"
    return "refused" if failure.kind == "refused" else None


def _resets_in_time(state: RunState, outage: Outage) -> bool:
    """A plan's limit is sat out however long that takes, unless the run's time would be over by then."""
    left_ms = time_left_ms(state)
    if left_ms is None or outage.retry_at_ms - state.clock_ms < left_ms:
        return True
    return _near_the_end(state, left_ms)


def _near_the_end(state: RunState, left_ms: int) -> bool:
    """Whether the final answer is worth more than the time that a pause would keep."""
    return left_ms <= (state.options.time_ms or 0) // 5


def _worth_waiting(state: RunState, outage: Outage) -> bool:
    """Whether to sit out an outage or a rate limit. A pause keeps the budget, but needs a person."""
    failure = outage.failure
    failing_ms = failure.clock_ms - outage.since_ms
    never_reached = not state.resources.calls and not failure.answered
    if never_reached and outage.since_ms < _FIRST_MINUTE_MS:
        # Its address is more likely wrong than down.
        return failing_ms + failure.wait_ms <= _WRONG_ADDRESS_PATIENCE_MS or outage.attempts <= 2
    time_ms = state.options.time_ms or 0
    patience_ms = min(max(time_ms // 20, _SHORTEST_PATIENCE_MS), _LONGEST_PATIENCE_MS)
    if failing_ms > patience_ms:
        return False
    left_ms = time_left_ms(state)
    if left_ms is None or not failure.asked_to_wait:
        return failure.wait_ms <= patience_ms
    wait_left_ms = outage.retry_at_ms - state.clock_ms
    if wait_left_ms >= left_ms:
        return _near_the_end(state, left_ms)
    return failure.wait_ms <= patience_ms or wait_left_ms <= left_ms // 2


def on_model_failed(state: RunState, event: ev.ModelFailed) -> None:
    worker = state.worker_of(event)
    if event.spend:
        charge_call(state, worker, event.spend)
    facts = state.models.setdefault(event.model, ModelFacts())
    if event.quirk:
        facts.quirks.append(event.quirk)
    if event.kind == "overflow" and not event.guessed and isinstance(worker.request, ev.PromptSent):
        facts.window_tokens = event.window_tokens or facts.window_tokens
        facts.cap_chars = worker.request.chars * 4 // 5
    if event.kind in ("adjusted", "interrupted"):
        return
    # The wait for a usage limit says nothing of the service's health, so what follows it is a new outage.
    if worker.outage and worker.outage.failure.kind != "usage_limit":
        worker.outage.failure = event
        worker.outage.attempts += 1
    else:
        worker.outage = Outage(failure=event, since_ms=state.clock_ms)
    _prepare_next_attempt(state, worker, worker.outage)


def _prepare_next_attempt(state: RunState, worker: Worker, outage: Outage) -> None:
    assert worker.turn is not None
    failure = outage.failure
    if worker.turn.request.compaction:
        worker.turn.summary = ""
    elif failure.guessed:
        _guess_overflow(worker)
    elif worker.turn.request.purpose == "anchor":
        # A question that cannot be put is left to the rule.
        worker.next_branch.asked = failure.kind == "filtered" or failure.unsent_chars is not None
    elif failure.kind == "overflow":
        worker.thread.must_compact = True
    elif failure.kind == "filtered":
        worker.thread.must_compact = True
        note(state, worker)
    elif failure.kind == "empty" and outage.attempts == 1:
        note(state, worker)


def _guess_overflow(worker: Worker) -> None:
    """The same prompt is tried once more, as the refusal may have been a passing one. Then it is shortened.

    The guess is forgotten after that compaction, so a wrong one costs no later prompt its room.
    """
    assert worker.turn is not None and isinstance(worker.request, ev.PromptSent)
    thread = worker.thread
    thread.unexplained += 1
    if thread.unexplained == 1:
        return
    if worker.turn.request.purpose == "anchor":
        worker.next_branch.asked = True
    else:
        thread.must_compact = True
        thread.refused_chars = worker.request.chars
