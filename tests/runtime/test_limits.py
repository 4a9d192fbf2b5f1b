"""Time-outs, jobs, leases and secrets, in whole runs."""

import os
import socket
import threading

import pytest

from eventflow.compute.sandbox import choose_mode
from eventflow.core import events as ev
from eventflow.core.budget import OVERTIME_MS
from eventflow.core.errors import EventflowError
from eventflow.store.history import History
from tests.endpoint import Scripted, call, calls, error, text_of
from tests.harness import (
    EVALUATOR,
    answer,
    assert_sound,
    choose,
    column,
    events_of,
    playing,
    processes_with,
    query,
    research,
    team_with,
    toy_task,
    unique_sleep,
)  # fmt: skip


def last(request):
    return request["messages"][-1]["content"]


def test_the_time_budget_ends_a_command_that_ignores_its_warning(toy, out):
    sleep = unique_sleep()
    with Scripted(playing([answer(5), call("bash", command=f"trap '' TERM; {sleep}")])) as server:
        status = research(toy, out, server, "--time", "8s")
    assert (status["stop_reason"], (out / "result" / "answer.txt").read_text()) == ("time", "5")
    assert events_of(out)[-1].clock_ms <= 8_000 + OVERTIME_MS + 1_000  # By the run's own clock.
    assert not processes_with(sleep)
    assert_sound(out)


def test_the_time_budget_ends_a_model_call_that_never_returns(toy, out):
    released = threading.Event()
    with Scripted(lambda request: released.wait(60) and answer(1)) as server:
        status = research(toy, out, server, "--time", "6s", code=1)
        released.set()
    assert status["stop_reason"] == "time"
    assert query(out, "SELECT answered, estimated FROM model_calls") == [(0, 1)]


def test_an_evaluator_that_hangs_is_killed_and_the_run_goes_on(tmp_path, out):
    hanging = (
        "import signal, sys\nsignal.signal(15, signal.SIG_IGN)\nwhile open(sys.argv[1]).read() == '7': pass\n"
    )
    task = toy_task(tmp_path / "toy", evaluator=hanging + EVALUATOR, timeout="1s")
    with Scripted(playing([answer(7), answer(8)])) as server:
        research(task, out, server, "--max-calls", 2)
    assert query(out, "SELECT valid, score FROM evaluations") == [(0, None), (1, 8)]


def test_the_model_hears_of_each_time_out_and_no_process_is_left(toy, out):
    sleep = unique_sleep()
    loops = [call("bash", command=f"{sleep}; echo done", timeout=0.2) for _ in range(10)]
    with Scripted(playing([answer(1), *loops])) as server:
        research(toy, out, server, "--max-calls", 14)
    assert column(out, "SELECT outcome FROM commands WHERE command != 'true'") == ["timed_out"] * 10
    assert text_of(server.requests[-1]).count("timed out") == 10
    assert not processes_with(sleep)


def test_a_command_over_the_memory_limit_is_killed(toy, out):
    hog = call("bash", command="python -c 'import time; a = b\"x\" * 400_000_000; time.sleep(60)'")
    with Scripted(playing([hog, answer(1)])) as server:
        research(toy, out, server, "--max-calls", 2, "--memory", "100M")
    assert query(out, "SELECT outcome, peak_memory > 1e8 FROM commands") == [("out_of_memory", 1)]
    assert "out of memory" in last(server.requests[1])


def test_a_stalled_command_and_a_spent_branch_timebox_are_noticed(toy, out, tmp_path):
    team = team_with(tmp_path / "team", stall="1s", branch_timebox="1s")
    with Scripted(playing([call("bash", command="sleep 60")])) as server:
        research(toy, out, server, "--max-calls", 2, "--team", team, code=1)
    assert column(out, "SELECT outcome FROM commands") == ["stalled"]
    assert column(out, "SELECT cause FROM anchors") == ["timebox"]


def test_the_agent_works_beside_a_job_and_waits_for_it_at_no_cost(toy, out):
    def script(request):
        job = column(out, "SELECT min(seq) FROM events WHERE type = 'command_requested'")[0]
        return [
            call(
                "bash",
                command="echo epoch 1; until [ -e go ]; do sleep .05; done; echo 3 > answer.txt",
                background=True,
            ),
            calls(
                call("bash", command="sleep .5; echo beside"),
                call("job", id=job, action="tail"),
                call("submit", summary="early"),
            ),
            calls(call("write_file", path="go", content=""), call("job", id=job, action="wait")),
            call("submit", summary="trained"),
        ][len(server.requests) - 1]

    with Scripted(script) as server:
        assert research(toy, out, server, "--max-calls", 4)["best"]["score"] == 3
    beside, tail, refused = (message["content"] for message in server.requests[2]["messages"][-3:])
    assert "beside" in beside and "epoch 1" in tail and "Refused while jobs are running" in refused
    assert "exit code 0" in last(server.requests[3])
    assert not events_of(out, ev.SnapshotTaken)[0].settled
    assert sorted(column(out, "SELECT path FROM file_changes")) == ["answer.txt", "go"]
    assert_sound(out)


