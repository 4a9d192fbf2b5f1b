"""An agent's failures, in the terms that the core decides on."""

import time

from eventflow.agents.interface import Agent
from eventflow.core.units import headline
from eventflow.core.values import FailureKind
from eventflow.models.values import Failure

_UNKNOWN_RESET_S = 900
_OVERDUE_RESET_S = 60  # The limit outlasts the time that was given for its reset.
_MARGIN_S = 2


class UnfitError(Exception):
    """The agent has a tool that is not ours, or lacks ours. Asking it again cannot help."""


def require_our_tools(agent: Agent, offered: list[str], ours: list[str]) -> None:
    if foreign := [name for name in offered if name not in (*ours, *agent.harmless_tools)]:
        raise foreign_tools(agent, foreign)
    if missing := [name for name in ours if name not in offered]:
        raise UnfitError(
            f"{agent.title} did not connect to eventflow's MCP server, and so lacks {', '.join(missing)}. "
            "An administrator's settings for it may forbid MCP servers."
        )


def foreign_tools(agent: Agent, names: list[str]) -> UnfitError:
    return UnfitError(
        f"{agent.title} has tools that are not eventflow's, and that would work outside its log: "
        f"{', '.join(names[:10])}. Take them out of any administrator's settings, or use the version that "
        f"is known to work: {agent.known_install}"
    )


def usage_limit(agent: Agent, resets_at_s: float | None) -> Failure:
    message = f"{agent.title} has reached its plan's usage limit"
    if resets_at_s is None:
        wait_s: float = _UNKNOWN_RESET_S
        message += ", and does not say until when."
    else:
        left_s = resets_at_s - time.time()
        wait_s = left_s + _MARGIN_S if left_s > 0 else _OVERDUE_RESET_S
        message += time.strftime(", which resets at %H:%M %Z on %Y-%m-%d.", time.localtime(resets_at_s))
    return Failure(kind="usage_limit", message=message, retry_after_ms=round(wait_s * 1000), answered=True)


def kind_of(status: int | None) -> FailureKind:
    """By the HTTP status, which is None if the service was not reached."""
    if status == 402:
        return "quota"
    if status == 413:
        return "overflow"
    if status is None or status in (408, 409, 429) or not 400 <= status < 500:
        return "transient"
    return "refused"


def service_failure(agent: Agent, kind: FailureKind, status: int | None, words: str) -> Failure:
    message = f"{agent.title} says: {headline(words, 500).rstrip('.')}."
    if status == 401:
        message += f" {agent.sign_in}"
    return Failure(kind=kind, message=message, answered=status is not None)
