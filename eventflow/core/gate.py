"""The gate: the rule that turns evidence into a stage, or says why not. Whatever is unclear is rejected."""

from collections.abc import Iterator
from math import isfinite, sqrt

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core import noise, races
from eventflow.core.budget import stages_full
from eventflow.core.estimates import mean, negligible, paired_error, same
from eventflow.core.stages import Stage
from eventflow.core.state import RunState, Worker
from eventflow.core.units import format_error, format_estimate, format_within
from eventflow.core.values import Evidence, gain
from eventflow.core.withdrawals import is_tainted


def judge(state: RunState, worker: Worker) -> ev.Event:
    """The verdict on a worker's submission, or the measurement that must come before it."""
    submission = races.submission_of(worker)
    trace: list[ev.Check] = []
    for name, passed, detail in _checks(state, worker):
        trace.append(ev.Check(name=name, passed=passed, detail=detail))
        if not passed:
            return _verdict(state, worker, trace)
    if step := races.next_step(state, worker):
        return step
    rival = state.stage(state.branch(worker).rival)
    if noise.is_noisy(state):
        return _by_measurements(state, worker, trace, rival)
    assert submission.evaluated is not None
    evidence = submission.evaluated.evidence
    assert evidence.score is not None
    verdict = _by_score(state, worker, trace, rival, evidence)
    ties_the_best = state.best is not None and same(evidence.score, state.best.score)
    return replace(verdict, best=False) if verdict.accepted and ties_the_best else verdict


def _checks(state: RunState, worker: Worker) -> Iterator[tuple[str, bool, str]]:
    """Each check in turn. The caller stops at the first that fails, so each may rely on those before."""
    submission = races.submission_of(worker)
    evaluated = submission.evaluated
    assert evaluated is not None
    evidence = evaluated.evidence
    name = state.task.artifact
    if evaluated.task_change:
        yield "task", False, f"the task changed: {evaluated.task_change}"
    yield "task", True, "the task and data are unchanged"

    if evaluated.artifact is None:
        yield "artifact", False, evidence.message or f"there is no {name}"
    elif evaluated.artifact_kind == "link":
        yield "artifact", False, f"{name} is a link; the artifact must be a real file or folder"
    yield "artifact", True, f"{name} exists"

    if not evidence.valid or evidence.score is None or not isfinite(evidence.score):
        yield "valid", False, f"invalid: {evidence.message or 'the evaluator gave no finite score'}"
        return
    if submission.problem:
        yield "valid", False, f"invalid: {submission.problem}"
    yield "valid", True, f"valid, with a score of {format_within(evidence.score, evidence.std_error)}"

    twin = state.stage_of_artifact.get(evaluated.artifact or "")
    if is_tainted(state, worker) or twin in state.withdrawn:
        yield "sound", False, "it is built on a stage that the user has withdrawn"
    if twin and noise.is_noisy(state):
        yield (
            "new",
            False,
            f"the change has no effect: on the same seed, it gives the very same result as stage {twin}",
        )
    if twin and state.task.measures_code:
        yield "new", False, f"the change has no effect: it prints just what stage {twin} did"
    if twin:
        yield "new", False, f"a duplicate of the artifact of stage {twin}"
    if noise.is_noisy(state):
        for stage in state.stages:
            if stage.tree == evaluated.tree:
                yield (
                    "new",
                    False,
                    f"nothing has changed since stage {stage.number}, and a new seed is no idea",
                )
    yield "new", True, "no stage has this artifact"

    if stages_full(state):
        yield "room", False, "the run has reached --max-stages"


def _verdict(state: RunState, worker: Worker, trace: list[ev.Check]) -> ev.GateDecided:
    accepted = trace[-1].passed
    submission = races.submission_of(worker)
    return ev.GateDecided(
        worker=worker.name,
        evaluation_seq=submission.evaluation_seq,
        accepted=accepted,
        reason=trace[-1].detail,
        trace=tuple(trace),
        branch=worker.branch,
        stage=len(state.stages) + 1 if accepted else None,
        parent=worker.stage,
        second_parent=worker.draft.second_parent,
        since_seq=worker.draft.since_seq,
        measurements=max(len(submission.scores), 1),
    )


