"""Notices what in a table would make its scores look better than the model is. Each kind is one caution."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from eventflow.core.values import Caution
from eventflow.tables import leaks, numbers
from eventflow.tables.columns import filled, sample
from eventflow.tables.labels import Labels
from eventflow.tables.metrics import METRICS, constant_score
from eventflow.tables.missing_codes import coded_targets
from eventflow.tables.problem import Problem
from eventflow.tables.reading import plain
from eventflow.tables.splitting import HOLDOUT, TRAIN
from eventflow.tables.submission import Array

RARE = 0.4  # Of the share that each class would have if all were equally common.
LEAST_KEPT_BACK = 10
HIGH_SCORE = 0.8
ENTITIES = (
    "patient|subject|participant|customer|client|user|person|player|student|speaker|account|household|device"
    "|machine|store|shop"
)
ENTITY_NAME = rf"(?i:(.*[ _.-])?(id|uuid)|[psu]id|({ENTITIES})[ _]?(id|no|nbr|number|name|#)?)|.*[a-z](Id|ID)"
TIME_NAME = r"(.* )?(year|yr|quarter|month|week|day|period|time|timestamp|date|epoch)( .*)?|.* at|ts?"
YEAR_AND_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
UNIX_TIME = r"(\d{9}|1\d{9})(\d{3})?(\.\d+)?"
MOST_ROWS = 200_000
LEAST_REPEATS = 100


def table_cautions(
    problem: Problem, cells: pd.DataFrame, features: dict[str, str], parts: Array
) -> list[Caution]:
    """`cells` has the clean rows, the labelled ones first. `parts` says where each of those goes."""
    labels = problem.labels
    known = cells.iloc[: len(parts)]
    new = cells.iloc[len(parts) :]
    found = {
        "leak": leaks.leaking_features(known, features, labels),
        "row_order": leaks.row_numbers(known, features, labels),
        "missing_code": coded_targets(labels),
        "rare_class": _rare_classes(labels, parts),
    }
    if not problem.time and not problem.group:
        found["time"] = _times(known, new, features)
        found["group"] = _entities(problem, known, new, features, parts)
    messages = {kind: " ".join(list(sentences)[:3]) for kind, sentences in found.items()}
    return [Caution(kind=kind, message=message) for kind, message in messages.items() if message]


def _rare_classes(labels: Labels, parts: Array) -> Iterator[str]:
    truth = labels.truth
    for name, classes in labels.classes.items():
        column = truth[name].to_numpy()
        counts = np.bincount(column, minlength=len(classes))
        rare = int(np.where(counts, counts, len(column)).argmin())
        if counts[rare] >= RARE * len(column) / len(classes):
            continue
        subject = f"{name!r} is {classes[rare]!r} in only {counts[rare]:,} of {len(column):,} rows"
        is_binary = len(classes) == 2
        if labels.metric == "accuracy" or METRICS[labels.metric].scores_one_class:
            score = constant_score(labels.metric, column[:, None], [len(classes)])
            if score >= HIGH_SCORE:
                remedy = "" if METRICS[labels.metric].scores_one_class else " --metric f1"
                if is_binary:
                    remedy += f" --positive {classes[rare]!r}"
                yield (
                    f"{subject}, so always answering {classes[counts.argmax()]!r} scores {labels.metric} "
                    f"{score:.3f}. To score the rare class, give{remedy or ' --metric mcc'}."
                )
        kept = int((column[parts == HOLDOUT] == rare).sum())
        # Among many classes, one that is rare weighs little, unless the metric gives each the same weight.
        if kept < LEAST_KEPT_BACK and (is_binary or labels.metric in ("f1", "roc_auc", "average_precision")):
            yield f"{subject}, and the holdout has {kept} of them, so its score says little about that class."


def _times(known: pd.DataFrame, new: pd.DataFrame, features: dict[str, str]) -> Iterator[str]:
    """The likeliest column to order the rows in time, unless the test rows are from the same period."""
    has_seasons = any(plain(name) in ("month", "week", "quarter") for name in features)
    for name in sorted(features, key=lambda name: features[name] != "date"):
        if features[name] == "date" and not re.search("(?i)birth|born|dob", name):
            moments = sample(known[name])
            later = sample(new[name])
        elif features[name] == "number" and _tells_time(name, filled(sample(known[name])), has_seasons):
            moments = numbers.as_floats(sample(known[name]))
            later = numbers.as_floats(sample(new[name]))
        else:
            continue
        if (sample(known[name]) != "").mean() < 0.9 or moments.nunique() < 3:
            continue
        if len(later) and (later >= moments.max()).mean() < 0.5:
            continue
        yield (
            f"The rows have a time, {name!r}, but are kept back at random, so a model sees rows from before "
            f"and after those it is scored on. If it is to predict later rows, the scores are too good: give "
            f"--time-column {name!r}."
        )
        return


def _tells_time(name: str, values: pd.Series, has_seasons: bool) -> bool:
    """Whether a column of numbers is a time, by their form, or by its name and the file's order."""
    if values.str.fullmatch(YEAR_AND_MONTH).all():
        return True
    if not re.fullmatch(TIME_NAME, plain(name)):
        return False
    if (has_seasons and re.search(r"\b(year|yr)$", plain(name))) or values.str.fullmatch(UNIX_TIME).all():
        return True
    moments = numbers.as_floats(values)
    return bool(moments.is_monotonic_increasing or moments.is_monotonic_decreasing)


