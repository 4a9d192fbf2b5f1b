"""What a worker's steps do to the state: turns, tool calls, commands, leases and snapshots."""

from zlib import crc32

from eventflow.core import events as ev
from eventflow.core.actions import Borrow, ChooseAnchor, EditFile, Finish, Job, Report, ToolCall, WriteFile
from eventflow.core.evolve_run import NOTE_CHARS, end_final_step, note, settle_claim, worker_of
from eventflow.core.setbacks import last_words
from eventflow.core.state import (
    Claim,
    Command,
    ModelMemory,
    OpenCall,
    RunState,
    Step,
    Summary,
    Thread,
    Worker,
)
from eventflow.core.trials import Trial
from eventflow.core.values import Spend

_IDLE_CAUSES: dict[str, ev.Cause] = {
    "done": "no_tool_calls",
    "cut": "cut_replies",
    "filtered": "filtered_replies",
}
_JOBS_REMEMBERED = 20
_EDITS_REMEMBERED = 12


def open_call(worker: Worker) -> OpenCall:
    call = worker.thread.call
    assert call is not None
    return call


def add_result(state: RunState, worker: Worker, chars: int = 0) -> None:
    """The current event is part of the open call's answer, or a note if no call is open."""
    if call := worker.thread.call:
        call.results.append(state.seq)
        call.chars += chars
    else:
        note(state, worker, chars)


def on_turn_requested(state: RunState, event: ev.TurnRequested) -> None:
    worker = worker_of(state, event)
    worker.turn, worker.turn_seq, thread = event, state.seq, worker.thread
    assert not thread.queue and thread.call is None
    if thread.notes and event.purpose != "fold":
        thread.steps += thread.notes
        thread.notes = []


def on_prompt_sent(state: RunState, event: ev.PromptSent) -> None:
    worker = worker_of(state, event)
    if worker.turn and worker.turn.purpose == "act":
        worker.thread.fixed_chars = event.fixed_chars


def _charge(state: RunState, worker: Worker, spend: Spend) -> None:
    state.resources.add_call(spend)
    worker.resources.add_call(spend)


def _model(state: RunState, name: str) -> ModelMemory:
    return state.models.get(name) or state.models.setdefault(name, ModelMemory())


def _take_calls(worker: Worker, calls: tuple[ToolCall, ...]) -> None:
    thread = worker.thread
    if worker.turn and worker.turn.purpose == "anchor":
        worker.asked = True
        worker.choice = next((call.action for call in calls if isinstance(call.action, ChooseAnchor)), None)
    else:
        thread.queue, thread.skip, thread.failed_call = list(calls), False, False


def on_model_replied(state: RunState, event: ev.ModelReplied) -> None:
    worker = worker_of(state, event)
    _charge(state, worker, event.spend)
    worker.failure, worker.failed_attempts = None, 0
    if isinstance(worker.request, ev.PromptSent) and event.spend.input_tokens and not event.spend.estimated:
        # A service that silently cuts prompts reports too few tokens, hence the upper bound.
        measured = worker.request.chars / event.spend.input_tokens
        _model(state, event.model).chars_per_token = min(max(measured, 1.0), 4.0)
    if event.purpose == "fold":
        worker.fold_text = event.text.strip()
        return
    _take_calls(worker, event.calls)
    worker.located = event.located
    worker.thread.unexplained = 0
    if event.purpose == "act":
        worker.thread.steps.append(Step(seqs=[state.seq], chars=event.chars + NOTE_CHARS * (not event.calls)))
        worker.idle_replies = 0 if event.calls else worker.idle_replies + 1
        worker.thread.must_fold = False
        worker.thread.refused_chars = None
        state.setbacks.steps += 1
        if not event.calls:
            state.setbacks.add(_IDLE_CAUSES[event.finish], event.text)


def on_model_failed(state: RunState, event: ev.ModelFailed) -> None:
    worker, model = worker_of(state, event), _model(state, event.model)
    assert worker.turn is not None
    if event.spend:
        _charge(state, worker, event.spend)
    if event.quirk:
        model.quirks.append(event.quirk)
    if event.kind == "overflow" and not event.guessed and isinstance(worker.request, ev.PromptSent):
        model.window_tokens = event.window_tokens or model.window_tokens
        model.cap_chars = worker.request.chars * 4 // 5
    if event.kind in ("adjusted", "interrupted"):
        return
    if worker.failure is None:
        worker.failing_since_ms = state.clock_ms
    worker.failure, worker.failed_attempts = event, worker.failed_attempts + 1
    if worker.turn.purpose == "fold":
        worker.fold_text = ""
    elif event.guessed:
        _guess_overflow(worker)
    elif worker.turn.purpose == "anchor":
        worker.asked = event.kind == "filtered" or event.unsent_chars is not None
    elif event.kind in ("overflow", "filtered"):
        worker.thread.must_fold = True
        if event.kind == "filtered":
            note(state, worker)
    elif event.kind == "empty" and worker.failed_attempts == 1:
        note(state, worker)


def _guess_overflow(worker: Worker) -> None:
    """The same prompt is tried once more, as the refusal may have been a passing one. Then it is shortened.

    Nothing is remembered of the guess beyond that fold, so a wrong one costs no later prompt its room.
    """
    assert worker.turn is not None and isinstance(worker.request, ev.PromptSent)
    thread = worker.thread
    thread.unexplained += 1
    if thread.unexplained > 1 and worker.turn.purpose == "anchor":
        worker.asked = True
    elif thread.unexplained > 1:
        thread.must_fold = True
        thread.refused_chars = worker.request.chars


def on_step_proposed(state: RunState, event: ev.StepProposed) -> None:
    worker = worker_of(state, event)
    _take_calls(worker, event.calls)
    acting = worker.turn is not None and worker.turn.purpose == "act"
    worker.spent_at = state.ended_trials() if acting and not event.calls else None
    if acting:
        state.short_of_time = event.short_of_time
    if event.idea and event.calls:
        state.setbacks.steps += 1
        worker.trial = len(state.trials)
        state.trials.append(Trial(idea=event.idea, branch=worker.branch))


def on_memory_folded(state: RunState, event: ev.MemoryFolded) -> None:
    worker = worker_of(state, event)
    thread, chars = worker.thread, len(event.text) + NOTE_CHARS // 4
    if count := event.fold.steps:
        first, last = thread.steps[0].seqs[0], thread.steps[count - 1].seqs[-1]
        thread.summaries.append(Summary(seq=state.seq, first_seq=first, last_seq=last, tier=1, chars=chars))
        del thread.steps[:count]
    else:
        merged = thread.summaries[: event.fold.summaries]
        first, last, tier = merged[0].first_seq, merged[-1].last_seq, max(old.tier for old in merged) + 1
        summary = Summary(seq=state.seq, first_seq=first, last_seq=last, tier=tier, chars=chars)
        thread.summaries[: len(merged)] = [summary]
    worker.fold_text, thread.must_fold, thread.briefed_seq = None, False, state.seq
    thread.refused_chars = None


def on_role_delegated(state: RunState, event: ev.RoleDelegated) -> None:
    worker = worker_of(state, event)
    open_call(worker).started = True
    worker.threads.append(Thread(role=event.role, assignment=event.assignment, briefed_seq=state.seq))


def on_role_returned(state: RunState, event: ev.RoleReturned) -> None:
    worker = worker_of(state, event)
    worker.threads.pop()
    worker.fold_text = None
    open_call(worker).failed = event.report is None
    add_result(state, worker, len(event.report or "") + 4 * NOTE_CHARS)


def on_tool_called(state: RunState, event: ev.ToolCalled) -> None:
    thread = worker_of(state, event).thread
    assert thread.call is None and thread.queue[0].id == event.call_id
    thread.call = OpenCall(call=thread.queue.pop(0))


