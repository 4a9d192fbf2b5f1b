"""What version 0.1.0 stored and offered still works. See README.md."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from eventflow.core.errors import EventflowError
from eventflow.core.evolve import fold
from eventflow.plugins import PLUGINS
from eventflow.store.history import History
from eventflow.tables.cleaning import Cleaner
from eventflow.tables.scored_package import scored_package
from tests.endpoint import Scripted, call, calls, text_of
from tests.harness import assert_sound, cli, column, events_of, playing, state_of
from tests.released.surface import surface

RELEASE = Path(__file__).parent / "0.1.0"


def unpack(name, into):
    subprocess.run(["tar", "--no-same-owner", "-C", into, "-xzf", RELEASE / f"{name}.tar.gz"], check=True)
    return into / name


def scores(run):
    return column(run, "SELECT score FROM stages ORDER BY stage")


def prices(path):
    with path.open() as file:
        return {row["id"]: float(row["price"]) for row in csv.DictReader(file)}


def predicted(home):
    cli("predict", home / "run", "--data", home / "new.csv", "--out", home / "today.csv")
    return prices(home / "today.csv")


def resume(home, server, *options):
    cli("resume", home / "run", "--task", home / "task", "--base-url", server.url, *options)
    assert server.refusals == []
    assert_sound(home / "run")


@pytest.mark.parametrize(("name", "status"), [("table", "ended"), ("paused", "paused"), ("lab", "ended")])
def test_a_released_run_opens_verifies_and_folds(tmp_path, name, status):
    run = unpack(name, tmp_path) / "run"
    assert_sound(run)
    assert json.loads(cli("status", run, "--json").stdout)["state"] == status
    assert [stage.score for stage in fold(events_of(run)).stages] == scores(run)
    cli("replay", run, "--to", "best", "--into", tmp_path / "best")
    assert (tmp_path / "best" / state_of(run).task.artifact).read_text()
    cli("report", run, "--out", tmp_path / "report.html")


def test_the_releases_state_cache_is_ignored(tmp_path):
    run = unpack("paused", tmp_path) / "run"
    cached = msgspec.msgpack.decode((run / "cache/state").read_bytes())
    cached["state"]["clock_ms"] += 1
    (run / "cache/state").write_bytes(msgspec.msgpack.encode(cached))
    assert state_of(run).clock_ms == fold(events_of(run)).clock_ms


def test_a_released_table_run_predicts_what_it_did(tmp_path):
    home = unpack("table", tmp_path)
    assert len(state_of(home / "run").answer.members) > 1
    # The members are trained again, with today's libraries.
    assert predicted(home) == pytest.approx(prices(home / "predicted.csv"), abs=3)


def test_a_released_table_that_reads_otherwise_today_can_be_predicted_from(tmp_path, monkeypatch):
    home = unpack("table", tmp_path)
    shutil.rmtree(home / "run/task")
    monkeypatch.setattr(Cleaner, "in_one_spelling", lambda _, __, values: values.str.swapcase())
    source = home / "prices.csv"
    notices = []
    with History.open(home / "run") as history:
        arguments = (PLUGINS, history, history.state(), str(source), tmp_path, notices.append)
        assert (scored_package(*arguments) / "data/train.csv").exists()
        assert "unchanged" in notices[0]
        source.write_text(source.read_text() + "\n")
        with pytest.raises(EventflowError, match="the source table has changed"):
            scored_package(*arguments)


def test_a_released_table_run_goes_on_to_a_new_stage(tmp_path):
    home = unpack("table", tmp_path)
    before = scores(home / "run")
    cli("resume", home / "run", "--task", home / "prices.csv", "--max-stages", len(before) + 1)
    assert_sound(home / "run")
    *kept, new = scores(home / "run")
    assert kept == before
    assert new < 15
    assert predicted(home) == pytest.approx(prices(home / "truth.csv"), abs=15)


def test_a_run_that_the_release_paused_goes_on_in_its_workspace(tmp_path):
    home = unpack("paused", tmp_path)
    command = "grep -q half progress.txt && grep -q public data/rows.txt && echo 3 > answer.txt"
    act = calls(call("bash", command=command), call("submit", summary="go on", command=command))
    with Scripted(playing([act])) as server:
        resume(home, server, "--max-stages", 3)
    assert scores(home / "run") == [9, 7, 3]
    assert (home / "run/result/answer.txt").read_text() == "3\n"
    assert "Keep notes." in text_of(server.requests[0])
    assert "Smaller is better." in text_of(server.requests[0])


def test_a_released_lab_run_goes_on_and_stores_the_data_folder_that_it_had_left_out(tmp_path):
    home = unpack("lab", tmp_path)
    command = "cp data/x answer.txt"
    acts = [
        call("delegate", role="experimenter", assignment="Try what the coder left."),
        calls(call("bash", command=command), call("submit", summary="from data/x", command=command)),
    ]
    with Scripted(playing(acts)) as server:
        resume(home, server, "--max-calls", 30, "--max-stages", 3)
    assert scores(home / "run") == [9, 7, 5]
    assert (home / "run/result/code/data/x").read_text() == "5\n"


def test_the_public_surface_has_lost_nothing(tmp_path):
    unpack("table", tmp_path)
    unpack("paused", tmp_path)
    today = surface(tmp_path)
    released = json.loads((RELEASE / "surface.json").read_text())
    assert released.keys() - today.keys() == set()
    lost = {name: set(words.split()) - set(today[name].split()) for name, words in released.items()}
    assert {name: words for name, words in lost.items() if words} == {}
