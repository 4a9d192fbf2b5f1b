"""The answer that a run delivers: its best stage or, where the task allows, something better made of several.

For a task that is `combinable`, the valid results are blended. If it is also `refittable`, the blend's
members are run again on all labelled rows, and those outputs are mixed. If it `saves_model`, the
fitted members are then saved. Each step that fails, or does not fit the time, leaves the answer of the step
before it.
"""

from __future__ import annotations

from bisect import insort
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core import leases
from eventflow.core.budget import BLEND_MEMBERS, OVERTIME_MS, blending_ms, overdue
from eventflow.core.estimates import paired_error
from eventflow.core.review import Chart, Holdout, holdout_of
from eventflow.core.values import Value, gain

if TYPE_CHECKING:
    from eventflow.core.state import RunState

MAX_CANDIDATES = 200
_LEAST_RERUN_MS = 120_000
# In multiples of the run's longest command. A member's own time may be far too short, since its command
# may have found a trained model in the workspace.
_RERUN_PATIENCE = 5
_ERRORS_TO_OVERRULE = 3  # The lead on the search rows, in standard errors, that outweighs a conclusion.


class Candidate(Value, frozen=True, kw_only=True):
    """A valid artifact, accepted or not, that the final answer may draw on."""

    evaluation_seq: int
    stage: int | None
    tree: str
    artifact: str
    command: str | None
    score: float
    elapsed_ms: int  # How long it took to make.
    scoring_ms: int
    sources: tuple[int, ...] = ()  # The stages that it descends or borrowed from.
    cases: tuple[float, ...] = ()
    # Its researcher has weighed all earlier results for it, and its command only fits what was chosen.
    conclusive: bool = False

    @property
    def name(self) -> str:
        return f"stage-{self.stage}" if self.stage else f"event-{self.evaluation_seq}"


class Skipped(Value, frozen=True, kw_only=True):
    """A step of the final answer that gave nothing."""

    step: Literal["blend", "rerun", "mix", "save"]
    member: Candidate | None = None
    problem: str | None = None  # None when the time ran out.


class Answer(Value, frozen=True, kw_only=True):
    """What `result/` holds."""

    kind: Literal["stage", "blend", "rerun"]
    artifact: str
    members: tuple[tuple[Candidate, float], ...]  # With their weights.
    blend_score: float | None = None  # On the rows that chose the blend.
    holdout: Holdout | None = None  # A blend's, from before any rerun.
    charts: tuple[Chart, ...] = ()
    model: str | None = None  # The tree of the saved model.
    refitted: tuple[int, ...] = ()  # The members, by evaluation, that were run again on all rows.
    skipped: tuple[Skipped, ...] = ()


class FinalSteps(msgspec.Struct, kw_only=True):
    request: ev.AnyEvent | None = None  # The step under way.
    request_seq: int = 0
    blended: bool = False
    reruns: dict[int, str | None] = {}  # Each member's new artifact, by its evaluation.
    trees: dict[int, str] = {}  # Each member's workspace after its rerun.
    mixed: bool = False
    saved: bool = False
    failed: list[Skipped] = []
    done: bool = False


def answer_with(state: RunState, candidate: Candidate) -> None:
    state.answer = Answer(kind="stage", artifact=candidate.artifact, members=((candidate, 1.0),))


def holdout(state: RunState) -> Holdout | None:
    """The score of the delivered recipe on rows that did not choose it."""
    if state.answer is None or state.best is None:
        return None
    return holdout_of(state.best.evidence) if state.answer.kind == "stage" else state.answer.holdout


def add_candidate(state: RunState, candidate: Candidate) -> None:
    if not state.task.combinable:
        return
    if candidate.conclusive:
        state.candidates = [old for old in state.candidates if old.artifact != candidate.artifact]
    elif any(old.artifact == candidate.artifact for old in state.candidates):
        return
    insort(state.candidates, candidate, key=lambda one: gain(state.task.direction, 0, one.score))
    del state.candidates[MAX_CANDIDATES:]
    state.final = FinalSteps()


def next_final_step(state: RunState) -> ev.Event | None:
    """None when the answer stands."""
    final = state.final
    if final.done or state.answer is None or not state.candidates or overdue(state):
        return None
    if not final.blended:
        return ev.BlendRequested(candidates=_blend_candidates(state))
    for member, _ in sorted(state.answer.members, key=lambda pair: -pair[1]):
        if member.evaluation_seq not in final.reruns and (request := _rerun(state, member)):
            return request
    if any(final.reruns.values()) and not final.mixed:
        return ev.MixRequested()
    return _save(state) if state.task.saves_model and not final.saved else None


