"""What goes into a model call, and what comes out of it."""

import json
from collections.abc import Collection
from typing import Any, Literal

import msgspec

from eventflow.core.values import FailureKind, Spend

Json = dict[str, Any]
Finish = Literal["done", "cut", "filtered"]
Progress = Literal["thinking", "writing"]

# Our own keys in a stored assistant message. Neither is sent to a service under its name.
OUTPUT_ITEMS = "eventflow_output_items"
WITHHELD_CALLS = "eventflow_withheld_calls"


class Endpoint(msgspec.Struct, frozen=True):
    model: str
    base_url: str | None = None
    api_key: str | None = None
    options: Json = {}  # Request parameters, and `api`, which names a wire format.
    price: tuple[float, ...] | None = None  # USD per million input, output and, optionally, cached tokens.
    cache_key: str = ""

    @property
    def url(self) -> str:
        if self.base_url:
            return self.base_url.strip().rstrip("/")
        if self.options.get("api") == "messages" or self.model.startswith("claude-"):
            return "https://api.anthropic.com/v1"
        return "https://api.openai.com/v1"

    def __repr__(self) -> str:
        return f"Endpoint({self.model!r})"  # The key stays out of tracebacks.


_FINISHES: dict[str, Finish] = {
    "length": "cut",
    "max_tokens": "cut",
    "max_output_tokens": "cut",
    "model_length": "cut",
    "model_context_window_exceeded": "cut",
    "content_filter": "filtered",
    "refusal": "filtered",
}
FAILED = ("error", "failed", "cancelled", "insufficient_system_resource", "schema_enforcement_failed")
NO_REASON = "none"


def finish_of(reason: str) -> Finish:
    # Gemini adds a detail, as in "content_filter: RECITATION".
    return _FINISHES.get(reason.partition(":")[0], "done")


class ParsedReply(msgspec.Struct):
    """What has been read from a response body. It is complete if it has a finish `reason` and no `error`."""

    message: Json = {}
    reason: str | None = None
    usage: Json = {}
    error: Any = None
    declined: str | None = None  # Why the service refused the whole conversation, if it did.
    tier: str | None = None  # The service tier that served the call.
    begun: bool = False  # The body has the shape of a reply, so the service may well bill the call.

    @property
    def finish(self) -> Finish:
        return finish_of(self.reason or "")

    @property
    def text(self) -> str:
        return text_in(self.message["content"]) or text_in(self.message.get("refusal"))

    @property
    def empty(self) -> bool:
        """Whether it has neither text nor calls, though the output cap was not reached."""
        has_calls = "tool_calls" in self.message or WITHHELD_CALLS in self.message
        return not (has_calls or self.text.strip() or self.finish == "cut")

    def note_tier(self, source: Json) -> None:
        tier = source.get("service_tier")
        if isinstance(tier, str) and tier != "auto":
            self.tier = tier


class TokenUsage(msgspec.Struct, frozen=True, kw_only=True):
    """What a service reported of one call. The defaults mean that it did not say."""

    input_tokens: int = 0  # Includes the cached tokens and the cache writes.
    output_tokens: int | None = None
    total_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    # The part of those writes that Anthropic prices by how long they are kept.
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    cost: float | None = None  # In USD.


class RawCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: Any


class Reply(msgspec.Struct, frozen=True, kw_only=True):
    message: Json  # To be stored, and passed back unchanged.
    text: str
    calls: list[RawCall]  # Each needs a tool message. A cut or filtered reply has none.
    finish: Finish
    spend: Spend
    usage: Json
    notice: str | None = None


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    kind: FailureKind
    message: str
    body: str = ""
    retry_after_ms: int | None = None
    window_tokens: int | None = None
    quirk: str | None = None
    spend: Spend | None = None
    guessed: bool = False  # The kind is "overflow" only because a large prompt got an unexplained 400.
    answered: bool = False  # An HTTP response came, so the service is there.


def well_formed(value: Any) -> Any:
    """A copy of a JSON value with surrogate halves joined, or replaced where they stand alone."""
    text = json.dumps(value, ensure_ascii=False)
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(well_formed(value))


def read_arguments(arguments: Any) -> Json:
    """A tool call's arguments as an object. Raises ValueError if they are anything else."""
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        return {}
    try:
        return msgspec.json.decode(arguments if isinstance(arguments, str) else encode(arguments), type=Json)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def is_object(arguments: Any) -> bool:
    """Whether a server can parse these arguments as they stand."""
    try:
        read_arguments(arguments)
    except ValueError:
        return False
    return isinstance(arguments, str) and bool(arguments.strip())


def text_in(content: Any) -> str:
    """The visible text of a message's content, which may be null, a string or a list of parts."""
    if isinstance(content, list):
        return "".join(text_in(part.get("text") or part.get("refusal")) for part in content)
    return content if isinstance(content, str) else ""


def output_items(message: Json, own_types: Collection[str]) -> list[Json]:
    """A message's output items, unless another wire format wrote them. Only this one has `own_types`."""
    items: list[Json] = message.get(OUTPUT_ITEMS) or []
    return items if any(item["type"] in own_types for item in items) else []


def number_in(source: Any, *keys: str) -> float | None:
    """The first plausible number under one of the keys."""
    if not isinstance(source, dict):
        return None
    for key in keys:
        value = source.get(key)
        if isinstance(value, int | float) and 0 <= value < 1e12:
            return value
    return None


def without(source: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in source.items() if key not in keys}
