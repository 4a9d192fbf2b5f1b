"""What carries over when a run is resumed, forked or tidied, and what is then said of it."""

import json

import pytest

from eventflow.compute.sandbox import choose_mode
from tests.endpoint import Scripted, call, text_of
from tests.harness import answer, cli, column, playing, research, state_of


def test_another_model_or_team_drops_what_described_the_old_one(toy, out):
    with Scripted(playing([call("finish", reason="none"), answer(1)])) as server:
        old = ["--team", "lab", "--role-model", "coder=x", "--price", "10,20", "--context", 9000]
        research(toy, out, server, "--max-calls", 2, *old, code=1)
        cli("resume", out, "--team", "solo", "--model", "other", "--max-calls", 3)
    options = state_of(out).options
    assert (options.role_models, options.price, options.context) == ({}, None, None)
    assert column(out, "SELECT cost IS NULL FROM model_calls ORDER BY seq") == [0, 0, 1]


def test_an_empty_mount_or_variable_clears_the_list(toy, out):
    with Scripted([answer(2), answer(1)]) as server:
        research(toy, out, server, "--max-calls", 1, "--mount", toy / "data", "--pass-env", "HOME")
        cli("resume", out, "--max-calls", 2, "--mount", "", "--pass-env", "")
    assert (state_of(out).options.mounts, state_of(out).options.pass_env) == ((), ())


def test_the_report_keeps_the_model_and_sandbox_that_made_the_result_even_after_a_rewind(toy, out):
    mode = choose_mode("auto") or pytest.skip("needs a sandbox")
    with Scripted(playing([answer(2)])) as server:
        research(toy, out, server, "--max-calls", 1, "--sandbox", "none")
        cli("resume", out, "--max-calls", 2, "--model", "idle", "--sandbox", mode)
    cli("rewind", out, "--to", "start")
    report = (out / "result/report.html").read_text()
    assert "scripted, idle" in report and "none, network on; then " in report


def test_reproduce_finds_a_task_that_a_later_resume_found(toy, out):
    with Scripted(playing([call("bash", command="echo 2 > answer.txt")])) as server:
        research(toy, out, server, "--max-calls", 1)
        cli("resume", out, "--max-calls", 2, "--task", toy.rename(toy.with_name("moved")))
    assert "Identical" in cli("reproduce", out, "--at", "stage:1").stdout


def test_the_newest_run_is_the_last_one_started(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    waste = [call("bash", command="head -c 99999 /dev/urandom > x"), call("bash", command="rm x"), answer(1)]
    with Scripted(playing(waste)) as server:
        research(toy, "runs/old", server, "--max-calls", 3)
    cli("fork", "runs/old", "--at", "best", "--out", "runs/new")
    assert json.loads(cli("gc", "runs/old", "--json").stdout)["blobs"] == 1
    status = json.loads(cli("status", "--json").stdout)
    assert (status["run"], status["result"]) == (str(tmp_path / "runs/new"), None)


def test_ordinary_words_in_the_environment_alter_no_text(toy, out, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "timestamp")
    monkeypatch.setenv("OPENAI_API_KEY", "not-needed")
    text = "Sort by timestamp. Shuffling is not-needed.\n"
    (toy / "task.md").write_text(text)
    with Scripted(playing([call("write_file", path="notes.txt", content=text), answer(1)])) as server:
        research(toy, out, server, "--max-calls", 2)
    assert text.strip() in text_of(server.requests[0])
    assert (out / "result/code/notes.txt").read_text() == text


def test_a_run_resumes_with_its_text_when_a_word_of_it_has_become_a_password(toy, out, monkeypatch):
    (toy / "task.md").write_text("Classify each elephant.\n")
    with Scripted([answer(2), answer(1)]) as server:
        research(toy, out, server, "--max-calls", 1)
        monkeypatch.setenv("DB_PASSWORD", "elephant")
        cli("resume", out, "--max-calls", 2)
    assert state_of(out).task.description == "Classify each elephant.\n"
