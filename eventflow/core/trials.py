"""What the baseline researcher is told, and what it answers. It remembers nothing between turns."""

from typing import Literal

import msgspec

from eventflow.core.actions import Action
from eventflow.core.values import Direction, Value


class Trial(msgspec.Struct, kw_only=True):
    """One idea that the baseline proposed, on any worker, and what became of it."""

    idea: str
    branch: int
    status: Literal["running", "failed", "timed_out", "out_of_memory", "interrupted", "scored"] = "running"
    elapsed_ms: int = 0  # Of its commands.
    score: float | None = None  # On the search rows.
    std_error: float | None = None
    stage: int | None = None  # None when the gate rejected it.


class Situation(Value, frozen=True, kw_only=True):
    purpose: Literal["act", "anchor"]  # An anchor turn follows `finish`, or one of ESTRA's own triggers.
    branch: int
    direction: Direction
    trials: tuple[Trial, ...]
    time_left_ms: int  # For research; the final rerun has time of its own.
    cpus: int
    seed: int


class Proposal(Value, frozen=True, kw_only=True):
    """The next tool calls. No calls in an `act` turn means that the ideas are spent, for now."""

    actions: tuple[Action, ...] = ()
    idea: str | None = None  # Set when the calls try an idea; they then end in `submit`.
    short_of_time: bool = False  # Ideas are left, but none fits the time.
