"""Scores a delivered submission on the true test answers, by MLE-bench's rules. Nothing else reads them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables import competitions
from eventflow.tables.cleaning import Cleaner
from eventflow.tables.file_types import table_form
from eventflow.tables.forms import delivery
from eventflow.tables.labels import metric_name
from eventflow.tables.metrics import METRICS
from eventflow.tables.problem import read_problem
from eventflow.tables.reading import TextTable, listing, read_table
from eventflow.tables.sources import Source, find_table, locate
from eventflow.tables.spelling import respelled
from eventflow.tables.submission import Array, as_text

ANSWER_NAMES = ("answers", "test", r"(?!gold|sample).*")


@dataclass(frozen=True)
class Rules:
    """Where one of MLE-bench's graders departs from the usual ones."""

    by_position: bool = False  # It never reads the key.
    takes_extra_columns: bool = True
    fixed_columns: int = 0  # So many leading columns are read by their place, so they must be the sample's.
    needs_probabilities: bool = True
    skips_negative_rows: bool = False  # Rows labelled -1 are in the entry, but are not scored.


RULES = {
    "jigsaw-toxic-comment-classification-challenge": Rules(
        takes_extra_columns=False, fixed_columns=7, needs_probabilities=False, skips_negative_rows=True
    ),
    "leaf-classification": Rules(takes_extra_columns=False),
    "nomad2018-predict-transparent-conductors": Rules(by_position=True),
    "plant-pathology-2020-fgvc7": Rules(takes_extra_columns=False, needs_probabilities=False),
    "spooky-author-identification": Rules(takes_extra_columns=False, fixed_columns=1),
}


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
    if located.competition is None:
        entry = read_table(submission, to_predict=True)
        return Grade(located.name, str(submission), *_own_score(located, options, entry))
    metric = competitions.lite_metric(located)
    if metric is None:
        metric = metric_name(options.metric or competitions.described_metric(located))
    entry = _read_as_mle_bench(submission)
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
    rules = RULES.get(folder.name, Rules())
    answers = _read_as_mle_bench(path)
    sample = read_table(source.sample, to_predict=True)
    keys = competitions.sample_keys(sample, read_table(source.test) if source.test else None)
    predicted = [name for name in sample.cells if name not in keys]
    key = max(keys, key=lambda name: sample.cells[name].nunique())
    _check_shape(entry, predicted if rules.by_position else [key, *predicted], len(answers.cells))
    _check_columns(entry, list(sample.cells), rules)
    is_keyed = not rules.by_position and key in answers.cells
    if is_keyed and not np.array_equal(_sort(answers, key), _sort(entry, key)):
        _reject(entry, f"its {key!r} values are not those of {sample.path.name}")
    if metric == "log_loss" and len(predicted) > 1:
        return _measure(metric, _true_classes(answers, predicted), _probabilities(entry, predicted))
    if absent := [name for name in predicted if name not in answers.cells]:
        raise EventflowError(
            f"{path} has no {listing(absent)}. Grade this competition with `mlebench grade`."
        )
    if rules.skips_negative_rows:
        is_scored = (answers.cells[predicted].astype(float).sum(axis=1) >= 0).to_numpy()
        answers.cells = answers.cells[is_scored]
        entry.cells = entry.cells[is_scored]
    if not rules.needs_probabilities:  # Only their order counts.
        entry.cells[predicted] = pd.DataFrame(_numbers(entry, predicted)).rank(pct=True).to_numpy()
    return float(np.mean([_column_score(metric, answers.cells[name], entry, name) for name in predicted]))


def _read_as_mle_bench(path: Path) -> TextTable:
    """Its graders take a file as pandas does, for which an empty cell, NA and null are one value."""
    if table_form(path) != "csv":
        return read_table(path, to_predict=True)
    try:
        cells = pd.read_csv(path, dtype=str).fillna("nan")
    except (OSError, ValueError) as error:
        raise EventflowError(f"MLE-bench could not read {path}: {str(error).strip()}") from error
    return TextTable(path, cells.set_axis(range(2, len(cells) + 2)), ",")


def _check_columns(entry: TextTable, wanted: list[str], rules: Rules) -> None:
    columns = list(entry.cells)
    if not rules.takes_extra_columns and (extra := [name for name in columns if name not in wanted]):
        _reject(entry, f"it has the extra columns {listing(extra)}")
    if columns[: rules.fixed_columns] != (fixed := wanted[: rules.fixed_columns]):
        _reject(entry, f"its first column{'s' if len(fixed) > 1 else ''} must be {listing(fixed)}")


def _sort(table: TextTable, key: str) -> Array:
    """Sort the rows by a key, and return it. A key may repeat, so tables are sorted rather than joined."""
    keys = _numbers_if_all_are(table.cells[key]).sort_values(kind="stable")
    table.cells = table.cells.loc[keys.index]
    return np.asarray(keys)


def _numbers_if_all_are(cells: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(cells, errors="coerce")
    return cells if numbers.isna().any() else numbers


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
    rows = entry.cells.rename(columns=_unescaped).map(_unescaped)
    entry.cells = rows
    _check_shape(entry, [header for header, _, _ in delivered], len(test.cells))
    cleaner = Cleaner(test, problem.missing)
    for name in labels.values:
        kind = {"regression": "number", "label": "text"}.get(labels.kind) or cleaner.kind(name)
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
        if labels.metric == "f1" and classes and len(classes) == 2:
            guessed = np.eye(2)[(entry.cells[columns[None]] == classes[1]).to_numpy(int)]
            scores.append(_measure("f1", (truth == classes[1]).to_numpy(int), guessed))
            continue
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


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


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
    if METRICS[metric].takes == "text":
        return _measure(metric, truth.to_numpy(), entry.cells[[name]].to_numpy())
    amounts = pd.to_numeric(truth, errors="coerce")
    if (amounts % 1 == 0).all() and (_numbers(entry, [name]) % 1).any():
        _reject(entry, f"{name!r} has fractions where classes are wanted")
    indexes, count = _class_indexes(pd.concat([truth, entry.cells[name]]))
    true, guessed = np.split(indexes, 2)
    return _measure(metric, true, guessed[:, None] if metric == "accuracy" else np.eye(count)[guessed])


def _class_indexes(labels: pd.Series) -> tuple[Array, int]:
    """Each label's class, and the number of classes. Labels are ordered as numbers if they all are."""
    indexes, classes = pd.factorize(_numbers_if_all_are(labels), sort=True)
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
        cause = "hold a zero" if metric == "mape" else "have fewer than two values"
        raise EventflowError(f"The test answers {cause}, so {metric} is undefined on them.")
    return score
