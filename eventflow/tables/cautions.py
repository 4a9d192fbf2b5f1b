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
from eventflow.tables.problem import Problem
from eventflow.tables.reading import plain
from eventflow.tables.splitting import HOLDOUT
from eventflow.tables.submission import Array

NINES = r"-?9{2,}(\.9+|[78])?"
RARE = 0.4  # Of the share that each class would have if all were equally common.
LEAST_KEPT_BACK = 10
HIGH_SCORE = 0.8
ENTITIES = "patient|subject|participant|customer|client|user|person|player|student|speaker|account|household"
ENTITY_NAME = (
    rf"(?i:(.*[ _.-])?(id|uuid)|({ENTITIES}|device|machine|store|shop)[ _]?(id|no|nbr|number|name)?)"
)
MOST_ROWS = 200_000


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
        "missing_code": _coded_targets(labels),
        "rare_class": _rare_classes(labels, parts),
    }
    if not problem.time and not problem.group:
        found["time"] = _times(known, new, features)
        found["group"] = _entities(problem, known, new, features)
    messages = {kind: " ".join(list(sentences)[:3]) for kind, sentences in found.items()}
    return [Caution(kind=kind, message=message) for kind, message in messages.items() if message]


def coded_features(cells: pd.DataFrame, features: dict[str, str]) -> list[str]:
    """A notice for each code for "missing" that the features seem to hold."""
    columns: dict[str, list[str]] = {}
    for name, kind in features.items():
        if kind == "number" and (code := _missing_code(sample(cells[name]))):
            columns.setdefault(code, []).append(repr(name))
    return [
        f"{code} may be a code for a missing value in {', '.join(names[:8])}. If so, give --missing {code}."
        for code, names in columns.items()
    ]


def _coded_targets(labels: Labels) -> Iterator[str]:
    for name, values in labels.values.items():
        if labels.kind == "regression":
            code = _missing_code(values)
        else:
            classes = labels.classes.get(name, [])
            codes = [label for label in classes if re.fullmatch(NINES, label)]
            code = codes[0] if codes and 2 < len(classes) < 50 else None
        if code:
            yield (
                f"The target {name!r} is {code} in {(values == code).sum():,} of {len(values):,} rows, apart "
                f"from its other values. If that is a code for a missing value, the model learns it: give "
                f"--missing {code}."
            )


def _missing_code(clean: pd.Series) -> str | None:
    """The lowest or highest value, if it recurs, stands apart, and looks made up."""
    values, counts = np.unique(numbers.as_floats(clean), return_counts=True)
    if len(values) < 5:
        return None
    for end, rest in ((0, values[1:]), (-1, values[:-1][::-1])):
        text = str(values[end]).removesuffix(".0")
        gap = abs(values[end] - rest[0])
        span = np.ptp(rest)
        is_nines = re.fullmatch(NINES, text) is not None
        if counts[end] < (1 if is_nines and gap > 5 * span else max(3, counts.sum() / 500)):
            continue
        is_round = re.fullmatch(r"-\d0+|-?(32767|32768|65535|2147483647)", text) is not None
        if (is_nines and gap > span / 4) or (is_round and gap > span):
            return text
        is_sole_negative = values[end] < 0 <= rest.min() and (values[end].is_integer() or is_nines)
        if is_sole_negative and (gap > 3 * np.median(np.diff(rest[:10])) or counts[end] > 2 * counts[1:].max()):
            return text
    return None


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
        elif features[name] == "number" and re.fullmatch(
            r"year|yr|week|period|time|timestamp|date|epoch|unix time", plain(name)
        ):
            moments = numbers.as_floats(sample(known[name]))
            later = numbers.as_floats(sample(new[name]))
            if not (has_seasons or moments.is_monotonic_increasing or moments.is_monotonic_decreasing):
                continue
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


def _entities(
    problem: Problem, known: pd.DataFrame, new: pd.DataFrame, features: dict[str, str]
) -> Iterator[str]:
    """Columns that name someone with several rows: by their name, or as the target goes with them."""
    named = [name for name in problem.train.cells if re.fullmatch(ENTITY_NAME + "|.*[a-z](Id|ID)", name)]
    if problem.id:
        named.append(problem.id)
    categories = [name for name, kind in features.items() if kind == "category"]
    target = problem.labels.truth.iloc[:MOST_ROWS, 0]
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
        if name in named or (is_fine and _explained_share(values.iloc[:MOST_ROWS], target) > 0.6):
            yield (
                f"{name!r} has {count:,} values in {len(present):,} rows, and rows that share one fall on "
                f"both sides of the split. If the model is for new ones, the scores are too good: give "
                f"--group {name!r}."
            )


def _explained_share(values: pd.Series, target: pd.Series) -> float:
    """How much of the target's variance lies between the values, beyond what chance would put there."""
    groups, levels = pd.factorize(values)
    within = ((target - target.groupby(groups).transform("mean")) ** 2).sum()
    return float(1 - within / max(1, len(target) - len(levels)) / (target.var() or np.nan))
