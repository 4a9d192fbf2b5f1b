"""From the body of a reply, streamed or not and in either API, to one assistant message."""

import json
import re

from eventflow.models.requests import short_id
from eventflow.models.values import (
    FAILED,
    NO_REASON,
    OUTPUT_ITEMS,
    WITHHELD_CALLS,
    Turn,
    well_formed,
)
from eventflow.models.wires import WIRES

_DATA = re.compile(r"^data: ?([^\r\n]*)", re.MULTILINE)


def read(body: str, api: str, taken_ids: set[str]) -> Turn:
    """The one place where the shape of a reply is checked. The body's form decides, not the request's."""
    turn = Turn()
    streamed = not body.lstrip().startswith(("{", "["))
    try:
        events = [data.strip() for data in _DATA.findall(body)] if streamed else [body]
        for data in events:
            if data not in ("", "[DONE]") and not turn.error:
                event = json.loads(data)
                WIRES[api].read_event(turn, event[0] if isinstance(event, list) else event)
        ended = "[DONE]" in events or not streamed
        if ended and turn.begun and not turn.reason:
            turn.reason = NO_REASON
        WIRES[api].assemble(turn)
        if not turn.error and turn.reason in FAILED:
            turn.error = {"message": f"generation ended with {turn.reason}"}
        turn.message = well_formed(turn.message)
        _mend(turn, taken_ids)
        turn.reason = well_formed(turn.reason)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        turn.reason = None
    turn.usage = well_formed(turn.usage) if isinstance(turn.usage, dict) else {}
    return turn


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
