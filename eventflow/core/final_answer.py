"""The answer that a run delivers: its best stage or, where the task allows, something better made of several.

For a task that is `combinable`, the valid results are blended. If it is also `refittable`, the blend's
members are run again on all labelled rows, and those outputs are mixed. Each step that fails, or does not
fit the time, leaves the answer of the step before it.
"""

from __future__ import annotations

from bisect import insort
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core import leases
from eventflow.core.budget import BLEND_MEMBERS, overdue
from eventflow.core.values import Value, gain

if TYPE_CHECKING:
    from eventflow.core.state import RunState

MAX_CANDIDATES = 200
_LEAST_RERUN_MS = 120_000
# In multiples of the run's longest command. A member's own time may be far too short, since its command
# may have found a trained model in the workspace.
_RERUN_PATIENCE = 5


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

    @property
    def name(self) -> str:
        return f"stage-{self.stage}" if self.stage else f"event-{self.evaluation_seq}"


class Skipped(Value, frozen=True, kw_only=True):
    """A step of the final answer that gave nothing."""

    step: Literal["blend", "rerun", "mix"]
    member: Candidate | None = None
    problem: str | None = None  # None when the time ran out.


class Answer(Value, frozen=True, kw_only=True):
    """What `result/` holds."""

    kind: Literal["stage", "blend", "rerun"]
    artifact: str
    members: tuple[tuple[Candidate, float], ...]  # With their weights.
    pooled_score: float | None = None
    refitted: tuple[int, ...] = ()  # The members, by evaluation, that were run again on all rows.
    skipped: tuple[Skipped, ...] = ()


class FinalSteps(msgspec.Struct, kw_only=True):
    request: ev.AnyEvent | None = None  # The step under way.
    request_seq: int = 0
    blended: bool = False
    reruns: dict[int, str | None] = {}  # Each member's new artifact, by its evaluation.
    failed: list[Skipped] = []
    done: bool = False


def answer_with(state: RunState, candidate: Candidate) -> None:
    state.answer = Answer(kind="stage", artifact=candidate.artifact, members=((candidate, 1.0),))


def add_candidate(state: RunState, candidate: Candidate) -> None:
    if not state.task.combinable or any(old.artifact == candidate.artifact for old in state.candidates):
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
    return ev.MixRequested() if any(final.reruns.values()) else None


def _blend_candidates(state: RunState) -> tuple[int, ...]:
    """As many of the best as there is time for."""
    count = len(state.candidates)
    if state.options.time_ms is not None:
        left_ms = state.options.time_ms - state.clock_ms
        count = max(left_ms // max(state.candidates[0].scoring_ms, 1), BLEND_MEMBERS)
    return tuple(one.evaluation_seq for one in state.candidates[:count])


def _rerun(state: RunState, member: Candidate) -> ev.RerunRequested | None:
    timeout_ms = max(state.longest_command_ms * _RERUN_PATIENCE, _LEAST_RERUN_MS)
    if state.options.time_ms is not None:
        timeout_ms = min(timeout_ms, state.options.time_ms - state.clock_ms)
    if not member.command or timeout_ms <= member.elapsed_ms:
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
    state.blend_seen = True
    state.final.blended = True
    state.final.done = event.artifact is None or not state.task.refittable
    if event.problem:
        state.final.failed.append(Skipped(step="blend", problem=event.problem))
    if event.artifact:
        members = tuple((candidate_at(state, one.evaluation_seq), one.weight) for one in event.members)
        state.answer = Answer(
            kind="blend", artifact=event.artifact, members=members, pooled_score=event.score
        )


def candidate_at(state: RunState, evaluation_seq: int) -> Candidate:
    return {candidate.evaluation_seq: candidate for candidate in state.candidates}[evaluation_seq]


def on_rerun_requested(state: RunState, event: ev.RerunRequested) -> None:
    begin_step(state, event)
    leases.request_lease(state, None, event.cpus, event.gpus)


def on_rerun_finished(state: RunState, event: ev.RerunFinished) -> None:
    end_step(state)
    state.final.reruns[event.evaluation_seq] = event.artifact
    state.resources.add_usage(event.usage)
    if event.artifact is None:
        member = candidate_at(state, event.evaluation_seq)
        state.final.failed.append(Skipped(step="rerun", member=member, problem=event.problem or "it failed"))


def on_mixed(state: RunState, event: ev.Mixed) -> None:
    end_step(state)
    state.final.done = True
    if event.problem:
        state.final.failed.append(Skipped(step="mix", problem=event.problem))
    if event.artifact and state.answer:
        refitted = tuple(seq for seq, artifact in state.final.reruns.items() if artifact)
        state.answer = replace(state.answer, kind="rerun", artifact=event.artifact, refitted=refitted)


def note_skipped_steps(state: RunState) -> None:
    if state.answer and state.candidates and (skipped := _skipped(state, state.answer)):
        state.answer = replace(state.answer, skipped=skipped)


def _skipped(state: RunState, answer: Answer) -> tuple[Skipped, ...]:
    """The steps that failed, and those for which there was no time."""
    final = state.final
    if not final.blended and not final.done:
        return (Skipped(step="blend"),)
    if answer.kind == "stage" or not state.task.refittable:
        return tuple(final.failed)
    skipped = list(final.failed)
    tried = {*final.reruns, *answer.refitted, *(one.member.evaluation_seq for one in skipped if one.member)}
    for member, _ in answer.members:
        if member.evaluation_seq not in tried:
            problem = None if member.command else "it was submitted with no command"
            skipped.append(Skipped(step="rerun", member=member, problem=problem))
    if not final.done and any(final.reruns.values()):
        skipped.append(Skipped(step="mix"))
    return tuple(skipped)
