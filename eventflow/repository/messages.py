"""The messages of the commits that a run's stages become."""

import re
import textwrap
from pathlib import PurePath

from eventflow.core import events as ev
from eventflow.core.cautions import current_cautions
from eventflow.core.estimates import t_quantile
from eventflow.core.stages import Stage
from eventflow.core.state import RunState
from eventflow.core.units import format_estimate, format_within, headline
from eventflow.core.values import Inheritance
from eventflow.runtime.result.claim import claim_sentence
from eventflow.store.history import History
from eventflow.ui.escaping import printable

STARTING_POINT = (
    "Add the uncommitted work that the run started from\n\n"
    "These edits were in the working tree, and are part of what was measured.\n"
)
_WIDTH = 72


def inherited_message(inheritance: Inheritance) -> str:
    run = printable(headline(PurePath(inheritance.run).name))
    body = f"This is stage {inheritance.stage} of {run}: {printable(headline(inheritance.summary, 2000))}"
    return f"Take over the best code of an earlier run\n\n{textwrap.fill(body, _WIDTH)}\n"


def commit_message(history: History, state: RunState, stage: Stage) -> str:
    evaluated = history.event(stage.evaluation_seq)
    assert isinstance(evaluated, ev.Evaluated)
    summary = printable(headline(evaluated.summary, 2000)) or f"Stage {stage.number}"
    subject = _subject(summary)
    paragraphs = [summary] if subject != summary else []
    verdict = history.event(stage.seq)
    assert isinstance(verdict, ev.GateDecided)
    paragraphs.append(_scores(state, stage, verdict))
    cautions = [one for one in state.cautions if one.stage == stage.number]
    if stage.number == state.best_number:
        paragraphs.append(claim_sentence(state))
        cautions = current_cautions(state)
    paragraphs += [f"Caution: {printable(caution.message)}" for caution in cautions]
    body = [textwrap.fill(one, _WIDTH, break_long_words=False, break_on_hyphens=False) for one in paragraphs]
    trailer = f"Eventflow-Stage: {stage.number} of {printable(headline(history.path.resolve().name))}"
    return "\n\n".join([subject, *body, trailer]) + "\n"


def _subject(summary: str) -> str:
    """A long summary is cut where a clause ends, if one does."""
    if len(summary) <= _WIDTH:
        return summary
    clauses = re.match(rf"(.{{20,{_WIDTH}}})[.;:,] ", summary)
    return clauses[1] if clauses else headline(summary, _WIDTH)


def _scores(state: RunState, stage: Stage, verdict: ev.GateDecided) -> str:
    basis = {"evaluator": "", "timed": ", in seconds", "self-reported": ", self-reported"}[state.task.basis]
    text = f"{state.task.metric}{basis}: {format_estimate(stage.score, stage.std_error)}"
    if verdict.gain is None or not verdict.gain_error:
        parent = state.stage(stage.parent) or state.floor
        return f"{text}, from {format_estimate(parent.score, parent.std_error)}." if parent else f"{text}."
    lead = verdict.gain
    margin = t_quantile(state.noise.degrees) * verdict.gain_error
    figure, low, high = (format_within(one, margin) for one in (lead, lead - margin, lead + margin))
    return (
        f"{text}. A gain of {figure} over stage {verdict.rival} (95% interval {low} to {high}), "
        "on the measurements that chose it."
    )
