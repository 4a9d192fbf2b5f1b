"""What branches, evaluations and the gate's verdicts do to the state. Stages are projected here."""

from bisect import insort
from zlib import crc32

from eventflow.core import events as ev
from eventflow.core.evolve_run import NOTE_CHARS, settle_claim, worker_of
from eventflow.core.evolve_work import add_result
from eventflow.core.setbacks import Setbacks
from eventflow.core.state import (
    Answer,
    Attempt,
    Branch,
    Candidate,
    Card,
    Claim,
    Final,
    Resources,
    RunState,
    Stage,
    Thread,
    Worker,
)
from eventflow.core.units import headline
from eventflow.core.values import gain

MAX_CANDIDATES = 200
_ATTEMPTS_REMEMBERED = 3
_SUMMARY_CHARS = 400


def submission_mark(state: RunState, worker: Worker) -> str | None:
    """What must change for a new evaluation to be worth it: the artifact, or the code that rebuilds it."""
    return worker.tree if state.task.rebuild else worker.artifact


def on_branch_ended(state: RunState, event: ev.BranchEnded) -> None:
    worker = worker_of(state, event)
    branch = state.branch(worker)
    assert branch.ended is None and event.branch == worker.branch
    branch.ended, worker.lesson = event, None
    if event.trigger == "handover":
        state.floor_set, state.barren_branches = True, 0
    elif event.trigger != "user" and not branch.made_best:
        state.barren_branches += 1


def on_branch_opened(state: RunState, event: ev.BranchOpened) -> None:
    worker = worker_of(state, event)
    assert event.branch == len(state.branches) + 1
    state.branches.append(
        Branch(opened=event, rival=event.anchor.stage if event.action == "continue" else None)
    )
    state.floor_set |= event.researcher == "model"
    worker.branch, worker.stage = event.branch, event.anchor.stage
    if not event.current:
        worker.threads = [Thread(role=state.setup.team.lead, briefed_seq=state.seq)]
        worker.since_seq, worker.edited, worker.rejected, worker.longest_ms = state.seq, [], [], 0
    elif event.researcher == "model":
        add_result(state, worker, len(event.plan))
    worker.thread.briefed_seq = state.seq
    worker.failures = worker.repeats = worker.idle_replies = 0
    worker.asked, worker.choice, worker.located, worker.fold_text = False, None, None, None
    if event.chosen_by == "user":
        worker.rewind, worker.spent_at = None, None


def on_workspace_restored(state: RunState, event: ev.WorkspaceRestored) -> None:
    worker = worker_of(state, event)
    worker.tree, worker.artifact, worker.size_bytes = event.tree, event.artifact, event.size_bytes
    worker.tended = worker.tended and worker.rewind is not None
    if not state.branch(worker).opened.current:
        worker.unsettled, worker.submitted = None, submission_mark(state, worker)
        worker.maker = None


def on_evaluation_requested(state: RunState, event: ev.EvaluationRequested) -> None:
    if event.cpus or event.gpus:
        state.claims[state.seq] = Claim(
            worker=event.worker, cpus=event.cpus, gpus=event.gpus, queued_ms=state.clock_ms
        )


def on_evaluated(state: RunState, event: ev.Evaluated) -> None:
    worker = worker_of(state, event)
    settle_claim(state, worker.phase_seq)
    worker.submitted, state.evaluation_ms = submission_mark(state, worker), event.usage.elapsed_ms
    state.resources.add_usage(event.usage)
    worker.resources.add_usage(event.usage)


