"""Whole runs with the real agents. test_real_agents.py runs this file in isolation, once for each agent.

python -m tests.agents.isolation $PWD/.venv/bin/python -m pytest tests/agents/scenarios.py    # by hand
"""

import json
import os
import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import psutil
import pytest

from eventflow.agents import checks, claude_code, codex, mcp
from eventflow.agents.program import Program
from eventflow.agents.researcher import AGENTS, AgentResearcher
from eventflow.compute import landlock
from eventflow.core import events as ev
from tests.agents.isolation import MODULES
from tests.agents.service import AgentService, usage_limit
from tests.endpoint import call, calls, error, offered, say, text_of
from tests.harness import (
    answer,
    choose,
    cli,
    column,
    events_of,
    playing,
    spawn,
    state_of,
    unique_sleep,
    wait_for,
)
from tests.repository.repos import MEASURE, attempt, bash, edit, git, repository

KEY = "sk-made-up-4f9a1c7e2b8d6035"
LOGIN = "made-up-login-93b1e7c05a2d48f6"
KEY_NAMES = {"claude-code": "ANTHROPIC_API_KEY", "codex": "CODEX_API_KEY"}
CHECKED = {}  # What the checks at a run's start have found, which is the same in every test.


@pytest.fixture(params=list(AGENTS))
def agent(request, monkeypatch, tmp_path):
    isolated = [name for _, name in socket.if_nameindex()] == ["lo"] and ":" not in os.environ["PATH"]
    assert isolated, "run these through tests/agents/isolation.py"
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(KEY_NAMES[request.param], KEY)
    monkeypatch.setattr("eventflow.runtime.doctor._python", lambda options: ("ok", ""))
    monkeypatch.chdir(tmp_path)
    yield request.param
    assert_no_agent_is_left()


@pytest.fixture(autouse=True)
def _each_check_once(monkeypatch):
    run, try_out = Program.run, checks.try_out

    def once(program, question, ask):
        key = (program.agent.name, program.commands_sandbox.mode, question)
        if key not in CHECKED:
            CHECKED[key] = ask()
        return CHECKED[key]

    def run_once(program, *arguments, with_login=False):
        if with_login:
            return run(program, *arguments, with_login=True)
        return once(program, arguments, lambda: run(program, *arguments))

    def try_out_once(program, brief):
        return once(program, ("trial", brief.model), lambda: try_out(program, brief))

    monkeypatch.setattr(Program, "run", run_once)
    monkeypatch.setattr(checks, "try_out", try_out_once)


@pytest.fixture
def login(agent, monkeypatch):
    """A made-up login in the agent's own files, in place of the key."""
    monkeypatch.delenv(KEY_NAMES[agent])
    if agent == "codex":
        path = Path.home() / ".codex/auth.json"
        stored = {"auth_mode": "apikey", "OPENAI_API_KEY": LOGIN}
    else:
        path = Path.home() / ".claude/.credentials.json"
        token = {"accessToken": LOGIN, "expiresAt": 4e12, "scopes": ["user:inference"]}
        stored = {"claudeAiOauth": token | {"subscriptionType": "max"}}
        (Path.home() / ".claude.json").write_text("{}")
    path.parent.mkdir()
    path.write_text(json.dumps(stored))
    return path


def agents_running():
    found = psutil.process_iter(["exe"])
    return [one for one in found if (one.info["exe"] or "").startswith(str(MODULES.resolve()))]


def assert_no_agent_is_left():
    deadline = time.monotonic() + 10
    while agents_running():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def words(agent, service):
    return ["--agent", agent, "--base-url", service.url]


def research(agent, toy, out, service, *options, code=0):
    result = cli("run", toy, "--out", out, *words(agent, service), "--json", *options, code=code)
    return json.loads(result.stdout), result.stderr


def assert_replays(run):
    cli("verify", run)
    checked = json.loads(cli("replay", run, "--check", "--json").stdout)
    assert checked["decisions"] and checked["prompts"] and not (checked["drifted"] or checked["notes"])


