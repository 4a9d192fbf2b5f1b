"""A turn: the researcher is asked to act, to choose an anchor or to summarize, and it answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from eventflow.core import events as ev
from eventflow.core import lines, model_failures, trials
from eventflow.core.actions import ChooseAnchor, ToolCall
from eventflow.core.budget import charge_call, spent_on_calls
from eventflow.core.compaction import limit_chars, plan_compaction
from eventflow.core.conversation import NOTE_CHARS, Exchange
from eventflow.core.options import NO_MODEL
from eventflow.core.units import clip

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

_IDLE_CAUSES: dict[str, ev.Cause] = {
    "done": "no_tool_calls",
    "cut": "cut_replies",
    "filtered": "filtered_replies",
}


class Turn(msgspec.Struct, kw_only=True):
    request: ev.TurnRequested
    seq: int
    summary: str | None = None  # A model's answer to a compaction, until it is used. Empty if it gave none.


def model_for(state: RunState, role: str) -> str:
    chosen = state.setup.team.roles.get(role)
    model = state.options.role_models.get(role) or (chosen and chosen.model) or state.options.model
    # A researcher that is given no model picks its own, and its calls go by its name.
    return state.researcher.name if model == NO_MODEL else model


def next_turn(state: RunState, worker: Worker, purpose: ev.Purpose) -> ev.Event | None:
    """None while the worker must wait: for a retry, for other workers' results, or for the run to end."""
    researcher = state.researcher_at(worker)
    if not researcher.converses:
        if trials.out_of_ideas(state, worker):
            return None
        return ev.TurnRequested(worker=worker.name, purpose=purpose, role=researcher.name)
    turn = worker.turn
    if turn and turn.summary is not None and turn.request.compaction:
        return _finish_compaction(worker, turn.request.compaction, turn.summary)
    return _next_model_turn(state, worker, purpose)


def _next_model_turn(state: RunState, worker: Worker, purpose: ev.Purpose) -> ev.Event | None:
    thread = worker.thread
    model = model_for(state, thread.role)
    limit = limit_chars(state, model)
    tighter_limit = min(limit, thread.refused_chars * 4 // 5) if thread.refused_chars else limit
    compaction = plan_compaction(thread, tighter_limit) if purpose == "act" else None
    if outage := worker.outage:
        nothing_to_compact = purpose == "act" and thread.must_compact and not compaction
        if model_failures.never_fits(outage, nothing_to_compact=nothing_to_compact):
            return model_failures.too_large(state, outage.failure, limit)
        reason = model_failures.reason_to_pause(state, worker, outage)
        # A pause would kill commands that may have trained for hours, so it waits for them.
        if reason and not state.commands:
            return ev.PauseRequested(reason=reason, detail=outage.failure.message)
        if reason and not outage.failure.wait_ms:
            return None  # Retries with no back-off would spin until those commands end.
        if state.clock_ms < outage.retry_at_ms:
            return None
    if spent_on_calls(state):
        return None
    if compaction and state.resources.calls + 1 == state.options.max_calls:
        return _compact_by_rule(worker, compaction)  # The last call is better spent on research.
    return ev.TurnRequested(
        worker=worker.name,
        purpose="fold" if compaction else purpose,
        role=thread.role,
        model=model,
        limit_chars=tighter_limit if compaction else limit,
        compaction=compaction,
    )


def _finish_compaction(worker: Worker, compaction: ev.Compaction, summary: str) -> ev.Event:
    if summary:
        text = clip(summary, compaction.limit_chars)
        return ev.PromptCompacted(worker=worker.name, compaction=compaction, by="model", text=text)
    return _compact_by_rule(worker, compaction)


def _compact_by_rule(worker: Worker, compaction: ev.Compaction) -> ev.Event:
    """A turn with no model is answered by a rule."""
    return ev.TurnRequested(
        worker=worker.name, purpose="fold", role=worker.thread.role, compaction=compaction
    )


def drop_turn(worker: Worker) -> ev.Event:
    """A prompt that was sent is charged at its estimate, as its reply will never be seen."""
    assert worker.turn is not None
    request = worker.turn.request
    if request.model and isinstance(worker.request, ev.PromptSent):
        return ev.ModelFailed(
            worker=worker.name,
            role=request.role,
            model=request.model,
            kind="interrupted",
            spend=worker.request.estimate,
        )
    return ev.WorkInterrupted(worker=worker.name)


def on_turn_requested(state: RunState, event: ev.TurnRequested) -> None:
    worker = state.worker_of(event)
    thread = worker.thread
    assert thread.state == "between_turns"
    # If the rule's turn is interrupted, it is still the rule that must summarize.
    summary = worker.turn.summary if worker.turn else None
    worker.turn = Turn(request=event, seq=state.seq, summary=summary)
    if thread.notes and not event.compaction:
        thread.exchanges += thread.notes
        thread.notes = []


def on_prompt_sent(state: RunState, event: ev.PromptSent) -> None:
    worker = state.worker_of(event)
    if worker.turn and worker.turn.request.purpose == "act":
        worker.thread.fixed_chars = event.fixed_chars


def on_model_replied(state: RunState, event: ev.ModelReplied) -> None:
    worker = state.worker_of(event)
    assert worker.turn is not None
    charge_call(state, worker, event.spend)
    worker.outage = None
    _learn_token_rate(state, worker, event)
    if event.purpose == "fold":
        worker.turn.summary = event.text.strip()
        return
    _take_calls(worker, event.calls)
    worker.next_branch.located = event.located
    thread = worker.thread
    thread.unexplained = 0
    if event.purpose != "act":
        return
    thread.must_compact = False
    thread.refused_chars = None
    state.setbacks.turns += 1
    lines.count_call(state, worker)
    if event.calls:
        thread.exchanges.append(Exchange(seqs=[state.seq], chars=event.chars))
        worker.streaks.idle_replies = 0
    else:
        thread.exchanges.append(Exchange(seqs=[state.seq], chars=event.chars + NOTE_CHARS))
        worker.streaks.idle_replies += 1
        state.setbacks.add(_IDLE_CAUSES[event.finish], event.text)


def _learn_token_rate(state: RunState, worker: Worker, reply: ev.ModelReplied) -> None:
    if isinstance(worker.request, ev.PromptSent) and reply.spend.input_tokens and not reply.spend.estimated:
        # A service that silently cuts prompts reports too few tokens, hence the upper bound.
        measured = worker.request.chars / reply.spend.input_tokens
        facts = state.models.setdefault(reply.model, model_failures.ModelFacts())
        facts.chars_per_token = min(max(measured, 1.0), 4.0)


def on_step_proposed(state: RunState, event: ev.StepProposed) -> None:
    worker = state.worker_of(event)
    assert worker.turn is not None
    _take_calls(worker, event.calls)
    trials.take_proposal(state, worker, event, acting=worker.turn.request.purpose == "act")


def _take_calls(worker: Worker, calls: tuple[ToolCall, ...]) -> None:
    if worker.turn and worker.turn.request.purpose == "anchor":
        choices = [call.action for call in calls if isinstance(call.action, ChooseAnchor)]
        worker.next_branch.asked = True
        worker.next_branch.choice = choices[0] if choices else None
    else:
        worker.thread.queue = list(calls)
        worker.thread.skip = False
        worker.thread.failed_call = False
