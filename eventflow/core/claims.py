"""The claim: whether the best stage is better than the floor, judged on what chose neither.

The best of many tries is partly the luckiest, so its own score overstates the gain. Where eventflow runs
the measurement, the two are measured again on new seeds. On fixed rows, their holdout scores are compared,
and a blend that is delivered stands in for the best stage.
With neither, the interval is widened for the number of tries.
"""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core import final_answer, leases, noise
from eventflow.core.budget import overdue
from eventflow.core.estimates import all_same, mean, paired_error, same, standard_error, t_quantile
from eventflow.core.noise import Duel, Sample, scores_of
from eventflow.core.values import Claim, Evidence, gain

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState

_ALPHA = 0.05
_REPLACED_SEED = re.compile(r" \d+ to \d+$")  # As `runtime/seeds.py` records it.
_PAIRS_FOR_THEIR_OWN_ERROR = 4  # With fewer, the noise that the run has pooled is the better estimate.
_CASES_FOR_CERTAINTY = 6  # By the sign test, this many that all agree are more than luck.
_MANY = 1_000  # Degrees of freedom for a standard error that is taken as given.


class Confirmation(msgspec.Struct, kw_only=True):
    """The closing measurements of one best stage and one floor. They outlive a crash or a resume."""

    best: int
    floor: int
    duel: Duel = msgspec.field(default_factory=Duel)


def _contenders(state: RunState) -> tuple[Stage, Stage] | None:
    best = state.best
    floor = state.floor_to_beat
    return (best, floor) if best and floor and best.number != floor.number else None


def closing_duel(state: RunState) -> Duel:
    """What has been measured so far of today's best and floor."""
    known = state.confirmation
    if known and (known.best, known.floor) == (state.best_number, state.floor_number):
        return known.duel
    return Duel()


def next_measurement(state: RunState) -> ev.MeasurementRequested | None:
    contenders = _contenders(state)
    if contenders is None or noise.repeats(state) == 1 or overdue(state):
        return None
    best, floor = contenders
    duel = closing_duel(state)
    seed = duel.open_seed
    if noise.is_deterministic(state):
        # One look shows whether the best stage has become random. If it has, the noise is zero no more.
        stages = [] if duel.own else [best]
    elif seed is not None:
        stages = [best if duel.own_turn(own_starts=True) else floor]
    elif len(duel.own) < noise.claim_pairs(state):
        stages = [best, floor] if duel.own_turn(own_starts=True) else [floor, best]
    else:
        stages = []
    time_ms = state.options.time_ms
    needed_ms = sum(stage.scoring_ms for stage in stages)
    if not stages or (time_ms is not None and state.clock_ms + needed_ms > time_ms):
        return None
    pool = state.setup.pool
    gpus = min(state.task.evaluation_gpus, len(pool.gpus))
    if state.task.measures_code:
        _, gpus = leases.measuring_share(state)
    return ev.MeasurementRequested(
        purpose="claim",
        tree=stages[0].tree,
        stage=stages[0].number,
        seed=noise.new_seed(state) if seed is None else seed,
        cpus=min(max(best.cpus, 1), len(pool.cpus)),
        gpus=gpus,
    )


def begin_measurement(state: RunState, event: ev.MeasurementRequested) -> None:
    assert state.best_number and state.floor_number
    state.confirmation = Confirmation(
        best=state.best_number, floor=state.floor_number, duel=closing_duel(state)
    )
    final_answer.begin_step(state, event)
    leases.request_lease(state, None, event.cpus, event.gpus)


def end_measurement(state: RunState, event: ev.Measured) -> None:
    known = state.confirmation
    assert known is not None and event.stage in (known.best, known.floor)
    final_answer.end_step(state)
    state.resources.add_usage(event.usage)
    side = known.duel.own if event.stage == known.best else known.duel.theirs
    noise.add_sample(state, event.stage, side, noise.sample_of(event))


def on_claim_made(state: RunState, event: ev.ClaimMade) -> None:
    state.claim = event.claim
    state.examine_at = state.seq


def current_claim(state: RunState) -> Claim | None:
    """The claim to show. None without a floor or a later stage."""
    if state.claim:
        return state.claim
    # A run of an older release ended with no claim on record.
    return weigh(state) if state.status == "ended" else _unconfirmed(state)


def _unconfirmed(state: RunState) -> Claim | None:
    """The scores that chose the best stage, which prove nothing."""
    best = state.best
    floor = state.floor_to_beat
    if best is None or floor is None:
        return None
    live = (stage for stage in reversed(state.stages) if stage.number not in state.withdrawn)
    if all(state.traits[stage.researcher].sets_floor for stage in live):
        return None
    return Claim(
        verdict="unclear",
        gain=gain(state.task.direction, best.score, floor.score),
        basis=state.task.basis,
        stage=best.number,
        score=best.score,
        floor=floor.number,
        floor_score=floor.score,
        doubt="unfinished",
    )


def weigh(state: RunState) -> Claim | None:
    claim = _unconfirmed(state)
    if claim is None:
        return None
    contenders = _contenders(state)
    if contenders is None:
        return replace(claim, low=0.0, high=0.0, doubt="no_gain")
    best, floor = contenders
    if noise.repeats(state) > 1 and not noise.is_deterministic(state):
        return _on_seeds(state, claim, best, floor)
    if noise.is_deterministic(state) and not scores_of(closing_duel(state).own):
        return _unmeasured(state, claim)
    return _on_rows(state, claim, best, floor)


def _unmeasured(state: RunState, claim: Claim) -> Claim:
    ours = closing_duel(state).own
    return replace(claim, doubt="failed_again" if ours and not scores_of(ours) else "too_few_measurements")


