"""The next move of one worker."""

from eventflow.core import calls, estra
from eventflow.core import events as ev
from eventflow.core.budget import overdue, stages_full
from eventflow.core.evolve_research import submission_mark
from eventflow.core.gate import judge
from eventflow.core.scheduling import waited_too_long
from eventflow.core.state import Command, RunState, Worker
from eventflow.core.turns import next_turn
from eventflow.core.values import Usage

LAST_SUMMARY = "The workspace as it stood when research ended"
_SHORTEST_WAIT_MS = 60_000
_LONGEST_WAIT_MS = 3_600_000
_NEVER_STARTED = (
    "It never started, as a job holds the cores or GPUs that it needs. Run it in the background to keep "
    "its place in the queue, or with cpus=0 and gpus=0."
)


def retiring(state: RunState, worker: Worker) -> bool:
    return state.status == "closing" or worker.index >= state.options.workers


def unplaced(state: RunState, worker: Worker) -> bool:
    """Whether the worker's workspace is on a cluster that has not yet given it a node."""
    return state.options.ray is not None and worker.slot is None


def dismissed(state: RunState, worker: Worker) -> bool:
    """Whether what the researcher has asked for is no longer wanted."""
    return retiring(state, worker) or worker.rewind is not None


def end_commands(state: RunState) -> ev.Event | None:
    """Stop the commands that must not go on, and close those that will never report back."""
    for command in state.commands.values():
        worker = state.workers[command.worker]
        unwanted = state.status == "pausing" or dismissed(state, worker) or state.branch(worker).ended
        never_started = (unwanted or command.stopping) and state.claims[command.seq].lease is None
        if never_started or worker.lost or overdue(state):
            return _write_off(state, command)
        patience_ms = min(max(command.request.timeout_ms, _SHORTEST_WAIT_MS), _LONGEST_WAIT_MS)
        if not command.request.background and waited_too_long(state, command.seq, patience_ms):
            return _write_off(state, command, _NEVER_STARTED)
        if unwanted and not command.stopping:
            return ev.CommandStopRequested(worker=worker.name, command_seq=command.seq)
    return None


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


def next_step(state: RunState, worker: Worker) -> ev.Event | None:
    match worker.phase:
        case "ready":
            return _from_ready(state, worker)
        case "idle":
            researcher = estra.researcher_for(state, worker)
            wanted = state.status == "researching" or worker.tended
            if researcher and wanted and not retiring(state, worker):
                return estra.open_branch(state, worker, researcher)
        case "judging":
            assert isinstance(worker.request, ev.Evaluated)
            return judge(state, worker, worker.request)
        case "prompting" | "thinking" if state.status == "pausing" or dismissed(state, worker):
            return _drop_turn(worker)
        case "evaluating" if state.status == "pausing" or overdue(state):
            return ev.WorkInterrupted(worker=worker.name)
        case "evaluating" if waited_too_long(state, worker.phase_seq, _LONGEST_WAIT_MS):
            return ev.WorkInterrupted(worker=worker.name, refusal="held_by_jobs")
        case "acting" | "waiting" | "capturing" | "undoing" if _cut_off(state, worker):
            return ev.WorkInterrupted(worker=worker.name)
        case "waiting":
            assert isinstance(worker.request, ev.CommandAwaited)
            if worker.request.command_seq not in state.commands and not sweep_due(state):
                return _snapshot(state, worker)
            job = state.commands.get(worker.request.command_seq)
            waited_ms = state.clock_ms - worker.request.clock_ms
            if job and job.request.background and waited_ms >= _LONGEST_WAIT_MS:
                return ev.WorkInterrupted(worker=worker.name, refusal="still_running")
    return None


def sweep_due(state: RunState) -> bool:
    """No capture or restore starts while blobs are being dropped."""
    return state.sweep_seq is not None or (state.status == "researching" and over_disk_limit(state))


def over_disk_limit(state: RunState) -> bool:
    limit = state.options.disk_bytes
    return limit is not None and disk_bytes(state) > limit


