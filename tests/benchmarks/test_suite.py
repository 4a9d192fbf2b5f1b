"""Suites: many ordinary runs under one pool, which can be stopped in any way and started again."""

import csv
import json
import os
import signal
import time
from pathlib import Path

import pytest

from eventflow.benchmarks import suite
from eventflow.benchmarks.results import ResultRow, summarize, write_results
from eventflow.core.errors import EventflowError
from eventflow.core.values import Pool
from eventflow.store.folder import RunFolder
from tests.harness import cli, column, spawn, state_of, toy_task, wait_until

two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def quick(folder):
    return toy_task(folder, settings='baseline = "echo 3 > answer.txt"')


def held(folder, gate):
    """A task whose runs wait until the folder `gate` holds a file named open."""
    gate.mkdir(exist_ok=True)
    command = f"until [ -e {gate}/open ]; do sleep 0.1; done; echo 2 > answer.txt"
    return toy_task(folder, settings=f'baseline = "{command}"')


def wait_until_held(run):
    wait_until(
        lambda: (run / "workers").exists() and any(one.process for one in state_of(run).commands.values())
    )


def rows_of(out):
    return list(csv.DictReader((out / "results.csv").read_text().splitlines()))


def starts(run):
    return column(run, "SELECT type FROM events WHERE type IN ('run_started', 'run_resumed') ORDER BY seq")


