"""What should be running in a given state. The controller starts each of these once, and cancels the rest."""

from typing import Literal, NamedTuple

from eventflow.core import events as ev
from eventflow.core.leases import queued
from eventflow.core.machine import Phase
from eventflow.core.researchers import winding_down
from eventflow.core.state import RunState, Worker
from eventflow.core.workspace import unplaced

Kind = Literal[
    "place", "restore", "turn", "tool", "capture", "undo", "evaluate", "command", "stop", "gc", "blend",
    "rerun", "mix", "save", "measure",
]  # fmt: skip

_IN_WORKSPACE: dict[Phase, Kind] = {
    "restoring": "restore",
    "acting": "tool",
    "capturing": "capture",
    "undoing": "undo",
}
_SCORING: dict[Phase, Kind] = {"evaluating": "evaluate", "measuring": "measure"}
_FINAL: dict[type[ev.Event], Kind] = {
    ev.BlendRequested: "blend",
    ev.RerunRequested: "rerun",
    ev.MixRequested: "mix",
    ev.SaveRequested: "save",
    ev.MeasurementRequested: "measure",
}


class Effect(NamedTuple):
    kind: Kind
    seq: int  # Of the event that asked for it.
    worker: str | None = None


def effects(state: RunState) -> list[Effect]:
    wanted = [effect for worker in state.workers.values() for effect in _of_worker(state, worker)]
    for command in state.commands.values():
        if not queued(state, command.seq):
            wanted.append(Effect("command", command.seq, command.worker))
            if command.stopping:
                wanted.append(Effect("stop", command.seq, command.worker))
    if state.disk.gc_seq is not None:
        wanted.append(Effect("gc", state.disk.gc_seq))
    if state.final.request and not queued(state, state.final.request_seq):
        wanted.append(Effect(_FINAL[type(state.final.request)], state.final.request_seq))
    return wanted


def _of_worker(state: RunState, worker: Worker) -> list[Effect]:
    if state.halted and not worker.next_branch.while_halted:
        return []
    wanted = []
    if unplaced(state, worker):
        if state.status == "researching" and not winding_down(state, worker) and state.disk.gc_seq is None:
            wanted.append(Effect("place", 0, worker.name))
    elif kind := _IN_WORKSPACE.get(worker.phase):
        wanted.append(Effect(kind, worker.phase_seq, worker.name))
    if worker.turn and worker.phase in ("prompting", "thinking"):
        wanted.append(Effect("turn", worker.turn.seq, worker.name))
    if worker.submission and worker.phase in _SCORING and not queued(state, worker.submission.lease_seq):
        wanted.append(Effect(_SCORING[worker.phase], worker.phase_seq, worker.name))
    return wanted
