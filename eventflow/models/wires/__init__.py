"""The wire formats. Each is a module that converts to and from the stored, chat-shaped messages."""

from collections.abc import Collection
from typing import Protocol

from eventflow.models.values import Json, Turn
from eventflow.models.wires import chat, responses


class Wire(Protocol):
    PATH: str

    def headers(self, key: str) -> dict[str, str]: ...

    def cap_name(self, usual: str, quirks: Collection[str]) -> str:
        """The parameter that caps the output. `usual` is the service's name for it in Chat Completions."""

    def build(self, parameters: Json, history: list[Json], tools: list[Json], *, streamed: bool) -> Json:
        """The body of a request. A key whose value is None is not sent."""

    def read_event(self, turn: Turn, event: Json) -> None:
        """Add a streamed event, or a whole reply, to the turn: its output, usage, error and finish reason."""

    def assemble(self, turn: Turn) -> None:
        """Put the turn's message in the stored form, after the last event."""


WIRES: dict[str, Wire] = {"chat": chat, "responses": responses}
