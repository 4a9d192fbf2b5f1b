"""Re-anchoring, by the model, the rule and the user."""

import pytest

from eventflow.core import events as ev
from tests.endpoint import Scripted, call, calls, offered, say, text_of
from tests.harness import (
    answer,
    assert_sound,
    choose,
    cli,
    column,
    events_of,
    playing,
    query,
    research,
    spawn,
    unique_sleep,
    wait_for,
    with_model,
)  # fmt: skip

LOOK = call("bash", command="ls; cat answer.txt")


def finish(lesson):
    return call("finish", reason=lesson)


def test_each_of_the_four_choices_rebuilds_the_workspace_and_remembers_the_branch_left(toy, out):
    scratch = call("write_file", path="scratch.txt", content="unsubmitted")
    acts = [
        *[answer(9), answer(8), scratch, finish("lesson one")],
        *[LOOK, answer(8.5), answer(7), finish("lesson two")],
        *[LOOK, answer(20), finish("lesson three")],
        *[LOOK, answer(8.75), finish("lesson four")],
        *[LOOK, answer(30)],
    ]
    choices = [
        ("current", "continue"),
        ("current", "redirect"),
        ("stage:1", "continue"),
        ("stage:2", "redirect"),
    ]
    with Scripted(playing(acts, [choose(*choice) for choice in choices])) as server:
        research(toy, out, server, "--max-calls", len(acts) + 4)
    assert [output.split() for output in column(out, "SELECT output FROM commands")] == [
        ["answer.txt", "data", "scratch.txt", "8"],
        ["answer.txt", "data", "scratch.txt", "7"],
        ["answer.txt", "data", "9"],
        ["answer.txt", "data", "8"],
    ]
    assert query(out, "SELECT stage, branch, parent, score FROM stages") == [
        (1, 1, None, 9), (2, 1, 1, 8), (3, 2, 2, 7), (4, 3, 3, 20), (5, 4, 1, 8.75), (6, 5, 2, 30),
    ]  # fmt: skip
    assert query(out, "SELECT action, chosen_by FROM anchors") == [(action, "model") for _, action in choices]
    assert [one.tree for one in events_of(out, ev.WorkspaceRestored)[1:]] == column(
        out, "SELECT tree FROM anchors"
    )
    after = [
        server.requests[n + 1] for n, one in enumerate(server.requests) if offered(one) == ["choose_anchor"]
    ]
    left = [("one", "stage 2."), ("two", "stage 3."), ("three", "stage 4: 20"), ("four", "stage 5: 8.75")]
    for number, (request, (lesson, score)) in enumerate(zip(after, left, strict=True), 1):
        line = next(line for line in text_of(request).splitlines() if line.startswith(f"- Branch {number} "))
        assert score in line and f"lesson {lesson}" in line
    assert_sound(out)


def test_the_anchor_may_be_any_event(toy, out):
    def anchors():
        yield choose(f"event:{column(out, 'SELECT seq FROM evaluations')[1]}", "redirect")

    with Scripted(playing([answer(1), answer(5), answer(6), finish("back"), LOOK], anchors())) as server:
        research(toy, out, server, "--max-calls", 6)
    assert column(out, "SELECT output FROM commands")[0].split()[-1] == "5"
    assert_sound(out)


@pytest.mark.parametrize(
    "reply", [say("Stage one, please."), choose("stage:99", "continue"), choose("event:9999", "redirect")]
)
def test_a_missing_or_invalid_choice_falls_back_to_the_rule(toy, out, reply):
    with Scripted(playing([answer(1), finish("done")], [reply])) as server:
        research(toy, out, server, "--max-calls", 3)
    assert column(out, "SELECT chosen_by FROM anchors") == ["rule"]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([call("bash", command="exit 1")] * 10, "repeats"),
        ([call("bash", command=f"exit {n}") for n in range(1, 11)], "failures"),
        ([say("Done, shall I continue?")] * 10, "idle"),
    ],
)
def test_a_loop_is_noticed_and_estra_is_asked(toy, out, steps, cause):
    with Scripted(playing(steps)) as server:
        research(toy, out, server, "--max-calls", 10, code=1)
    assert column(out, "SELECT cause FROM anchors")[0] == cause


