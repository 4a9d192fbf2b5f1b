"""A workspace on this machine."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from msgspec.structs import replace

from eventflow.compute.cleanup import temporary_folder
from eventflow.compute.commands import CommandRunner
from eventflow.compute.file_tools import FileTools
from eventflow.compute.input_links import input_links, link_identities, link_inputs
from eventflow.compute.interface import Completion, Launch, Process, Sandbox, Snapshot, ToolError
from eventflow.compute.secrets import known_secrets
from eventflow.compute.threads import in_thread
from eventflow.store import snapshots, trees
from eventflow.store.blobs import BlobStore

T = TypeVar("T")


class LocalWorkspace:
    """Implements `Workspace`. `scratch` is this worker's own folder, outside the workspace."""

    def __init__(
        self, root: Path, store: BlobStore, sandbox: Sandbox, *, ignore: Sequence[str], scratch: Path
    ) -> None:
        self._root = root.resolve()
        self._scratch = scratch.resolve()
        self._store = store
        self._sandbox = sandbox
        self._files = FileTools(self._root, sandbox)
        # Searching every file costs time, so it is done only for secrets that a command could have seen.
        passed = "\0".join(os.environ.get(name, "") for name in sandbox.pass_env)
        passed += unquote(passed)  # A password inside a URL may be percent-encoded.
        secrets = [os.fsencode(s) for s in known_secrets() if sandbox.mode == "none" or s in passed]
        self._snapshots = snapshots.Snapshotter(
            self._root, store, ignore=ignore, reserved=list(input_links(sandbox)), secrets=secrets
        )
        self._running: dict[int, tuple[CommandRunner, asyncio.Event]] = {}

    async def exists(self) -> bool:
        return await in_thread(self._root.is_dir)

    async def run(self, launch: Launch, started: Callable[[Process], None]) -> Completion:
        runner = CommandRunner(self._root, launch, self._sandbox, self._scratch)
        ended = asyncio.Event()
        self._running[launch.id] = runner, ended
        links = link_identities(self._root, self._sandbox)
        try:
            done = await runner.run(started)
        finally:
            del self._running[launch.id]
            ended.set()
        for name, _ in sorted(links.items() - link_identities(self._root, self._sandbox).items()):
            note = (
                f"[{name}/ was removed or replaced. It is the task's read-only folder, so it is back, and "
                "anything written in its place is deleted. Write elsewhere.]"
            )
            done = replace(done, output=f"{done.output}\n{note}".lstrip("\n"))
        return done

    async def stop(self, command: int) -> None:
        """Returns once the command has ended."""
        if command in self._running:
            runner, ended = self._running[command]
            runner.job.stop()
            await ended.wait()

    async def tail(self, command: int) -> str:
        if command not in self._running:
            return ""
        runner, _ = self._running[command]
        return runner.output.text()

    async def read_file(self, path: str, offset: int | None, limit: int | None) -> str:
        return await self._file_tool(lambda: self._files.read(path, offset, limit))

    async def write_file(self, path: str, content: str) -> str:
        return await self._file_tool(lambda: self._files.write(path, content))

    async def edit_file(self, path: str, old: str, new: str) -> str:
        return await self._file_tool(lambda: self._files.edit(path, old, new))

    async def copy_in(self, tree: str, path: str, to: str) -> str:
        def copy() -> str:
            entry = trees.lookup(self._store, tree, os.path.normpath(path))
            if entry is None:
                raise ToolError(f"That stage has no file or folder {path!r}.")
            with temporary_folder(self._scratch) as staging:
                snapshots.extract(self._store, entry, staging / "copy")
                return self._files.move_in(staging / "copy", to)

        return await self._file_tool(copy)

    async def mtimes_ns(self, paths: Sequence[str]) -> dict[str, int]:
        return await in_thread(self._files.mtimes_ns, paths)

    async def snapshot(self, previous: str, only: Sequence[str] | None = None) -> Snapshot:
        made = await _cancellable(lambda cancelled: self._snapshots.capture(previous, only, cancelled))
        return Snapshot(
            tree=made.tree, changes=made.changes, size_bytes=made.size_bytes, left_out=made.left_out
        )

    async def restore(self, tree: str, only: Sequence[str] | None = None) -> None:
        def restore(cancelled: threading.Event) -> None:
            self._snapshots.restore(tree, only, cancelled)
            link_inputs(self._root, self._sandbox)

        await _cancellable(restore)

    async def close(self) -> None:
        await asyncio.gather(*map(self.stop, list(self._running)))

    async def _file_tool(self, tool: Callable[[], T]) -> T:
        def linked() -> T:
            link_inputs(self._root, self._sandbox)
            return tool()

        return await in_thread(linked)


async def _cancellable(work: Callable[[threading.Event], T]) -> T:
    cancelled = threading.Event()
    try:
        return await in_thread(work, cancelled)
    finally:
        cancelled.set()
