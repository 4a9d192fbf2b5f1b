"""A command's output as a terminal would show it, in bounded memory."""

import re
from collections.abc import Callable

from eventflow.compute.secrets import known_secrets, redact

Listener = Callable[[bytes], None]

_HEAD_CHARS = 4_000
_TAIL_CHARS = 8_000
ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[()][0-B]|[=>78M])")
_REDRAWN = re.compile(rb"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
_CONTROL = dict.fromkeys({*range(32), *range(127, 160)} - {ord("\t"), ord("\n")})


class Output:
    """Keeps the start and the end of a stream. A last line of up to `last_line_bytes` stays whole.

    A `listener` gets all of it, as it comes.
    """

    def __init__(self, last_line_bytes: int = 0, listener: Listener | None = None) -> None:
        self._listener = listener
        self.seen_bytes = 0
        self._last_line_bytes = last_line_bytes
        self._keep_bytes = last_line_bytes + 65_536
        self._head = b""
        self._cut_bytes = 0
        self._tail = bytearray()

    def add(self, chunk: bytes) -> None:
        self.seen_bytes += len(chunk)
        if self._listener:
            self._listener(chunk)
        self._tail += chunk
        if len(self._tail) > 4 * self._keep_bytes:
            self._trim()

    def text(self) -> str:
        self._trim()
        head = _decode(self._head)
        tail = _decode(self._tail)
        if self._head:
            # A secret that was cut in two is no longer recognised, so the cut's edges are never shown.
            margin = max(map(len, known_secrets()), default=0)
            head_end = max(0, min(_HEAD_CHARS, len(head) - margin))
            tail_start = margin
        else:
            head = tail[:_HEAD_CHARS]
            tail = tail[_HEAD_CHARS:]
            head_end = len(head)
            tail_start = 0
        last_line_start = tail.rstrip().rfind("\n") + 1
        last_line_chars = len(tail) - last_line_start
        tail_chars = _TAIL_CHARS
        if last_line_chars <= self._last_line_bytes:
            tail_chars = max(tail_chars, last_line_chars)
        tail_start = max(tail_start, len(tail) - tail_chars)
        cut_bytes = self._cut_bytes + len((head[head_end:] + tail[:tail_start]).encode())
        if not cut_bytes:
            return head + tail
        return f"{head[:head_end]}\n[... {cut_bytes:,} bytes cut ...]\n{tail[tail_start:]}"

    def _trim(self) -> None:
        """Drop what was drawn over, and only then cut, so that a progress bar crowds nothing out."""
        tail = self._tail
        keep = self._keep_bytes
        if b"\x1b" in tail:
            tail[:] = ESCAPE.sub(b"", tail)
        if b"\r" in tail:
            tail[:] = _REDRAWN.sub(b"", tail)
        if len(tail) > 2 * keep:
            if not self._head:
                self._head = bytes(tail[:keep])
                del tail[:keep]
            self._cut_bytes += len(tail) - keep
            del tail[:-keep]


def _decode(raw: bytes | bytearray) -> str:
    return redact(raw.decode(errors="replace").translate(_CONTROL))
