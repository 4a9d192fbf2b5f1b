"""What a step through a coding agent costs beyond the agent's own time. `make test` installs the agents."""

import json
import os
import statistics
import subprocess
import sys
import threading
from pathlib import Path

from bench.measuring import Figure, Researcher, Table, eventflow, research
from eventflow.agents import checks
from eventflow.agents.interface import Brief
from eventflow.agents.researcher import AGENTS
from eventflow.compute.interface import Sandbox
from eventflow.researchers.model.team import load_team
from eventflow.researchers.model.tools import definitions
from tests.agents.isolation import PROGRAMS, run_isolated
from tests.agents.service import AgentService
from tests.harness import toy_task

ROUNDS = 5
STEPS = 40
WARM_UP = 10
KEYS = {"ANTHROPIC_API_KEY": "sk-made-up", "CODEX_API_KEY": "sk-made-up"}
# An MCP server that answers every call at once. Its argument is the list of tools.
INSTANT_SERVER = """\
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "instant", "version": "1"}},
    "tools/list": {"tools": json.loads(sys.argv[1])},
    "tools/call": {"content": [{"type": "text", "text": "1\\n[exit code 0]"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Not offered."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""


def _step_s(script):
    return statistics.median(script.times[WARM_UP : WARM_UP + STEPS])


def _built_in(task, run):
    research(task, run, script := Researcher(), "--max-calls", WARM_UP + STEPS + 1)
    return _step_s(script)


def _through_eventflow(agent, task, run):
    with AgentService(script := Researcher()) as service:
        options = ["--agent", agent.name, "--base-url", service.url, "--max-calls", WARM_UP + STEPS + 1]
        eventflow("run", task, "--out", run, "--json", *options)
    return _step_s(script)


def _alone(program, home):
    """The same program and settings, with no controller, sandbox or command."""
    agent, team = program.agent, load_team("solo")
    brief = Brief(system="Go on.", tools=definitions(team.roles[team.lead].tools), model=None, effort=None)
    tools = [
        {"name": tool["name"], "description": tool["description"], "inputSchema": tool["parameters"]}
        for tool in (definition["function"] for definition in brief.tools)
    ]
    home.mkdir()
    (home / "server.py").write_text(INSTANT_SERVER)
    server = [sys.executable, "-I", "-S", str(home / "server.py"), json.dumps(tools)]
    with AgentService(script := Researcher()) as service:
        arguments, variables = agent.invocation(brief, agent.trial_account(service.url), home, server)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        env = {"HOME": str(home), "PATH": str(home), **variables}
        with subprocess.Popen([program.path, *arguments], cwd=home, env=env, text=True, **pipes) as process:

            def send(line):
                if line.get("type") != "control_request":  # Holding it and asking its cost count as ours.
                    print(json.dumps(line), file=process.stdin, flush=True)

            deadline = threading.Timer(120, process.kill)
            deadline.start()
            dialogue = agent.dialogue(brief, send)
            dialogue.say("Go on.")
            for line in process.stdout:
                dialogue.hear(json.loads(line))
                if len(script.times) >= WARM_UP + STEPS:
                    break
            deadline.cancel()
            process.kill()
    assert len(script.times) >= WARM_UP + STEPS
    return _step_s(script)


def _table(base):
    os.environ.update(KEYS)
    table, task = Table(), toy_task(base / "toy")
    for name, kind in AGENTS.items():
        program, _ = checks.installed(kind(), Sandbox(mode="bwrap", python=sys.executable), base)
        built_in, whole, alone = [], [], []
        for n in range(ROUNDS):
            built_in.append(_built_in(task, base / f"{name}-built-in-{n}"))
            whole.append(_through_eventflow(program.agent, task, base / f"{name}-whole-{n}"))
            alone.append(_alone(program, base / f"{name}-alone-{n}"))
        beyond = Figure([ours - own for ours, own in zip(whole, alone, strict=True)])
        table.add(f"a step through `--agent {name}`", Figure(whole), Figure(alone, name="the agent alone"))
        table.add(
            "of that, beyond the agent's own time", beyond, Figure(built_in, name="built-in"), at_most=2
        )
    return table


def measure(base, options):
    if not all(program.exists() for program in PROGRAMS.values()):
        table = Table()
        table.add("a step through `--agent`", "", "the agents")
        return str(table)
    root = Path(__file__).parents[1]
    code = "import sys, pathlib, bench.agents; print(bench.agents._table(pathlib.Path(sys.argv[1])))"
    done = run_isolated(sys.executable, "-c", code, base, cwd=root, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().strip()