def on_tool_started(state: RunState, event: ev.ToolStarted) -> None:
    worker = worker_of(state, event)
    call = open_call(worker)
    call.started = True
    if isinstance(call.call.action, WriteFile | EditFile | Borrow):
        worker.unsettled = worker.unsettled or "work"


def on_tool_finished(state: RunState, event: ev.ToolFinished) -> None:
    worker = worker_of(state, event)
    call = open_call(worker)
    call.failed, call.output_hash = not event.ok, crc32(event.output.encode())
    add_result(state, worker, len(event.output))
    if event.written:
        worker.written.append(event.written)


def on_tool_answered(state: RunState, event: ev.ToolAnswered) -> None:
    worker = worker_of(state, event)
    thread, call = worker.thread, open_call(worker)
    action, thread.call = call.call.action, None
    if thread.steps:
        thread.steps[-1].seqs.append(state.seq)
        thread.steps[-1].chars += call.chars + len(event.detail) + NOTE_CHARS
    if event.refusal in ("skipped", "interrupted") or call.interrupted:
        thread.skip = True
    else:
        failed = call.failed or event.refusal not in (None, "still_running")
        thread.failed_call |= failed
        # Reading and editing between two failed runs is neither a failure nor a sign of recovery.
        if failed or call.command_seq or event.tool == "submit":
            worker.failures = worker.failures + 1 if failed else 0
        watching = isinstance(action, Job) and action.id in state.commands
        repeated = worker.last_action == (action, call.output_hash) and not watching
        worker.repeats = worker.repeats + 1 if repeated else 1
        worker.last_action = (action, call.output_hash)
    if event.refusal == "invalid":
        state.setbacks.add("invalid_calls", event.detail)
    if event.refusal is None and isinstance(action, Finish):
        worker.lesson, thread.skip = action.reason, True
    if event.refusal is None and isinstance(action, Report):
        thread.report, thread.skip = action.summary, True
    if worker.trial is not None and not thread.queue:
        trial, worker.trial = state.trials[worker.trial], None
        if trial.status == "running":
            trial.status = "interrupted" if thread.skip and not thread.failed_call else "failed"


def on_command_requested(state: RunState, event: ev.CommandRequested) -> None:
    worker = worker_of(state, event)
    call = open_call(worker)
    call.started, worker.unsettled = True, worker.unsettled or "work"
    if event.background:
        add_result(state, worker)
    else:
        call.command_seq = state.seq
    state.commands[state.seq] = Command(seq=state.seq, worker=worker.name, request=event)
    state.claims[state.seq] = Claim(
        worker=worker.name, cpus=event.cpus, gpus=event.gpus, queued_ms=state.clock_ms
    )


def on_command_awaited(state: RunState, event: ev.CommandAwaited) -> None:
    call = open_call(worker_of(state, event))
    call.started, call.command_seq = True, state.commands[event.command_seq].seq


def on_command_stop_requested(state: RunState, event: ev.CommandStopRequested) -> None:
    state.commands[event.command_seq].stopping = True


def on_command_started(state: RunState, event: ev.CommandStarted) -> None:
    assert state.claims[event.command_seq].lease is not None
    state.commands[event.command_seq].process = event.process
    state.commands[event.command_seq].started_ms = state.clock_ms


