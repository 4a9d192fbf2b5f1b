"""Chooses the rows to keep back: a tenth for the search score and a tenth for the holdout score."""

import math

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.labels import Labels
from eventflow.tables.metrics import constant_score
from eventflow.tables.submission import Array

TRAIN = 0
SEARCH = 1
HOLDOUT = 2
MIN_ROWS = 30
MIN_PART_ROWS = 2
MAX_PART_ROWS = 50_000  # More would slow each submission, and sharpen its score but little.


def split(
    labels: Labels, groups: Array | None, times: Array | None, random: np.random.Generator, most_rows: int
) -> Array:
    """Each row's part. `groups` and `times` are whole numbers from 0, and `times` rise with time.

    A kept-back part has about `most_rows` at most.
    """
    count = len(labels.values)
    if count < MIN_ROWS:
        raise EventflowError(
            f"The table has {count} labelled rows, too few to keep some back and score on them. "
            f"It needs {MIN_ROWS} at least."
        )
    truth = labels.truth.to_numpy()
    if groups is None and times is None:
        parts = _stratified(labels, truth, random, _one_in(count, most_rows))
    else:
        parts = _in_blocks(groups, times, random, min(count / 10, most_rows))
    if groups is not None and times is not None and (parts[times == 0] != TRAIN).any():
        raise EventflowError(
            "Too few groups begin later than the others, so no later groups can be kept back. To predict "
            "later rows of known groups, give --time-column alone; to predict new groups, --group alone."
        )
    return _checked(labels, parts, groups, in_blocks=groups is not None or times is not None)


def split_whole(labels: Labels, copies: Array, random: np.random.Generator) -> Array:
    """A stratified split in which the copies of a row go where the first of them goes."""
    _, firsts, sizes = np.unique(copies, return_index=True, return_counts=True)
    truth = labels.truth.to_numpy()[firsts]
    parts = _stratified(labels, truth, random, _one_in(len(copies), MAX_PART_ROWS))
    parts[sizes > len(copies) / 5] = TRAIN
    if len(copies) < MIN_ROWS or min((parts == part).sum() for part in (SEARCH, HOLDOUT)) < MIN_PART_ROWS:
        raise EventflowError("Too few rows differ from each other.")
    return _checked(labels, parts[copies], copies, in_blocks=False)


def _one_in(count: int, most_rows: int) -> int:
    return max(10, math.ceil(count / most_rows))


def _checked(labels: Labels, parts: Array, groups: Array | None, in_blocks: bool) -> Array:
    truth = labels.truth.to_numpy()
    if labels.classes:
        _train_on_every_class(parts, truth, groups)
    for part in (SEARCH, HOLDOUT):
        _check_part(labels, truth[parts == part], in_blocks)
    return parts


def _train_on_every_class(parts: Array, truth: Array, groups: Array | None) -> None:
    """For each class that training lacks, move one of its rows there, with that row's group."""
    for column in truth.T:
        for label in np.setdiff1d(column, column[parts == TRAIN]):
            row = np.flatnonzero(column == label)[0]
            if groups is None:
                parts[row] = TRAIN
            else:
                parts[groups == groups[row]] = TRAIN


def _stratified(labels: Labels, truth: Array, random: np.random.Generator, one_in: int) -> Array:
    """Line the rows up by label, and draw one of every `one_in` neighbours for each kept-back part."""
    order = random.permutation(len(truth))
    if labels.classes:
        rarest_last = np.argsort([-np.unique_counts(column).counts.min() for column in truth.T], stable=True)
        order = order[np.lexsort(truth[order].T[rarest_last])]
    elif labels.kind == "regression":
        # Broad bands keep the parts alike, yet do not make the holdout a twin of the search rows.
        bands = pd.Series(truth[order, 0]).rank(method="first").to_numpy() * 5 // (len(truth) + 1)
        order = order[np.argsort(bands, stable=True)]
    deal = np.full(one_in, TRAIN, dtype=np.int8)
    deal[[0, one_in // 2]] = SEARCH, HOLDOUT
    parts = np.empty(len(truth), dtype=np.int8)
    parts[order] = np.resize(np.roll(deal, random.integers(one_in)), len(truth))
    return parts


def _in_blocks(
    groups: Array | None, times: Array | None, random: np.random.Generator, part_rows: float
) -> Array:
    """Never split a group, or without groups a timestamp. With times, those that begin last are kept back."""
    blocks = np.asarray(times if groups is None else groups)
    sizes = np.bincount(blocks)
    order = random.permutation(len(sizes))
    if times is None:
        # A group that would swamp a kept-back tenth stays in training.
        order = order[np.argsort(sizes[order] <= len(blocks) / 5, stable=True)]
    else:
        order = order[np.argsort(pd.Series(times).groupby(blocks).min().to_numpy()[order], stable=True)]
    parts = np.full(len(sizes), TRAIN)
    left = order.tolist()
    for part in (HOLDOUT, SEARCH):
        taken = 0
        while len(left) > 1 and (taken < MIN_PART_ROWS or taken + sizes[left[-1]] / 2 < part_rows):
            taken += sizes[left[-1]]
            parts[left.pop()] = part
    return np.asarray(parts[blocks])


def _check_part(labels: Labels, truth: Array, in_blocks: bool) -> None:
    remedy = "Add rows, or name a finer --group or --time-column" if in_blocks else "Add rows"
    if len(truth) < MIN_PART_ROWS:
        raise EventflowError(
            f"Too few rows can be kept back with every class and group in training. {remedy}."
        )
    widths = [len(labels.classes.get(name, ())) or 1 for name in labels.values]
    # With a single label in a part, kappa would be undefined for a perfect prediction alone.
    is_constant = labels.metric == "qwk" and (truth == truth[0]).all()
    if is_constant or np.isnan(constant_score(labels.metric, truth, widths)):
        raise EventflowError(
            f"A kept-back tenth has only one value of the target, so {labels.metric} is undefined. "
            f"{remedy}, or use --metric {'log_loss' if labels.classes else 'rmse'}."
        )
