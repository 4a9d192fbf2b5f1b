"""What has gone wrong since the last valid result, so that a run's end can name its real cause."""

import msgspec

from eventflow.core import events as ev
from eventflow.core.units import headline

_QUOTED_CHARS = 300
_FEWEST_FOR_A_CAUSE = 3


class Setbacks(msgspec.Struct, kw_only=True):
    steps: int = 0  # Replies and proposals, good or bad.
    counts: dict[ev.Cause, int] = {}
    latest: dict[ev.Cause, str] = {}  # What the command, the evaluator or the tool said the last time.

    def add(self, cause: ev.Cause, words: str = "") -> None:
        self.counts[cause] = self.counts.get(cause, 0) + 1
        self.latest[cause] = headline(words, _QUOTED_CHARS)

    def commonest(self) -> ev.Cause | None:
        return max(self.counts, key=lambda cause: self.counts[cause], default=None)

    def are_the_rule(self) -> bool:
        """Whether most steps went wrong. A few failures are part of any research."""
        total = sum(self.counts.values())
        return total >= _FEWEST_FOR_A_CAUSE and total * 2 >= self.steps


def last_words(finished: ev.CommandFinished) -> str:
    """Why a command failed: the limit that ended it, or else the end of its output."""
    ending = f"exit code {finished.exit_code}" if finished.outcome == "exited" else finished.outcome
    said = finished.detail or finished.output.rstrip()[-_QUOTED_CHARS // 2 :].rpartition("\n\n")[2]
    return f"{ending.replace('_', ' ')}: {said}" if said else ending.replace("_", " ")
