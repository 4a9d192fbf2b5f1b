"""A tool call, from the moment that it is taken up to its one answer."""

from __future__ import annotations

from typing import TYPE_CHECKING
from zlib import crc32

from eventflow.core import anchors, commands, findings, leases, lines, trials
from eventflow.core import events as ev
from eventflow.core.actions import (
    Action,
    Bash,
    Borrow,
    Delegate,
    EditFile,
    Finish,
    Invalid,
    Job,
    Note,
    Reapply,
    Report,
    Submit,
    WriteFile,
)  # fmt: skip
from eventflow.core.budget import budget_left
from eventflow.core.conversation import NOTE_CHARS, OpenCall, add_result, open_call
from eventflow.core.researchers import dismissed
from eventflow.core.stages import request_evaluation
from eventflow.core.units import headline

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

MAX_JOBS = 8


def take_up(state: RunState, worker: Worker) -> ev.ToolCalled:
    """Open the next call of the queue."""
    call = worker.thread.queue[0]
    name = call.action.name if isinstance(call.action, Invalid) else call.action.tool
    return ev.ToolCalled(worker=worker.name, call_id=call.id, tool=name, subject=subject(call.action))


def subject(action: Action) -> str:
    """What a call is about, in a line: the first argument of each tool says that."""
    first = getattr(action, action.__struct_fields__[0])
    return "" if first is None else headline(str(first), 200)


def advance(state: RunState, worker: Worker) -> ev.Event:
    """The next move of the open call."""
    call = open_call(worker)
    if call.refusal:
        return _answer(state, worker, call.refusal)
    if call.command_seq is not None and call.command_seq in state.commands:
        return ev.CommandAwaited(worker=worker.name, command_seq=call.command_seq)
    if call.started:
        return _answer(state, worker, None if call.results else "interrupted")
    if _unwanted(state, worker):
        return _answer(state, worker, "skipped")
    return _start(state, worker, call.call.action)


def _unwanted(state: RunState, worker: Worker) -> bool:
    if dismissed(state, worker) or worker.thread.skip:
        return True
    if state.role(worker):
        return False
    # A specialist whose role is gone does no more. Proposed calls depend on those before them.
    return len(worker.threads) > 1 or worker.thread.failed_call


def _start(state: RunState, worker: Worker, action: Action) -> ev.Event:
    match action:
        case Invalid():
            return _answer(state, worker, "invalid", action.problem)
        case Bash():
            return _run(state, worker, action)
        case Job():
            return _look_after_job(state, worker, action)
        case Submit() | Report() | Delegate() | Reapply() if state.commands_of(worker):
            return _answer(state, worker, "jobs_running", _job_ids(state, worker))
        case Submit() if state.task.combinable and not action.command:
            return _answer(state, worker, "needs_command")
        case Submit():
            return request_evaluation(state, worker, action.summary, action.command)
        case Borrow() if action.stage in state.withdrawn:
            return _answer(state, worker, "withdrawn")
        case Delegate():
            return _delegate(state, worker, action)
        case Note():
            return findings.take_note(state, worker, action) or _answer(state, worker, "too_many_findings")
        case Finish() | Report():
            return _answer(state, worker)
    return ev.ToolStarted(worker=worker.name)


def _answer(
    state: RunState,
    worker: Worker,
    refusal: ev.Refusal | None = None,
    detail: str = "",
    results: tuple[int, ...] = (),
) -> ev.ToolAnswered:
    call = open_call(worker)
    return ev.ToolAnswered(
        worker=worker.name,
        call_id=call.call.id,
        tool=call.call.action.tool,
        results=(*call.results, *results),
        refusal=refusal,
        detail=detail,
        budget_left=budget_left(state),
        stalled=lines.must_warn(state, worker),
    )


def _job_ids(state: RunState, worker: Worker) -> str:
    return ", ".join(str(command.seq) for command in state.commands_of(worker))


def _run(state: RunState, worker: Worker, bash: Bash) -> ev.Event:
    pool = state.pool(worker.name)
    jobs = state.commands_of(worker)
    cpus, gpus = leases.share(state, worker, background=bash.background)
    if bash.cpus is not None:
        cpus = bash.cpus
    if bash.gpus is not None:
        gpus = bash.gpus
    if cpus > len(pool.cpus) or gpus > len(pool.gpus):
        return _answer(state, worker, "impossible", f"cpus={len(pool.cpus)}, gpus={len(pool.gpus)}")
    if bash.background and len(jobs) >= MAX_JOBS:
        return _answer(state, worker, "too_many_jobs", str(MAX_JOBS))
    # A worker that waited while it held a job could wait for itself, or for one that waits for it.
    if jobs and not bash.background and not leases.fits_at_once(state, worker, cpus, gpus):
        return _answer(state, worker, "held_by_jobs")
    return ev.CommandRequested(
        worker=worker.name,
        command=bash.command,
        timeout_ms=commands.timeout_ms(state, worker, bash),
        cpus=cpus,
        gpus=gpus,
        background=bash.background,
    )


