"""What a reader is shown of an event or a tool call. The transcript and the search share it."""

import difflib
import json
from typing import Any, Literal, NamedTuple

from eventflow.core import actions
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.units import format_duration, format_estimate
from eventflow.models.values import OUTPUT_ITEMS, text_in
from eventflow.researchers.model.rendering import phrase
from eventflow.store.history import History
from eventflow.ui.event_lines import describe, whole_line
from eventflow.ui.highlighting import DIFF, SHELL
from eventflow.ui.phrases import TRIGGERS, first_few

CAN_FAIL = (
    ev.CommandFinished,
    ev.ToolFinished,
    ev.ToolAnswered,
    ev.ModelFailed,
    ev.Evaluated,
    ev.Measured,
    ev.WritesRefused,
    ev.CrashNoticed,
    ev.WorkerLost,
    ev.RerunFinished,
)
# The line of each of these says all that there is to say.
_TOLD_IN_A_LINE = (
    ev.Steered,
    ev.CrashNoticed,
    ev.PauseRequested,
    ev.RunResumed,
    ev.ResearchEnded,
    ev.RewindRequested,
    ev.StagesWithdrawn,
    ev.WorkerLost,
    ev.WritesRefused,
    ev.CodeReverted,
    ev.ModelFailed,
    ev.NoiseLearned,
    ev.RerunFinished,
)
_REASONING_FIELDS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "reasoning_details",
    "thinking_blocks",
)
_NOT_STORED = "This message is not stored in this copy of the run."


class Passage(NamedTuple):
    kind: Literal["told", "thought", "said", "code", "output", "note"]
    text: str
    name: str = ""  # Of the file, for code; a label, for what the researcher was told.
    failed: bool = False
    page: str = ""  # The monitor's page about it.


def is_failure(event: ev.Event) -> bool:
    """Whether something went wrong. A valid result that the gate rejects is no failure."""
    match event:
        case ev.CommandFinished():
            return event.exit_code != 0 and event.outcome != "interrupted"
        case ev.ToolFinished():
            return not event.ok
        case ev.ToolAnswered():
            return event.refusal not in (None, "skipped", "interrupted", "still_running")
        case ev.ModelFailed():
            return event.kind not in ("adjusted", "interrupted")
        case ev.Evaluated():
            return not event.evidence.valid
        case ev.Measured() | ev.RerunFinished():
            return event.problem is not None
    return isinstance(event, CAN_FAIL)


def of_call(action: actions.Action) -> tuple[str, list[Passage]]:
    """A title for a tool call, and its arguments."""
    match action:
        case actions.Bash():
            title = "bash, in the background" if action.background else "bash"
            return title, [Passage("code", action.command, SHELL)]
        case actions.WriteFile():
            return f"write_file {action.path}", [Passage("code", action.content, action.path)]
        case actions.EditFile():
            return f"edit_file {action.path}", [Passage("code", _edit(action), DIFF)]
        case actions.ReadFile():
            return f"read_file {action.path}", []
        case actions.Job():
            return f"job {action.id}: {action.action}", []
        case actions.Borrow():
            return f"borrow {action.path} from stage {action.stage}, as {action.to}", []
        case actions.Reapply():
            return f"reapply attempt {action.attempt}" if action.attempt else "reapply", []
        case actions.Submit() if action.command:
            named = Passage("note", f"names this as its command: {action.command}")
            return "submit", [Passage("said", action.summary), named]
        case actions.Submit() | actions.Report():
            return action.tool, [Passage("said", action.summary)]
        case actions.Recall():
            return "recall", [Passage("said", action.query)]
        case actions.Finish():
            return "finish", [Passage("said", action.reason)]
        case actions.Delegate():
            return f"delegate to {action.role}", [Passage("said", action.assignment)]
        case actions.ChooseAnchor():
            words = f"Bottleneck: {action.bottleneck}\nPlan: {action.plan}"
            return f"choose_anchor: {action.action} from {action.anchor}", [Passage("said", words)]
        case actions.Invalid():
            return action.name, []


def _edit(action: actions.EditFile) -> str:
    old = action.old.split("\n")
    new = action.new.split("\n")
    lines = list(difflib.unified_diff(old, new, n=len(old), lineterm=""))
    return "\n".join(lines[3:])  # The header's line numbers would be those of the excerpt, not the file.


def of_event(history: History, event: ev.Event) -> list[Passage]:
    """Nothing for bookkeeping. A reply's tool calls are left to `of_call`."""
    return [passage for passage in _passages(history, event) if passage.text.strip()]


