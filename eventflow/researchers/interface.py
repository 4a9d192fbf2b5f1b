"""What the engine asks of a researcher."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from eventflow.compute.interface import Sandbox
from eventflow.core import events as ev
from eventflow.core.actions import Action, ToolCall
from eventflow.core.state import RunState, Worker
from eventflow.core.values import Traits
from eventflow.store.history import History


@dataclass(frozen=True)
class TurnView:
    """The run as a researcher sees it in one turn. It reads the state and the log, and only records."""

    history: History
    state: RunState
    worker: Worker
    request: ev.TurnRequested
    seq: int  # Of the request.
    record: Callable[[ev.Event], None]

    def propose(
        self,
        actions: Sequence[Action] = (),
        idea: str | None = None,
        *,
        short_of_time: bool = False,
        conclusive: bool = False,
    ) -> None:
        """Answer with tool calls, as a researcher that does not converse does.

        `idea` names the trial that the calls make; they then end in `submit`. With no calls in an `act`
        turn, the researcher has nothing more to try until another trial has ended.
        """
        calls = tuple(ToolCall(id=f"{self.seq}.{n}", action=action) for n, action in enumerate(actions))
        self.record(
            ev.StepProposed(
                worker=self.worker.name,
                calls=calls,
                idea=idea,
                short_of_time=short_of_time,
                conclusive=conclusive,
            )
        )


class Researcher(Protocol):
    """Only `traits` and `take_turn` are required of a subclass."""

    traits: Traits

    async def take_turn(self, turn: TurnView) -> None:
        """Record the answer to the open turn. The call is cancelled if the answer is no longer wanted."""

    def prepare(self, sandbox: Sandbox, scratch: Path) -> list[str]:
        """Check whatever it runs, before any turn. Returns notices for the user, or raises EventflowError.

        `sandbox` is that of the run's commands, and `scratch` a folder for temporary files.
        """
        return []

    async def windows(self) -> dict[str, int]:
        """The context window of each of its models, in tokens, where it is known."""
        return {}

    async def unreachable(self) -> str | None:
        """Why it could not take a turn now. It is checked before the floor, which may take an hour."""
        return None

    async def close(self) -> None:
        """Release whatever belongs to the running event loop. It may be used again afterwards."""
        return
