"""When a researcher is next asked, and what is done about a model service that fails."""

from eventflow.core import events as ev
from eventflow.core.budget import spent_on_calls, time_left_ms
from eventflow.core.memory import limit_chars, plan_fold, window_tokens
from eventflow.core.state import ModelMemory, RunState, Worker
from eventflow.core.units import clip

_SHORTEST_PATIENCE_MS = 1_800_000
_LONGEST_PATIENCE_MS = 7_200_000
_WRONG_ADDRESS_PATIENCE_MS = 5_000
_FIRST_MINUTE_MS = 60_000
_EMPTY_ATTEMPTS = 6
_UNEXPLAINED_ATTEMPTS = 4  # The prompt twice as it is, and after each of two folds.
_FILTERED_ATTEMPTS = 3
_OVERFLOW_ATTEMPTS = 40


def model_for(state: RunState, role: str) -> str:
    chosen = state.setup.team.roles.get(role)
    return state.options.role_models.get(role) or (chosen and chosen.model) or state.options.model


def next_turn(state: RunState, worker: Worker, purpose: ev.Purpose) -> ev.Event | None:
    """None while the worker must wait: for a retry, for other workers' results, or for the run to end."""
    thread, researcher = worker.thread, state.branch(worker).opened.researcher
    if researcher != "model":
        if worker.spent_at == state.ended_trials():
            return None
        return ev.TurnRequested(worker=worker.name, purpose=purpose, role=researcher)
    if worker.fold_text is not None and worker.turn and worker.turn.fold:
        return _finish_fold(worker, worker.turn.fold)
    model = model_for(state, thread.role)
    limit = limit_chars(state, model)
    fold_limit = min(limit, thread.refused_chars * 4 // 5) if thread.refused_chars else limit
    fold = plan_fold(thread, fold_limit) if purpose == "act" else None
    if failure := worker.failure:
        hopeless = failure.unsent_chars is not None and purpose == "act" and thread.must_fold and not fold
        if failure.kind == "overflow" and (hopeless or worker.failed_attempts >= _OVERFLOW_ATTEMPTS):
            return ev.ResearchEnded(reason="context", detail=_too_large(state, failure, limit))
        # A pause would kill commands that may have trained for hours, so it waits for them.
        if (reason := _give_up(state, worker, failure)) and not state.commands:
            return ev.PauseRequested(reason=reason, detail=failure.message)
        if (reason and not failure.wait_ms) or state.clock_ms < failure.clock_ms + failure.wait_ms:
            return None
    if spent_on_calls(state):
        return None
    return ev.TurnRequested(
        worker=worker.name,
        purpose="fold" if fold else purpose,
        role=thread.role,
        model=model,
        limit_chars=fold_limit if fold else limit,
        fold=fold,
    )


def _finish_fold(worker: Worker, fold: ev.Fold) -> ev.Event:
    if worker.fold_text:
        text = clip(worker.fold_text, fold.limit_chars)
        return ev.MemoryFolded(worker=worker.name, fold=fold, by="model", text=text)
    return ev.TurnRequested(worker=worker.name, purpose="fold", role=worker.thread.role, fold=fold)


def _give_up(state: RunState, worker: Worker, failure: ev.ModelFailed) -> ev.PauseReason | None:
    if failure.kind == "quota":
        return "provider"
    if failure.kind == "transient":
        return None if _worth_waiting(state, worker, failure) else "provider"
    if worker.turn and worker.turn.purpose == "fold":
        return None  # A fold may fail for what is peculiar to it, such as offering no tools.
    if failure.kind == "empty" and worker.failed_attempts >= _EMPTY_ATTEMPTS:
        return "provider"
    if failure.kind == "filtered" and worker.failed_attempts >= _FILTERED_ATTEMPTS:
        return "refused"
    if failure.guessed and worker.thread.unexplained >= _UNEXPLAINED_ATTEMPTS:
        return "refused"
    return "refused" if failure.kind == "refused" else None


def _worth_waiting(state: RunState, worker: Worker, failure: ev.ModelFailed) -> bool:
    """Whether to sit out an outage or a rate limit. A pause keeps the budget, but needs a person."""
    failing_ms = failure.clock_ms - worker.failing_since_ms
    never_reached = not state.resources.calls and not failure.answered
    if never_reached and worker.failing_since_ms < _FIRST_MINUTE_MS:
        # Its address is more likely wrong than down.
        return failing_ms + failure.wait_ms <= _WRONG_ADDRESS_PATIENCE_MS or worker.failed_attempts <= 2
    time_ms = state.options.time_ms or 0
    patience_ms = min(max(time_ms // 20, _SHORTEST_PATIENCE_MS), _LONGEST_PATIENCE_MS)
    if failing_ms > patience_ms:
        return False
    left_ms = time_left_ms(state)
    if left_ms is None or not failure.asked_to_wait:
        return failure.wait_ms <= patience_ms
    wait_left_ms = failure.clock_ms + failure.wait_ms - state.clock_ms
    if wait_left_ms >= left_ms:
        return left_ms <= time_ms // 5  # Near the end, the final answer is worth more than the time left.
    return failure.wait_ms <= patience_ms or wait_left_ms <= left_ms // 2


def _too_large(state: RunState, failure: ev.ModelFailed, limit: int) -> str:
    rate = state.models.get(failure.model, ModelMemory()).chars_per_token
    needed, window = round((failure.unsent_chars or limit) / rate), window_tokens(state, failure.model)
    room = (
        f"a window of {window} tokens, reply included" if window else f"room for {round(limit / rate)} tokens"
    )
    return (
        f"The task and guidance alone take about {needed} tokens, and {failure.model} has {room}. "
        "Resume with a model that has a larger window, or start anew with a shorter task."
    )
