"""Codex, through its app server. Unlike `codex exec`, that reports each reply of the model as it comes."""

import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from eventflow import __version__
from eventflow.agents import failures
from eventflow.agents.interface import Account, Agent, AgentReply, Brief, Dialogue, Invocation, Run
from eventflow.agents.mcp import LONGEST_CALL_S, SERVER
from eventflow.core.errors import EventflowError
from eventflow.core.units import headline
from eventflow.core.values import FailureKind
from eventflow.models.values import Failure, Json, RawCall, TokenUsage

_NAMESPACE = f"mcp__{SERVER}"
_KEY = "CODEX_API_KEY"
_FEATURES_OFF = (
    "apps", "browser_use", "computer_use", "goals", "hooks", "image_generation", "model_catalog_in_context",
    "model_catalog_lookup", "plugins", "shell_snapshot", "shell_tool", "sleep_tool", "tool_suggest",
    "unbounded_connection_retries", "unified_exec", "view_image",
)  # fmt: skip
_SETTINGS: Json = {
    "agents.enabled": False,
    "analytics.enabled": False,
    "approval_policy": "never",
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "project_doc_max_bytes": 0,
    "sandbox_mode": "read-only",
    "skills.bundled.enabled": False,
    "skills.include_instructions": False,
    "tool_output_token_limit": 16_000,
    "tools.experimental_request_user_input.enabled": False,
    "web_search": "disabled",
    **{f"features.{name}": False for name in _FEATURES_OFF},
}
# The catalogue gives each model tools that no setting turns off. One of them, apply_patch, can read files.
_NO_TOOLS: Json = {
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "multi_agent_version": None,
    "supports_search_tool": False,
    "tool_mode": None,
}
_OWN_ACTIONS = ("commandExecution", "fileChange", "webSearch", "imageView", "collabAgentToolCall")
_KINDS: dict[str, FailureKind] = {
    "apiKeySpendLimitExceeded": "quota",
    "badRequest": "refused",
    "bioPolicy": "filtered",
    "contextWindowExceeded": "overflow",
    "cyberPolicy": "filtered",
    "modelNotFound": "refused",
    "organizationSpendLimitExceeded": "quota",
    "projectSpendLimitExceeded": "quota",
    "unauthorized": "refused",
    "usageLimitExceeded": "quota",
}


