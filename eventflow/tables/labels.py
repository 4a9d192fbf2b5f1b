"""Reads a table's targets, and decides whether they are numbers, classes or free text, and their metric."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables import numbers, spelling
from eventflow.tables.cleaning import MISSING, Cleaner
from eventflow.tables.metrics import METRICS
from eventflow.tables.reading import TextTable, listing

MAX_CLASSES = 1000
MAX_NUMBERED_CLASSES = 10
MIN_ROWS_FOR_AUC = 15  # Of the rarer class, so that each kept-back tenth has one at least.
AMOUNT = r"[+-]?\d[\d., ]*[^\d., ]+"
ALIASES = {
    "auc": "roc_auc",
    "logloss": "log_loss",
    "kappa": "qwk",
    "r^2": "r2",
    "acc": "accuracy",
    "pr_auc": "average_precision",
    "wmape": "wape",
}


@dataclass
class Labels:
    values: pd.DataFrame  # Clean text, a column for each target, without the rows that lack a label.
    kind: str
    metric: str
    classes: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def truth(self) -> pd.DataFrame:
        """As metrics take them: numbers, class indexes or free text."""
        if self.kind == "regression":
            return self.values.apply(numbers.as_floats)
        if self.kind == "label":
            return self.values.astype(object)
        codes = {name: pd.Index(names).get_indexer(self.values[name]) for name, names in self.classes.items()}
        return pd.DataFrame(codes, index=self.values.index)


def metric_name(given: str) -> str:
    name = re.sub(r"[ -]", "_", given.strip().lower())
    name = ALIASES.get(name, name)
    if name not in METRICS:
        raise EventflowError(f"--metric {given!r} is not built in. Choose from {', '.join(METRICS)}.")
    return name


def read_labels(
    train: TextTable, targets: list[str], options: TableOptions, predicted: list[str], notices: list[str]
) -> Labels:
    """`predicted` names the columns of the sample submission, if there is one. Adds to `notices`."""
    metric = metric_name(options.metric) if options.metric else None
    takes = METRICS[metric].takes if metric else None
    cleaner = Cleaner(train, options.missing)
    wants_numbers = takes == "numbers"
    numeric = [
        name for name in targets if wants_numbers or (takes != "text" and cleaner.kind(name) == "number")
    ]
    values = _clean_targets(cleaner, targets, numeric, notices)
    measured = [name for name in numeric if metric is None and not _are_class_numbers(values[name])]
    if measured and (others := [n for n in targets if n not in numeric or values[n].nunique() == 2]):
        raise EventflowError(
            f"The targets mix numbers ({listing(measured)}) and classes ({listing(others)}), and one metric "
            "cannot score both. Start a run for each kind."
        )
    if wants_numbers or measured:
        labels = Labels(values, "regression", metric or "rmse")
        check_amounts(train, labels)
    elif metric and takes == "text":
        labels = Labels(values, "label", metric)
    else:
        for name in targets:
            if name not in numeric and not _are_too_many_classes(values[name].nunique(), len(values)):
                values[name] = cleaner.in_one_spelling(name, values[name])
        labels = _class_labels(values, numeric, metric, predicted, notices)
        _check_classes(train, labels, numeric, metric)
    _require_variety(values)
    if options.positive is not None:
        _put_positive_last(labels, options.positive)
    notice = _describe(labels, values)
    if not metric:
        hint = " (rmse for amounts)" if labels.classes and numeric else ""
        notice += f" Choose another with --metric{hint}."
    notices.append(notice + _scored_class(labels, options.positive))
    return labels


def _clean_targets(
    cleaner: Cleaner, targets: list[str], numeric: list[str], notices: list[str]
) -> pd.DataFrame:
    """The targets as clean text, without the rows that lack a label or hold a total."""
    columns = {}
    for name in targets:
        columns[name] = cleaner.clean(name, "number" if name in numeric else "category", strict=True)
    values = pd.DataFrame(columns, copy=False)
    if unlabelled := int((values == "").any(axis=1).sum()):
        coded = " or with a --missing code" if any(cleaner.coded.values()) else ""
        notices.append(f"Rows without a value for {listing(targets)}{coded} are left out: {unlabelled:,}.")
        values = values[(values != "").all(axis=1)]
    for name in numeric:
        values = _without_total(cleaner.table, values, name, notices)
    _require_variety(values)
    return values


def _require_variety(values: pd.DataFrame) -> None:
    for name, column in values.items():
        if column.empty or (column == column.iloc[0]).all():
            raise EventflowError(f"The target {name!r} has fewer than two values, so nothing can be learned.")


def _are_too_many_classes(count: int, rows: int) -> bool:
    return count > MAX_CLASSES or count > max(20, rows / 2)


def _put_positive_last(labels: Labels, positive: str) -> None:
    """Everything else takes the second of two classes for the positive one."""
    if not labels.classes or max(map(len, labels.classes.values())) > 2:
        raise EventflowError(
            f"--positive needs a target with two classes, unlike {listing(labels.values)}. Leave it out."
        )
    for name, classes in labels.classes.items():
        chosen = spelling.respelled(pd.Series([positive.strip()], dtype=str), classes)[0]
        if chosen not in classes:
            raise EventflowError(
                f"--positive {positive!r} is no class of {name!r}, which has {listing(classes)}."
            )
        classes.sort(key=lambda label: label == chosen)


def _scored_class(labels: Labels, positive: str | None) -> str:
    scored = {classes[1]: None for classes in labels.classes.values() if len(classes) == 2}
    if not scored or not METRICS[labels.metric].scores_one_class:
        return ""
    hint = "" if positive else "; name the other with --positive"
    return f" It scores the class {listing(scored)}{hint}."


def check_amounts(train: TextTable, labels: Labels) -> None:
    if labels.metric == "rmsle":
        is_refused = labels.truth < 0
        fault = "rmsle takes no negatives. Use --metric rmse, or --missing if that is a code"
    elif labels.metric == "mape":
        is_refused = labels.truth == 0
        fault = "mape would divide by it. Use --metric wape"
    else:
        return
    for name, rows in is_refused.items():
        if rows.any():
            raise EventflowError(f"{train.cite(name, rows.idxmax())}, and {fault}.")


def _check_classes(train: TextTable, labels: Labels, numeric: list[str], metric: str | None) -> None:
    values = labels.values
    first = values.columns[0]
    if labels.kind == "label" and not metric and values[first].str.fullmatch(AMOUNT).mean() > 0.9:
        raise EventflowError(
            f"{train.cite(first, values.index[0])}. To predict an amount, remove the units; "
            "to predict this very text, give --metric accuracy."
        )
    for name, classes in labels.classes.items():
        if metric == "qwk" and name not in numeric and len(classes) > 2:
            raise EventflowError(
                f"qwk needs classes in order, and {name!r} has {listing(classes, 5)}. Number them."
            )


def _describe(labels: Labels, values: pd.DataFrame) -> str:
    """`values` has the targets as the user named them; in `labels`, one-hot columns have become one."""
    if labels.kind == "regression":
        holds = "holds numbers"
    elif labels.kind == "label":
        holds = f"has {values.nunique().max():,} different texts"
    else:
        holds = f"has {values.nunique().max():,} classes"
    subject = "Each of the targets" if len(values.columns) > 1 else "The target"
    title = METRICS[labels.metric].title
    return f"{subject} {listing(values)} {holds}. The metric is {labels.metric} ({title})."


def _without_total(train: TextTable, values: pd.DataFrame, name: str, notices: list[str]) -> pd.DataFrame:
    """Drop a last row that is the sum of the column but is not marked as one, and the few rows below it."""
    amounts = numbers.as_floats(values[name]).to_numpy()
    for place in range(max(len(amounts) - 3, 10), len(amounts)):
        above = amounts[:place]
        total = amounts[place]
        if abs(total) > abs(above).max() and math.isclose(total, above.sum(), rel_tol=1e-3):
            cited = train.cite(name, values.index[place])
            notices.append(f"{cited}, the sum of all above it. The rows from there on are left out.")
            return values.iloc[:place]
    return values


def _are_class_numbers(values: pd.Series) -> bool:
    distinct = values.drop_duplicates()
    few = len(distinct) <= min(MAX_NUMBERED_CLASSES, len(values) / 5)
    return len(distinct) == 2 or (few and bool(distinct.str.fullmatch(r"-?\d+").all()))


def _class_labels(
    values: pd.DataFrame, numeric: list[str], metric: str | None, predicted: list[str], notices: list[str]
) -> Labels:
    is_one_hot = values.isin(["0", "1"]).all(axis=None) and ((values == "1").sum(axis=1) == 1).all()
    if metric == "log_loss" and is_one_hot and len(values.columns) > 1:
        values = (values == "1").idxmax(axis=1).astype(str).to_frame("class")
        numeric = []
    count = values.nunique().max()
    first = values.columns[0]
    by_class = len(values.columns) == 1 and set(values[first].unique()) <= set(predicted)
    if not by_class and _are_too_many_classes(count, len(values)):
        if len(values.columns) > 1 or metric not in (None, "accuracy"):
            raise EventflowError(
                f"{listing(values)} has {count:,} different values, too many for classes. "
                "Use --metric rmse for amounts, or a single target with --metric accuracy for free text."
            )
        return Labels(values, "label", "accuracy")
    classes = {}
    for name in values:
        names = set(predicted if by_class else values[name].unique())
        if name in numeric and not by_class:
            classes[name] = sorted(names, key=float)
        else:
            classes[name] = sorted(names, key=lambda text: (text.casefold(), text))
        if doubtful := [label for label in classes[name] if label.casefold() in MISSING]:
            notices.append(
                f"In {name!r}, {listing(doubtful)} counts as a class. If it means no label, give --missing."
            )
    count = max(map(len, classes.values()))
    if len(classes) > 1:
        kind = "multilabel"
    elif count == 2:
        kind = "binary"
    else:
        kind = "multiclass"
    suits_auc = count == 2 and max(values[name].value_counts().min() for name in values) >= MIN_ROWS_FOR_AUC
    default_metric = "roc_auc" if suits_auc else "log_loss"
    return Labels(values, kind, metric or default_metric, classes)
