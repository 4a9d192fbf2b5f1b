"""Reads new rows as the training rows were read. No row changes how another one is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables import dates, numbers, spelling
from eventflow.tables.cleaning import MISSING, Cleaner
from eventflow.tables.columns import filled, sample
from eventflow.tables.conventions import Votes
from eventflow.tables.reading import TextTable

MAX_LEVELS = 100
CONVENTIONS = {
    ".": "a decimal point",
    ",": "a decimal comma",
    "day": "the day first",
    "month": "the month first",
}


@dataclass(frozen=True)
class Training:
    """What was learnt from the training file."""

    cells: Mapping[str, pd.Series]  # Clean text: all rows, or those that `intake` finds telling.
    habits: dict[str, str]
    missing: Sequence[str]
    separator: str | None
    group: str | None
    label_kind: str


def is_respelled(levels: int, label_kind: str) -> bool:
    """A category with many levels stays as it is if it may be the very text that a free-text label copies."""
    return levels <= MAX_LEVELS or label_kind != "label"


def clean_like(training: Training, table: TextTable, features: dict[str, str]) -> pd.DataFrame:
    """The new rows' features. Adds a notice to the table for each column that may be misread."""
    cleaner = NewRowsCleaner(table, training)
    columns = {}
    for name, kind in features.items():
        columns[name] = cleaner.clean(name, kind)
        if kind == "category":
            columns[name] = _known_categories(training, table, name, columns[name])
        elif kind == "number":
            check_range(training.cells[name], table, name, columns[name])
    return pd.DataFrame(columns, index=table.cells.index)


class NewRowsCleaner(Cleaner):
    """A cell with two readings is read as in training. One with a single reading keeps it."""

    def __init__(self, table: TextTable, training: Training) -> None:
        super().__init__(table, training.missing)
        self._training = training

    def _words(self, column: str, cells: pd.Series) -> pd.Series:
        if self._training.cells[column].isin(["true", "false", ""]).all():
            return cells.mask(cells.str.lower().isin(MISSING), "")
        return cells

    def _numbers(self, column: str, values: pd.Series, is_plain: bool) -> pd.Series:
        if numbers.are_whole(values):
            return values
        if self._training.cells[column].isin(["0", "1", ""]).all():
            values = spelling.respelled(values, ["0", "1"])
        votes = numbers.votes(values)
        learnt = self._training.habits.get(column)
        if learnt == "," and is_plain and not self.table.separator:
            learnt = None  # A workbook, Parquet or JSON holds numbers, whatever mark the training file had.
        has_semicolons = self.table.separator == ";"
        mark = self._convention(column, votes, learnt or ("," if has_semicolons else "."))
        if learnt is None and votes.either.any():
            cited = self.table.cite(column, votes.either.idxmax())
            self.table.notices.append(f"{cited}. Such cells are read with {CONVENTIONS[mark]}.")
        elif has_semicolons and self._training.separator not in (";", None):
            # With semicolons the comma is a decimal mark. An added zero keeps 1,250 from meaning 1250.
            values = values.mask(votes.either, values.str.replace(r"(,\d{3})", r"\g<1>0", regex=True))
        return numbers.read(values, mark).combine_first(numbers.read(values, votes.other(mark)))

    def _moments(self, column: str, cells: dates.DateCells) -> pd.Series:
        votes = cells.votes()
        if learnt := self._training.habits.get(column, "day" if cells.is_dotted else None):
            first = self._convention(column, votes, learnt)
        elif votes.either.any() and not votes.winner():
            raise self._unknown_order(column, votes)
        else:
            first = votes.leader
            if votes.either.any():
                self.table.notices.append(
                    f"{self.table.cite(column, votes.only[first].idxmax())}, and training had no such dates. "
                    f"So cells that could mean either are read with {CONVENTIONS[first]} too."
                )
        last_year = dates.latest_year_like(self._training.cells[column])
        return cells.read(first, last_year).fillna(cells.read(votes.other(first), last_year))

    def _convention(self, column: str, votes: Votes, learnt: str) -> str:
        other = votes.other(learnt)
        chosen = votes.against(learnt)
        # A file that is all in the other decimal mark leaves no doubt. A date may have been mistyped.
        if not votes.count(other) or (votes.count(other) == votes.total and learnt in numbers.MARKS):
            return learnt
        odd = (
            f"{self.table.cite(column, votes.only[other].idxmax())}, which has {CONVENTIONS[other]} "
            f"({votes.count(other):,} in all), where {CONVENTIONS[learnt]} is expected."
        )
        if chosen is None:
            raise EventflowError(
                f"{odd} So {self.table.cite(column, votes.either.idxmax())}, which could mean either. "
                "Write the column as in the training rows."
            )
        self.table.notices.append(f"{odd} Cells that could mean either are read with {CONVENTIONS[chosen]}.")
        return chosen


def _known_categories(training: Training, table: TextTable, name: str, values: pd.Series) -> pd.Series:
    """The values in the spelling of training. Those that it never had are counted."""
    known = training.cells[name]
    levels = filled(known).unique().tolist()
    if is_respelled(len(levels), training.label_kind):
        values = spelling.respelled(values, levels)
    unknown = values[(values != "") & (pd.Index(levels, dtype=str).get_indexer(values) < 0)]
    if len(unknown) and name != training.group:
        examples = []
        for value in unknown.value_counts().index[:3]:
            close = spelling.closest(value, levels)
            examples.append(repr(value[:60]) + (f" (close to {close[:60]!r})" if close else ""))
        table.notices.append(
            f"In {name!r} of {table.path.name}, {len(unknown):,} of {len(values):,} values are unknown, as "
            f"no training row has them: {', '.join(examples)}."
        )
    return values


def check_range(known: pd.Series, table: TextTable, name: str, values: pd.Series) -> None:
    seen = numbers.as_floats(sample(known))
    is_usual = numbers.as_floats(sample(values)).between(seen.min(), seen.max())
    if len(seen) and len(is_usual) and is_usual.mean() < 0.5:
        table.notices.append(
            f"{table.cite(name, is_usual.idxmin())}. Most values of that column lie outside the range of the "
            "training rows, so check their spelling and units."
        )
