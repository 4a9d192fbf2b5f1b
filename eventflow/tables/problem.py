"""Decides what a table is for: its targets, metric, id column and features."""

import re
from collections.abc import Container
from dataclasses import dataclass, field

import pandas as pd
from msgspec.structs import replace

from eventflow.core.errors import EventflowError
from eventflow.core.values import Caution, TableOptions
from eventflow.tables import competitions
from eventflow.tables.columns import is_unique
from eventflow.tables.file_labels import table_of_files
from eventflow.tables.labels import Labels, read_labels
from eventflow.tables.memory import release_memory
from eventflow.tables.reading import TextTable, listing, plain, read_table
from eventflow.tables.sources import Source

ID_NAME = r"(?i:(.*[ _.-])?(id|uuid|key)|index|row ?names?|column_1|unnamed: 0)|.*[a-z](Id|ID)"
# What pandas, R and spreadsheets call the row numbers that they save, also when a file was saved twice.
ROW_NUMBER_NAME = (
    r"(?i)(unnamed: ?\d+|column_\d+|index|level_0|__index_level_0__|\.\.\.1|_c0"
    r"|row([ _]?(names?|num(ber)?|no\.?))?|#|n[or]\.?|s[lr]?[. ]*no\.?|serial( no\.?)?|id)(\.\d+)*"
)


@dataclass
class Problem:
    source: Source
    train: TextTable
    test: TextTable | None
    sample: TextTable | None  # The form to deliver in, with the rows of `test` in their order.
    labels: Labels
    id: str | None
    group: str | None
    time: str | None
    features: list[str]
    missing: tuple[str, ...]  # The user's codes for a missing value.
    notices: list[str]
    cautions: list[Caution] = field(default_factory=list)


def read_problem(source: Source, options: TableOptions) -> Problem:
    options = source.options(options)
    notices: list[str] = []
    test = read_table(source.test, to_predict=True) if source.test else None
    sample = None
    if source.sample and (source.competition or not test):
        sample = read_table(source.sample, to_predict=True)
    train = read_table(source.train) if source.train else table_of_files(source, sample)
    if test:
        test.adopt_names(train.cells)
    targets = given_targets(train, options)
    predicted: list[str] = []
    if sample:
        keys = competitions.sample_keys(sample, test)
        predicted = [name for name in sample.cells if name not in keys]
        targets = targets or competitions.sample_targets(source, train, predicted)
        test = _rows_of_sample(sample, keys, test, train)
    targets = targets or infer_target(train, test, "predict")
    id_column = train.require(options.id, "--id") if options.id else None
    group = train.require(options.group, "--group") if options.group else None
    time = train.require(options.time_column, "--time-column") if options.time_column else None
    dropped = [train.require(name, "--drop") for name in options.drop]
    if clash := set(targets) & {id_column, group, time, *dropped}:
        raise EventflowError(
            f"The target {listing(clash)} cannot also be the id, group or time, or be dropped."
        )
    if not options.metric and source.competition:
        options = replace(options, metric=competitions.described_metric(source))
    labels = read_labels(train, targets, options, predicted, notices)
    if len(labels.values) < len(train.cells):
        train.cells = train.cells.loc[labels.values.index]
    for name in set(targets) & set(labels.values):
        train.replace(name, labels.values[name])
    release_memory()
    features = [name for name in train.cells if name not in (*targets, *dropped)]
    if id_column and not train.cells[id_column].is_unique:
        notices.append(f"--id {id_column} repeats, so it does not name a row. Did you mean --group?")
    if id_column is None and (id_column := _infer_id(train, test, sample, features)):
        notices.append(f"{id_column!r} is taken as the id, and is no feature. Name another with --id.")
    features = [name for name in features if name != id_column or name in (group, time)]
    if counters := [name for name in features if name not in (group, time) and _counts_rows(train, name)]:
        notices.append(f"{listing(counters)} only numbers the rows, and is no feature.")
        features = [name for name in features if name not in counters]
    if test and (absent := [name for name in features if name not in test.cells]):
        notices.append(f"{test.path.name} lacks {listing(absent)}, so these columns are no features.")
        features = [name for name in features if name in test.cells]
    return Problem(
        source, train, test, sample, labels, id_column, group, time, features, options.missing, notices
    )


def _rows_of_sample(
    sample: TextTable, keys: list[str], test: TextTable | None, train: TextTable
) -> TextTable:
    """The rows to predict, in the sample's order. Without a test file the sample alone names them."""
    if test is None:
        test = TextTable(sample.path, sample.cells[keys])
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


def given_targets(train: TextTable, options: TableOptions) -> list[str]:
    return list(dict.fromkeys(train.require(name, "--target") for name in options.target))


def infer_target(train: TextTable, test: TextTable | None, verb: str) -> list[str]:
    """The one column that the test file lacks. `verb` is for the refusal: predict or forecast."""
    absent = [name for name in train.cells if test and name not in test.cells]
    if len(absent) != 1:
        columns = listing(absent or train.cells, 30)
        raise EventflowError(f"Say with --target which column of {train.path.name} to {verb}: {columns}.")
    return absent


def unused_name(name: str, taken: Container[str | None]) -> str:
    """A name for a column that eventflow adds."""
    while name in taken:
        name = f"row_{name}"
    return name


def _counts_rows(train: TextTable, name: str) -> bool:
    """Such a column tells where a row stood, and in a sorted file that gives its label away.

    Its numbers repeat where rows were copied, or where files that each had their own were joined.
    """
    if not re.fullmatch(ROW_NUMBER_NAME, name) or not train.cells[name].str.fullmatch(r"\d{1,15}").all():
        return False
    is_saved_index = name == "column_1" or name.lower().startswith("unnamed")
    least_share = 0.1 if is_saved_index else 1
    return bool(train.cells[name].nunique() >= max(20, least_share * len(train.cells)))


def _infer_id(
    train: TextTable, test: TextTable | None, sample: TextTable | None, columns: list[str]
) -> str | None:
    first = train.find(sample.cells.columns[0]) if sample else None
    for name in sorted(columns, key=lambda name: (name != first, plain(name) != "id")):
        if (name == first or re.fullmatch(ID_NAME, name)) and (test is None or name in test.cells):
            cells = train.cells[name]
            if is_unique(cells) and not cells.str.fullmatch(r"-?\d*[.,]0*[1-9]\d*").any():
                return name
    return None
