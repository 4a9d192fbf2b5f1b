"""OpenAI's Responses API, used with no state kept by the service."""

from eventflow.models.values import (
    FAILED,
    OUTPUT_ITEMS,
    Json,
    ParsedReply,
    Progress,
    output_items,
    text_in,
    without,
)
from eventflow.models.wires import openai_family

PATH = "/responses"
REQUIRED: tuple[str, ...] = ("model", "input", "tools")
CAP_NAMES: tuple[str, ...] = ("max_output_tokens",)

headers = openai_family.headers
read_usage = openai_family.read_usage


def progress(line: bytes) -> Progress | None:
    # A new output item may be hidden reasoning, of which nothing is sent until it is over.
    if b'"response.output_item.added"' in line:
        return "thinking"
    return openai_family.progress(line)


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
    output = output_items(message, ("message", "function_call"))
    if not output:
        text = text_in(message.get("content"))
        said = {"type": "message", "role": message["role"], "content": text}
        return [said, *calls] if text or not calls else calls
    # The chat form of each call holds its corrected id and arguments.
    corrected = iter(calls)
    items = [{**item, **next(corrected)} if item["type"] == "function_call" else item for item in output]
    kept = [item for item in items if item["type"] != "reasoning" or item.get("encrypted_content")]
    if len(kept) == len(items):
        return kept
    # An item's id refers to the reasoning before it, so the ids are dropped when any reasoning is.
    return [item if item["type"] == "reasoning" else without(item, ("id",)) for item in kept]


def read_event(parsed: ParsedReply, event: Json) -> None:
    kind = event.get("type")
    response = event.get("response") or event
    parsed.usage = response.get("usage") or parsed.usage
    parsed.note_tier(response)
    parsed.error = response.get("error") or (event if kind == "error" else None)
    parsed.begun |= kind == "response.output_item.added" or bool(response.get("output") or parsed.usage)
    items = parsed.message.setdefault(OUTPUT_ITEMS, [])
    if kind == "response.output_item.done":
        parsed.begun = True
        items.append(event["item"])
    if response.get("status") not in ("completed", "incomplete", *FAILED):
        return
    parsed.reason = response["status"]
    if parsed.reason == "incomplete":
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        parsed.reason = "content_filter" if filtered else "length"
    if not items:  # Only the item events are sure to hold whole blobs.
        items.extend(response.get("output") or [])


def assemble(parsed: ParsedReply) -> None:
    items = parsed.message.get(OUTPUT_ITEMS, [])
    parsed.message = {
        "content": "\n".join(text_in(i["content"]) for i in items if i["type"] == "message") or None,
        "tool_calls": [
            {"id": i.get("call_id"), "function": {"name": i.get("name"), "arguments": i.get("arguments")}}
            for i in items
            if i["type"] == "function_call"
        ],
        OUTPUT_ITEMS: items,
    }
