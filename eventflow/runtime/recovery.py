"""Closing what was under way when a run's controller died."""

from eventflow.compute.processes import reap
from eventflow.core import events as ev
from eventflow.core.budget import HEARTBEAT_MS
from eventflow.runtime.controller import Controller


def recover(controller: Controller) -> None:
    """Kill what is left of its commands, and log the crash with what they had printed."""
    state = controller.state
    outputs = {}
    for command in state.commands.values():
        if command.process:
            reap(command.process)
            outputs[command.seq] = controller.folder.latest_output(command.worker, command.seq)
    controller.record(ev.CrashNoticed(clock_ms=state.clock_ms + HEARTBEAT_MS, outputs=outputs))
