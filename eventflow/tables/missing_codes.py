"""Notices numbers, such as -999, that a file writes where it has no value."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from eventflow.tables import numbers
from eventflow.tables.columns import sample
from eventflow.tables.labels import Labels
from eventflow.tables.submission import Array

NINES = r"-?9{2,}(\.9+|[78])?"
ROUND = r"-\d0+|-?(32767|32768|65535|2147483647)"
MOST_CODES = 3  # At each end. A survey has one for each reason, such as 97, 98 and 99.


def coded_features(cells: pd.DataFrame, features: dict[str, str]) -> list[str]:
    """A notice for each code that the features seem to hold."""
    columns: dict[str, list[str]] = {}
    for name, kind in features.items():
        for code in _codes(sample(cells[name])) if kind == "number" else ():
            columns.setdefault(code, []).append(repr(name))
    return [
        f"{code} may be a code for a missing value in {', '.join(names[:8])}. If so, give --missing {code}."
        for code, names in columns.items()
    ]


def coded_targets(labels: Labels) -> Iterator[str]:
    for name, values in labels.values.items():
        classes = pd.Series(labels.classes.get(name, []), dtype=str)
        codes = []
        if labels.kind == "regression" or (len(classes) and numbers.are_whole(classes)):
            codes = _codes(values)
        if not codes and 2 < len(classes) < 50:
            codes = classes[classes.str.fullmatch(NINES)].tolist()
        if codes:
            yield (
                f"The target {name!r} is {' or '.join(codes)} in {values.isin(codes).sum():,} of "
                f"{len(values):,} rows, apart from its other values. If that is a code for a missing value, "
                f"the model learns it: give {' '.join(f'--missing {code}' for code in codes)}."
            )


def _codes(clean: pd.Series) -> list[str]:
    values, counts = np.unique(numbers.as_floats(clean), return_counts=True)
    codes = []
    for _ in ("lowest", "highest"):
        sizes = range(min(MOST_CODES, len(values) - 4), 0, -1)
        size = next((size for size in sizes if _lead_with_codes(values, counts, size)), 0)
        codes += sorted(values[:size])
        values = values[size:][::-1]
        counts = counts[size:][::-1]
    return [_spelled(code) for code in codes]


def _lead_with_codes(values: Array, counts: Array, size: int) -> bool:
    """Whether each of the first `size` values recurs, stands apart from the rest, and looks made up."""
    rest = values[size:]
    span = np.ptp(rest)
    step = np.median(abs(np.diff(rest[:10])))
    usual_count = np.sort(counts[size:])[-2]  # The commonest may be a spike too, at zero or at a cap.
    for value, count in zip(values[:size], counts, strict=False):
        gap = abs(value - rest[0])
        is_nines = re.fullmatch(NINES, _spelled(value)) is not None
        is_round = re.fullmatch(ROUND, _spelled(value)) is not None
        is_spike = value != 0 and count > 2 * usual_count
        is_sole_negative = value < 0 <= rest.min() and (value.is_integer() or is_nines)
        recurs = count >= (1 if is_nines and gap > 5 * span else max(3, counts.sum() / 500))
        signs = (
            is_nines and gap > span / 4,
            is_round and gap > (span / 10 if is_spike else span),
            is_spike and gap > span,
            is_sole_negative and (gap > 3 * step or is_spike),
            value != 0 and gap > 100 * span,
        )
        if not (recurs and any(signs)):
            return False
    return True


def _spelled(value: float) -> str:
    return str(value).removesuffix(".0")
