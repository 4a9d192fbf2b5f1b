"""What events of the whole run do to the state: its life, requests, storage and the final answer."""

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.errors import IllegalMoveError
from eventflow.core.machine import NEXT_PHASE
from eventflow.core.setbacks import Setbacks
from eventflow.core.state import Answer, Candidate, Claim, Final, RunState, Skipped, Step, Worker
from eventflow.core.units import MAX_WORKERS

PAUSE_GRACE_MS = 3_000
NOTE_CHARS = 250  # An estimate of the wording around whatever a message quotes.


def worker_of(state: RunState, event: ev.Event) -> Worker:
    return state.workers[event.worker or ""]


def note(state: RunState, worker: Worker, chars: int = 0) -> None:
    """Have the role at work hear of the current event at its next turn."""
    if worker.threads and state.role(worker):
        worker.thread.notes.append(Step(seqs=[state.seq], chars=chars + NOTE_CHARS))


def settle_claim(state: RunState, holder_seq: int) -> None:
    """The holder needs its cores no more: a lease is due for release, and a queued claim is withdrawn."""
    if claim := state.claims.get(holder_seq):
        claim.done = True
        if claim.lease is None:
            del state.claims[holder_seq]


def begin(event: ev.RunStarted) -> RunState:
    start = ev.Anchor(seq=1, tree=event.tree, stage=None)
    state = RunState(setup=event.setup, start=start, clock_ms=event.clock_ms)
    _hire(state)
    return state


def _hire(state: RunState) -> None:
    if not 0 < state.options.workers <= MAX_WORKERS:
        raise IllegalMoveError(f"a run has 1 to {MAX_WORKERS} workers, not {state.options.workers}")
    for index in range(len(state.workers), state.options.workers):
        state.workers[f"w{index}"] = Worker(name=f"w{index}", index=index, tree=state.start.tree)


def _wake(worker: Worker, event: ev.Event) -> None:
    """A halted run's workspace is out of the controller's sight, so a person may have edited it."""
    worker.phase = NEXT_PHASE[event.type].get(worker.phase, worker.phase)
    if worker.branch:
        at_rest = worker.unsettled in (None, "user") and worker.phase != "restoring"
        worker.unsettled = "user" if at_rest else "recovery"


def on_run_started(state: RunState, event: ev.RunStarted) -> None:
    raise AssertionError("A run starts once.")


def on_run_resumed(state: RunState, event: ev.RunResumed) -> None:
    assert state.halted
    if state.status == "ended":
        state.barren_branches = 0
    state.setup, state.status, state.changed_task_verdicts = event.setup, "researching", 0
    state.stop_asked, state.ending, state.pause, state.swept = False, None, None, False
    state.final = Final(done=True, failed=state.final.failed) if state.final.done else Final()
    state.setbacks = Setbacks()
    if event.changed:
        state.models.clear()
        for trial in state.trials:  # Other options may be what such a trial lacked.
            if trial.status == "out_of_memory" or (trial.status == "failed" and not state.stages):
                trial.status = "interrupted"
    _hire(state)
    for worker in state.workers.values():
        _wake(worker, event)
        worker.slot, worker.tended, worker.spent_at = None, False, None
        worker.failure, worker.failed_attempts = None, 0
        for thread in worker.threads:
            thread.briefed_seq = state.seq
            thread.unexplained = 0
        if worker.threads:
            worker.threads[0].role = state.setup.team.lead
            if worker.thread.steps:
                note(state, worker)


def on_run_forked(state: RunState, event: ev.RunForked) -> None:
    _abandon(state, "fork")


def on_crash_noticed(state: RunState, event: ev.CrashNoticed) -> None:
    for seq, output in event.outputs.items():
        state.commands[seq].last_output = output
    _abandon(state, "crash")


def _abandon(state: RunState, reason: ev.PauseReason) -> None:
    """Whatever was under way will never report back, so the pause has no grace."""
    state.status, state.pause = "pausing", ev.PauseRequested(reason=reason)
    state.pause_deadline_ms = state.clock_ms


def on_heartbeat(state: RunState, event: ev.Heartbeat) -> None:
    """Only the clock moves."""


def on_steered(state: RunState, event: ev.Steered) -> None:
    state.steering.append(event.text)
    state.barren_branches = 0
    for worker in state.workers.values():
        for thread in worker.threads:
            if thread.fixed_chars:  # Otherwise its first prompt is still to be made, and will hold the text.
                thread.notes.append(Step(seqs=[state.seq], chars=len(event.text) + NOTE_CHARS))


def on_rewind_requested(state: RunState, event: ev.RewindRequested) -> None:
    worker = worker_of(state, event)
    worker.rewind, state.barren_branches = event.anchor, 0
    if state.halted:
        _wake(worker, event)
        worker.tended = state.options.ray is None  # A cluster's workspace is out of reach until a resume.