def on_gate_decided(state: RunState, event: ev.GateDecided) -> None:
    worker = worker_of(state, event)
    evaluated, branch = worker.request, state.branch(worker)
    assert isinstance(evaluated, ev.Evaluated) and event.evaluation_seq == worker.phase_seq
    evidence = evaluated.evidence
    candidate = _candidate(worker, evaluated, event)
    state.task_change, state.holdout_used = evaluated.task_change, state.blend_seen
    state.changed_task_verdicts = state.changed_task_verdicts + 1 if evaluated.task_change else 0
    branch.attempts += 1
    branch.plateau = 0 if event.accepted and not event.within_noise else branch.plateau + 1
    if call := worker.thread.call:
        call.started, call.failed = True, candidate is None
        call.output_hash = crc32((evaluated.artifact or "").encode())
        call.results.append(event.evaluation_seq)
        add_result(state, worker, len(evidence.message) + NOTE_CHARS)
    if candidate and worker.trial is not None:
        trial = state.trials[worker.trial]
        trial.status, trial.stage = "scored", event.stage
        trial.score, trial.std_error = evidence.score, evidence.std_error
    if candidate and state.task.table and all(old.artifact != candidate.artifact for old in state.candidates):
        insort(state.candidates, candidate, key=lambda one: gain(state.task.direction, 0, one.score))
        del state.candidates[MAX_CANDIDATES:]
        state.final = Final()
    if event.accepted:
        assert candidate is not None and event.stage == len(state.stages) + 1
        _add_stage(state, worker, evaluated, event, candidate)
    else:
        summary, reason = headline(evaluated.summary, 160), headline(event.reason, 160)
        attempt = Attempt(evaluation_seq=event.evaluation_seq, summary=summary, reason=reason)
        worker.rejected = [*worker.rejected, attempt][-_ATTEMPTS_REMEMBERED:]
        branch.rejected = [*branch.rejected, attempt][-_ATTEMPTS_REMEMBERED:]
    if candidate:
        worker.longest_ms = 0
        state.setbacks = Setbacks()
    else:
        state.setbacks.add("invalid_results", event.reason)


def _candidate(worker: Worker, evaluated: ev.Evaluated, verdict: ev.GateDecided) -> Candidate | None:
    score = evaluated.evidence.score
    if not evaluated.evidence.valid or score is None or evaluated.artifact is None or evaluated.task_change:
        return None
    return Candidate(
        evaluation_seq=verdict.evaluation_seq,
        stage=verdict.stage,
        tree=evaluated.tree,
        artifact=evaluated.artifact,
        command=evaluated.command,
        score=score,
        elapsed_ms=worker.longest_ms,
        scoring_ms=evaluated.usage.elapsed_ms,
    )


def _add_stage(
    state: RunState, worker: Worker, evaluated: ev.Evaluated, verdict: ev.GateDecided, candidate: Candidate
) -> None:
    branch, number = state.branch(worker), len(state.stages) + 1
    assert verdict.parent is None or 0 < verdict.parent < number
    card = Card(
        summary=headline(evaluated.summary, _SUMMARY_CHARS),
        edited=tuple(worker.edited),
        rejected=tuple(worker.rejected),
        within_noise=verdict.within_noise,
        newer_code=evaluated.newer_code,
    )
    stage = Stage(
        number=number,
        seq=state.seq,
        clock_ms=state.clock_ms,
        worker=worker.name,
        branch=worker.branch,
        researcher=branch.opened.researcher,
        parent=verdict.parent,
        tree=candidate.tree,
        artifact=candidate.artifact,
        command=candidate.command,
        evaluation_seq=candidate.evaluation_seq,
        score=candidate.score,
        evidence=evaluated.evidence,
        card=card,
        resources=worker.resources,
    )
    state.stages.append(stage)
    state.stage_of_artifact[stage.artifact] = number
    branch.rival = branch.best = worker.stage = number
    worker.since_seq, worker.edited, worker.rejected, worker.resources = state.seq, [], [], Resources()
    if stage.researcher == "model":
        state.counted_stages += 1
    elif state.beats(stage.score, state.floor):
        state.floor_number = number
    if state.beats(stage.score, state.best):
        state.best_number, branch.made_best, state.barren_branches = number, True, 0
        state.answer = Answer(kind="stage", artifact=stage.artifact, members=((candidate, 1.0),))
