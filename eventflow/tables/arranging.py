"""Decides where each row of a package goes, and under which key."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from blake3 import blake3

from eventflow.core.errors import EventflowError
from eventflow.core.values import Caution
from eventflow.tables import duplicates, splitting
from eventflow.tables.labels import Labels
from eventflow.tables.memory import release_memory
from eventflow.tables.problem import Problem
from eventflow.tables.reading import listing
from eventflow.tables.splitting import SEARCH, TRAIN
from eventflow.tables.submission import Array


@dataclass
class Rows:
    """All rows, the labelled ones first and then the user's test rows, and where each of them goes."""

    cells: pd.DataFrame  # Clean text: the key, features, group, time and targets.
    parts: Array  # Of the labelled rows.
    groups: Array
    train: Array  # Places in `cells`, in the order of train.csv; likewise the next two.
    test: Array
    kept_back: Array
    keys: Array
    has_duplicates: bool


def fingerprint(labels: Labels, seed: int) -> bytes:
    truth = labels.truth.to_numpy()
    content = "\0".join(truth.ravel()).encode() if labels.kind == "label" else truth.astype("<f8").tobytes()
    return blake3(f"{seed}:".encode() + content).digest()


def arrange(
    problem: Problem, cells: pd.DataFrame, files: list[dict[int, Path]], key: str, seed: int, salt: str | None
) -> Rows:
    """`files` are those of the labelled rows. With no salt, the rows go where release 0.1.0 put them."""
    labels = problem.labels
    count = len(labels.values)
    random = np.random.default_rng(int.from_bytes(fingerprint(labels, seed) + bytes.fromhex(salt or "")))
    groups = None
    times = None
    if problem.group:
        groups = pd.factorize(cells[problem.group].iloc[:count])[0]
    if problem.time:
        moments = cells[problem.time].iloc[:count]
        numbers = pd.to_numeric(moments, errors="coerce")
        times = pd.factorize(moments if numbers.isna().any() else numbers, sort=True)[0]
    apart = None
    if salt and groups is None and times is None:
        apart = _split_by_copies(problem, cells.iloc[:count], files, random)
    if apart:
        parts, groups = apart
    else:
        parts = splitting.split(labels, groups, times, random, splitting.MAX_PART_ROWS if salt else count)
        if salt and (problem.group or problem.time) and not problem.source.competition:
            problem.cautions += _copies_on_both_sides(problem, cells.iloc[:count], files, parts)
    release_memory()
    order = random.permutation(count)
    if times is not None:
        order = order[np.argsort(times[order], stable=True)]
    train = order[parts[order] == TRAIN]
    kept_back = order[parts[order] != TRAIN]
    test = random.permutation(np.concatenate([kept_back, np.arange(count, len(cells))]))
    keys = np.argsort(np.concatenate([test, train])) + 1
    problem.notices += _split_notices(labels, parts, kept_back)
    cells = pd.concat([pd.Series(keys, name=key), cells], axis=1)
    if groups is None:
        groups = np.arange(count)
    return Rows(cells, parts, groups, train, test, kept_back, keys, has_duplicates=apart is not None)


def _copies(problem: Problem, cells: pd.DataFrame, files: list[dict[int, Path]]) -> Array | None:
    labels = problem.labels
    blocks = [name for name in (problem.group, problem.time) if name]
    columns = [cells[name] for name in cells if name not in (*labels.values, *blocks)]
    columns += [duplicates.file_contents(by_row, labels.values.index) for by_row in files]
    return duplicates.copy_groups(columns, labels.truth, is_part=bool(blocks))


def _copies_on_both_sides(
    problem: Problem, cells: pd.DataFrame, files: list[dict[int, Path]], parts: Array
) -> list[Caution]:
    """A split by group or time does not keep together the copies that differ in it."""
    if (copies := _copies(problem, cells, files)) is None:
        return []
    is_seen = np.isin(copies[parts != TRAIN], copies[parts == TRAIN])
    message = (
        f"{is_seen.sum():,} of {len(is_seen):,} kept-back rows are duplicates of a training row, but for "
        f"{problem.group or problem.time!r}. If they are the same cases, the scores are too good."
    )
    return [Caution(kind="duplicates", message=message)] if is_seen.mean() > 0.02 else []


def _split_by_copies(
    problem: Problem, cells: pd.DataFrame, files: list[dict[int, Path]], random: np.random.Generator
) -> tuple[Array, Array] | None:
    """Each row's part and its group of copies, if there are copies and they can be kept together."""
    labels = problem.labels
    copies = _copies(problem, cells, files)
    release_memory()
    if copies is None:
        return None
    repeats = f"{len(copies) - copies.max() - 1:,} of {len(copies):,} rows are duplicates of another row"
    try:
        parts = splitting.split_whole(labels, copies, random)
    except EventflowError:
        message = (
            f"{repeats}, and too few differ to keep them apart. The scores are of rows seen in training."
        )
        problem.cautions.append(Caution(kind="duplicates", message=message))
        return None
    problem.notices.append(f"{repeats}. Rows with the same features stay on one side of the split.")
    return parts, copies


def _split_notices(labels: Labels, parts: Array, kept_back: Array) -> list[str]:
    search = int((parts == SEARCH).sum())
    sizes = (
        f"Of {len(parts):,} labelled rows, {search:,} are kept back for the search score and "
        f"{len(kept_back) - search:,} for the holdout score."
    )
    if search < 30:
        sizes += " So few rows give noisy scores."
    notices = [sizes]
    for name, classes in labels.classes.items():
        scored = set(labels.values[name].iloc[kept_back])
        if unscored := [label for label in classes if label not in scored]:
            notices.append(
                f"No kept-back row has {name!r} = {listing(unscored, 5)}, so the scores say nothing of that."
            )
    return notices
