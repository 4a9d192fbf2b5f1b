"""From the body of a reply, streamed or not and in either API, to one assistant message."""

import json
import re
from typing import Any

import msgspec

from eventflow.agent.model.requests import short_id
from eventflow.agent.model.values import (
    OUTPUT_ITEMS,
    WITHHELD_CALLS,
    Finish,
    Json,
    is_object,
    text_in,
    well_formed,
)

_DATA = re.compile(r"^data: ?([^\r\n]*)", re.MULTILINE)
# These fields arrive in pieces. Any other string, such as a role, an id or a signature, is merely repeated.
_PIECEWISE = re.compile(r"content|arguments|refusal|text|summary|thinking|reasoning(_content|_text)?")
_FINISHES: dict[str, Finish] = {
    "length": "cut",
    "max_tokens": "cut",
    "max_output_tokens": "cut",
    "model_length": "cut",
    "content_filter": "filtered",
    "refusal": "filtered",
}
_FAILED = ("error", "failed", "cancelled", "insufficient_system_resource")
_NO_REASON = "none"


class Turn(msgspec.Struct):
    """What a body holds. It is a reply only if it has a `reason` for ending and no `error`."""

    message: Json = {}
    reason: str | None = None
    usage: Json = {}
    error: Any = None
    tier: str | None = None  # The service tier that served the call.
    begun: bool = False  # The body has the shape of a reply, so the service may well bill the call.

    @property
    def finish(self) -> Finish:
        # Gemini adds a detail, as in "content_filter: RECITATION".
        return _FINISHES.get((self.reason or "").partition(":")[0], "done")

    @property
    def text(self) -> str:
        return text_in(self.message["content"]) or text_in(self.message.get("refusal"))

    @property
    def empty(self) -> bool:
        """Whether it has neither text nor calls, though the output cap was not reached."""
        has_calls = "tool_calls" in self.message or WITHHELD_CALLS in self.message
        return not (has_calls or self.text.strip() or self.finish == "cut")


def read(body: str, api: str, taken_ids: set[str]) -> Turn:
    """The one place where the shape of a reply is checked. The body's form decides, not the request's."""
    turn = Turn()
    streamed = not body.lstrip().startswith(("{", "["))
    try:
        events = [data.strip() for data in _DATA.findall(body)] if streamed else [body]
        for data in events:
            if data not in ("", "[DONE]") and not turn.error:
                event = json.loads(data)
                (_chat if api == "chat" else _responses)(turn, event[0] if isinstance(event, list) else event)
        ended = "[DONE]" in events or not streamed
        if ended and turn.begun and not turn.reason:
            turn.reason = _NO_REASON
        if api == "responses":
            _assemble(turn)
        if not turn.error and turn.reason in _FAILED:
            turn.error = {"message": f"generation ended with {turn.reason}"}
        turn.message = well_formed(turn.message)
        _mend(turn, taken_ids)
        turn.reason = well_formed(turn.reason)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        turn.reason = None
    turn.usage = well_formed(turn.usage) if isinstance(turn.usage, dict) else {}
    return turn


def _chat(turn: Turn, event: Json) -> None:
    turn.usage = event.get("usage") or turn.usage
    _note_tier(turn, event)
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
        turn.message, turn.reason = dict(choice["message"]), _NO_REASON
    if choice.get("finish_reason"):
        turn.reason = str(choice["finish_reason"])
    if choice.get("native_finish_reason") == "MALFORMED_FUNCTION_CALL":
        turn.reason = choice["native_finish_reason"]  # OpenRouter's own reason for this is only "error".


def _note_tier(turn: Turn, source: Json) -> None:
    tier = source.get("service_tier")
    if isinstance(tier, str) and tier != "auto":
        turn.tier = tier


def _call_for(calls: list[Json], piece: Json) -> Json:
    """The call that a streamed piece belongs to. Services leave out or repeat both indexes and ids."""
    index, function = piece.get("index"), piece.get("function") or {}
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


def _responses(turn: Turn, event: Json) -> None:
    kind = event.get("type")
    response = event.get("response") or event
    turn.usage = response.get("usage") or turn.usage
    _note_tier(turn, response)
    turn.error = response.get("error") or (event if kind == "error" else None)
    turn.begun |= kind == "response.output_item.added" or bool(response.get("output") or turn.usage)
    items = turn.message.setdefault(OUTPUT_ITEMS, [])
    if kind == "response.output_item.done":
        turn.begun = True
        items.append(event["item"])
    if response.get("status") not in ("completed", "incomplete", *_FAILED):
        return
    turn.reason = response["status"]
    if turn.reason == "incomplete":
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        turn.reason = "content_filter" if filtered else "length"
    if not items:  # Only the item events are sure to hold whole blobs.
        items.extend(response.get("output") or [])


def _assemble(turn: Turn) -> None:
    items = turn.message.get(OUTPUT_ITEMS, [])
    turn.message = {
        "content": "\n".join(text_in(i["content"]) for i in items if i["type"] == "message") or None,
        "tool_calls": [
            {"id": i.get("call_id"), "function": {"name": i.get("name"), "arguments": i.get("arguments")}}
            for i in items
            if i["type"] == "function_call"
        ],
        OUTPUT_ITEMS: items,
    }


def _mend(turn: Turn, taken_ids: set[str]) -> None:
    message = turn.message
    message["role"] = "assistant"
    calls = message.pop("tool_calls", None) or []
    for call in calls:
        call.pop("index", None)
        call["type"] = "function"
        call["function"]["name"] = str(call["function"].get("name") or "")
        while not isinstance(call.get("id"), str) or not call["id"].strip() or call["id"] in taken_ids:
            call["id"] = short_id(f"{call.get('id')} {len(taken_ids)}")
        taken_ids.add(call["id"])
    if not isinstance(message.get("content"), str | list):
        message["content"] = None
    text = turn.text
    if calls:
        # The calls of an unfinished reply are kept for the log, but neither run nor sent back.
        message["tool_calls" if turn.finish == "done" else WITHHELD_CALLS] = calls
    if turn.finish != "done" or not (calls or text):
        message.pop(OUTPUT_ITEMS, None)  # Reasoning cannot be replayed without the item that it led to.
