"""Carrying out the effects that the core asks for, and keeping `result/` up to date beside them."""

import asyncio
import errno
import os
from contextlib import suppress
from pathlib import Path

from eventflow.compute.interface import WorkspaceLostError
from eventflow.compute.threads import in_thread
from eventflow.compute.view import access, shared_view
from eventflow.core import events as ev
from eventflow.core.effects import Effect
from eventflow.core.errors import EventflowError
from eventflow.core.state import Answer, Worker
from eventflow.evaluation.files import walk
from eventflow.runtime.controller import Controller
from eventflow.runtime.finishing import Finishing
from eventflow.runtime.researchers import Researchers
from eventflow.runtime.result import publish
from eventflow.runtime.scoring import evaluate_submission
from eventflow.runtime.setup import Equipment
from eventflow.runtime.summary import summarize
from eventflow.runtime.sweep import droppable
from eventflow.runtime.workspaces import Workspaces, scratch_of
from eventflow.store.database import DiskFullError

_PUBLISH_POLL_S = 0.05


class Performer:
    def __init__(self, controller: Controller, equipment: Equipment) -> None:
        self._controller, self._equipment, self._state = controller, equipment, controller.state
        self._workspaces = Workspaces(controller, equipment)
        self._researchers = Researchers(controller, equipment)
        self._finishing = Finishing(controller, equipment)
        self._over = asyncio.Event()

    async def run(self) -> None:
        """Until the run has halted, with its answer in place."""
        publisher = asyncio.create_task(self._keep_published())
        try:
            await self._controller.run(self._perform)
        finally:
            self._over.set()
            await self._workspaces.close()
            for client in self._equipment.clients.values():
                await client.close()
            await publisher

    async def _perform(self, effect: Effect) -> None:
        worker = self._state.workers.get(effect.worker or "")
        slot = worker and worker.slot
        try:
            if worker is None:
                await (self._sweep() if effect.kind == "sweep" else self._finishing.step())
            else:
                await self._for_worker(effect, worker)
        except WorkspaceLostError as error:
            # Several calls may fail for one loss, and the worker may have been placed again meanwhile.
            if worker and slot and worker.slot is slot:
                self._controller.record(ev.WorkerLost(worker=worker.name, detail=str(error)))
        except (EventflowError, OSError) as error:
            if self._state.halted:
                raise
            self._pause_for(error)

    async def _for_worker(self, effect: Effect, worker: Worker) -> None:
        workspaces = self._workspaces
        match effect.kind:
            case "place":
                await self._place(worker)
            case "restore":
                await workspaces.restore(worker)
            case "turn":
                await self._researchers.turn(worker)
            case "tool":
                await workspaces.use_tool(worker)
            case "command":
                await workspaces.run(self._state.commands[effect.seq])
            case "stop":
                await workspaces.of(worker).stop(effect.seq)
            case "capture":
                await workspaces.capture(worker)
            case "undo":
                await workspaces.undo(worker)
            case "evaluate":
                await evaluate_submission(
                    self._controller, self._equipment, worker, workspaces.open.get(worker.name)
                )

    async def _place(self, worker: Worker) -> None:
        cluster, folder = self._equipment.cluster, self._controller.folder
        assert cluster is not None
        if lost := self._workspaces.open.pop(worker.name, None):
            await lost.close()
        # A folder from before the move to a cluster would later pass for the user's newer edits.
        with suppress(FileNotFoundError):
            (local := folder.workspace(worker.name)).rename(f"{local}.before-event-{self._state.seq}")
        self._workspaces.open[worker.name], slot = await cluster.place(
            self._controller.history.blobs,
            worker.tree,
            self._state.task.ignore,
            self._public_files,
            scratch_of(folder, worker.name),
        )
        self._controller.record(ev.SlotReserved(worker=worker.name, slot=slot))

    def _public_files(self) -> dict[str, str]:
        """The data that a command here could read. A link among it must not carry a private file out."""
        sandbox = self._equipment.sandbox
        view, files = shared_view(sandbox)[0], walk(Path(sandbox.data)) if sandbox.data else ()
        return {name: path for name, path in files if access(view, os.path.realpath(path)) == "read"}

    async def _sweep(self) -> None:
        history = self._controller.history
        # The thread gets a state of its own, as the controller's moves on.
        dropped = await in_thread(lambda: droppable(history, history.state()))
        if dropped.blobs:
            self._controller.record(dropped)
        await in_thread(history.blobs.drop, dropped.blobs)
        if self._equipment.cluster:
            await self._equipment.cluster.drop(dropped.blobs)
        self._controller.record(ev.SweepFinished(stored_bytes=history.blobs.stored_bytes()))

    async def _keep_published(self) -> None:
        published: Answer | None = None
        while True:
            last_round, answer = self._over.is_set(), self._state.answer
            if answer is not None and answer is not published:
                try:
                    await in_thread(
                        publish,
                        self._controller.history,
                        self._equipment.task,
                        answer,
                        summarize(self._state),
                    )
                except EventflowError as error:
                    if last_round and self._state.status != "paused":
                        raise
                    self._pause_for(error)
                    await self._over.wait()
                else:
                    published = answer
            elif not last_round:
                await asyncio.sleep(_PUBLISH_POLL_S)
            if last_round:
                return

    def _pause_for(self, error: Exception) -> None:
        full = isinstance(error, DiskFullError) or getattr(error, "errno", None) in (
            errno.ENOSPC,
            errno.EDQUOT,
        )
        if full:
            self._controller.folder.release_reserve()
        self._controller.pause("disk" if full else "error", str(error))
