"""What a run's result means, in words."""

from eventflow.core.final_answer import Answer, Skipped
from eventflow.core.state import RunState
from eventflow.core.units import format_error, format_score, format_size, headline
from eventflow.core.values import Evidence
from eventflow.runtime.result.folder import MAX_CODE_BYTES


def validation(state: RunState) -> list[str]:
    """What the scores mean, in sentences that the terminal, the summary and the report share."""
    best = state.best
    floor = state.floor_to_beat
    answer = state.answer
    metric = state.task.metric
    if best is None or answer is None:
        return ["No result passed the gate, so there is no stage."]
    evidence = best.evidence
    better = "lower" if state.task.direction == "minimize" else "higher"
    error = f" ± {format_error(evidence.std_error)}" if evidence.std_error else ""
    lines = [f"Best: stage {best.number}, {metric} {format_score(best.score)}{error} ({better} is better)."]
    if evidence.holdout is not None:
        lines += _holdout_lines(evidence, best.score, reused=state.holdout_used)
    if floor:
        beaten = "Nothing beat the floor" if floor.number == best.number else "It beats the floor"
        lines.append(f"{beaten}: {format_score(floor.score)}, set by stage {floor.number} without a model.")
    if answer.pooled_score is not None:
        lines.append(_answer_line(answer, answer.pooled_score))
    return [*lines, *map(_skipped, answer.skipped)]


def _holdout_lines(evidence: Evidence, score: float, *, reused: bool) -> list[str]:
    assert evidence.holdout is not None
    if reused:
        advice = "The run went on after a blend had used those rows, so it is no longer independent."
    else:
        advice = "This is the figure to report."
    lines = [f"On holdout rows that no researcher saw, it scores {format_score(evidence.holdout)}. {advice}"]
    # The difference of two such scores has a standard error about 1.4 times as large.
    if evidence.std_error and abs(evidence.holdout - score) > 3 * evidence.std_error:
        lines.append("Search and holdout are further apart than chance explains, so treat both with care.")
    return lines


def _answer_line(answer: Answer, score: float) -> str:
    members = len(answer.members)
    refitted = len(answer.refitted)
    what = f"blends {members} results" if members > 1 else "is a single result"
    if 0 < refitted < members:
        what += f", {refitted} of them trained again on all rows"
    elif refitted:
        what += ", trained again on all rows"
    return (
        f"The final answer {what}. "
        f"Its own score, {format_score(score)}, is optimistic, as those rows chose it."
    )


def _skipped(skipped: Skipped) -> str:
    why = headline(skipped.problem or "the time ran out", 300).rstrip(".")
    if skipped.member:
        return f"Skipped: training {skipped.member.name} again on all rows, as {why}."
    if skipped.step == "blend":
        return f"Skipped: the blend, as {why}. The answer is the best stage alone."
    return f"Skipped: mixing the results that were trained on all rows, as {why}."


def summarize(state: RunState) -> str:
    """The text of result/summary.md."""
    assert state.answer is not None
    lines = [
        f"# {state.task.name}",
        "",
        *validation(state),
        "",
        "| from | weight | score | command |",
        "|---|---|---|---|",
    ]
    for member, weight in state.answer.members:
        command = " ".join((member.command or "not given").split()).replace("|", "\\|").replace("`", "'")
        lines.append(f"| {member.name} | {weight:.2f} | {format_score(member.score)} | `{command}` |")
    lines += [
        "",
        f"`code/` holds the code that made it, without files over {format_size(MAX_CODE_BYTES)} "
        "or links that lead out of it.",
        "`eventflow replay RUN --to stage:N --into DIR` writes a stage's whole workspace.",
    ]
    return "\n".join([*lines, ""])
