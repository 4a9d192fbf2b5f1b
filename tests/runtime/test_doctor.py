import json

import pytest

from tests.endpoint import Scripted, call, error, say
from tests.harness import cli, with_model


@pytest.fixture(autouse=True)
def _no_real_trial_of_python(monkeypatch, tmp_path, request):
    """Importing the baseline's libraries takes seconds, so only the first test does it."""
    monkeypatch.chdir(tmp_path)
    if "healthy" not in request.node.name:
        monkeypatch.setattr("eventflow.runtime.doctor._python", lambda options: ("ok", ""))


def findings(*options, code):
    return {one["name"]: one for one in json.loads(cli("doctor", "--json", *options, code=code).stdout)}


def test_a_healthy_machine_passes_and_nothing_is_left_behind(tmp_path):
    found = findings(code=0)
    assert [found[name]["status"] for name in ("hardware", "python", "model")] == ["ok"] * 3
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("reply", "code", "words"),
    [
        (call("bash", command="echo hello"), 0, "calls tools"),
        (say("hello"), 1, "--enable-auto-tool-choice"),
        (error(401, "Incorrect API key"), 1, "OPENAI_API_KEY"),
    ],
)
def test_the_model_is_asked_for_one_real_tool_call(reply, code, words):
    with Scripted([reply]) as server:
        assert words in findings(*with_model(server), "--sandbox", "none", code=code)["model"]["message"]
    assert len(server.requests) == 1


def test_a_machine_with_no_sandbox_is_told_how_to_get_one_and_runs_no_model(monkeypatch, toy, out):
    for module in ("doctor", "setup"):
        monkeypatch.setattr(f"eventflow.runtime.{module}.choose_mode", lambda requested: None)
    with monkeypatch.context() as patch:
        patch.setattr("shutil.which", lambda name, **_: None)
        assert "apt install bubblewrap" in findings(code=1)["sandbox"]["message"]
    with Scripted([]) as server:
        assert "--sandbox none" in cli("run", toy, "--out", out, *with_model(server), code=2).stderr


def test_a_given_window_is_not_asked_for():
    with Scripted([call("bash", command="echo hello")]) as server:
        found = findings(*with_model(server), "--context", 32_000, code=0)
    assert "a window of 32000 tokens" in found["model"]["message"]
