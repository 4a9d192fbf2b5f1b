"""Keeping a run within --disk: `gc` drops what nothing needs, and the run pauses if that is not enough."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from eventflow.core import events as ev
from eventflow.core.units import format_size

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker


class Disk(msgspec.Struct, kw_only=True):
    stored_bytes: int = 0
    gc_seq: int | None = None  # Of the request, while a gc is under way.
    collected: bool = False  # Nothing has been stored since the last gc.

    def grew_to(self, stored_bytes: int) -> None:
        self.stored_bytes = stored_bytes
        self.collected = False


def used_bytes(state: RunState) -> int:
    return state.disk.stored_bytes + sum(worker.workspace.size_bytes for worker in state.workers.values())


def over_limit(state: RunState) -> bool:
    limit = state.options.disk_bytes
    return limit is not None and used_bytes(state) > limit


def gc_due(state: RunState) -> bool:
    """No capture or restore starts while blobs are being dropped, or are about to be."""
    return state.disk.gc_seq is not None or (state.status == "researching" and over_limit(state))


def keep_limit(state: RunState, placed: list[Worker]) -> ev.Event | None:
    """`placed` are the workers that can reach their workspaces."""
    if not over_limit(state) or state.disk.gc_seq is not None:
        return None
    if state.disk.collected:
        used = format_size(used_bytes(state))
        limit = format_size(state.options.disk_bytes or 0)
        detail = f"Stages and workspaces take {used}, and --disk allows {limit}. Resume with a larger --disk."
        return ev.PauseRequested(reason="disk", detail=detail)
    if any(_uses_the_store(state, worker) for worker in placed):
        return None
    return ev.GcRequested()


def _uses_the_store(state: RunState, worker: Worker) -> bool:
    if worker.phase == "evaluating":
        return bool(state.task.rebuild)
    return worker.phase in ("restoring", "acting", "capturing", "undoing")


def on_gc_requested(state: RunState, event: ev.GcRequested) -> None:
    state.disk.gc_seq = state.seq


def on_gc_finished(state: RunState, event: ev.GcFinished) -> None:
    state.disk = Disk(stored_bytes=event.stored_bytes, collected=True)
