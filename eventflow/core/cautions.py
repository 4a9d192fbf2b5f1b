"""Cautions: what a reader must know before trusting the result. Each is raised once, as an event."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from eventflow.core import claims
from eventflow.core import events as ev
from eventflow.core.estimates import same, standard_error
from eventflow.core.units import format_duration, format_score, format_within
from eventflow.core.values import Caution, gain

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState

_GAP_ERRORS = 3  # The difference of two scores has a standard error about 1.4 times that of each.
_GAP_SHARE = 0.1  # Of the score, where no error is known.
_CHANCE_ERRORS = 1.645  # One-sided, at 95%.
_NEARLY_PERFECT = 0.005  # Of the way from a perfect score to chance.
_COLLAPSE = 5
_LEAST_TIMED_MS = 1_000
_HOLD_FOR_DESCENDANTS = ("seed", "run_time")


def next_caution(state: RunState) -> ev.CautionRaised | None:
    """The run is examined only after an event that could call for one."""
    if state.examine_at != state.seq:
        return None
    stages = [*state.lineage(state.best_number), *state.stages[-1:]]
    for caution in _unraised(state, stages):
        return ev.CautionRaised(kind=caution.kind, message=caution.message, stage=caution.stage)
    return None


def on_caution_raised(state: RunState, event: ev.CautionRaised) -> None:
    state.cautions.append(Caution(kind=event.kind, message=event.message, stage=event.stage))
    state.examine_at = state.seq


def current_cautions(state: RunState) -> list[Caution]:
    """Those that bear on today's best stage. A log of an older release recorded none, but gets them."""
    line = state.lineage(state.best_number)
    ancestors = {stage.number for stage in line}
    return [
        caution
        for caution in (*state.cautions, *_unraised(state, line))
        if caution.stage in (None, state.best_number)
        or (caution.stage in ancestors and caution.kind in _HOLD_FOR_DESCENDANTS)
    ]


def _unraised(state: RunState, stages: list[Stage]) -> Iterator[Caution]:
    known = {(caution.kind, caution.stage) for caution in state.cautions}
    found = [*_of_the_run(state), *_of_the_claim(state)]
    for stage in stages:
        found += _of_a_stage(state, stage)
    for caution in found:
        if (caution.kind, caution.stage) not in known:
            known.add((caution.kind, caution.stage))
            yield caution


def _of_the_run(state: RunState) -> Iterator[Caution]:
    yield from state.setup.cautions
    sandbox = state.setup.sandbox
    if state.researcher.sets_floor:
        return  # Only eventflow's and the task's own code has run.
    if sandbox.mode == "none":
        message = "Commands ran with no sandbox, so they could read the private files and change the task."
        yield Caution(kind="sandbox", message=message)
    elif sandbox.mode != "bwrap":
        message = f"Commands ran under {sandbox.mode}, which has known gaps. Bubblewrap closes them."
        yield Caution(kind="sandbox", message=message)
    if state.options.network:
        message = "Commands could reach the network, so answers or outside data may have been downloaded."
        yield Caution(kind="network", message=message)
    if state.holdout_used:
        message = (
            "The run went on after a blend had used the holdout rows, so they are no longer independent."
        )
        yield Caution(kind="holdout_used", message=message)


def _of_the_claim(state: RunState) -> Iterator[Caution]:
    claim = state.claim
    if claim is None:
        return
    stage = claim.stage
    if claims.ignores_the_seed(state):
        message = f"Stage {stage} scores the same on every seed, unlike the floor. It may fix a lucky one."
        yield Caution(kind="seed_ignored", stage=stage, message=message)
    own = claims.closing_duel(state).own
    if failed := sum(sample.score is None for sample in own):
        message = f"Stage {stage} failed on {failed} of {len(own)} new seeds. The claim leaves those out."
        yield Caution(kind="unreliable", stage=stage, message=message)
    if claim.exact and claim.on == "holdout":
        message = (
            "The evaluator gives no `std_error` or `cases`, so luck on the holdout rows is not allowed for."
        )
        yield Caution(kind="no_error", stage=stage, message=message)


