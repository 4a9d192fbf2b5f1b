"""Resuming a run, with any options that the user gives anew."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.budget import RAISE_TO_GO_ON, stop_rule
from eventflow.core.options import NO_MODEL, Options
from eventflow.core.state import RunState
from eventflow.core.units import format_duration
from eventflow.researchers.model.team import load_team
from eventflow.runtime.control import steering_event
from eventflow.runtime.controller import Listener
from eventflow.runtime.driving import Notify, drive, take_over_prepared
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import drift, with_absolute_paths


def resume(
    plugins: Plugins,
    path: Path,
    changes: dict[str, Any],
    *,
    source: str | None = None,
    guidance: Sequence[str] = (),
    stop: bool = False,
    listener: Listener | None = None,
    notify: Notify = lambda _: None,
) -> RunState:
    """Go on with the options in `changes` given anew. With `stop`, only make the final answer."""
    inputs: list[ev.Event] = list(map(steering_event, guidance))
    if stop:
        inputs.append(ev.StopRequested())
    prepared = take_over_prepared(
        plugins, path, lambda recorded: _with_changes(recorded, changes), source, listener, idle=stop
    )
    with prepared as (controller, context):
        state = controller.state
        earlier = state.setup
        options = _with_changes(state.options, changes)
        changed = _changed_options(earlier, context.setup)
        if context.setup.team != earlier.team and options.team == earlier.options.team:
            changed.append("the team file")
        goes_on = not stop and (changed or _has_reason_to_go_on(state, guidance))
        if state.ending and state.status == "ended" and not goes_on:
            notify(_ended_notice(RAISE_TO_GO_ON.get(state.ending.reason)))
            return drive(controller, context, [], notify)
        if options.time_ms and "time_ms" not in changes and any(name.startswith("max_") for name in changes):
            notify(f"--time {format_duration(options.time_ms)} still holds too, over all resumes.")
        if options.base_url and os.environ.get("OPENAI_BASE_URL", options.base_url) != options.base_url:
            notify("The run keeps its own --base-url, which is not today's OPENAI_BASE_URL.")
        differences = drift(earlier.environment, context.setup.environment)
        if differences:
            notify(f"The Python environment has changed: {'; '.join(differences[:10])}.")
        controller.folder.reserve()
        resumed = ev.RunResumed(setup=context.setup, changed=tuple(changed), drift=differences)
        return drive(controller, context, [resumed, *inputs], notify)


def _with_changes(options: Options, changes: dict[str, Any]) -> Options:
    """Options that described the old model or agent, or named a role of the old team, do not carry over."""
    if changes.get("agent", options.agent) != options.agent:
        options = replace(options, model=NO_MODEL, base_url=None, role_models={}, model_options={})
        options = replace(options, price=None, context=None)
    if changes.get("model", options.model) != options.model:
        options = replace(options, price=None, context=None)
    if "team" in changes:
        roles = load_team(changes["team"]).roles
        role_models = {role: model for role, model in options.role_models.items() if role in roles}
        options = replace(options, role_models=role_models)
    return with_absolute_paths(replace(options, **changes))


def _changed_options(earlier: ev.Setup, setup: ev.Setup) -> list[str]:
    before = msgspec.structs.asdict(earlier.options)
    now = msgspec.structs.asdict(setup.options)
    return [f"{name}={value}" for name, value in now.items() if value != before[name]]


def _has_reason_to_go_on(state: RunState, guidance: Sequence[str]) -> bool:
    """Whether an ended run should go on with the options that it had."""
    if guidance:
        return True
    if state.ending is None:
        return False
    if state.ending.reason == "score":  # The stage that reached it may have been withdrawn.
        return stop_rule(state) is None
    if state.ending.reason == "patience":
        return state.barren_branches == 0
    return state.ending.reason in ("stopped", "converged")


def _ended_notice(budget_flag: str | None) -> str:
    if budget_flag:
        return f"This run has ended. To go on, give a larger {budget_flag.split()[0]}."
    return "This run has ended."
