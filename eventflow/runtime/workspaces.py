"""The effects that touch a worker's workspace: restores, snapshots, commands and the other tools."""

from eventflow.compute.interface import Launch, ToolError, Workspace
from eventflow.compute.local import LocalWorkspace
from eventflow.compute.threads import in_thread
from eventflow.core import actions
from eventflow.core import events as ev
from eventflow.core.budget import research_deadline_ms
from eventflow.core.commands import Command
from eventflow.core.state import RunState, Worker
from eventflow.core.values import Process
from eventflow.researchers.model.recall import RecallIndex
from eventflow.runtime.attempts import reapply
from eventflow.runtime.controller import Controller
from eventflow.runtime.setup import RunContext
from eventflow.store import trees

_MEMORY_SHARE = 0.9
_LEFT_OUT_NAMED = 20
_STOP_MARGIN_MS = 500  # So that the run's end stops a command before its own time-out does.


def memory_limit_bytes(state: RunState) -> int:
    """For a command on the controller's machine."""
    return state.options.memory_bytes or round(state.setup.environment.memory_bytes * _MEMORY_SHARE)


class Workspaces:
    def __init__(self, controller: Controller, context: RunContext) -> None:
        self._controller = controller
        self._context = context
        self._state = controller.state
        self._blobs = controller.history.blobs
        self._record = controller.record
        self._recall = RecallIndex(controller.history)
        self.open: dict[str, Workspace] = {}

    def of(self, worker: Worker) -> Workspace:
        """A cluster puts its workspaces into `open`; any other is a folder of the run."""
        if worker.name not in self.open:
            folder = self._controller.folder
            self.open[worker.name] = LocalWorkspace(
                folder.workspace(worker.name),
                self._blobs,
                self._context.sandbox,
                ignore=self._state.task.ignore,
                scratch=folder.scratch(worker.name),
            )
        return self.open[worker.name]

    async def close(self) -> None:
        for workspace in self.open.values():
            await workspace.close()

    async def restore(self, worker: Worker) -> None:
        opened = self._state.branch(worker).opened
        tree = opened.anchor.tree
        if tree != worker.workspace.tree and (change := await in_thread(self._context.task_change)):
            detail = (
                f"No workspace is rebuilt for a changed task: {change}. Put the original back, and resume."
            )
            self._controller.pause("task_changed", detail)
            return
        if worker.workspace.unsettled and not opened.current and await self.of(worker).exists():
            # The run was halted during this restore.
            await self._snapshot(worker, worker.workspace.unsettled, None)
        if opened.current:
            await self._ensure_exists(worker)
        else:
            await self.of(worker).restore(tree)
        size_bytes = trees.total_size(trees.entries(self._blobs, tree))
        self._record(
            ev.WorkspaceRestored(
                worker=worker.name, tree=tree, artifact=self._artifact(tree), size_bytes=size_bytes
            )
        )

    async def capture(self, worker: Worker) -> None:
        request = worker.request
        assert isinstance(request, ev.SnapshotRequested)
        await self._ensure_exists(worker)
        await self._snapshot(worker, request.cause, request.only)

    async def undo(self, worker: Worker) -> None:
        request = worker.request
        assert isinstance(request, ev.WritesRefused | ev.CodeReverted)
        await self._ensure_exists(worker)
        await self.of(worker).restore(request.tree, request.paths)
        if isinstance(request, ev.CodeReverted):
            await self._snapshot(worker, "revert", None)
        else:
            await self._snapshot(worker, "undo", request.paths if self._state.commands_of(worker) else None)

    async def _ensure_exists(self, worker: Worker) -> None:
        """Rebuild a workspace that is gone. A marker file tells a half-built one from the user's edits."""
        marker = self._controller.folder.cache / f"{worker.name}.rebuilding"
        if marker.exists() or not await self.of(worker).exists():
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
            await self.of(worker).restore(worker.workspace.tree)
            marker.unlink()

    async def _snapshot(self, worker: Worker, cause: ev.SnapshotCause, only: tuple[str, ...] | None) -> None:
        taken = await self.of(worker).snapshot(worker.workspace.tree, only)
        if taken.tree == worker.workspace.tree:
            artifact = worker.workspace.artifact
        else:
            artifact = self._artifact(taken.tree)
        protected: tuple[str, ...] = ()
        if cause not in ("undo", "revert"):
            protected = self._context.scorer.protected(self._blobs, self._state.start.tree, taken.changes)
        self._record(
            ev.SnapshotTaken(
                worker=worker.name,
                cause=cause,
                tree=taken.tree,
                artifact=artifact,
                settled=only is None,
                changes=taken.changes,
                left_out=taken.left_out[:_LEFT_OUT_NAMED],
                protected=protected,
                size_bytes=taken.size_bytes,
                stored_bytes=self._blobs.stored_bytes(),
            )
        )

    def _artifact(self, tree: str) -> str | None:
        entry = trees.lookup(self._blobs, tree, self._state.task.artifact)
        return entry.hash if entry else None

    async def run(self, command: Command) -> None:
        state = self._state
        worker = self._state.workers[command.worker]
        lease = state.lease_requests[command.seq].lease
        timeout_ms = command.request.timeout_ms
        assert lease is not None
        if (deadline_ms := research_deadline_ms(state)) is not None:
            timeout_ms = min(timeout_ms, max(deadline_ms - state.clock_ms, 0) + _STOP_MARGIN_MS)
        launch = Launch(
            id=command.seq,
            command=command.request.command,
            timeout_ms=timeout_ms,
            cpus=lease.cpus or state.pool(worker.name).cpus,
            shared=not lease.cpus,
            gpus=lease.gpus,
            seed=state.options.seed,
            stall_ms=state.policy.stall_ms,
            memory_bytes=state.options.memory_bytes if worker.workspace.slot else memory_limit_bytes(state),
            disk_bytes=state.options.disk_bytes,
        )

        def started(process: Process) -> None:
            if command.seq in state.commands:
                self._record(ev.CommandStarted(worker=worker.name, command_seq=command.seq, process=process))

        done = await self.of(worker).run(launch, started)
        self._record(
            ev.CommandFinished(
                worker=worker.name,
                command_seq=command.seq,
                outcome=done.outcome,
                exit_code=done.exit_code,
                output=done.output,
                detail=done.detail,
                usage=done.usage,
            )
        )

    async def use_tool(self, worker: Worker) -> None:
        assert worker.thread.call is not None
        try:
            output, written = await self._tool(worker, worker.thread.call.call.action)
        except ToolError as error:
            self._record(ev.ToolFinished(worker=worker.name, ok=False, output=str(error)))
        else:
            self._record(ev.ToolFinished(worker=worker.name, ok=True, output=output, written=written))

    async def _tool(self, worker: Worker, action: actions.Action) -> tuple[str, str | None]:
        """The tool's output, and the path that it wrote."""
        workspace = self.of(worker)
        match action:
            case actions.ReadFile():
                return await workspace.read_file(action.path, action.offset, action.limit), None
            case actions.Recall():
                return await in_thread(self._recall.search, action.query), None
            case actions.Job():
                return f"{await workspace.tail(action.id)}\n[job {action.id} has not ended]".lstrip(), None
            case actions.Reapply():
                return await reapply(self._controller.history, self._state, worker, workspace, action), None
            case actions.WriteFile():
                path = await workspace.write_file(action.path, action.content)
            case actions.EditFile():
                path = await workspace.edit_file(action.path, action.old, action.new)
            case actions.Borrow():
                stage = self._state.stage(action.stage)
                if stage is None:
                    raise ToolError(
                        f"There is no stage {action.stage}; the run has {len(self._state.stages)}."
                    )
                path = await workspace.copy_in(stage.tree, action.path, action.to)
            case _:
                raise AssertionError(f"The core answers {action.tool} itself.")
        return f"Wrote {path}.", path
