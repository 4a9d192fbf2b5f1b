"""Claude Code, in print mode with streamed JSON."""

import itertools
import json
import os
import re
import shutil
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from eventflow.agents import failures
from eventflow.agents.interface import Account, Agent, AgentReply, Brief, Dialogue, Invocation, Run
from eventflow.agents.mcp import LONGEST_CALL_S, SERVER
from eventflow.models.values import Failure, Json, RawCall, finish_of
from eventflow.models.wires.messages import read_usage

_PREFIX = f"mcp__{SERVER}__"
_FLAGS = (
    "--print --input-format=stream-json --output-format=stream-json --verbose --include-partial-messages "
    f"--tools= --allowedTools={_PREFIX}* --permission-mode=dontAsk --strict-mcp-config "
    "--setting-sources= --disable-slash-commands --no-session-persistence"
)
_KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
_LOGIN_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"


class ClaudeCode(Agent):
    name = "claude-code"
    title = "Claude Code"
    package = "@anthropic-ai/claude-code"
    oldest = (2, 1, 358)
    sign_in = "Sign in with `claude auth login`, or set ANTHROPIC_API_KEY."
    call_id_key = "claudecode/toolUseId"
    login_variables = (_LOGIN_TOKEN,)
    variables = {
        "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Otherwise @PATH in a message sends that file to the model.
        "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",  # Replies are read from the stream.
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": str(LONGEST_CALL_S * 1000),
        "CLAUDE_CODE_MAX_RETRIES": "2",
        "DISABLE_AUTO_COMPACT": "1",
        "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
        "ENABLE_PROMPT_CACHING_1H": "1",  # Five minutes would not outlast a training run.
        "ENABLE_TOOL_SEARCH": "false",
    }

    def find(self) -> Path | None:
        found = shutil.which("claude")
        return Path(found).resolve() if found else None

    def login_paths(self) -> list[Path]:
        if folder := os.environ.get("CLAUDE_CONFIG_DIR"):
            return [Path(folder).absolute()]
        return [Path.home() / ".claude", Path.home() / ".claude.json"]

    def link_login(self, home: Path) -> dict[str, str]:
        if folder := os.environ.get("CLAUDE_CONFIG_DIR"):
            return {"CLAUDE_CONFIG_DIR": os.path.realpath(folder)}
        for path in filter(Path.exists, self.login_paths()):
            (home / path.name).symlink_to(path.resolve())
        return {}

    def account(self, base_url: str | None, run_with_login: Run) -> Account | None:
        base_url = base_url or os.environ.get("ANTHROPIC_BASE_URL")
        for name in (*_KEYS, _LOGIN_TOKEN):
            if value := os.environ.get(name):
                is_login = name == _LOGIN_TOKEN
                label = f"the {'login' if is_login else 'key'} in {name}"
                return Account(label=label, is_login=is_login, variables={name: value}, base_url=base_url)
        status: Json = {}
        with suppress(ValueError):
            status = json.loads(run_with_login("auth", "status")[1])
        if not status.get("loggedIn"):
            return None
        is_key = bool(status.get("apiKeySource"))
        label = "the key that it has stored" if is_key else "its login"
        return Account(label=label, is_login=not is_key, stored=True, base_url=base_url)

    def invocation(self, brief: Brief, account: Account, home: Path, shim: list[str]) -> Invocation:
        server = {"command": shim[0], "args": shim[1:], "alwaysLoad": True, "timeout": LONGEST_CALL_S * 1000}
        (home / "mcp.json").write_text(json.dumps({"mcpServers": {SERVER: server}}), encoding="utf-8")
        (home / "system.md").write_text(brief.system, encoding="utf-8")
        arguments = [
            *_FLAGS.split(),
            f"--mcp-config={home}/mcp.json",
            f"--system-prompt-file={home}/system.md",
        ]
        if brief.model:
            arguments.append(f"--model={brief.model}")
        if brief.effort:
            arguments.append(f"--effort={brief.effort}")
        variables = self.variables | account.variables
        if account.base_url:
            variables["ANTHROPIC_BASE_URL"] = account.base_url.rstrip("/").removesuffix("/v1")
        return Invocation(arguments, variables)

    def dialogue(self, brief: Brief, send: Callable[[Json], None]) -> Dialogue:
        return _Stream(self, brief, send)

    def trial_account(self, url: str) -> Account:
        return Account(label="a trial", variables={"ANTHROPIC_API_KEY": "trial"}, base_url=url)

    def trial_answer(self, request: Json, input_tokens: int) -> list[Json]:
        usage = {"input_tokens": input_tokens, "output_tokens": 0}
        message = {
            "id": "trial",
            "role": "assistant",
            "model": request["model"],
            "content": [],
            "usage": usage,
        }
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Ready."}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]

    def offered_tools(self, request: Json) -> list[str]:
        return [_our_name(tool["name"]) for tool in request.get("tools", ())]


def _our_name(name: str) -> str:
    """A name without our prefix is never one of our tools, even if it is `bash`."""
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else f"claude.{name}"