def _first_of_its_branch() -> ev.Check:
    return ev.Check(name="better", passed=True, detail="the first valid result of this branch")


def _by_score(
    state: RunState, worker: Worker, trace: list[ev.Check], rival: Stage | None, evidence: Evidence
) -> ev.GateDecided:
    """Any gain past rounding is accepted. One within its error is marked, and does not end a plateau."""
    score = evidence.score
    assert score is not None
    if rival is None:
        return _verdict(state, worker, [*trace, _first_of_its_branch()])
    lead = 0.0 if same(score, rival.score) else gain(state.task.direction, score, rival.score)
    paired = paired_error(evidence.cases, rival.evidence.cases)
    # A score with no error of its own, such as a perfect one, is no surer than its rival's.
    error = paired or evidence.std_error or rival.evidence.std_error or 0.0
    within_noise = lead > 0 and (lead < max(error, state.policy.least_gain) or negligible(score, rival.score))
    shown = format_within(score, error)
    held = format_within(rival.score, error)
    if shown == held and lead and not error:
        shown = repr(score)
        held = repr(rival.score)
    if lead <= 0:
        detail = f"{shown} does not beat {held} from stage {rival.number}"
    elif within_noise:
        detail = f"{shown} is ahead of {held} from stage {rival.number}, but the gain is within noise"
    else:
        detail = f"{shown} is ahead of {held} from stage {rival.number}"
    if paired:
        detail += f" (case by case, a gain of {format_estimate(lead, paired)})"
    verdict = _verdict(state, worker, [*trace, ev.Check(name="better", passed=lead > 0, detail=detail)])
    return replace(verdict, within_noise=within_noise, gain_error=paired)


def _by_measurements(
    state: RunState, worker: Worker, trace: list[ev.Check], rival: Stage | None
) -> ev.GateDecided:
    """A lead must pass its standard error. The same holds for taking the place of the best stage."""
    submission = races.submission_of(worker)
    best = state.best
    is_best = best is None or races.wins(state, races.lead_over(state, submission, best))
    against = best if is_best else rival
    check = _first_of_its_branch()
    lead = None
    if against:
        lead = races.lead_over(state, submission, against)
        passed = races.wins(state, lead)
        check = ev.Check(
            name="better", passed=passed, detail=_in_terms_of_noise(state, worker, lead, against)
        )
    scores = races.counted_scores(state, submission)
    return replace(
        _verdict(state, worker, [*trace, check]),
        score=mean(scores),
        std_error=noise.std_dev(state, mean(scores)) / sqrt(len(scores)),
        gain_error=lead.error if lead else None,
        best=is_best,
        gain=lead.gain if lead else None,
        rival=against.number if against else None,
    )


def _in_terms_of_noise(state: RunState, worker: Worker, lead: races.Lead, rival: Stage) -> str:
    if lead.no_effect:
        return f"the change has no effect: on the same seed, it scores just what stage {rival.number} does"
    scores = races.counted_scores(state, races.submission_of(worker))
    count = len(scores)
    spread = format_error(noise.std_dev(state, rival.score))  # The gain's error rests on this one.
    own_spread = format_error(noise.std_dev(state, mean(scores)))
    if not noise.alike(mean(scores), rival.score) and own_spread != spread:
        spread += f" at that stage's score, and about {own_spread} at this"
    figures = (
        f"a gain of {format_estimate(lead.gain, lead.error)} on {count} seed{'' if count == 1 else 's'}, "
        f"where the noise of one is {spread}"
    )
    level = format_within(noise.level(state, rival), lead.error)
    if level != format_within(rival.score, lead.error):
        figures += f"; that stage now averages {level}"
    if races.wins(state, lead):
        return f"ahead of stage {rival.number}: {figures}"
    if lead.gain > 0:
        return f"within noise of stage {rival.number}: {figures}"
    return f"behind stage {rival.number}: {figures}"
