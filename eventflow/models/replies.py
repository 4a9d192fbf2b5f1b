"""From the body of a reply, streamed or not and in any wire format, to one assistant message."""

import json
import re

from eventflow.models.requests import short_id
from eventflow.models.values import (
    FAILED,
    NO_REASON,
    OUTPUT_ITEMS,
    WITHHELD_CALLS,
    ParsedReply,
    well_formed,
)
from eventflow.models.wires import WIRES

_DATA = re.compile(r"^data: ?([^\r\n]*)", re.MULTILINE)


def read(body: str, api: str, taken_ids: set[str]) -> ParsedReply:
    """Parse a body. A malformed one gets no finish reason.

    Whether it is a stream is told from the body itself, as some servers ignore the request's `stream`.
    """
    parsed = ParsedReply()
    streamed = not body.lstrip().startswith(("{", "["))
    try:
        events = [data.strip() for data in _DATA.findall(body)] if streamed else [body]
        for data in events:
            if data not in ("", "[DONE]") and not parsed.error:
                event = json.loads(data)
                WIRES[api].read_event(parsed, event[0] if isinstance(event, list) else event)
        ended = "[DONE]" in events or not streamed
        if ended and parsed.begun and not parsed.reason:
            parsed.reason = NO_REASON
        WIRES[api].assemble(parsed)
        if not parsed.error and parsed.reason in FAILED:
            parsed.error = {"message": f"generation ended with {parsed.reason}"}
        parsed.message = well_formed(parsed.message)
        _normalize(parsed, taken_ids)
        parsed.reason = well_formed(parsed.reason)
        parsed.declined = well_formed(parsed.declined)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        parsed.reason = None
    parsed.usage = well_formed(parsed.usage) if isinstance(parsed.usage, dict) else {}
    return parsed


def _normalize(parsed: ParsedReply, taken_ids: set[str]) -> None:
    """Give the message its role, and each of its calls a type, a name and a unique id."""
    message = parsed.message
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
    text = parsed.text
    if calls:
        # The calls of an unfinished reply are kept for the log, but neither run nor sent back.
        message["tool_calls" if parsed.finish == "done" else WITHHELD_CALLS] = calls
    if parsed.finish != "done" or not (calls or text):
        message.pop(OUTPUT_ITEMS, None)  # Reasoning cannot be replayed without the item that it led to.
