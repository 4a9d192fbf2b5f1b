"""From stored messages to the body of a request, in any wire format. Stored messages are never changed."""

import hashlib
from collections.abc import Collection

from eventflow.models import turns
from eventflow.models.services import default_effort, default_parameters, service_of
from eventflow.models.values import (
    OUTPUT_ITEMS,
    WITHHELD_CALLS,
    Endpoint,
    Json,
    encode,
    is_object,
    read_arguments,
    text_in,
    without,
)
from eventflow.models.wires import WIRES, Wire

_SIGNED = ("reasoning_details", "thinking_blocks", "extra_content", OUTPUT_ITEMS)
# Gemini documents this value for calls that another model made.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def api_of(endpoint: Endpoint, quirks: Collection[str]) -> str:
    learned = next((api for api in WIRES if f"api:{api}" in quirks), None)
    return str(endpoint.options.get("api") or learned or service_of(endpoint).api)


def build(endpoint: Endpoint, messages: list[Json], tools: list[Json], quirks: Collection[str]) -> Json:
    wire = WIRES[api_of(endpoint, quirks)]
    parameters = _parameters(endpoint, _cap_name(endpoint, wire, quirks))
    streamed = parameters["stream"] and "drop:stream" not in quirks
    body = wire.build(parameters, _history(messages, quirks), tools, streamed=streamed)
    return {name: value for name, value in body.items() if value is not None and f"drop:{name}" not in quirks}


def short_id(seed: str) -> str:
    """Nine letters and digits, the one form of call id that every service takes."""
    return hashlib.sha256(encode(seed)).hexdigest()[:9]


def call_ids(messages: list[Json]) -> list[str]:
    return [call["id"] for message in messages for call in message.get("tool_calls") or ()]


def _cap_name(endpoint: Endpoint, wire: Wire, quirks: Collection[str]) -> str:
    """The parameter that caps the output: the service's usual one, or the other if that was refused."""
    usual = service_of(endpoint).cap
    if usual not in wire.CAP_NAMES:
        usual = wire.CAP_NAMES[0]
    others = [name for name in wire.CAP_NAMES if name != usual]
    return others[0] if others and "swap:cap" in quirks else usual


def _parameters(endpoint: Endpoint, cap: str) -> Json:
    service = service_of(endpoint)
    found: Json = {"model": endpoint.model, "stream": True, **default_parameters(endpoint)}
    if "reasoning" not in endpoint.options:
        found["reasoning_effort"] = default_effort(endpoint)
    if service.cache_key and endpoint.cache_key:
        found[service.cache_key] = endpoint.cache_key
    for name, value in endpoint.options.items():
        if any(name in wire.CAP_NAMES for wire in WIRES.values()):
            found[cap] = value
        elif name != "api":
            found[name] = value
    return found


def _history(messages: list[Json], quirks: Collection[str]) -> list[Json]:
    messages = turns.alternating(messages)
    if "calls:single" in quirks:
        messages = turns.one_call_each(messages)
    unsigned_before = _stale_reasoning(messages, quirks)
    history: list[Json] = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            message = _assistant(message, quirks, unsigned=index < unsigned_before)
        elif message["role"] == "tool" and "ids:short" in quirks:
            message = {**message, "tool_call_id": short_id(message["tool_call_id"])}
        history.append(message)
    return history


def _stale_reasoning(messages: list[Json], quirks: Collection[str]) -> int:
    """Where valid signed reasoning starts. `unsign:ID` names the last call of a history that was refused."""
    marks = {quirk.removeprefix("unsign:") for quirk in quirks if quirk.startswith("unsign:")}
    if not marks:
        return 0
    end = 0
    stale = "" in marks
    for index, message in enumerate(messages):
        if ids := call_ids([message]):
            stale = not marks.isdisjoint(ids)
        if stale:
            end = index + 1
    return end


def _assistant(stored: Json, quirks: Collection[str], *, unsigned: bool) -> Json:
    message = without(stored, (WITHHELD_CALLS, "tool_calls"))
    if unsigned:
        message = without(message, _SIGNED)
    calls = [_call(call, quirks, unsigned=unsigned) for call in stored.get("tool_calls") or ()]
    if "strip:fields" in quirks:
        message = {"role": "assistant", "content": text_in(stored.get("content")) or None}
    if "fill:reasoning_content" in quirks and message.get("reasoning_content") is None:
        message["reasoning_content"] = ""
    if calls:
        message["tool_calls"] = calls
    elif not text_in(message.get("content")).strip():
        message["content"] = "(no reply)"
    return message


def _call(stored: Json, quirks: Collection[str], *, unsigned: bool) -> Json:
    name = stored["function"]["name"]
    arguments = stored["function"].get("arguments")
    if not is_object(arguments):
        # A server parses the arguments in the history, so one broken call would fail every later request.
        try:
            arguments = encode(read_arguments(arguments)).decode()
        except ValueError:
            arguments = "{}"
    call = {} if unsigned or "strip:fields" in quirks else dict(stored)
    # Names are checked too, and weak models make up ones such as "run it".
    if not (name.isascii() and name.replace("-", "_").isidentifier() and len(name) <= 64):
        name = "unknown"
    call["id"] = short_id(stored["id"]) if "ids:short" in quirks else stored["id"]
    call |= {"type": "function", "function": {"name": name, "arguments": arguments}}
    if "fill:thought_signature" in quirks:
        call.setdefault("extra_content", _NO_SIGNATURE)
    return call
