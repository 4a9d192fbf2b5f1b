"""The controller's handle on a workspace that lives in a Ray actor. Only missing blobs travel."""

import asyncio
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from msgspec.structs import replace
from ray.exceptions import RayError, RayTaskError

from eventflow.cluster.node import parcels, pieces_of
from eventflow.compute.interface import Completion, Launch, Process, Snapshot, ToolError, WorkspaceLostError
from eventflow.compute.supervisor import GRACE_S
from eventflow.compute.threads import in_thread
from eventflow.core.errors import EventflowError
from eventflow.core.units import headline
from eventflow.store import trees
from eventflow.store.atomic import write_atomically
from eventflow.store.blobs import BlobStore
from eventflow.store.folder import output_path


def last_line(error: RayError) -> str:
    """Ray puts a traceback before the cause."""
    return headline(str(error).strip().rpartition("\n")[2], 300)


@contextmanager
def _ray_errors() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, ToolError | EventflowError):
            raise error.cause from None
        raise
    except RayError as error:
        raise WorkspaceLostError(last_line(error)) from None


class RemoteWorkspace:
    """Implements `Workspace`. A command's latest output is mirrored in `scratch`, where `status` looks."""

    def __init__(self, actor: Any, store: BlobStore, scratch: Path) -> None:
        self._actor = actor
        self._store = store
        self._scratch = scratch

    async def call(self, method: str, *args: Any) -> Any:
        pending = self._actor.call.remote(method, *args)
        try:
            with _ray_errors():
                return await pending
        except asyncio.CancelledError:
            ray.cancel(pending)
            raise

    async def exists(self) -> bool:
        return bool(await self.call("exists"))

    async def run(self, launch: Launch, started: Callable[[Process], None]) -> Completion:
        running = asyncio.create_task(self.call("run", launch))
        path = output_path(self._scratch, launch.id)
        try:
            if process := await self.call("started", launch.id):
                started(process)
            while True:
                await asyncio.wait([running], timeout=1)
                if running.done():
                    break
                text = await self.tail(launch.id)
                with suppress(OSError):  # The file is optional, so a full disk must not fail the command.
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_atomically(path, text.encode())
            done: Completion = running.result()
            return done
        finally:
            path.unlink(missing_ok=True)
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def stop(self, command: int) -> None:
        await self.call("stop", command)

    async def tail(self, command: int) -> str:
        return str(await self.call("tail", command))

    async def read_file(self, path: str, offset: int | None, limit: int | None) -> str:
        return str(await self.call("read_file", path, offset, limit))

    async def write_file(self, path: str, content: str) -> str:
        return str(await self.call("write_file", path, content))

    async def edit_file(self, path: str, old: str, new: str) -> str:
        return str(await self.call("edit_file", path, old, new))

    async def copy_in(self, tree: str, path: str, to: str) -> str:
        def needed() -> set[str]:
            """The folders on the way to the path, and all that is below it."""
            place = Path(os.path.normpath(path))
            entry, *above = (trees.lookup(self._store, tree, str(step)) for step in (place, *place.parents))
            below = trees.reachable(self._store, [entry.hash]) if entry and entry.kind == "dir" else set()
            return below | {one.hash for one in (entry, *above) if one}

        await self._send_blobs(await in_thread(needed))
        return str(await self.call("copy_in", tree, path, to))

    async def mtimes_ns(self, paths: Sequence[str]) -> dict[str, int]:
        """The times only add a hint to an evaluation, which must go on without the node."""
        try:
            return dict(await self.call("mtimes_ns", paths))
        except WorkspaceLostError:
            return {}

    async def snapshot(self, previous: str, only: Sequence[str] | None = None) -> Snapshot:
        taken: Snapshot = await self.call("snapshot", previous, only)
        if taken.tree != previous:
            await self._fetch_tree(taken.tree)
        # The changes and the size go into the log, so they are computed here and not trusted from the node.
        changes = await in_thread(trees.diff, self._store, previous, taken.tree)
        size_bytes = trees.measure(self._store, taken.tree).size_bytes
        return replace(taken, changes=tuple(changes), size_bytes=size_bytes)

    async def _fetch_tree(self, tree: str) -> None:
        while wanted := await in_thread(trees.missing_under, self._store, tree):
            transfer = os.urandom(8).hex()
            cancelled = threading.Event()
            await self.call("offer", transfer, wanted)
            try:
                await in_thread(self._fetch, transfer, wanted, cancelled)
            finally:
                cancelled.set()

    def _fetch(self, transfer: str, wanted: list[str], cancelled: threading.Event) -> None:
        def arriving() -> Iterator[tuple[str, bytes]]:
            while parcel := ray.get(self._actor.call.remote("give", transfer)):
                if cancelled.is_set():
                    raise asyncio.CancelledError
                yield from parcel

        with _ray_errors(), self._store.batch() as batch:
            blobs = itertools.groupby(arriving(), key=lambda pair: pair[0])
            received = []
            for _, pieces in blobs:
                digest, _ = batch.put(piece for _, piece in pieces)
                received.append(digest)
            if received != wanted:
                raise EventflowError("A node sent files that do not match their hashes. Check its hardware.")

    async def restore(self, tree: str, only: Sequence[str] | None = None) -> None:
        await self._send_blobs(await in_thread(trees.reachable, self._store, [tree]))
        await self.call("restore", tree, only)

    async def send_data(self, files: Callable[[], dict[str, str]]) -> None:
        """Copy files, given by name and path, unless another slot has brought them to this node."""
        if not await self.call("has_data"):
            paths = await in_thread(files)
            programs = await in_thread(lambda: [name for name in paths if os.access(paths[name], os.X_OK)])
            transfer = await self._send((name, pieces_of(path)) for name, path in paths.items())
            await self.call("keep_as_data", transfer, programs)

    async def _send_blobs(self, hashes: set[str]) -> None:
        if wanted := await self.call("missing", list(hashes)):
            transfer = await self._send((digest, self._store.stream(digest)) for digest in wanted)
            await self.call("keep_as_blobs", transfer)

    async def _send(self, streams: Iterable[tuple[str, Iterable[bytes]]]) -> str:
        transfer = os.urandom(8).hex()
        outgoing = parcels(streams)
        while parcel := await in_thread(lambda: next(outgoing, None)):
            await self.call("receive", transfer, parcel)
        return transfer

    async def close(self) -> None:
        with suppress(WorkspaceLostError, TimeoutError):
            await asyncio.wait_for(self.call("close"), GRACE_S + 1)
        self.abandon()

    def abandon(self) -> None:
        """Free the slot. The node then ends what still runs there, and clears the folder away."""
        ray.kill(self._actor)
