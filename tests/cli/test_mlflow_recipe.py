"""The manual's script, against MLflow's own client and its store of files."""

import io
import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.endpoint import Scripted
from tests.harness import answer, cli, playing, research

MANUAL = Path(__file__).parents[2] / "docs" / "many-runs.md"


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")  # It is read on import.
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")  # MLflow sets it, and this takes that back afterwards.
    import mlflow

    return mlflow


def test_the_recipe_sends_the_stages_and_replaces_its_earlier_copy(mlflow, toy, out, monkeypatch):
    (recipe,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.S)
    Path("to_mlflow.py").write_text(recipe)
    client = mlflow.MlflowClient()

    def send(*arguments, stdin=""):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["to_mlflow.py", *arguments])
            patch.setattr(sys, "stdin", io.StringIO(stdin))
            runpy.run_path("to_mlflow.py")
        (sent,) = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
        scores = client.get_metric_history(sent.info.run_id, "score")
        return sent, [(one.step, one.value) for one in scores]

    with Scripted(playing([answer(3), answer(4), answer("2 0.1", "A wider net"), answer(1)])) as server:
        research(toy, out, server, "--max-stages", 3, "--notify", "cat > last.json")
    sent, scores = send(stdin=Path("last.json").read_text())
    assert scores == [(1, 3), (2, 2), (3, 1)]
    assert (sent.data.metrics["best"], sent.data.metrics["std_error"]) == (1, 0.1)
    assert (sent.info.run_name, sent.info.status) == ("run", "FINISHED")
    assert sent.data.params == {"metric": "size", "direction": "minimize"}
    stored = json.loads(Path(client.download_artifacts(sent.info.run_id, "eventflow.json")).read_text())
    assert stored["stages"][1]["summary"] == "A wider net"

    cli("reject", out, "--at", "stage:3", "-m", "It cheats.")
    sent, scores = send(str(out))
    assert (scores, sent.data.metrics["best"]) == ([(1, 3), (2, 2)], 2)
