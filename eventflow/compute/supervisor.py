"""The processes that stand between the controller and its commands.

Starting an interpreter takes longer than a short command, so each controller starts one server, which
forks a supervisor for each command. A supervisor is a subreaper: whatever the command starts stays its
descendant. It reads a job from its channel, and answers with its identity and later with the result.
When the channel closes, because the controller wants a stop or has died, it ends the command.

Only the standard library is loaded here, which keeps forks cheap.
"""

import json
import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress
from typing import NoReturn, NotRequired, TypedDict

from eventflow.compute import landlock

GRACE_S = 2.0
MARK = "EVENTFLOW_SUPERVISOR"  # Lets a command's processes be found even if its supervisor was killed.
_GIVE_UP_S = 10.0  # A process that waits on a dead disk or device does not die even of SIGKILL.


class JobSpec(TypedDict):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    timeout_ms: int
    grace_s: NotRequired[float]  # At most GRACE_S, which is the default.
    cpus: NotRequired[list[int]]
    low_priority: NotRequired[bool]
    in_bwrap: NotRequired[bool]
    landlock: NotRequired[list[tuple[str, int]]]
    landlock_abi: NotRequired[int]
    network: NotRequired[bool]


def serve() -> None:
    """Fork a supervisor for each channel, stdout and stderr that arrive on stdin, until it closes."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            try:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                _supervise(*fds)
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)


def status(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat after the name, or none if there is no such process."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def start_ticks(pid: int) -> float | None:
    """When a process started, counted from boot, so that setting the clock does not change it."""
    fields = status(pid)
    return float(fields[19]) if fields else None


def descendants(root: int) -> dict[int, int]:
    """Every process below `root`, parents first, with its depth."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if fields := status(name):
            children.setdefault(int(fields[1]), []).append(int(name))
    found = [(root, 0)]
    for pid, depth in found:
        found += [(child, depth + 1) for child in children.pop(pid, ())]
    return dict(found[1:])


def send(number: int, *pids: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _supervise(channel: int, stdout: int, stderr: int) -> None:
    os.setsid()
    landlock.call("prctl", landlock.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with open(channel, "rb", closefd=False) as lines:
        job: JobSpec = json.loads(lines.readline())
    identity = json.dumps([os.getpid(), start_ticks(os.getpid())])
    os.write(channel, f"{identity}\n".encode())
    job["env"][MARK] = identity
    began = time.monotonic()
    tree = _ProcessTree(job, stdout, stderr)
    outcome = tree.wait(channel, began + job["timeout_ms"] / 1000)
    wall_s = time.monotonic() - began
    tree.end()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = [outcome, tree.exit_code, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024, wall_s]
    os.write(channel, f"{json.dumps(result)}\n".encode())


class _ProcessTree:
    """A command and all that it starts."""

    def __init__(self, job: JobSpec, stdout: int, stderr: int) -> None:
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        self._wrappers = 2 if job.get("in_bwrap") else 0  # bwrap itself, and its init process.
        self._grace_s = job.get("grace_s", GRACE_S)
        self._signalled = False
        self.exit_code: int | None = None
        self._pid = os.fork()
        if self._pid == 0:
            _exec(job, stdout, stderr)

    def wait(self, channel: int, deadline: float) -> str:
        while self._reap() and self.exit_code is None:
            if time.monotonic() >= deadline:
                return "timed_out"
            if self._sleep(min(deadline - time.monotonic(), 3600), channel) or self._signalled:
                return "interrupted"
        return "exited"

    def end(self) -> None:
        """Send SIGTERM to what is left, and SIGKILL after the grace period."""
        if self._wrappers and self.exit_code is not None:
            # bwrap is already killing all that is in the sandbox.
            self._sleep(0.1 if self._reap() else 0)
        if not self._reap():
            return
        if self._wrappers and self.exit_code is None:
            # bwrap kills the sandbox as soon as the shell dies, so it is stopped for the grace period.
            send(signal.SIGSTOP, self._pid)
        warned = self._command_pids()
        send(signal.SIGTERM, *warned)
        send(signal.SIGCONT, *warned)
        kill_at = time.monotonic() + self._grace_s
        while self._reap() and self._command_pids() and time.monotonic() < kill_at:
            self._sleep(0.03)
        # The command's processes are killed before bwrap's, so that those collect their CPU time.
        send(signal.SIGKILL, *self._command_pids())
        while self._reap() and time.monotonic() < kill_at + _GIVE_UP_S:
            self._sleep(0.02)
            send(signal.SIGKILL, *descendants(os.getpid()))

    def _command_pids(self) -> list[int]:
        return [pid for pid, depth in descendants(os.getpid()).items() if depth > self._wrappers]

    def _reap(self) -> bool:
        """Reap the children that have exited, and say whether any child is left."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._pid:
                code = os.waitstatus_to_exitcode(wait_status)
                self.exit_code = code if code >= 0 else 128 - code  # As a shell reports a signal.

    def _sleep(self, seconds: float, *watched: int) -> bool:
        """Sleep until a signal arrives or a watched file is readable. Returns whether one is."""
        ready = select.select([self._signals, *watched], [], [], max(seconds, 0))[0]
        if self._signals in ready and set(os.read(self._signals, 4096)) - {signal.SIGCHLD}:
            self._signalled = True
        return any(fd in ready for fd in watched)


def _exec(job: JobSpec, stdout: int, stderr: int) -> NoReturn:
    """Turn this forked process into the command. Nothing runs unless every restriction took hold."""
    try:
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        os.closerange(3, 256)
        os.setpgid(0, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.chdir(job["cwd"])
        if job.get("cpus"):
            os.sched_setaffinity(0, job["cpus"])
        if job.get("low_priority"):
            os.nice(10)
        if "landlock" in job:
            landlock.restrict(job["landlock"], job["network"], job["landlock_abi"])
        os.execvpe(job["argv"][0], job["argv"], job["env"])
    except Exception as error:
        os.write(2, f"Cannot start {job['argv'][0]!r}: {error}\n".encode())
    finally:
        os._exit(127)