def _look_after_job(state: RunState, worker: Worker, job: Job) -> ev.Event:
    if finished_seq := worker.finished_jobs.get(job.id):
        return _answer(state, worker, results=(finished_seq,))
    running = state.commands.get(job.id)
    if running is None or running.worker != worker.name:
        return _answer(state, worker, "no_such_job", _job_ids(state, worker))
    if job.action == "tail":
        return ev.ToolStarted(worker=worker.name)
    if job.action == "stop" and not running.stopping:
        return ev.CommandStopRequested(worker=worker.name, command_seq=job.id)
    ahead = [one for one in state.commands_of(worker) if one.seq < job.id]
    if job.action == "wait" and ahead and leases.queued(state, job.id):
        return _answer(state, worker, "job_queued", ", ".join(str(one.seq) for one in ahead))
    return ev.CommandAwaited(worker=worker.name, command_seq=job.id)


def _delegate(state: RunState, worker: Worker, action: Delegate) -> ev.Event:
    team = state.setup.team
    specialists = [name for name in team.roles if name != team.lead]
    if action.role not in specialists:
        return _answer(state, worker, "no_such_role", ", ".join(specialists))
    return ev.RoleDelegated(worker=worker.name, role=action.role, assignment=action.assignment)


def on_tool_called(state: RunState, event: ev.ToolCalled) -> None:
    thread = state.worker_of(event).thread
    assert thread.call is None and thread.queue[0].id == event.call_id
    thread.call = OpenCall(call=thread.queue.pop(0))


def on_tool_started(state: RunState, event: ev.ToolStarted) -> None:
    worker = state.worker_of(event)
    call = open_call(worker)
    call.started = True
    if isinstance(call.call.action, WriteFile | EditFile | Borrow | Reapply):
        worker.workspace.touch()


def on_tool_finished(state: RunState, event: ev.ToolFinished) -> None:
    worker = state.worker_of(event)
    call = open_call(worker)
    call.failed = not event.ok
    call.output_hash = crc32(event.output.encode())
    add_result(state, worker, len(event.output))
    if event.ok and isinstance(call.call.action, Borrow):
        worker.draft.borrowed.append(call.call.action.stage)
    if event.written:
        worker.workspace.written.append(event.written)


def on_tool_answered(state: RunState, event: ev.ToolAnswered) -> None:
    worker = state.worker_of(event)
    if event.stalled:
        state.branch(worker).since_gain.stalled = True
    thread = worker.thread
    call = open_call(worker)
    action = call.call.action
    thread.call = None
    if thread.exchanges:
        thread.exchanges[-1].seqs.append(state.seq)
        thread.exchanges[-1].chars += call.chars + len(event.detail) + NOTE_CHARS
    if event.refusal in ("skipped", "interrupted") or call.interrupted:
        thread.skip = True
    else:
        _count_streaks(state, worker, call, event)
    if event.refusal == "invalid":
        state.setbacks.add("invalid_calls", event.detail)
    if event.refusal is None and isinstance(action, Finish):
        worker.next_branch.lesson = action.reason
        anchors.choose_at_finish(state, worker, action)
        thread.skip = True
    if event.refusal is None and isinstance(action, Report):
        thread.report = action.summary
        thread.skip = True
    if not thread.queue:
        trials.close_trial(state, worker)


def _count_streaks(state: RunState, worker: Worker, call: OpenCall, answer: ev.ToolAnswered) -> None:
    streaks = worker.streaks
    action = call.call.action
    if call.failed or answer.refusal not in (None, "still_running"):
        worker.thread.failed_call = True
        streaks.failures += 1
    elif call.command_seq or isinstance(action, Submit):
        # Reading and editing between two failed runs is neither a failure nor a sign of recovery.
        streaks.failures = 0
    watching = isinstance(action, Job) and action.id in state.commands
    if streaks.last_action == (action, call.output_hash) and not watching:
        streaks.repeats += 1
    else:
        streaks.repeats = 1
    streaks.last_action = (action, call.output_hash)
