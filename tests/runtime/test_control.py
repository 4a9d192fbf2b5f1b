"""Pausing, stopping, resuming and detaching real runs, and what is refused at the start."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from eventflow.core import events as ev
from tests.endpoint import Scripted, call, text_of
from tests.harness import (
    answer,
    assert_sound,
    cli,
    column,
    events_of,
    playing,
    processes_with,
    query,
    research,
    spawn,
    state_of,
    toy_task,
    unique_sleep,
    wait_for,
    with_model,
)  # fmt: skip


def status(run):
    return json.loads(cli("status", run, "--json").stdout)


def in_a_long_command(toy, out, server, *options):
    process = spawn("run", toy, "--out", out, *with_model(server), *options)
    wait_for(out, "command_started")
    while not (out / "workers" / "w0" / "checkpoint").exists():
        assert process.poll() is None
        time.sleep(0.02)
    return process


def training(sleep):
    return playing([answer(5), call("bash", command=f"echo half > checkpoint; {sleep}"), answer(4)])


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 3), (signal.SIGHUP, 3), (signal.SIGINT, 130)])
def test_a_signal_pauses_the_run_and_resume_goes_on(toy, out, number, code):
    sleep = unique_sleep()
    with Scripted(training(sleep)) as server:
        process = in_a_long_command(toy, out, server, "--max-calls", 3)
        process.send_signal(number)
        stdout, stderr = process.communicate()
        assert (process.returncode, status(out)["state"]) == (code, "paused")
        assert "eventflow resume" in stdout and "Traceback" not in stderr
        assert not processes_with(sleep)
        assert json.loads(cli("resume", out, "--json").stdout)["best"]["score"] == 4
    assert column(out, "SELECT outcome FROM commands") == ["interrupted"]
    assert "interrupted and not run again" in text_of(server.requests[2])
    assert "checkpoint" in column(out, "SELECT path FROM file_changes")
    assert_sound(out)


def test_a_killed_run_reads_as_crashed_and_resumes_with_what_it_had_written(toy, out):
    with Scripted(training(unique_sleep())) as server:
        process = in_a_long_command(toy, out, server, "--max-calls", 3)
        assert status(out)["state"] == "running"
        process.kill()
        process.communicate()
        assert status(out)["state"] == "crashed"
        cli("resume", out)
    assert query(out, "SELECT cause FROM file_changes WHERE path = 'checkpoint'") == [("recovery",)]
    assert (status(out)["state"], len(server.requests)) == ("ended", 3)


def test_a_second_writer_is_refused_and_a_reader_holds_nothing_up(toy, out):
    with Scripted(training(unique_sleep())) as server:
        process = in_a_long_command(toy, out, server)
        reader = sqlite3.connect(out / "events.db", isolation_level=None)
        reader.execute("BEGIN")
        (seen,) = reader.execute("SELECT max(seq) FROM events").fetchone()
        assert f"pid {process.pid}" in cli("resume", out, code=2).stderr
        cli("steer", out, "-m", "mind the units")
        assert json.loads(cli("stop", out, "--json").stdout)["stop_reason"] == "stopped"
        assert reader.execute("SELECT max(seq) FROM events").fetchone() == (seen,)
        reader.close()
        assert process.communicate() and process.returncode == 0
    assert column(out, "SELECT kind FROM interventions") == ["steer", "stop"]
    assert_sound(out)


def test_a_detached_run_goes_on_after_its_command_returns(toy, out):
    with Scripted(training(unique_sleep())) as server:
        process = spawn("run", toy, "--out", out, *with_model(server), "--detach", "--json", "--time", "60s")
        assert json.loads(process.communicate()[0])["state"] == "running"
        assert process.returncode == 0
        wait_for(out, "command_started")
        cli("stop", out, "--pause")
        assert status(out)["state"] == "paused"
        assert json.loads(cli("stop", out, "--json").stdout)["state"] == "ended"
    assert len(server.requests) == 2


def test_a_detached_run_that_cannot_start_says_why(tmp_path):
    process = spawn("run", "no-such-task", "--detach", cwd=tmp_path)
    assert "built-in" in process.communicate()[1]
    assert (process.returncode, list(tmp_path.iterdir())) == (2, [])


def test_a_larger_budget_buys_exactly_the_difference(toy, out):
    with Scripted(playing([answer(9), answer(8), answer(7), answer(6), answer(5), answer(4)])) as server:
        research(toy, out, server, "--max-calls", 3)
        events = state_of(out).seq
        assert "larger --max-calls" in cli("resume", out).stderr
        assert state_of(out).seq == events
        resumed = json.loads(cli("resume", out, "--max-calls", 5, "--json").stdout)
    assert (len(server.requests), resumed["calls"], resumed["best"]["score"]) == (5, 5, 5)
    assert query(out, "SELECT kind, detail FROM interventions") == [("options", "max_calls=5")]
    assert_sound(out)


def test_a_stopped_run_can_be_moved_and_needs_only_its_log(toy, out, tmp_path):
    steps = [answer(9), call("bash", command="cat answer.txt data/rows.txt"), answer(8)]
    with Scripted(playing(steps)) as server:
        research(toy, out, server, "--max-calls", 1)
        moved = tmp_path / "elsewhere"
        moved.mkdir()
        shutil.move(out / "events.db", moved)
        assert "--task" in (
            toy.rename(tmp_path / "toy2") and cli("resume", moved, "--max-calls", 3, code=2).stderr
        )
        cli("resume", moved, "--max-calls", 3, "--task", tmp_path / "toy2")
    assert "9public rows" in text_of(server.requests[2])
    assert (moved / "result" / "answer.txt").read_text() == "8"
    assert column(moved, "SELECT kind FROM interventions") == ["options"]


@pytest.mark.parametrize("name", ["evaluate.py", "data/rows.txt", "private/answers.txt"])
def test_a_changed_task_is_refused_on_resume_and_rewind_with_the_file_named(toy, out, name):
    with Scripted(playing([answer(9)])) as server:
        research(toy, out, server, "--max-calls", 1)
        events = state_of(out).seq
        (toy / name).write_text("print(1)")
        assert f"{name} has changed" in cli("resume", out, "--max-calls", 2, code=2).stderr
        assert f"{name} has changed" in cli("rewind", out, "--to", "start", code=2).stderr
    assert state_of(out).seq == events


def test_a_changed_python_environment_is_reported(toy, out, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    with Scripted(playing([answer(9)])) as server:
        research(toy, out, server, "--max-calls", 1, "--python", tmp_path / "env")
        info = next((tmp_path / "env").glob("lib/*/site-packages")) / "shiny-2.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shiny\nVersion: 2.0\n")
        process = spawn("resume", out, "--max-calls", 2)
        assert "shiny was absent, now 2.0" in process.communicate()[1]
    assert "shiny was absent, now 2.0" in text_of(server.requests[1])


def test_a_full_disk_pauses_the_run_with_its_stages_whole(toy, tmp_path):
    disk = tmp_path / "disk"
    kept = tmp_path / "kept"
    disk.mkdir()
    steps = [
        answer(9),
        call("bash", command="head -c 9000000 /dev/urandom > big; cat /dev/zero > filler"),
        answer(8),
    ]
    with Scripted(playing(steps)) as server:
        model = " ".join(with_model(server))
        run = f"{sys.executable} -m eventflow run {toy} --out {disk}/run {model} --max-calls 3"
        mount = f"mount -t tmpfs -o size=24m none {disk} || exit 77"
        script = f"{mount}; {run}; code=$?; cp -a {disk}/run {kept}; exit $code"
        done = subprocess.run(["unshare", "-Urm", "sh", "-c", script], capture_output=True, text=True)
        if (done.returncode == 77 or "unshare:" in done.stderr) and not os.environ.get("CI"):
            pytest.skip("a small file system cannot be mounted here")
        assert done.returncode == 3, done.stderr
        assert "disk is full" in done.stdout and "Traceback" not in done.stderr
        assert_sound(kept)
        assert json.loads(cli("resume", kept, "--json").stdout)["best"]["score"] == 8


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--time", "60"], "unit"),
        (["--memory", "lots"], "512M"),
        (["--max-calls", "0"], "--max-calls"),
        (["--max-cost", "1"], "--price"),
        (["--price", "3"], "IN,OUT"),
        (["--team", "nobody.toml"], "nobody.toml"),
        (["--role-model", "coder=big"], "the roles are researcher"),
        (["--mount", "/no/such/path"], "does not exist"),
        (["--python", "/no/such/python"], "/no/such/python"),
        (["--gpus", "63"], "63"),
        (["--target", "y"], "is for tables"),
        (["-m", " "], "Guidance"),
        (["--base-url", "http://127.0.0.1/v1?api-key=x"], "OPENAI_API_KEY"),
        (["--pass-env", "caf\udce9"], "UTF-8"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_made(toy, out, options, words):
    with Scripted([]) as server:
        assert words in cli("run", toy, "--out", out, *with_model(server), *options, code=2).stderr
    assert not out.exists() and not server.requests


def test_an_out_that_holds_something_else_is_left_alone(toy, out):
    (out / "cache").mkdir(parents=True)
    (out / "cache" / "mine").write_text("precious")
    assert "holds something else" in cli("run", "concrete", "--out", out, code=2).stderr
    assert "holds something else" in cli("run", "concrete", "--out", out / "cache" / "mine", code=2).stderr
    assert [path.name for path in out.rglob("*")] == ["cache", "mine"]


def test_an_out_that_holds_a_run_points_to_resume(tmp_path, out):
    task = toy_task(tmp_path / "toy", settings='baseline = "echo 9 > answer.txt"')
    cli("run", task, "--out", out)
    assert "eventflow resume" in cli("run", task, "--out", out, code=2).stderr
    assert state_of(out).best.score == 9


def test_a_task_with_no_baseline_says_that_it_needs_a_model(out):
    assert (
        "eventflow run circle-packing --model NAME"
        in cli("run", "circle-packing", "--out", out, code=2).stderr
    )


def test_options_can_come_from_the_environment(toy, out, monkeypatch):
    with Scripted(playing([answer(1)])) as server:
        for name, value in {
            "EVENTFLOW_MODEL": "m",
            "EVENTFLOW_MAX_CALLS": "1",
            "OPENAI_BASE_URL": server.url,
        }.items():
            monkeypatch.setenv(name, value)
        cli("run", toy, "--out", out)
    assert events_of(out, ev.RunStarted)[0].setup.options.time_ms is None and len(server.requests) == 1


def test_a_spent_budget_is_named_as_the_way_to_go_on_and_status_counts_all_that_is_stored(toy, out):
    with Scripted(playing([answer(1), call("read_file", path="x" * 50_000)])) as server:
        assert (
            f"eventflow resume {out} --max-calls N"
            in cli("run", toy, "--out", out, *with_model(server), "--max-calls", 2).stdout
        )
    assert status(out)["stored_bytes"] == (out / "events.db").stat().st_size


def test_a_closed_pipe_is_no_error(tmp_path, out):
    cli("run", toy_task(tmp_path / "toy", settings='baseline = "echo 9 > answer.txt"'), "--out", out)
    for command in ("status", "log", "stages"):
        process = spawn(command, out)
        process.stdout.close()
        with process:
            assert (process.stderr.read(), process.wait()) == ("", 0)
