"""OpenAI's Chat Completions API, which most services speak."""

import re
from collections.abc import Collection
from typing import Any

from eventflow.models.values import (
    NO_REASON,
    OUTPUT_ITEMS,
    Json,
    Turn,
    is_object,
    without,
)

PATH = "/chat/completions"
# These fields arrive in pieces. Any other string, such as a role, an id or a signature, is merely repeated.
_PIECEWISE = re.compile(r"content|arguments|refusal|text|summary|thinking|reasoning(_content|_text)?")


def headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


def cap_name(usual: str, quirks: Collection[str]) -> str:
    if "swap:cap" not in quirks:
        return usual
    return "max_completion_tokens" if usual == "max_tokens" else "max_tokens"


def build(parameters: Json, history: list[Json], tools: list[Json], *, streamed: bool) -> Json:
    body: Json = {"stream_options": {"include_usage": True}} if streamed else {}
    body |= parameters
    body["messages"] = [without(m, (OUTPUT_ITEMS,)) if OUTPUT_ITEMS in m else m for m in history]
    body["tools"] = tools or None
    return body


def assemble(turn: Turn) -> None:
    """The merged deltas are already in the stored form."""


def read_event(turn: Turn, event: Json) -> None:
    turn.usage = event.get("usage") or turn.usage
    turn.note_tier(event)
    turn.begun |= event.get("choices") is not None
    choice = (event.get("choices") or [{}])[0]
    turn.error = (
        event.get("error") or choice.get("error") or (event if event.get("object") == "error" else None)
    )
    if choice.get("index"):
        return
    if choice.get("delta") is not None:
        delta = dict(choice["delta"])
        for piece in delta.pop("tool_calls", None) or ():
            _merge(_call_for(turn.message.setdefault("tool_calls", []), piece), piece)
        _merge(turn.message, delta)
    elif choice.get("message") is not None:
        turn.message = dict(choice["message"])
        turn.reason = NO_REASON
    if choice.get("finish_reason"):
        turn.reason = str(choice["finish_reason"])
    if choice.get("native_finish_reason") == "MALFORMED_FUNCTION_CALL":
        turn.reason = choice["native_finish_reason"]  # OpenRouter's own reason for this is only "error".


def _call_for(calls: list[Json], piece: Json) -> Json:
    """The call that a streamed piece belongs to. Services leave out or repeat both indexes and ids."""
    index = piece.get("index")
    function = piece.get("function") or {}
    call = next((call for call in reversed(calls) if index is None or call.get("index") == index), None)
    if call is not None:
        new_id = piece.get("id") and call.get("id") and piece["id"] != call["id"]
        follows = function.get("arguments") and function.get("name")
        if not (new_id or (follows and is_object(call.get("function", {}).get("arguments")))):
            return call
    calls.append({})
    return calls[-1]


def _merge(whole: Json, piece: Json) -> None:
    for key, new in piece.items():
        old = whole.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            _merge(old, new)
        elif new and (isinstance(new, list) or isinstance(old, list)):
            whole[key] = parts = _parts(old)
            for part in _parts(new):
                if parts and _continues(parts[-1], part):
                    _merge(parts[-1], part)
                else:
                    parts.append(part)
        elif isinstance(old, str) and isinstance(new, str) and _PIECEWISE.fullmatch(key):
            whole[key] = old + new
        elif old is None or (new and not old):
            whole[key] = new


def _parts(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [{"type": "text", "text": value}] if value else []


def _continues(last: Any, part: Any) -> bool:
    """Whether a streamed list item is more of the one before it. A signature or a blob closes an item."""
    if not (isinstance(last, dict) and isinstance(part, dict)) or last.get("signature") or last.get("data"):
        return False
    textual = any(_PIECEWISE.fullmatch(key) for key in last)
    return textual and all(last.get(key) == part.get(key) for key in ("type", "index"))
