"""An evaluator's score for each case, by which two results are compared in pairs."""

import math
from statistics import fmean
from typing import Any

MAX_BATCHES = 100  # Enough to estimate a standard error, and few enough to keep in every event.


def read_cases(values: Any, score: float | None, name: str) -> tuple[float, ...]:
    """The cases, or the means of batches of them. Raises ValueError if they cannot be used."""
    if values is None:
        return ()
    are_numbers = isinstance(values, list) and all(isinstance(value, int | float) for value in values)
    if not are_numbers or len(values) < 2 or not all(abs(value) < 1e150 for value in values):
        raise ValueError(f"`{name}` is not a list of two or more finite numbers")
    mean = fmean(values)
    slack = 0.01 * fmean(abs(value - mean) for value in values)  # Either may have been rounded.
    if score is None or not math.isclose(mean, score, rel_tol=0.001, abs_tol=slack):
        raise ValueError(f"the mean of `{name}` is {mean:.6g}, and not the score that it belongs to")
    if len(values) <= MAX_BATCHES:
        return tuple(map(float, values))
    return tuple(fmean(values[start::MAX_BATCHES]) for start in range(MAX_BATCHES))
