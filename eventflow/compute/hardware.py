"""The cores, memory and GPUs that this process may use."""

import functools
import itertools
import math
import os
import platform
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from eventflow.compute import interpreter
from eventflow.compute.gpus import describe_gpu, select_gpus
from eventflow.compute.libraries import program_path
from eventflow.compute.mounts import pretrained_models
from eventflow.core.errors import EventflowError
from eventflow.core.values import Environment, Pool

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_MAX_SHARERS = 100
_COMPILERS = ("gcc", "g++", "clang", "rustc", "nvcc")


def probe_pool(cpus: int | None, gpus: str | None) -> Pool:
    if cpus is not None and cpus < 1:
        raise EventflowError(f"--cpus {cpus} leaves nothing to run on. Give 1 or more.")
    cores = tuple(sorted(os.sched_getaffinity(0)))
    # cgroup v2 keeps the quota and its period in one file, and v1 in two.
    quotas = [*_cgroup_limits("cpu.max"), *_cgroup_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    count = min([cpus or len(cores), *(math.ceil(quota / period) for quota, period in quotas)])
    chosen = claim_cores(cores, count, "run") if count < len(cores) else cores
    uuids = tuple(gpu.uuid for gpu in select_gpus(gpus).chosen)
    return Pool(node=socket.gethostname(), cpus=chosen, gpus=uuids)


@functools.cache
def claim_cores(cores: tuple[int, ...], count: int, kind: str) -> tuple[int, ...]:
    """The cores that the fewest other processes of this kind hold, since commands are pinned to theirs.

    A bound abstract socket is a lock that dies with the process. A core has several such
    locks, and its second is tried only after the first of every core.
    """
    held: list[int] = []
    for sharer, core in itertools.product(range(_MAX_SHARERS), cores):
        if len(held) == count:
            break
        if core not in held:
            with suppress(OSError), socket.socket(socket.AF_UNIX) as lock:
                lock.bind(f"\0eventflow-{kind}-{core}-{sharer}")
                lock.detach()
                held.append(core)
    unlocked = [core for core in cores if core not in held]  # Used only if too few locks were free.
    return tuple(sorted((held + unlocked)[:count]))


def probe_environment(python: str, pool: Pool, mounts: Sequence[str] = ()) -> Environment:
    version, packages = interpreter.contents(python)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return Environment(
        platform=platform.platform(),
        python=version,
        packages=packages,
        cpu=next(names, platform.machine()),
        memory_bytes=memory_bytes(),
        gpus=tuple(map(describe_gpu, pool.gpus)),
        compilers=tuple(name for name in _COMPILERS if shutil.which(name, path=program_path())),
        pretrained=pretrained_models(mounts),
    )


def memory_bytes() -> int:
    """The machine's memory, or the limit of this process's container if that is lower."""
    limits = [*_cgroup_limits("memory.max"), *_cgroup_limits("memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _cgroup_limits(*names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each of this process's cgroups and their parents that sets a limit."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # With no limit, the file says `max` or -1.
                files = [_CGROUPS / controllers / folder.relative_to("/") / name for name in names]
                numbers = [int(word) for file in files for word in file.read_text().split()]
                if numbers[0] > 0:
                    yield numbers
