"""A run's life: it starts, researches, and then closes or pauses. A halted run can be resumed or rewound."""

from eventflow.core import budget, claims, convergence, disk, final_answer, findings, trials, workspace
from eventflow.core import events as ev
from eventflow.core.conversation import resume_conversation
from eventflow.core.errors import IllegalMoveError
from eventflow.core.machine import NEXT_PHASE
from eventflow.core.researchers import researcher_for
from eventflow.core.setbacks import Setbacks, cause_of_ending
from eventflow.core.state import RunState, Worker
from eventflow.core.units import MAX_WORKERS

PAUSE_GRACE_MS = 3_000
_CHANGED_TASK_VERDICTS = 3


def halt_research(state: RunState) -> ev.Event | None:
    """The end or the pause that comes before whatever the workers would do."""
    if state.status != "researching":
        return None
    if reason := budget.stop_rule(state):
        return _end_research(state, reason)
    if _floor_has_failed(state):
        return ev.ResearchEnded(reason="exhausted", cause="floor")
    if state.changed_task_verdicts >= _CHANGED_TASK_VERDICTS:
        detail = f"No result can pass the gate, as {state.task_change}. Put the original back, and resume."
        return ev.PauseRequested(reason="task_changed", detail=detail)
    return None


def _floor_has_failed(state: RunState) -> bool:
    """If the untouched code cannot be measured, the command is wrong, and no researcher could fix that."""
    failed = any(trial.status == "failed" for trial in state.trials)
    return state.task.measures_code and failed and not state.stages


def next_move(state: RunState) -> ev.Event | None:
    """The run's own next move, once no worker has one."""
    match state.status:
        case "researching" if disk.gc_due(state):
            placed = [worker for worker in state.workers.values() if not workspace.unplaced(state, worker)]
            return disk.keep_limit(state, placed)
        case "researching":
            return _notice_standstill(state)
        case "closing":
            return _close(state)
        case "pausing":
            return _pause(state)
    return None


def _end_research(state: RunState, reason: ev.StopReason) -> ev.ResearchEnded:
    cause, detail = cause_of_ending(state, reason)
    return ev.ResearchEnded(reason=reason, cause=cause, detail=detail)


def _notice_standstill(state: RunState) -> ev.Event | None:
    """Budgets of calls, and a researcher's ideas, end research only once the last reply has been acted on."""
    working = [one for one in state.workers.values() if one.phase != "stopped" and researcher_for(state, one)]
    # A worker for which the cluster has no room is waited for only if no other has a slot.
    placed = [worker for worker in working if not workspace.unplaced(state, worker)]
    if (working and not placed) or any(worker.phase != "ready" for worker in placed):
        return None
    rests = {convergence.rest_reason(state, worker) for worker in placed}
    if rests and None not in rests and not state.commands:
        return _end_research(state, "time" if "time" in rests else "converged")
    reason = budget.spent_on_calls(state) if state.researcher.metered else "exhausted"
    return _end_research(state, reason) if reason else None


def _close(state: RunState) -> ev.Event | None:
    assert state.ending is not None
    if state.final.request or state.disk.gc_seq is not None:
        return ev.WorkInterrupted() if budget.overdue(state) else None
    if not budget.overdue(state) and any(_still_at_work(state, one) for one in state.workers.values()):
        return None
    if step := claims.next_measurement(state) or final_answer.next_final_step(state):
        return step
    if state.claim is None and (claim := claims.weigh(state)):
        return ev.ClaimMade(claim=claim)
    return ev.RunEnded(reason=state.ending.reason)


def _still_at_work(state: RunState, worker: Worker) -> bool:
    if worker.phase in ("idle", "stopped"):
        return False
    return worker.submission is not None or not workspace.unplaced(state, worker)


def _pause(state: RunState) -> ev.Event | None:
    assert state.pause is not None
    if state.final.request or state.disk.gc_seq is not None:
        return ev.WorkInterrupted()
    # A restore is safe to repeat, so the pause does not wait for one.
    storing = any(
        one.phase in ("acting", "waiting", "capturing", "undoing") for one in state.workers.values()
    )
    return None if storing or state.commands else ev.RunPaused(reason=state.pause.reason)


