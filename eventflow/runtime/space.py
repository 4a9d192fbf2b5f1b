"""Keeping room on the disk of a live run, by dropping what `gc` would."""

import asyncio
import errno
import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.compute.threads import in_thread
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.units import format_size
from eventflow.runtime.controller import Controller
from eventflow.runtime.result.folder import spare_folder
from eventflow.store.database import DiskFullError
from eventflow.store.folder import RESERVE_BYTES, RunFolder
from eventflow.store.gc import droppable, live_trees

_MARGIN_BYTES = 1 << 30
_POLL_S = 0.1


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, DiskFullError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def gc_reserve(folder: RunFolder) -> Path:
    """A file that holds disk space for `gc`. The run's own reserve is used up when the run pauses."""
    return folder.cache / "reserve"


def reserve_for_gc(folder: RunFolder) -> None:
    """Set that room aside, if the disk can spare it."""
    with suppress(OSError):
        if shutil.disk_usage(folder.path).free > 2 * RESERVE_BYTES:
            folder.cache.mkdir(exist_ok=True)
            with gc_reserve(folder).open("xb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)


class Space:
    """Work that stores blobs, or reads ones that may be dropped, never overlaps a drop.

    Such work runs inside `using_store` until its result is logged. Commands and model calls do not, so
    they go on during a drop.
    """

    def __init__(self, controller: Controller, also_drop: Callable[[Sequence[str]], Awaitable[None]]) -> None:
        self._controller = controller
        self._state = controller.state
        self._folder = controller.folder
        self._also_drop = also_drop
        self._dropping = asyncio.Lock()
        self._users = 0
        self._unused = asyncio.Event()
        self._unused.set()
        self._drops = 0  # Counts those that freed something.
        self._after_last_drop: tuple[int, int] | None = None  # Free bytes and stored bytes.
        self._log_error: DiskFullError | None = None

    @asynccontextmanager
    async def using_store(self) -> AsyncIterator[None]:
        async with self._dropping:
            self._users += 1
            self._unused.clear()
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._unused.set()

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._dropping:
            await self._unused.wait()
            yield

    async def with_room(self, work: Callable[[], Awaitable[None]], may_repeat: Callable[[], bool]) -> None:
        """Do `work`. If it finds no room, make some and do it again, for as long as drops free some."""
        first_try = True
        while True:
            drops = self._drops
            try:
                return await work()
            except (EventflowError, OSError) as error:
                # A write that checks for room first fails with an error of its own.
                if not (may_repeat() and (is_disk_full(error) or self.is_low())):
                    raise
                await self._make_room()
                # The spare of `result/` is no drop: a write that fails again has only just made it anew.
                if (self._drops == drops and not first_try) or not may_repeat():
                    raise
                first_try = False

    def reserve_spent(self, error: DiskFullError) -> None:
        """The log found no room, and has used its reserve. Any thread may call this."""
        self._log_error = error

    async def watch(self) -> None:
        """Until cancelled, drop when space runs low, before a running command finds none."""
        reserve_for_gc(self._folder)
        while True:
            try:
                if error := self._log_error:
                    await self._renew_reserve(error)
                elif self._should_drop():
                    # The run pauses only for a write of its own that fails.
                    with suppress(DiskFullError):
                        await self._make_room()
            except (EventflowError, OSError) as error:
                self.pause_for(error)
                return
            await asyncio.sleep(_POLL_S)

    def is_low(self) -> bool:
        """Whether the margin would be gone if each workspace were written anew and stored."""
        disk = shutil.disk_usage(self._folder.path)
        workspace_bytes = sum(worker.workspace.size_bytes for worker in self._state.workers.values())
        return disk.free < min(disk.total // 4, _MARGIN_BYTES) + 2 * workspace_bytes

    def _should_drop(self) -> bool:
        """Finding what can go reads the whole log, so a disk that stays low is not searched all the time."""
        if self._state.status not in ("researching", "closing") or not self.is_low():
            return False
        if self._users:  # Waiting for one, which may be a long rerun, would hold up all the others.
            return False
        if self._after_last_drop is None:
            return True
        free_bytes, stored_bytes = self._after_last_drop
        grown_bytes = self._state.disk.stored_bytes - stored_bytes
        return self._free_bytes() < free_bytes // 2 or grown_bytes > free_bytes // 8

    async def _renew_reserve(self, error: DiskFullError) -> None:
        await self._make_room()
        self._log_error = None
        if self._free_bytes() < 2 * RESERVE_BYTES:
            raise error
        self._folder.reserve()

    async def gc(self) -> None:
        """The drop that `--disk` asks for."""
        async with self._exclusive():
            await self._drop()
            self._record_gc()

    async def _make_room(self) -> None:
        async with self._exclusive():
            try:
                if (spare := spare_folder(self._folder)).exists():
                    await in_thread(remove, spare)
                if self._state.halted:  # No pause is left to log.
                    self._folder.release_reserve()
                if await self._drop():
                    self._record_gc()
            finally:
                self._after_last_drop = (self._free_bytes(), self._state.disk.stored_bytes)

    async def _drop(self) -> bool:
        """Delete the blobs that nothing needs, as `gc` does. False if there were none."""
        history = self._controller.history
        while True:
            live = set(live_trees(self._state))
            # The thread gets a state of its own, as the controller's moves on.
            seq = self._state.seq
            dropped = await in_thread(lambda upto: droppable(history, history.state(upto)), seq)
            if live.issuperset(live_trees(self._state)):  # A rewind may have chosen an older tree meanwhile.
                break
        if dropped.blobs:
            if self._free_bytes() < RESERVE_BYTES:  # Deleting rows takes room before it frees any.
                self._folder.release_reserve()
                self.reserve_spent(DiskFullError(history.path))
            self._controller.record(dropped)
            self._drops += 1
        await in_thread(history.blobs.drop, dropped.blobs)
        await self._also_drop(dropped.blobs)
        return bool(dropped.blobs)

    def _record_gc(self) -> None:
        self._controller.record(ev.GcFinished(stored_bytes=self._controller.history.blobs.stored_bytes()))

    def pause_for(self, error: Exception) -> None:
        if not is_disk_full(error):
            self._controller.pause("error", str(error))
            return
        self._folder.release_reserve()
        workspaces = self._folder.path / "workers"
        self._controller.pause(
            "disk",
            "The disk is full, and dropping the stored files that nothing needs freed too little. "
            f"Free at least {format_size(4 * RESERVE_BYTES)} and the size of the newest files in "
            f"{workspaces}, or move the run folder to a larger disk. Then resume.",
        )

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._folder.path).free