def _on_seeds(state: RunState, claim: Claim, best: Stage, floor: Stage) -> Claim:
    pairs = closing_duel(state).pairs()
    if not pairs or state.noise.degrees < 2:
        return _unmeasured(state, claim)
    on_holdout = all(sample.holdout is not None for pair in pairs for sample in pair)
    ours = [_figure(one, on_holdout) for one, _ in pairs]
    theirs = [_figure(other, on_holdout) for _, other in pairs]
    gains = [_gain(state, one, other) for one, other in zip(ours, theirs, strict=True)]
    if len(pairs) >= _PAIRS_FOR_THEIR_OWN_ERROR:
        margin = t_quantile(len(pairs) - 1) * standard_error(gains)
    else:
        both = math.hypot(noise.std_dev(state, best.score), noise.std_dev(state, floor.score))
        error = both / math.sqrt(len(pairs))
        if len(pairs) > 1:
            error = max(error, standard_error(gains))
        margin = t_quantile(state.noise.degrees) * error
    edits = [edit for stage in stages_above_floor(state) for edit in stage.card.seed_edits]
    if "{seed}" not in (state.task.rebuild or "") and any(map(_REPLACED_SEED.search, edits)):
        # The floor has a seed of its own, so its spread may be mere jitter, as on a GPU.
        return replace(claim, doubt="seed_changed")
    if edits or ignores_the_seed(state):
        # Its one score may be the luckiest of as many draws from the floor's spread as there were tries.
        spread = max(standard_error(theirs) * math.sqrt(len(theirs)), noise.std_dev(state))
        margin = math.hypot(margin, t_quantile(_MANY, _ALPHA / state.tries) * spread)
    if paired := _paired_rows(best.evidence, floor.evidence, on_holdout):
        margin = math.hypot(margin, _row_margin(state, *paired, on_holdout))
    claim = replace(claim, score=mean(ours), floor_score=mean(theirs), on="seeds", count=len(pairs))
    return _with_interval(claim, mean(gains), margin)


def ignores_the_seed(state: RunState) -> bool:
    """Whether the best stage scored the same on every new seed, where the floor did not."""
    duel = closing_duel(state)
    ours = scores_of(duel.own)
    return len(ours) > 1 and all_same(ours) and not all_same(scores_of(duel.theirs))


def _figure(sample: Sample, on_holdout: bool) -> float:
    figure = sample.holdout if on_holdout else sample.score
    assert figure is not None
    return figure


def _on_rows(state: RunState, claim: Claim, best: Stage, floor: Stage) -> Claim:
    ours = best.evidence
    theirs = floor.evidence
    on_holdout = False
    if state.answer and (blend := state.answer.holdout):
        ours = replace(ours, holdout=blend.score, holdout_cases=blend.cases, std_error=blend.std_error)
        claim = replace(claim, of_blend=[one.stage for one, _ in state.answer.members] != [best.number])
    if ours.holdout is not None and theirs.holdout is not None:
        on_holdout = True
        claim = replace(claim, score=ours.holdout, floor_score=theirs.holdout, on="holdout")
    claim = replace(claim, gain=_gain(state, claim.score, claim.floor_score))
    # A fixed seed makes a program deterministic, and then its own luck looks like a sure gain.
    # Predictions are judged on rows that chose no seed.
    is_seeded = state.task.rebuild and not state.task.predicts
    if is_seeded and any(stage.card.seed_edits for stage in stages_above_floor(state)):
        return replace(claim, doubt="seed_changed")
    if paired := _paired_rows(ours, theirs, on_holdout):
        error, cases = paired
        if error == 0 and claim.gain != 0 and cases < _CASES_FOR_CERTAINTY:
            return replace(claim, doubt="too_few_measurements")
        return _with_interval(claim, claim.gain, _row_margin(state, error, cases, on_holdout))
    # A score of 0 or 1 has a standard error of zero by the usual formulas, yet is no surer than the other.
    if error := max(ours.std_error or 0.0, theirs.std_error or 0.0):
        both = math.hypot(ours.std_error or error, theirs.std_error or error)
        return _with_interval(claim, claim.gain, _row_margin(state, both, _MANY, on_holdout))
    if state.task.rebuild and noise.repeats(state) == 1 and claim.gain >= 0:
        return replace(claim, doubt="measured_once")
    return _with_interval(replace(claim, exact=True), claim.gain, 0.0)


def stages_above_floor(state: RunState) -> list[Stage]:
    """The best stage and its ancestors, less those that set the floor."""
    line = state.lineage(state.best_number)
    return [stage for stage in line if not state.traits[stage.researcher].sets_floor]


def _paired_rows(best: Evidence, floor: Evidence, on_holdout: bool) -> tuple[float, int] | None:
    """The standard error of their difference on the same cases, and the number of cases."""
    ours = best.holdout_cases if on_holdout else best.cases
    theirs = floor.holdout_cases if on_holdout else floor.cases
    error = paired_error(ours, theirs)
    return None if error is None else (error, len(ours))


def _row_margin(state: RunState, error: float, cases: int, on_holdout: bool) -> float:
    """The search rows chose the best of all tries, so there Bonferroni's correction applies."""
    return error * t_quantile(cases - 1, _ALPHA if on_holdout else _ALPHA / state.tries)


def _gain(state: RunState, score: float, rival: float) -> float:
    return 0.0 if same(score, rival) else gain(state.task.direction, score, rival)


def _with_interval(claim: Claim, estimate: float, margin: float) -> Claim:
    claim = replace(claim, gain=estimate, low=estimate - margin, high=estimate + margin, doubt=None)
    if estimate > margin:
        return replace(claim, verdict="better")
    return replace(claim, verdict="worse") if estimate < -margin else claim
