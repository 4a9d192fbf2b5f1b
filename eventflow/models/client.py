"""One attempt at one model call. Whether, when and how to try again is for the caller to decide."""

import asyncio
import functools
import re
from collections.abc import Collection
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from eventflow.core.errors import EventflowError
from eventflow.core.values import Spend
from eventflow.models import failures, keys, listing, prices, replies, requests, transport
from eventflow.models.services import LOOPBACK, first_api, service_of
from eventflow.models.values import (
    Endpoint,
    Failure,
    Json,
    ParsedReply,
    RawCall,
    Reply,
    encode,
    text_in,
)
from eventflow.models.wires import WIRES

if TYPE_CHECKING:
    import openai

__all__ = ["Endpoint", "Failure", "ModelClient", "RawCall", "Reply"]

CONNECT_S = 10
BYTES_PER_TOKEN = 4
LARGE_TOKENS = 4096  # The smallest window in common use.
MAX_KEPT_CHARACTERS = 8000
_NO_KEY = "no-key"  # Sent to a server that needs none.
_BROKEN = "If this lasts, check the server and --base-url."
_STALLED = "If the server is only slow, give --model-option stream=false, which waits longer."
_SAID = re.compile(r'"(?:message|detail|error)": ?"((?:[^"\\]|\\.)+)')


class ModelClient:
    def __init__(self, endpoint: Endpoint, silence: transport.Silence | None = None) -> None:
        self._place = _check(endpoint)
        self.endpoint = endpoint
        self._has_replied = False
        self.window_tokens: int | None = None  # From the server's list of models, once it has been asked for.
        self._key = (endpoint.api_key or "").strip()
        self._noticed: set[str] = set()
        self._silence = silence or transport.Silence()
        self._listed = False

    @functools.cached_property
    def _client(self) -> "openai.AsyncOpenAI":
        import openai

        plain_local = service_of(self.endpoint) is LOOPBACK and self.endpoint.url.startswith("http:")
        client = openai.AsyncOpenAI(
            base_url=self.endpoint.url,
            api_key=self._key or _NO_KEY,
            max_retries=0,
            timeout=openai.Timeout(None, connect=CONNECT_S),
            # A proxy named in the environment cannot reach this machine's loopback.
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not plain_local),
        )
        if not self._place.endswith("api.openai.com/v1"):
            # The environment's values are for OpenAI alone.
            client.organization = None
            client.project = None
        return client

    async def complete(
        self, messages: list[Json], tools: list[Json], *, quirks: Collection[str], timeout_s: float
    ) -> Reply | Failure:
        api = requests.api_of(self.endpoint, quirks)
        request = requests.build(self.endpoint, messages, tools, quirks)
        content = encode(request)
        # A reply that is not streamed is silent until it is whole, so only `timeout_s` can limit it.
        silence = self._silence if request.get("stream") else None
        wire = WIRES[api]
        received = await transport.post(self._client, wire, self._key or _NO_KEY, content, timeout_s, silence)

        ids = requests.call_ids(messages)
        sent_guess = len(content) // BYTES_PER_TOKEN
        if self.endpoint.options.get("api"):
            # An API that the user chose is not switched, as if the switch had been tried.
            quirks = [*quirks, *(f"api:{name}" for name in WIRES)]

        def classified(status: int, body: str) -> Failure:
            last_call = ids[-1] if ids else ""
            found = failures.classify(status, body, received.headers, api, request, quirks, last_call)
            if self._has_replied:
                found = failures.after_a_reply(found)
            if status == 400 and found.message == failures.UNEXPLAINED and sent_guess > LARGE_TOKENS:
                return failures.guess_overflow(found, sent_guess)
            return found

        if received.status is not None and received.status >= 300:
            found = replace(classified(received.status, received.body), answered=True)
            return self._explained(found, f"answered {received.status}{_gist(received.body)}")

        parsed = replies.read(received.body, api, set(ids))
        written_guess = len(encode(parsed.message)) // BYTES_PER_TOKEN
        usage = wire.read_usage(parsed.usage)
        spend = prices.spend_of(self.endpoint, usage, sent_guess, written_guess, parsed.tier)
        if parsed.error:
            text = encode({"error": parsed.error}).decode()
            code = re.search(r'"code":"?([45]\d\d)\b', text)
            found = classified(int(code[1]) if code else failures.IN_BODY, text)
            trouble = f"failed{_gist(text)}"
        elif not parsed.reason:
            found, trouble = _unfinished(parsed, received)
        elif parsed.declined:
            found = Failure(kind="filtered", message=failures.DECLINED, body=received.body)
            trouble = f"declined to answer{_gist(parsed.declined)}"
        elif parsed.empty:
            advice = failures.advice_for_empty(parsed.reason, filtered=parsed.finish == "filtered")
            found = Failure(kind="empty", message=advice, body=received.body)
            trouble = f"sent an empty reply (finish reason{_gist(parsed.reason)})"
        else:
            return self._reply(parsed, spend, messages, api)
        billed = parsed.begun or parsed.usage or found.kind == "empty"
        found = replace(found, spend=spend if billed else None, answered=received.status is not None)
        return self._explained(found, trouble)

    async def listed_window(self) -> int | None:
        """The window in the server's list of models. It is asked for once, and only if it is not known."""
        if self._listed:
            return self.window_tokens
        if service_of(self.endpoint).may_list_window and not prices.context_window(self.endpoint):
            self.window_tokens = await listing.window(self._client, self.endpoint, self._listing_options())
        self._listed = True
        return self.window_tokens

    async def unreachable(self) -> str | None:
        """Why no connection can be made. Any answer will do, as many servers keep no list of models."""
        import httpx2
        import openai

        try:
            async with asyncio.timeout(CONNECT_S + 1):
                await self._client.get("/models", cast_to=httpx2.Response, options=self._listing_options())
        except (openai.OpenAIError, httpx2.HTTPError, TimeoutError) as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                return (
                    f"Cannot connect to {self._place} ({str(error.__cause__) or 'timed out'}). "
                    "Start the server, or check --base-url and the network."
                )
            return None
        await self.listed_window()
        return None

    def estimate(self, input_tokens: int) -> Spend:
        """What a call is charged if its reply was never seen."""
        return prices.estimate(self.endpoint, input_tokens)

    async def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            await client.close()

    def _listing_options(self) -> "openai.RequestOptions":
        wire = WIRES[requests.api_of(self.endpoint, ())]
        return transport.request_options(wire, self._key or _NO_KEY)

    def _reply(self, parsed: ParsedReply, spend: Spend, messages: list[Json], api: str) -> Reply:
        self._has_replied = True
        notice = service_of(self.endpoint).notices.get(api) or prices.notice_for(self.endpoint, spend)
        expected = sum(len(text_in(message.get("content"))) for message in messages) // BYTES_PER_TOKEN
        if expected > max(LARGE_TOKENS, 2 * spend.input_tokens):
            notice = (
                "The server counted far fewer prompt tokens than were sent, so it may be dropping messages. "
                "For Ollama, raise OLLAMA_CONTEXT_LENGTH; then give the same number to --context."
            )
        if notice in self._noticed:
            notice = None
        elif notice:
            self._noticed.add(notice)
        return Reply(
            message=parsed.message,
            text=parsed.text,
            calls=[
                RawCall(call["id"], call["function"]["name"], call["function"].get("arguments"))
                for call in parsed.message.get("tool_calls", ())
            ],
            finish=parsed.finish,
            spend=spend,
            usage=parsed.usage,
            notice=notice,
        )

    def _explained(self, found: Failure, trouble: str) -> Failure:
        """The failure with its whole message, the key redacted and the body shortened."""
        advice = found.message.replace(failures.KEY_NAME, keys.variable_for(self.endpoint))
        message = f"{self.endpoint.model} at {self._place} {trouble}. {advice}"
        body = found.body
        if len(self._key) > 3:
            message = message.replace(self._key, "[key]")
            body = body.replace(self._key, "[key]")
        if len(body) > MAX_KEPT_CHARACTERS:
            body = f"{body[: MAX_KEPT_CHARACTERS // 2]}\n[...]\n{body[-MAX_KEPT_CHARACTERS // 2 :]}"
        return replace(found, message=message, body=body)