def test_a_file_can_be_borrowed_from_an_abandoned_stage(toy, out):
    acts = [
        calls(call("write_file", path="lib/good.py", content="keep me"), answer(1), finish("enough")),
        calls(
            call("borrow", stage=1, path="lib/good.py", to="mine.py"),
            call("borrow", stage=7, path="a", to="b"),
        ),
    ]
    with Scripted(playing(acts, [choose("start", "redirect")])) as server:
        research(toy, out, server, "--max-calls", 4)
    assert (out / "workers" / "w0" / "mine.py").read_text() == "keep me"
    assert "no stage 7" in text_of(server.requests[3])


def test_a_stopped_run_takes_steering_a_rewind_and_hand_edits(toy, out):
    workspace = out / "workers" / "w0"
    with Scripted(playing([answer(9), answer(8), call("bash", command="cat hint.txt answer.txt")])) as server:
        research(toy, out, server, "--max-calls", 2)
        (workspace / "draft.txt").write_text("before the rewind")
        cli("rewind", out, "--to", "stage:1")
        assert sorted(path.name for path in workspace.iterdir()) == ["answer.txt", "data"]
        assert (workspace / "answer.txt").read_text() == "9"
        assert "stages are 1 to 2" in cli("rewind", out, "--to", "stage:3", code=2).stderr
        cli("steer", out, "-m", "prefer odd numbers")
        (workspace / "hint.txt").write_text("by hand ")
        cli("resume", out, "--max-calls", 3)
    assert column(out, "SELECT output FROM commands") == ["by hand 9"]
    assert "prefer odd numbers" in text_of(server.requests[2]) and "hint.txt" in text_of(server.requests[2])
    assert query(out, "SELECT kind, detail FROM interventions") == [
        ("rewind", "w0 to stage:1"),
        ("edit", "draft.txt"),
        ("steer", "prefer odd numbers"),
        ("options", "max_calls=3"),
        ("edit", "hint.txt"),
    ]
    assert column(out, "SELECT chosen_by FROM anchors") == ["user"]
    assert_sound(out)


def test_a_live_run_can_be_steered_and_rewound_in_the_middle_of_a_command(toy, out):
    with Scripted(playing([answer(9), answer(8), call("bash", command=unique_sleep()), LOOK])) as server:
        process = spawn("run", toy, "--out", out, *with_model(server), "--max-calls", 4)
        wait_for(out, "command_started")
        cli("steer", out, "-m", "start over from nine")
        cli("rewind", out, "--to", "stage:1")
        assert process.communicate() and process.returncode == 0
    assert query(out, "SELECT outcome, substr(output, -1) FROM commands") == [
        ("interrupted", ""),
        ("exited", "9"),
    ]
    assert "start over from nine" in text_of(server.requests[3])
    assert_sound(out)


def test_a_task_that_changes_pauses_a_rewind_and_a_hand_edit_meanwhile_is_stored(toy, out):
    def anchors():
        (toy / "data" / "rows.txt").write_text("other rows")
        yield choose("stage:1", "continue")

    with Scripted(playing([answer(9), answer(8), finish("back")], anchors())) as server:
        assert research(toy, out, server, "--max-calls", 5, code=2)["stop_reason"] == "task_changed"
        (toy / "data" / "rows.txt").write_text("public rows\n")
        (out / "workers" / "w0" / "mine.py").write_text("by hand")
        cli("resume", out)
    assert "mine.py" in column(out, "SELECT path FROM file_changes")
    assert (out / "workers" / "w0" / "answer.txt").read_text() == "9"
    assert_sound(out)


def test_a_run_that_lost_patience_goes_on_with_guidance(toy, out):
    with Scripted(playing([finish("no idea"), answer(1)])) as server:
        assert (
            research(toy, out, server, "--patience", 1, "--max-calls", 3, code=1)["stop_reason"] == "patience"
        )
        assert "--patience" in cli("resume", out, code=1).stderr
        cli("resume", out, "-m", "try one")


def test_the_question_for_an_anchor_shows_the_notebook_and_only_the_steps_of_the_branch_that_ended(toy, out):
    note = call("bash", command="mkdir notebook; echo Seven is $((3 + 4)) > notebook/experiments.md")
    acts = [note, finish("lesson one"), call("bash", command="echo second"), finish("lesson two")]
    with Scripted(playing(acts)) as server:
        research(toy, out, server, "--max-calls", 6, code=1)
    question = text_of(server.requests[-1])
    assert "Seven is 7" in question and "echo second" in question and "mkdir" not in question
    assert question.count("lesson one") == question.count("lesson two") == 1
