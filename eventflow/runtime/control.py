"""Steering, rewinding and stopping a run, whether or not its controller is alive."""

import time
from pathlib import Path

from eventflow.compute.secrets import redact
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.refs import worker_named
from eventflow.core.researchers import researcher_for
from eventflow.runtime.driving import drive, take_over, take_over_prepared
from eventflow.runtime.folders import run_folder
from eventflow.runtime.requests import Request, deliver
from eventflow.runtime.seams import Plugins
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
    if not deliver(folder, request):
        prepared = take_over_prepared(plugins, path, lambda recorded: recorded, source, None, idle=True)
        with prepared as (controller, context):
            drive(controller, context, [request], lambda _: None)
    return request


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
    if not 0 < len(text.strip()) <= MAX_GUIDANCE_CHARS:
        raise EventflowError(
            f"Guidance stays in every prompt, so it must have 1 to {MAX_GUIDANCE_CHARS} characters, "
            f"not {len(text.strip())}."
        )
    return ev.Steered(text=redact(text.strip()).encode(errors="replace").decode())
