"""What is known of a final answer beyond its search score. It is stored, and never shown to a researcher."""

from typing import Literal

from eventflow.core.estimates import standard_error
from eventflow.core.values import Evidence, Value


class Holdout(Value, frozen=True, kw_only=True):
    """An answer's score on rows that chose nothing."""

    score: float
    std_error: float | None = None
    cases: tuple[float, ...] = ()
    chance: float | None = None  # What the trivial `reference` scores on those rows.
    reference: str = "A constant answer"


class Series(Value, frozen=True, kw_only=True):
    name: str = ""
    x: tuple[float, ...] = ()
    y: tuple[float, ...] = ()


class Chart(Value, frozen=True, kw_only=True):
    """A chart that a kind of task adds to the report.

    In `bars`, each series is one named bar. In a `grid` it is a row, and the columns have the rows' names.
    """

    kind: Literal["points", "lines", "bars", "grid"]
    title: str
    caption: str
    series: tuple[Series, ...]
    x_label: str = ""
    y_label: str = ""
    guide: Literal["zero", "diagonal"] | None = None  # Where a perfect answer lies.


def holdout_of(evidence: Evidence) -> Holdout | None:
    """Without cases, the holdout is taken to be as noisy as the search rows."""
    if evidence.holdout is None:
        return None
    cases = evidence.holdout_cases
    error = standard_error(cases) if len(cases) > 1 else evidence.std_error
    return Holdout(score=evidence.holdout, std_error=error, cases=cases, chance=evidence.chance)
