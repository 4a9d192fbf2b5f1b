"""Autonomous machine-learning research on a replayable event log."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eventflow.api import Evaluation, Event, EventflowError, Run, Stage, open_run, resume, run

__version__ = "0.2.0"
__all__ = ["Evaluation", "Event", "EventflowError", "Run", "Stage", "open_run", "resume", "run"]


def __getattr__(name: str) -> Any:
    """The API is loaded on first use, so that every command and sandboxed helper starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'eventflow' has no attribute {name!r}")
    from eventflow import api

    return getattr(api, name)