class Codex(Agent):
    name = "codex"
    title = "Codex"
    package = "@openai/codex"
    oldest = (0, 177, 3)
    sign_in = f"Sign in with `codex login`, or set {_KEY}."
    call_id_key = "callId"
    harmless_tools = (
        "codex.list_mcp_resources",
        "codex.list_mcp_resource_templates",
        "codex.read_mcp_resource",
    )

    def __init__(self) -> None:
        self._catalogue: Json = {}

    def find(self) -> Path | None:
        """What npm puts on the PATH is a script for Node.js, which only starts the program."""
        found = shutil.which("codex")
        if found is None:
            return None
        path = Path(found).resolve()
        if path.suffix != ".js":
            return path
        package = path.parents[1]
        builds = f"codex-linux-*/vendor/{os.uname().machine}-*/bin/codex"
        programs = [*package.glob(f"node_modules/@openai/{builds}"), *package.parent.glob(builds)]
        return programs[0] if programs else path

    def login_paths(self) -> list[Path]:
        return [Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()]

    def link_login(self, home: Path) -> dict[str, str]:
        """Only the login is linked, so the user's settings, MCP servers and AGENTS.md are not found."""
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/auth.json").symlink_to(self.login_paths()[0].resolve() / "auth.json")
        return {}

    def account(self, base_url: str | None, run_with_login: Run) -> Account | None:
        """As in Codex itself, a login comes before OPENAI_API_KEY, which may be set for other programs."""
        if not os.environ.get(_KEY):
            exit_code, status = run_with_login("login", "status")
            if exit_code == 0:
                is_key = "API key" in status
                label = "the key that it has stored" if is_key else "its login"
                return Account(label=label, is_login=not is_key, stored=True, base_url=base_url)
        for name in (_KEY, "OPENAI_API_KEY"):
            if key := os.environ.get(name):
                base_url = base_url or os.environ.get("OPENAI_BASE_URL")
                return Account(label=f"the key in {name}", variables={_KEY: key}, base_url=base_url)
        return None

    def learn(self, run: Run) -> None:
        _, printed = run("debug", "models", "--bundled")
        try:
            catalogue = json.loads(printed)
            self._catalogue = catalogue | {"models": [model | _NO_TOOLS for model in catalogue["models"]]}
        except (ValueError, LookupError, TypeError):
            raise EventflowError(
                f"Codex does not list its models ({headline(printed, 200)}), so their own tools cannot be "
                f"turned off. Use the version that is known to work: {self.known_install}"
            ) from None

    def invocation(self, brief: Brief, account: Account, home: Path, shim: list[str]) -> Invocation:
        (home / "models.json").write_text(json.dumps(self._catalogue), encoding="utf-8")
        (home / "system.md").write_text(brief.system, encoding="utf-8")
        server = {
            "command": shim[0],
            "args": shim[1:],
            "required": True,
            "tool_timeout_sec": LONGEST_CALL_S,
            "default_tools_approval_mode": "approve",
        }
        settings = {
            **_SETTINGS,
            **{f"mcp_servers.{SERVER}.{key}": value for key, value in server.items()},
            **_provider(account),
            "model": brief.model,
            "model_catalog_json": f"{home}/models.json",
            "model_instructions_file": f"{home}/system.md",
            "model_reasoning_effort": brief.effort,
        }
        # JSON writes these values as TOML does.
        lines = [
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in settings.items()
            if value is not None
        ]
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text("".join(lines), encoding="utf-8")
        return Invocation(["app-server", "--strict-config"], self.variables | account.variables)

    def dialogue(self, brief: Brief, send: Callable[[Json], None]) -> Dialogue:
        return _AppServer(self, brief, send)

    def trial_account(self, url: str) -> Account:
        return Account(label="a trial", variables={_KEY: "trial"}, base_url=url)

    def trial_answer(self, request: Json, input_tokens: int) -> list[Json]:
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Ready."}],
        }
        usage = {"input_tokens": input_tokens, "output_tokens": 0, "total_tokens": input_tokens}
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "trial", "usage": usage}},
        ]

    def offered_tools(self, request: Json) -> list[str]:
        """Newer models get their tools as an item of the input."""
        lists = [item for item in request["input"] if item.get("type") == "additional_tools"]
        return [name for one in (request, *lists) for name in _names(one.get("tools") or [])]


def _provider(account: Account) -> Json:
    """Codex's own provider takes only what it has stored, and only to OpenAI."""
    if account.stored and not account.base_url:
        return {}
    provider = {
        "name": SERVER,
        "base_url": account.base_url or "https://api.openai.com/v1",
        "wire_api": "responses",
        "env_key": None if account.stored else _KEY,
        "requires_openai_auth": account.stored,
        "request_max_retries": 2,
        "stream_max_retries": 0,
    }
    return {"model_provider": SERVER} | {
        f"model_providers.{SERVER}.{key}": one for key, one in provider.items()
    }


def _names(tools: list[Json], namespace: str | None = None) -> list[str]:
    names = []
    for tool in tools:
        if tool["type"] == "namespace":
            names += _names(tool["tools"], tool["name"])
        else:
            names.append(_our_name(tool.get("name") or tool["type"], namespace))
    return names


def _our_name(name: str, namespace: str | None) -> str:
    """A name outside our namespace is never one of our tools, even if it is `bash`."""
    return name if namespace == _NAMESPACE else f"codex.{name}"


