"""The gate: the rule that turns evidence into a stage, or says why not. Whatever is unclear is rejected."""

from collections.abc import Iterator
from math import isfinite

from eventflow.core import events as ev
from eventflow.core.budget import stages_full
from eventflow.core.stages import Stage
from eventflow.core.state import RunState, Worker
from eventflow.core.units import format_score
from eventflow.core.values import Evidence, gain


def judge(state: RunState, worker: Worker) -> ev.GateDecided:
    evaluated = worker.request
    assert isinstance(evaluated, ev.Evaluated)
    rival = state.stage(state.branch(worker).rival)
    trace: list[ev.Check] = []
    for name, passed, detail in _checks(state, evaluated, rival):
        trace.append(ev.Check(name=name, passed=passed, detail=detail))
        if not passed:
            break
    accepted = trace[-1].passed
    within_noise = accepted and _within_noise(state, evaluated.evidence, rival)
    return ev.GateDecided(
        worker=worker.name,
        evaluation_seq=worker.phase_seq,
        accepted=accepted,
        reason=trace[-1].detail + (", but the gain is within noise" if within_noise else ""),
        trace=tuple(trace),
        branch=worker.branch,
        stage=len(state.stages) + 1 if accepted else None,
        parent=worker.stage,
        since_seq=worker.draft.since_seq,
        within_noise=within_noise,
    )


def _checks(state: RunState, evaluated: ev.Evaluated, rival: Stage | None) -> Iterator[tuple[str, bool, str]]:
    """Each check in turn. The caller stops at the first that fails, so each may rely on those before."""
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

    score = evidence.score
    if not evidence.valid or score is None or not isfinite(score):
        yield "valid", False, f"invalid: {evidence.message or 'the evaluator gave no finite score'}"
        return
    shown = format_score(score)
    yield "valid", True, f"valid, with a score of {shown}"

    if twin := state.stage_of_artifact.get(evaluated.artifact or ""):
        yield "new", False, f"a duplicate of the artifact of stage {twin}"
    yield "new", True, "no stage has this artifact"

    if stages_full(state):
        yield "room", False, "the run has reached --max-stages"

    if rival is None:
        yield "better", True, "the first valid result of this branch"
    else:
        better = state.beats(score, rival)
        verb = "beats" if better else "does not beat"
        held = format_score(rival.score)
        if shown == held and score != rival.score:
            shown = repr(score)
            held = repr(rival.score)
        yield "better", better, f"{shown} {verb} {held} from stage {rival.number}"


def _within_noise(state: RunState, evidence: Evidence, rival: Stage | None) -> bool:
    if rival is None or evidence.score is None:
        return False
    margin = max(evidence.std_error or 0.0, state.policy.least_gain)
    return gain(state.task.direction, evidence.score, rival.score) < margin