def begin(event: ev.RunStarted) -> RunState:
    start = ev.Anchor(seq=1, tree=event.tree, stage=None)
    state = RunState(setup=event.setup, start=start, clock_ms=event.clock_ms)
    _adopt(state, event.setup)
    if inheritance := event.setup.inheritance:
        for topic, text in inheritance.findings.items():
            findings.record(state, findings.Finding(topic=topic, text=text))
    return state


def _adopt(state: RunState, setup: ev.Setup) -> None:
    count = setup.options.workers
    if not 0 < count <= MAX_WORKERS:
        raise IllegalMoveError(f"a run has 1 to {MAX_WORKERS} workers, not {count}")
    state.setup = setup
    state.traits |= {researcher.name: researcher for researcher in setup.researchers}
    for index in range(len(state.workers), count):
        name = f"w{index}"
        files = workspace.WorkspaceState(tree=state.start.tree)
        state.workers[name] = Worker(name=name, index=index, workspace=files)


def _wake(worker: Worker, event: ev.Event) -> None:
    worker.phase = NEXT_PHASE[event.type].get(worker.phase, worker.phase)
    workspace.distrust(worker)


def on_run_started(state: RunState, event: ev.RunStarted) -> None:
    raise AssertionError("A run starts once.")


def on_run_resumed(state: RunState, event: ev.RunResumed) -> None:
    assert state.halted
    if state.status == "ended":
        state.barren_branches = 0
        convergence.challenge_anew(state)
    _adopt(state, event.setup)
    state.status = "researching"
    state.stop_asked = False
    state.ending = None
    state.pause = None
    state.changed_task_verdicts = 0
    state.disk.collected = False
    state.setbacks = Setbacks()
    state.claim = None
    state.examine_at = state.seq
    final_answer.start_over(state)
    if event.changed:
        state.models.clear()
        trials.allow_retries(state)
    for worker in state.workers.values():
        _wake(worker, event)
        worker.workspace.slot = None
        worker.next_branch.while_halted = False
        worker.ideas.ran_out_at = None
        worker.outage = None
        resume_conversation(state, worker)


def on_rewind_requested(state: RunState, event: ev.RewindRequested) -> None:
    worker = state.worker_of(event)
    worker.next_branch.rewind = event.anchor
    state.barren_branches = 0
    convergence.challenge_anew(state)
    if state.halted:
        _wake(worker, event)
        # A cluster's workspace is out of reach until a resume.
        worker.next_branch.while_halted = not state.setup.remote


def on_run_forked(state: RunState, event: ev.RunForked) -> None:
    _abandon(state, "fork")


def on_crash_noticed(state: RunState, event: ev.CrashNoticed) -> None:
    for seq, output in event.outputs.items():
        state.commands[seq].last_output = output
    _abandon(state, "crash")


def _abandon(state: RunState, reason: ev.PauseReason) -> None:
    """Whatever was under way will never report back, so the pause has no grace."""
    state.status = "pausing"
    state.pause = ev.PauseRequested(reason=reason)
    state.pause_deadline_ms = state.clock_ms


def on_stop_requested(state: RunState, event: ev.StopRequested) -> None:
    state.stop_asked = True


def on_pause_requested(state: RunState, event: ev.PauseRequested) -> None:
    assert state.status in ("researching", "closing")
    state.status = "pausing"
    state.pause = event
    state.pause_deadline_ms = state.clock_ms + PAUSE_GRACE_MS


def on_run_paused(state: RunState, event: ev.RunPaused) -> None:
    assert state.status == "pausing" and not state.commands and not state.lease_requests
    state.status = "paused"


def on_research_ended(state: RunState, event: ev.ResearchEnded) -> None:
    assert state.status == "researching"
    state.status = "closing"
    state.ending = event


def on_run_ended(state: RunState, event: ev.RunEnded) -> None:
    assert state.status == "closing" and not state.commands and not state.lease_requests
    state.status = "ended"
    final_answer.note_skipped_steps(state)