def on_stop_requested(state: RunState, event: ev.StopRequested) -> None:
    state.stop_asked = True


def on_pause_requested(state: RunState, event: ev.PauseRequested) -> None:
    assert state.status in ("researching", "closing")
    state.status, state.pause = "pausing", event
    state.pause_deadline_ms = state.clock_ms + PAUSE_GRACE_MS


def on_run_paused(state: RunState, event: ev.RunPaused) -> None:
    assert state.status == "pausing" and not state.commands and not state.claims
    state.status = "paused"


def on_research_ended(state: RunState, event: ev.ResearchEnded) -> None:
    assert state.status == "researching"
    state.status, state.ending = "closing", event


def on_run_ended(state: RunState, event: ev.RunEnded) -> None:
    assert state.status == "closing" and not state.commands and not state.claims
    state.status = "ended"
    if state.answer and state.candidates and (skipped := _skipped(state, state.answer)):
        state.answer = replace(state.answer, skipped=skipped)


def _skipped(state: RunState, answer: Answer) -> tuple[Skipped, ...]:
    """The steps of the final answer that failed, and those for which there was no time."""
    final = state.final
    if not final.blended and not final.done:
        return (Skipped(step="blend"),)
    if answer.kind == "stage" or not state.task.has_test_rows:
        return tuple(final.failed)
    skipped = list(final.failed)
    for member, _ in answer.members:
        seq = member.evaluation_seq
        if seq not in final.reruns and seq not in answer.refitted and not _has_failed(final, member):
            problem = None if member.command else "it was submitted with no command"
            skipped.append(Skipped(step="rerun", member=member, problem=problem))
    if not final.done and any(final.reruns.values()):
        skipped.append(Skipped(step="mix"))
    return tuple(skipped)


def _has_failed(final: Final, member: Candidate) -> bool:
    return any(one.member == member for one in final.failed)


def on_sweep_requested(state: RunState, event: ev.SweepRequested) -> None:
    state.sweep_seq = state.seq


def on_blobs_dropped(state: RunState, event: ev.BlobsDropped) -> None:
    """The store knows what it lacks; the event tells a reader that the lack is no damage."""


def on_sweep_finished(state: RunState, event: ev.SweepFinished) -> None:
    state.sweep_seq, state.swept, state.stored_bytes = None, True, event.stored_bytes


def _begin_final_step(state: RunState, event: ev.Event) -> None:
    assert state.status == "closing" and state.final.request is None
    state.final.request, state.final.request_seq = event, state.seq


def end_final_step(state: RunState) -> None:
    assert state.final.request is not None
    state.final.request = None
    settle_claim(state, state.final.request_seq)


def on_blend_requested(state: RunState, event: ev.BlendRequested) -> None:
    _begin_final_step(state, event)


def on_blended(state: RunState, event: ev.Blended) -> None:
    end_final_step(state)
    state.final.blended = state.blend_seen = True
    state.final.done = event.artifact is None or not state.task.has_test_rows
    if event.problem:
        state.final.failed.append(Skipped(step="blend", problem=event.problem))
    if event.artifact:
        known = {candidate.evaluation_seq: candidate for candidate in state.candidates}
        members = tuple((known[member.evaluation_seq], member.weight) for member in event.members)
        state.answer = Answer(
            kind="blend", artifact=event.artifact, members=members, pooled_score=event.score
        )


def on_rerun_requested(state: RunState, event: ev.RerunRequested) -> None:
    _begin_final_step(state, event)
    state.claims[state.seq] = Claim(worker=None, cpus=event.cpus, gpus=event.gpus, queued_ms=state.clock_ms)


def on_rerun_finished(state: RunState, event: ev.RerunFinished) -> None:
    end_final_step(state)
    state.final.reruns[event.evaluation_seq] = event.artifact
    state.resources.add_usage(event.usage)
    if event.artifact is None:
        member = next(one for one in state.candidates if one.evaluation_seq == event.evaluation_seq)
        state.final.failed.append(Skipped(step="rerun", member=member, problem=event.problem or "it failed"))


def on_mix_requested(state: RunState, event: ev.MixRequested) -> None:
    _begin_final_step(state, event)


def on_mixed(state: RunState, event: ev.Mixed) -> None:
    end_final_step(state)
    state.final.done = True
    if event.problem:
        state.final.failed.append(Skipped(step="mix", problem=event.problem))
    if event.artifact and state.answer:
        refitted = tuple(seq for seq, artifact in state.final.reruns.items() if artifact)
        state.answer = replace(state.answer, kind="rerun", artifact=event.artifact, refitted=refitted)