def disk_bytes(state: RunState) -> int:
    return state.stored_bytes + sum(worker.size_bytes for worker in state.workers.values())


def _cut_off(state: RunState, worker: Worker) -> bool:
    """Whether the workspace is out of reach, or there is no time left to touch it."""
    return overdue(state) or unplaced(state, worker)


def _drop_turn(worker: Worker) -> ev.Event:
    turn, sent = worker.turn, worker.request
    if turn and turn.model and isinstance(sent, ev.PromptSent):
        return ev.ModelFailed(
            worker=worker.name, role=turn.role, model=turn.model, kind="interrupted", spend=sent.estimate
        )
    return ev.WorkInterrupted(worker=worker.name)


def _snapshot(state: RunState, worker: Worker) -> ev.SnapshotRequested:
    only = tuple(worker.written) if state.commands_of(worker) else None
    return ev.SnapshotRequested(worker=worker.name, cause=worker.unsettled or "work", only=only)


def _from_ready(state: RunState, worker: Worker) -> ev.Event | None:
    busy, cut_off = bool(state.commands_of(worker)), _cut_off(state, worker)
    if not overdue(state) and (sweep_due(state) or (cut_off and not retiring(state, worker))):
        return None
    if not cut_off:
        if worker.stray:
            role = worker.thread.role
            return ev.WritesRefused(
                worker=worker.name, role=role, paths=worker.stray, tree=worker.previous_tree
            )
        if worker.written or (worker.unsettled and not busy):
            return _snapshot(state, worker)
    thread, leaving = worker.thread, dismissed(state, worker)
    if state.status == "pausing":
        return None
    if thread.call:
        gone = len(worker.threads) > 1 and state.role(worker) is None
        return calls.advance(state, worker, thread.call, dismissed=leaving or gone)
    if thread.queue:
        return calls.take_up(worker, thread.queue[0])
    if len(worker.threads) > 1:
        # At the run's end a specialist keeps its place, so that a resume goes on from there.
        recalled = state.role(worker) is None or estra.trigger(state, worker)
        if thread.report is not None or (recalled and (worker.tended or not retiring(state, worker))):
            return _hand_back(state, worker)
    if retiring(state, worker) and not worker.tended:
        return None if busy else _retire(state, worker, cut_off)
    return _research(state, worker, busy)


def _hand_back(state: RunState, worker: Worker) -> ev.Event | None:
    """A specialist's jobs end first, so that what they wrote is held to its own scope, not the lead's."""
    if jobs := state.commands_of(worker):
        running = next((job for job in jobs if not job.stopping), None)
        return ev.CommandStopRequested(worker=worker.name, command_seq=running.seq) if running else None
    thread = worker.thread
    return ev.RoleReturned(worker=worker.name, role=thread.role, report=thread.report, tree=worker.tree)


def _retire(state: RunState, worker: Worker, cut_off: bool) -> ev.Event:
    """Work that was never submitted gets its evaluation too, if there is time."""
    unscored = submission_mark(state, worker) not in (None, worker.submitted)
    time_ms = state.options.time_ms
    in_time = not cut_off and (time_ms is None or state.clock_ms + state.evaluation_ms <= time_ms + 1_000)
    if unscored and in_time and not stages_full(state):
        return calls.evaluation(state, worker, LAST_SUMMARY, worker.maker)
    return ev.WorkerStopped(worker=worker.name)


def _research(state: RunState, worker: Worker, busy: bool) -> ev.Event | None:
    branch = state.branch(worker)
    if branch.ended is None:
        if cause := estra.trigger(state, worker):
            lesson = worker.lesson or ""
            return ev.BranchEnded(worker=worker.name, branch=worker.branch, trigger=cause, lesson=lesson)
        return next_turn(state, worker, "act")
    researcher = estra.researcher_for(state, worker)
    if busy or researcher is None:
        return None
    settled = worker.rewind or worker.asked or branch.ended.trigger == "handover"
    if settled or researcher != branch.opened.researcher:
        return estra.open_branch(state, worker, researcher)
    return next_turn(state, worker, "anchor")
