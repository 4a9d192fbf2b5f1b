"""What a run's result means, in words."""

from eventflow.core import events as ev
from eventflow.core.cautions import current_cautions
from eventflow.core.final_answer import Answer, Skipped, holdout
from eventflow.core.review import holdout_of
from eventflow.core.stages import Stage
from eventflow.core.state import RunState
from eventflow.core.units import format_estimate, format_size, format_within, headline
from eventflow.core.values import gain
from eventflow.runtime.result.claim import claim_sentence, noise_sentence
from eventflow.runtime.result.folder import MAX_CODE_BYTES
from eventflow.store import trees


def caution_lines(state: RunState) -> list[str]:
    return [f"Caution: {caution.message}" for caution in current_cautions(state)]


def validation(state: RunState) -> list[str]:
    """What stands behind the claim, in sentences that the terminal, the summary and the report share."""
    best = state.best
    answer = state.answer
    lines = [_withdrawal_line(withdrawal) for withdrawal in state.withdrawals]
    if best is None or answer is None:
        return lines
    goal = "Lower" if state.task.direction == "minimize" else "Higher"
    search = f"In the search, stage {best.number} scored {format_estimate(best.score, best.std_error)}."
    lines.append(f"{search} {goal} scores are preferred.")
    lines += _holdout_lines(state, best, answer)
    if noise := noise_sentence(state):
        lines.append(noise)
    if answer.blend_score is not None:
        lines.append(_answer_line(answer, format_within(answer.blend_score, best.std_error)))
    return [*lines, *map(_skipped, answer.skipped)]


def _holdout_lines(state: RunState, best: Stage, answer: Answer) -> list[str]:
    """A blend of release 0.1.0 has no holdout score, so the best stage's stands in."""
    found = holdout(state) or holdout_of(best.evidence)
    if found is None:
        return []
    score = format_estimate(found.score, found.std_error)
    line = f"On holdout rows that no researcher saw, it scores {score}."
    if answer.holdout:
        line = f"On holdout rows that chose nothing, the final answer scores {score}."
    lines = [line if state.holdout_used or state.setup.cautions else f"{line} This is the figure to report."]
    if found.chance is not None:
        chance = format_within(found.chance, found.std_error)
        lead = "" if gain(state.task.direction, found.score, found.chance) > 0 else ", which is no worse"
        lines.append(f"{found.reference} scores {chance} there{lead}.")
    return lines


def _withdrawal_line(withdrawal: ev.StagesWithdrawn) -> str:
    stages = f"stage{'s' if len(withdrawal.stages) > 1 else ''} {', '.join(map(str, withdrawal.stages))}"
    return f"Withdrawn: {stages} ({headline(withdrawal.reason, 300).rstrip('.')})."


def _answer_line(answer: Answer, score: str) -> str:
    members = len(answer.members)
    refitted = len(answer.refitted)
    stage = answer.members[0][0].stage
    what = (
        f"blends {members} results"
        if members > 1
        else f"is {f'stage {stage}' if stage else 'a single result'}"
    )
    if 0 < refitted < members:
        what += f", {refitted} of them trained again on all rows"
    elif refitted:
        what += ", trained again on all rows"
    if answer.holdout:
        since = " Its holdout score is from before that." if refitted else ""
        return f"The final answer {what}.{since}"
    return f"The final answer {what}. Its own score, {score}, is optimistic, as those rows chose it."


def _skipped(skipped: Skipped) -> str:
    why = headline(skipped.problem or "the time ran out", 300).rstrip(".")
    if skipped.member:
        return f"Skipped: training {skipped.member.name} again on all rows, as {why}."
    if skipped.step == "save":
        return f"Skipped: saving a model, as {why}. `eventflow predict` trains again instead."
    if skipped.step == "blend":
        return f"Skipped: the blend, as {why}. The answer is the best stage alone."
    return f"Skipped: mixing the results that were trained on all rows, as {why}."


def _has_outputs(state: RunState) -> bool:
    return state.best is not None and state.best.outputs not in (None, trees.EMPTY)


def summarize(state: RunState) -> str:
    """The text of result/summary.md."""
    assert state.answer is not None
    lines = [
        f"# {state.task.name}",
        "",
        claim_sentence(state),
        "",
        *(f"- {line}" for line in caution_lines(state)),
        *(f"- {line}" for line in validation(state)),
        "",
        "| from | weight | score | command |",
        "|---|---|---|---|",
    ]
    error = state.best.std_error if state.best else None
    for member, weight in state.answer.members:
        command = (
            " ".join((member.command or state.task.rebuild or "not given").split())
            .replace("|", "\\|")
            .replace("`", "'")
        )
        lines.append(f"| {member.name} | {weight:.2f} | {format_within(member.score, error)} | `{command}` |")
    lines += [
        "",
        f"`code/` holds the code that made it, without files over {format_size(MAX_CODE_BYTES)} "
        "or links that lead out of it.",
        *(["`outputs/` holds the files that its measurement wrote."] if _has_outputs(state) else []),
        "`eventflow replay RUN --to stage:N --into DIR` writes a stage's whole workspace.",
    ]
    return "\n".join([*lines, ""])