def _of_a_stage(state: RunState, stage: Stage) -> Iterator[Caution]:
    messages = {
        "perfect": _perfect(state, stage),
        "gap": _gap(state, stage),
        "chance": _chance(state, stage),
        "seed": _seed(state, stage),
        "run_time": _collapse(state, stage),
        "cases": stage.evidence.cases_problem,
    }
    for kind, message in messages.items():
        if message:
            yield Caution(kind=kind, stage=stage.number, message=message)


def _perfect(state: RunState, stage: Stage) -> str | None:
    """Most metrics are best at 0 if they are minimized, and at 1 or 100% if they are maximized."""
    sign = 1 if state.task.direction == "maximize" else -1
    ideals = (1.0, 100.0) if sign == 1 else (0.0,)
    chance = stage.evidence.chance
    for ideal in ideals:
        if any(sign * (earlier.score - ideal) > 0 for earlier in state.stages[: stage.number]):
            continue  # This metric goes further.
        slack = 1e-9 if chance is None else _NEARLY_PERFECT * abs(chance - ideal)
        if abs(stage.score - ideal) <= slack:
            return (
                f"Stage {stage.number} scores {format_score(stage.score)}, which is perfect or nearly so. "
                "Look for a leak of the answers, or a hole in the evaluator."
            )
    return None


def _gap(state: RunState, stage: Stage) -> str | None:
    evidence = stage.evidence
    if evidence.holdout is None or evidence.score is None or same(evidence.holdout, evidence.score):
        return None
    # A zero error, as a perfect score has, says nothing of the noise. Another stage's may.
    errors = [evidence.std_error, _holdout_error(stage)]
    if not any(errors):
        errors = [one.evidence.std_error for one in state.stages[: stage.number]]
    error = max(filter(None, errors), default=0.0)
    limit = _GAP_ERRORS * error or _GAP_SHARE * max(abs(evidence.score), abs(evidence.holdout))
    if abs(evidence.holdout - evidence.score) <= limit:
        return None
    search, holdout = (format_within(one, error) for one in (evidence.score, evidence.holdout))
    return (
        f"Stage {stage.number} scores {search} in the search and {holdout} on the "
        "holdout, which is further apart than chance explains. Go by the holdout."
    )


def _holdout_error(stage: Stage) -> float | None:
    cases = stage.evidence.holdout_cases
    return standard_error(cases) if len(cases) > 1 else None


def _chance(state: RunState, stage: Stage) -> str | None:
    evidence = stage.evidence
    chance = evidence.chance
    if chance is None and "auc" in state.task.metric.lower() and state.task.direction == "maximize":
        chance = 0.5
    if chance is None:
        return None
    score = stage.score if evidence.holdout is None else evidence.holdout
    error = _holdout_error(stage) or evidence.std_error or 0.0
    if gain(state.task.direction, score, chance) > _CHANCE_ERRORS * error:
        return None
    return (
        f"Stage {stage.number} is not clearly ahead of chance: it scores {format_within(score, error)}, "
        f"and a constant answer scores {format_within(chance, error)}."
    )


def _seed(state: RunState, stage: Stage) -> str | None:
    if not stage.card.seed_edits or state.traits[stage.researcher].sets_floor:
        return None
    return (
        f"Stage {stage.number} changes a fixed seed ({'; '.join(stage.card.seed_edits)}). "
        "Some or all of its gain may be luck."
    )


def _collapse(state: RunState, stage: Stage) -> str | None:
    """Against the task's own starting point, and only where the run time is not what is being improved."""
    floor = state.floor_to_beat
    if floor is None or not state.traits[floor.researcher].starting_point or state.task.basis == "timed":
        return None
    before = _run_ms(state, state.stage(stage.parent) or floor)
    now = _run_ms(state, stage)
    if before < _LEAST_TIMED_MS or now * _COLLAPSE > before:
        return None
    return (
        f"Stage {stage.number} took {format_duration(now)}, where the one before it took "
        f"{format_duration(before)}. Check that it still does the work."
    )


def _run_ms(state: RunState, stage: Stage) -> int:
    return stage.scoring_ms if state.task.rebuild else stage.elapsed_ms
