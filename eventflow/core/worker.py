"""What a worker does next.

The mappings below give the rule for every value of a declared state. A worker's phase is declared in
`machine`. A `ready` worker has three more states, each of which matters only once the one before it is at
rest: its workspace's, its conversation's and its branch's.
"""

from collections.abc import Callable
from typing import Literal

from eventflow.core import (
    anchors,
    claims,
    delegation,
    final_answer,
    leases,
    races,
    tool_calls,
    turns,
    workspace,
)
from eventflow.core import events as ev
from eventflow.core.branches import trigger
from eventflow.core.budget import overdue, stages_full
from eventflow.core.convergence import rest_reason
from eventflow.core.conversation import ThreadState, open_call
from eventflow.core.disk import gc_due
from eventflow.core.gate import judge
from eventflow.core.machine import Phase
from eventflow.core.researchers import dismissed, researcher_for, winding_down
from eventflow.core.stages import request_evaluation
from eventflow.core.state import RunState, Worker

LAST_SUMMARY = "The workspace as it stood when research ended"

Rule = Callable[[RunState, Worker], ev.Event | None]
BranchState = Literal["specialist_done", "winding_down", "open", "blocked", "ended", "anchor_settled"]


def next_move(state: RunState, worker: Worker) -> ev.Event | None:
    """None while the worker waits for an effect, a timer or another worker."""
    return _BY_PHASE[worker.phase](state, worker)


def branch_state(state: RunState, worker: Worker) -> BranchState:
    """Where a worker stands between two turns."""
    if delegation.specialist_is_done(state, worker):
        return "specialist_done"
    if winding_down(state, worker) and not worker.next_branch.while_halted:
        return "winding_down"
    if state.branch(worker).ended is None:
        return "open"
    if state.commands_of(worker) or researcher_for(state, worker) is None:
        return "blocked"  # Its jobs are being stopped, or the floor is not yet set.
    if rest_reason(state, worker):
        return "blocked"
    return "anchor_settled" if anchors.needs_no_choice(state, worker) else "ended"


def _wait(state: RunState, worker: Worker) -> None:
    return None


def _when_idle(state: RunState, worker: Worker) -> ev.Event | None:
    wanted = state.status == "researching" or worker.next_branch.while_halted
    if wanted and researcher_for(state, worker) and not winding_down(state, worker):
        return anchors.open_branch(state, worker)
    return None


def _when_ready(state: RunState, worker: Worker) -> ev.Event | None:
    return _BY_WORKSPACE[workspace.condition(state, worker)](state, worker)


def _when_rejected(state: RunState, worker: Worker) -> ev.Event | None:
    return None if state.status == "pausing" else worker.workspace.revert


def _when_stored(state: RunState, worker: Worker) -> ev.Event | None:
    if state.status == "pausing":
        return None
    return _BY_THREAD[worker.thread.state](state, worker)


def _between_turns(state: RunState, worker: Worker) -> ev.Event | None:
    return _BY_BRANCH[branch_state(state, worker)](state, worker)


def _in_turn(state: RunState, worker: Worker) -> ev.Event | None:
    if state.status == "pausing" or dismissed(state, worker):
        return turns.drop_turn(worker)
    return None


def _in_workspace(state: RunState, worker: Worker) -> ev.Event | None:
    if workspace.out_of_reach(state, worker):
        return ev.WorkInterrupted(worker=worker.name)
    return None


def _when_waiting(state: RunState, worker: Worker) -> ev.Event | None:
    if workspace.out_of_reach(state, worker):
        return ev.WorkInterrupted(worker=worker.name)
    awaited = worker.request
    assert isinstance(awaited, ev.CommandAwaited)
    command = state.commands.get(awaited.command_seq)
    if command is None:
        return None if gc_due(state) else workspace.request_snapshot(state, worker)
    if command.request.background and state.clock_ms - awaited.clock_ms >= leases.LONGEST_WAIT_MS:
        return ev.WorkInterrupted(worker=worker.name, refusal="still_running")
    return None


def _when_evaluating(state: RunState, worker: Worker) -> ev.Event | None:
    if state.status == "pausing" or overdue(state):
        return ev.WorkInterrupted(worker=worker.name)
    if leases.waited_too_long(state, worker.phase_seq, leases.LONGEST_WAIT_MS):
        return ev.WorkInterrupted(worker=worker.name, refusal="held_by_jobs")
    return None


