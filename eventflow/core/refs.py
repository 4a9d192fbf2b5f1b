"""References to a moment of a run: stage:N, event:N, start, best and last."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from eventflow.core import events as ev
from eventflow.core.errors import EventflowError

if TYPE_CHECKING:
    from eventflow.core.stages import Stage
    from eventflow.core.state import RunState, Worker

_REF = re.compile(r"(stage|event)\s*[: ]\s*(\d{1,18})|start|best|last")


def parse_ref(ref: str) -> tuple[str, int]:
    """The kind of a REF, and its number if it has one."""
    match = _REF.fullmatch(ref.strip().lower())
    if match is None:
        raise EventflowError(f"{ref!r} is not a REF. Use stage:N, event:N, start, best or last.")
    return (match[1], int(match[2])) if match[1] else (match[0], 0)


def stage_at(state: RunState, ref: str) -> Stage | None:
    """The stage that a REF names; None if it is of another kind."""
    kind, number = parse_ref(ref)
    if kind not in ("stage", "best"):
        return None
    if stage := (state.best if kind == "best" else state.stage(number)):
        return stage
    count = len(state.stages)
    held = f"its stages are 1 to {count} (see `eventflow stages`)" if count else "it has no stage yet"
    raise EventflowError(f"The run has no {ref}: {held}. A REF may also be start, last or event:N.")


def seq_at(state: RunState, ref: str) -> int:
    if stage := stage_at(state, ref):
        return stage.seq
    kind, number = parse_ref(ref)
    seq = {"start": 1, "last": state.seq}.get(kind, number)
    if not 1 <= seq <= state.seq:
        raise EventflowError(f"The run has no {ref}: its events are 1 to {state.seq} (see `eventflow log`).")
    return seq


def worker_named(state: RunState, name: str) -> Worker:
    if worker := state.workers.get(name) or state.workers.get(f"w{name}"):
        return worker
    raise EventflowError(f"The run has no worker {name!r} at that point. Use {', '.join(state.workers)}.")


def anchor_of(state: RunState, worker: Worker) -> ev.Anchor:
    """The worker's workspace as it stands in this state."""
    opening = worker.request if worker.phase == "restoring" else None
    tree = opening.anchor.tree if isinstance(opening, ev.BranchOpened) else worker.workspace.tree
    return ev.Anchor(seq=state.seq, tree=tree, stage=worker.stage)
