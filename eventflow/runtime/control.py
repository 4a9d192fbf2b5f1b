"""Steering, rewinding, stopping and withdrawing stages, whether or not the run's controller is alive."""

import time
from pathlib import Path

from eventflow.compute.secrets import redact
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.refs import stage_at, worker_named
from eventflow.core.researchers import researcher_for
from eventflow.runtime.driving import drive, take_over, take_over_prepared
from eventflow.runtime.folders import run_folder
from eventflow.runtime.requests import Request, deliver
from eventflow.runtime.seams import Plugins
from eventflow.store.folder import RunFolder
from eventflow.store.history import History

MAX_GUIDANCE_CHARS = 8_000


def steer(path: Path, text: str) -> None:
    request = steering_event(text)
    if not deliver(run_folder(path), request):
        with take_over(path) as controller:
            controller.record(request)


def rewind(
    plugins: Plugins, path: Path, ref: str, worker: str | None, source: str | None = None
) -> ev.RewindRequested:
    folder = run_folder(path)
    with History.open(path) as history:
        state = history.state()
        if worker is None and state.options.workers > 1:
            raise EventflowError(
                f"The run has several workers. Name one with --worker: {', '.join(state.workers)}."
            )
        target = worker_named(state, worker or "w0")
        if target.index >= state.options.workers or not (target.branch or researcher_for(state, target)):
            raise EventflowError(f"{target.name} is not at work, so there is nothing to rewind.")
        request = ev.RewindRequested(worker=target.name, ref=ref, anchor=history.anchor(ref, target.name))
        if request.anchor.stage in state.withdrawn:
            raise EventflowError(
                f"{ref} builds on stage {request.anchor.stage}, which was withdrawn. Name another moment."
            )
    _carry_out(plugins, folder, request, source)
    return request


def reject(plugins: Plugins, path: Path, ref: str, reason: str, source: str | None = None) -> None:
    """Withdraw a stage and those built on it."""
    folder = run_folder(path)
    text = _checked_text(reason, "A reason")
    with History.open(path) as history:
        state = history.state()
        stage = stage_at(state, ref)
    if stage is None:
        raise EventflowError(f"Only a stage can be withdrawn, and {ref} is none. Use stage:N or best.")
    if stage.number in state.withdrawn:
        raise EventflowError(f"Stage {stage.number} is withdrawn already. `eventflow stages` shows the rest.")
    if state.task.measures_code and stage.number == state.floor_number:
        raise EventflowError(
            f"Stage {stage.number} is the code that the run started with, which all else is compared to. "
            "Name a later stage, or mend the repository and start a new run."
        )
    _carry_out(plugins, folder, ev.WithdrawalRequested(stage=stage.number, reason=text), source)


def _carry_out(plugins: Plugins, folder: RunFolder, request: Request, source: str | None) -> None:
    """Hand a request to the live controller, or else be the controller until its effects are done."""
    if not deliver(folder, request):
        prepared = take_over_prepared(
            plugins, folder.path, lambda recorded: recorded, source, None, idle=True
        )
        with prepared as (controller, context):
            drive(controller, context, [request], lambda _: None)


def ask_to_stop(path: Path, *, pause: bool) -> bool:
    """Ask a live controller, and wait until it has halted. False if none is alive."""
    folder = run_folder(path)
    request: Request = ev.PauseRequested(reason="user") if pause else ev.StopRequested()
    holder = folder.holder()
    if not deliver(folder, request):
        return False
    while folder.holder() == holder:
        time.sleep(0.05)
    return True


def steering_event(text: str) -> ev.Steered:
    return ev.Steered(text=_checked_text(text, "Guidance"))


def _checked_text(text: str, what: str) -> str:
    if not 0 < len(text.strip()) <= MAX_GUIDANCE_CHARS:
        raise EventflowError(
            f"{what} stays in every prompt, so it must have 1 to {MAX_GUIDANCE_CHARS} characters, "
            f"not {len(text.strip())}."
        )
    return redact(text.strip()).encode(errors="replace").decode()
