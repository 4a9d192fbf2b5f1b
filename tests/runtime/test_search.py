"""What a model reads and a user gets of findings, combined branches and a search that has converged."""

import json

from tests.endpoint import Scripted, call, calls, offered, text_of
from tests.harness import answer, assert_sound, cli, column, playing, query, research, team_with
from tests.repository.repos import MEASURE, attempt, edit, git, repository


def note(topic, finding):
    return call("note", topic=topic, finding=finding)


def fresh(lesson):
    return call("finish", reason=lesson, action="redirect", anchor="start", plan="another idea")


def test_findings_outlast_rewinds_and_the_run_which_ends_once_it_has_converged(toy, out, tmp_path):
    acts = [
        answer(1),
        calls(note("Symmetric starts", "untried"), fresh("small numbers; next, try primes")),
        answer(5),
        calls(note("symmetric starts", "<b>no help</b>"), note("branch 1", "small numbers"), fresh("five")),
        answer(3),
        call("finish", reason="one is least", action="stop"),
    ]
    with Scripted(playing(acts)) as server:
        status = research(toy, out, server, "--max-calls", 20)
        assert (status["stop_reason"], len(server.requests)) == ("converged", 6)
        last = text_of(server.requests[-1])
        assert "symmetric starts: <b>no help</b>" in last and "Lesson: small numbers" in last
        assert "untried" not in last and "primes" not in last
        assert "The workspace holds this result, not the best. Stage 1 is kept" in last
        assert server.requests[4]["messages"][1]["content"].count("stage 1: 1") == 1

        assert query(out, "SELECT topic, finding FROM findings WHERE current") == [
            ("symmetric starts", "<b>no help</b>"),
            ("branch 1", "small numbers"),
            ("branch 2", "five"),
            ("branch 3", "one is least"),
        ]
        cli("report", out, "--out", tmp_path / "report.html")
        assert "&lt;b&gt;no help&lt;/b&gt;" in (tmp_path / "report.html").read_text()

        research(toy, tmp_path / "next", server, "--from", out, "--max-calls", 1)
        inherited = text_of(server.requests[-1])
        assert "symmetric starts (from an earlier run): <b>no help</b>" in inherited
        assert "primes" not in inherited
        assert column(tmp_path / "next", "SELECT topic FROM findings") == ["symmetric starts"]

        resumed = json.loads(cli("resume", out, "--json").stdout)
    assert resumed["stop_reason"] != "converged" and len(server.requests) > 8
    assert_sound(out)


def test_two_branches_are_combined_from_their_diffs_and_committed(tmp_path, out):
    train = "LR = 1\n\n\n\n\nWIDTH = 1\nprint(f'val_loss: {12 / LR / WIDTH}')\n"
    repo = repository(tmp_path / "repo", {"train.py": train})
    acts = [
        attempt(edit("LR = 1", "LR = 2"), summary="Raise the rate"),
        call("finish", reason="the rate helps", action="continue", anchor="stage:1", plan="Widen it."),
        attempt(edit("WIDTH = 1", "WIDTH = 3"), summary="Widen"),
        call("finish", reason="width helps", action="combine", anchor="best", combine_with=2, plan="Both."),
        attempt(edit("LR = 1", "LR = 2"), summary="Use both"),
    ]
    with Scripted(playing(acts)) as server:
        research(repo, out, server, *MEASURE, "--repeats", 1, "--max-calls", len(acts))
    opening = text_of(server.requests[0])
    assert train.strip() in opening and "val_loss: 12.0" in opening
    combining = text_of(server.requests[-1])
    assert all(words in combining for words in ("+LR = 2", "+WIDTH = 3", "the rate helps", "width helps"))
    assert query(out, "SELECT parent, second_parent, score FROM stages WHERE stage = 4") == [(3, 2, 2)]
    assert "with stage 2" in cli("stages", out).stdout
    cli("commit", out, "--branch", "better")
    assert git(repo, "log", "--format=%s", "better").splitlines() == ["Use both", "Widen", "Start"]
    assert "stage 2: Raise the rate" in git(repo, "log", "-1", "better")
    assert git(repo, "show", "better:train.py").startswith("LR = 2\n\n\n\n\nWIDTH = 3")
    assert_sound(out)


def test_without_rewinds_a_model_stays_on_one_branch(toy, out, tmp_path):
    team = team_with(tmp_path / "plain", rewinds=False, plateau=1)
    with Scripted([answer(1), answer(2), answer(3)]) as server:
        research(toy, out, server, "--team", team, "--max-calls", 3)
    assert column(out, "SELECT branch FROM gate_decisions") == [1, 1, 1]
    assert "finish" not in offered(server.requests[-1]) and "`finish`" not in text_of(server.requests[-1])


def test_a_stalled_line_gets_a_fresh_draft_or_else_a_fresh_memory(toy, out, tmp_path):
    team = team_with(tmp_path / "hasty", plateau=2)
    stay = call("choose_anchor", anchor="current", action="continue", bottleneck="none", plan="Tune on.")
    replies = [answer(1), answer(2), answer(3), stay, answer(4), answer(5), stay, answer(0)]
    with Scripted(replies) as server:
        research(toy, out, server, "--team", team, "--stop-at-score", 0)
    assert "This line of work has stalled" not in text_of(server.requests[3])
    assert "a `redirect` from `start`" in text_of(server.requests[6])
    assert query(out, "SELECT parent, score FROM stages") == [(None, 1), (None, 0)]
    assert_sound(out)

    with Scripted(replies) as server:
        research(toy, tmp_path / "late", server, "--team", team, "--max-calls", len(replies))
    assert "the next branch gets a fresh memory" in text_of(server.requests[6])
    assert len(server.requests[4]["messages"]) > len(server.requests[7]["messages"]) == 2
    assert query(tmp_path / "late", "SELECT parent, score FROM stages") == [(None, 1), (1, 0)]


def test_a_model_is_warned_before_its_stalled_branch_ends(toy, out, tmp_path):
    team = team_with(tmp_path / "hasty", plateau=2)
    stay = call("finish", reason="more to try", anchor="current", action="continue")
    replies = [answer(1), answer(2), stay, answer(3), stay, answer(4), stay, answer(5), note("a", "b")]
    with Scripted(replies) as server:
        research(toy, out, server, "--team", team, "--max-calls", len(replies))
    warned = ["this branch ends within three calls" in text_of(request) for request in server.requests]
    assert warned == [False] * 8 + [True]
