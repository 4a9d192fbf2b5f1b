"""A scripted Messages API on loopback. It refuses what Anthropic documents as invalid, and keeps a cache.

Requests and replies are checked against the `anthropic` package's types. A token is four characters.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator

import pydantic
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.message_create_params import (
    MessageCreateParamsNonStreaming,
    MessageCreateParamsStreaming,
)

from tests.endpoint import Raw, Scripted, named_sse, raw

KEY = "sk-ant-made-up-4fT9xQ2mZ7bL1cV8"
LOOKBACK_BLOCKS = 20
SHORTEST_CACHED_TOKENS = 1024
LIFETIMES_S = {"5m": 300, "1h": 3600}
STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."

_STREAMED = pydantic.TypeAdapter(MessageCreateParamsStreaming)
_WHOLE = pydantic.TypeAdapter(MessageCreateParamsNonStreaming)
_EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


def api_error(status, kind, message, headers=None, **more):
    return raw({"type": "error", "error": {"type": kind, "message": message, **more}}, status, headers)


def blocks_of(request, *kinds):
    return [block for turn in request["messages"] for block in turn["content"] if block["type"] in kinds]


def message_of(content, stop_reason, usage, **more):
    head = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": "scripted"}
    message = {**head, "content": content, "stop_reason": stop_reason, "usage": usage, **more}
    Message.model_validate(message, extra="forbid")
    return message


def events_of(message):
    """The stream that delivers a message."""
    opening = {"content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    events = [{"type": "message_start", "message": {**message, "stop_details": None, **opening}}]
    for index, block in enumerate(message["content"]):
        start, deltas = _in_pieces(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": message["stop_reason"], "stop_details": message.get("stop_details")}
    totals = {"input_tokens": None, "output_tokens": message["usage"]["output_tokens"]}
    events += [{"type": "message_delta", "delta": delta, "usage": totals}, {"type": "message_stop"}]
    for event in events:
        _EVENT.validate_python(event, extra="forbid")
    return events


def _in_pieces(block):
    def deltas(kind, key, text):
        return [{"type": kind, key: piece} for piece in (text[:5], text[5:])]

    match block["type"]:
        case "text":
            return {**block, "text": ""}, deltas("text_delta", "text", block["text"])
        case "thinking":
            signed = {"type": "signature_delta", "signature": block["signature"]}
            start = {**block, "thinking": "", "signature": ""}
            return start, [*deltas("thinking_delta", "thinking", block["thinking"]), signed]
        case "tool_use":
            arguments = json.dumps(block["input"]) if block["input"] else ""
            return {**block, "input": {}}, deltas("input_json_delta", "partial_json", arguments)
    return block, []


def _type_fault(request):
    def consume(value):
        """Pydantic checks an iterable only as it is read."""
        if isinstance(value, dict | Iterator):
            for inner in value.values() if isinstance(value, dict) else value:
                consume(inner)

    try:
        consume((_STREAMED if request.get("stream") else _WHOLE).validate_python(request, extra="forbid"))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return None


def _history_fault(request):
    turns = request["messages"]
    if [turn["role"] for turn in turns] != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
        return "messages: roles must alternate between user and assistant, and end with the user"
    waiting = []
    for turn in turns:
        blocks = turn["content"]
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            return "messages: text content blocks must contain non-whitespace text"
        answered = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
        if sorted(answered) != sorted(waiting) or any("text" in block for block in blocks[: len(waiting)]):
            return "messages: each `tool_use` needs one `tool_result` block immediately after"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
    ids = [block["id"] for block in blocks_of(request, "tool_use")]
    if len(set(ids)) < len(ids):
        return "messages: `tool_use` ids must be unique"
    if not all(re.fullmatch(r"[\w-]+", one) for one in ids):
        return "messages.1.content.0.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
    if sum("cache_control" in block for block in _prompt(request)) > 4:
        return "A maximum of 4 blocks with cache_control may be provided."
    return None


def _prompt(request):
    """The blocks in the order that the model reads them."""
    said = [block for turn in request["messages"] for block in turn["content"]]
    return [*request.get("tools", ()), *request.get("system", ()), *said]


def _text(block):
    return json.dumps({key: value for key, value in block.items() if key != "cache_control"}, sort_keys=True)


def _digest(*texts):
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def _prefixes(blocks):
    """A digest of all that comes before each block, and then of the whole."""
    return list(itertools.accumulate(map(_text, blocks), _digest, initial=""))


class MessagesService(Scripted):
    """Every reply starts with a signed thinking block.

    With `binds`, a signature also covers all that came before its block, as with Claude's newer models.
    Tests move `clock_s` to let the cache expire.
    """

    def __init__(self, script, *, binds=True, **settings):
        super().__init__(script, **settings)
        self.binds = binds
        self.clock_s = 0
        self.thoughts = []  # The thinking blocks that it has written.
        self.usages = []
        self._expiries = {}

    def answer(self, path, headers, body):
        request = json.loads(body)
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
        if path != "/v1/messages":
            return api_error(404, "not_found_error", "Not Found")
        if headers["x-api-key"] != KEY or headers["anthropic-version"] != "2023-06-01":
            return api_error(401, "authentication_error", f"invalid x-api-key {headers['x-api-key']}")
        if fault := _type_fault(request) or _history_fault(request) or self._signature_fault(request):
            self.refusals.append(fault)
            return api_error(400, "invalid_request_error", fault)
        answer = self._play(request)
        if isinstance(answer, Raw):
            return answer
        with self._lock:
            message = self._message(answer, request)
        if not request.get("stream"):
            return raw(message)
        start, *rest = events_of(message)
        return named_sse([start, {"type": "ping"}, *rest])

    def _signature(self, prefix, thinking):
        return _digest(prefix if self.binds else "", thinking)

    def _signature_fault(self, request):
        blocks = _prompt(request)
        for block, prefix in zip(blocks, _prefixes(blocks), strict=False):
            if "thinking" in block and block["signature"] != self._signature(prefix, block["thinking"]):
                return STALE
        return None

    def _message(self, answer, request):
        thinking = f"Thought {len(self.thoughts) + 1}: ≥ one\nidea. "
        signature = self._signature(_prefixes(_prompt(request))[-1], thinking)
        self.thoughts.append({"type": "thinking", "thinking": thinking, "signature": signature})
        content = [self.thoughts[-1]]
        if answer.text:
            content.append({"type": "text", "text": answer.text})
        for name, arguments in answer.calls:
            use = {"type": "tool_use", "id": f"toolu_{next(self._ids)}", "name": name, "input": arguments}
            content.append({**use, "caller": {"type": "direct"}})
        self.usages.append({**self._read_prompt(request), "output_tokens": len(json.dumps(content)) // 4})
        reason = answer.finish or ("tool_use" if answer.calls else "end_turn")
        return message_of(content, reason, self.usages[-1], **answer.fields)

    def _read_prompt(self, request):
        """Entries are written only at breakpoints, and looked for only a short way before one."""
        blocks = _prompt(request)
        prefixes = _prefixes(blocks)
        tokens = list(itertools.accumulate((len(_text(block)) // 4 for block in blocks), initial=0))
        marks = {
            end: block["cache_control"].get("ttl", "5m")
            for end, block in enumerate(blocks, 1)
            if "cache_control" in block and tokens[end] >= SHORTEST_CACHED_TOKENS
        }
        searched = {end for mark in marks for end in range(max(mark - LOOKBACK_BLOCKS, 0) + 1, mark + 1)}
        hit = max((end for end in searched if self._expiries.get(prefixes[end], 0) > self.clock_s), default=0)
        written = dict.fromkeys(LIFETIMES_S, 0)
        cached = hit
        for end, ttl in marks.items():
            self._expiries[prefixes[end]] = self.clock_s + LIFETIMES_S[ttl]
            if end > cached:
                written[ttl] += tokens[end] - tokens[cached]
                cached = end
        return {
            "input_tokens": tokens[-1] - tokens[cached],
            "cache_read_input_tokens": tokens[hit],
            "cache_creation_input_tokens": sum(written.values()),
            "cache_creation": {f"ephemeral_{ttl}_input_tokens": count for ttl, count in written.items()},
        }
