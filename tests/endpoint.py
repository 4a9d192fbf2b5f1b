"""A scripted OpenAI-compatible service on loopback, for tests and benchmarks.

    with Scripted([call("bash", command="ls"), say("Done.")]) as server:
        ...  # Point a client at server.url; server.requests holds what it sent.

It speaks Chat Completions and Responses, streamed or not, and refuses the histories that real services do.
"""

import contextlib
import dataclasses
import itertools
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclasses.dataclass(frozen=True)
class Answer:
    """An assistant's turn. Without `usage`, tokens are counted at four characters each."""

    text: str | None = None
    calls: tuple = ()  # Pairs of a name and its arguments. Arguments that are a string are sent as they are.
    finish: str | None = None
    usage: dict | tuple | None = None  # A raw usage object, or (input, output[, cached]) tokens.
    cost: float | None = None
    fields: dict = dataclasses.field(default_factory=dict)  # More fields for a chat message.

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Raw:
    status: int
    body: bytes
    headers: dict


def call(name, arguments=None, /, *, usage=None, cost=None, **keywords):
    """One tool call: `call("bash", command="ls")`, or `call("bash", "{broken")` for raw arguments."""
    return Answer(calls=((name, keywords if arguments is None else arguments),), usage=usage, cost=cost)


def calls(*answers, **details):
    return Answer(calls=tuple(one for answer in answers for one in answer.calls), **details)


def say(text, **details):
    return Answer(text=text, **details)


def raw(body, status=200, headers=None):
    """Exactly this reply. A body that is neither text nor bytes is sent as JSON."""
    text = body if isinstance(body, str | bytes) else json.dumps(body)
    data = text if isinstance(text, bytes) else text.encode()
    return Raw(status, data, {"Content-Type": "application/json", **(headers or {})})


def error(status, body="scripted failure", headers=None):
    """An HTTP error. A string becomes the message of an error object; anything else is the whole body."""
    return raw({"error": {"message": body}} if isinstance(body, str) else body, status, headers)


def named_sse(events):
    """A stream that names each event, as the Messages and Responses APIs do."""
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return raw(text, headers={"Content-Type": "text/event-stream"})


def sse(*events, done=True):
    """Exactly this event stream."""
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + ("data: [DONE]\n\n" * done)
    return raw(text, headers={"Content-Type": "text/event-stream"})


def offered(request):
    """The names of the tools that a request offers."""
    return [tool.get("function", tool)["name"] for tool in request.get("tools") or []]


def text_of(request):
    """Everything in a request's history that a model would read, tool calls included."""
    parts = []
    for item in request.get("messages") or request.get("input") or []:
        content = item.get("content") or item.get("output") or ""
        parts += [content] if isinstance(content, str) else [part.get("text", "") for part in content]
        functions = [one["function"] for one in item.get("tool_calls") or []]
        parts += [f"{f['name']} {f['arguments']}" for f in (*functions, item) if "arguments" in f]
    return "\n".join(parts)


def _is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False


def _chat_fault(messages):
    waiting, seen = set(), set()
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                return "a message with role 'tool' must answer a preceding tool call"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            break
        if message["role"] == "assistant" and not (message.get("content") or message.get("tool_calls")):
            return "an assistant message needs content or tool_calls"
        for one in message.get("tool_calls") or []:
            if not one.get("id") or one["id"] in seen:
                return "tool call ids must be unique"
            if not _is_object(one["function"]["arguments"]):
                return "the arguments of a tool call are not a JSON object"
            waiting.add(one["id"])
            seen.add(one["id"])
    return f"these tool calls have no tool message: {sorted(waiting)}" if waiting else None


def strict_fault(messages):
    """What Mistral's chat template or its API has against the order of these messages, if anything."""
    roles = [message["role"] for message in messages]
    if "system" in roles[1:]:
        return "Only user, assistant and tool roles are supported, got system."
    if ("tool", "user") in itertools.pairwise(roles):
        return "Unexpected role 'user' after role 'tool'"
    spoken = [m["role"] for m in messages if m["role"] in ("user", "assistant") and not m.get("tool_calls")]
    if any(role != wanted for role, wanted in zip(spoken, itertools.cycle(["user", "assistant"]))):
        return "conversation roles must alternate user and assistant roles except for tool calls and results."
    if roles[-1] not in ("user", "tool"):
        return f"Expected last role User or Tool for serving but got {roles[-1]}"
    return None


def _responses_fault(items):
    asked = [item for item in items if item.get("type") == "function_call"]
    answered = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    if sorted(item["call_id"] for item in asked) != sorted(set(answered)):
        return "each function call needs exactly one output"
    if not all(_is_object(item["arguments"]) for item in asked):
        return "the arguments of a function call are not a JSON object"
    if any(item.get("type") == "reasoning" and not item.get("encrypted_content") for item in items):
        return "a reasoning item was not found; items are not persisted when store is false"
    return None


