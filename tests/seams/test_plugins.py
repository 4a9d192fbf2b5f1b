"""A researcher and a kind of task are each added by one file and one entry in the table of plug-ins."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from eventflow import core, plugins
from tests.endpoint import Scripted, call, calls
from tests.harness import assert_sound, cli, research, state_of, toy_task
from tests.seams.toy_kind import GoalKind
from tests.seams.toy_researcher import halver_for


@pytest.fixture(autouse=True)
def _with_the_toys(monkeypatch):
    built_in = plugins.PLUGINS
    extended = dataclasses.replace(
        built_in,
        task_kinds=(GoalKind(), *built_in.task_kinds),
        researchers=(halver_for, *built_in.researchers),
    )
    monkeypatch.setattr(plugins, "PLUGINS", extended)


@pytest.fixture
def goal(tmp_path):
    (tmp_path / "secret.goal").write_text("2.25")
    return tmp_path / "secret.goal"


def test_a_new_researcher_takes_over_from_a_tasks_floor(tmp_path, out):
    task = toy_task(tmp_path / "toy", settings='baseline = "echo 5 > answer.txt"')
    status = json.loads(cli("run", task, "--out", out, "--model", "halver", "--json").stdout)
    assert (status["stop_reason"], status["baseline"], status["calls"]) == ("exhausted", 5, 0)
    stages = [(stage.researcher, stage.score) for stage in state_of(out).stages]
    assert stages == [("floor", 5), ("halver", 4), ("halver", 2), ("halver", 1)]
    assert_sound(out)


def test_a_new_kind_of_task_is_researched_resumed_and_delivered(goal, out):
    cli("run", goal, "--out", out, "--model", "halver", "--max-stages", 1)
    assert json.loads(cli("resume", out, "--max-stages", 9, "--json").stdout)["best"]["score"] == 0.25
    assert json.loads((out / "result/guess.json").read_text()) == {"guess": 2}
    assert "guess.json has it as JSON." in (out / "result/summary.md").read_text()
    assert_sound(out)
    goal.write_text("7")
    assert "the source goal has changed" in cli("resume", out, "--max-stages", 10, code=2).stderr


def test_a_model_works_on_a_new_kind_of_task(goal, out):
    reply = calls(call("bash", command="echo 2 > guess.txt"), call("submit", summary="Two"))
    with Scripted([reply]) as server:
        assert research(goal, out, server, "--max-calls", 1)["best"]["score"] == 0.25


def test_the_core_names_no_plug_in_outside_the_stored_fields():
    stored = {"events.py", "options.py", "values.py"}
    for path in Path(core.__file__).parent.glob("*.py"):
        named = re.findall(
            r"\.table\b|has_test_rows|has_model|\bray\b|baseline", path.read_text(), re.IGNORECASE
        )
        assert path.name in stored or not named, path
