"""Setting CUDA_VISIBLE_DEVICES for the GPUs of a lease.

Some programs, vLLM among them, accept only numbers in CUDA_VISIBLE_DEVICES. CUDA numbers the devices that
it can open, which depends on the sandbox, so it is asked there, once for each set of GPUs.
"""

import asyncio
import functools
import os
import sys
import tempfile

from eventflow.compute import guest
from eventflow.compute.gpus import gpu_devices, is_slice
from eventflow.compute.interface import Sandbox
from eventflow.compute.interpreter import inspect
from eventflow.compute.output import Output
from eventflow.compute.processes import Supervised
from eventflow.compute.sandbox import confine
from eventflow.compute.supervisor import JobSpec

TRIAL_TIMEOUT_MS = 60_000
UNCONFINED = Sandbox(mode="none", python=sys.executable)
_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # The order that nvidia-smi and NVML use.


def lease_variables(sandbox: Sandbox, gpus: tuple[str, ...]) -> dict[str, str]:
    """The variables that give a command just these GPUs. It blocks, so call it before confining, on a thread.

    UUIDs are used where a number might mean another device.
    """
    if not gpus:
        return {"CUDA_VISIBLE_DEVICES": ""}
    if not all(map(os.path.exists, gpu_devices(gpus))):
        # After a boot, the first cuInit makes /dev/nvidia-uvm with a setuid helper, which sandboxes forbid.
        _devices_seen(UNCONFINED, gpus)
    names = list(gpus)
    if not any(map(is_slice, gpus)):
        seen = _devices_seen(Sandbox(mode=sandbox.mode, python=sandbox.python, mounts=sandbox.mounts), gpus)
        if set(gpus) <= set(seen):
            names = [str(seen.index(uuid)) for uuid in gpus]
    return _ORDER | {"CUDA_VISIBLE_DEVICES": ",".join(names)}


@functools.cache
def _devices_seen(sandbox: Sandbox, gpus: tuple[str, ...]) -> list[str]:
    """The UUIDs of all that CUDA finds with the device files of this lease, in order."""
    argv = [inspect(sandbox.python).executable, "-I", "-S", "-c", guest.source("cuda_devices")]
    env = dict(_ORDER)
    if "LD_LIBRARY_PATH" in os.environ:
        env["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    if any(map(is_slice, gpus)):
        env["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    stdout = Output()
    with tempfile.TemporaryDirectory(prefix="eventflow-") as temp:
        job = JobSpec(argv=argv, cwd="/", env=env, timeout_ms=TRIAL_TIMEOUT_MS)
        confine(job, sandbox, [], temp, gpu_devices(gpus))
        asyncio.run(Supervised(stdout, Output()).run(job, lambda _: None))
    return [line for line in stdout.text().splitlines() if line.startswith("GPU-")]
