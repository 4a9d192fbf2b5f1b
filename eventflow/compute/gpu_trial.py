"""Trying each GPU as a command would use it, before a run relies on it."""

import asyncio
import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eventflow.compute import guest
from eventflow.compute.commands import run_command
from eventflow.compute.cuda import TRIAL_TIMEOUT_MS, UNCONFINED
from eventflow.compute.gpus import is_slice, select_gpus
from eventflow.compute.interface import Completion, Launch, Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.units import headline
from eventflow.core.values import Value


class GpuTrial(Value, frozen=True, kw_only=True):
    gpus: tuple[str, ...]  # The UUIDs of those that work.
    labels: tuple[str, ...]
    left_out: tuple[str, ...]  # A sentence for each of the others.
    failed: bool  # Whether CUDA failed on any.

    def notices(self, *, expected: bool = False) -> list[str]:
        """On a machine with no GPU there is no notice, unless one was `expected`."""
        if self.gpus:
            return [f"Using {'; '.join(self.labels)}.", *self.left_out]
        if self.left_out or expected:
            return [*self.left_out, "Using no GPU: all commands will run on the CPU."]
        return []


def try_gpus(typed: str | None, sandbox: Sandbox) -> GpuTrial:
    """The selected GPUs that work in the sandbox. It is an error if one that --gpus names does not."""
    selection = select_gpus(typed)
    with ThreadPoolExecutor() as threads:
        problems = list(threads.map(lambda gpu: _diagnose(gpu.uuid, sandbox), selection.chosen))
    working = []
    failures = []
    for gpu, problem in zip(selection.chosen, problems, strict=True):
        if problem is None:
            working.append(gpu)
        elif typed is None:
            failures.append(f"{gpu.label}, is left out: {problem}")
        else:
            raise EventflowError(f"--gpus names {gpu.label}, but {problem} For the CPU, give --gpus none.")
    return GpuTrial(
        gpus=tuple(gpu.uuid for gpu in working),
        labels=tuple(gpu.label for gpu in working),
        left_out=(*selection.left_out, *failures),
        failed=bool(failures),
    )


def trial_launch(uuid: str, id: int = 0) -> Launch:
    command = shlex.join(["python", "-I", "-S", "-c", guest.source("cuda_devices"), "use"])
    return Launch(id=id, command=command, timeout_ms=TRIAL_TIMEOUT_MS, cpus=(), gpus=(uuid,))


def trial_failure(uuid: str, done: Completion) -> str | None:
    """What went wrong with `trial_launch`, if anything did."""
    if done.exit_code != 0:
        last_line = done.output.strip().rpartition("\n")[2]
        return done.detail or headline(last_line, 200) or f"exit status {done.exit_code}"
    seen = [line for line in done.output.splitlines() if line.startswith("GPU-")]
    # For a slice, CUDA may give the UUID of its card.
    if seen == [uuid] or (is_slice(uuid) and len(seen) == 1):
        return None
    return f"it sees {', '.join(seen) or 'no device'} in place of {uuid}"


def _diagnose(uuid: str, sandbox: Sandbox) -> str | None:
    """The cause and the remedy, which depends on whether the sandbox is at fault."""
    if (failure := _try(uuid, sandbox)) is None:
        return None
    if sandbox.mode == "none" or _try(uuid, UNCONFINED):
        return (
            f"CUDA does not start on it, even with no sandbox ({failure}). Check the driver with nvidia-smi, "
            "and that ldconfig or LD_LIBRARY_PATH finds libcuda.so.1."
        )
    other = "landlock" if sandbox.mode == "bwrap" else "bwrap"
    return (
        f"CUDA starts on it outside the {sandbox.mode} sandbox, and not inside ({failure}). "
        f"Give --mount for any folder that the driver needs, or try --sandbox {other}."
    )


def _try(uuid: str, sandbox: Sandbox) -> str | None:
    with tempfile.TemporaryDirectory(prefix="eventflow-") as temp:
        work = Path(temp, "work")
        work.mkdir()
        done = asyncio.run(run_command(work, trial_launch(uuid), sandbox, Path(temp, "scratch")))
    return trial_failure(uuid, done)
