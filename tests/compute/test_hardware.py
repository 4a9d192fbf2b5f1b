import os
import platform
import subprocess
import sys
import uuid
from contextlib import ExitStack
from subprocess import PIPE
from types import SimpleNamespace

import msgspec
import pytest

from eventflow.compute import gpus, hardware
from eventflow.compute.gpu_trial import try_gpus
from eventflow.compute.gpus import gpu_devices, gpu_load
from eventflow.compute.hardware import probe_environment, probe_pool
from eventflow.core.errors import EventflowError

GPUS = ["GPU-aa11", "GPU-bb22", "GPU-cc33"]


class NVMLError(Exception):
    value = 12


def unsupported(*_):
    raise NVMLError


@pytest.fixture
def nvml(monkeypatch):
    """A stand-in for the driver, with three GPUs of which someone is using the second."""
    module = SimpleNamespace(
        NVMLError=NVMLError,
        NVML_ERROR_LIBRARY_NOT_FOUND=12,
        nvmlDeviceGetMigMode=unsupported,
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=GPUS.__len__,
        nvmlDeviceGetHandleByIndex=int,
        nvmlDeviceGetHandleByUUID=GPUS.index,
        nvmlDeviceGetUUID=GPUS.__getitem__,
        nvmlDeviceGetName=lambda _: "Stand-in",
        nvmlDeviceGetMinorNumber=lambda gpu: gpu + 4,
        nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(total=8 << 30, used=1 << 30),
        nvmlDeviceGetUtilizationRates=lambda _: SimpleNamespace(gpu=80),
        nvmlDeviceGetComputeRunningProcesses=lambda gpu: [SimpleNamespace(pid=7)] if gpu == 1 else [],
    )
    monkeypatch.setitem(sys.modules, "pynvml", module)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus._driver.cache_clear()
    yield module
    gpus._driver.cache_clear()


def test_the_pool_is_clamped_to_the_affinity():
    (core,) = probe_pool(1, "").cpus
    assert core in os.sched_getaffinity(0) and probe_pool(1, "").cpus == (core,)
    assert probe_pool(10_000, "").cpus == probe_pool(None, "").cpus
    with pytest.raises(EventflowError, match="--cpus"):
        probe_pool(0, "")


def test_runs_that_share_a_machine_get_different_cores_while_there_are_enough():
    script = (
        "import sys; from eventflow.compute.hardware import claim_cores;"
        f"print(claim_cores((0, 1, 2, 3, 4), 2, '{uuid.uuid4()}'), flush=True); sys.stdin.read()"
    )
    with ExitStack() as stack:

        def start():
            run = subprocess.Popen([sys.executable, "-c", script], stdin=PIPE, stdout=PIPE)
            return stack.enter_context(run), run.stdout.readline().decode().strip()

        runs, cores = zip(*(start() for _ in range(4)), strict=True)
        assert cores == ("(0, 1)", "(2, 3)", "(0, 4)", "(1, 2)")
        runs[1].kill()
        runs[1].wait()
        assert start()[1] == "(2, 3)"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}),
        ("1:cpu:/job", {"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}),
    ],
)
def test_the_pool_respects_a_cgroup_quota(bench, monkeypatch, membership, files):
    for name, text in files.items():
        bench.put(f"cgroup/{name}", text)
    monkeypatch.setattr(hardware, "_CGROUPS", bench.top / "cgroup")
    monkeypatch.setattr(hardware, "_MEMBERSHIP", bench.put("membership", membership))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8, 16)))
    monkeypatch.setattr(
        hardware, "_MAX_SHARERS", 0
    )  # A real run on this machine may hold some of these cores.
    assert probe_pool(None, "").cpus == (8, 9, 10)


def test_gpus_default_to_the_visible_idle_ones_and_can_be_named(nvml, monkeypatch):
    assert probe_pool(None, None).gpus == ("GPU-aa11", "GPU-cc33")
    assert probe_pool(None, "1, GPU-cc,1").gpus == ("GPU-bb22", "GPU-cc33")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    assert probe_pool(None, None).gpus == ("GPU-cc33",)
    for unknown in ("0", "7", "GPU-"):
        with pytest.raises(EventflowError, match=r"Available: 1 \(GPU-bb22\)"):
            probe_pool(None, unknown)


def test_a_missing_driver_is_no_error_unless_a_gpu_is_named(nvml):
    nvml.nvmlInit = unsupported
    assert probe_pool(None, None).gpus == ()
    with pytest.raises(EventflowError, match="Available: none"):
        probe_pool(None, "0")


def test_a_leased_gpu_is_named_measured_and_counts_as_activity(nvml, bench):
    done = bench.run("echo $CUDA_VISIBLE_DEVICES; sleep 1", gpus=("GPU-cc33",), stall_ms=300)
    assert (done.outcome, done.output) == ("exited", "GPU-cc33\n")
    assert (done.usage.gpu_memory_bytes, done.usage.gpu_percent) == (1 << 30, 80)
    assert gpu_devices(["GPU-cc33"])[-1] == "/dev/nvidia6"
    nvml.nvmlDeviceGetUtilizationRates = unsupported
    assert gpu_load(GPUS) == (3 << 30, None)


def test_a_machine_with_no_gpu_starts_nothing_and_says_nothing_unless_it_had_one(nvml, bench, monkeypatch):
    nvml.nvmlInit = unsupported
    monkeypatch.setattr(gpus, "_CONTROL_DEVICE", str(bench.top / "absent"))
    monkeypatch.delattr("eventflow.compute.gpu_trial.run_command")
    trial = try_gpus(None, bench.sandbox)
    assert trial.notices() == []
    assert "on the CPU" in trial.notices(expected=True)[0]


def test_the_environment_is_that_of_the_named_interpreter(nvml, tmp_path):
    pool = probe_pool(None, "0")
    found = probe_environment(sys.executable, pool)
    assert (found.python, found.packages["msgspec"]) == (platform.python_version(), msgspec.__version__)
    assert found.gpus == ("Stand-in (8.0 GiB)",)
    for other in ("/bin/true", "/bin/sh", str(tmp_path), str(tmp_path / "missing")):
        with pytest.raises(EventflowError, match="as a Python interpreter"):
            probe_environment(other, pool)
