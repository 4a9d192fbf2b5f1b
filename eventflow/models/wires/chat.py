"""OpenAI's Chat Completions API, which most services speak."""

import re
from typing import Any

from eventflow.models.values import NO_REASON, OUTPUT_ITEMS, Json, ParsedReply, is_object, without
from eventflow.models.wires import openai_family

PATH = "/chat/completions"
REQUIRED: tuple[str, ...] = ("model", "messages", "tools")
CAP_NAMES: tuple[str, ...] = ("max_tokens", "max_completion_tokens")
# These fields arrive in pieces. Any other string, such as a role, an id or a signature, is merely repeated.
_PIECEWISE = re.compile(r"content|arguments|refusal|text|summary|thinking|reasoning(_content|_text)?")

headers = openai_family.headers
progress = openai_family.progress
read_usage = openai_family.read_usage


def build(parameters: Json, history: list[Json], tools: list[Json], *, streamed: bool) -> Json:
    body: Json = {"stream_options": {"include_usage": True}} if streamed else {}
    body |= parameters
    body["messages"] = [without(m, (OUTPUT_ITEMS,)) if OUTPUT_ITEMS in m else m for m in history]
    body["tools"] = tools or None
    return body


def assemble(parsed: ParsedReply) -> None:
    """The merged deltas are already in the stored form."""


def read_event(parsed: ParsedReply, event: Json) -> None:
    parsed.usage = event.get("usage") or parsed.usage
    parsed.note_tier(event)
    parsed.begun |= event.get("choices") is not None
    choice = (event.get("choices") or [{}])[0]
    parsed.error = event.get("error") or choice.get("error") or None
    if not parsed.error and event.get("object") == "error":
        parsed.error = event
    if choice.get("index"):
        return
    if choice.get("delta") is not None:
        delta = dict(choice["delta"])
        for piece in delta.pop("tool_calls", None) or ():
            _merge(_call_for(parsed.message.setdefault("tool_calls", []), piece), piece)
        _merge(parsed.message, delta)
    elif choice.get("message") is not None:
        parsed.message = dict(choice["message"])
        parsed.reason = NO_REASON
    if choice.get("finish_reason"):
        parsed.reason = str(choice["finish_reason"])
    if choice.get("native_finish_reason") == "MALFORMED_FUNCTION_CALL":
        parsed.reason = choice["native_finish_reason"]  # OpenRouter's own reason for this is only "error".


def _call_for(calls: list[Json], piece: Json) -> Json:
    """The call that a streamed piece belongs to. Services leave out or repeat both indexes and ids."""
    index = piece.get("index")
    call = next((call for call in reversed(calls) if index is None or call.get("index") == index), None)
    if call is not None and not _starts_new_call(call, piece):
        return call
    calls.append({})
    return calls[-1]


def _starts_new_call(last: Json, piece: Json) -> bool:
    """Whether a piece has another id, or brings a name and arguments after the last call's are complete."""
    if piece.get("id") and last.get("id") and piece["id"] != last["id"]:
        return True
    function = piece.get("function") or {}
    if not (function.get("arguments") and function.get("name")):
        return False
    return is_object(last.get("function", {}).get("arguments"))


def _merge(whole: Json, piece: Json) -> None:
    for key, new in piece.items():
        old = whole.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            _merge(old, new)
        elif new and (isinstance(new, list) or isinstance(old, list)):
            parts = _parts(old)
            whole[key] = parts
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
    if isinstance(value, list):
        return value
    return [{"type": "text", "text": value}] if value else []


def _continues(last: Any, part: Any) -> bool:
    """Whether a streamed list item is more of the one before it. A signature or a blob closes an item."""
    if not (isinstance(last, dict) and isinstance(part, dict)) or last.get("signature") or last.get("data"):
        return False
    textual = any(_PIECEWISE.fullmatch(key) for key in last)
    return textual and all(last.get(key) == part.get(key) for key in ("type", "index"))
