"""Decides what a table is for: its targets, metric, id column and features."""

import math
import re
from dataclasses import dataclass, field

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables import competitions
from eventflow.tables.cleaning import MISSING, Cleaner
from eventflow.tables.metrics import METRICS
from eventflow.tables.reading import Table, listing, plain, read_table
from eventflow.tables.sources import Source

MAX_CLASSES = 1000
MAX_NUMBERED_CLASSES = 10
MIN_ROWS_FOR_AUC = 15  # Of the rarer class, so that each kept-back tenth has one at least.
ID_NAME = r"(?i:(.*[ _.-])?(id|uuid|key)|index|row ?names?|column_1|unnamed: 0)|.*[a-z](Id|ID)"
AMOUNT = r"[+-]?\d[\d., ]*[^\d., ]+"
ALIASES = {"auc": "roc_auc", "logloss": "log_loss", "kappa": "qwk", "r^2": "r2", "acc": "accuracy"}


@dataclass
class Labels:
    values: pd.DataFrame  # Clean text, a column for each target, without the rows that lack a label.
    kind: str
    metric: str
    classes: dict[str, list[str]] = field(default_factory=dict)

    def truth(self) -> pd.DataFrame:
        """As metrics take them: numbers, class indexes or free text."""
        if not self.classes:
            return self.values.astype(float if self.kind == "regression" else object)
        codes = {name: pd.Index(names).get_indexer(self.values[name]) for name, names in self.classes.items()}
        return pd.DataFrame(codes, index=self.values.index)


@dataclass
class Problem:
    source: Source
    train: Table
    test: Table | None
    sample: Table | None  # The form to deliver in, with the rows of `test` in their order.
    labels: Labels
    id: str | None
    group: str | None
    time: str | None
    features: list[str]
    notices: list[str]


def read_problem(source: Source, options: TableOptions) -> Problem:
    if source.train is None:
        raise competitions.no_label_table(source, "it has no train.csv or labels.csv")
    options = source.options(options)
    notices = list[str]()
    train = read_table(source.train)
    test = read_table(source.test) if source.test else None
    sample = read_table(source.sample) if source.sample and (source.competition or not test) else None
    if test:
        test.adopt_names(train.cells)
    targets = list(dict.fromkeys(train.require(name, "--target") for name in options.target))
    predicted: list[str] = []
    if sample:
        keys = competitions.sample_keys(sample, test)
        predicted = [name for name in sample.cells if name not in keys]
        targets = targets or competitions.sample_targets(source, train, predicted)
        test = _rows_of_sample(sample, keys, test, train)
    targets = targets or _evident_target(train, test)
    roles = (("--id", options.id), ("--group", options.group), ("--time-column", options.time_column))
    id_column, group, time = (train.require(name, option) if name else None for option, name in roles)
    dropped = [train.require(name, "--drop") for name in options.drop]
    if clash := set(targets) & {id_column, group, time, *dropped}:
        raise EventflowError(
            f"The target {listing(clash)} cannot also be the id, group or time, or be dropped."
        )
    metric = options.metric or (competitions.described_metric(source) if source.competition else None)
    labels = _read_labels(train, targets, metric_name(metric) if metric else None, predicted, notices)
    train.cells = train.cells.loc[labels.values.index]
    features = [name for name in train.cells if name not in (*targets, *dropped)]
    if id_column and not train.cells[id_column].is_unique:
        notices.append(f"--id {id_column} repeats, so it does not name a row. Did you mean --group?")
    if id_column is None and (id_column := _evident_id(train, test, sample, features)):
        notices.append(f"{id_column!r} is taken as the id, and is no feature. Name another with --id.")
    features = [name for name in features if name != id_column or name in (group, time)]
    if test and (absent := [name for name in features if name not in test.cells]):
        notices.append(f"{test.path.name} lacks {listing(absent)}, so these columns are no features.")
        features = [name for name in features if name in test.cells]
    return Problem(source, train, test, sample, labels, id_column, group, time, features, notices)


def _rows_of_sample(sample: Table, keys: list[str], test: Table | None, train: Table) -> Table:
    """The rows to predict, in the sample's order. Without a test file the sample alone names them."""
    if test is None:
        test = Table(sample.path, sample.cells[keys])
        test.adopt_names(train.cells)
    elif (key := test.find(keys[0])) and test.cells[key].is_unique and sample.cells[keys[0]].is_unique:
        places = pd.Index(test.cells[key]).get_indexer(sample.cells[keys[0]])
        if (places >= 0).all():
            test.cells = test.cells.iloc[places]
    if len(test.cells) != len(sample.cells):
        raise EventflowError(
            f"{sample.path.name} has {len(sample.cells)} rows and {test.path.name} has {len(test.cells)}, so "
            "the task is not one prediction a row. Make a package for it: eventflow task new DIR --from PATH"
        )
    return test


def _evident_target(train: Table, test: Table | None) -> list[str]:
    absent = [name for name in train.cells if test and name not in test.cells]
    if len(absent) != 1:
        columns = listing(absent or train.cells, 30)
        raise EventflowError(f"Say with --target which column of {train.path.name} to predict: {columns}.")
    return absent