def _usage(answer, request_bytes, names):
    usage = answer.usage
    if usage is None:
        usage = (request_bytes // 4, len(repr((answer.text, answer.calls))) // 4)
    if not isinstance(usage, dict):
        sent, written, cached = (*usage, 0)[:3]
        usage = {
            f"{names[0]}_tokens": sent,
            f"{names[1]}_tokens": written,
            "total_tokens": sent + written,
            f"{names[0]}_tokens_details": {"cached_tokens": cached},
        }
    return usage if answer.cost is None else {**usage, "cost": answer.cost}


def _functions(answer):
    return [
        {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
        for name, arguments in answer.calls
    ]


def _chat(answer, request, request_bytes, ids):
    made = [{"id": f"call_{next(ids)}", "type": "function", "function": f} for f in _functions(answer)]
    message = {"role": "assistant", "content": answer.text, **answer.fields}
    finish = answer.finish or ("tool_calls" if made else "stop")
    usage = _usage(answer, request_bytes, ("prompt", "completion"))
    head = {"id": "chatcmpl-scripted", "created": 0, "model": request["model"]}
    if not request.get("stream"):
        message |= {"tool_calls": made} if made else {}
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return raw({**head, "object": "chat.completion", "choices": choices, "usage": usage})
    deltas = [message]
    for index, one in enumerate(made):
        name, arguments = one["function"].values()
        deltas += [
            {"tool_calls": [{**one, "index": index, "function": {"name": name, "arguments": arguments[:5]}}]},
            {"tool_calls": [{"index": index, "function": {"arguments": arguments[5:]}}]},
        ]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return sse(*({**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks))


def _responses(answer, request, request_bytes, ids):
    output = [{"type": "reasoning", "id": f"rs_{next(ids)}", "summary": [], "encrypted_content": "sealed"}]
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        output.append({"type": "message", "id": f"msg_{next(ids)}", "role": "assistant", "content": content})
    for function, n in zip(_functions(answer), ids, strict=False):
        output.append({"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}", **function})
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(answer.finish)
    response = {
        "id": "resp_scripted",
        "object": "response",
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": output,
        "usage": _usage(answer, request_bytes, ("input", "output")),
    }
    if not request.get("stream"):
        return raw(response)
    items = [{"type": "response.output_item.done", "item": item} for item in output]
    return sse(*items, {"type": f"response.{response['status']}", "response": response}, done=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # Tests kill clients in mid-call.
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self):
        self.server.scripted.fetched.append(self.path)
        if self.path in self.server.scripted.pages:
            self.reply(self.server.scripted.pages[self.path])
            return
        self.reply(raw({"object": "list", "data": self.server.scripted.models}))

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        body = self.rfile.read(size)
        if len(body) == size:
            self.reply(self.server.scripted.answer(self.path, self.headers, body))

    def reply(self, answer):
        headers = {"Content-Length": len(answer.body), **answer.headers}
        lines = [f"HTTP/1.1 {answer.status} Scripted", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        self.wfile.write("\r\n".join(lines).encode() + answer.body)
        self.close_connection = headers.get("Connection") == "close"

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class Scripted:
    """`script` is a function of the request, or a list of answers played in order, the last one repeating.

    A function may block, and may be called from several threads at once. What it raises is raised again on
    leaving the `with` block. Long runs can pass `keep=False`, which leaves `requests` empty.
    With `strict=True`, roles must come in the order that Mistral's chat template wants.
    """

    def __init__(self, script, *, port=0, keep=True, strict=False):
        self.script, self.keep = script, keep
        self.strict = strict
        self.requests, self.paths, self.headers = [], [], []
        self.refusals = []  # Why each malformed history was refused.
        self.models = [{"id": "scripted", "object": "model"}]
        self.pages = {}  # Answers to GET, by path. Any other path gets `models`.
        self.fetched = []  # The path of each GET.
        self._ids, self._turns, self._lock, self._raised = itertools.count(1), 0, threading.Lock(), []
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.scripted, self._server.connections = self, set()
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._raised:
            raise self._raised[0]

    def answer(self, path, headers, body):
        request = json.loads(body)
        if self.keep:
            with self._lock:
                self.requests.append(request)
                self.paths.append(path)
                self.headers.append(headers)
        if path not in ("/v1/chat/completions", "/v1/responses"):
            return error(404, f"nothing is served at {path}")
        chat = path == "/v1/chat/completions"
        if fault := _chat_fault(request["messages"]) if chat else _responses_fault(request["input"]):
            self.refusals.append(fault)
            return error(400, fault)
        if chat and self.strict and (fault := strict_fault(request["messages"])):
            self.refusals.append(fault)
            return error(500, f"Jinja Exception: {fault}")
        answer = self._play(request)
        if isinstance(answer, Raw):
            return answer
        return (_chat if chat else _responses)(answer, request, len(body), self._ids)

    def _play(self, request):
        if not callable(self.script):
            with self._lock:
                self._turns += 1
                return self.script[min(self._turns, len(self.script)) - 1]
        try:
            return self.script(request)
        except Exception as raised:
            self._raised.append(raised)
            return error(401, f"the script raised {raised!r}")
