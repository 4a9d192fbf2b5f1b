"""Finds rows that are copies of each other, which a model could score on by memory alone."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from blake3 import blake3

from eventflow.tables.submission import Array


def copy_groups(features: Sequence[pd.Series], targets: pd.DataFrame, is_part: bool = False) -> Array | None:
    """A number for each row, from 0, which rows with the same features share. None if no row is a copy.

    In a table of a few categories, rows are equal by nature, and new rows will be too. So two of three signs
    are needed: the different rows are many, the columns could have given far more, and equal rows have equal
    labels. A column that differs in every row, such as a record's number, is passed over. Where only a part
    of the columns is compared, all three signs are needed, from more rows than chance would give.
    """
    groups = np.zeros(len(targets), dtype=np.int64)
    possible = 1
    for column in features:
        codes, levels = pd.factorize(column)
        if len(levels) == len(codes):
            is_part = True
            continue
        if int(groups.max()) * len(levels) > 2**62:
            groups = pd.factorize(groups)[0]
        groups = groups * len(levels) + codes
        possible *= len(levels)
    if np.diff(np.sort(groups)).all():
        return None
    groups = pd.factorize(groups)[0]
    _, firsts = np.unique(groups, return_index=True)
    repeats = np.flatnonzero(firsts[groups] != np.arange(len(groups)))
    agree = (targets.iloc[repeats].to_numpy() == targets.iloc[firsts[groups[repeats]]].to_numpy()).all(axis=1)
    signs = (len(firsts) >= max(30, len(groups) / 10), possible >= 20 * len(firsts), agree.mean() >= 0.95)
    are_copies = sum(signs) >= 2
    if is_part:
        are_copies = all(signs) and len(repeats) >= max(10, len(groups) / 50)
    return np.asarray(groups) if are_copies else None


def file_contents(files: dict[int, Path], rows: pd.Index) -> pd.Series:
    """A text for each row that is the same for equal files. Only files of the same size are read."""
    sizes = {row: path.stat().st_size for row, path in files.items()}
    counts = Counter(sizes.values())
    contents = {
        row: blake3().update_mmap(files[row]).hexdigest() if counts[size] > 1 else str(size)
        for row, size in sizes.items()
    }
    return pd.Series(contents, dtype=str).reindex(rows, fill_value="")
