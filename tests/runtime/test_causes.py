"""A run's last lines name what really ended it, and its record says what really ran."""

import re

import pytest

from eventflow.core import events as ev
from tests.endpoint import Scripted, call, error, raw, say, text_of
from tests.harness import (
    answer,
    assert_sound,
    cli,
    events_of,
    playing,
    research,
    spawn,
    state_of,
    toy_task,
    wait_for,
    with_model,
)

SECRET = "sk-proj-Zq81xWm4Tn7Lb02Hd9Yc"


@pytest.mark.parametrize(
    ("reply", "cause", "remedy"),
    [
        (say("I would rather talk."), "called no tool (I would rather talk)", "eventflow doctor"),
        (say("Hm").but(finish="length"), "cut at the output limit", "max_tokens"),
        (call("bash", "{broken"), "tool calls were malformed", "--model NAME"),
        (call("bash", command="import-torch"), "command not found", "--python"),
    ],
)
def test_branches_that_a_model_burns_are_not_blamed_on_patience(toy, out, reply, cause, remedy):
    with Scripted([reply]) as server:
        said = cli("run", toy, "--out", out, *with_model(server), "--patience", 1, code=1).stdout
    assert cause in said and remedy in said and "--patience" not in said


def test_a_run_that_merely_found_nothing_better_is(toy, out):
    steps = [answer(1), call("finish", reason="Spent."), answer(2), call("finish", reason="Spent.")]
    with Scripted(playing(steps)) as server:
        assert "--patience" in cli("run", toy, "--out", out, *with_model(server), "--patience", 1).stdout


