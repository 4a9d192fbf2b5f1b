"""What has gone wrong since the last valid result, so that a run's end can name its real cause."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from eventflow.core import events as ev
from eventflow.core.units import headline

if TYPE_CHECKING:
    from eventflow.core.state import RunState

_QUOTED_CHARS = 300
_FEWEST_FOR_A_CAUSE = 3


class Setbacks(msgspec.Struct, kw_only=True):
    turns: int = 0  # Good or bad.
    counts: dict[ev.Cause, int] = {}
    latest: dict[ev.Cause, str] = {}  # What the command, the evaluator or the tool said the last time.

    def add(self, cause: ev.Cause, words: str = "") -> None:
        self.counts[cause] = self.counts.get(cause, 0) + 1
        self.latest[cause] = headline(words, _QUOTED_CHARS)

    def count_command(self, finished: ev.CommandFinished) -> None:
        if finished.outcome == "out_of_memory":
            self.add("memory", finished.detail)
        elif finished.outcome != "interrupted" and finished.exit_code != 0:
            self.add("failing_commands", _last_words(finished))

    def commonest(self) -> ev.Cause | None:
        return max(self.counts, key=lambda cause: self.counts[cause], default=None)

    def are_the_rule(self) -> bool:
        """Whether most turns went wrong. A few failures are part of any research."""
        total = sum(self.counts.values())
        return total >= _FEWEST_FOR_A_CAUSE and total * 2 >= self.turns


def _last_words(finished: ev.CommandFinished) -> str:
    """Why a command failed: the limit that ended it, or else the end of its output."""
    if finished.outcome == "exited":
        ending = f"exit code {finished.exit_code}"
    else:
        ending = finished.outcome.replace("_", " ")
    said = finished.detail or finished.output.rstrip()[-_QUOTED_CHARS // 2 :].rpartition("\n\n")[2]
    return f"{ending}: {said}" if said else ending


def cause_of_ending(state: RunState, reason: ev.StopReason) -> tuple[ev.Cause | None, str]:
    """What kept the run from doing better, if that was not the stop rule itself, and its last words."""
    if reason in ("score", "stages", "stopped", "converged"):
        return None, ""
    for worker in state.workers.values():
        outage = worker.outage
        if outage and outage.failure.kind == "usage_limit":
            return "service", outage.failure.message
        if outage and outage.failure.kind in ("transient", "empty") and outage.attempts > 1:
            return "service", outage.failure.message
    setbacks = state.setbacks
    cause = setbacks.commonest()
    if cause and (not state.stages or setbacks.are_the_rule()):
        if not state.researcher.searches and cause != "memory":
            return "floor", setbacks.latest[cause]
        return cause, setbacks.latest[cause]
    if reason == "exhausted":
        outcomes = {trial.status for trial in state.trials}
        if "out_of_memory" in outcomes:
            return "memory", ""
        if "timed_out" in outcomes or state.short_of_time:
            return "short_of_time", ""
    return None, ""
