"""What is checked before an agent takes a turn. None of it calls a model."""

import asyncio
import json
import re
import threading
import uuid
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from eventflow.agents.failures import UnfitError, require_our_tools
from eventflow.agents.interface import Account, Agent, AgentReply, Brief
from eventflow.agents.program import Program
from eventflow.agents.session import Session
from eventflow.compute.interface import Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.units import headline
from eventflow.models.values import Failure, Json

TRIAL_TOKENS = 10_000
_TRIAL_TIMEOUT_S = 60


def installed(agent: Agent, sandbox: Sandbox, scratch: Path) -> tuple[Program, str]:
    """The agent's program, and its version."""
    path = agent.find()
    install = f"npm install -g {agent.package}"
    if path is None:
        raise EventflowError(f"{agent.title} is not on the PATH. Install it, as with: {install}")
    program = Program(agent, path, sandbox, scratch)
    exit_code, printed = program.run("--version")
    version = re.search(r"\d+\.\d+\.\d+", printed)
    if exit_code != 0 or version is None:
        raise EventflowError(
            f"{path} does not run in the sandbox: {headline(printed, 300).rstrip('.')}. If it is a wrapper "
            f"script, put the folder of the real program first on the PATH. Or install it anew: {install}"
        )
    if tuple(map(int, version[0].split("."))) < agent.oldest:
        raise EventflowError(
            f"{agent.title} {version[0]} is too old: eventflow needs {agent.oldest_version} or later. "
            f"Update it, as with: {install}@latest"
        )
    agent.learn(program.run)
    return program, version[0]


def signed_in(program: Program, base_url: str | None) -> Account:
    agent = program.agent
    account = agent.account(base_url, partial(program.run, with_login=True))
    if account is None:
        raise EventflowError(f"{agent.title} is signed out. {agent.sign_in}")
    return account


def try_out(program: Program, brief: Brief) -> AgentReply:
    """Let the agent talk to a stand-in for its service, and inspect what it sends.

    A new version may add a tool, or a way to read a file, that none of our settings turns off. Only the
    request shows that. The reply counts TRIAL_TOKENS of input, and so tells the model and its price.
    """
    agent = program.agent
    bait = uuid.uuid4().hex
    with _StandIn(agent) as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        try:
            outcome = asyncio.run(_one_reply(program, service.server_port, brief, bait))
            for request in service.requests:
                require_our_tools(agent, agent.offered_tools(request), brief.tool_names)
        except UnfitError as error:
            raise EventflowError(str(error)) from None
        finally:
            service.shutdown()
    remedy = f"The version that is known to work: {agent.known_install}"
    if isinstance(outcome, Failure):
        raise EventflowError(f"A trial with no model failed. {outcome.message} {remedy}")
    if _leaked(bait, service.requests):
        raise EventflowError(f"{agent.title} reads a file that a message names, which is not safe. {remedy}")
    return outcome


def _leaked(bait: str, requests: list[Json]) -> bool:
    return bait in json.dumps(requests)


async def _one_reply(program: Program, port: int, brief: Brief, bait: str) -> AgentReply | Failure:
    account = program.agent.trial_account(f"http://127.0.0.1:{port}/v1")
    account.variables.update(NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    session = Session(program, account, brief, "Say one word on @bait.txt please.", files={"bait.txt": bait})
    try:
        return await session.next_outcome(_TRIAL_TIMEOUT_S)
    finally:
        session.stop()
        await session.ended


class _StandIn(ThreadingHTTPServer):
    def __init__(self, agent: Agent) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.agent = agent
        self.requests: list[Json] = []


class _Handler(BaseHTTPRequestHandler):
    server: _StandIn

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in self.server.agent.trial_answer(request, TRIAL_TOKENS):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass
