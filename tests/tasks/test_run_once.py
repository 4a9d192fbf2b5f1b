"""One command in a throw-away folder, as rebuilds, reruns, `predict` and `reproduce` run it."""

import asyncio
import sys

import pytest

from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.run_once import run_once
from eventflow.compute.sandbox import choose_mode
from tests.tasks.packages import write


def run(tmp_path, command, start=None, data=None):
    sandbox = Sandbox(mode=choose_mode("auto") or "none", python=sys.executable, data=data)
    launch = Launch(id=0, command=command, timeout_ms=20_000, cpus=())
    return asyncio.run(run_once(start, launch, sandbox, tmp_path / "temp", "out/x"))


def test_the_artifact_is_made_from_the_data_that_the_sandbox_shows(tmp_path):
    data = write(tmp_path / "rows", {"a": "new"})
    result = run(tmp_path, "mkdir out; cp data/a out/x; echo done", data=str(data))
    assert result.failure is None
    assert result.artifact.read_text() == "new"
    assert result.completion.output.strip() == "done"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("true", "wrote no out/x"),
        ("touch out/x; exit 3", "failed (exit code 3)"),
        ("ln -s ../other/x out/x", "made out/x through a symbolic link"),
        ("rmdir out; ln -s other out", "made out/x through a symbolic link"),
    ],
)
def test_an_old_or_linked_artifact_is_not_taken(tmp_path, command, reason):
    result = run(tmp_path, command, write(tmp_path / "start", {"out/x": "old", "other/x": "other"}))
    assert result.artifact is None
    assert result.failure.reason == reason


def test_a_file_in_the_place_of_the_artifacts_folder_is_left_to_the_command(tmp_path):
    result = run(tmp_path, "rm out && mkdir out && echo 1 > out/x", write(tmp_path / "start", {"out": ""}))
    assert result.artifact.read_text() == "1\n"
