"""`replay --to` brings any moment back, and `reproduce` runs it again."""

import json
import random
import subprocess
import sys

import pytest

from eventflow.audit.replay import checkout, moment
from eventflow.store.history import History
from tests.audit.tampering import contents, forge, log_bytes
from tests.endpoint import Scripted, call, calls
from tests.harness import answer, cli, column, playing, query, research, toy_task


def test_a_stage_is_shown_with_its_evidence_lineage_and_files(run):
    before, shown = log_bytes(run), json.loads(cli("replay", run, "--to", "best", "--json").stdout)
    ((seq, tree),) = query(run, "SELECT seq, tree FROM stages WHERE stage = 2")
    expected = {"seq": seq, "worker": "w0", "state": "ready", "stage": 2, "score": 3, "tree": tree}
    assert expected.items() <= shown.items()
    printed = cli("replay", run, "--to", "best").stdout
    for words in (
        "3 is ahead of 5 from stage 1",
        "stage 1  5  try 5",
        "4.8 MiB  weights.bin",
        "model calls 8",
    ):
        assert words in printed
    assert log_bytes(run) == before


def test_bad_input_overwrites_nothing(run, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").write_text("mine")
    assert "already holds" in cli("replay", run, "--to", "best", "--into", tmp_path / "mine", code=2).stderr
    assert list(contents(tmp_path / "mine")) == ["notes"]
    assert "stages are 1 to 2" in cli("replay", run, "--to", "stage:3", code=2).stderr
    assert "no worker" in cli("replay", run, "--to", "last", "--worker", "w4", code=2).stderr
    assert "either --to" in cli("replay", run, code=2).stderr


def test_every_stage_of_a_table_run_comes_back_scores_the_same_and_goes_on_in_a_fork(tmp_path, out):
    cli("run", "concrete", "--out", out, "--max-stages", 2)
    for stage, score in query(out, "SELECT stage, score FROM stages"):
        into = tmp_path / f"stage-{stage}"
        assert (
            str(out / "task" / "data") in cli("replay", out, "--to", f"stage:{stage}", "--into", into).stderr
        )
        scored = subprocess.check_output(
            [sys.executable, "evaluate.py", into / "submission.csv"], cwd=out / "task"
        )
        assert json.loads(scored.splitlines()[-1])["score"] == score
    assert contents(into) == contents(out / "workers" / "w0")
    cli("export", out, "--out", tmp_path / "export.db")
    assert "Identical" in cli("reproduce", tmp_path / "export.db", "--at", "stage:1").stdout
    cli("fork", tmp_path / "export.db", "--at", "stage:1", "--out", tmp_path / "fork")
    cli("resume", tmp_path / "fork")
    assert len(column(tmp_path / "fork", "SELECT stage FROM stages")) == 2


def random_step(rng):
    a, b = (rng.choice(["a", "b c", "d/e", "d/f/g", "é", "-h"]) for _ in range(2))
    operations = [
        f"head -c {rng.choice([0, 9, 70_000, 1_500_000])} /dev/urandom > './{a}'",
        f"echo more >> './{a}'",
        f"rm -rf './{a}'",
        f"mv -T './{a}' './{b}'",
        f"ln -sfT 'no {b}' './{a}'",
        f"mkdir -p './{a}'",
        f"chmod {rng.choice(['700', '755', '744'])} './{a}'",
        "printf x > $'odd\\xff\\n'",
    ]
    write = call("write_file", path=a, content=str(rng.random()))
    return write if rng.random() < 0.3 else call("bash", command="; ".join(rng.sample(operations, 3)))


@pytest.mark.parametrize("seed", [1, 2])
def test_random_file_operations_are_exact_at_every_event(toy, out, tmp_path, seed):
    rng, seen = random.Random(seed), {}

    def script(request):
        # While the controller waits for this reply, the workspace on disk is the truth to compare with.
        seen[column(out, "SELECT max(seq) FROM events")[0]] = contents(out / "workers" / "w0")
        return random_step(rng)

    with Scripted(script) as server:
        research(toy, out, server, "--max-calls", 12, code=1)
    last = column(out, "SELECT max(seq) FROM events")[0]
    seen[last] = contents(out / "workers" / "w0")
    changes = column(out, "SELECT seq FROM events WHERE type IN ('snapshot_taken', 'branch_opened')")
    assert len({str(files) for files in seen.values()}) > 5
    with History.open(out) as history:
        for seq in range(1, last + 1):
            since = max((one for one in changes if one <= seq), default=0)
            checkout(history, moment(history, f"event:{seq}"), tmp_path / str(seq))
            assert contents(tmp_path / str(seq)) == seen[min(one for one in seen if one >= since)], seq


def reproduce(run, ref, *options, code=0):
    return json.loads(cli("reproduce", run, "--at", ref, "--json", *options, code=code).stdout)


def test_reproduce_tells_identical_from_noise_from_different(toy, out):
    def submitted(text, command):
        return calls(
            call("write_file", path="answer.txt", content=text), call("submit", summary="s", command=command)
        )

    acts = [
        submitted("9\n", "echo 9 >> answer.txt"),
        submitted("8 0.5", "echo 8.3 0.5 > answer.txt"),
        submitted("7 0.5", "echo 8.3 0.5 > answer.txt"),
        submitted("6", "true"),
        submitted("5", "cp ~/scratch.txt answer.txt"),
        answer(4),
    ]
    with Scripted(playing(acts)) as server:
        research(toy, out, server, "--max-calls", 6)
    before = log_bytes(out)
    assert reproduce(out, "stage:1")["verdict"] == "identical"
    assert reproduce(out, "stage:2")["verdict"] == "within_noise"
    assert reproduce(out, "stage:3", code=1)["score"] == 8.3
    assert reproduce(out, "stage:4", code=1)["problem"] == "the command wrote no answer.txt"
    assert "files: the command may lean on" in cli("reproduce", out, "--at", "stage:5", code=1).stdout
    assert "no command" in cli("reproduce", out, "--at", "stage:6", code=2).stderr
    assert "no score" in cli("reproduce", out, "--at", "start", code=2).stderr
    assert log_bytes(out) == before

    def elsewhere(started):
        started["setup"]["sandbox"]["network"] = True
        started["setup"]["environment"] |= {"cpu": "Z80", "python": "2.7"}

    forge(out, 1, elsewhere)
    causes = [cause.split(":")[0] for cause in reproduce(out, "stage:3", code=1)["causes"]]
    assert causes == ["network", "chance", "packages", "hardware"]
    assert "may depend on the network" in cli("replay", out, "--to", "stage:3").stdout
    assert set(column(out, "SELECT network FROM stages")) == {1}

    moved = toy.rename(toy.with_name("moved"))
    assert reproduce(out, "stage:1", "--task", moved)["verdict"] == "identical"
    (moved / "data" / "rows.txt").write_text("other rows")
    assert "rows.txt has changed" in cli("reproduce", out, "--at", "stage:1", "--task", moved, code=2).stderr


def test_reproduce_uses_the_tasks_rebuild_step(tmp_path, out):
    task = toy_task(tmp_path / "toy", settings='[rebuild]\ncommand = "bash make.sh"')
    steps = calls(
        call("write_file", path="make.sh", content="echo 2 > answer.txt"), call("submit", summary="s")
    )
    with Scripted([steps]) as server:
        research(task, out, server, "--max-calls", 1)
    assert reproduce(out, "best")["verdict"] == "identical"


def test_an_export_cannot_ask_for_the_users_variables(run, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBER", "1")
    forge(run, 1, lambda started: started["setup"]["options"].update(pass_env=["NUMBER"]))
    seq = column(run, "SELECT evaluation_seq FROM stages")[0]
    forge(run, seq, lambda evaluated: evaluated.update(command="echo ${NUMBER:-5} > answer.txt"))
    cli("export", run, "--out", tmp_path / "export.db", "--full")
    assert reproduce(run, "stage:1", code=1)["score"] == 1
    assert reproduce(tmp_path / "export.db", "stage:1")["score"] == 5
