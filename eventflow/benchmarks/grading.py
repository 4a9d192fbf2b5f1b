"""Scores a delivered submission on the true test answers, by MLE-bench's rules. Nothing else reads them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables import competitions
from eventflow.tables.cleaning import Cleaner, respelled
from eventflow.tables.forms import delivery
from eventflow.tables.labels import metric_name
from eventflow.tables.metrics import METRICS
from eventflow.tables.problem import read_problem
from eventflow.tables.reading import TextTable, listing, read_table
from eventflow.tables.sources import Source, find_table, locate
from eventflow.tables.submission import Array

ANSWER_NAMES = ("answers", "test", r"(?!gold|sample).*")
# Where one of MLE-bench's graders departs from matching rows on their key, in any order of columns.
BY_POSITION = ("nomad2018-predict-transparent-conductors",)
FIXED_FIRST_COLUMN = ("spooky-author-identification", "detecting-insults-in-social-commentary")


@dataclass(frozen=True)
class Grade:
    competition: str
    submission: str  # The file that was graded.
    metric: str | None = None  # None, like the score, for a metric that only MLE-bench has.
    score: float | None = None  # A competition's is rounded to five decimals, as its medals are.
    medal: str | None = None  # "gold", "silver", "bronze" or "none"; None with no leaderboard.
    above_median: bool | None = None
    thresholds: dict[str, float] = field(default_factory=dict)  # Of gold, silver, bronze and median.


def grade(source: Path, options: TableOptions, submission: Path, leaderboards: Path | None = None) -> Grade:
    located = locate(source)
    entry = read_table(submission)
    if located.competition is None:
        return Grade(located.name, str(submission), *_own_score(located, options, entry))
    metric = competitions.lite_metric(located)
    if metric is None:
        metric = metric_name(options.metric or competitions.described_metric(located))
    score = round(_competition_score(located, located.competition, metric, entry), 5)
    graded = Grade(located.competition.name, str(submission), metric, score)
    if (scores := _leaderboard(located.competition, leaderboards)) is None:
        return graded
    limits = medal_thresholds(scores)
    sign = 1 if scores[0] < scores[-1] else -1
    won = (medal for medal in ("gold", "silver", "bronze") if sign * score <= sign * limits[medal])
    above = sign * score < sign * limits["median"]
    return replace(graded, medal=next(won, "none"), above_median=above, thresholds=limits)


def grade_entry(competition: Path, entry: Path, leaderboards: Path | None) -> Grade:
    """Grade the entry of a competition that has its own package. Only MLE-bench Lite's metrics are known."""
    if competitions.lite_metric(locate(competition)):
        return grade(competition, TableOptions(), entry, leaderboards)
    return Grade(competition.name, str(entry))