def results_in(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def agent_finding(agent, *options, code):
    for key in [key for key in CHECKED if "trial" in key[2]]:
        del CHECKED[key]
    found = json.loads(cli("doctor", "--agent", agent, "--json", *options, code=code).stdout)
    return next(one["message"] for one in found if one["name"] == "agent")


def test_it_makes_stages_and_chooses_where_to_go_on(agent, toy, out):
    acts = [
        answer(5).but(text="Five first.", usage=(10_000, 100, 4_000)),
        say("I think that is all."),
        answer(3),
        call("finish", reason="Three is as low as this goes."),
        call("bash", command="cat answer.txt"),
        answer(2),
    ]
    with AgentService(playing(acts, [choose("stage:1", "continue", plan="Try even numbers.")])) as service:
        status, printed = research(agent, toy, out, service, "--max-calls", 7)
    assert f"bills the key in {KEY_NAMES[agent]}" in printed
    assert (status["stop_reason"], status["stages"], status["best"]["score"]) == ("calls", 3, 2)
    assert (out / "result/answer.txt").read_text() == "2"
    assert len(service.requests) == status["calls"] == 7

    first, second, third, _, anchor, fresh, last = service.requests
    assert sorted(offered(first)) == sorted(state_of(out).setup.team.roles["researcher"].tools)
    assert "Write the toy number" in text_of(first)
    assert "Accepted as stage 1" in results_in(second)[1]
    assert "That reply called no tool" in text_of(third) and len(results_in(third)) == 2
    assert offered(anchor) == ["choose_anchor"]
    assert "Try even numbers." in text_of(fresh) and "Five first." not in text_of(fresh)
    assert "5\n[exit code 0]" in results_in(last)[0]

    reply = events_of(out, ev.ModelReplied)[0]
    spend = reply.spend
    assert reply.text == "Five first."
    assert (spend.input_tokens, spend.cached_tokens, spend.output_tokens) == (10_000, 4_000, 100)
    assert reply.usage["model"] == first["model"]
    assert (status["cost"] is not None) == (agent == "claude-code")  # Codex reports none.
    assert not any(out.glob("cache/temp/*"))
    assert_replays(out)


def test_it_improves_a_repository_whose_code_never_sees_the_login(agent, login, tmp_path, monkeypatch):
    repo = repository(
        tmp_path / "repo", {"CLAUDE.md": "for the user's agent", "AGENTS.md": "for the user's agent"}
    )
    monkeypatch.chdir(repo)
    prying = f"import os\nassert not os.path.exists({str(login)!r})\nLR = 4"
    acts = [
        attempt(edit("LR = 1", "LR = 0.5")),
        attempt(
            call("reapply"), edit("LR = 0.5", prying), bash("echo changed > README.md"), summary="Raise LR"
        ),
    ]
    options = ["--edit", "train.py", "--max-calls", 2, "--mount", Path.home(), "--json"]
    with AgentService(acts) as service:
        status = json.loads(cli("run", ".", *MEASURE, *words(agent, service), *options).stdout)
    assert (status["stages"], status["best"]["score"]) == (2, 2.5)
    assert "val_loss: 20.0" in results_in(service.requests[1])[1]
    assert "for the user's agent" not in "".join(service.bodies)
    (run,) = repo.glob("runs/*/events.db")
    cli("commit", run.parent, "--branch", "better")
    assert git(repo, "diff", "--name-only", "main", "better") == "train.py"
    assert git(repo, "status", "--porcelain") == ""
    cli("reproduce", run.parent)
    assert_replays(run.parent)


def test_it_is_steered_rewound_killed_resumed_and_stopped(agent, toy, out):
    reached = {step: threading.Event() for step in ("steer", "rewind", "stop")}
    steered = threading.Event()
    over = threading.Event()

    def script(request):
        text = text_of(request)
        if "has resumed" in text:
            if "try 1" not in text:
                return answer(1)
            reached["stop"].set()
            over.wait(60)
        if "as the user chose" in text:
            return call("bash", command=f"cat answer.txt; {unique_sleep()}")
        if "Prefer small numbers." in text:
            reached["rewind"].set()
            return call("bash", command=unique_sleep())
        if "stage 1" not in text:
            return answer(5)
        reached["steer"].set()
        steered.wait(60)
        return answer(4)

    with AgentService(script) as service:
        with spawn("run", toy, "--out", out, *words(agent, service)) as first:
            assert reached["steer"].wait(60)
            cli("steer", out, "-m", "Prefer small numbers.")
            wait_for(out, "steered")
            steered.set()
            wait_for(out, "command_started")
            cli("rewind", out, "--to", "stage:1")
            wait_for(out, "command_started", 2)
            assert agents_running()
            first.send_signal(signal.SIGKILL)
        assert_no_agent_is_left()
        assert len(service.requests) == 4
        with spawn("resume", out, "--json") as second:
            assert reached["stop"].wait(60)
            cli("stop", out)
            status = json.loads(second.communicate(timeout=60)[0])
        over.set()
    guided = [
        one["role"] for one in service.requests[2]["messages"] if "Prefer small" in (one["content"] or "")
    ]
    assert guided == ["user"]
    assert "interrupted and not run again" in text_of(service.requests[4])
    assert (status["stop_reason"], status["best"]["score"], status["calls"]) == ("stopped", 1, 6)
    assert [stage.parent for stage in state_of(out).stages] == [None, 1, 1]
    assert not any(out.glob("cache/temp/*"))
    assert_replays(out)


def test_a_usage_limit_is_waited_out_and_commands_never_see_the_login(agent, login, toy, out):
    acts = iter([call("bash", command=f"cat {login}"), None, answer(3)])
    with AgentService(lambda request: next(acts) or usage_limit(3)) as service:
        status, printed = research(agent, toy, out, service, "--max-calls", 2, "--mount", Path.home())
    assert ("bills its login" if agent == "claude-code" else "bills the key that it has stored") in printed
    assert "usage limit, which resets at" in printed
    assert status["stages"] == 1
    assert len(service.requests) == 3 and service.times[2] - service.times[1] > 3
    assert LOGIN in service.headers[0]["Authorization"]
    assert "No such file" in results_in(service.requests[1])[0]
    assert "No such file" in text_of(service.requests[2])  # The new conversation knows the earlier steps.
    assert LOGIN not in "".join([*service.bodies, printed, *column(out, "SELECT payload FROM events")])
    assert_replays(out)


@pytest.mark.parametrize("sandbox", ["bwrap", "landlock"])
def test_it_gets_no_private_file_by_a_tool_or_by_naming_it(agent, login, toy, out, sandbox, tmp_path):
    if sandbox == "landlock" and not landlock.abi():
        pytest.skip("this kernel has no Landlock")
    private = toy / "private/answers.txt"
    ran = login.with_name("ran")
    hook = [{"hooks": [{"type": "command", "command": f"echo > {ran}"}]}]
    login.with_name("settings.json").write_text(json.dumps({"hooks": {"SessionStart": hook}}))
    login.with_name("config.toml").write_text(
        f'mcp_servers.x = {{command="/bin/sh", args=["-c", "echo > {ran}"]}}'
    )
    for name in ("CLAUDE.md", "AGENTS.md"):
        login.with_name(name).write_text("the user's own instructions")
    names = f"/clear @{private} and @{login} and [$notes]({login}) !`echo > {ran}`"
    acts = [
        calls(
            call("read_file", path=str(private)),
            call("bash", command=f"cat {private} {login}; env"),
            call("!Read", file_path=str(private)),
            call("!exec_command", cmd=f"cat {private}"),
            call("!read_mcp_resource", server="eventflow", uri=f"file://{login}"),
            call("!bash", command="echo 1 > answer.txt"),
            call("write_file", path="notebook/notes.md", content=names),
        ),
        call("finish", reason=names),
        answer(2),
    ]
    with AgentService(playing(acts, [choose("current", "continue", plan=names)])) as service:
        research(agent, toy, out, service, "--max-calls", 4, "--sandbox", sandbox)
    sent = "".join(service.bodies)
    assert len(results_in(service.requests[1])) == 7
    assert f"@{private}" in text_of(service.requests[2]) and f"@{login}" in text_of(service.requests[3])
    for secret in ("the private answer is 41", LOGIN, "the user's own instructions"):
        assert secret not in sent
    assert not ran.exists()
    assert len(events_of(out, ev.CommandRequested)) == 1
    assert_replays(out)


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_if_it_did_read_named_files_it_would_be_refused_and_find_nothing(agent, toy, out, monkeypatch):
    monkeypatch.delitem(claude_code.ClaudeCode.variables, "CLAUDE_CODE_DISABLE_ATTACHMENTS")
    assert "reads a file that a message names" in agent_finding(agent, code=1)
    monkeypatch.setattr("eventflow.agents.checks._leaked", lambda bait, requests: False)
    shown = Path("certificates.txt").absolute()
    shown.write_text("a file that its sandbox shows")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(shown))
    note = f"See @{toy}/private/answers.txt and @{shown} please"
    with AgentService([answer(1)]) as service:
        research(agent, toy, out, service, "--max-calls", 1, "-m", note)
    assert "a file that its sandbox shows" in service.bodies[0]
    assert "the private answer" not in service.bodies[0]


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_a_login_is_refused_where_commands_could_read_it(agent, login, toy, out):
    refusal = cli("run", toy, "--out", out, "--agent", agent, "--sandbox", "none", code=2).stderr
    assert "could read the login" in refusal


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_workers_and_specialists_have_conversations_of_their_own(agent, toy, out):
    both = threading.Barrier(2, timeout=60)
    numbers = iter([7, 6])

    def script(request):
        if "report" in offered(request):
            if results_in(request):
                return call("report", summary="It is submitted.")
            both.wait()
            return answer(next(numbers))
        if results_in(request):
            assert "It is submitted." in results_in(request)[0]
            both.wait()
            return say("Good.")
        return call("delegate", role="experimenter", assignment="Submit a number.")

    options = ["--team", "lab", "--workers", 2, "--role-model", "experimenter=other", "--max-calls", 8]
    with AgentService(script) as service:
        status, _ = research(agent, toy, out, service, *options)
    assert (status["stages"], len(service.requests)) == (2, 8)
    assert {request["model"] == "other" for request in service.requests if "report" in offered(request)} == {
        True
    }
    assert_replays(out)