def _entities(
    problem: Problem, known: pd.DataFrame, new: pd.DataFrame, features: dict[str, str], parts: Array
) -> Iterator[str]:
    """Columns that name someone with several rows: by their name, or as the target goes with them."""
    named = [name for name in problem.train.cells if re.fullmatch(ENTITY_NAME, name)]
    if problem.id:
        named.append(problem.id)
    categories = [name for name, kind in features.items() if kind == "category"]
    target = problem.labels.truth.iloc[:MOST_ROWS, 0]
    if problem.labels.kind != "label":
        numeric = (name for name, kind in features.items() if kind == "number")
        categories += [name for name in numeric if _may_be_labels(known[name].iloc[:MOST_ROWS], target)]
    for name in dict.fromkeys([*named, *categories]):
        if name in problem.labels.values:
            continue
        values = known[name] if name in known else problem.train.cells[name]
        if values.head(MOST_ROWS).is_unique:
            continue
        present = filled(values)
        count = present.nunique()
        if count < 8 or len(present) < 1.3 * count:
            continue
        if name in new and len(new) and sample(new[name]).isin(present.unique()).mean() > 0.5:
            continue  # The test rows are of the same entities, as the kept-back ones are.
        is_fine = count >= max(20, len(values) / 100) and problem.labels.kind != "label"
        is_entity = name in named or (is_fine and _explained_share(values.iloc[:MOST_ROWS], target) > 0.6)
        if is_entity and _is_on_both_sides(values, parts):
            yield (
                f"{name!r} has {count:,} values in {len(present):,} rows, and rows that share one fall on "
                f"both sides of the split. If the model is for new ones, the scores are too good: give "
                f"--group {name!r}."
            )


def _is_on_both_sides(values: pd.Series, parts: Array) -> bool:
    """The values of duplicates recur too, but those rows are kept together."""
    codes = pd.factorize(values)[0]
    return bool(np.isin(codes[parts != TRAIN], codes[parts == TRAIN]).mean() > 0.2)


def _may_be_labels(values: pd.Series, target: pd.Series) -> bool:
    """Whether numbers recur and only tell things apart: unlike an amount's, neighbours' targets differ."""
    amounts = numbers.as_floats(values)
    means = target.iloc[amounts.index].groupby(amounts.to_numpy()).mean().to_numpy()
    recur = len(means) >= 20 and len(amounts) - len(means) >= LEAST_REPEATS
    return recur and bool(np.mean(np.diff(means) ** 2) > 1.4 * means.var())


def _explained_share(values: pd.Series, target: pd.Series) -> float:
    """How much of the target's variance lies between the recurring values, beyond what chance would."""
    recurs = (values.duplicated(keep=False) & (values != "")).to_numpy()
    groups, levels = pd.factorize(values[recurs])
    target = target[recurs]
    within = ((target - target.groupby(groups).transform("mean")) ** 2).sum()
    return float(1 - within / max(1, len(target) - len(levels)) / (target.var() or np.nan))
