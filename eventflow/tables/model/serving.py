"""Keeps a saved model loaded in a sandbox, so that a second prediction costs only its own work."""

import asyncio
import json
import os
import select
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.cleanup import remove
from eventflow.compute.commands import run_command
from eventflow.compute.interface import Launch, Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.units import clip
from eventflow.store.blobs import BlobStore
from eventflow.store.restore import write_tree
from eventflow.tables.model.protocol import COMMAND, GARBLED, REPLIES, REQUESTS, VIEW, submissions_in

_POLL_S = 0.05
_PATIENCE_S = 1


class ModelProcess:
    """It starts at once, so that it loads its libraries while the caller does. It ends when long idle."""

    def __init__(self, blobs: BlobStore, tree: str, launch: Launch, sandbox: Sandbox) -> None:
        self._temp = Path(tempfile.mkdtemp(prefix="eventflow-")).resolve()
        self.folder = self._temp / "model"
        work = self._temp / "work"
        self.view = self._temp / VIEW
        self.view.mkdir()
        work.mkdir()
        try:
            write_tree(blobs, tree, self.folder)
        except BaseException:
            remove(self._temp)
            raise
        self._members: Iterable[str] = os.listdir(self.folder / "members")
        self._requests = _pipe(work / REQUESTS)
        self._replies = _pipe(work / REPLIES)
        self._ending = "it could not start"
        # The view is read-only there, so no link can lead the files that are copied into it elsewhere.
        for entry in (self.folder / "files").iterdir():
            (self.view / entry.name).symlink_to(entry)
        sandbox = replace(sandbox, data=str(self.folder), links=((VIEW, str(self.view)),), network=False)
        self._loop = asyncio.new_event_loop()
        self._job = self._loop.create_task(
            run_command(work, replace(launch, command=COMMAND), sandbox, self._temp / "scratch")
        )
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        try:
            done = self._loop.run_until_complete(self._job)
            self._ending = clip(done.detail or done.output or f"exit code {done.exit_code}", 600)
        # Python starts no thread while it exits, and says so with a RuntimeError.
        except (EventflowError, asyncio.CancelledError, RuntimeError) as error:
            self._ending = str(error)

    def ask(self, test_csv: str) -> dict[str, str]:
        unsent = memoryview(f"{json.dumps({'rows': test_csv})}\n".encode())
        reply = bytearray()
        while not reply.endswith(b"\n"):
            readable, writable, _ = select.select(
                [self._replies], [self._requests] if unsent else [], [], _POLL_S
            )
            if writable:
                unsent = unsent[os.write(self._requests, unsent) :]
            elif readable:
                reply += os.read(self._replies, 1 << 20)
            elif not self.is_alive:
                raise EventflowError(f"its process has ended: {self._ending}")
        try:
            parsed = json.loads(reply)
        except ValueError:
            raise EventflowError(GARBLED) from None
        return submissions_in(parsed, self._members)

    def close(self) -> None:
        os.close(self._requests)  # An idle process ends at that.
        self._thread.join(_PATIENCE_S)
        self._loop.call_soon_threadsafe(self._job.cancel)
        self._thread.join()
        self._loop.close()
        os.close(self._replies)
        remove(self._temp)


def _pipe(path: Path) -> int:
    """Opened for both directions, it waits for no other end."""
    os.mkfifo(path)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)
