"""A submission is evaluated, and the gate's verdict makes it a stage or a rejected attempt."""

from __future__ import annotations

from typing import TYPE_CHECKING
from zlib import crc32

import msgspec

from eventflow.core import convergence, final_answer, leases, lines, noise, races, trials
from eventflow.core import events as ev
from eventflow.core.budget import Resources, charge_usage
from eventflow.core.conversation import NOTE_CHARS, add_result
from eventflow.core.estimates import negligible
from eventflow.core.final_answer import Candidate
from eventflow.core.setbacks import Setbacks
from eventflow.core.units import headline
from eventflow.core.values import Evidence, Value
from eventflow.core.withdrawals import sources_of
from eventflow.core.workspace import plan_revert, submission_mark

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

_ATTEMPTS_REMEMBERED = 3
_EDITS_REMEMBERED = 12
_SUMMARY_CHARS = 400


class Attempt(Value, frozen=True, kw_only=True):
    """A result that the gate rejected."""

    evaluation_seq: int
    summary: str
    reason: str


class Card(Value, frozen=True, kw_only=True):
    """The compact memory of a stage: what was done on the way from its parent."""

    summary: str
    edited: tuple[str, ...]
    rejected: tuple[Attempt, ...]
    within_noise: bool
    newer_code: tuple[str, ...]
    seed_edits: tuple[str, ...]


class Stage(Value, frozen=True, kw_only=True):
    number: int
    seq: int
    clock_ms: int
    worker: str
    branch: int
    researcher: str
    parent: int | None
    second_parent: int | None = None  # The stage that was combined with its parent.
    tree: str
    artifact: str
    code: str | None  # This field and the next are those of its evaluation.
    outputs: str | None
    command: str | None
    evaluation_seq: int
    score: float  # If it was measured more than once, the mean.
    std_error: float | None
    evidence: Evidence  # Of its first measurement.
    sources: tuple[int, ...]  # Its parents, and the stages that it borrowed from.
    elapsed_ms: int  # Of the longest command that led to it.
    scoring_ms: int
    cpus: int  # That it was scored on.
    card: Card
    resources: Resources  # What its worker used since that worker's previous stage.

    @property
    def anchor(self) -> ev.Anchor:
        return ev.Anchor(seq=self.seq, tree=self.tree, stage=self.number)

    def as_candidate(self) -> Candidate:
        return Candidate(
            evaluation_seq=self.evaluation_seq,
            stage=self.number,
            tree=self.tree,
            artifact=self.artifact,
            command=self.command,
            score=self.score,
            elapsed_ms=self.elapsed_ms,
            scoring_ms=self.scoring_ms,
            sources=self.sources,
        )


class Draft(msgspec.Struct, kw_only=True):
    """What a worker has done towards its next stage."""

    since_seq: int = 0
    edited: list[str] = []
    rejected: list[Attempt] = []
    borrowed: list[int] = []  # The stages that it has copied files from.
    second_parent: int | None = None
    resources: Resources = msgspec.field(default_factory=Resources)
    longest_ms: int = 0  # Of the commands since the last valid result.

    def add_edits(self, paths: list[str]) -> None:
        self.edited = list(dict.fromkeys(self.edited + paths[:_EDITS_REMEMBERED]))[:_EDITS_REMEMBERED]


def request_evaluation(
    state: RunState, worker: Worker, summary: str, command: str | None
) -> ev.EvaluationRequested:
    """A plain evaluator is light and takes no cores, so that no one's training holds up a verdict."""
    pool = state.setup.pool
    cpus = 0
    gpus = min(state.task.evaluation_gpus, len(pool.gpus))
    if state.task.measures_code:
        cpus, gpus = leases.measuring_share(state)
    elif state.task.rebuild:
        own_cpus, _ = leases.share(state, worker)
        cpus = min(max(own_cpus, 1), len(pool.cpus))
    return ev.EvaluationRequested(
        worker=worker.name,
        tree=worker.workspace.tree,
        summary=summary,
        command=command,
        cpus=cpus,
        gpus=gpus,
        seed=races.first_seed(state, worker) if state.task.rebuild else None,
    )


def on_evaluation_requested(state: RunState, event: ev.EvaluationRequested) -> None:
    state.worker_of(event).submission = races.Submission(request=event, lease_seq=state.seq)
    if event.cpus or event.gpus:
        leases.request_lease(state, event.worker, event.cpus, event.gpus)


def on_evaluated(state: RunState, event: ev.Evaluated) -> None:
    worker = state.worker_of(event)
    submission = races.submission_of(worker)
    submission.evaluated = event
    submission.evaluation_seq = state.seq
    evidence = event.evidence
    submission.alone = [
        noise.Sample(seed=submission.request.seed, score=evidence.score, holdout=evidence.holdout)
    ]
    if noise.repeats(state) == 1:  # Otherwise a race may follow, on the same lease.
        leases.finish_with_lease(state, submission.lease_seq)
    charge_usage(state, worker, event.usage)
    worker.workspace.submitted = submission_mark(state, worker)
    state.evaluation_ms = event.usage.elapsed_ms


