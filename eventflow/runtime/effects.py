"""Carrying out the effects that the core asks for, and keeping `result/` up to date beside them."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.compute.interface import WorkspaceLostError
from eventflow.compute.threads import in_thread
from eventflow.compute.view import access, shared_view
from eventflow.core import events as ev
from eventflow.core.effects import Effect, effects
from eventflow.core.errors import EventflowError
from eventflow.core.state import Worker
from eventflow.researchers.interface import TurnView
from eventflow.runtime.controller import Controller
from eventflow.runtime.final_answer import FinalAnswerSteps
from eventflow.runtime.result.publisher import Publisher
from eventflow.runtime.scoring import evaluate_submission, measure
from eventflow.runtime.setup import RunContext
from eventflow.runtime.space import Space
from eventflow.runtime.workspaces import Workspaces
from eventflow.tasks.listing import walk

# These store blobs before they log them, or read blobs that a gc could delete.
_USE_STORE = ("restore", "capture", "undo", "blend", "rerun", "mix", "save", "measure")


class EffectRunner:
    def __init__(self, controller: Controller, context: RunContext) -> None:
        self._controller = controller
        self._context = context
        self._state = controller.state
        self._workspaces = Workspaces(controller, context)
        self._final_answer = FinalAnswerSteps(controller, context)
        self._space = Space(controller, self._drop_on_nodes)
        self._publisher = Publisher(controller, context, self._space)
        controller.on_reserve_spent = self._space.reserve_spent

    async def run(self) -> None:
        """Until the run has halted, with its answer in place."""
        publishing = asyncio.create_task(self._publisher.run())
        self._controller.run_in_background(self._space.watch())
        try:
            await self._controller.run(self._perform)
        finally:
            self._publisher.finish()
            await self._workspaces.close()
            for researcher in self._context.researchers.values():
                await researcher.close()
            await publishing
            await in_thread(remove, self._controller.folder.cache / "temp")

    async def _perform(self, effect: Effect) -> None:
        worker = self._state.workers.get(effect.worker or "")
        slot = worker.workspace.slot if worker else None
        try:
            await self._space.with_room(lambda: self._attempt(effect), lambda: self._may_repeat(effect))
        except WorkspaceLostError as error:
            # Several calls may fail for one loss, and the worker may have been placed again meanwhile.
            if worker and slot and worker.workspace.slot is slot:
                self._controller.record(ev.WorkerLost(worker=worker.name, detail=str(error)))
        except (EventflowError, OSError) as error:
            if self._state.halted:
                raise
            self._space.pause_for(error)

    async def _attempt(self, effect: Effect) -> None:
        rebuilds = effect.kind == "evaluate" and self._state.task.rebuild
        uses_store = effect.kind in _USE_STORE or rebuilds
        async with self._space.using_store() if uses_store else nullcontext():
            if effect.worker:
                await self._for_worker(effect, self._state.workers[effect.worker])
            elif effect.kind == "gc":
                await self._space.gc()
            elif effect.kind == "measure":
                await measure(self._controller, self._context, None)
            else:
                await self._final_answer.step()

    def _may_repeat(self, effect: Effect) -> bool:
        """Whether an effect that failed is still wanted, and has done nothing that must happen only once."""
        if effect not in effects(self._state):
            return False
        if effect.kind == "command":
            return self._state.commands[effect.seq].process is None
        if effect.kind == "turn":
            return self._state.workers[effect.worker or ""].phase == "prompting"
        return effect.kind not in ("tool", "stop", "place")

    async def _for_worker(self, effect: Effect, worker: Worker) -> None:
        workspaces = self._workspaces
        match effect.kind:
            case "place":
                await self._place(worker)
            case "restore":
                await workspaces.restore(worker)
            case "turn":
                await self._take_turn(worker)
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
            case "measure":
                await measure(self._controller, self._context, worker)
            case "evaluate":
                await evaluate_submission(
                    self._controller, self._context, worker, workspaces.open.get(worker.name)
                )

    async def _take_turn(self, worker: Worker) -> None:
        assert worker.turn is not None
        turn = TurnView(
            history=self._controller.history,
            state=self._state,
            worker=worker,
            request=worker.turn.request,
            seq=worker.turn.seq,
            record=self._controller.record,
        )
        await self._context.researchers[self._state.researcher_at(worker).name].take_turn(turn)

    async def _place(self, worker: Worker) -> None:
        cluster = self._context.cluster
        folder = self._controller.folder
        assert cluster is not None
        if lost := self._workspaces.open.pop(worker.name, None):
            await lost.close()
        # A folder from before the move to a cluster would later pass for the user's newer edits.
        local = folder.workspace(worker.name)
        with suppress(FileNotFoundError):
            local.rename(f"{local}.before-event-{self._state.seq}")
        self._workspaces.open[worker.name], slot = await cluster.place(
            self._controller.history.blobs,
            worker.workspace.tree,
            self._state.task.ignore,
            self._public_files,
            folder.scratch(worker.name),
        )
        self._controller.record(ev.SlotReserved(worker=worker.name, slot=slot))

    def _public_files(self) -> dict[str, str]:
        """The data that a command here could read. A symlink to a private file is left out."""
        sandbox = self._context.sandbox
        if not sandbox.data:
            return {}
        view, _ = shared_view(sandbox)
        files = walk(Path(sandbox.data))
        return {name: path for name, path in files if access(view, os.path.realpath(path)) == "read"}

    async def _drop_on_nodes(self, blobs: Sequence[str]) -> None:
        if self._context.cluster:
            await self._context.cluster.drop(blobs)
