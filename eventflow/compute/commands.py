"""Running a researcher's shell command in its sandbox, and a task's evaluator outside of one."""

import asyncio
import functools
import os
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from eventflow.compute import guest
from eventflow.compute.cuda import UNCONFINED, lease_variables
from eventflow.compute.files import link_inputs, remove, temporary_folder
from eventflow.compute.gpus import gpu_devices
from eventflow.compute.interface import Completion, Launch, Process, Sandbox
from eventflow.compute.interpreter import PACKAGES, SYSTEM_PATH, inspect
from eventflow.compute.libraries import program_path
from eventflow.compute.limits import Breach, Meter
from eventflow.compute.mounts import HF_HOME, link_into_home
from eventflow.compute.output import Output
from eventflow.compute.processes import Supervised
from eventflow.compute.sandbox import confine, refuses_renames
from eventflow.compute.secrets import is_secret
from eventflow.compute.supervisor import Job
from eventflow.compute.threads import in_thread
from eventflow.core.units import format_duration
from eventflow.core.values import Outcome, Usage, Value
from eventflow.store.folder import output_path

_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH", "CUDA_HOME")
_THREAD_COUNTS = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA", "RAYON")),
    "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
_PYTHON_SETTINGS = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
_LONGEST_ARGUMENT_BYTES = 100_000  # Linux refuses one of 128 KiB.
_LONGEST_TEMP_BYTES = 70  # multiprocessing adds 32 for a socket, whose path may have 107.


class Finished(Value, frozen=True, kw_only=True):
    outcome: Outcome
    exit_code: int | None
    stdout: str
    stderr: str
    usage: Usage


async def run_command(folder: Path, launch: Launch, sandbox: Sandbox, scratch: Path) -> Completion:
    """Run one command in a throw-away folder, just as it would run in a workspace."""
    return await Command(folder, launch, sandbox, scratch).run(lambda _: None)


async def run_trusted(
    argv: Sequence[str], cwd: Path, *, timeout_ms: int, gpus: Sequence[str] = ()
) -> Finished:
    """Run a program of the user's under supervision, with no sandbox and no secrets."""
    env = {name: value for name, value in os.environ.items() if not is_secret(name, value)}
    entries = env.pop("PYTHONPATH", "").split(":")
    if kept := [path for path in entries if os.path.isabs(path) and os.path.realpath(path) != os.getcwd()]:
        env["PYTHONPATH"] = ":".join(kept)
    env |= await in_thread(_lease, UNCONFINED, timeout_ms, gpus)
    env |= _PYTHON_SETTINGS | {"PWD": os.path.abspath(cwd)}
    job = Job(argv=list(argv), cwd=env["PWD"], env=env, timeout_ms=timeout_ms)
    stdout, stderr = Output(last_line_bytes=1 << 20), Output(last_line_bytes=1 << 20)
    outcome, exit_code, usage = await Supervised(stdout, stderr).run(job, lambda _: None)
    return Finished(
        outcome=outcome, exit_code=exit_code, stdout=stdout.text(), stderr=stderr.text(), usage=usage
    )


