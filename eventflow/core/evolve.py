"""How each event changes the state. It applies what was recorded, and never decides anything again.

`evolve` is deterministic and touches nothing outside the state. It updates that state in place, because
a copy for each event would make long logs slow to fold.
"""

from collections.abc import Callable, Iterable
from typing import Any

from eventflow.core import (
    branches,
    cautions,
    claims,
    commands,
    compaction,
    conversation,
    delegation,
    disk,
    final_answer,
    findings,
    leases,
    lifecycle,
    model_failures,
    noise,
    stages,
    tool_calls,
    turns,
    withdrawals,
    worker,
    workspace,
)
from eventflow.core import events as ev
from eventflow.core.errors import IllegalMoveError
from eventflow.core.machine import Phase, moves_of
from eventflow.core.state import RunState


def _nothing_more(state: RunState, event: ev.Event) -> None:
    """For an event that moves only the clock or a worker's phase."""


HANDLERS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.RunStarted: lifecycle.on_run_started,
    ev.RunResumed: lifecycle.on_run_resumed,
    ev.RunForked: lifecycle.on_run_forked,
    ev.Heartbeat: _nothing_more,
    ev.CrashNoticed: lifecycle.on_crash_noticed,
    ev.Steered: conversation.on_steered,
    ev.RewindRequested: lifecycle.on_rewind_requested,
    ev.WithdrawalRequested: withdrawals.on_withdrawal_requested,
    ev.StagesWithdrawn: withdrawals.on_stages_withdrawn,
    ev.StopRequested: lifecycle.on_stop_requested,
    ev.PauseRequested: lifecycle.on_pause_requested,
    ev.RunPaused: lifecycle.on_run_paused,
    ev.ResearchEnded: lifecycle.on_research_ended,
    ev.RunEnded: lifecycle.on_run_ended,
    ev.SlotReserved: workspace.on_slot_reserved,
    ev.WorkerLost: workspace.on_worker_lost,
    ev.WorkInterrupted: worker.on_work_interrupted,
    ev.WorkerStopped: worker.on_worker_stopped,
    ev.BranchEnded: branches.on_branch_ended,
    ev.BranchOpened: branches.on_branch_opened,
    ev.FindingNoted: findings.on_finding_noted,
    ev.WorkspaceRestored: workspace.on_workspace_restored,
    ev.TurnRequested: turns.on_turn_requested,
    ev.PromptSent: turns.on_prompt_sent,
    ev.ModelReplied: turns.on_model_replied,
    ev.ModelFailed: model_failures.on_model_failed,
    ev.StepProposed: turns.on_step_proposed,
    ev.PromptCompacted: compaction.on_prompt_compacted,
    ev.RoleDelegated: delegation.on_role_delegated,
    ev.RoleReturned: delegation.on_role_returned,
    ev.ToolCalled: tool_calls.on_tool_called,
    ev.ToolStarted: tool_calls.on_tool_started,
    ev.ToolFinished: tool_calls.on_tool_finished,
    ev.ToolAnswered: tool_calls.on_tool_answered,
    ev.CommandRequested: commands.on_command_requested,
    ev.CommandAwaited: commands.on_command_awaited,
    ev.CommandStopRequested: commands.on_command_stop_requested,
    ev.CommandStarted: commands.on_command_started,
    ev.CommandFinished: commands.on_command_finished,
    ev.LeaseGranted: leases.on_lease_granted,
    ev.LeaseReleased: leases.on_lease_released,
    ev.SnapshotRequested: _nothing_more,
    ev.SnapshotTaken: workspace.on_snapshot_taken,
    ev.WritesRefused: workspace.on_writes_refused,
    ev.CodeReverted: workspace.on_code_reverted,
    ev.GcRequested: disk.on_gc_requested,
    ev.BlobsDropped: _nothing_more,
    ev.GcFinished: disk.on_gc_finished,
    ev.EvaluationRequested: stages.on_evaluation_requested,
    ev.Evaluated: stages.on_evaluated,
    ev.MeasurementRequested: worker.on_measurement_requested,
    ev.Measured: worker.on_measured,
    ev.NoiseLearned: noise.on_noise_learned,
    ev.GateDecided: stages.on_gate_decided,
    ev.CautionRaised: cautions.on_caution_raised,
    ev.ClaimMade: claims.on_claim_made,
    ev.BlendRequested: final_answer.begin_step,
    ev.Blended: final_answer.on_blended,
    ev.RerunRequested: final_answer.begin_command,
    ev.RerunFinished: final_answer.on_rerun_finished,
    ev.MixRequested: final_answer.begin_step,
    ev.Mixed: final_answer.on_mixed,
    ev.SaveRequested: final_answer.begin_command,
    ev.Saved: final_answer.on_saved,
}
_MOVES = {kind: moves_of(str(kind.__struct_config__.tag)) for kind in HANDLERS}


def evolve(state: RunState | None, event: ev.Event) -> RunState:
    """The state after one more event. An event with no legal move is refused."""
    if state is None:
        if not isinstance(event, ev.RunStarted):
            raise IllegalMoveError(f"event 1 is {event.type}, but a run begins with run_started")
        return lifecycle.begin(event)
    kind = type(event)
    phase: Phase | None = None
    if (name := event.worker) is not None:
        mover = state.workers.get(name)
        if mover is None:
            raise IllegalMoveError(f"event {state.seq + 1} names the unknown worker {name}")
        if (moves := _MOVES[kind]) and (phase := moves.get(mover.phase)) is None:
            raise IllegalMoveError(
                f"event {state.seq + 1} is {event.type}, no legal move while {name} is {mover.phase}"
            )
    state.seq += 1
    state.clock_ms = event.clock_ms
    try:
        HANDLERS[kind](state, event)
    except (LookupError, AssertionError) as error:
        raise IllegalMoveError(
            f"event {state.seq} is {event.type}, which nothing before it allows"
        ) from error
    if phase and mover and phase != mover.phase:
        mover.phase = phase
        mover.phase_seq = state.seq
        mover.request = event
    return state


def fold(events: Iterable[ev.Event], state: RunState | None = None) -> RunState:
    for event in events:
        state = evolve(state, event)
    if state is None:
        raise IllegalMoveError("the log holds no events")
    return state
