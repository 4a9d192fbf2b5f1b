"""The wire formats. Each is a module that converts to and from the stored, chat-shaped messages.

To add one, write a module with the members of `Wire`, and name it in `WIRES`. Its name there is the value of
`--model-option api`.
"""

from typing import Protocol

from eventflow.models.values import Json, ParsedReply, Progress, TokenUsage
from eventflow.models.wires import chat, messages, responses


class Wire(Protocol):
    PATH: str  # Appended to the base URL.
    REQUIRED: tuple[str, ...]  # The request's keys that a user cannot set and an error cannot drop.
    CAP_NAMES: tuple[str, ...]  # The names of the parameter that caps the output, the usual one first.

    def headers(self, key: str) -> dict[str, str]:
        """The headers of every request. The key is sent in no other way."""

    def build(self, parameters: Json, history: list[Json], tools: list[Json], *, streamed: bool) -> Json:
        """The body of a request. A key whose value is None is not sent."""

    def progress(self, line: bytes) -> Progress | None:
        """What a line of a stream shows the model to be doing, or None if it is only a keep-alive."""

    def read_event(self, parsed: ParsedReply, event: Json) -> None:
        """Add a streamed event, or a whole reply, to `parsed`: its output, usage, error and finish reason."""

    def assemble(self, parsed: ParsedReply) -> None:
        """Put the message in the stored form, after the last event."""

    def read_usage(self, usage: Json) -> TokenUsage:
        """Read what `read_event` left in `parsed.usage`, which may be empty or malformed."""


WIRES: dict[str, Wire] = {"chat": chat, "responses": responses, "messages": messages}
