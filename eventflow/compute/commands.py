"""Running a researcher's shell command in its sandbox, and a task's evaluator outside of one."""

import asyncio
import functools
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from eventflow.compute.cleanup import remove, temporary_folder
from eventflow.compute.environment import command_environment, trusted_environment
from eventflow.compute.gpus import gpu_devices
from eventflow.compute.input_links import link_inputs
from eventflow.compute.interface import Completion, Launch, Process, Sandbox
from eventflow.compute.interpreter import SYSTEM_PATH
from eventflow.compute.limits import Breach, Meter
from eventflow.compute.mounts import link_into_home
from eventflow.compute.output import Listener, Output
from eventflow.compute.processes import Supervised
from eventflow.compute.sandbox import confine
from eventflow.compute.supervisor import JobSpec
from eventflow.compute.threads import in_thread
from eventflow.core.units import format_duration
from eventflow.core.values import Outcome, Usage, Value
from eventflow.store.folder import output_path

_LONGEST_ARGUMENT_BYTES = 100_000  # Linux refuses one of 128 KiB.
_LONGEST_TEMP_BYTES = 70  # multiprocessing adds 32 for a socket, whose path may have 107.


class Finished(Value, frozen=True, kw_only=True):
    outcome: Outcome
    exit_code: int | None
    stdout: str
    stderr: str
    usage: Usage


async def run_command(
    folder: Path, launch: Launch, sandbox: Sandbox, scratch: Path, listener: Listener | None = None
) -> Completion:
    """Run one command in a throw-away folder, just as it would run in a workspace."""
    return await CommandRunner(folder, launch, sandbox, scratch, listener).run(lambda _: None)


async def run_trusted(
    argv: Sequence[str], cwd: Path, *, timeout_ms: int, gpus: Sequence[str] = (), seed: int = 0
) -> Finished:
    """Run a program of the user's under supervision, with no sandbox and no secrets."""
    env = await in_thread(trusted_environment, cwd, timeout_ms, gpus, seed)
    job = JobSpec(argv=list(argv), cwd=env["PWD"], env=env, timeout_ms=timeout_ms)
    stdout = Output(last_line_bytes=1 << 20)
    stderr = Output(last_line_bytes=1 << 20)
    outcome, exit_code, usage = await Supervised(stdout, stderr).run(job, lambda _: None)
    return Finished(
        outcome=outcome, exit_code=exit_code, stdout=stdout.text(), stderr=stderr.text(), usage=usage
    )


