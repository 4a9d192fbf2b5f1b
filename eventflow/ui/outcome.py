"""What is printed when a run halts: what it found, where that is, and what to type next."""

import shlex
from pathlib import Path

from eventflow.audit.status import RunCondition, condition
from eventflow.core import events as ev
from eventflow.core.budget import RAISE_TO_GO_ON
from eventflow.core.state import RunState
from eventflow.runtime.result.claim import claim_sentence
from eventflow.runtime.result.summary import caution_lines, validation
from eventflow.store.history import History
from eventflow.ui.phrases import CAUSES, format_cost, spending, status_sentence

_OUTPUT_LINES = 20


def outcome(history: History, state: RunState) -> str:
    now = condition(history, state)
    lines = []
    if now != "running" or state.stages:
        lines += [claim_sentence(state), *caution_lines(state), "", *validation(state)]
    if state.task.measures_code and state.ending and state.ending.cause == "floor":
        lines += _failed_floor(history)
    lines.append(f"{history.path}: {status_sentence(now, state)}")
    if state.resources.calls:
        lines.append(f"Cost: {format_cost(state.resources.cost)}, for {spending(state.resources)}.")
    lines.append(result_and_next_steps(history, state, now))
    return "\n".join(lines)


def _failed_floor(history: History) -> list[str]:
    """The end of what the untouched code printed, and why that gave no score."""
    latest = "SELECT max(seq) FROM events WHERE type IN ('evaluated', 'measured')"
    event = history.event(history.db.query(latest)[0][0])
    if isinstance(event, ev.Measured):
        return [f"On seed {event.seed}, {event.problem}", ""]
    assert isinstance(event, ev.Evaluated)
    output = (event.evidence.fault or event.printed).strip().splitlines()[-_OUTPUT_LINES:]
    return [
        *(f"  | {line}" for line in output),
        f"The untouched code has no score: {event.evidence.message}",
        "",
    ]


def report_path(run: Path, state: RunState) -> Path:
    """The report takes another name if the task's artifact is itself called report.html."""
    name = "eventflow-report.html" if state.task.artifact == "report.html" else "report.html"
    return run / "result" / name


def result_and_next_steps(history: History, state: RunState, now: RunCondition) -> str:
    lines = []
    if state.answer and history.folder and history.folder.result.exists():
        lines += [
            "",
            f"Result: {history.folder.result / ('' if state.task.measures_code else state.task.artifact)}",
        ]
        if not (history.folder.result / "code").exists() and now != "running":
            lines.append("Its code/ is missing, as time ran out. `eventflow resume` writes it.")
        report = report_path(history.path, state)
        if now == "ended" and report.is_file():
            lines.append(f"Report: {report}")
    lines += ["", "Next:"]
    for command, purpose in next_steps(history, state, now, history.path).items():
        lines.append(f"  {command}  # {purpose}")
    return "\n".join(lines)


def next_steps(history: History, state: RunState, now: RunCondition, path: Path) -> dict[str, str]:
    """Commands worth typing, and what each is for."""
    run = shlex.quote(str(path))
    if now == "running":
        return {f"eventflow status {run} --watch": "follow it", f"eventflow stop {run}": "end it early"}
    steps = {f"eventflow ui {run}": "see how it came about"}
    if history.folder is None:
        return steps
    if now != "ended":
        refused = state.pause and state.pause.reason == "refused"
        return {f"eventflow resume {run}": "go on, with that fixed" if refused else "go on"} | steps
    if not state.best:
        steps = {f"eventflow log {run}": "see what went wrong"}
    elif state.task.origin and state.best_number != state.floor_number:
        steps = {f"eventflow commit {run} --branch NAME": "review it as commits"} | steps
    elif state.task.predicts:
        steps[f"eventflow predict {run} --data FILE --out FILE"] = "predict new rows"
    assert state.ending is not None
    if state.ending.cause == "floor" and state.task.measures_code:
        steps[f"eventflow resume {run} --python PATH"] = "go on, if the command only lacked its Python"
    elif state.ending.cause in ("floor", "invalid_results") and state.task.kind == "package":
        steps[f"eventflow task check {shlex.quote(state.task.source)}"] = "try the task, once it is fixed"
    if resume := _useful_resume(state, state.ending):
        options, purpose = resume
        steps[f"eventflow resume {run} {options}".rstrip()] = purpose
    return steps


def _useful_resume(state: RunState, ending: ev.ResearchEnded) -> tuple[str, str] | None:
    """The options with which an ended run could get further, and what they are for."""
    if ending.reason == "converged":
        return "", "search on, with the budget that is left"
    higher_limit = RAISE_TO_GO_ON.get(ending.reason, "")
    if ending.cause and ending.reason == "patience":
        higher_limit = ""  # More patience would only meet the same cause again.
    if ending.cause and (fix := CAUSES[ending.cause].option):
        return f"{fix} {higher_limit}".rstrip(), CAUSES[ending.cause].purpose
    if higher_limit:
        return higher_limit, "go on, with a higher total"
    if not (state.researcher.sets_floor and state.stages):
        return None
    if state.researcher.searches:
        return "--model NAME", "let a model improve on it"
    return "--model NAME", "improving on the floor needs --model or --agent"
