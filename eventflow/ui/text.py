"""A run in plain words: the phrases that every view shares, and the outcome."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from eventflow.audit.status import RunCondition, condition, stored_for
from eventflow.core import events as ev
from eventflow.core.budget import RAISE_TO_GO_ON, Resources
from eventflow.core.state import RunState
from eventflow.core.units import format_duration, format_score, format_size
from eventflow.runtime.result.summary import validation
from eventflow.store.history import History

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
ENDINGS: dict[ev.StopReason, str] = {
    "time": "the time is spent",
    "cost": "--max-cost is reached",
    "tokens": "--max-total-tokens is reached",
    "calls": "--max-calls is reached",
    "stages": "--max-stages is reached",
    "score": "--stop-at-score is reached",
    "patience": "too many branches in a row found no new best (--patience)",
    "exhausted": "the baseline has no more ideas",
    "stopped": "it was told to stop",
    "context": "the prompt does not fit the model",
}


class Advice(NamedTuple):
    cause: str
    remedy: str
    option: str = ""  # For `resume`.


CAUSES: dict[ev.Cause, Advice] = {
    "service": Advice("the model's service was failing", "Resume once it is back."),
    "no_tool_calls": Advice(
        "the model's replies called no tool",
        "Use a model that is trained for tools, on a server that has them turned on; "
        "`eventflow doctor --model NAME` tries one.",
        "--model NAME",
    ),
    "cut_replies": Advice(
        "the model's replies were cut at the output limit",
        "Raise that limit, or give the server a larger window.",
        "--model-option max_tokens=N",
    ),
    "filtered_replies": Advice(
        "the service's content filter withheld the replies", "Use another service or model.", "--model NAME"
    ),
    "invalid_calls": Advice(
        "the model's tool calls were malformed", "Use a model that is better with tools.", "--model NAME"
    ),
    "failing_commands": Advice(
        "its commands kept failing",
        "`eventflow log` has each one; --python and --mount supply what is missing.",
        "--python PATH",
    ),
    "invalid_results": Advice(
        "the evaluator kept refusing the results", "Check the task with `eventflow task check`."
    ),
    "memory": Advice("its commands ran out of memory", "Give it more memory, or less data.", "--memory SIZE"),
    "floor": Advice(
        "the task's baseline failed",
        "Fix that command and start a new run, or resume with the --python or --mount that it lacks.",
    ),
    "short_of_time": Advice("the baseline's other ideas need more time", "", "--time DURATION"),
}
PAUSES: dict[ev.PauseReason, str] = {
    "signal": "it got a signal",
    "interrupt": "it was interrupted",
    "user": "it was told to pause",
    "provider": "the model's service keeps failing",
    "refused": "the model's service refused it",
    "disk": "it ran out of disk space",
    "task_changed": "the task has changed",
    "cluster": "the cluster failed",
    "error": "it met an error",
    "crash": "it had crashed",
    "fork": "it is a new fork",
}
TRIGGERS: dict[ev.Trigger, str] = {
    "start": "the start",
    "handover": "the handover to the model",
    "finish": "a call to finish",
    "plateau": "a plateau",
    "failures": "repeated failures",
    "repeats": "a loop",
    "idle": "replies with no action",
    "timebox": "the timebox",
    "user": "a rewind by hand",
}


def printable(text: str) -> str:
    """Text from a model, a command or a file, with nothing left that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4:,} more" * (len(names) > 4)


