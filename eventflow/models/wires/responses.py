"""OpenAI's Responses API, used with no state kept by the service."""

from collections.abc import Collection

from eventflow.models.values import (
    FAILED,
    OUTPUT_ITEMS,
    Json,
    Turn,
    text_in,
    without,
)

PATH = "/responses"


def headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


def cap_name(usual: str, quirks: Collection[str]) -> str:
    return "max_output_tokens"


def build(parameters: Json, history: list[Json], tools: list[Json], *, streamed: bool) -> Json:
    body: Json = {"store": False, "include": ["reasoning.encrypted_content"], **parameters}
    if effort := body.pop("reasoning_effort", None):
        body.setdefault("reasoning", {"effort": effort})
    body["input"] = [item for message in history for item in _items(message)]
    # Responses is strict unless told otherwise, and would then make every optional argument required.
    body["tools"] = [{"type": "function", "strict": False, **tool["function"]} for tool in tools] or None
    return body


def _items(message: Json) -> list[Json]:
    """One chat message as input items of the Responses API."""
    if message["role"] == "tool":
        return [
            {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        ]
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]
    output = message.get(OUTPUT_ITEMS)
    if not output:
        text = text_in(message.get("content"))
        said = {"type": "message", "role": message["role"], "content": text}
        return [said, *calls] if text or not calls else calls
    # The chat form of each call holds its mended id and arguments.
    mended = iter(calls)
    items = [{**item, **next(mended)} if item["type"] == "function_call" else item for item in output]
    kept = [item for item in items if item["type"] != "reasoning" or item.get("encrypted_content")]
    # An item's id ties it to the reasoning before it, so the ids go when that does.
    return (
        kept
        if len(kept) == len(items)
        else [i if i["type"] == "reasoning" else without(i, ("id",)) for i in kept]
    )


def read_event(turn: Turn, event: Json) -> None:
    kind = event.get("type")
    response = event.get("response") or event
    turn.usage = response.get("usage") or turn.usage
    turn.note_tier(response)
    turn.error = response.get("error") or (event if kind == "error" else None)
    turn.begun |= kind == "response.output_item.added" or bool(response.get("output") or turn.usage)
    items = turn.message.setdefault(OUTPUT_ITEMS, [])
    if kind == "response.output_item.done":
        turn.begun = True
        items.append(event["item"])
    if response.get("status") not in ("completed", "incomplete", *FAILED):
        return
    turn.reason = response["status"]
    if turn.reason == "incomplete":
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        turn.reason = "content_filter" if filtered else "length"
    if not items:  # Only the item events are sure to hold whole blobs.
        items.extend(response.get("output") or [])


def assemble(turn: Turn) -> None:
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