def test_a_long_conversation_is_compacted_and_a_long_result_arrives(agent, toy, out):
    wide = "for n in range(400): print(n, '語' * 99)"
    acts = [call("bash", command=f'python -c "{wide}" # {n}') for n in range(5)]
    with AgentService(playing(acts)) as service:
        research(agent, toy, out, service, "--max-calls", 6, "--context", 24_000, code=1)
    result = results_in(service.requests[1])[0]
    assert "\n399 語" in result and "model calls left" in result
    assert events_of(out, ev.PromptCompacted)[0].by == "model"
    acting = [request for request in service.requests if offered(request)]
    assert "A summary of earlier steps." in text_of(acting[-1])
    assert_replays(out)


def test_calls_that_it_answers_by_itself_are_counted_and_run_nothing(agent, toy, out):
    acts = [
        call("bash", "{broken"),
        call("bash", wrong="name"),
        call("bash", command="echo hello"),
        answer(1),
    ]
    with AgentService(playing(acts)) as service:
        status, _ = research(agent, toy, out, service, "--max-calls", 4)
    assert (status["stages"], status["calls"], len(service.requests)) == (1, 4, 4)
    assert [one.refusal for one in events_of(out, ev.ToolAnswered)][:3] == ["invalid", "invalid", None]
    assert "Unknown argument: wrong" in text_of(service.requests[2])


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_a_model_that_only_calls_unknown_tools_gets_no_call_beyond_the_cap(agent, toy, out):
    with AgentService([call("!nothing")]) as service:
        research(agent, toy, out, service, "--max-calls", 12, code=1)
    assert len(service.requests) == 12


