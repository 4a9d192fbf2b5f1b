"""Running one job under a supervisor, from the controller's side."""

import asyncio
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from eventflow.compute import supervisor
from eventflow.compute.interface import Process
from eventflow.compute.output import Output
from eventflow.compute.threads import in_thread
from eventflow.core.values import Outcome, Usage


class _Server:
    """The process that forks supervisors. It ends when this process does, however that happens."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def request(self, fds: list[int]) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            socket.send_fds(self._requests, [b"."], fds)

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        code = f"import sys; sys.path.append(sys.argv[1]); import {supervisor.__name__} as s; s.serve()"
        with theirs:
            # In a session of its own, no key pressed at the terminal reaches it or a command.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", code, _IMPORT_ROOT],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={k: v for k, v in os.environ.items() if k.startswith(("LD_LIBRARY", "LANG", "LC_"))},
                start_new_session=True,
            )


_IMPORT_ROOT = str(Path(__file__).parents[2])
_server = _Server()


class Supervised:
    """One job. It may be stopped at any moment, even before it runs."""

    def __init__(self, stdout: Output, stderr: Output | None = None) -> None:
        self._outputs = [stdout] if stderr is None else [stdout, stderr]
        self._channel: asyncio.StreamWriter | None = None
        self.stopped_as: tuple[Outcome, str] | None = None
        self.wall_s = 0.0

    def stop(self, outcome: Outcome = "interrupted", detail: str = "") -> None:
        if self.stopped_as is None:
            self.stopped_as = (outcome, detail)
        if self._channel:
            with suppress(OSError):
                self._channel.write_eof()

    async def run(
        self, job: supervisor.JobSpec, started: Callable[[Process], None]
    ) -> tuple[Outcome, int | None, Usage]:
        """No process of the job is left when this returns, fails or is cancelled."""
        if self.stopped_as:
            return self.stopped_as[0], None, Usage()
        began = time.monotonic()
        with ExitStack() as stack:
            ours, theirs = socket.socketpair()
            with theirs, ExitStack() as sent:
                pipes = [stack.enter_context(_pipe_into(output, sent)) for output in self._outputs]
                _server.request([theirs.fileno(), pipes[0], pipes[-1]])
            replies, channel = await asyncio.open_unix_connection(sock=ours)
            stack.callback(channel.close)
            channel.write(json.dumps(job).encode() + b"\n")
            self._channel = channel
            if self.stopped_as:
                self.stop()
            outcome, exit_code, cpu_s, peak_bytes, self.wall_s = await self._follow(replies, started)
        if outcome == "interrupted" and self.stopped_as:
            outcome = self.stopped_as[0]
        elapsed_ms = round((time.monotonic() - began) * 1000)
        usage = Usage(elapsed_ms=elapsed_ms, cpu_ms=round(cpu_s * 1000), peak_memory_bytes=peak_bytes)
        if outcome != "exited":
            exit_code = None
        return outcome, exit_code, usage

    async def _follow(
        self, replies: asyncio.StreamReader, started: Callable[[Process], None]
    ) -> tuple[Outcome, int | None, float, int, float]:
        """Read the supervisor's two replies: its identity, and then the result."""
        try:
            with suppress(ConnectionError):
                if line := await replies.readline():
                    pid, ticks = json.loads(line)
                    process = Process(host=socket.gethostname(), pid=pid, started=ticks)
                    started(process)
                    if line := await replies.readline():
                        return tuple(json.loads(line))
                    await in_thread(_kill, process)
        except BaseException:
            self.stop()
            with suppress(ConnectionError, TimeoutError):
                await asyncio.wait_for(replies.read(), supervisor.GRACE_S + 1)
            raise
        if self.stopped_as is None:
            self.stopped_as = ("interrupted", "its supervisor was killed")
        return "interrupted", None, 0, 0, 0


@contextmanager
def _pipe_into(output: Output, sent: ExitStack) -> Iterator[int]:
    """Give the writing end of a pipe, which `sent` closes, and collect what comes out of it."""
    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()
    sent.callback(os.close, writing)
    os.set_blocking(reading, False)

    def read() -> None:
        with suppress(BlockingIOError):
            # No pipe holds more than this, so one last read empties it.
            if chunk := os.read(reading, 1 << 20):
                output.add(chunk)
            else:
                loop.remove_reader(reading)

    loop.add_reader(reading, read)
    try:
        yield writing
    finally:
        read()
        loop.remove_reader(reading)
        os.close(reading)


def reap(process: Process) -> None:
    """Kill what a dead controller left of a recorded command on this host. Blocks until it is gone.

    The record may come from a copy of a live run, whose command is left alone.
    """
    if process.host == socket.gethostname() and not _has_controller(process):
        _kill(process)


def _has_controller(process: Process) -> bool:
    """Whether the supervisor is alive, and the controller at the other end of its output pipes is too.

    The process tree cannot tell, as an orphan gets a new parent.
    """
    if supervisor.start_ticks(process.pid) != process.started:
        return False
    readers = []
    with suppress(OSError):
        for fd in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if os.readlink(fd).startswith("pipe:"):
                    readers.append(_has_reader(fd))
    return bool(readers) and all(readers)


def _has_reader(pipe: Path) -> bool:
    fd = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    try:
        poll = select.poll()
        poll.register(fd, select.POLLERR)
        return not poll.poll(0)
    finally:
        os.close(fd)


def _kill(process: Process) -> None:
    mark = json.dumps([process.pid, process.started])
    deadline = time.monotonic() + supervisor.GRACE_S
    while time.monotonic() < deadline:
        # Comparing the start time guards against PID reuse.
        supervised = supervisor.start_ticks(process.pid) == process.started
        left = {p.pid for p in psutil.process_iter() if _mark_of(p) == mark}
        if supervised:
            left.update(supervisor.descendants(process.pid))
        left = {pid for pid in left if not _is_zombie(pid)}
        if not left:
            # The supervisor goes last, as it is what holds orphans in the tree.
            if supervised:
                supervisor.send(signal.SIGKILL, process.pid)
            return
        supervisor.send(signal.SIGKILL, *left)
        time.sleep(0.01)


def _is_zombie(pid: int) -> bool:
    fields = supervisor.status(pid)
    return bool(fields) and fields[0] == b"Z"


def _mark_of(process: psutil.Process) -> str | None:
    try:
        return process.environ().get(supervisor.MARK)
    except (psutil.Error, OSError):
        return None
