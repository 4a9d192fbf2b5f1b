"""Sending one request and collecting its reply, within limits on time, silence and size."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from eventflow.models.wires import Wire

if TYPE_CHECKING:
    import openai

MAX_REPLY_BYTES = 128 << 20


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
    """Extends a deadline whenever a stream makes progress. Without `silence`, there is no deadline."""

    def __init__(self, wire: Wire, silence: Silence | None) -> None:
        self.limit_s = silence.thinking_s if silence else None
        self.timeout = asyncio.timeout(self.limit_s)
        self._wire = wire
        self._silence = silence
        self._seen_bytes = 0

    def notice(self, body: bytearray) -> None:
        end = body.rfind(b"\n", self._seen_bytes) + 1
        if not self._silence or not end:
            return
        lines = bytes(body[self._seen_bytes : end]).splitlines()
        self._seen_bytes = end
        for line in reversed(lines):
            progress = self._wire.progress(line)
            if progress == "thinking":
                self._allow(self._silence.thinking_s)
                return
            if progress == "writing":
                self._allow(self._silence.writing_s)
                return

    def _allow(self, limit_s: float) -> None:
        if not self.timeout.expired():
            self.limit_s = limit_s
            self.timeout.reschedule(asyncio.get_running_loop().time() + limit_s)


def request_options(wire: Wire, key: str) -> "openai.RequestOptions":
    """The wire's headers, in place of the bearer token that the `openai` package would add."""
    import openai

    headers: dict[str, str | openai.Omit] = {"Authorization": openai.Omit(), **wire.headers(key)}
    # A redirect to another host is stripped of Authorization, but would carry a key in any other header.
    return {"headers": headers, "follow_redirects": isinstance(headers["Authorization"], str)}


async def post(
    client: "openai.AsyncOpenAI",
    wire: Wire,
    key: str,
    content: bytes,
    timeout_s: float,
    silence: Silence | None,
) -> Received:
    """The client's typed methods are avoided: they are slow on long prompts, and hide unexpected bodies."""
    import httpx2
    import openai

    received = Received()
    body = bytearray()
    watchdog = _Watchdog(wire, silence)
    try:
        async with asyncio.timeout(timeout_s), watchdog.timeout:
            response = await client.post(
                wire.PATH,
                cast_to=httpx2.Response,
                content=content,
                options=request_options(wire, key),
                stream=True,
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
