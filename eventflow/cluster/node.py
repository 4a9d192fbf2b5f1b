"""A worker's side of a cluster: a local workspace over a blob store of its own, in the node's temp folder.

The folder is `eventflow-RUN-NODE/slots/ID`. The run's slots on one node share the `data` beside `slots`.
"""

import asyncio
import inspect
import itertools
import os
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from eventflow import __version__
from eventflow.compute.cleanup import remove
from eventflow.compute.hardware import claim_cores, probe_environment, probe_pool
from eventflow.compute.interface import Completion, Launch, Process, Sandbox
from eventflow.compute.local import LocalWorkspace
from eventflow.compute.sandbox import choose_mode, enforcement
from eventflow.compute.threads import in_thread
from eventflow.core.errors import EventflowError
from eventflow.core.values import Enforcement, Environment, Pool, Usage
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database

PARCEL_BYTES = 8 << 20
Parcel = list[tuple[str, bytes]]  # Pieces of named files or blobs, in order.

# This script waits until the actor's pipe closes, however the actor dies, and deletes the slot's folder ($1).
# After the last slot on a node, it also deletes the shared folder ($2) with the task's data.
_CLEANUP_SCRIPT = """
exec 3<&0
(
    cat <&3
    for try in 1 2 3 4 5; do chmod -R u+rwx "$1"; rm -rf "$1" && break; sleep 1; done
    rmdir "$2/slots" && mv "$2" "$2.$$" && rm -rf "$2.$$"
) &
"""


def parcels(streams: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[Parcel]:
    """Group streams into parcels of about PARCEL_BYTES. A large stream spans several."""
    parcel: Parcel = []
    size = 0
    for name, pieces in streams:
        for piece in itertools.chain([b""], pieces):  # An empty file must arrive too.
            parcel.append((name, piece))
            size += len(piece) + len(name)
            if size >= PARCEL_BYTES:
                yield parcel
                parcel = []
                size = 0
    if parcel:
        yield parcel


def pieces_of(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            yield piece


def survey(version: str, sandbox: Sandbox) -> tuple[Environment, Enforcement]:
    """What commands would find on this node. Refuses a node that cannot run them as the log will say."""
    if version != __version__:
        raise EventflowError(f"It has eventflow {__version__}, not {version}. Install the same everywhere.")
    choose_mode(sandbox.mode)
    if absent := [mount for mount in sandbox.mounts if not os.path.exists(mount)]:
        raise EventflowError(f"--mount {absent[0]} does not exist there. It is needed on every node.")
    sandbox = replace(sandbox, python=sandbox.python or sys.executable)
    return probe_environment(sandbox.python, probe_pool(None, None)), enforcement(sandbox)


class Slot:
    """A Ray actor. All that the controller asks of it comes through `call`."""

    survey = staticmethod(survey)

    def __init__(self) -> None:
        self._stopped: set[int] = set()
        self._started: dict[int, asyncio.Future[Process | None]] = defaultdict(asyncio.Future)

    async def call(self, method: str, *args: Any) -> Any:
        work = getattr(self, method, None) or getattr(self._workspace, method)
        try:
            if inspect.iscoroutinefunction(work):
                return await work(*args)
            return await in_thread(work, *args)
        except (EventflowError, OSError) as error:  # Some of the subclasses do not survive pickling.
            raise EventflowError(f"On node {socket.gethostname()}: {error}") from None

    def open(self, run: str, cpus: int, sandbox: Sandbox, ignore: Sequence[str], env: dict[str, str]) -> Pool:
        import ray

        node = ray.get_runtime_context().get_node_id()[:8]
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        pool = probe_pool(None, gpus if ray.get_gpu_ids() else "")
        shared = Path(tempfile.gettempdir(), f"eventflow-{run}-{node}").resolve()
        own = shared / "slots" / os.urandom(4).hex()
        self._cleanup = subprocess.Popen(
            ["/bin/sh", "-c", _CLEANUP_SCRIPT, "janitor", own, shared],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        shared.mkdir(0o700, exist_ok=True)
        own.mkdir(parents=True)
        self._data = shared / "data"
        self._incoming = own / "incoming"
        self._store = BlobStore(Database.create(own / "blobs.db"), own / "packs")
        sandbox = replace(
            sandbox,
            python=sandbox.python or sys.executable,
            data=str(self._data) if sandbox.data else None,
            hidden=(*sandbox.hidden, str(shared)),
            pass_env=tuple(env),  # The controller's values are passed, and never the node's own.
        )
        os.environ.update(env)
        self._workspace = LocalWorkspace(
            own / "work", self._store, sandbox, ignore=ignore, scratch=own / "tmp"
        )
        # Ray counts cores, but does not name them.
        cores = claim_cores(tuple(sorted(os.sched_getaffinity(0))), cpus, "slot")
        return Pool(node=f"{pool.node}/{node}", cpus=cores, gpus=pool.gpus)

    async def run(self, launch: Launch) -> Completion:
        started = self._started[launch.id]
        try:
            if launch.id in self._stopped:  # Ray does not keep the order of an actor's concurrent calls.
                return Completion(outcome="interrupted", exit_code=None, output="", usage=Usage())
            return await self._workspace.run(launch, started.set_result)
        finally:
            if not started.done():
                started.set_result(None)

    async def started(self, command: int) -> Process | None:
        return await asyncio.shield(self._started[command])

    async def stop(self, command: int) -> None:
        self._stopped.add(command)
        await self._workspace.stop(command)

    def has_data(self) -> bool:
        return self._data.exists()

    def missing(self, hashes: list[str]) -> list[str]:
        return self._store.missing(hashes)

    def drop(self, hashes: list[str]) -> None:
        self._store.drop(hashes)

    def receive(self, transfer: str, parcel: Parcel) -> None:
        for name, piece in parcel:
            path = self._incoming / transfer / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(piece)

    def keep_as_data(self, transfer: str, programs: list[str]) -> None:
        folder = self._incoming / transfer
        folder.mkdir(parents=True, exist_ok=True)
        for name in programs:
            (folder / name).chmod(0o755)
        folder.rename(self._data)

    def keep_as_blobs(self, transfer: str) -> None:
        with self._store.batch() as batch:
            for path in (self._incoming / transfer).iterdir():
                batch.put(pieces_of(path))
        remove(self._incoming / transfer)

    def offer(self, transfer: str, hashes: list[str]) -> None:
        """Only one snapshot is taken at a time, so a new offer replaces that of a cancelled one."""
        self._outgoing = {transfer: parcels((digest, self._store.stream(digest)) for digest in hashes)}

    def give(self, transfer: str) -> Parcel:
        """The next parcel of an offer, or an empty one at its end."""
        if transfer not in self._outgoing:
            return []
        return next(self._outgoing[transfer], [])
