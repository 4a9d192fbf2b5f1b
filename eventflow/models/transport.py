"""Sending one request and collecting its reply, within limits on time, silence and size."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    import openai

MAX_REPLY_BYTES = 128 << 20
# A stream event that carries output. Comments, pings and empty deltas only keep a connection open.
_TOKENS = re.compile(
    rb'data:.*"(?:content|arguments|refusal|delta|text|summary|thinking|reasoning\w*)": ?"[^"]'
)
# A new output item may be hidden reasoning, of which nothing is sent until it is over.
_NEW_ITEM = b'"response.output_item.added"'


class Silence(msgspec.Struct, frozen=True):
    """How long a stream may go without output."""

    thinking_s: float = 900  # Before the first token: queueing, reading the prompt and hidden reasoning.
    writing_s: float = 300  # Between tokens.


class Received(msgspec.Struct):
    """What came back, even if the exchange then broke off."""

    status: int | None = None  # None if no HTTP response came.
    headers: Mapping[str, str] = {}
    body: str = ""
    trouble: str | None = None  # Why the exchange broke off, worded to follow the service's name.
    stalled: bool = False


class _Watchdog:
    """Moves a deadline on whenever a stream makes progress. Without `silence`, there is no deadline."""

    def __init__(self, silence: Silence | None) -> None:
        self.limit_s = silence.thinking_s if silence else None
        self.timeout = asyncio.timeout(self.limit_s)
        self._silence = silence
        self._seen_bytes = 0

    def notice(self, body: bytearray) -> None:
        end = body.rfind(b"\n", self._seen_bytes) + 1
        if not self._silence or not end:
            return
        lines = body[self._seen_bytes : end].splitlines()
        self._seen_bytes = end
        for line in reversed(lines):
            if _NEW_ITEM in line:
                self._allow(self._silence.thinking_s)
                return
            if _TOKENS.match(line):
                self._allow(self._silence.writing_s)
                return

    def _allow(self, limit_s: float) -> None:
        if not self.timeout.expired():
            self.limit_s = limit_s
            self.timeout.reschedule(asyncio.get_running_loop().time() + limit_s)


async def post(
    client: "openai.AsyncOpenAI",
    path: str,
    headers: Mapping[str, str],
    content: bytes,
    timeout_s: float,
    silence: Silence | None,
) -> Received:
    """The typed methods are not used: they walk every message, and hide a body that they do not expect."""
    import httpx2
    import openai

    received = Received()
    body = bytearray()
    watchdog = _Watchdog(silence)
    try:
        async with asyncio.timeout(timeout_s), watchdog.timeout:
            response = await client.post(
                path, cast_to=httpx2.Response, content=content, options={"headers": headers}, stream=True
            )
            assert isinstance(response, httpx2.Response)
            received.status = response.status_code
            async with contextlib.aclosing(response):
                async for piece in response.aiter_bytes():
                    body += piece
                    if len(body) > MAX_REPLY_BYTES:
                        raise OSError(f"the reply passed {MAX_REPLY_BYTES >> 20} MiB")
                    watchdog.notice(body)
    except openai.APIStatusError as error:
        return Received(error.status_code, error.response.headers, error.response.text)
    except TimeoutError:
        received.stalled = watchdog.timeout.expired()
        if received.stalled:
            received.trouble = f"sent no output for {watchdog.limit_s:g} s"
        else:
            received.trouble = f"gave no whole reply within {timeout_s:g} s"
    except (openai.OpenAIError, httpx2.HTTPError, OSError) as error:
        cause = error.__cause__ or error
        received.trouble = f"could not be reached, or hung up ({str(cause) or type(cause).__name__})"
    received.body = body.decode("utf-8-sig", "replace")
    return received