class _Stream(Dialogue):
    def __init__(self, agent: Agent, brief: Brief, send: Callable[[Json], None]) -> None:
        self._agent = agent
        self._tools = brief.tool_names
        self._send = send
        self._message: Json = {}  # The reply that is being streamed.
        self._limit: Json = {}  # The latest word on the plan's limits.
        self._outcomes: deque[AgentReply | Failure] = deque()  # The first is a reply that awaits its cost.
        self._cost_so_far = 0.0
        self._ids = itertools.count()
        self._held_hook: str | None = None
        self._may_call = False
        # It answers a malformed call by itself. This hook holds it between any reply's calls and the next.
        hook = {"hookCallbackIds": ["hold"], "timeout": LONGEST_CALL_S}
        self._ask("initialize", hooks={"PostToolBatch": [hook]})

    def say(self, text: str) -> None:
        if text.startswith("/"):  # It would be taken as a command.
            text = f"Note: {text}"
        self._send({"type": "user", "message": {"role": "user", "content": text}})

    def allow_next_call(self) -> None:
        self._may_call = True
        self._release_hook()

    def hear(self, event: Json) -> list[AgentReply | Failure]:
        done: list[AgentReply | Failure] = []
        match event.get("type"):
            case "system" if event.get("subtype") == "init":
                failures.require_our_tools(self._agent, list(map(_our_name, event["tools"])), self._tools)
            case "stream_event":
                self._follow(event["event"])
            case "assistant" if event["message"]["id"] == self._message.get("id"):
                self._message["content"] += event["message"]["content"]
            case "rate_limit_event":
                self._limit = event["rate_limit_info"]
            case "result" if event.get("is_error"):
                self._outcomes.append(self._failure(event))
            case "control_request" if event["request"]["subtype"] == "hook_callback":
                self._held_hook = event["request_id"]
                self._release_hook()
            case "control_response" if event["response"]["request_id"].startswith("get_session_cost"):
                reply = self._outcomes.popleft()
                assert isinstance(reply, AgentReply)
                done.append(self._with_cost(reply, event["response"].get("response") or {}))
        while self._outcomes and isinstance(self._outcomes[0], Failure):
            done.append(self._outcomes.popleft())
        return done

    def _ask(self, subtype: str, **details: object) -> None:
        request = {"subtype": subtype, **details}
        self._send(
            {"type": "control_request", "request_id": f"{subtype}-{next(self._ids)}", "request": request}
        )

    def _release_hook(self) -> None:
        if self._held_hook and self._may_call:
            response = {"subtype": "success", "request_id": self._held_hook, "response": {}}
            self._send({"type": "control_response", "response": response})
            self._held_hook = None
            self._may_call = False

    def _follow(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self._message = {**event["message"], "content": []}
            case "message_delta":
                self._message["stop_reason"] = event["delta"].get("stop_reason")
                counts = {key: value for key, value in event.get("usage", {}).items() if value is not None}
                self._message["usage"] = self._message.get("usage", {}) | counts
            case "message_stop" if self._message.get("stop_reason"):
                self._outcomes.append(_reply(self._message))
                # It reports the cost unasked only when its model stops calling tools, which may be never.
                self._ask("get_session_cost")
                self._message = {}

    def _with_cost(self, reply: AgentReply, report: Json) -> AgentReply:
        """The report's first line has the cost of the conversation so far, or a guess at it."""
        first_line = report.get("text", "").partition("\n")[0]
        amount = re.search(r"\$(\d+\.\d+)", first_line)
        if amount is None or "unknown" in first_line:
            return reply
        cost = max(float(amount[1]) - self._cost_so_far, 0.0)
        self._cost_so_far += cost
        return replace(reply, tokens=msgspec.structs.replace(reply.tokens, cost=round(cost, 9)))

    def _failure(self, result: Json) -> Failure:
        status = result.get("api_error_status")
        words = result.get("result") or " ".join(result.get("errors", ())) or result["subtype"]
        if status == 429 and self._limit.get("status") == "rejected":
            return failures.usage_limit(self._agent, self._limit.get("resetsAt"))
        kind = failures.kind_of(status)
        if re.search("prompt is too long", words, re.IGNORECASE):
            kind = "overflow"
        elif re.search("credit balance", words, re.IGNORECASE):
            kind = "quota"
        elif "/login" in words and status is None:  # The login has gone, and so no request was made.
            kind = "refused"
            status = 401
        return failures.service_failure(self._agent, kind, status, words)


def _reply(message: Json) -> AgentReply:
    blocks = message["content"]
    usage = message["usage"]
    return AgentReply(
        model=message["model"],
        text="\n".join(block["text"] for block in blocks if block["type"] == "text"),
        calls=[_call(block) for block in blocks if block["type"] == "tool_use"],
        finish=finish_of(message["stop_reason"]),
        tokens=read_usage(usage),
        usage=usage,
    )


def _call(block: Json) -> RawCall:
    unparsed = block["input"].get("__unparsedToolInput")
    arguments = unparsed["raw"] if unparsed else json.dumps(block["input"], ensure_ascii=False)
    return RawCall(block["id"], _our_name(block["name"]), arguments)
