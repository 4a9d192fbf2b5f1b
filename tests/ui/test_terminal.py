import fcntl
import json
import os
import pty
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from msgspec.structs import replace

from eventflow.audit.status import workers
from eventflow.core import events as ev
from eventflow.store.history import History
from eventflow.ui import event_lines, lineage, terminal
from tests.endpoint import Scripted, call, error
from tests.harness import (
    answer,
    cli,
    column,
    playing,
    research,
    spawn,
    state_of,
    toy_task,
    wait_for,
    with_model,
)


def status_with_output(run):
    wait_for(run, "command_started")
    deadline = time.monotonic() + 30
    while "tick" not in (shown := cli("status", run).stdout).replace("echo tick", ""):
        assert time.monotonic() < deadline, shown
        time.sleep(0.1)
    return shown


def test_a_second_terminal_sees_the_latest_output_the_best_score_and_the_budget_left(ticking, out):
    with ticking() as run:
        shown = status_with_output(out)
        assert re.search(r"│ tick \d+", shown)
        assert re.search(r"best +size 0.75, stage 1", shown)
        assert re.search(r"of 10m00s, 9m\d\ds left", shown)
        assert re.search(r"w0 +running a command +researcher", shown)
        assert "w0 holds" in shown
        ((command,),) = (
            one["commands"] for one in json.loads(cli("status", out, "--json").stdout)["workers"]
        )
        assert command["output"].startswith("tick 1\n")

        with spawn("log", out, "--follow", "--json") as log, spawn("status", out, "--watch") as watch:
            first, _ = log.stdout.readline(), watch.stdout.readline()
            run.go_on()
            events = [json.loads(line) for line in [first, *log.stdout]]
            assert "size 0.25" in watch.stdout.read()
    assert [event["seq"] for event in events] == column(out, "SELECT seq FROM events ORDER BY seq")
    assert events[-1]["payload"]["type"] == "run_ended"


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_watching_exits_as_the_run_did_only_when_asked(ticking, out, form):
    with ticking():
        wait_for(out, "command_started")
        cli("status", out, "--exit-status", *form)
        with spawn("status", out, "--watch", "--exit-status", *form) as watch:
            watch.stdout.readline()
            cli("stop", out, "--pause")
            watch.stdout.read()
        assert watch.returncode == 3
    cli("status", out, "--watch", *form)
    cli("stop", out)
    cli("status", out, "--watch", "--exit-status", *form)


def read_all(fd):
    drawn = b""
    with suppress(OSError):
        while piece := os.read(fd, 65536):
            drawn += piece
    return drawn.decode()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_the_live_view_in_colour_unless_no_color_is_set(ticking, out, no_color):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    with ThreadPoolExecutor() as pool, ticking(stderr=theirs, env=env) as run:
        os.close(theirs)
        drawn = b""
        while "│ tick".encode() not in drawn:
            drawn += os.read(ours, 65536)
        rest = pool.submit(read_all, ours)
        run.go_on()
        assert run.wait(60) == 0
        assert "0.25 is ahead of 0.75" in rest.result()
    os.close(ours)
    assert bool(re.search(rb"\x1b\[(\d;)?3\dm", drawn)) != bool(no_color)


