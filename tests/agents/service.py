"""A scripted model service that the real Claude Code and Codex can talk to.

Scripts are those of tests/endpoint.py. They see each request in the form of Chat Completions, with the tools
under eventflow's own names, whichever agent sent it.
"""

import json
import time

from tests.endpoint import Raw, Scripted, error, named_sse

NAMESPACE = "mcp__eventflow"


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content)


def _assistant_call(name, arguments):
    function = {"name": name.removeprefix(f"{NAMESPACE}__"), "arguments": arguments}
    return {"role": "assistant", "content": None, "tool_calls": [{"function": function}]}


def _from_messages(request):
    messages = [{"role": "system", "content": _text(request.get("system", ""))}]
    for message in request["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                messages.append(_assistant_call(block["name"], json.dumps(block["input"])))
            elif block["type"] == "tool_result":
                messages.append({"role": "tool", "content": _text(block["content"])})
            elif block["type"] == "text":
                messages.append({"role": message["role"], "content": block["text"]})
    tools = [
        {**tool, "name": tool["name"].removeprefix(f"{NAMESPACE}__")} for tool in request.get("tools", [])
    ]
    return {"model": request["model"], "messages": messages, "tools": tools}


def _from_responses(request):
    messages = [{"role": "system", "content": request.get("instructions", "")}]
    listed = list(request.get("tools", []))
    for item in request["input"]:
        if item["type"] == "additional_tools":
            listed += item["tools"]
        elif item["type"] == "function_call":
            messages.append(_assistant_call(item["name"], item["arguments"]))
        elif item["type"] == "function_call_output":
            messages.append({"role": "tool", "content": _text(item["output"])})
        elif item["type"] == "message":
            messages.append({"role": item["role"], "content": _text(item["content"])})
    tools = [tool for group in listed if group.get("name") == NAMESPACE for tool in group["tools"]]
    return {"model": request["model"], "messages": messages, "tools": tools}


def _arguments(given):
    return given if isinstance(given, str) else json.dumps(given)


def _as_messages(answer, request, usage, ids):
    """A tool whose name starts with `!` is called by that bare name, as one of the agent's own would be."""
    sent, written, cached = usage
    counts = {"input_tokens": sent - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
    start = {"id": f"msg_{next(ids)}", "type": "message", "role": "assistant", "model": request["model"]}
    events = [{"type": "message_start", "message": {**start, "content": [], "usage": counts}}]
    blocks = []
    if answer.text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": answer.text}))
    for name, arguments in answer.calls:
        full_name = name[1:] if name.startswith("!") else f"{NAMESPACE}__{name}"
        block = {"type": "tool_use", "id": f"toolu_{next(ids)}", "name": full_name, "input": {}}
        blocks.append((block, {"type": "input_json_delta", "partial_json": _arguments(arguments)}))
    for index, (block, delta) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    reason = "max_tokens" if answer.finish == "length" else "tool_use" if answer.calls else "end_turn"
    end = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": written}}
    return named_sse([*events, end, {"type": "message_stop"}])


def _as_responses(answer, request, usage, ids):
    sent, written, cached = usage
    items = []
    if answer.text:
        content = [{"type": "output_text", "text": answer.text}]
        items.append({"type": "message", "id": f"msg_{next(ids)}", "role": "assistant", "content": content})
    for name, arguments in answer.calls:
        named = {"name": name[1:]} if name.startswith("!") else {"name": name, "namespace": NAMESPACE}
        call_id = f"call_{next(ids)}"
        items.append(
            {"type": "function_call", "call_id": call_id, "arguments": _arguments(arguments), **named}
        )
    counts = {
        "input_tokens": sent,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": written,
        "total_tokens": sent + written,
    }
    events = [{"type": "response.output_item.done", "item": item} for item in items]
    return named_sse([*events, {"type": "response.completed", "response": {"id": "resp", "usage": counts}}])


def usage_limit(seconds):
    """How each service refuses a plan that is used up, until that many seconds from now."""
    resets_at = round(time.time() + seconds)
    body = {"error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}}
    headers = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": resets_at,
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": resets_at,
    }
    return error(429, body, headers)


_WIRES = {"/v1/messages": (_from_messages, _as_messages), "/v1/responses": (_from_responses, _as_responses)}


class AgentService(Scripted):
    """`requests` holds what scripts saw, `bodies` what the agent really sent, and `times` when."""

    def __init__(self, script, **settings):
        super().__init__(script, **settings)
        self.bodies = []
        self.times = []

    def answer(self, path, headers, body):
        wire = _WIRES.get(path.partition("?")[0])
        if wire is None:
            return error(404, f"nothing is served at {path}")
        read, write = wire
        request = read(json.loads(body))
        with self._lock:
            self.requests.append(request)
            self.bodies.append(body.decode())
            self.headers.append(headers)
            self.times.append(time.time())
        answer = self._play(request)
        if isinstance(answer, Raw):
            return answer
        usage = answer.usage or (len(body) // 4, len(repr((answer.text, answer.calls))) // 4)
        return write(answer, request, (*usage, 0)[:3], self._ids)