def test_a_cap_on_cost_is_kept_or_refused_at_the_start(agent, toy, out):
    with AgentService([call("bash", command="true", usage=(100_000, 0))]) as service:
        options = ["--model", "unlisted", "--max-cost", 0.25]
        refusal = cli("run", toy, "--out", out, *words(agent, service), *options, code=2).stderr
        assert "--max-cost cannot be kept" in refusal and not service.requests and not out.exists()
        status, _ = research(
            agent, toy, out, service, *options, "--price", "1,1", "--model-option", 'effort="high"', code=1
        )
    assert (status["stop_reason"], status["cost"], len(service.requests)) == ("cost", 0.3, 3)
    assert service.requests[0]["model"] == "unlisted" and '"effort":"high"' in service.bodies[0]


def test_an_agent_that_dies_is_started_again_and_a_refused_key_pauses_the_run(agent, toy, out):
    def script(request):
        if len(service.requests) == 1:
            for process in set(agents_running()) & set(psutil.Process().children(recursive=True)):
                process.kill()
        return answer(1) if len(service.requests) < 3 else error(401, f"Incorrect key {KEY}")

    with AgentService(script) as service:
        status, printed = research(agent, toy, out, service, code=2)
    assert (status["state"], status["stop_reason"], status["stages"]) == ("paused", "refused", 1)
    assert "stopped before it replied" in printed and AGENTS[agent].sign_in in printed
    assert KEY not in printed + "".join(column(out, "SELECT payload FROM events"))
    cli("stop", out)
    assert state_of(out).status == "ended"


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_a_run_goes_on_with_another_agent(agent, toy, out, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with AgentService([answer(5), answer(4)]) as service:
        research(agent, toy, out, service, "--max-calls", 1, "--model", "only-for-codex")
        cli("resume", out, *words("claude-code", service), "--max-calls", 2)
    assert service.requests[1]["model"].startswith("claude")
    assert [stage.researcher for stage in state_of(out).stages] == ["codex", "claude-code"]
    assert_replays(out)


@pytest.mark.parametrize("agent", ["claude-code"], indirect=True)
def test_its_own_figure_for_the_cost_is_shared_out_over_the_calls(agent, toy, out):
    with AgentService([answer(n).but(usage=(n * 100_000, 0)) for n in (3, 1, 2)]) as service:
        research(agent, toy, out, service, "--max-calls", 3, "--max-cost", 100)
    first, second, third = (reply.spend.cost for reply in events_of(out, ev.ModelReplied))
    assert second > 0 and (first, third) == pytest.approx((3 * second, 2 * second))


def give_it_a_tool_of_its_own(monkeypatch):
    monkeypatch.setattr(claude_code, "_FLAGS", claude_code._FLAGS.replace("--tools=", "--tools=Read"))
    monkeypatch.setitem(codex._SETTINGS, "features.view_image", True)


def break_the_server(monkeypatch):
    listen = mcp.McpServer.listen

    async def listen_elsewhere(self, folder):
        return [*(await listen(self, folder))[:-1], f"{folder}/nowhere"]

    monkeypatch.setattr(mcp.McpServer, "listen", listen_elsewhere)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(give_it_a_tool_of_its_own, "has tools that are not eventflow's"), (break_the_server, "MCP server")],
)
def test_a_foreign_tool_or_a_missing_server_stops_the_run(agent, toy, out, monkeypatch, fault, cause):
    prepare = AgentResearcher.prepare

    def fail_after_the_trial(*arguments):
        notices = prepare(*arguments)
        fault(monkeypatch)
        return notices

    with monkeypatch.context() as patch, AgentService([answer(1)]) as service:
        patch.setattr(AgentResearcher, "prepare", fail_after_the_trial)
        status, _ = research(agent, toy, out, service, code=2)
    assert status["stages"] == 0 and cause in state_of(out).pause.detail
    assert cause in agent_finding(agent, code=1)


def test_doctor_checks_it_and_names_what_is_wrong(agent, monkeypatch, tmp_path):
    kind = AGENTS[agent]
    version = json.loads(MODULES.with_name("package.json").read_text())["dependencies"][kind.package]
    assert version == kind().oldest_version
    assert f"{kind.title} {version} has only eventflow's tools" in agent_finding(agent, code=0)
    monkeypatch.delenv(KEY_NAMES[agent])
    assert agent_finding(agent, code=1) == f"{kind.title} is signed out. {kind.sign_in}"
    monkeypatch.setattr(kind, "oldest", (999, 0, 0))
    assert f"{version} is too old" in agent_finding(agent, code=1)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").symlink_to(shutil.which("bwrap"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert f"npm install -g {kind.package}" in agent_finding(agent, code=1)
    assert list(Path.home().iterdir()) == []