def on_gate_decided(state: RunState, verdict: ev.GateDecided) -> None:
    worker = state.worker_of(verdict)
    submission = races.submission_of(worker)
    evaluated = submission.evaluated
    assert evaluated is not None and verdict.evaluation_seq == submission.evaluation_seq
    leases.finish_with_lease(state, submission.lease_seq)
    candidate = _candidate(state, worker, evaluated, verdict)
    state.task_change = evaluated.task_change
    state.changed_task_verdicts = state.changed_task_verdicts + 1 if evaluated.task_change else 0
    state.holdout_used = state.blend_seen
    branch = state.branch(worker)
    branch.attempts += 1
    branch.plateau = 0 if verdict.accepted and not verdict.within_noise else branch.plateau + 1
    if call := worker.thread.call:
        call.started = True
        call.failed = candidate is None
        call.output_hash = crc32((evaluated.artifact or "").encode())
        call.results.append(verdict.evaluation_seq)
        add_result(state, worker, len(evaluated.evidence.message) + len(evaluated.printed) + NOTE_CHARS)
    if candidate:
        trials.count_score(state, worker, evaluated, verdict.stage)
        final_answer.add_candidate(state, candidate)
        worker.draft.longest_ms = 0
        if not state.researcher_at(worker).sets_floor:
            state.tries += 1
        state.setbacks = Setbacks()
    else:
        state.setbacks.add("invalid_results", verdict.reason)
    best_before = state.best
    if verdict.accepted:
        assert candidate is not None and verdict.stage == len(state.stages) + 1
        _add_stage(state, worker, evaluated, verdict, candidate)
    else:
        _add_attempt(state, worker, evaluated, verdict)
        plan_revert(state, worker, evaluated, verdict.evaluation_seq)
    if candidate:
        lines.count_result(state, worker, verdict)
    if candidate and verdict.trace[-1].name == "better":
        made_ms = candidate.elapsed_ms + candidate.scoring_ms
        convergence.count_result(state, worker, made_ms, real_gain=_is_real_gain(state, verdict, best_before))
    worker.submission = None
    state.examine_at = state.seq


def _is_real_gain(state: RunState, verdict: ev.GateDecided, best_before: Stage | None) -> bool:
    if state.best is None or state.best is best_before:
        return False
    return best_before is None or not (
        verdict.within_noise or negligible(state.best.score, best_before.score)
    )


def _candidate(
    state: RunState, worker: Worker, evaluated: ev.Evaluated, verdict: ev.GateDecided
) -> Candidate | None:
    """The result, if it is valid."""
    score = evaluated.evidence.score if verdict.score is None else verdict.score
    last_check = verdict.trace[-1].name
    if score is None or evaluated.artifact is None or last_check not in ("new", "room", "better"):
        return None
    trial = trials.running_trial(state, worker)
    return Candidate(
        evaluation_seq=verdict.evaluation_seq,
        stage=verdict.stage,
        tree=evaluated.tree,
        artifact=evaluated.artifact,
        command=evaluated.command,
        score=score,
        elapsed_ms=worker.draft.longest_ms,
        scoring_ms=evaluated.usage.elapsed_ms,
        sources=sources_of(worker),
        cases=evaluated.evidence.cases,
        conclusive=trial is not None and trial.conclusive,
    )


def _add_attempt(state: RunState, worker: Worker, evaluated: ev.Evaluated, verdict: ev.GateDecided) -> None:
    attempt = Attempt(
        evaluation_seq=verdict.evaluation_seq,
        summary=headline(evaluated.summary, 160),
        reason=headline(verdict.reason, 160),
    )
    branch = state.branch(worker)
    worker.draft.rejected = [*worker.draft.rejected, attempt][-_ATTEMPTS_REMEMBERED:]
    branch.rejected = [*branch.rejected, attempt][-_ATTEMPTS_REMEMBERED:]


def _add_stage(
    state: RunState, worker: Worker, evaluated: ev.Evaluated, verdict: ev.GateDecided, candidate: Candidate
) -> None:
    branch = state.branch(worker)
    submission = races.submission_of(worker)
    number = len(state.stages) + 1
    assert verdict.parent is None or 0 < verdict.parent < number
    card = Card(
        summary=headline(evaluated.summary, _SUMMARY_CHARS),
        edited=tuple(worker.draft.edited),
        rejected=tuple(worker.draft.rejected),
        within_noise=verdict.within_noise,
        newer_code=evaluated.newer_code,
        seed_edits=evaluated.seed_edits,
    )
    stage = Stage(
        number=number,
        seq=state.seq,
        clock_ms=state.clock_ms,
        worker=worker.name,
        branch=worker.branch,
        researcher=branch.opened.researcher,
        parent=verdict.parent,
        second_parent=verdict.second_parent,
        tree=candidate.tree,
        artifact=candidate.artifact,
        code=evaluated.code,
        outputs=evaluated.outputs,
        command=candidate.command,
        evaluation_seq=candidate.evaluation_seq,
        score=candidate.score,
        std_error=verdict.std_error or evaluated.evidence.std_error,
        evidence=evaluated.evidence,
        sources=candidate.sources,
        elapsed_ms=candidate.elapsed_ms,
        scoring_ms=candidate.scoring_ms,
        cpus=submission.request.cpus,
        card=card,
        resources=worker.draft.resources,
    )
    state.stages.append(stage)
    state.samples[number] = submission.race.own or submission.alone
    state.stage_of_artifact[stage.artifact] = number
    branch.rival = number
    branch.best = number
    worker.stage = number
    worker.draft = Draft(since_seq=state.seq)
    is_best = state.beats(stage.score, state.best) if verdict.best is None else verdict.best
    if not state.researcher_at(worker).sets_floor:
        state.stages_above_floor += 1
    elif state.beats(stage.score, state.floor):
        state.floor_number = number
    if is_best:
        state.best_number = number
        state.barren_branches = 0
        branch.made_best = True
        final_answer.answer_with(state, candidate)
