"""Deriving every decision and prompt of a log again, with no model, subprocess or task data."""

import difflib
import json
from dataclasses import dataclass, field
from typing import Any

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.decide import POLICY_VERSION, decide, substance
from eventflow.core.errors import EventflowError
from eventflow.core.evolve import evolve
from eventflow.core.state import RunState
from eventflow.researchers.model.prompts import Prompter
from eventflow.researchers.model.team import BUILTIN_TEAMS, load_team, role_prompts
from eventflow.researchers.model.tools import definitions
from eventflow.store.history import History

# What today's code can raise on a state that it would never have reached itself.
_UNFORESEEN = (AssertionError, AttributeError, ArithmeticError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Difference:
    """`derived` is None where today's policy would have waited for an input."""

    seq: int
    recorded: dict[str, Any]
    derived: dict[str, Any] | None

    def __str__(self) -> str:
        old = self.recorded
        new = self.derived
        if new and new["type"] == old["type"]:
            keys = [key for key in old if key == "type" or old[key] != new[key]]
            old = {key: old[key] for key in keys}
            new = {key: new[key] for key in keys}
        derived = json.dumps(new) if new else "no decision"
        return f"Event {self.seq} differs.\n  recorded: {json.dumps(old)}\n  derived:  {derived}"


@dataclass
class ReplayCheck:
    events: int = 0
    decisions: int = 0  # Derived again, and found equal.
    difference: Difference | None = None
    prompts: int = 0  # Compared.
    drifted: list[int] = field(default_factory=list)  # The events whose prompts differ today.
    diffs: dict[str, str] = field(default_factory=dict)  # The first drift of each role and purpose.
    notes: list[str] = field(default_factory=list)  # What was not compared, and why.

    @property
    def ok(self) -> bool:
        return self.difference is None


def check(history: History, team: str | None = None) -> ReplayCheck:
    """Stops at the first decision that differs. `team` replaces the recorded one."""
    result = ReplayCheck()
    swapped = load_team(team) if team else None
    state: RunState | None = None
    prompter: Prompter | None = None
    version = POLICY_VERSION
    for seq, event in enumerate(history.events(), 1):
        result.events = seq
        # A crash or a fork can cut a chain of decisions short.
        if state and version == POLICY_VERSION and not isinstance(event, ev.CrashNoticed | ev.RunForked):
            derived = _derive(state)
            if not _same(derived, event) and (derived or event.decided):
                result.difference = Difference(seq, msgspec.to_builtins(event), msgspec.to_builtins(derived))
                break
            if derived is not None:
                result.decisions += 1
        if state and prompter:
            _compare_prompt(history, prompter, state, event, result)
        if isinstance(event, ev.RunStarted | ev.RunResumed | ev.RunForked):
            version = event.setup.policy_version
            prompter = _prompter(history, event.setup, team, result)
            if version != POLICY_VERSION:
                result.notes.append(
                    f"Decisions made under policy version {version} were not compared, as today's is "
                    f"{POLICY_VERSION}. Their events were folded."
                )
            if swapped:
                event = replace(event, setup=replace(event.setup, team=swapped))
        state = evolve(state, event)
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _same(derived: ev.Event | dict[str, str] | None, recorded: ev.Event) -> bool:
    return isinstance(derived, ev.Event) and substance(derived) == substance(recorded)


def _derive(state: RunState) -> ev.Event | dict[str, str] | None:
    try:
        return decide(state)
    except _UNFORESEEN as error:
        return {"type": "error", "error": repr(error)}


def _prompter(history: History, setup: ev.Setup, team: str | None, result: ReplayCheck) -> Prompter | None:
    """A team's files are read only if the user names them, never because a log does."""
    name = team
    if not name and setup.options.team in BUILTIN_TEAMS:
        name = setup.options.team
    if name:
        return Prompter(history, role_prompts(name, load_team(name)))
    result.notes.append("Prompts were not compared, as the run had a team of its own. Give it with --team.")
    return None


def _compare_prompt(
    history: History, prompter: Prompter, state: RunState, event: ev.Event, result: ReplayCheck
) -> None:
    # A prompt that was too large to send is built too, as later prompts keep its opening messages.
    unsent = isinstance(event, ev.ModelFailed) and event.unsent_chars
    if not (isinstance(event, ev.PromptSent) or unsent):
        return
    seq = state.seq + 1
    try:
        worker = state.workers[event.worker or ""]
        prompt = prompter.build(state, worker)
        if not isinstance(event, ev.PromptSent) or worker.turn is None:
            return
        recorded = [event.tools, *history.prompt(seq)]
        today = [msgspec.json.encode(definitions(prompt.tools)), *(one.encoded for one in prompt.messages)]
        if recorded != [blake3(part).hexdigest() for part in today]:
            result.drifted.append(seq)
            kind = f"{worker.turn.request.role} {worker.turn.request.purpose}"
            if kind not in result.diffs:
                old = _lines([history.blobs.get(blob) for blob in recorded])
                diff = difflib.unified_diff(
                    old, _lines(today), f"event {seq} ({kind})", "today", n=1, lineterm=""
                )
                result.diffs[kind] = "\n".join(diff)
        result.prompts += 1
    except (EventflowError, *_UNFORESEEN) as error:
        result.notes.append(f"Some prompts were not compared, as they cannot be built again: {error!r}")


def _lines(parts: list[bytes]) -> list[str]:
    return "\n".join(msgspec.json.format(part.decode()) for part in parts).replace("\\n", "\n").split("\n")
