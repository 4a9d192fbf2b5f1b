"""Anthropic's Messages API.

A reply that thinks keeps its content blocks, in order, as the stored message's output items. Thinking is
signed, and is accepted back only unchanged and in its place.
"""

import itertools
import re

from eventflow.models.values import (
    OUTPUT_ITEMS,
    Json,
    ParsedReply,
    Progress,
    TokenUsage,
    encode,
    number_in,
    output_items,
    read_arguments,
    text_in,
    without,
)

PATH = "/messages"
REQUIRED: tuple[str, ...] = ("model", "messages", "system", "tools")
CAP_NAMES: tuple[str, ...] = ("max_tokens",)

_DEFAULT_CAP = 32_000  # The API demands a cap. It includes the thinking.
_MARKED_TURNS = 3  # With the system prompt's, that is the limit of four cache breakpoints.
_THINKING = ("thinking", "redacted_thinking")
_BLOCKS = (*_THINKING, "text", "tool_use")
_TEXT_DELTA = re.compile(rb'data:.*"type": ?"text_delta"')
_BLOCK_EVENT = re.compile(rb'data:.*"type": ?"content_block_')


def headers(key: str) -> dict[str, str]:
    return {"x-api-key": key, "anthropic-version": "2023-06-01"}


def progress(line: bytes) -> Progress | None:
    # Only text flows steadily. Thinking may be hidden, and a tool's argument is held back until it is whole.
    if _TEXT_DELTA.match(line):
        return "writing"
    return "thinking" if _BLOCK_EVENT.match(line) else None


# Requests


def build(parameters: Json, history: list[Json], tools: list[Json], *, streamed: bool) -> Json:
    body = without(parameters, ("cache_control", "reasoning_effort"))
    body["max_tokens"] = parameters.get("max_tokens") or _DEFAULT_CAP
    if effort := parameters.get("reasoning_effort"):
        body.setdefault("output_config", {"effort": effort})
    system = [block for m in history if m["role"] == "system" for block in _text_blocks(m["content"])]
    turns = _turns([message for message in history if message["role"] != "system"])
    if cache_control := parameters.get("cache_control"):
        for block in _breakpoints(system, turns):
            block["cache_control"] = cache_control
    body["system"] = system or None
    body["messages"] = turns
    body["tools"] = [_tool(tool["function"]) for tool in tools] or None
    return body


def _breakpoints(system: list[Json], turns: list[Json]) -> list[Json]:
    """The blocks up to which the prompt is cached.

    The system prompt's entry outlives a compaction or a rewind. The last turn's is for the next call to read.
    The two user turns before it include the end of the previous prompt, which the service would not find
    by itself from more than 20 blocks away.
    """
    if len(turns) == 1:
        # A summary or an anchor question is asked only once, and caching it would double its price.
        return system[-1:]
    ends = [turn["content"][-1] for turn in turns if turn["role"] == "user"]
    return system[-1:] + ends[-_MARKED_TURNS:]


def _tool(function: Json) -> Json:
    return {**without(function, ("parameters",)), "input_schema": function["parameters"]}


def _turns(history: list[Json]) -> list[Json]:
    """The results of a reply's calls make one user turn."""
    turns = []
    for from_model, group in itertools.groupby(history, lambda message: message["role"] == "assistant"):
        convert = _assistant_blocks if from_model else _user_blocks
        blocks = [block for message in group for block in convert(message)]
        turns.append({"role": "assistant" if from_model else "user", "content": blocks})
    return turns


def _text_blocks(content: object) -> list[Json]:
    """The API refuses a blank text block."""
    text = text_in(content)
    return [{"type": "text", "text": text}] if text.strip() else []


def _user_blocks(message: Json) -> list[Json]:
    if message["role"] == "tool":
        return [
            {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        ]
    return _text_blocks(message["content"]) or _text_blocks("(no text)")


def _assistant_blocks(message: Json) -> list[Json]:
    calls = [
        {
            "type": "tool_use",
            "id": call["id"],
            "name": call["function"]["name"],
            "input": read_arguments(call["function"]["arguments"]),
        }
        for call in message.get("tool_calls", ())
    ]
    stored = output_items(message, _THINKING)
    if not stored:
        return _text_blocks(message.get("content")) + calls
    remaining = iter(calls)
    return [{**block, **next(remaining)} if block["type"] == "tool_use" else block for block in stored]


# Replies


def read_event(parsed: ParsedReply, event: Json) -> None:
    blocks = parsed.message.setdefault(OUTPUT_ITEMS, [])
    match event.get("type"):
        case "message":
            parsed.begun = True
            blocks.extend(event["content"])
            parsed.usage = event.get("usage") or {}
            _read_stop(parsed, event)
        case "message_start":
            parsed.begun = True
            # Its count of output tokens is a placeholder, which must not stand if the stream breaks.
            parsed.usage = without(event["message"].get("usage") or {}, ("output_tokens",))
        case "content_block_start":
            blocks.append(dict(event["content_block"]))
        case "content_block_delta":
            _extend(blocks[event["index"]], event["delta"])
        case "message_delta":
            totals = event.get("usage") or {}
            parsed.usage |= {name: value for name, value in totals.items() if value is not None}
            _read_stop(parsed, event["delta"])
        case _:
            parsed.error = event.get("error")


def _extend(block: Json, delta: Json) -> None:
    for key in ("text", "thinking", "signature", "partial_json"):
        if key in delta:
            block[key] = block.get(key, "") + delta[key]


def _read_stop(parsed: ParsedReply, source: Json) -> None:
    if reason := source.get("stop_reason"):
        parsed.reason = str(reason)
    if reason == "refusal":
        details = source.get("stop_details") or {}
        said = [str(details[key]) for key in ("category", "explanation") if details.get(key)]
        parsed.declined = ": ".join(said) or "no reason given"


def assemble(parsed: ParsedReply) -> None:
    blocks = [block for block in parsed.message.get(OUTPUT_ITEMS, []) if _can_go_back(block)]
    parsed.message = {
        "content": "\n".join(block["text"] for block in blocks if block["type"] == "text") or None,
        "tool_calls": [_call(block) for block in blocks if block["type"] == "tool_use"],
    }
    if any(block["type"] in _THINKING for block in blocks):
        # A call's block only marks its place, as the chat form has its corrected id and its arguments.
        in_the_call = ("id", "name", "input", "partial_json")
        parsed.message[OUTPUT_ITEMS] = [without(block, in_the_call) for block in blocks]


def _can_go_back(block: Json) -> bool:
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] in _BLOCKS


def _call(block: Json) -> Json:
    arguments = block.get("partial_json") or encode(block.get("input", {})).decode()
    return {"id": block.get("id"), "function": {"name": block.get("name"), "arguments": arguments}}


def read_usage(usage: Json) -> TokenUsage:
    """Here `input_tokens` leaves out what was read from the cache or written to it."""
    uncached = int(number_in(usage, "input_tokens") or 0)
    read = int(number_in(usage, "cache_read_input_tokens") or 0)
    written = int(number_in(usage, "cache_creation_input_tokens") or 0)
    # A write of unstated lifetime counts as the dearer kind.
    brief = min(written, int(number_in(usage.get("cache_creation"), "ephemeral_5m_input_tokens") or 0))
    output_tokens = number_in(usage, "output_tokens")
    return TokenUsage(
        input_tokens=uncached + read + written,
        output_tokens=None if output_tokens is None else int(output_tokens),
        cached_tokens=read,
        cache_write_tokens=written,
        cache_write_5m_tokens=brief,
        cache_write_1h_tokens=written - brief,
        cost=number_in(usage, "cost"),
    )