def _when_judging(state: RunState, worker: Worker) -> ev.Event | None:
    step = judge(state, worker)
    if state.status != "pausing" or not isinstance(step, ev.MeasurementRequested):
        return step
    # The race goes on after the resume, and holds no lease until then.
    holds_lease = races.submission_of(worker).lease_seq in state.lease_requests
    return ev.WorkInterrupted(worker=worker.name) if holds_lease else None


def _when_measuring(state: RunState, worker: Worker) -> ev.Event | None:
    lease_seq = races.submission_of(worker).lease_seq
    stuck = leases.waited_too_long(state, lease_seq, leases.LONGEST_WAIT_MS)
    if state.status == "pausing" or overdue(state) or races.must_conclude(state, worker) or stuck:
        return ev.WorkInterrupted(worker=worker.name)
    return None


def _act_or_end_branch(state: RunState, worker: Worker) -> ev.Event | None:
    if cause := trigger(state, worker):
        lesson = worker.next_branch.lesson or ""
        return ev.BranchEnded(worker=worker.name, branch=worker.branch, trigger=cause, lesson=lesson)
    return turns.next_turn(state, worker, "act")


def _ask_for_anchor(state: RunState, worker: Worker) -> ev.Event | None:
    return turns.next_turn(state, worker, "anchor")


def _stop(state: RunState, worker: Worker) -> ev.Event | None:
    """Work that was never submitted gets its evaluation first, if there is time."""
    if state.commands_of(worker):
        return None
    unscored = workspace.submission_mark(state, worker) not in (None, worker.workspace.submitted)
    time_ms = state.options.time_ms
    in_time = time_ms is None or state.clock_ms + state.evaluation_ms <= time_ms + 1_000
    if unscored and in_time and not workspace.out_of_reach(state, worker) and not stages_full(state):
        return request_evaluation(state, worker, LAST_SUMMARY, worker.workspace.maker)
    return ev.WorkerStopped(worker=worker.name)


_BY_PHASE: dict[Phase, Rule] = {
    "idle": _when_idle,
    "restoring": _wait,
    "ready": _when_ready,
    "prompting": _in_turn,
    "thinking": _in_turn,
    "acting": _in_workspace,
    "waiting": _when_waiting,
    "capturing": _in_workspace,
    "undoing": _in_workspace,
    "evaluating": _when_evaluating,
    "judging": _when_judging,
    "measuring": _when_measuring,
    "stopped": _wait,
}
_BY_WORKSPACE: dict[workspace.Condition, Rule] = {
    "unavailable": _wait,
    "stray": workspace.refuse_writes,
    "changed": workspace.request_snapshot,
    "rejected": _when_rejected,
    "stored": _when_stored,
}
_BY_THREAD: dict[ThreadState, Rule] = {
    "in_call": tool_calls.advance,
    "calls_queued": tool_calls.take_up,
    "between_turns": _between_turns,
}
_BY_BRANCH: dict[BranchState, Rule] = {
    "specialist_done": delegation.hand_back,
    "winding_down": _stop,
    "open": _act_or_end_branch,
    "blocked": _wait,
    "ended": _ask_for_anchor,
    "anchor_settled": anchors.open_branch,
}


def on_measurement_requested(state: RunState, event: ev.MeasurementRequested) -> None:
    if event.worker:
        races.begin_measurement(state, state.worker_of(event), event)
    else:
        claims.begin_measurement(state, event)


def on_measured(state: RunState, event: ev.Measured) -> None:
    if event.worker:
        races.end_measurement(state, state.worker_of(event), event)
    else:
        claims.end_measurement(state, event)


def on_work_interrupted(state: RunState, event: ev.WorkInterrupted) -> None:
    if event.worker:
        _interrupt(state, state.worker_of(event), event.refusal)
    elif state.disk.gc_seq is not None:
        state.disk.gc_seq = None
    else:
        final_answer.end_step(state)


def _interrupt(state: RunState, worker: Worker, refusal: ev.Refusal | None) -> None:
    if submission := worker.submission:
        leases.finish_with_lease(state, submission.lease_seq)
        submission.cut_short = submission.cut_short or state.status != "pausing"
        if worker.phase == "evaluating":
            worker.submission = None
    if worker.phase == "acting":
        open_call(worker).interrupted = True
    if refusal and (call := worker.thread.call):
        call.refusal = refusal
    if isinstance(worker.request, ev.WritesRefused):
        worker.workspace.stray = worker.request.paths


def on_worker_stopped(state: RunState, event: ev.WorkerStopped) -> None:
    assert not state.commands_of(state.worker_of(event))
