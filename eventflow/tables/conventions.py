"""Settles which of two conventions a column follows: a decimal point or comma, day or month first.

One odd row must never decide how the others are read. So a choice needs a fair share of the rows behind it,
and between keeping a convention and changing it lies a range, wider than one row, where the answer is None.
"""

from dataclasses import dataclass

import pandas as pd

# Two in thirty rows fall short of this, and the 13th among the first thirteen days of a month does not.
LEAST_SHARE = 0.07


@dataclass(frozen=True)
class Votes:
    only: dict[str, pd.Series]  # For each of the two conventions, whether a row can be read in it alone.
    either: pd.Series  # Whether a row can be read in both, with different results.

    def count(self, convention: str) -> int:
        return int(self.only[convention].sum())

    def other(self, convention: str) -> str:
        return next(name for name in self.only if name != convention)

    @property
    def leader(self) -> str:
        return max(self.only, key=self.count)

    @property
    def total(self) -> int:
        return sum(map(self.count, self.only)) + int(self.either.sum())

    def winner(self, among: int | None = None) -> str | None:
        """The convention that the rows clearly show. `among` counts rows that show nothing too."""
        ahead = self.count(self.leader)
        behind = self.count(self.other(self.leader))
        is_clear = ahead > 4 * behind and ahead >= LEAST_SHARE * (among or self.total)
        return self.leader if is_clear else None

    def against(self, learnt: str) -> str | None:
        """The learnt convention, unless the file as a whole is plainly in the other one."""
        odd = self.count(self.other(learnt))
        usual = self.count(learnt)
        if odd <= max(2, usual, 0.15 * self.total) or not self.either.any():
            return learnt
        if odd >= max(5 + 4 * usual, 0.3 * self.total):
            return self.other(learnt)
        return None
