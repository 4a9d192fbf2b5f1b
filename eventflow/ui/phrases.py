"""The phrases that the terminal, the monitor and the report share."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from eventflow.audit.status import RunCondition
from eventflow.core import events as ev
from eventflow.core.budget import Resources
from eventflow.core.state import RunState
from eventflow.core.units import format_duration
from eventflow.core.values import Direction, Spend

ENDINGS: dict[ev.StopReason, str] = {
    "time": "the time is spent",
    "cost": "--max-cost is reached",
    "tokens": "--max-total-tokens is reached",
    "calls": "--max-calls is reached",
    "stages": "--max-stages is reached",
    "score": "--stop-at-score is reached",
    "patience": "too many branches in a row found no new best (--patience)",
    "exhausted": "nothing more can be tried without a model",
    "converged": "the search has converged: other branches found nothing better, and the model chose to stop",
    "stopped": "it was told to stop",
    "context": "the prompt does not fit the model",
}


class Advice(NamedTuple):
    cause: str
    remedy: str
    option: str = ""  # For `resume`.
    purpose: str = "go on, with that fixed"  # Of that `resume`.


CAUSES: dict[ev.Cause, Advice] = {
    "service": Advice("the model's service was failing", "Resume once it is back."),
    "no_tool_calls": Advice(
        "the model's replies called no tool",
        "If it had only run out of ideas, `eventflow steer` can give it some. "
        "Otherwise use a model that is trained for tools, on a server that has them turned on; "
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
        "the floor could not be measured",
        "Fix that command and start a new run, or resume with the --python or --mount that it lacks.",
    ),
    "short_of_time": Advice(
        "the baseline's other ideas need more time", "", "--time DURATION", "go on, with more time"
    ),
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
    "user": "your rewind or withdrawal",
}
MEASURED_FOR: dict[ev.MeasuredFor, str] = {
    "noise": "to learn the noise",
    "race": "in a race",
    "claim": "for the claim",
}


def count(number: int, noun: str) -> str:
    ending = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else ending}"


def first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:4])
    return f"{shown} and {len(names) - 4:,} more" if len(names) > 4 else shown


def which_is_better(direction: Direction) -> str:
    return "lower is better" if direction == "minimize" else "higher is better"


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:,.2f}"


def spending(spent: Resources) -> str:
    if not spent.calls:
        return "no model calls"
    return f"{count(spent.calls, 'model call')}, {count(spent.tokens, 'token')}"


def call_cost(spend: Spend) -> str:
    tokens = f"{spend.input_tokens:,} tokens in, {spend.output_tokens:,} out"
    return tokens if spend.cost is None else f"{tokens}, {format_cost(spend.cost)}"


def hardware(cpus: Sequence[int], gpus: Sequence[str]) -> str:
    cores = count(len(cpus), "core") if cpus else "idle cores"
    return f"{cores} and {count(len(gpus), 'GPU')}" if gpus else cores


def gate_words(words: str) -> str:
    """Older logs say "beats" of any lead, however small. Only the claim may say that one is real."""
    return re.sub(r"(?<=[\d)]) beats (?=[-\d])", " is ahead of ", words)


def origin(opened: ev.BranchOpened) -> str:
    anchor = opened.anchor
    if anchor.stage:
        source = f"stage {anchor.stage}"
    elif anchor.seq == 1:
        source = "the start"
    else:
        source = f"event {anchor.seq}"
    if opened.second_parent:
        source += f" and stage {opened.second_parent}"
    action = "" if opened.trigger in ("start", "handover") else f"{opened.action} "
    return f"{action}from {source}"


def opening(opened: ev.BranchOpened) -> str:
    """Where a branch began, and who chose that."""
    if opened.trigger in ("start", "handover"):
        return origin(opened)
    chooser = "a rule" if opened.chosen_by == "rule" else f"the {opened.chosen_by}"
    return f"{origin(opened)}, chosen by {chooser} after {TRIGGERS[opened.trigger]}"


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


def status_sentence(now: RunCondition, state: RunState) -> str:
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