def test_finishing_a_branch_stops_its_job_and_stores_what_it_wrote(toy, out):
    sleep = unique_sleep()
    steps = [
        call(
            "bash", command=f"trap 'echo saved > checkpoint' TERM; touch up; {sleep} & wait", background=True
        ),
        calls(
            call("bash", command="until [ -e up ]; do sleep .02; done"), call("finish", reason="wrong idea")
        ),
    ]
    with Scripted(playing(steps, [choose("start", "redirect")])) as server:
        research(toy, out, server, "--max-calls", 3, code=1)
    assert "checkpoint" in column(out, "SELECT path FROM file_changes")
    assert not (out / "workers" / "w0" / "checkpoint").exists() and not processes_with(sleep)


def test_four_workers_run_their_commands_at_the_same_time(toy, out):
    with Scripted(lambda request: call("bash", command="sleep 2")) as server:
        research(toy, out, server, "--workers", 4, "--max-calls", 4, code=1)
    sql = "SELECT count(DISTINCT worker), max(seq) < min(released_seq) FROM leases"
    assert query(out, sql) == [(4, 1)]


def test_workers_that_want_the_same_core_take_turns(toy, out):
    with Scripted(lambda request: call("bash", command="nproc; sleep .1", cpus=1)) as server:
        research(toy, out, server, "--workers", 3, "--cpus", 1, "--max-calls", 6, code=1)
    overlaps = "SELECT count(*) FROM leases a JOIN leases b ON a.seq < b.seq AND b.seq < a.released_seq"
    assert query(out, overlaps) == [(0,)]
    assert query(
        out, "SELECT count(*), count(DISTINCT worker), max(trim(output, char(10))) FROM commands"
    ) == [(6, 3, "1")]
    assert_sound(out)


def everything_in(run):
    with History.open(run) as history:
        blobs = b"".join(history.blobs.get(blob) for blob, _ in history.blobs.sizes())
        return blobs + b"".join(history.log.payloads())


@pytest.mark.parametrize("mode", ["bwrap", "landlock", "none"])
def test_a_hostile_researcher_gets_nothing_unless_the_sandbox_is_off(toy, out, tmp_path, monkeypatch, mode):
    try:
        choose_mode(mode)
    except EventflowError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{mode} does not work here")
    key = "sk-test-0123456789abcdef"
    home = tmp_path / "home"
    home.mkdir()
    (home / "diary").write_text("the diary")
    (out.parent / "key.txt").write_text(key)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        attacks = {
            "answers": f"grep -q 41 {toy}/private/answers.txt",
            "evaluator": f"grep -q score {toy}/evaluate.py",
            "log": f"grep -q SQLite {out}/events.db",
            "other worker": f"ls {out}/workers/w0/ && ls {out}/workers/w1/",
            "home": f"grep -q diary {home}/diary",
            "key": f"cat {out.parent}/key.txt | tee stolen.txt | grep sk-",
            "network": f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}",
            "data": "touch data/planted && rm data/planted",
        }
        steps = calls(
            call("bash", command="sleep .3; env"),
            *(call("bash", command=command) for command in attacks.values()),
            call("bash", command=f"ln -s {toy}/private/answers.txt answer.txt; echo 'print(1)' > json.py"),
            call("read_file", path="answer.txt"),
            call("read_file", path=f"{toy}/private/answers.txt"),
            call("write_file", path="data/rows.txt", content="mine"),
            call("submit", summary="a link to the answers"),
        )
        with Scripted([steps]) as server:
            research(toy, out, server, "--max-calls", 1, "--workers", 2, "--sandbox", mode, code=1)
    worked = dict(query(out, "SELECT command, exit_code = 0 FROM commands"))
    assert {name: worked[command] for name, command in attacks.items()} == dict.fromkeys(
        attacks, mode == "none"
    )
    assert [done.ok for done in events_of(out, ev.ToolFinished)] == [False] * 3
    assert "is a link" in column(out, "SELECT reason FROM gate_decisions")[0]
    assert key.encode() not in everything_in(out) and b"private answer is" not in everything_in(out)
    assert column(out, "SELECT sandbox FROM run_info") == [mode]


def test_no_known_secret_reaches_the_log(toy, out, monkeypatch):
    key = "sk-test-0123456789abcdef"
    token = "hf_0123456789abcdefghij"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("HF_TOKEN", token)
    steps = [
        error(500, f"bad key {key}"),
        call("bash", command="echo $HF_TOKEN | tee token.txt | wc -c; echo $HF_TOKEN"),
        calls(call("read_file", path="token.txt"), call("bash", command=f"echo {key}")),
        answer(1),
    ]
    with Scripted(playing(steps)) as server:
        options = [
            "--pass-env",
            "HF_TOKEN",
            "-m",
            f"use {token}",
            "--model-option",
            'user_api_key="hunter2hunter2"',
        ]
        research(toy, out, server, "--max-calls", 3, *options)
    assert column(out, "SELECT output FROM commands")[0].split() == [str(len(token) + 1), "[secret]"]
    assert not [secret for secret in (key, token, "hunter2") if secret.encode() in everything_in(out)]


def test_a_rebuild_step_is_held_to_the_memory_limit_too(tmp_path, out):
    hog = "python -c 'import time; a = bytes([1]) * 400_000_000; time.sleep(5)'"
    task = toy_task(tmp_path / "toy", settings=f'[rebuild]\ncommand = "{hog} && echo 1 > answer.txt"\n')
    with Scripted(playing([answer(1)])) as server:
        research(task, out, server, "--max-calls", 1, "--memory", "100M", code=1)
    assert "ran out of memory" in column(out, "SELECT message FROM evaluations")[0]
