import json

import pytest

from tests.endpoint import Scripted
from tests.harness import answer, cli, playing, research


@pytest.fixture
def make_run(toy):
    def make(out, score):
        with Scripted(playing([answer(score)])) as server:
            research(toy, out, server, "--max-calls", 1)

    return make


def test_a_run_that_was_chosen_among_several_is_named(make_run):
    make_run("runs/first", 5)
    assert cli("stages").stderr == ""
    make_run("runs/second", 3)
    for command in (
        ["stages"],
        ["report", "--out", "report.html"],
        ["sql", "SELECT 1"],
        ["gc"],
        ["steer", "-m", "Go on."],
    ):
        assert cli(*command).stderr == "Using runs/second, as no run was named.\n"
    assert json.loads(cli("status", "--json").stdout)["best"]["score"] == 3
    assert cli("stages", "runs/first").stderr == ""


def test_a_run_further_down_is_offered_and_never_passed_over_in_silence(make_run):
    make_run("runs/monday/one", 5)
    offer = "Name one of the runs in runs, such as runs/monday/one. `eventflow list runs` shows them all."
    for command in (["status"], ["status", "runs"], ["resume"], ["resume", "runs"]):
        assert offer in cli(*command, code=2).stderr
    make_run("runs/other", 3)
    assert "Using runs/other" in cli("stages").stderr


def test_a_folder_with_no_run_is_said_to_have_none(tmp_path):
    (tmp_path / "runs" / "logs").mkdir(parents=True)
    assert "There is no run under ./runs" in cli("status", code=2).stderr
    assert "There is no log at" in cli("status", "runs/logs", code=2).stderr