def _evident_id(train: Table, test: Table | None, sample: Table | None, columns: list[str]) -> str | None:
    first = train.find(sample.cells.columns[0]) if sample else None
    for name in sorted(columns, key=lambda name: (name != first, plain(name) != "id")):
        if (name == first or re.fullmatch(ID_NAME, name)) and (test is None or name in test.cells):
            cells = train.cells[name]
            if cells.is_unique and not cells.str.fullmatch(r"-?\d*[.,]0*[1-9]\d*").any():
                return name
    return None


def metric_name(given: str) -> str:
    name = re.sub(r"[ -]", "_", given.strip().lower())
    if (name := ALIASES.get(name, name)) not in METRICS:
        raise EventflowError(f"--metric {given!r} is not built in. Choose from {', '.join(METRICS)}.")
    return name


def _read_labels(
    train: Table, targets: list[str], metric: str | None, predicted: list[str], notices: list[str]
) -> Labels:
    cleaner = Cleaner(train)
    columns = {}
    wants_numbers = metric is not None and METRICS[metric].takes == "numbers"
    numeric = [name for name in targets if wants_numbers or cleaner.kind(name) == "number"]
    for name in targets:
        columns[name] = cleaner.clean(name, "number" if name in numeric else "category", strict=True)
    values = pd.DataFrame(columns)
    if unlabelled := int((values == "").any(axis=1).sum()):
        notices.append(f"Rows without a value for {listing(targets)} are left out: {unlabelled:,}.")
        values = values[(values != "").all(axis=1)]
    for name in numeric:
        values = _without_total(train, values, name, notices)
    for name in targets:
        if values[name].nunique() < 2:
            raise EventflowError(f"The target {name!r} has fewer than two values, so nothing can be learned.")
    measured = [name for name in numeric if metric is None and not _are_class_numbers(values[name])]
    if measured and (others := [n for n in targets if n not in numeric or values[n].nunique() == 2]):
        raise EventflowError(
            f"The targets mix numbers ({listing(measured)}) and classes ({listing(others)}), and one metric "
            "cannot score both. Start a run for each kind."
        )
    if wants_numbers or measured:
        labels = Labels(values, "regression", metric or "rmse")
        why = "holds numbers"
        if metric == "rmsle":
            for row, name in (values.astype(float) < 0).stack().loc[lambda below: below].index[:1]:
                raise EventflowError(
                    f"{train.cite(name, row)}, and rmsle takes no negatives. Use --metric rmse."
                )
    else:
        labels = _class_labels(values, numeric, metric, predicted, notices)
        if labels.kind == "label" and not metric and values[targets[0]].str.fullmatch(AMOUNT).mean() > 0.9:
            raise EventflowError(
                f"{train.cite(targets[0], values.index[0])}. To predict an amount, remove the units; "
                "to predict this very text, give --metric accuracy."
            )
        for name, classes in labels.classes.items():
            if metric == "qwk" and name not in numeric and len(classes) > 2:
                raise EventflowError(
                    f"qwk needs classes in order, and {name!r} has {listing(classes, 5)}. Number them."
                )
        why = f"has {values.nunique().max():,} {'different texts' if labels.kind == 'label' else 'classes'}"
    advice = (
        ""
        if metric
        else f" Choose another with --metric{' (rmse for amounts)' * bool(labels.classes and numeric)}."
    )
    title = METRICS[labels.metric].title
    subject = f"Each of the targets {listing(targets)}" if targets[1:] else f"The target {listing(targets)}"
    notices.append(f"{subject} {why}. The metric is {labels.metric} ({title}).{advice}")
    return labels


def _without_total(train: Table, values: pd.DataFrame, name: str, notices: list[str]) -> pd.DataFrame:
    """A spreadsheet's sum may have no label. It is left out, with the few rows below it."""
    numbers = values[name].astype(float).to_numpy()
    for place in range(max(len(numbers) - 3, 10), len(numbers)):
        above = numbers[:place]
        total = numbers[place]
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
    if not by_class and (count > MAX_CLASSES or count > max(20, len(values) / 2)):
        if len(values.columns) > 1 or metric not in (None, "accuracy"):
            raise EventflowError(
                f"{listing(values)} has {count:,} different values, too many for classes. "
                "Use --metric rmse for amounts, or a single target with --metric accuracy for free text."
            )
        return Labels(values, "label", "accuracy")
    classes = {}
    for name in values:
        names = set(predicted if by_class else values[name].unique())
        classes[name] = sorted(
            names, key=float if name in numeric and not by_class else lambda text: (text.casefold(), text)
        )
        spellings = pd.Series(classes[name]).str.casefold()
        if doubtful := spellings.index[spellings.duplicated(keep=False) | spellings.isin(MISSING)].tolist():
            shown = listing(classes[name][place] for place in doubtful)
            notices.append(
                f"In {name!r}, {shown} each count as a class. Only an empty cell is a missing label."
            )
    count = max(map(len, classes.values()))
    kind = "multilabel" if len(classes) > 1 else "binary" if count == 2 else "multiclass"
    is_ranked = count == 2 and max(values[name].value_counts().min() for name in values) >= MIN_ROWS_FOR_AUC
    return Labels(values, kind, metric or ("roc_auc" if is_ranked else "log_loss"), classes)
