"""The commands that are running now, or were when the run crashed."""

from datetime import UTC, datetime
from typing import NamedTuple

from eventflow.core import events as ev
from eventflow.core.state import RunState
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.tasks.package import with_seed
from eventflow.ui.phrases import MEASURED_FOR

LONG_SILENCE_MS = 60_000  # A live controller logs a heartbeat far more often.
_OUTPUT_LINES = 6
_LINE_CHARS = 300


class Running(NamedTuple):
    seq: int
    command: str
    purpose: str  # Why eventflow itself runs it. Empty for a researcher's command.
    elapsed_ms: int | None  # None while it waits for cores or GPUs.
    output: str  # Its last lines.


def silence_ms(history: History, state: RunState) -> int:
    """The time since the latest event. The run's own clock moves only with an event."""
    (head,) = history.log.rows(state.seq - 1, state.seq)
    return max(round((datetime.now(UTC) - datetime.fromisoformat(head.ts)).total_seconds() * 1000), 0)


def running(state: RunState, name: str | None, folder: RunFolder | None) -> list[Running]:
    """Those of a worker or, with no name, of the claim. Output is read from `folder`, if there is one."""
    found = []
    for command in state.commands.values():
        if command.worker == name:
            output = folder.latest_output(command.worker, command.seq) if folder else ""
            elapsed_ms = None if command.started_ms is None else state.clock_ms - command.started_ms
            found.append(Running(command.seq, command.request.command, "", elapsed_ms, _end_of(output)))
    if measurement := _measurement(state, name, folder):
        found.append(measurement)
    return found


def _measurement(state: RunState, name: str | None, folder: RunFolder | None) -> Running | None:
    worker = state.workers[name] if name else None
    request = worker.request if worker else state.final.request
    if not (state.task.rebuild and isinstance(request, ev.EvaluationRequested | ev.MeasurementRequested)):
        return None
    seq = worker.submission.lease_seq if worker and worker.submission else state.final.request_seq
    lease = state.lease_requests[seq].lease if seq in state.lease_requests else None
    if isinstance(request, ev.EvaluationRequested):
        purpose = f"measuring: {request.summary}"
    else:
        purpose = _measuring_again(request)
    return Running(
        seq=seq,
        command=with_seed(state.task.rebuild, state.options.seed if request.seed is None else request.seed),
        purpose=purpose,
        elapsed_ms=state.clock_ms - max(lease.clock_ms, request.clock_ms) if lease else None,
        output=_end_of(folder.measurement_output(name)) if folder else "",
    )


def _measuring_again(request: ev.MeasurementRequested) -> str:
    what = f"stage {request.stage}" if request.stage else "the result"
    return f"measuring {what} again, {MEASURED_FOR[request.purpose]}"


def _end_of(output: str) -> str:
    return "\n".join(line[:_LINE_CHARS] for line in output.splitlines()[-_OUTPUT_LINES:])