def medal_thresholds(scores: list[float]) -> dict[str, float]:
    """Kaggle's medal ranks, for a leaderboard with the best team first."""
    teams = len(scores)
    if teams < 250:
        ranks = (teams // 10 if teams < 100 else 10, teams // 5, teams * 2 // 5)
    else:
        ranks = (10 + teams // 500, max(50, teams // 20), max(100, teams // 10))
    medals = zip(("gold", "silver", "bronze"), ranks, strict=True)
    return {medal: scores[max(rank, 1) - 1] for medal, rank in medals} | {"median": float(np.median(scores))}


def _leaderboard(competition: Path, leaderboards: Path | None) -> list[float] | None:
    inner = ("", "competitions", "mlebench/competitions")
    folders = [leaderboards / part / competition.name for part in inner] if leaderboards else []
    paths = (folder / "leaderboard.csv" for folder in (*folders, competition))
    if (path := next((path for path in paths if path.is_file()), None)) is None:
        if leaderboards:
            raise EventflowError(
                f"{leaderboards} has no {competition.name}/leaderboard.csv. "
                "Give --leaderboards the folder mlebench/competitions of a checkout of MLE-bench."
            )
        return None
    try:
        scores: list[float] = pd.read_csv(path)["score"].astype(float).dropna().tolist()
    except (KeyError, ValueError):
        scores = []
    if not scores:
        raise EventflowError(
            f"{path} has no column of scores. If it is a Git LFS pointer, run `git lfs pull`."
        )
    return scores


def _reject(entry: TextTable, reason: str) -> NoReturn:
    raise EventflowError(f"{entry.path} is no valid submission: {reason}.")


def _competition_score(source: Source, folder: Path, metric: str, entry: TextTable) -> float:
    private = folder / "prepared" / "private"
    path = find_table(private, ANSWER_NAMES) if private.is_dir() else None
    if path is None or source.sample is None:
        raise EventflowError(
            f"{folder} lacks its answers or its sample submission. Run `mlebench prepare` again."
        )
    answers = read_table(path)
    sample = read_table(source.sample)
    keys = competitions.sample_keys(sample, read_table(source.test) if source.test else None)
    predicted = [name for name in sample.cells if name not in keys]
    key = max(keys, key=lambda name: sample.cells[name].nunique())
    _check_shape(entry, predicted if folder.name in BY_POSITION else [key, *predicted], len(answers.cells))
    if folder.name in FIXED_FIRST_COLUMN and entry.cells.columns[0] != sample.cells.columns[0]:
        _reject(entry, f"its first column must be {sample.cells.columns[0]!r}")
    if folder.name not in BY_POSITION and key in answers.cells:
        # A key may repeat, so both sides are sorted rather than joined.
        answers.cells = answers.cells.sort_values(key, kind="stable")
        entry.cells = entry.cells.sort_values(key, kind="stable")
        if not np.array_equal(answers.cells[key], entry.cells[key]):
            _reject(entry, f"its {key!r} values are not those of {sample.path.name}")
    if metric == "log_loss" and len(predicted) > 1:
        if extra := [name for name in entry.cells if name not in sample.cells]:
            _reject(entry, f"it has the extra columns {listing(extra)}")
        return _measure(metric, _true_classes(answers, predicted), _probabilities(entry, predicted))
    if absent := [name for name in predicted if name not in answers.cells]:
        raise EventflowError(
            f"{path} has no {listing(absent)}. Grade this competition with `mlebench grade`."
        )
    return float(np.mean([_column_score(metric, answers.cells[name], entry, name) for name in predicted]))


def _true_classes(answers: TextTable, classes: list[str]) -> Array:
    """Class indexes, from one-hot columns or from a column of labels."""
    if all(name in answers.cells for name in classes):
        return np.asarray(answers.cells[classes].astype(float).to_numpy().argmax(axis=1))
    for _, cells in answers.cells.items():
        if cells.isin(classes).all():
            return np.asarray(pd.Index(classes).get_indexer(cells))
    raise EventflowError(f"{answers.path} names no classes. Grade this competition with `mlebench grade`.")


def _own_score(source: Source, options: TableOptions, entry: TextTable) -> tuple[str, float]:
    """A user's own test file has answers when it holds the targets too."""
    problem = read_problem(source, options)
    labels = problem.labels
    test = problem.test
    scores = []
    if test is None or any(name not in test.cells for name in labels.values):
        raise EventflowError(
            f"{source.name} has no true test answers. Only an MLE-bench competition can be graded, or a "
            f"folder whose test file has {listing(labels.values)} too."
        )
    delivered, _ = delivery(problem)
    _check_shape(entry, [header for header, _, _ in delivered], len(test.cells))
    cleaner = Cleaner(test)
    rows = entry.cells
    for name in labels.values:
        kind = "number" if labels.kind == "regression" else cleaner.kind(name)
        truth = cleaner.clean(name, kind, strict=True)
        entry.cells = rows[(truth != "").to_numpy()]
        truth = truth[truth != ""]
        if classes := labels.classes.get(name):
            truth = respelled(truth, classes)
            if len(truth) and not truth.isin(classes).any():
                raise EventflowError(
                    f"{test.cite(name, truth.index[0])}, and no row has one of {listing(classes, 5)}. "
                    "Spell the answers as in the training rows."
                )
        columns = {index: header for header, target, index in delivered if target == name}
        if METRICS[labels.metric].takes != "probabilities":
            scores.append(_column_score(labels.metric, truth, entry, columns[None]))
            continue
        shares = _probabilities(entry, [columns[i] for i in sorted(i for i in columns if i is not None)])
        # A class that training never saw has been given a probability of 0.
        indexes = pd.Index(labels.classes[name]).get_indexer(truth)
        if (indexes < 0).any():
            indexes = np.where(indexes < 0, shares.shape[1], indexes)
            shares = np.pad(shares, ((0, 0), (0, 1)))
        scores.append(_measure(labels.metric, indexes, shares))
    return labels.metric, float(np.mean(scores))


def _check_shape(entry: TextTable, columns: list[str], rows: int) -> None:
    if absent := [name for name in columns if name not in entry.cells]:
        _reject(entry, f"it lacks {listing(absent)}")
    if len(entry.cells) != rows:
        _reject(entry, f"it has {len(entry.cells)} rows, and the answers have {rows}")


def _column_score(metric: str, truth: pd.Series, entry: TextTable, name: str) -> float:
    if METRICS[metric].takes == "numbers":
        numbers = _numbers(entry, [name])
        if metric == "rmsle" and (numbers <= -1).any():
            _reject(entry, f"{name!r} has a value of -1 or less")
        return _measure(metric, truth.astype(float).to_numpy(), numbers)
    if METRICS[metric].takes == "probabilities":
        indexes, _ = _class_indexes(truth)
        return _measure(metric, indexes, _probabilities(entry, [name]))
    indexes, count = _class_indexes(pd.concat([truth, entry.cells[name]]))
    true, guessed = np.split(indexes, 2)
    return _measure(metric, true, guessed[:, None] if metric == "accuracy" else np.eye(count)[guessed])


def _class_indexes(labels: pd.Series) -> tuple[Array, int]:
    """Each label's class, and the number of classes. Labels are ordered as numbers if they all are."""
    numbers = pd.to_numeric(labels, errors="coerce")
    indexes, classes = pd.factorize(labels if numbers.isna().any() else numbers, sort=True)
    return indexes, len(classes)


def _numbers(entry: TextTable, columns: list[str]) -> Array:
    numbers = entry.cells[columns].apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0]
        _reject(entry, f"row {entry.cells.index[row]} has no finite number under {columns[column]!r}")
    return np.asarray(numbers)


def _probabilities(entry: TextTable, columns: list[str]) -> Array:
    shares = _numbers(entry, columns)
    if ((shares < 0) | (shares > 1)).any():
        _reject(entry, "a probability is not between 0 and 1")
    if len(columns) > 1 and not np.allclose(shares.sum(axis=1), 1, atol=1e-6):
        _reject(entry, "a row's probabilities do not sum to 1")
    return shares if len(columns) > 1 else np.hstack([1 - shares, shares])


def _measure(metric: str, truth: Array, predicted: Array) -> float:
    if not len(truth) or not np.isfinite(score := METRICS[metric].measure(truth, predicted)):
        raise EventflowError(
            f"The test answers have fewer than two values, so {metric} is undefined on them."
        )
    return score
