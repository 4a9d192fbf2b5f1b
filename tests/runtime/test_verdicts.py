"""Repeats, the claim, withdrawals and --from, in whole runs."""

import json
import threading

import pytest

from eventflow.core import events as ev
from eventflow.core.options import Options
from tests.crashes import run_until_killed
from tests.endpoint import Scripted, call, calls, text_of
from tests.harness import (
    answer,
    assert_sound,
    cli,
    column,
    events_of,
    playing,
    query,
    research,
    spawn,
    state_of,
    toy_task,
    wait_for,
    with_model,
)

# The score is LEVEL, and noise of standard deviation 1 that depends on the seed and on SALT.
TRAIN = """\
import random, sys
LEVEL = 100
SALT = "a"
open("answer.txt", "w").write(str(random.Random(sys.argv[1] + SALT).gauss(LEVEL, 1)))
"""
COMMAND = "python -S train.py {seed}"


def noisy_task(folder, command=COMMAND, repeats=5):
    settings = f'baseline = "{command}"\n[rebuild]\ncommand = "{command}"\nrepeats = {repeats}\n'
    toy_task(folder, settings=settings)
    (folder / "start").mkdir()
    (folder / "start/train.py").write_text(TRAIN)
    return folder


def change(old, new):
    return calls(
        call("write_file", path="train.py", content=TRAIN.replace(old, new)), call("submit", summary=new)
    )


def test_a_comment_is_rejected_and_a_real_gain_is_claimed_everywhere(tmp_path, out):
    task = noisy_task(tmp_path / "noisy")
    with Scripted(playing([change("LEVEL = 100", "LEVEL = 100  # Why not."), change("100", "80")])) as server:
        status = research(task, out, server, "--max-calls", 2)
    assert "standard deviation" in text_of(server.requests[0])
    assert "the change has no effect" in text_of(server.requests[1])
    claim = status["claim"]
    assert (claim["verdict"], claim["basis"]) == ("better", "evaluator")
    assert claim["gain"] == pytest.approx(20) and claim["low"] <= claim["gain"] <= claim["high"]
    purposes = query(out, "SELECT purpose, count(*) FROM measurements GROUP BY 1")
    assert purposes == [("claim", 10), ("noise", 2)]
    chose = {event.seed for event in events_of(out, ev.Evaluated)}
    assert chose.isdisjoint(column(out, "SELECT seed FROM measurements WHERE purpose = 'claim'"))
    for shown in (cli("status", out).stdout, (out / "result/summary.md").read_text()):
        assert "Better: stage 2 scores" in shown
    assert claim["sentence"] in (out / "result/report.html").read_text()
    assert json.loads(cli("reproduce", out, "--json").stdout)["verdict"] == "identical"
    assert_sound(out)


def test_changes_of_pure_noise_are_not_claimed(tmp_path, out):
    task = noisy_task(tmp_path / "noisy")
    with Scripted(playing([change('"a"', f'"salt {n}"') for n in range(5)])) as server:
        status = research(task, out, server, "--max-calls", 5)
    assert "race" in column(out, "SELECT purpose FROM measurements")
    assert status["claim"] is None or status["claim"]["verdict"] == "unclear"
    assert_sound(out)


def test_a_program_that_ignores_the_seed_is_measured_once_and_its_own_seed_is_no_gain(tmp_path, out):
    task = noisy_task(tmp_path / "noisy", "python -S train.py same")
    (task / "start/train.py").write_text("SEED = 1\nopen('answer.txt', 'w').write(str(9 - SEED))\n")
    edit = calls(call("edit_file", path="train.py", old="= 1", new="= 2"), call("submit", summary="lucky"))
    with Scripted([edit]) as server:
        status = research(task, out, server, "--max-calls", 1)
    assert column(out, "SELECT count(*) FROM measurements") == [3]
    assert status["claim"]["verdict"] == "unclear"
    assert "seed" in [caution["kind"] for caution in status["cautions"]]
    assert "EVENTFLOW_SEED" in (out / "result/summary.md").read_text()