def test_a_run_outlives_its_terminal(ticking, out):
    ours, theirs = pty.openpty()
    with ticking(stderr=theirs, stdout=theirs, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(theirs)
        wait_for(out, "command_started")
        os.close(ours)
        run.go_on()
        assert run.wait(60) == 0


def test_a_run_ends_though_nobody_reads_its_progress(ticking, out):
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    with ticking(stderr=full) as run:
        wait_for(out, "command_started")
        run.go_on()
        assert run.wait(60) == 0
        assert "Its best is stage 2" in run.stdout.read()
    os.close(unread)
    os.close(full)


def test_progress_shows_retries_and_an_evaluators_traceback_once(tmp_path, out):
    task = toy_task(tmp_path / "broken", evaluator="raise KeyError('label')")
    with Scripted([error(503), answer(1), answer(2)]) as server:
        result = cli("run", task, "--out", out, *with_model(server), "--max-calls", 2, code=1)
    assert re.search("answered 503.*Next try in", result.stderr)
    assert result.stderr.count("rejected") == 2
    assert result.stderr.count("KeyError: 'label'") == 1
    assert "eventflow log" in result.stdout
    assert "no stage" in cli("stages", out).stdout
    with History.open(out) as history:
        (failed,) = column(out, "SELECT seq FROM events WHERE type = 'model_failed'")
        assert "503" in workers(history.state(failed))[0].retrying
        assert workers(history.state())[0].retrying is None


def test_a_run_of_only_the_floor_says_that_improving_needs_a_model(tmp_path, out):
    task = toy_task(tmp_path / "floor", settings='baseline = "echo 3 > answer.txt"')
    shown = cli("run", task, "--out", out).stdout
    assert f"Result: {out}/result/answer.txt\nReport: {out}/result/report.html" in shown
    assert "improving on the floor needs --model" in shown


def test_only_stages_made_with_the_network_on_are_marked(toy, out):
    with Scripted(playing([answer(2), call("bash", command="true"), answer(1)])) as server:
        research(toy, out, server, "--max-calls", 1)
        if state_of(out).setup.sandbox.network:
            pytest.skip("this machine cannot turn the network off")
        cli("resume", out, "--network", "--max-calls", 3)
    assert [stage["network"] for stage in json.loads(cli("stages", out, "--json").stdout)] == [False, True]
    assert ["[network on]" in line for line in cli("stages", out).stdout.splitlines()] == [False, False, True]


def test_an_unknown_cost_is_not_zero_and_storage_is_broken_down(ended):
    shown = cli("status", ended).stdout
    assert re.search(r"cost +unknown, 6 model calls", shown)
    assert re.search(r"stages [\d.]+ \w*B, .*messages", shown)


def test_a_models_text_stays_text_in_a_terminal(ended):
    for command in ("log", "stages"):
        shown = cli(command, ended).stdout
        assert r"[/bold][red]\x1b]0;title\x07" in shown
        assert "\x1b" not in shown


def test_every_type_of_event_has_a_line():
    assert set(event_lines._LINES) == set(ev.EVENT_TYPES)


def test_stages_are_drawn_under_their_parents(ended):
    drawn = [re.match(r".*?stage \d", line)[0] for line in cli("stages", ended).stdout.splitlines()[1:]]
    assert drawn == ["● stage 1", "├─● stage 2", "● stage 3"]


def with_parents(run, parents):
    state = state_of(run)
    state.stages = [replace(state.stages[0], number=n, parent=parent) for n, parent in enumerate(parents, 1)]
    return state


def test_a_chain_of_stages_is_never_indented(ended):
    drawn = terminal.tree(with_parents(ended, [None, *range(1, 2000)]), set())
    assert [line.plain.split("  ")[0] for line in drawn[1:]] == [f"● stage {n}" for n in range(1, 2001)]


@pytest.mark.parametrize("seed", range(5))
def test_any_lineage_can_be_read_back_from_its_rows(ended, seed):
    chance = random.Random(seed)
    parents = [chance.randrange(max(n - 9, 0), n + 1) or None for n in range(500)]
    above, read = {0: None}, {}
    for stage, lane, forks, _ in lineage.rows(with_parents(ended, parents)):
        read[stage.number], above[lane] = above[lane - forks], stage.number
    assert read == dict(enumerate(parents, 1))
    assert max(above) <= 9


@pytest.mark.parametrize("command", ["status", "log", "stages"])
def test_reading_a_run_imports_nothing_heavy(ended, command):
    words = [sys.executable, "-X", "importtime", "-m", "eventflow", command, ended]
    imported = set(subprocess.run(words, capture_output=True, text=True, check=True).stderr.split())
    assert "msgspec" in imported
    assert not imported & {"pandas", "numpy", "openai", "sqlmodel", "jinja2", "flask"}
