"""What eventflow has to know of a coding agent: how to start it, and how to read what it prints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from eventflow.models.values import Failure, Finish, Json, RawCall, TokenUsage

# Runs the confined agent with these arguments, and returns its exit code and its output.
Run = Callable[..., tuple[int | None, str]]


@dataclass(frozen=True, kw_only=True)
class Account:
    """Whom the agent calls, and who pays."""

    label: str  # Such as "the key in ANTHROPIC_API_KEY".
    is_login: bool = False  # Whether a plan pays, and not a key.
    stored: bool = False  # The agent reads it from its own files.
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    base_url: str | None = None


@dataclass(frozen=True, kw_only=True)
class Brief:
    """All that is fixed for one conversation."""

    system: str
    tools: list[Json]  # Chat Completions definitions.
    model: str | None  # None leaves the choice to the agent.
    effort: str | None

    @property
    def tool_names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.tools]


@dataclass(frozen=True, kw_only=True)
class AgentReply:
    """One reply of the agent's model. The calls of our tools have our names for them."""

    model: str
    text: str
    calls: list[RawCall]
    finish: Finish
    tokens: TokenUsage  # With a cost only if the agent reports one.
    usage: Json


class Invocation(NamedTuple):
    arguments: list[str]
    variables: dict[str, str]


class Dialogue(Protocol):
    """One running agent's own protocol, on its standard input and output."""

    def say(self, text: str) -> None:
        """Send a user's message."""

    def allow_next_call(self) -> None:
        """The latest reply's calls are answered, and the model may be called again."""
        return

    def hear(self, event: Json) -> list[AgentReply | Failure]:
        """Take in one line of its output, and return whatever that completes."""


class Agent(Protocol):
    name: str  # The value of --agent.
    title: str
    package: str  # On npm.
    oldest: tuple[int, ...]  # The oldest version that is known to work.
    sign_in: str  # What to do when it is signed out.
    call_id_key: str  # The key in an MCP call's `_meta` that holds the model's id of the call.
    harmless_tools: tuple[str, ...] = ()  # Its own tools that cannot be turned off, and only ask our server.
    variables: dict[str, str] = {}  # What its environment always holds.
    login_variables: tuple[str, ...] = ()  # The user's variables that may hold a login.

    @property
    def oldest_version(self) -> str:
        return ".".join(map(str, self.oldest))

    @property
    def known_install(self) -> str:
        return f"npm install -g {self.package}@{self.oldest_version}"

    def find(self) -> Path | None:
        """The installed program."""

    def login_paths(self) -> list[Path]:
        """Where it keeps its login. eventflow only hides these from commands, and shows them to the agent."""

    def link_login(self, home: Path) -> dict[str, str]:
        """Let an agent with this home folder find its login. Returns the variables that it needs."""

    def account(self, base_url: str | None, run_with_login: Run) -> Account | None:
        """None if it is signed out."""

    def learn(self, run: Run) -> None:
        """Ask the program for whatever `invocation` needs of it."""
        return

    def invocation(self, brief: Brief, account: Account, home: Path, shim: list[str]) -> Invocation:
        """Write its settings into `home`. `shim` is the command of our MCP server."""

    def dialogue(self, brief: Brief, send: Callable[[Json], None]) -> Dialogue: ...

    def trial_account(self, url: str) -> Account:
        """A made-up key for the service at `url`."""

    def trial_answer(self, request: Json, input_tokens: int) -> list[Json]:
        """The events of a streamed reply that says one word."""

    def offered_tools(self, request: Json) -> list[str]:
        """The tools in a request to its service, by the names that its replies use."""
