"""Measuring a running command, and noticing when it passes its memory, disk or stall limit."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from eventflow.compute.gpus import gpu_load
from eventflow.compute.interface import Launch
from eventflow.compute.supervisor import descendants
from eventflow.compute.walk import walk_folder
from eventflow.core.units import format_duration, format_size
from eventflow.core.values import Outcome, Usage

Breach = tuple[Outcome, str]


class Meter:
    """The checks read /proc and the disk, so they belong on a thread."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._cpu_s = 0.0
        self._peak_bytes = 0
        self._mapped_bytes = 0  # The most that one process was seen to hold of mapped files.
        self._gpu_bytes: int | None = None
        self._gpu_percent_sum = 0.0
        self._gpu_samples = 0
        self._active_at = time.monotonic()
        self._active_cpu_s = 0.0
        self._moved_bytes = 0

    def check_processes(self, supervisor: int, output_bytes: int) -> Breach | None:
        held: dict[int, int] = {}
        cpu_s = 0.0
        moved = output_bytes
        for pid in (supervisor, *descendants(supervisor)):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                times = process.cpu_times()
                cpu_s += times.children_user + times.children_system
                if pid != supervisor:
                    cpu_s += times.user + times.system
                    sizes = _sizes(pid, "status")
                    # The kernel can drop the pages of a mapped file, so they do not count.
                    held[pid] = sizes.get("VmRSS", 0) - sizes.get("RssFile", 0)
                    self._mapped_bytes = max(self._mapped_bytes, sizes.get("RssFile", 0))
                    with suppress(AttributeError):  # Not every kernel counts a process's I/O.
                        io = process.io_counters()
                        moved += io.read_chars + io.write_chars + io.read_bytes
        self._cpu_s = max(self._cpu_s, cpu_s)
        if sum(held.values()) > self._peak_bytes:
            # RSS counts a page once for each process that shares it. PSS does not, but is slow to read.
            shares = [_proportional_bytes(pid, size) for pid, size in held.items()]
            self._peak_bytes = max(self._peak_bytes, sum(shares))
        if (limit := self._launch.memory_bytes) and self._peak_bytes > limit:
            used = format_size(self._peak_bytes)
            return "out_of_memory", f"it used {used} of memory, and the limit is {format_size(limit)}"
        return self._check_stall(cpu_s, moved)

    def check_disk(self, folders: Sequence[Path]) -> Breach | None:
        if (limit := self._launch.disk_bytes) and (used := _disk_bytes(folders)) > limit:
            return "interrupted", (
                f"the workspace, home and temporary folder hold {format_size(used)}, "
                f"and the disk limit is {format_size(limit)}"
            )
        return None

    def usage(self, counted: Usage) -> Usage:
        """Join the samples with what the kernel counted, which misses sums and unreaped processes."""
        return Usage(
            elapsed_ms=counted.elapsed_ms,
            cpu_ms=max(counted.cpu_ms, round(self._cpu_s * 1000)),
            peak_memory_bytes=max(counted.peak_memory_bytes - self._mapped_bytes, self._peak_bytes),
            gpu_memory_bytes=self._gpu_bytes,
            gpu_percent=round(self._gpu_percent_sum / self._gpu_samples, 1) if self._gpu_samples else None,
        )

    def _check_stall(self, cpu_s: float, moved_bytes: int) -> Breach | None:
        quiet_s = time.monotonic() - self._active_at
        # A deadlocked program's timers still tick, so less than a hundredth of a core is not work.
        computing = abs(cpu_s - self._active_cpu_s) > max(0.02, quiet_s / 100)
        if self._sample_gpus() or computing or moved_bytes != self._moved_bytes:
            self._active_at = time.monotonic()
            self._active_cpu_s = cpu_s
            self._moved_bytes = moved_bytes
        elif (limit := self._launch.stall_ms) and quiet_s * 1000 >= limit:
            return "stalled", f"it showed no output, CPU, GPU or disk activity for {format_duration(limit)}"
        return None

    def _sample_gpus(self) -> bool:
        """Returns whether they are busy."""
        used_bytes, percent = gpu_load(self._launch.gpus)
        if used_bytes is not None:
            self._gpu_bytes = max(self._gpu_bytes or 0, used_bytes)
        if percent is not None:
            self._gpu_percent_sum += percent
            self._gpu_samples += 1
        return bool(percent)


def _proportional_bytes(pid: int, held_bytes: int) -> int:
    """A process's share of the memory that it holds. Old kernels do not split PSS by kind, or give none."""
    sizes = _sizes(pid, "smaps_rollup")
    if "Pss" in sizes:
        return min(held_bytes, sizes["Pss"] - sizes.get("Pss_File", 0))
    with suppress(psutil.NoSuchProcess):
        with suppress(psutil.AccessDenied):
            return min(held_bytes, int(psutil.Process(pid).memory_full_info().pss))
        return held_bytes
    return 0


def _sizes(pid: int, name: str) -> dict[str, int]:
    """The sizes, in bytes, that a file of /proc/PID lists. Empty if it cannot be read."""
    try:
        text = Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return {}
    return {key: int(kib) * 1024 for key, kib in re.findall(r"^(\w+):\s+(\d+) kB$", text, re.MULTILINE)}


def _disk_bytes(folders: Sequence[Path]) -> int:
    """The space that is taken: holes are free, and a file with several hard links counts once."""
    blocks = {}
    for folder in folders:
        for entry in walk_folder(folder):
            with suppress(OSError):
                blocks[entry.inode()] = entry.stat(follow_symlinks=False).st_blocks
    return 512 * sum(blocks.values())
