"""A submission is evaluated, and the gate's verdict makes it a stage or a rejected attempt."""

from __future__ import annotations

from typing import TYPE_CHECKING
from zlib import crc32

import msgspec

from eventflow.core import events as ev
from eventflow.core import final_answer, leases, trials
from eventflow.core.budget import Resources, charge_usage
from eventflow.core.conversation import NOTE_CHARS, add_result
from eventflow.core.final_answer import Candidate
from eventflow.core.setbacks import Setbacks
from eventflow.core.units import headline
from eventflow.core.values import Evidence, Value
from eventflow.core.workspace import submission_mark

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


class Stage(Value, frozen=True, kw_only=True):
    number: int
    seq: int
    clock_ms: int
    worker: str
    branch: int
    researcher: str
    parent: int | None
    tree: str
    artifact: str
    command: str | None
    evaluation_seq: int
    score: float
    evidence: Evidence
    card: Card
    resources: Resources  # What its worker used since that worker's previous stage.

    @property
    def anchor(self) -> ev.Anchor:
        return ev.Anchor(seq=self.seq, tree=self.tree, stage=self.number)


class Draft(msgspec.Struct, kw_only=True):
    """What a worker has done towards its next stage."""

    since_seq: int = 0
    edited: list[str] = []
    rejected: list[Attempt] = []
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
    if state.task.rebuild:
        own_cpus, _ = leases.share(state, worker)
        cpus = min(max(own_cpus, 1), len(pool.cpus))
    return ev.EvaluationRequested(
        worker=worker.name,
        tree=worker.workspace.tree,
        summary=summary,
        command=command,
        cpus=cpus,
        gpus=min(state.task.evaluation_gpus, len(pool.gpus)),
    )


def on_evaluation_requested(state: RunState, event: ev.EvaluationRequested) -> None:
    if event.cpus or event.gpus:
        leases.request_lease(state, event.worker, event.cpus, event.gpus)


def on_evaluated(state: RunState, event: ev.Evaluated) -> None:
    worker = state.worker_of(event)
    leases.finish_with_lease(state, worker.phase_seq)
    charge_usage(state, worker, event.usage)
    worker.workspace.submitted = submission_mark(state, worker)
    state.evaluation_ms = event.usage.elapsed_ms


def on_gate_decided(state: RunState, verdict: ev.GateDecided) -> None:
    worker = state.worker_of(verdict)
    evaluated = worker.request
    assert isinstance(evaluated, ev.Evaluated) and verdict.evaluation_seq == worker.phase_seq
    candidate = _candidate(worker, evaluated, verdict)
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
        add_result(state, worker, len(evaluated.evidence.message) + NOTE_CHARS)
    if candidate:
        trials.count_score(state, worker, evaluated, verdict.stage)
        final_answer.add_candidate(state, candidate)
        worker.draft.longest_ms = 0
        state.setbacks = Setbacks()
    else:
        state.setbacks.add("invalid_results", verdict.reason)
    if verdict.accepted:
        assert candidate is not None and verdict.stage == len(state.stages) + 1
        _add_stage(state, worker, evaluated, verdict, candidate)
    else:
        _add_attempt(state, worker, evaluated, verdict)


def _candidate(worker: Worker, evaluated: ev.Evaluated, verdict: ev.GateDecided) -> Candidate | None:
    """The result, if it is valid."""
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
        elapsed_ms=worker.draft.longest_ms,
        scoring_ms=evaluated.usage.elapsed_ms,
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
    number = len(state.stages) + 1
    assert verdict.parent is None or 0 < verdict.parent < number
    card = Card(
        summary=headline(evaluated.summary, _SUMMARY_CHARS),
        edited=tuple(worker.draft.edited),
        rejected=tuple(worker.draft.rejected),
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
        resources=worker.draft.resources,
    )
    state.stages.append(stage)
    state.stage_of_artifact[stage.artifact] = number
    branch.rival = number
    branch.best = number
    worker.stage = number
    worker.draft = Draft(since_seq=state.seq)
    if not state.researcher_at(worker).sets_floor:
        state.stages_above_floor += 1
    elif state.beats(stage.score, state.floor):
        state.floor_number = number
    if state.beats(stage.score, state.best):
        state.best_number = number
        state.barren_branches = 0
        branch.made_best = True
        final_answer.answer_with(state, candidate)