class _AppServer(Dialogue):
    """Each request has its method's name as its id, as no two of a kind are ever open."""

    def __init__(self, agent: Agent, brief: Brief, send: Callable[[Json], None]) -> None:
        self._agent = agent
        self._tools = brief.tool_names
        self._send = send
        self._thread = ""
        self._model = ""
        self._idle = False
        self._unsaid: str | None = None
        self._texts: list[str] = []
        self._calls: list[RawCall] = []
        self._limits: Json = {}
        client = {"name": "eventflow", "version": __version__}
        self._request("initialize", clientInfo=client, capabilities={"experimentalApi": True})

    def say(self, text: str) -> None:
        self._unsaid = text
        self._start_turn()

    def hear(self, event: Json) -> list[AgentReply | Failure]:
        if "method" not in event:
            self._take_response(event)
            return []
        if "id" in event:  # It asks for an approval or the like, and no one is there to give it.
            self._send({"id": event["id"], "error": {"code": -32601, "message": "Not offered."}})
            return []
        details = event.get("params") or {}
        match event["method"]:
            case "rawResponseItem/completed":
                self._take_item(details["item"])
            case "rawResponse/completed":
                return [self._reply(details.get("usage") or {})]
            case "item/started" if details["item"]["type"] in _OWN_ACTIONS:
                raise failures.foreign_tools(self._agent, [details["item"]["type"]])
            case "account/rateLimits/updated":
                self._limits = details["rateLimits"]
            case "turn/completed" if error := details["turn"].get("error"):
                return [self._failure(error)]
            case "turn/completed":
                self._idle = True
                self._start_turn()
        return []

    def _request(self, method: str, **params: object) -> None:
        self._send({"id": method, "method": method, "params": params})

    def _take_response(self, response: Json) -> None:
        if error := response.get("error"):
            raise failures.UnfitError(f"Codex refused {response['id']}: {headline(error['message'], 500)}")
        if response["id"] == "initialize":
            self._send({"method": "initialized"})
            self._request("thread/start", ephemeral=True, experimentalRawEvents=True)
        elif response["id"] == "thread/start":
            self._thread = response["result"]["thread"]["id"]
            self._model = response["result"]["model"]
            self._idle = True
            self._start_turn()

    def _start_turn(self) -> None:
        if self._idle and self._unsaid is not None:
            self._request("turn/start", threadId=self._thread, input=[{"type": "text", "text": self._unsaid}])
            self._idle = False
            self._unsaid = None

    def _take_item(self, item: Json) -> None:
        match item["type"]:
            case "additional_tools":
                # A later list may hold only what was added, so ours need not be in it.
                failures.require_our_tools(self._agent, _names(item["tools"]) + self._tools, self._tools)
            case "message" if item["role"] == "assistant":
                self._texts += [part.get("text", "") for part in item["content"]]
            case "function_call" | "custom_tool_call":
                name = _our_name(item["name"], item.get("namespace"))
                self._calls.append(RawCall(item["call_id"], name, item.get("arguments", "{}")))

    def _reply(self, usage: Json) -> AgentReply:
        tokens = TokenUsage(
            input_tokens=usage.get("inputTokens", 0),
            cached_tokens=usage.get("cachedInputTokens", 0),
            cache_write_tokens=usage.get("cacheWriteInputTokens", 0),
            output_tokens=usage.get("outputTokens"),
        )
        reply = AgentReply(
            model=self._model,
            text="\n".join(self._texts),
            calls=self._calls,
            finish="done",
            tokens=tokens,
            usage=usage,
        )
        self._texts = []
        self._calls = []
        return reply

    def _failure(self, error: Json) -> Failure:
        words = error["message"]
        code = error.get("codexErrorInfo")
        if code == "usageLimitExceeded" and "usage limit" in words:
            windows = [self._limits.get(name) or {} for name in ("primary", "secondary")]
            resets = [one.get("resetsAt") for one in windows if one.get("usedPercent", 0) >= 100]
            return failures.usage_limit(self._agent, max(filter(None, resets), default=None))
        status = _status(code, words)
        kind = _KINDS.get(code) if isinstance(code, str) else None
        return failures.service_failure(self._agent, kind or failures.kind_of(status), status, words)


def _status(code: Json | str | None, words: str) -> int | None:
    """The HTTP status of a failure, which is in its details or else in its words."""
    if isinstance(code, dict):
        status: int | None = next(iter(code.values())).get("httpStatusCode")
        return status
    named = re.search(r"status:? (\d{3})", words)
    if named:
        return int(named[1])
    return {"unauthorized": 401, "internalServerError": 500, "serverOverloaded": 503}.get(code or "")
