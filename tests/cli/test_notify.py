import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

import eventflow
from eventflow.cli import notifying
from eventflow.runtime.result.folder import ResultFolder
from eventflow.store.folder import RunFolder
from tests.endpoint import Scripted, call, error
from tests.harness import (
    answer,
    assert_sound,
    cli,
    playing,
    processes_with,
    research,
    unique_sleep,
    wait_until,
    with_model,
)

NOTE = "cat >> news.jsonl"


def news():
    return [json.loads(line) for line in Path("news.jsonl").read_text().splitlines()]


def told():
    return [(one["event"], one["best"]["score"]) for one in news()]


def test_each_new_best_and_the_end_arrive_in_order_as_data(toy, out):
    """The hook is slower than the run, and still hears of each best as it was."""
    out = out.with_name("$(touch harmed)")
    with Scripted(playing([answer(3), answer(4), answer(2), answer(1)])) as server:
        hook = f"sleep 0.2; {NOTE}; echo on stdout; test -e ./*harmed*/result/report.html && touch reported"
        status = research(toy, out, server, "--max-stages", 3, "--notify", hook)
    assert told() == [("best", 3), ("best", 2), ("best", 1), ("ended", 1)]
    assert [one["state"] for one in news()] == ["running"] * 3 + ["ended"]
    assert news()[-1].keys() == {"event", *json.loads(cli("status", out, "--json").stdout)}
    assert status.items() <= news()[-1].items()
    assert Path("reported").exists() and not Path("harmed").exists()


def test_the_result_is_in_place_when_a_best_is_told(toy, out, monkeypatch):
    publish = ResultFolder.publish
    monkeypatch.setattr(ResultFolder, "publish", lambda *given: time.sleep(0.3) or publish(*given))

    def script(request):
        if not Path("answered").exists():
            Path("answered").touch()
            return answer(3)
        wait_until(Path("seen").exists, seconds=30)
        return call("bash", command="true")

    with Scripted(script) as server:
        hook = "test -e seen || { cp run/result/answer.txt first; touch seen; }"
        research(toy, out, server, "--max-calls", 2, "--notify", hook)
    assert Path("first").read_text() == "3"


def test_a_failing_hook_is_reported_and_harms_nothing(toy, out):
    with Scripted(playing([answer(3)])) as server:
        options = ["--out", out, "--max-stages", 1, *with_model(server)]
        result = cli("run", toy, *options, "--notify", "echo no such channel >&2; kill 0")
    assert result.stderr.count("no such channel\n--notify exited with 143") == 2
    assert_sound(out)


def test_a_hanging_hook_is_stopped_and_the_end_is_still_told(toy, out, monkeypatch):
    monkeypatch.setattr(notifying, "CATCH_UP_S", 0.2)
    monkeypatch.setattr(notifying, "LAST_CALL_S", 1)
    sleep = unique_sleep()
    with Scripted(playing([answer(3), answer(2)])) as server:
        options = ["--out", out, "--max-stages", 2, *with_model(server)]
        result = cli("run", toy, *options, "--notify", f"{NOTE}; setsid {sleep} & {sleep}")
    assert told() == [("best", 3), ("ended", 2)]
    assert "still busy" in result.stderr and "--notify was stopped after 1s" in result.stderr
    assert processes_with(sleep) == []


def test_a_resume_keeps_the_hook_and_its_folder_until_told_otherwise(toy, out, tmp_path, monkeypatch):
    acts = [answer(5), error(401), answer(4), answer(3), answer(2)]
    with Scripted(playing(acts)) as server:
        monkeypatch.setenv("EVENTFLOW_NOTIFY", NOTE)
        research(toy, out, server, "--max-stages", 2, code=2)
        monkeypatch.delenv("EVENTFLOW_NOTIFY")
        cli("run", toy, "--out", out, "--notify", "", code=2)  # Refused, so it changes nothing.
        monkeypatch.chdir(toy)
        cli("resume", out)
        cli("resume", out)  # It has ended, which is no news.
        monkeypatch.chdir(tmp_path)
        expected = [("best", 5), ("paused", 5), ("best", 4), ("ended", 4)]
        assert told() == expected
        assert news()[1]["stop_reason"] == "refused"

        files = [path for path in out.rglob("*") if path.is_file()]
        assert not any(b"news.jsonl" in path.read_bytes() for path in files)
        shutil.copytree(out, "copy", symlinks=True)
        cli("resume", "copy", "--max-stages", 3)
        cli("resume", out, "--max-stages", 3, "--notify", "")
    assert told() == expected


def test_a_killed_run_leaves_no_hook_behind_and_stop_tells_its_end(toy, out):
    """It is started from Python, and in the background."""
    sleep = unique_sleep()
    hook = f"{NOTE}; grep -q ended news.jsonl || {{ touch hanging; {sleep}; }}"
    with Scripted(playing([answer(3), call("bash", command="sleep 600")])) as server:
        eventflow.run(toy, out=out, model="scripted", base_url=server.url, notify=hook, detach=True)
        _, pid = RunFolder(out).holder()
        try:
            wait_until(Path("hanging").exists, seconds=30)
        finally:
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not processes_with(sleep), seconds=30)
    cli("stop", out)
    assert told() == [("best", 3), ("ended", 3)]


def test_python_refuses_a_function_as_the_hook(toy):
    with pytest.raises(eventflow.EventflowError, match="cannot be a function"):
        eventflow.run(toy, notify=print)