def competition(folder):
    def table(header, cells, rows):
        return "\n".join([header, *(cells(i) for i in rows), ""])

    for name, text in {
        "prepared/public/description.md": "## Evaluation\nSubmissions are scored by root mean squared error.",
        "prepared/public/train.csv": table("id,x,y", lambda i: f"{i},{i % 17},{i % 17 * 1.5}", range(100)),
        "prepared/public/test.csv": table("id,x", lambda i: f"{i},{i % 17}", range(100, 120)),
        "prepared/public/sample_submission.csv": table("id,y", lambda i: f"{i},0", range(100, 120)),
        "prepared/private/test.csv": table("id,y", lambda i: f"{i},{i % 17 * 1.5}", range(100, 120)),
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_a_failed_run_counts_as_no_medal_and_stops_no_other(tmp_path, out):
    good, broken = competition(tmp_path / "good"), competition(tmp_path / "broken")
    (broken / "prepared/public/train.csv").write_text("")
    (tmp_path / "boards/good").mkdir(parents=True)
    (tmp_path / "boards/good/leaderboard.csv").write_text("score\n3\n4\n5\n")
    options = ["--max-stages", 1, "--leaderboards", tmp_path / "boards", "--json"]
    summary = json.loads(cli("suite", broken, good / "prepared", "--out", out, *options, code=1).stdout)
    failed, won = rows_of(out)
    assert (failed["state"], failed["score"], failed["medal"]) == ("failed", "", "none")
    assert "train.csv" in failed["problem"]
    assert (won["task"], won["scored_on"], won["medal"]) == ("good", "test", "gold")
    assert summary["any_medal"]["mean"] == 0.5 and summary == json.loads((out / "summary.json").read_text())
    lines = map(json.loads, (out / "submissions-seed-0.jsonl").read_text().splitlines())
    listed = {line["competition_id"]: Path(line["submission_path"]).exists() for line in lines}
    assert listed == {"broken": False, "good": True}


@two_cores
def test_a_killed_suite_repeats_no_finished_run_and_doubles_no_live_one(tmp_path, out):
    gate = tmp_path / "gate"
    tasks = quick(tmp_path / "done"), held(tmp_path / "alive", gate), held(tmp_path / "dead", gate)
    words = ["suite", *tasks, "--out", out, "--cpus", 2, "--mount", gate, "-m", "-be brief", "--time", "5m"]
    done, alive, dead = (out / task.name / "seed-0" for task in tasks)
    first = spawn(*words)
    for run in (alive, dead):
        wait_until_held(run)
    assert "in use by pid" in cli(*words, code=2).stderr
    first.kill()
    first.wait()
    os.kill(RunFolder(dead).holder()[1], signal.SIGKILL)
    while RunFolder(dead).holder():
        time.sleep(0.02)
    finished = state_of(done).seq

    second = spawn(*words)
    while "dead, seed 0: resumed" not in second.stderr.readline():
        assert second.poll() is None
    (gate / "open").touch()
    second.communicate()
    assert second.returncode == 0
    scores = {row["task"]: row["score"] for row in rows_of(out)}
    assert scores == {"alive": "2.0", "dead": "2.0", "done": "3.0"}
    assert state_of(done).seq == finished
    assert (starts(alive), starts(dead)) == (["run_started"], ["run_started", "run_resumed"])
    assert set(state_of(alive).setup.pool.cpus).isdisjoint(state_of(dead).setup.pool.cpus)
    assert (state_of(dead).steering, state_of(dead).options.time_ms) == (["-be brief"], 300_000)


def test_ctrl_c_pauses_the_live_runs_and_starts_no_more(tmp_path, out):
    task = held(tmp_path / "slow", tmp_path / "gate")
    words = ["suite", task, "--seeds", 2, "--out", out, "--cpus", 1, "--time"]
    process = spawn(*words, "5m", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until_held(out / "slow/seed-0")
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    assert [row["state"] for row in rows_of(out)] == ["paused", "pending"]
    assert "other values for --time" in cli(*words, "6m", code=2).stderr


def test_a_wrong_call_is_refused_before_any_run(tmp_path, out):
    one, other = quick(tmp_path / "a/toy"), quick(tmp_path / "b/toy")
    assert "both called toy" in cli("suite", one, other, "--out", out, code=2).stderr
    assert "neither a file" in cli("suite", one, "absent", "--out", out, code=2).stderr
    assert "--cpus-per-run" in cli("suite", one, "--out", out, "--cpus-per-run", 9999, code=2).stderr
    assert not out.exists()
    assert "holds something else" in cli("suite", one, "--out", other, code=2).stderr
    assert not (other / "lock").exists()


def test_the_pool_is_shared_out_without_overlap(monkeypatch):
    pool = Pool(node="n", cpus=tuple(range(8)), gpus=("a", "b"))
    monkeypatch.setattr(suite, "probe_pool", lambda *_: pool)

    def shares(each, runs):
        return [(sorted(one.cpus), sorted(one.gpus)) for one in suite.local_shares(None, None, each, runs)]

    assert shares((None, None), 9) == [([0, 1, 2, 3], ["a"]), ([4, 5, 6, 7], ["b"])]
    assert shares((3, 0), 9) == [([0, 1, 2], []), ([3, 4, 5], [])]
    assert shares((None, 2), 9) == [(list(range(8)), ["a", "b"])]
    with pytest.raises(EventflowError, match="3 GPUs"):
        shares((None, 3), 9)


def test_the_medal_rate_is_averaged_over_seeds_and_text_stays_text(tmp_path):
    medals = {("a", 0): "gold", ("=b", 0): "bronze", ("a", 1): "silver", ("=b", 1): "none"}
    rows = {
        suite.SuiteRun(task, task, task, seed, tmp_path): ResultRow(
            task, seed, "ended", score=-1.0 - seed, medal=medal
        )
        for (task, seed), medal in medals.items()
    }
    summary = summarize(rows)
    assert summary["any_medal"] == {"seeds": 2, "mean": 0.75, "std_error": pytest.approx(0.25)}
    assert summary["tasks"]["a"] == {"seeds": 2, "mean": -1.5, "std_error": pytest.approx(0.5)}
    write_results(tmp_path, rows)
    assert [(row["task"], row["score"]) for row in rows_of(tmp_path)][:2] == [
        ("'=b", "-1.0"),
        ("'=b", "-2.0"),
    ]
    assert [len(path.read_text().splitlines()) for path in tmp_path.glob("*.jsonl")] == [2, 2]


def test_a_run_that_was_scored_otherwise_is_not_averaged(tmp_path, out):
    task = quick(tmp_path / "toy")
    cli("suite", task, "--out", out)
    (task / "evaluate.py").write_text(
        (task / "evaluate.py").read_text().replace(": score,", ": score * 1000,")
    )
    summary = json.loads(cli("suite", task, "--out", out, "--seeds", 2, "--json", code=1).stdout)
    assert summary["tasks"]["toy"] == {"seeds": 1, "mean": 3, "std_error": None}
    assert rows_of(out)[1]["problem"] == "It cannot be compared with seed 0, as evaluate.py has changed."


def test_an_option_that_every_run_would_refuse_is_a_wrong_call(tmp_path, out):
    assert "nope" in cli("suite", quick(tmp_path / "toy"), "--out", out, "--team", "nope", code=2).stderr
    assert not out.exists()