def _passages(history: History, event: ev.Event) -> list[Passage]:
    failed = is_failure(event)
    match event:
        case ev.ModelReplied():
            thought = Passage("thought", _reasoning(_message(history, event.message)))
            return [thought, Passage("said", event.text), Passage("note", _unusable(event), failed=True)]
        case ev.StepProposed():
            return [Passage("note", describe(event))]
        case ev.CommandFinished():
            return [Passage("output", event.output), Passage("note", _ending(event), failed=failed)]
        case ev.ToolFinished() if "\n" in event.output.strip() and event.ok:
            return [Passage("output", event.output)]
        case ev.ToolFinished():
            return [Passage("note", event.output, failed=failed)]
        case ev.ToolAnswered() if event.refusal:
            return [Passage("note", phrase("refusal", event), failed=failed)]
        case ev.SnapshotTaken() if event.changes and event.cause in ("work", "user"):
            paths = first_few([change.path for change in event.changes])
            return [Passage("note", f"{'changed' if event.cause == 'work' else 'edited by hand'}: {paths}")]
        case ev.Evaluated():
            outputs = [Passage("output", event.printed), Passage("output", event.evidence.fault or "")]
            return [*outputs, Passage("note", _score(event), failed=failed)]
        case ev.Measured():
            line, _, output = whole_line(event).partition("\n")
            return [Passage("note", line, failed=failed), Passage("output", output)]
        case ev.GateDecided() if event.accepted:
            return [Passage("note", f"accepted as {whole_line(event)}", page=f"/stage/{event.stage}")]
        case ev.GateDecided():
            return [Passage("note", whole_line(event), page=f"/attempt/{event.evaluation_seq}")]
        case ev.BranchEnded():
            return [Passage("note", f"branch {event.branch} ended, by {TRIGGERS[event.trigger]}")]
        case ev.PromptCompacted():
            return [Passage("told", event.text, f"Earlier steps, as the {event.by} summarized them")]
        case ev.RoleReturned() if event.report is None:
            return [Passage("note", whole_line(event))]
    return [Passage("note", whole_line(event), failed=failed)] if isinstance(event, _TOLD_IN_A_LINE) else []


def on_its_own(history: History, event: ev.Event) -> list[Passage]:
    """An event outside its step, so with the calls that it makes or the command that it ends."""
    found = of_event(history, event)
    match event:
        case ev.ModelReplied() | ev.StepProposed():
            for call in event.calls:
                title, arguments = of_call(call.action)
                found += [Passage("note", title), *arguments]
        case ev.CommandRequested():
            found.append(Passage("code", event.command, SHELL))
        case ev.CommandFinished():
            found = [*on_its_own(history, history.event(event.command_seq)), *found]
    return found


def _ending(event: ev.CommandFinished) -> str:
    how = f"exited with {event.exit_code}" if event.outcome == "exited" else event.outcome.replace("_", " ")
    return f"{how} after {format_duration(event.usage.elapsed_ms)}. {event.detail}".removesuffix(". ")


def _score(event: ev.Evaluated) -> str:
    evidence = event.evidence
    if evidence.score is None:
        return f"no score: {evidence.message or 'the evaluator gave none'}"
    seed = "" if event.seed is None else f" on seed {event.seed}"
    line = f"scored {format_estimate(evidence.score, evidence.std_error)}{seed}"
    return f"{line}. {evidence.message}" if evidence.message else line


def _unusable(reply: ev.ModelReplied) -> str:
    if reply.finish == "cut":
        return "the reply hit the output limit, so nothing was run"
    if reply.finish == "filtered":
        return "the service's content filter withheld the reply"
    return "the reply called no tool" if reply.purpose == "act" and not reply.calls else ""


def _message(history: History, blob: str) -> dict[str, Any]:
    try:
        return dict(json.loads(history.blobs.get(blob)))
    except EventflowError:
        return {"role": "user", "content": _NOT_STORED}


def _reasoning(message: dict[str, Any]) -> str:
    """Each service has a field of its own for it, and some fill two with the same words."""
    parts = [
        part
        for name in (OUTPUT_ITEMS, "content")
        if isinstance(message.get(name), list)
        for part in message[name]
        if isinstance(part, dict) and part.get("type") in ("thinking", "reasoning")
    ]
    candidates = [parts, *(message.get(name) for name in _REASONING_FIELDS)]
    return next(filter(None, map(_words_in, candidates)), "")


def _words_in(value: object) -> str:
    if isinstance(value, dict):
        value = [value.get(name) for name in ("thinking", "summary", "text", "content")]
    if isinstance(value, list):
        return "\n\n".join(filter(None, map(_words_in, value)))
    return value.strip() if isinstance(value, str) else ""


def of_prompt(history: History, sent: ev.PromptSent) -> list[Passage]:
    """What a prompt says besides the earlier steps: a new opening, and the notes at its end."""

    def until_a_step(blobs: list[str]) -> list[Passage]:
        found = []
        for blob in blobs:
            message = _message(history, blob)
            if message.get("role") not in ("system", "user"):
                break
            label = "Instructions" if message["role"] == "system" else "Message"
            found.append(Passage("told", text_in(message.get("content")), label))
        return found

    opening = until_a_step(list(sent.messages))
    notes = until_a_step(list(reversed(sent.messages[len(opening) :])))
    return [*opening, *reversed(notes)]
