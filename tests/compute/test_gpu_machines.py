"""GPU machines, played by driver.c and a mount namespace with device files of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from eventflow.compute.sandbox import choose_mode
from tests.endpoint import Scripted, call
from tests.harness import answer, playing, state_of, with_model

A = "GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"
B = "GPU-bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"
SLICES = ["MIG-cccccccc-cccc-cccc-cccc-cccccccccccc", "MIG-dddddddd-dddd-dddd-dddd-dddddddddddd"]
JUST_BOOTED = ("nvidiactl", "nvidia5", "nvidia2", "nvidia-caps/nvidia-cap12")  # There is no nvidia-uvm yet.
TRY = """
import asyncio, json, pathlib, sys, tempfile
from msgspec.structs import replace
from eventflow.compute.commands import run_command, run_trusted
from eventflow.compute.gpu_trial import trial_launch, try_gpus
from eventflow.compute.interface import Sandbox
mode, typed, mounts = json.loads(sys.argv[1])
sandbox = Sandbox(mode=mode, python=sys.executable, mounts=tuple(mounts))
trial, shown = try_gpus(typed, sandbox), []
for uuid in trial.gpus:
    launch = trial_launch(uuid)
    launch = replace(launch, command=f"echo $CUDA_VISIBLE_DEVICES; {launch.command}")
    work, scratch = (pathlib.Path(tempfile.mkdtemp(dir=".")) for _ in range(2))
    shown.append(asyncio.run(run_command(work, launch, sandbox, scratch)).output.split())
echo = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]
evaluator = asyncio.run(run_trusted(echo, work, timeout_ms=9000, gpus=[uuid])).stdout if shown else ""
print(json.dumps(dict(gpus=trial.gpus, said=" ".join(trial.notices()), shown=shown, evaluator=evaluator)))
"""


class Machine:
    def __init__(self, top, *macros, devices=JUST_BOOTED):
        if choose_mode("auto") != "bwrap" or not shutil.which("cc"):
            pytest.skip("needs bubblewrap and a C compiler")
        self.top = top
        self.libraries = top / "driver"
        self.libraries.mkdir()
        (top / "modprobe").touch()
        source = Path(__file__).with_name("driver.c")
        defined = [f"-D{macro}" for macro in (*macros, f'HELPER="{top}/modprobe"')]
        library = self.libraries / "libcuda.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", *defined, source, "-o", library], check=True)
        shutil.copy(library, self.libraries / "libnvidia-ml.so.1")
        self.flags = ["--unshare-user", "--dev-bind", "/", "/", "--dev", "/dev"]
        for device in devices:
            node = top / Path(device).name
            node.touch()
            self.flags += ["--bind", str(node), f"/dev/{device}"]
        self.env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        self.env["LD_LIBRARY_PATH"] = str(self.libraries)

    def python(self, *words, code=0):
        argv = ["bwrap", *self.flags, sys.executable, *map(str, words)]
        done = subprocess.run(argv, env=self.env, cwd=self.top, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def trial(self, mode="bwrap", typed=None, mounts=()):
        return json.loads(self.python("-c", TRY, json.dumps([mode, typed, mounts])).stdout)


def test_after_a_boot_each_command_gets_its_card_by_the_number_that_cuda_gives_it(each):
    found = Machine(each.top).trial(each.mode)
    assert found["said"] == "Using GPU 0, Stand-in (8.0 GiB); GPU 1, Stand-in (8.0 GiB)."
    # A sandbox holds only the leased card, which is therefore its first.
    assert found["shown"] == [["0", A], ["1" if each.mode == "none" else "0", B]]
    assert found["evaluator"] == "1\n"


def test_wsl_needs_only_its_own_device(confined):
    found = Machine(confined.top, "WSL", devices=["dxg"]).trial(confined.mode)
    assert found["shown"] == [["0", A], ["1", B]]


def test_mig_slices_are_leased_in_place_of_their_card(confined):
    machine = Machine(confined.top, "MIG=2")
    machine.env["CUDA_VISIBLE_DEVICES"] = f"{SLICES[1]},1"
    found = machine.trial(confined.mode)
    assert found["gpus"] == [SLICES[1], B]
    assert found["shown"][0][0] == SLICES[1]
    assert "Using GPU 0:1, Stand-in MIG" in found["said"]
    assert "leaves out GPU 0:0." in found["said"]


@pytest.mark.parametrize(
    ("macros", "gpus", "words"),
    [
        (["BUSY=0"], [B], ["GPU 0, Stand-in (8.0 GiB), is left out: another process", "4242", "--gpus 0"]),
        (["MIG=0", "BROKEN=1"], [], ["MIG mode", "DEVICE_UNAVAILABLE", "even with no sandbox", "on the CPU"]),
        (["MISMATCH"], [], ["version mismatch", "reboot", "on the CPU"]),
    ],
)
def test_every_card_that_is_left_out_is_explained(tmp_path, macros, gpus, words):
    found = Machine(tmp_path, *macros).trial()
    assert found["gpus"] == gpus
    assert [word for word in words if word not in found["said"]] == []


def test_a_card_that_fails_only_in_the_sandbox_is_told_so_and_the_remedy_works(tmp_path):
    (firmware := tmp_path / "firmware").touch()
    machine = Machine(tmp_path, f'NEEDS="{firmware}"')
    assert "outside the bwrap sandbox, and not inside (cuInit failed" in machine.trial()["said"]
    assert machine.trial(mounts=[str(firmware)])["gpus"] == [A, B]


def test_a_driver_that_only_ldconfig_knows_is_found(confined):
    machine = Machine(confined.top)
    del machine.env["LD_LIBRARY_PATH"]
    cache = confined.top / "ld.so.cache"
    only_here = ["bwrap", "--ro-bind", "/", "/", "--bind", confined.top, confined.top]
    subprocess.run([*only_here, "/sbin/ldconfig", "-X", "-C", cache, machine.libraries], check=True)
    machine.flags += ["--ro-bind", str(cache), "/etc/ld.so.cache"]
    assert machine.trial(confined.mode, "1")["shown"] == [["0", B]]


def test_a_run_says_which_cards_it_uses_and_refuses_a_named_one_that_fails(tmp_path, toy, out):
    machine = Machine(tmp_path, "BROKEN=0")
    script = playing([call("bash", command="echo device=$CUDA_VISIBLE_DEVICES", gpus=1), answer(1)])
    with Scripted(script) as server:
        run = ["-m", "eventflow", "run", toy, "--out", out, *with_model(server), "--max-calls", "2"]
        refusal = machine.python(*run, "--gpus", "0", code=2).stderr
        assert "--gpus names GPU 0" in refusal and "--gpus none" in refusal
        assert not out.exists()
        said = machine.python(*run).stderr
    assert "Using GPU 1, Stand-in" in said and "GPU 0, Stand-in (8.0 GiB), is left out" in said
    assert state_of(out).setup.pool.gpus == (B,)
    assert "device=0" in json.dumps(server.requests[-1])