def format_cost(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def spending(spent: Resources) -> str:
    if not spent.calls:
        return "no model calls"
    return f"{count(spent.calls, 'model call')}, {count(spent.tokens, 'token')}"


def holding(cpus: Sequence[int], gpus: Sequence[str]) -> str:
    cores = count(len(cpus), "core") if cpus else "idle cores"
    return f"{cores} and {count(len(gpus), 'GPU')}" if gpus else cores


def origin(opened: ev.BranchOpened) -> str:
    anchor = opened.anchor
    source = f"stage {anchor.stage}" if anchor.stage else "the start" if anchor.seq == 1 else None
    action = "" if opened.trigger in ("start", "handover") else f"{opened.action} "
    return f"{action}from {source or f'event {anchor.seq}'}"


def against_floor(state: RunState) -> str:
    """How the best stage compares with the floor or, where no model works against one, the first stage."""
    floor = state.floor_to_beat
    best, rival = state.best, floor or state.stage(1)
    if best is None or rival is None:
        return ""
    name = f"the {'floor' if floor else 'first stage'}, {format_score(rival.score)}"
    if best.number == rival.number:
        return "nothing has beaten the floor" if floor else ""
    lead = abs(best.score - rival.score)
    amount = f"{lead / abs(rival.score):.1%}" if rival.score else format_score(lead)
    return f"{amount} better than {name}" + ", but within noise" * (lead < (best.evidence.std_error or 0))


def why_ended(ending: ev.ResearchEnded) -> str:
    if ending.cause is None:
        return f"{ENDINGS[ending.reason]}. {ending.detail}".strip()
    advice = CAUSES[ending.cause]
    why = advice.cause
    if ending.reason not in ("patience", "exhausted"):  # Those two only follow from the cause.
        why = f"{ENDINGS[ending.reason]}, and {why}"
    said = f" ({ending.detail.rstrip('.')})" if ending.detail else ""
    return f"{why}{said}. {advice.remedy}".strip()


def why_paused(pause: ev.PauseRequested) -> str:
    if pause.reason in ("signal", "interrupt") and pause.detail:
        return f"{PAUSES[pause.reason]} ({pause.detail})."
    return f"{PAUSES[pause.reason]}. {pause.detail}".strip()


def standing(now: RunCondition, state: RunState) -> str:
    """Whether the run is working, and if not, why."""
    after = f"{now} after {format_duration(state.clock_ms)}"
    if now == "ended" and state.ending:
        return f"{after}, as {why_ended(state.ending)}"
    if now == "paused" and not state.halted:
        return f"exported after {format_duration(state.clock_ms)}, before it had ended."
    if now == "paused" and state.pause:
        return f"{after}, as {why_paused(state.pause)}"
    if now == "running":
        doing = {"closing": ", and making the final answer", "pausing": ", and pausing"}.get(state.status, "")
        return f"running for {format_duration(state.clock_ms)}{doing}."
    return f"{after}: its process is gone."


def next_steps(history: History, state: RunState, now: RunCondition) -> dict[str, str]:
    """Commands worth typing, and what each is for."""
    run = shlex.quote(str(history.path))
    look = {f"eventflow ui {run}": "see how it came about"}
    if now == "running":
        return {f"eventflow status {run} --watch": "follow it", f"eventflow stop {run}": "end it early"}
    if history.folder is None:
        return look
    if now != "ended":
        refused = state.pause and state.pause.reason == "refused"
        return {f"eventflow resume {run}": "go on, with that mended" if refused else "go on"} | look
    if not state.stages:
        look = {f"eventflow log {run}": "see what went wrong"}
    elif state.task.predicts:
        look[f"eventflow predict {run} --data FILE --out FILE"] = "predict new rows"
    assert state.ending is not None
    cause = state.ending.cause
    flag = RAISE_TO_GO_ON.get(state.ending.reason, "")
    if cause and (option := CAUSES[cause].option):
        total = "" if state.ending.reason == "patience" else flag
        look[f"eventflow resume {run} {option} {total}".rstrip()] = "go on, with that mended"
    elif flag and not (cause and state.ending.reason == "patience"):
        look[f"eventflow resume {run} {flag}"] = "go on, with a higher total"
    elif state.researcher.sets_floor and state.stages:
        why = (
            "let a model improve on it"
            if state.researcher.searches
            else "improving on the floor needs --model"
        )
        look[f"eventflow resume {run} --model NAME"] = why
    return look


def outcome(history: History, state: RunState) -> str:
    """What was found, where it is, and what to type next."""
    now = condition(history, state)
    lines = [f"{history.path}: {standing(now, state)}"]
    if now != "running" or state.stages:
        lines += ["", *validation(state)]
    if state.resources.calls:
        lines.append(f"Cost: {format_cost(state.resources.cost)}, for {spending(state.resources)}.")
    return printable("\n".join([*lines, whereabouts(history, state, now)]))


def report_path(run: Path, state: RunState) -> Path:
    """The artifact keeps its name, even if that is ours."""
    return (
        run / "result" / ("eventflow-report.html" if state.task.artifact == "report.html" else "report.html")
    )


def whereabouts(history: History, state: RunState, now: RunCondition) -> str:
    lines = []
    if state.answer and history.folder and history.folder.result.exists():
        lines += ["", f"Result: {history.folder.result / state.task.artifact}"]
        if now == "ended" and (report := report_path(history.path, state)).is_file():
            lines.append(f"Report: {report}")
    lines += ["", "Next:", *(f"  {line}  # {why}" for line, why in next_steps(history, state, now).items())]
    return printable("\n".join(lines))


def stored(history: History, state: RunState) -> str:
    total = f"{count(state.seq, 'event')}, {format_size(history.blobs.stored_bytes())}"
    if (shares := stored_for(history, state)) is None:
        return f"{total}; `eventflow gc --dry-run` says what can be dropped"
    held = ", ".join(f"{name} {format_size(size)}" for name, size in shares.items() if size)
    return f"{total}\nuncompressed: {held}"
