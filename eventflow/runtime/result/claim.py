"""The claim in words. `claim_sentence` leads every view of a run."""

from eventflow.core.claims import current_claim
from eventflow.core.final_answer import holdout
from eventflow.core.noise import is_deterministic, is_noisy, std_dev
from eventflow.core.stages import Stage
from eventflow.core.state import RunState
from eventflow.core.units import format_error, format_estimate, format_within
from eventflow.core.values import Claim
from eventflow.tasks.package import PASS_THE_SEED

_DOUBTS = {
    "too_few_measurements": "too few new measurements confirm that. Resume with a larger --time",
    "failed_again": "it failed whenever it was measured again. `eventflow reject` withdraws it",
    "measured_once": "each was measured once, so that may be luck. Resume with --repeats 5 to find out",
    "seed_changed": "a fixed seed was changed on the way, and that alone can move the score",
}
_BASES = {"evaluator": "", "timed": " Timed by eventflow.", "self-reported": " The score is self-reported."}


def claim_sentence(state: RunState) -> str:
    best = state.best
    if best is None:
        if state.withdrawn:
            return "No result: every stage has been withdrawn."
        return "No result passed the gate, so there is no stage."
    claim = current_claim(state)
    return (_sentence(state, claim) if claim else _no_claim(state, best)) + _BASES[state.task.basis]


def _no_claim(state: RunState, best: Stage) -> str:
    score = f"stage {best.number}, with {state.task.metric} {format_estimate(best.score, best.std_error)}"
    if state.floor_to_beat:
        return f"No claim: nothing has improved on the floor, {score}."
    if state.researcher.sets_floor:
        reason = "No claim, as no --model or --agent was given."
        if found := holdout(state):
            figure = format_estimate(found.score, found.std_error)
            return f"{reason} The final answer scores {figure} in {state.task.metric} on the holdout."
        return f"{reason} The floor is {score}."
    return f"No claim, as the run has no floor to compare with. Its best is {score}."


def _sentence(state: RunState, claim: Claim) -> str:
    margin = None if claim.high is None else claim.high - claim.gain
    floor_score = format_within(claim.floor_score, margin or state.stages[claim.floor - 1].std_error)
    if claim.doubt == "no_gain":
        return f"Unclear: no stage is ahead of the floor, whose {state.task.metric} is {floor_score}."
    score = format_within(claim.score, margin or state.stages[claim.stage - 1].std_error)
    subject = "the final answer" if claim.of_blend else f"stage {claim.stage}"
    scores = f"{subject} scores {score} in {state.task.metric} and the floor {floor_score}"
    if claim.doubt == "unfinished":
        return f"Not yet confirmed: {scores}, on the measurements that chose it."
    if claim.doubt:
        return f"Unclear: {scores}{_measured_on(claim)}, but {_DOUBTS[claim.doubt]}."
    assert claim.low is not None and claim.high is not None
    gain, low, high = (format_within(figure, margin) for figure in (claim.gain, claim.low, claim.high))
    if claim.exact:
        interval = "no noise is known, so the scores are taken as exact"
    else:
        interval = f"95% interval {low} to {high}"
    opening = {"better": "Better", "unclear": "Unclear", "worse": "Worse"}[claim.verdict]
    return f"{opening}: {scores}{_measured_on(claim)}, a gain of {gain} ({interval})."


def _measured_on(claim: Claim) -> str:
    if claim.on == "seeds":
        return f" on {claim.count} new seed{'' if claim.count == 1 else 's'}"
    return " on the holdout" if claim.on == "holdout" else ""


def noise_sentence(state: RunState) -> str | None:
    if is_deterministic(state):
        return f"The score did not depend on the seed, so each candidate was measured once. {PASS_THE_SEED}"
    if is_noisy(state):
        noise = format_error(std_dev(state))
        return f"From run to run, one measurement has a standard deviation of {noise}."
    return None