def _unfinished(parsed: ParsedReply, received: transport.Received) -> tuple[Failure, str]:
    """The failure of a reply that has no finish reason, and what the service did."""
    failure = Failure(kind="transient", message=_STALLED if received.stalled else _BROKEN, body=received.body)
    if received.trouble:
        return failure, received.trouble
    return failure, "sent an unfinished reply" if parsed.begun else "sent no model reply"


def _gist(body: str) -> str:
    """The service's own words, on one line. They are cut between words, so never inside a key."""
    said = _SAID.search(body)
    text = re.sub(r"\\[nrt]|<[^<>]*>", " ", (said[1] if said else body)[:2000]).replace('\\"', '"')
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    if len(line) > 240:
        line = line[:240].rpartition(" ")[0]
    return f": {line.rstrip('.')}" if line else ""


def _check(endpoint: Endpoint) -> str:
    """Refuse settings that no request could be made with. Returns the address without any password."""
    try:
        url = urlsplit(endpoint.url)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[^!-~]", endpoint.url):
        raise EventflowError("--base-url is not a web address. Give one such as http://localhost:11434/v1.")
    if re.search(r"[^ -~]", (endpoint.api_key or "").strip()):
        variable = keys.variable_for(endpoint)
        raise EventflowError(f"{variable} holds a character that no key has. Copy the key again.")
    if endpoint.options.get("api") not in (None, *WIRES):
        names = " or ".join(f'"{name}"' for name in WIRES)
        raise EventflowError(f"--model-option api must be {names}.")
    if not isinstance(endpoint.options.get("stream", True), bool):
        raise EventflowError("--model-option stream must be true or false.")
    if own := sorted(endpoint.options.keys() & WIRES[first_api(endpoint)].REQUIRED):
        raise EventflowError(f"--model-option cannot set {own[0]}, which eventflow fills in. Leave it out.")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
