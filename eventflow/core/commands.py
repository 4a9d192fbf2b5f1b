"""A shell command, from its request to its end. One that runs in the background is a job."""

from __future__ import annotations

from typing import TYPE_CHECKING
from zlib import crc32

import msgspec

from eventflow.core import events as ev
from eventflow.core import leases, trials
from eventflow.core.actions import Bash, Job
from eventflow.core.budget import charge_usage, floor_deadline_ms, overdue
from eventflow.core.conversation import add_result, note, open_call
from eventflow.core.researchers import dismissed
from eventflow.core.values import Process, Usage

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

_UNLIMITED_MS = 7 * 86_400_000
_SHORTEST_WAIT_MS = 60_000
_JOBS_REMEMBERED = 20
_NEVER_STARTED = (
    "It never started, as a job holds the cores or GPUs that it needs. Run it in the background to keep "
    "its place in the queue, or with cpus=0 and gpus=0."
)


class Command(msgspec.Struct, kw_only=True):
    seq: int
    worker: str
    request: ev.CommandRequested
    process: Process | None = None
    started_ms: int | None = None
    last_output: str = ""  # As found after a crash.
    stopping: bool = False


def timeout_ms(state: RunState, worker: Worker, bash: Bash) -> int:
    if bash.timeout:
        limit_ms = round(bash.timeout * 1000)
    elif bash.background or not state.researcher_at(worker).searches:
        limit_ms = _UNLIMITED_MS
    else:
        limit_ms = state.policy.command_timeout_ms
    if (floor_end_ms := floor_deadline_ms(state)) is not None:
        limit_ms = min(limit_ms, floor_end_ms - state.clock_ms)
    return max(limit_ms, 1)


def end_commands(state: RunState) -> ev.Event | None:
    """Stop a command that must not go on, or write off one that will never report back."""
    for command in state.commands.values():
        worker = state.workers[command.worker]
        unwanted = state.status == "pausing" or dismissed(state, worker) or state.branch(worker).ended
        never_started = (unwanted or command.stopping) and leases.queued(state, command.seq)
        if never_started or worker.workspace.lost or overdue(state):
            return _write_off(state, command)
        if _queued_too_long(state, command):
            return _write_off(state, command, _NEVER_STARTED)
        if unwanted and not command.stopping:
            return ev.CommandStopRequested(worker=worker.name, command_seq=command.seq)
    return None


def _queued_too_long(state: RunState, command: Command) -> bool:
    patience_ms = min(max(command.request.timeout_ms, _SHORTEST_WAIT_MS), leases.LONGEST_WAIT_MS)
    return not command.request.background and leases.waited_too_long(state, command.seq, patience_ms)


def _write_off(state: RunState, command: Command, detail: str = "") -> ev.CommandFinished:
    elapsed_ms = 0 if command.started_ms is None else state.clock_ms - command.started_ms
    return ev.CommandFinished(
        worker=command.worker,
        command_seq=command.seq,
        outcome="interrupted",
        output=command.last_output,
        detail=detail,
        usage=Usage(elapsed_ms=elapsed_ms),
    )


def on_command_requested(state: RunState, event: ev.CommandRequested) -> None:
    worker = state.worker_of(event)
    call = open_call(worker)
    call.started = True
    if event.background:
        add_result(state, worker)
    else:
        call.command_seq = state.seq
    worker.workspace.touch()
    state.commands[state.seq] = Command(seq=state.seq, worker=worker.name, request=event)
    leases.request_lease(state, worker.name, event.cpus, event.gpus)


def on_command_awaited(state: RunState, event: ev.CommandAwaited) -> None:
    assert event.command_seq in state.commands
    call = open_call(state.worker_of(event))
    call.started = True
    call.command_seq = event.command_seq


def on_command_stop_requested(state: RunState, event: ev.CommandStopRequested) -> None:
    state.commands[event.command_seq].stopping = True


def on_command_started(state: RunState, event: ev.CommandStarted) -> None:
    assert leases.lease_of(state, event.command_seq) is not None
    command = state.commands[event.command_seq]
    command.process = event.process
    command.started_ms = state.clock_ms


def on_command_finished(state: RunState, event: ev.CommandFinished) -> None:
    worker = state.worker_of(event)
    command = state.commands.pop(event.command_seq)
    leases.finish_with_lease(state, command.seq)
    _count(state, worker, event)
    worker.workspace.count_command(command.request.command)
    state.setbacks.count_command(event)
    trials.count_command(state, worker, event)
    if command.request.background:
        worker.finished_jobs[command.seq] = state.seq
        if len(worker.finished_jobs) > _JOBS_REMEMBERED:
            del worker.finished_jobs[next(iter(worker.finished_jobs))]
    _tell_researcher(state, worker, event)


def _count(state: RunState, worker: Worker, finished: ev.CommandFinished) -> None:
    charge_usage(state, worker, finished.usage)
    state.resources.commands += 1
    worker.draft.resources.commands += 1
    worker.draft.longest_ms = max(worker.draft.longest_ms, finished.usage.elapsed_ms)
    state.longest_command_ms = max(state.longest_command_ms, finished.usage.elapsed_ms)


def _tell_researcher(state: RunState, worker: Worker, finished: ev.CommandFinished) -> None:
    call = worker.thread.call
    if call is None or call.command_seq != finished.command_seq:
        note(state, worker, len(finished.output))
        return
    # A limit that ended the command gives a detail. With none, it was a pause, a rewind or `job stop`.
    cut_short = finished.outcome == "interrupted" and not finished.detail
    stopped_on_purpose = isinstance(call.call.action, Job) and call.call.action.action == "stop"
    call.interrupted = cut_short and not stopped_on_purpose
    call.failed = finished.exit_code != 0 and not cut_short
    call.output_hash = crc32(finished.output.encode())
    add_result(state, worker, len(finished.output))
