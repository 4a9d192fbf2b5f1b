"""The next move of an open tool call, from its start to its one answer."""

from functools import partial

from eventflow.core import events as ev
from eventflow.core.actions import Action, Bash, Delegate, Finish, Invalid, Job, Report, Submit, ToolCall
from eventflow.core.budget import floor_deadline_ms, standing
from eventflow.core.scheduling import fits_at_once, share
from eventflow.core.state import OpenCall, RunState, Worker
from eventflow.core.units import headline

MAX_JOBS = 8
_UNLIMITED_MS = 7 * 86_400_000


def take_up(worker: Worker, call: ToolCall) -> ev.ToolCalled:
    name = call.action.name if isinstance(call.action, Invalid) else call.action.tool
    return ev.ToolCalled(worker=worker.name, call_id=call.id, tool=name, subject=subject(call.action))


def subject(action: Action) -> str:
    """What a call is about, in a line: the first argument of each tool says that."""
    return headline(str(getattr(action, action.__struct_fields__[0])), 200)


def advance(state: RunState, worker: Worker, call: OpenCall, *, dismissed: bool) -> ev.Event:
    """A `dismissed` worker starts nothing new, and only answers."""
    action, thread = call.call.action, worker.thread
    answer = partial(_answer, state, worker, call)
    if call.refusal:
        return answer(call.refusal)
    if call.command_seq in state.commands:
        return ev.CommandAwaited(worker=worker.name, command_seq=call.command_seq or 0)
    if call.started:
        return answer(None if call.results else "interrupted")
    if dismissed or thread.skip or (thread.failed_call and state.role(worker) is None):
        return answer("skipped")
    jobs = ", ".join(str(command.seq) for command in state.commands_of(worker))
    match action:
        case Invalid():
            return answer("invalid", action.problem)
        case Bash():
            return _run(state, worker, call, action)
        case Job():
            return _tend_job(state, worker, call, action)
        case Submit() | Report() | Delegate() if jobs:
            return answer("jobs_running", jobs)
        case Submit() if state.task.table and not action.command:
            return answer("needs_command")
        case Submit():
            return evaluation(state, worker, action.summary, action.command)
        case Delegate():
            specialists = [name for name in state.setup.team.roles if name != state.setup.team.lead]
            if action.role not in specialists:
                return answer("no_such_role", ", ".join(specialists))
            return ev.RoleDelegated(worker=worker.name, role=action.role, assignment=action.assignment)
        case Finish() | Report():
            return answer()
    return ev.ToolStarted(worker=worker.name)


def evaluation(state: RunState, worker: Worker, summary: str, command: str | None) -> ev.EvaluationRequested:
    """A plain evaluator is light and takes no lease, so that no one's training holds up a verdict."""
    pool = state.setup.pool
    return ev.EvaluationRequested(
        worker=worker.name,
        tree=worker.tree,
        summary=summary,
        command=command,
        cpus=min(max(share(state, worker)[0], 1), len(pool.cpus)) if state.task.rebuild else 0,
        gpus=min(state.task.evaluation_gpus, len(pool.gpus)),
    )


def _answer(
    state: RunState, worker: Worker, call: OpenCall, refusal: ev.Refusal | None = None, detail: str = "",
    results: tuple[int, ...] = (),
) -> ev.ToolAnswered:  # fmt: skip
    return ev.ToolAnswered(
        worker=worker.name,
        call_id=call.call.id,
        tool=call.call.action.tool,
        results=(*call.results, *results),
        refusal=refusal,
        detail=detail,
        standing=standing(state),
    )


def _run(state: RunState, worker: Worker, call: OpenCall, bash: Bash) -> ev.Event:
    pool, (cpus, gpus) = state.pool(worker.name), share(state, worker, background=bash.background)
    cpus, gpus = cpus if bash.cpus is None else bash.cpus, gpus if bash.gpus is None else bash.gpus
    if cpus > len(pool.cpus) or gpus > len(pool.gpus):
        return _answer(state, worker, call, "impossible", f"cpus={len(pool.cpus)}, gpus={len(pool.gpus)}")
    if bash.background and len(state.commands_of(worker)) >= MAX_JOBS:
        return _answer(state, worker, call, "too_many_jobs", str(MAX_JOBS))
    # A worker that waited while it held a job could wait for itself, or for one that waits for it.
    if state.commands_of(worker) and not bash.background and not fits_at_once(state, worker, cpus, gpus):
        return _answer(state, worker, call, "held_by_jobs")
    untimed = bash.background or state.branch(worker).opened.researcher == "floor"
    timeout_ms = _UNLIMITED_MS if untimed else state.policy.command_timeout_ms
    if bash.timeout:
        timeout_ms = round(bash.timeout * 1000)
    if (floor_end_ms := floor_deadline_ms(state)) is not None:
        timeout_ms = min(timeout_ms, floor_end_ms - state.clock_ms)
    return ev.CommandRequested(
        worker=worker.name,
        command=bash.command,
        timeout_ms=max(timeout_ms, 1),
        cpus=cpus,
        gpus=gpus,
        background=bash.background,
    )


def _tend_job(state: RunState, worker: Worker, call: OpenCall, job: Job) -> ev.Event:
    if finished := worker.finished_jobs.get(job.id):
        return _answer(state, worker, call, results=finished[:1])
    running = {command.seq: command for command in state.commands_of(worker)}
    if job.id not in running:
        return _answer(state, worker, call, "no_such_job", ", ".join(map(str, running)))
    if job.action == "tail":
        return ev.ToolStarted(worker=worker.name)
    if job.action == "stop" and not running[job.id].stopping:
        return ev.CommandStopRequested(worker=worker.name, command_seq=job.id)
    return ev.CommandAwaited(worker=worker.name, command_seq=job.id)
