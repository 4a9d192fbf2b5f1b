"""The GPUs that NVIDIA's driver reports through NVML: which to use, their device files and their load."""

import functools
import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from eventflow.core.errors import EventflowError
from eventflow.core.units import format_size
from eventflow.core.values import Value

_CONTROL_DEVICE = "/dev/nvidiactl"
_WSL_DEVICE = "/dev/dxg"


class Gpu(Value, frozen=True, kw_only=True):
    """A whole card, or a MIG slice of one."""

    index: str  # As nvidia-smi counts. The second slice of card 0 is `0:1`.
    uuid: str
    card: str  # The UUID of the card that it is, or is a slice of.

    @property
    def label(self) -> str:
        return f"GPU {self.index}, {describe_gpu(self.uuid)}"


class GpuSelection(Value, frozen=True, kw_only=True):
    chosen: tuple[Gpu, ...] = ()
    left_out: tuple[str, ...] = ()  # Sentences for the user.


def select_gpus(typed: str | None) -> GpuSelection:
    """The GPUs that --gpus names. Without it, those that are visible and idle."""
    if typed is not None and typed.strip().lower() in ("", "none"):
        return GpuSelection()
    present, left_out = _inventory()
    visible = present
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        named = [gpu for name in allowed.split(",") for gpu in _find(name.strip(), present)]
        visible = [gpu for gpu in present if gpu in named]
    if typed is not None:
        return GpuSelection(chosen=_named(typed, visible, left_out))
    if outside := [gpu.index for gpu in present if gpu not in visible]:
        left_out.append(f"CUDA_VISIBLE_DEVICES={allowed!r} leaves out GPU {', '.join(outside)}.")
    idle = []
    for gpu in visible:
        if users := _query("ComputeRunningProcesses", gpu.uuid):
            pids = ", ".join(str(user.pid) for user in users)
            left_out.append(
                f"{gpu.label}, is left out: another process is using it (PID {pids}). "
                f"To share it, name it with --gpus {gpu.index}."
            )
        else:
            idle.append(gpu)
    return GpuSelection(chosen=tuple(idle), left_out=tuple(left_out))


def is_slice(uuid: str) -> bool:
    return uuid.startswith("MIG-")


def describe_gpu(uuid: str) -> str:
    name = _query("Name", uuid) or uuid
    memory = _query("MemoryInfo", uuid)
    return f"{name} ({format_size(memory.total)})" if memory else name


def gpu_devices(gpus: Sequence[str]) -> list[str]:
    """The device files that CUDA needs for these GPUs. It is all of them if the driver will not say."""
    if not gpus:
        return []
    if os.path.exists(_WSL_DEVICE) and not os.path.exists(_CONTROL_DEVICE):
        return [_WSL_DEVICE]
    devices = [_CONTROL_DEVICE, "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"]
    if any(map(is_slice, gpus)):
        devices.append("/dev/nvidia-caps")
    cards = {gpu.uuid: gpu.card for gpu in _inventory()[0]}
    minors = [_query("MinorNumber", cards.get(uuid, uuid)) for uuid in gpus]
    if None in minors:
        return devices + glob.glob("/dev/nvidia[0-9]*")
    return devices + [f"/dev/nvidia{minor}" for minor in minors]


def gpu_load(gpus: Sequence[str]) -> tuple[int | None, float | None]:
    """Bytes in use and mean percent busy. They are the whole device's, as a leased GPU has one user."""
    used = [info.used for uuid in gpus if (info := _query("MemoryInfo", uuid))]
    busy = [rates.gpu for uuid in gpus if (rates := _query("UtilizationRates", uuid))]
    used_bytes = sum(used) if used else None
    percent = sum(busy) / len(busy) if busy else None
    return used_bytes, percent


def _named(typed: str, visible: list[Gpu], problems: list[str]) -> tuple[Gpu, ...]:
    chosen = []
    for name in typed.replace(",", " ").split():
        if not (found := _find(name, visible)):
            choice = ", ".join(f"{gpu.index} ({gpu.uuid})" for gpu in visible) or "none"
            cause = f"--gpus names {name!r}, which is not a GPU that this process may use."
            remedy = "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or leave --gpus out."
            raise EventflowError(" ".join([cause, f"Available: {choice}.", *problems, remedy]))
        chosen += found
    return tuple(dict.fromkeys(chosen))


def _find(name: str, gpus: list[Gpu]) -> list[Gpu]:
    """By index or by the start of a UUID. The name of a card that is split stands for all its slices."""
    if not name:
        return []
    if found := [gpu for gpu in gpus if name in (gpu.index, gpu.index.partition(":")[0])]:
        return found
    found = [gpu for gpu in gpus if gpu.card.startswith(name)]
    if len({gpu.card for gpu in found}) == 1:
        return found
    found = [gpu for gpu in gpus if gpu.uuid.startswith(name)]
    return found if len(found) == 1 else []


@functools.cache
def _driver() -> tuple[Any, str | None]:
    """NVML if it starts, and otherwise its error. A machine with no NVIDIA driver has neither."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        no_library = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        if no_library and not os.path.exists(_CONTROL_DEVICE):
            return None, None
        return None, str(error)
    return pynvml, None


def _inventory() -> tuple[list[Gpu], list[str]]:
    """What CUDA could run on, and a sentence about each thing that it could not."""
    nvml, failure = _driver()
    if failure:
        return [], [
            f"NVIDIA's driver lists no GPU: {failure}. Check nvidia-smi; "
            "after an upgrade of the driver, reboot."
        ]
    if nvml is None:
        return [], []
    gpus: list[Gpu] = []
    problems = []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            uuid = nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(index))
        except nvml.NVMLError as error:  # A scheduler may have denied this process the device.
            problems.append(f"GPU {index} is left out: the driver answers {str(error)!r}.")
            continue
        current_and_pending = _query("MigMode", uuid)
        if not current_and_pending or not current_and_pending[0]:
            gpus.append(Gpu(index=str(index), uuid=uuid, card=uuid))
        elif slices := list(_slices(nvml, index, uuid)):
            gpus += slices
        else:
            problems.append(
                f"GPU {index} is left out: it is in MIG mode, with no slice that this process may use. "
                "Create one with nvidia-smi mig, or turn MIG off."
            )
    return gpus, problems


def _slices(nvml: Any, index: int, card: str) -> Iterator[Gpu]:
    for number in range(_query("MaxMigDeviceCount", card) or 0):
        with suppress(nvml.NVMLError):  # Not every place holds a slice.
            handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(nvml.nvmlDeviceGetHandleByUUID(card), number)
            yield Gpu(index=f"{index}:{number}", uuid=nvml.nvmlDeviceGetUUID(handle), card=card)


def _query(what: str, uuid: str) -> Any:
    """One of NVML's answers about a GPU, or None where the driver or the device has none."""
    if nvml := _driver()[0]:
        with suppress(nvml.NVMLError):
            return getattr(nvml, f"nvmlDeviceGet{what}")(nvml.nvmlDeviceGetHandleByUUID(uuid))
    return None
