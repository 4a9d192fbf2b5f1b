"""The statistics behind a verdict. SciPy has them too, but takes longer to import than most commands run."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean


def t_quantile(degrees: int, alpha: float = 0.05) -> float:
    """How many standard errors wide each side of Student's two-sided interval is."""
    p = 1 - alpha / 2
    if degrees == 1:
        return math.tan(math.pi * (p - 0.5))
    if degrees == 2:
        return (2 * p - 1) / math.sqrt(2 * p * (1 - p))
    # The Cornish-Fisher expansion, Abramowitz and Stegun 26.7.5.
    z = NormalDist().inv_cdf(p)
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def mean(values: Sequence[float]) -> float:
    """Of equal values, exactly that value."""
    return values[0] if all_same(values) else fmean(values)


def sum_of_squares(values: Sequence[float]) -> float:
    if all_same(values):
        return 0.0
    middle = fmean(values)
    return math.fsum((value - middle) * (value - middle) for value in values)


def standard_error(values: Sequence[float]) -> float:
    """Of their mean. There must be two or more."""
    return math.sqrt(sum_of_squares(values) / (len(values) - 1) / len(values))


def paired_error(ours: Sequence[float], theirs: Sequence[float]) -> float | None:
    """The standard error of the difference of two scores, from their scores on the same cases."""
    if len(ours) != len(theirs) or len(ours) < 2:
        return None
    return standard_error([one - other for one, other in zip(ours, theirs, strict=True)])


def same(one: float, other: float) -> bool:
    """Equal but for rounding, as when threads add the same numbers in another order."""
    return math.isclose(one, other, rel_tol=1e-12)


def negligible(one: float, other: float) -> bool:
    """Whether they differ only past the ninth digit, as two runs of a solver to its tolerance do."""
    return math.isclose(one, other, rel_tol=1e-9)


def all_same(values: Sequence[float]) -> bool:
    return all(same(value, values[0]) for value in values)