def on_command_finished(state: RunState, event: ev.CommandFinished) -> None:
    worker, command = worker_of(state, event), state.commands.pop(event.command_seq)
    settle_claim(state, command.seq)
    for resources in (state.resources, worker.resources):
        resources.commands += 1
        resources.add_usage(event.usage)
    worker.longest_ms = max(worker.longest_ms, event.usage.elapsed_ms)
    state.longest_ms = max(state.longest_ms, event.usage.elapsed_ms)
    if worker.likely_maker is None or event.usage.elapsed_ms >= worker.likely_maker[0]:
        worker.likely_maker = (event.usage.elapsed_ms, command.request.command)
    if event.outcome == "out_of_memory":
        state.setbacks.add("memory", event.detail)
    elif event.outcome != "interrupted" and event.exit_code != 0:
        state.setbacks.add("failing_commands", last_words(event))
    if command.request.background:
        worker.finished_jobs[command.seq] = (state.seq, len(event.output))
        if len(worker.finished_jobs) > _JOBS_REMEMBERED:
            del worker.finished_jobs[next(iter(worker.finished_jobs))]
    call = worker.thread.call
    if call and call.command_seq == command.seq:
        call.interrupted = event.outcome == "interrupted" and not event.detail
        call.failed = event.exit_code != 0 and not call.interrupted
        call.output_hash = crc32(event.output.encode())
        add_result(state, worker, len(event.output))
        if isinstance(call.call.action, Job) and call.call.action.action == "stop":
            call.interrupted = False
    else:
        note(state, worker, len(event.output))
    if worker.trial is not None:
        state.trials[worker.trial].elapsed_ms += event.usage.elapsed_ms
        if event.outcome == "timed_out" or event.outcome == "out_of_memory":
            state.trials[worker.trial].status = event.outcome


def on_lease_granted(state: RunState, event: ev.LeaseGranted) -> None:
    claim = state.claims[event.holder_seq]
    assert claim.lease is None
    claim.lease = event


def on_lease_released(state: RunState, event: ev.LeaseReleased) -> None:
    assert state.claims.pop(event.holder_seq).done


def on_snapshot_requested(state: RunState, event: ev.SnapshotRequested) -> None:
    """Only the worker's phase moves."""


def on_snapshot_taken(state: RunState, event: ev.SnapshotTaken) -> None:
    worker = worker_of(state, event)
    worker.previous_tree, worker.tree = worker.tree, event.tree
    worker.size_bytes, state.stored_bytes, state.swept = event.size_bytes, event.stored_bytes, False
    if event.artifact != worker.artifact:
        by_command = event.settled and state.task.artifact not in worker.written
        worker.artifact = event.artifact
        worker.maker = worker.likely_maker[1] if worker.likely_maker and by_command else None
    worker.written, worker.stray = [], ()
    if event.settled:
        worker.unsettled = None
        worker.likely_maker = None
    newly_left_out = not set(event.left_out).issubset(worker.left_out)
    if newly_left_out or event.settled:
        worker.left_out = event.left_out
    if newly_left_out or (event.changes and event.cause == "user"):
        note(state, worker)
    if not event.changes:
        return
    paths = [change.path for change in event.changes]
    worker.edited = list(dict.fromkeys(worker.edited + paths[:_EDITS_REMEMBERED]))[:_EDITS_REMEMBERED]
    if event.cause == "work" and (role := state.role(worker)) and role.writes != ("*",):
        worker.stray = tuple(path for path in paths if not role.may_write(path))


def on_writes_refused(state: RunState, event: ev.WritesRefused) -> None:
    worker = worker_of(state, event)
    worker.stray, refused = (), set(event.paths)
    worker.edited = [path for path in worker.edited if path not in refused]
    add_result(state, worker, NOTE_CHARS)


def on_slot_reserved(state: RunState, event: ev.SlotReserved) -> None:
    worker = worker_of(state, event)
    worker.slot, worker.lost = event.slot, False


def on_worker_lost(state: RunState, event: ev.WorkerLost) -> None:
    worker = worker_of(state, event)
    worker.slot, worker.lost, worker.written = None, True, []
    note(state, worker)


def on_work_interrupted(state: RunState, event: ev.WorkInterrupted) -> None:
    if event.worker is None:
        if state.sweep_seq is None:
            end_final_step(state)
        state.sweep_seq = None
        return
    worker = worker_of(state, event)
    settle_claim(state, worker.phase_seq)
    if worker.phase == "acting":
        open_call(worker).interrupted = True
    if event.refusal and (call := worker.thread.call):
        call.refusal = event.refusal
    if isinstance(worker.request, ev.WritesRefused):
        worker.stray = worker.request.paths


def on_worker_stopped(state: RunState, event: ev.WorkerStopped) -> None:
    assert not state.commands_of(worker_of(state, event))
