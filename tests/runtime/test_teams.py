"""Roles that cooperate through files."""

import re

import pytest

from eventflow.core.errors import EventflowError
from eventflow.core.options import Policy
from eventflow.researchers.model.team import load_team
from tests.endpoint import Scripted, call, calls, error, offered, text_of
from tests.harness import answer, assert_sound, cli, column, playing, query, research

REPORT = call("report", summary="see the notebook")


def delegate(role):
    return call("delegate", role=role, assignment="do your part")


def test_a_fact_passes_from_analyst_to_coder_through_the_notebook_alone(toy, out):
    analysis = call("bash", command="mkdir notebook; echo lucky $((6 * 7000)) > notebook/analysis.md")
    play = playing(
        [
            delegate("analyst"),
            analysis,
            REPORT,
            delegate("coder"),
            call("read_file", path="notebook/analysis.md"),
            REPORT,
        ]
    )

    def script(request):
        found = re.search(r"lucky (\d+)", request["messages"][-1]["content"])
        return answer(found[1]) if found else play(request)

    with Scripted(script) as server:
        status = research(toy, out, server, "--team", "lab", "--role-model", "coder=big", "--max-calls", 8)
    assert status["best"]["score"] == 42000
    knew = [
        "delegate" in offered(request) for request in server.requests if "lucky 42000" in text_of(request)
    ]
    assert knew == [False, False]
    assert len(server.requests[4]["messages"]) == 2 and "notebook/analysis.md" in text_of(server.requests[3])
    assert query(out, "SELECT DISTINCT role, model FROM model_calls") == [
        ("orchestrator", "scripted"),
        ("analyst", "scripted"),
        ("coder", "big"),
    ]
    assert_sound(out)


def test_writes_outside_a_roles_scope_are_undone_and_explained(toy, out):
    steps = [
        delegate("coder"),
        calls(
            call("write_file", path="train.py", content="good"),
            call("write_file", path="keep.py", content="kept"),
            REPORT,
        ),
        delegate("analyst"),
        call(
            "bash",
            command="mkdir notebook; echo ok >notebook/analysis.md; echo >train.py; rm keep.py; touch new.py",
        ),
        call("write_file", path="notebook/plan.md", content="mine"),
        call("submit", summary="not my tool"),
    ]
    with Scripted(playing(steps)) as server:
        research(toy, out, server, "--team", "lab", "--max-calls", 7, code=1)
    workspace = out / "workers" / "w0"
    files = {
        str(path.relative_to(workspace)): path.read_text()
        for path in workspace.rglob("*.*")
        if "data" not in path.parts
    }
    assert files == {"train.py": "good", "keep.py": "kept", "notebook/analysis.md": "ok\n"}
    assert "were undone: keep.py, new.py, train.py" in server.requests[4]["messages"][-1]["content"]
    assert "were undone: notebook/plan.md" in server.requests[5]["messages"][-1]["content"]
    assert column(out, "SELECT count(*) FROM evaluations") == [0]
    assert_sound(out)


def test_an_interrupted_specialist_resumes_where_it_was(toy, out):
    quota = error(429, {"error": {"type": "insufficient_quota", "message": "No credit."}})
    steps = [delegate("coder"), call("bash", command="echo first half"), quota, answer(1), REPORT]
    with Scripted(playing(steps)) as server:
        research(toy, out, server, "--team", "lab", "--max-calls", 5, code=3)
        (out / "workers" / "w0" / "notebook").mkdir()
        (out / "workers" / "w0" / "notebook" / "plan.md").write_text("a person's plan")
        cli("resume", out)
    assert "report" in offered(server.requests[3]) and "first half" in text_of(server.requests[3])
    assert "see the notebook" in text_of(server.requests[5])
    assert (out / "workers" / "w0" / "notebook" / "plan.md").read_text() == "a person's plan"


def test_a_users_team_is_read_anew_at_each_resume(toy, out, tmp_path):
    cli("team", "new", tmp_path / "team", "--from", "solo")
    assert "already holds" in cli("team", "new", tmp_path / "team", code=2).stderr
    with Scripted(playing([answer(1)])) as server:
        research(toy, out, server, "--team", tmp_path / "team", "--max-calls", 1)
        (tmp_path / "team" / "researcher.md").write_text("Be {{ brief }}.")
        cli("resume", out, "--max-calls", 2)
    assert "Be {{ brief }}." in text_of(server.requests[1]) and "working alone" not in text_of(
        server.requests[1]
    )


@pytest.mark.parametrize("name", ["solo", "lab"])
def test_the_built_in_teams_spell_out_the_default_policy(name):
    assert load_team(name).policy == Policy()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("plateau =", "plateu =", "plateu"),
        ("plateau = 5", "plateau = 0", "plateau"),
        ('stall = "10m"', 'stall = "soon"', "duration"),
        ('lead = "orchestrator"', 'lead = "boss"', "boss"),
        ('"borrow"', '"steal"', "steal"),
        (', "report"]', "]", "needs `report`"),
        ('"coder.md"', '"coder.txt"', "coder.txt"),
        ("[policy]", "[policy", "line"),
    ],
)
def test_a_broken_team_file_is_refused_with_its_cause(tmp_path, old, new, words):
    cli("team", "new", tmp_path)
    file = tmp_path / "team.toml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(EventflowError, match=words):
        load_team(str(file))


def test_a_team_file_saved_on_windows_is_the_same_team(tmp_path):
    cli("team", "new", tmp_path)
    file = tmp_path / "team.toml"
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_team(str(file)) == load_team("lab")


def test_the_runs_end_keeps_a_specialists_job_output_and_its_place(toy, out):
    job = call("bash", command="echo 3 > answer.txt; sleep 600", background=True)
    wait = call("bash", command="until [ -s answer.txt ]; do sleep .02; done")
    with Scripted(playing([delegate("coder"), calls(job, wait), REPORT])) as server:
        assert research(toy, out, server, "--team", "lab", "--max-calls", 2)["best"]["score"] == 3
        cli("resume", out, "--max-calls", 4)
    assert "report" in offered(server.requests[2]) and "see the notebook" in text_of(server.requests[3])
    assert_sound(out)


def test_an_assignment_larger_than_the_window_is_cut_to_fit(toy, out):
    steps = [call("delegate", role="coder", assignment="at length " * 3_000), answer(1)]
    with Scripted(playing(steps)) as server:
        assert (
            research(toy, out, server, "--team", "lab", "--context", 8_000, "--max-stages", 1)["stages"] == 1
        )
