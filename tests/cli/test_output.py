"""Output that cannot be written, with Python buffering it as it does for a user."""

import os
from pathlib import Path

import pytest

from tests.endpoint import Scripted
from tests.harness import answer, playing, spawn, with_model

RECORDING = Path(__file__).resolve().parents[2] / "replay" / "circle-packing.db"


@pytest.fixture(params=["closed pipe", "lost terminal", "full disk"])
def dead_end(request):
    if request.param == "full disk":
        writer = os.open("/dev/full", os.O_WRONLY)
    else:
        reader, writer = os.pipe() if request.param == "closed pipe" else os.openpty()
        os.close(reader)
    yield writer
    os.close(writer)


def test_a_runs_exit_status_does_not_depend_on_its_output(toy, out, dead_end):
    with Scripted(playing([answer(1)])) as server:
        words = ["run", toy, "--out", out, "--max-calls", 1, *with_model(server)]
        with spawn(*words, stdout=dead_end, stderr=dead_end) as run:
            assert run.wait(60) == 0
    with spawn("stop", out, "--pause", stdout=dead_end, stderr=dead_end) as stop:
        assert stop.wait(60) == 0


def test_an_error_keeps_its_exit_status_when_it_cannot_be_shown(dead_end):
    with spawn("status", "typo", stderr=dead_end) as status:
        assert status.wait(60) == 2


@pytest.mark.parametrize("command", [["stages"], ["log"], ["transcript"], ["status", "--json"]], ids=" ".join)
def test_a_result_that_meets_a_full_disk_is_an_error(command):
    with open("/dev/full", "w") as full, spawn(*command, RECORDING, stdout=full) as process:
        said = process.stderr.read()
    assert process.returncode == 2
    assert said == "Error: Cannot write the output: No space left on device. Free some space.\n"