def _blend_candidates(state: RunState) -> tuple[int, ...]:
    """As many of the best as there is time for."""
    conclusions = [one for one in state.candidates if one.conclusive]
    candidates = [
        one for one in state.candidates if not any(_settles(state, each, one) for each in conclusions)
    ]
    count = len(candidates)
    if state.options.time_ms is not None:
        left_ms = state.options.time_ms - state.clock_ms
        count = max(left_ms // max(blending_ms(state, candidates[0]), 1), BLEND_MEMBERS)
    return tuple(one.evaluation_seq for one in candidates[:count])


def _settles(state: RunState, conclusion: Candidate, other: Candidate) -> bool:
    """A conclusion rests on all training rows, so the few search rows overrule it only if they are clear."""
    if other.evaluation_seq >= conclusion.evaluation_seq:
        return False
    error = paired_error(other.cases, conclusion.cases)
    lead = gain(state.task.direction, other.score, conclusion.score)
    return error is None or lead <= _ERRORS_TO_OVERRULE * error


def _timeout_ms(state: RunState, overtime_ms: int = 0) -> int:
    timeout_ms = max(state.longest_command_ms * _RERUN_PATIENCE, _LEAST_RERUN_MS)
    if state.options.time_ms is None:
        return timeout_ms
    return min(timeout_ms, state.options.time_ms + overtime_ms - state.clock_ms)


def _save(state: RunState) -> ev.SaveRequested | None:
    """Saving stores work that is done, so it may take a part of the overtime."""
    if (timeout_ms := _timeout_ms(state, OVERTIME_MS * 2 // 3)) <= 0:
        return None
    pool = state.setup.pool
    return ev.SaveRequested(cpus=len(pool.cpus), gpus=len(pool.gpus), timeout_ms=timeout_ms)


def _rerun(state: RunState, member: Candidate) -> ev.RerunRequested | None:
    timeout_ms = _timeout_ms(state)
    if not state.task.refittable:
        return None
    # Most of a trial's time goes on validating, which its rerun leaves out.
    is_trial = member.conclusive or state.researcher.sets_floor
    if not member.command or timeout_ms <= (0 if is_trial else member.elapsed_ms):
        return None
    pool = state.setup.pool
    return ev.RerunRequested(
        evaluation_seq=member.evaluation_seq, cpus=len(pool.cpus), gpus=len(pool.gpus), timeout_ms=timeout_ms
    )


def begin_step(state: RunState, event: ev.Event) -> None:
    assert state.status == "closing" and state.final.request is None
    state.final.request = event
    state.final.request_seq = state.seq


def end_step(state: RunState) -> None:
    assert state.final.request is not None
    state.final.request = None
    leases.finish_with_lease(state, state.final.request_seq)


def start_over(state: RunState) -> None:
    """After a resume, steps that were cut short or had no time are taken again from the blend on."""
    lacked_time = state.answer is not None and any(step.problem is None for step in state.answer.skipped)
    stands = state.final.done and not lacked_time
    state.final = FinalSteps(done=True, failed=state.final.failed) if stands else FinalSteps()


def on_blended(state: RunState, event: ev.Blended) -> None:
    end_step(state)
    state.blend_seen |= event.artifact is not None and event.holdout is None
    state.final.blended = True
    state.final.done = event.artifact is None or not (state.task.refittable or state.task.saves_model)
    if event.problem:
        state.final.failed.append(Skipped(step="blend", problem=event.problem))
    if event.artifact:
        members = tuple((candidate_at(state, one.evaluation_seq), one.weight) for one in event.members)
        state.answer = Answer(
            kind="blend",
            artifact=event.artifact,
            members=members,
            blend_score=event.score,
            holdout=event.holdout,
            charts=event.charts,
        )


def candidate_at(state: RunState, evaluation_seq: int) -> Candidate:
    return {candidate.evaluation_seq: candidate for candidate in state.candidates}[evaluation_seq]


def begin_command(state: RunState, event: ev.RerunRequested | ev.SaveRequested) -> None:
    begin_step(state, event)
    leases.request_lease(state, None, event.cpus, event.gpus)


def on_rerun_finished(state: RunState, event: ev.RerunFinished) -> None:
    end_step(state)
    state.final.reruns[event.evaluation_seq] = event.artifact
    state.resources.add_usage(event.usage)
    if event.tree:
        state.final.trees[event.evaluation_seq] = event.tree
    if event.artifact is None:
        member = candidate_at(state, event.evaluation_seq)
        state.final.failed.append(Skipped(step="rerun", member=member, problem=event.problem or "it failed"))


def on_mixed(state: RunState, event: ev.Mixed) -> None:
    end_step(state)
    state.final.mixed = True
    state.final.done = not state.task.saves_model
    if event.problem:
        state.final.failed.append(Skipped(step="mix", problem=event.problem))
    if event.artifact and state.answer:
        refitted = tuple(seq for seq, artifact in state.final.reruns.items() if artifact)
        state.answer = replace(state.answer, kind="rerun", artifact=event.artifact, refitted=refitted)


def on_saved(state: RunState, event: ev.Saved) -> None:
    """With neither a tree nor a problem, the time ran out, and a resume tries again."""
    end_step(state)
    assert state.answer is not None
    state.resources.add_usage(event.usage)
    state.final.saved = True
    is_fitted = state.final.mixed or not state.task.refittable
    state.final.done = is_fitted and bool(event.tree or event.problem)
    if event.tree:
        state.answer = replace(state.answer, model=event.tree, charts=(*event.charts, *state.answer.charts))
    elif event.problem:
        state.final.failed.append(Skipped(step="save", problem=event.problem))


def note_skipped_steps(state: RunState) -> None:
    if state.answer and state.candidates and (skipped := _skipped(state, state.answer)):
        state.answer = replace(state.answer, skipped=skipped)


def _skipped(state: RunState, answer: Answer) -> tuple[Skipped, ...]:
    """The steps that failed, and those for which there was no time."""
    final = state.final
    if not final.blended and not final.done:
        return (Skipped(step="blend"),)
    if answer.kind == "stage":
        return tuple(final.failed)
    skipped = list(final.failed)
    tried = {*final.reruns, *answer.refitted, *(one.member.evaluation_seq for one in skipped if one.member)}
    for member, _ in answer.members:
        if state.task.refittable and member.evaluation_seq not in tried:
            problem = None if member.command else "it was submitted with no command"
            skipped.append(Skipped(step="rerun", member=member, problem=problem))
    if not final.mixed and any(final.reruns.values()):
        skipped.append(Skipped(step="mix"))
    if state.task.saves_model and not answer.model and all(one.step != "save" for one in skipped):
        skipped.append(Skipped(step="save"))
    return tuple(skipped)