def test_empty_replies_are_retried_and_the_model_hears_of_them(toy, out):
    choice = {"message": {"content": None}, "finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}
    with Scripted(playing([raw({"choices": [choice]}), raw({"choices": [choice]}), answer(1)])) as server:
        assert research(toy, out, server, "--max-stages", 1)["best"]["score"] == 1
    assert text_of(server.requests[-1]).count("arrived empty") == 1
    assert len(state_of(out).branches) == 1


def test_one_unexplained_refusal_of_a_long_task_costs_nothing(toy, out):
    (toy / "task.md").write_text("Write the toy number to answer.txt. " * 600)
    with Scripted(playing([error(400, "Something is off"), answer(2), answer(1)])) as server:
        assert research(toy, out, server, "--max-stages", 2)["best"]["score"] == 1
    assert_sound(out)


def test_lasting_unexplained_refusals_pause_with_the_services_words(toy, out):
    (toy / "task.md").write_text("Write the toy number to answer.txt. " * 600)
    with Scripted(playing([*[error(400, "Something is off")] * 4, answer(1)])) as server:
        assert "Something is off" in cli("run", toy, "--out", out, *with_model(server), code=2).stdout
        cli("resume", out, "--max-stages", 1)
    assert state_of(out).best.score == 1


def test_a_local_servers_listed_window_is_kept_to(toy, out):
    steps = [call("bash", command=f"seq {n}000 {n}900") for n in range(1, 7)]
    with Scripted(playing([*steps, answer(1)])) as server:
        server.models = [{"id": "scripted", "max_model_len": 6_000}]
        research(toy, out, server, "--max-stages", 1)
    assert events_of(out, ev.PromptCompacted)
    assert max(reply.spend.input_tokens for reply in events_of(out, ev.ModelReplied)) < 5_000


def test_a_failing_floor_is_named_with_its_output(tmp_path, out):
    said = cli(
        "run", toy_task(tmp_path / "toy", settings='baseline = "pyton x.py"'), "--out", out, code=1
    ).stdout
    assert "the floor could not be measured" in said and "pyton: command not found" in said
    assert "ideas" not in said


def test_a_floor_that_ran_out_of_memory_is_named_and_runs_again_with_more(tmp_path, out):
    command = "python -c 'import time; a = bytes([1]) * 300_000_000; time.sleep(2)' && echo 1 > answer.txt"
    task = toy_task(tmp_path / "toy", settings=f'baseline = "{command}"')
    said = cli("run", task, "--out", out, "--memory", "100M", code=1).stdout
    assert "ran out of memory" in said and "--memory SIZE" in said
    cli("resume", out, "--memory", "2G")
    assert state_of(out).best.score == 1


def test_a_baseline_that_lacks_time_does_not_say_that_it_lacks_ideas(out):
    said = cli("run", "concrete", "--out", out, "--time", "12s")
    assert "nothing more can be tried" not in said.output and "--time DURATION" in said.stdout
    to_report = re.search(r"scores (\S+ ± \S+)\. This is the figure to report", said.stdout)[1]
    assert f"was given. The final answer scores {to_report} in rmse on the holdout." in said.stdout


def test_a_worker_does_not_wait_for_its_own_job(toy, out):
    steps = [
        call("bash", command="sleep 600", background=True),
        call("bash", command="echo hi", cpus=1, timeout=2),
        call("bash", command="echo 3 > answer.txt"),
    ]
    with Scripted(playing(steps)) as server:
        assert research(toy, out, server, "--max-calls", 3)["best"]["score"] == 3
    assert "jobs hold the cores" in text_of(server.requests[2])


@pytest.mark.parametrize(
    ("steps", "command"),
    [
        ([call("bash", command="ls"), call("write_file", path="answer.txt", content="1")], None),
        ([call("bash", command="echo 1 > answer.txt"), call("bash", command="ls")], "echo 1 > answer.txt"),
    ],
)
def test_a_stage_names_only_a_command_that_made_its_artifact(toy, out, steps, command):
    with Scripted(playing(steps)) as server:
        research(toy, out, server, "--max-calls", 2)
    assert state_of(out).best.command == command


def test_a_command_that_a_crash_cut_short_keeps_its_time_and_output(toy, out):
    with Scripted(playing([call("bash", command="echo epoch 7; sleep 600"), answer(1)])) as server:
        process = spawn("run", toy, "--out", out, *with_model(server), "--max-calls", 2)
        wait_for(out, "command_started")
        wait_for(out, "heartbeat")
        process.kill()
        process.communicate()
        cli("resume", out)
    (finished,) = events_of(out, ev.CommandFinished)
    assert "epoch 7" in finished.output and finished.usage.elapsed_ms >= 5_000
    assert "epoch 7" in text_of(server.requests[1])
    assert_sound(out)


def test_a_tool_call_is_never_altered(toy, out, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "timestamp")
    monkeypatch.setenv("HF_TOKEN", SECRET)
    steps = [
        call("write_file", path="sort.py", content="df.sort_values('timestamp')"),
        call("write_file", path="login.py", content=f"login('{SECRET}')"),
        answer(1),
    ]
    with Scripted(playing(steps)) as server:
        research(toy, out, server, "--max-calls", 3)
    assert (out / "workers/w0/sort.py").read_text() == "df.sort_values('timestamp')"
    assert not (out / "workers/w0/login.py").exists()
    assert "HF_TOKEN" in server.requests[2]["messages"][-1]["content"] and SECRET not in text_of(
        server.requests[2]
    )
    assert not any(SECRET.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())


def test_a_run_goes_on_after_continue_with_a_server_whose_template_is_strict(toy, out):
    steps = [answer(3), call("finish", reason="Spent."), answer(2), say("Thinking."), answer(1)]
    with Scripted(playing(steps), strict=True) as server:
        assert research(toy, out, server, "--max-stages", 3)["best"]["score"] == 1
    assert not events_of(out, ev.ModelFailed)


def test_a_researcher_hears_once_of_a_file_that_cannot_be_stored(toy, out, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    steps = [call("bash", command="echo $HF_TOKEN > token.txt"), call("bash", command="ls"), answer(1)]
    with Scripted(playing(steps)) as server:
        research(toy, out, server, "--max-calls", 3, "--pass-env", "HF_TOKEN")
    assert (
        text_of(server.requests[2]).count("Not stored, as they are unreadable or hold a secret: token.txt")
        == 1
    )


def test_a_404_from_an_address_that_has_worked_is_an_outage(toy, out):
    with Scripted([answer(2), raw("404 page not found", 404), answer(1)]) as server:
        assert research(toy, out, server, "--max-calls", 2)["best"]["score"] == 1