class CommandRunner:
    """One launch, from making its temporary folder to removing it."""

    def __init__(
        self, folder: Path, launch: Launch, sandbox: Sandbox, scratch: Path, listener: Listener | None = None
    ) -> None:
        self._folder = folder.resolve()
        self._scratch = scratch.resolve()
        self._launch = launch
        self._sandbox = sandbox
        self._home = self._scratch / "home"
        self._meter = Meter(launch)
        self._cleanup = ExitStack()
        self.output = Output(listener=listener)
        self.job = Supervised(self.output)

    async def run(self, started: Callable[[Process], None]) -> Completion:
        if "\0" in self._launch.command:
            refusal = "The command holds a NUL character, which no shell can run. Write it as \\0 in printf."
            return Completion(outcome="exited", exit_code=2, output=refusal, usage=Usage())
        watchers: list[asyncio.Task[None]] = []

        def watch(process: Process) -> None:
            started(process)
            watchers.append(asyncio.create_task(self._publish()))
            watchers.append(asyncio.create_task(self._enforce(lambda: self._check_processes(process))))
            if self._launch.disk_bytes:
                watchers.append(asyncio.create_task(self._enforce(self._check_disk)))

        try:
            job = await in_thread(self._prepare)
            outcome, exit_code, usage = await self.job.run(job, watch)
        finally:
            for watcher in watchers:
                watcher.cancel()
            with suppress(TimeoutError):  # A huge temporary folder goes on being deleted.
                await asyncio.wait_for(in_thread(self._cleanup.close), 1)
        return Completion(
            outcome=outcome,
            exit_code=exit_code,
            output=self.output.text(),
            usage=self._meter.usage(usage),
            detail=self._why_it_ended(outcome),
            wall_s=self.job.wall_s,
        )

    def _why_it_ended(self, outcome: Outcome) -> str:
        if outcome == "timed_out":
            return f"it reached its time limit of {format_duration(self._launch.timeout_ms)}"
        if outcome == "exited" or self.job.stopped_as is None:
            return ""
        _, detail = self.job.stopped_as
        return detail

    def _check_processes(self, supervisor: Process) -> Breach | None:
        return self._meter.check_processes(supervisor.pid, self.output.seen_bytes)

    def _check_disk(self) -> Breach | None:
        return self._meter.check_disk([self._folder, self._home, self._temp])

    async def _enforce(self, check: Callable[[], Breach | None]) -> None:
        cost_s = 0.0
        while True:
            await asyncio.sleep(min(max(0.25, 10 * cost_s), 30))  # A slow check runs less often.
            began = time.monotonic()
            if breach := await in_thread(check):
                self.job.stop(*breach)
                return
            cost_s = time.monotonic() - began

    async def _publish(self) -> None:
        """Keep the latest output in a file, for `status` and the monitor."""
        path = output_path(self._scratch, self._launch.id)
        shown_bytes = -1
        # Not `write_atomically`: with the draft in the temporary folder, a write after the clean-up fails.
        draft = self._temp.with_name("output")

        def write(text: str) -> None:
            with suppress(OSError):  # The file is optional, so a full disk must not fail the command.
                path.parent.mkdir(exist_ok=True)
                draft.write_text(text, encoding="utf-8")
                draft.replace(path)

        await asyncio.sleep(0.25)
        while True:
            if shown_bytes != self.output.seen_bytes:
                shown_bytes = self.output.seen_bytes
                await in_thread(write, self.output.text())
            await asyncio.sleep(1)

    def _prepare(self) -> JobSpec:
        launch = self._launch
        sandbox = self._sandbox
        self._home.mkdir(parents=True, exist_ok=True)
        link_into_home(self._home, sandbox.mounts)
        _clear_after_crash(self._scratch)
        # Callbacks run in reverse, so the output file is deleted after the folder that holds its draft.
        self._cleanup.callback(output_path(self._scratch, launch.id).unlink, missing_ok=True)
        self._temp = self._cleanup.enter_context(temporary_folder(self._scratch)) / "tmp"
        self._temp.mkdir()
        link_inputs(self._folder, sandbox)
        self._cleanup.callback(link_inputs, self._folder, sandbox)
        temp = "/tmp" if sandbox.mode == "bwrap" else self._short_temp()
        script = launch.command.encode(errors="replace")
        argv = [shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh", "-c", os.fsdecode(script)]
        if len(script) > _LONGEST_ARGUMENT_BYTES:
            (self._temp / "command.sh").write_bytes(script)
            argv[1:] = [f"{temp}/command.sh"]
        env = command_environment(launch, sandbox, self._folder, self._home, self._temp, temp)
        job = JobSpec(argv=argv, cwd=str(self._folder), env=env, timeout_ms=launch.timeout_ms)
        job["cpus"] = list(launch.cpus)
        job["low_priority"] = launch.shared
        confine(job, sandbox, [job["cwd"], str(self._home)], str(self._temp), gpu_devices(launch.gpus))
        return job

    def _short_temp(self) -> str:
        """A path to the temporary folder that is short enough for Unix sockets in it."""
        if len(bytes(self._temp)) <= _LONGEST_TEMP_BYTES:
            return str(self._temp)
        link = Path("/tmp", f"eventflow-{self._temp.parent.name}")
        link.symlink_to(self._temp)
        self._cleanup.callback(link.unlink, missing_ok=True)
        return str(link)


@functools.lru_cache(maxsize=256)
def _clear_after_crash(scratch: Path) -> None:
    """Delete what an earlier controller left. The cache makes this run once for each folder."""
    remove(scratch / "output")
    for folder in scratch.glob("tmp-*"):
        if not folder.name.startswith(f"tmp-{os.getpid()}-"):
            link = Path("/tmp", f"eventflow-{folder.name}")
            if link.resolve() == folder / "tmp":  # In a copy of a run, the link is the original's.
                link.unlink(missing_ok=True)
            remove(folder)
