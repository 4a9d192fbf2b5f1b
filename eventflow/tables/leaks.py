"""Notices what would give the answers away: a feature that is the target, or another file with labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.file_types import is_table_file
from eventflow.tables.labels import Labels
from eventflow.tables.metrics import spearman
from eventflow.tables.numbers import as_floats
from eventflow.tables.problem import Problem
from eventflow.tables.reading import read_table
from eventflow.tables.sources import is_loose_table

RESERVED = ("train.csv", "test.csv", "sample_submission.csv", "columns.json")
SAMPLE_ROWS = 5000


def leaking_features(cells: pd.DataFrame, features: dict[str, str], labels: Labels) -> list[str]:
    """A notice for each feature that only restates a target."""
    cells = cells.iloc[:: max(1, len(cells) // SAMPLE_ROWS)]
    return [
        f"The feature {name!r} gives the target {target!r} away, so scores will look too good. "
        f"Unless it is known before the target is, leave it out with --drop."
        for target in labels.values
        for name, kind in features.items()
        if _is_restated(cells[target], cells[name], kind == "number" and labels.kind == "regression")
    ]


def row_numbers(cells: pd.DataFrame, features: dict[str, str], labels: Labels) -> list[str]:
    """A notice for each feature that follows the order of a file which is sorted by its target."""
    count = len(cells)
    cells = cells.iloc[:: max(1, count // SAMPLE_ROWS)]
    notices = []
    for name, kind in features.items():
        if kind not in ("number", "category") or not cells[name].is_unique:
            continue
        digits = cells[name].str.replace(r"^[^\d.-][^\d.]*", "", regex=True)  # As in S0017.
        if not digits.str.fullmatch(r"\d+").all():
            continue
        numbers = as_floats(digits)
        is_counter = numbers.is_monotonic_increasing or np.ptp(numbers) < 1.2 * count
        order = np.argsort(numbers.to_numpy())
        notices += [
            f"The feature {name!r} puts the rows in the order of the target {target!r}. If it only numbers "
            "the rows, the scores will look too good: leave it out with --drop."
            for target in labels.values
            if _is_sorted(cells[target].iloc[order], labels.kind == "regression", is_counter)
        ]
    return notices


def _is_sorted(target: pd.Series, are_numbers: bool, roughly: bool) -> bool:
    """With `roughly`, a few rows may be out of place, and a class may come in several blocks."""
    if are_numbers:
        amounts = as_floats(target)
        if roughly:
            return abs(spearman(amounts.to_numpy(), np.arange(len(amounts))[:, None])) > 0.95
        return bool(amounts.is_monotonic_increasing or amounts.is_monotonic_decreasing)
    codes, classes = pd.factorize(target)
    by_chance = len(codes) * (1 - ((np.bincount(codes) / len(codes)) ** 2).sum())
    most_changes = max(len(classes) - 1, by_chance / 4 if roughly else 0)
    return bool(1 < len(classes) < len(target) / 5 and np.count_nonzero(np.diff(codes)) <= most_changes)


def _is_restated(target: pd.Series, feature: pd.Series, are_numbers: bool) -> bool:
    """Whether the feature is the target itself, in another unit, or with other names for its classes."""
    target = target[feature != ""]
    feature = feature[feature != ""]
    if len(target) < 20 or target.nunique() < 2 or feature.nunique() < 2:
        return False
    if are_numbers:
        return bool(abs(np.corrcoef(target.astype(float), feature.astype(float))[0, 1]) > 0.99999)
    is_renamed = (
        target.nunique() < len(target) / 2 and (target.factorize()[0] == feature.factorize()[0]).all()
    )
    return bool(is_renamed or (target == feature).all())


def may_hold_labels(name: str, path: Path, problem: Problem) -> bool:
    """Whether a file is named as training data or answers, or is a table with the id or a target."""
    if re.search(r"(?i)(?<![a-z])(train(ing)?|answers?|solutions?|private)(?![a-z])", name):
        return True
    if not is_table_file(path) and not is_loose_table(path):
        return False
    try:
        table = read_table(path)
    except EventflowError:
        return False
    return any(table.find(column) for column in (*problem.labels.values, problem.id) if column)