class Command:
    """One launch, from making its temporary folder to removing it."""

    def __init__(self, folder: Path, launch: Launch, sandbox: Sandbox, scratch: Path) -> None:
        self._folder, self._scratch = folder.resolve(), scratch.resolve()
        self._launch, self._sandbox = launch, sandbox
        self._home = self._scratch / "home"
        self._meter = Meter(launch)
        self._leftovers = ExitStack()
        self.output = Output()
        self.job = Supervised(self.output)

    async def run(self, started: Callable[[Process], None]) -> Completion:
        if "\0" in self._launch.command:
            refusal = "The command holds a NUL character, which no shell can run. Write it as \\0 in printf."
            return Completion(outcome="exited", exit_code=2, output=refusal, usage=Usage())
        watchers: list[asyncio.Task[None]] = []

        def watch(process: Process) -> None:
            started(process)
            checks = [lambda: self._meter.check_processes(process.pid, self.output.seen_bytes)]
            if self._launch.disk_bytes:
                checks.append(lambda: self._meter.check_disk([self._folder, self._home, self._temp]))
            watchers.extend(map(asyncio.create_task, [self._publish(), *map(self._enforce, checks)]))

        try:
            outcome, exit_code, usage = await self.job.run(await in_thread(self._prepare), watch)
        finally:
            for watcher in watchers:
                watcher.cancel()
            with suppress(TimeoutError):  # A huge temporary folder goes on being deleted.
                await asyncio.wait_for(in_thread(self._leftovers.close), 1)
        detail = self.job.stopped_as[1] if self.job.stopped_as and outcome != "exited" else ""
        if outcome == "timed_out":
            detail = f"it reached its time limit of {format_duration(self._launch.timeout_ms)}"
        usage = self._meter.usage(usage)
        return Completion(
            outcome=outcome, exit_code=exit_code, output=self.output.text(), usage=usage, detail=detail
        )

    async def _enforce(self, check: Callable[[], Breach | None]) -> None:
        cost_s = 0.0
        while True:
            await asyncio.sleep(min(max(0.25, 10 * cost_s), 30))  # Watching must not slow the work.
            began = time.monotonic()
            if breach := await in_thread(check):
                return self.job.stop(*breach)
            cost_s = time.monotonic() - began

    async def _publish(self) -> None:
        path, shown_bytes = output_path(self._scratch, self._launch.id), -1
        draft = self._temp.with_name("output")

        def write(text: str) -> None:
            with suppress(OSError):  # The file is a courtesy, and no reason to fail on a full disk.
                path.parent.mkdir(exist_ok=True)
                draft.write_text(text, encoding="utf-8")
                draft.replace(path)

        await asyncio.sleep(0.25)
        while True:
            if shown_bytes != self.output.seen_bytes:
                shown_bytes = self.output.seen_bytes
                await in_thread(write, self.output.text())
            await asyncio.sleep(1)

    def _prepare(self) -> Job:
        launch, sandbox = self._launch, self._sandbox
        self._home.mkdir(parents=True, exist_ok=True)
        link_into_home(self._home, sandbox.mounts)
        _clear_after_crash(self._scratch)
        # The live output goes after the folder of its draft, so that a late write cannot bring it back.
        self._leftovers.callback(output_path(self._scratch, launch.id).unlink, missing_ok=True)
        self._temp = self._leftovers.enter_context(temporary_folder(self._scratch)) / "tmp"
        self._temp.mkdir()
        link_inputs(self._folder, sandbox)
        self._leftovers.callback(link_inputs, self._folder, sandbox)
        temp = "/tmp" if sandbox.mode == "bwrap" else self._short_temp()
        script = launch.command.encode(errors="replace")
        argv = [shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh", "-c", os.fsdecode(script)]
        if len(script) > _LONGEST_ARGUMENT_BYTES:
            (self._temp / "command.sh").write_bytes(script)
            argv[1:] = [f"{temp}/command.sh"]
        job = Job(argv=argv, cwd=str(self._folder), env=self._environment(temp), timeout_ms=launch.timeout_ms)
        job["cpus"], job["low_priority"] = list(launch.cpus), launch.shared
        confine(job, sandbox, [job["cwd"], str(self._home)], str(self._temp), gpu_devices(launch.gpus))
        return job

    def _short_temp(self) -> str:
        if len(bytes(self._temp)) <= _LONGEST_TEMP_BYTES:
            return str(self._temp)
        link = Path("/tmp", f"eventflow-{self._temp.parent.name}")
        link.symlink_to(self._temp)
        self._leftovers.callback(link.unlink, missing_ok=True)
        return str(link)

    def _environment(self, temp: str) -> dict[str, str]:
        launch, folder, python = self._launch, self._folder, inspect(self._sandbox.python)
        self._write_shims(python.executable)
        programs = [f"{temp}/.bin", folder / python.installed_scripts, os.path.dirname(python.executable)]
        env = {"LANG": "C.UTF-8", "TERM": "dumb", "HOME": str(self._home), "TMPDIR": temp}
        env |= {"PIP_PREFIX": str(folder / PACKAGES), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        env |= {"PYTHONUSERBASE": python.user_base} if python.user_base else {}
        # The user's token is hidden, and Hugging Face fails on a token file that it cannot read.
        env["HF_TOKEN_PATH"] = str(self._home / HF_HOME / "token")
        if self._sandbox.mode != "none" and not self._sandbox.network:
            env["HF_HUB_OFFLINE"] = "1"  # Otherwise it retries the network before it reads its cache.
        env |= {
            name: os.environ[name] for name in (*_INHERITED, *self._sandbox.pass_env) if name in os.environ
        }
        code = [folder / path for path in python.installed_code]
        if refuses_renames(self._sandbox):
            (self._temp / ".python").mkdir()
            (self._temp / ".python/sitecustomize.py").write_text(guest.source("renames"), encoding="utf-8")
            code.insert(0, Path(temp, ".python"))
        # A search path that the user passes comes after ours, and nothing passed overrides the lease.
        for name, paths in (
            ("PATH", [*programs, env.get("PATH"), program_path()]),
            ("PYTHONPATH", [*code, env.get("PYTHONPATH")]),
        ):
            env[name] = ":".join(str(path) for path in paths if path)
        env |= dict.fromkeys(_THREAD_COUNTS, str(1 if launch.shared else len(launch.cpus) or 1))
        return env | _PYTHON_SETTINGS | _lease(self._sandbox, launch.timeout_ms, launch.gpus)

    def _write_shims(self, executable: str) -> None:
        """Supply the names that the interpreter's own folder lacks, or gives to another interpreter."""
        beside = Path(executable).parent
        its_own = (beside / "python").exists() and (beside / "python").samefile(executable)
        for name in ("python", "python3", "pip", "pip3"):
            if not (its_own and (beside / name).exists()):
                shim = self._temp / ".bin" / name
                shim.parent.mkdir(exist_ok=True)
                program = shlex.quote(executable) + (" -m pip" if "pip" in name else "")
                shim.write_bytes(os.fsencode(f'#!/bin/sh\nexec {program} "$@"\n'))
                shim.chmod(0o755)


@functools.lru_cache(maxsize=256)
def _clear_after_crash(scratch: Path) -> None:
    remove(scratch / "output")
    for folder in scratch.glob("tmp-*"):
        if not folder.name.startswith(f"tmp-{os.getpid()}-"):
            link = Path("/tmp", f"eventflow-{folder.name}")
            if link.resolve() == folder / "tmp":  # In a copy of a run, the link is the original's.
                link.unlink(missing_ok=True)
            remove(folder)


def _lease(sandbox: Sandbox, timeout_ms: int, gpus: Sequence[str]) -> dict[str, str]:
    variables = lease_variables(sandbox, tuple(gpus))
    return variables | {"EVENTFLOW_DEADLINE": str(int(time.time() + timeout_ms / 1000))}