def test_task_check_measures_again_and_calls_a_noisy_task_noisy(tmp_path):
    printed = cli("task", "check", noisy_task(tmp_path / "noisy", repeats=1)).stdout
    assert "It is noisy" in printed and "repeats = 5" in printed


def test_a_kill_after_each_event_of_a_race_loses_nothing(tmp_path, out):
    """The controller dies at each of these events in turn, and is resumed."""
    task = noisy_task(tmp_path / "noisy")
    kinds = ("measurement_requested", "measured", "noise_learned")
    with Scripted(playing([change("100", "98.5")])) as server:
        options = Options(model="m", base_url=server.url, max_calls=1, repeats=3)
        kills = 0
        while run_until_killed(task, out, options, kinds, kills):
            kills += 1
    state = state_of(out)
    assert state.status == "ended" and kills > 15
    done = query(out, "SELECT purpose, stage, seed FROM measurements")
    assert len(done) == len(set(done)), "a measurement was repeated"
    assert [purpose for purpose, _, _ in done].count("claim") == 6 and ("race", 1) in [
        one[:2] for one in done
    ]
    assert len(events_of(out, ev.Evaluated)) == 2 and state.claim.gain == pytest.approx(1.5)
    assert query(out, "SELECT * FROM leases WHERE released_seq IS NULL") == []
    assert_sound(out)


def test_reject_on_an_ended_run_changes_the_result_and_the_next_prompt(tmp_path, out):
    task = toy_task(tmp_path / "toy", settings='baseline = "echo 10 > answer.txt"')
    with Scripted(playing([answer(9), answer(2, "peek"), answer(1)])) as server:
        research(task, out, server, "--max-calls", 3)
        printed = cli("reject", out, "--at", "stage:3", "-m", "It reads the labels.").stdout
        assert printed.startswith("Better: stage 2 scores 9") and "Withdrawn: stages 3, 4" in printed
        assert (out / "result/answer.txt").read_text() == "9"
        assert column(out, "SELECT stage FROM stages WHERE withdrawn") == [3, 4]
        cli("resume", out, "--max-calls", 4)
    assert "It reads the labels." in text_of(server.requests[-1])
    assert (out / "workers/w0/answer.txt").read_text() == "9"
    assert "withdrawn" in cli("rewind", out, "--to", "stage:4", code=2).stderr
    assert_sound(out)


def test_reject_reaches_a_live_run_and_can_leave_it_with_no_result(toy, out):
    rejected = threading.Event()

    def script(request):
        if len(server.requests) == 1:
            return answer(1)
        rejected.wait(60)
        return call("bash", command="ls")

    with (
        Scripted(script) as server,
        spawn("run", toy, "--out", out, *with_model(server), "--max-calls=3") as run,
    ):
        wait_for(out, "prompt_sent", 2)
        printed = cli("reject", out, "--at", "best", "-m", "No.").stdout
        rejected.set()
        run.communicate()
    assert "every stage has been withdrawn" in printed
    assert run.returncode == 1 and not (out / "result/answer.txt").exists()
    assert_sound(out)


def test_a_changed_task_goes_on_from_the_old_runs_best_and_its_lessons(toy, out, tmp_path):
    acts = [answer(5), answer(7, "a larger number"), call("finish", reason="Small numbers win.")]
    with Scripted(playing(acts)) as server:
        research(toy, out, server, "--max-calls", 4)
    (toy / "evaluate.py").write_text((toy / "evaluate.py").read_text().replace(": score,", ": score * 2,"))
    assert f"--from {out}" in cli("resume", out, "--max-calls", 9, code=2).stderr
    with Scripted([answer(4)]) as server:
        status = research(toy, tmp_path / "next", server, "--from", out, "--max-calls", 1)
    assert column(tmp_path / "next", "SELECT score FROM stages") == [10, 8]
    assert status["claim"]["gain"] == 2
    prompt = text_of(server.requests[0])
    assert "Small numbers win." in prompt and "a larger number" in prompt
