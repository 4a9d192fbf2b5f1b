"""How eventflow talks to `members.py` in the sandbox. A reply is read as data, as a model's code wrote it."""

from collections.abc import Iterable
from typing import Any

from eventflow.core.errors import EventflowError
from eventflow.core.units import clip

VIEW = "view"
REQUESTS = "requests"
REPLIES = "replies"
COMMAND = f"python -P data/runtime/members.py data {VIEW} {REQUESTS} {REPLIES}"
GARBLED = "its code has garbled the reply"


def submissions_in(reply: Any, members: Iterable[str]) -> dict[str, str]:
    try:
        if "problem" in reply:
            raise EventflowError(clip(str(reply["problem"]), 600))
        return {name: str(reply["submissions"][name]) for name in members}
    except (TypeError, KeyError):
        raise EventflowError(GARBLED) from None
