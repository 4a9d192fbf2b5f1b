"""Tells what a column holds, and spells its numbers and dates in one way, however they were typed."""

import re
from functools import cached_property

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.reading import TextTable

# These mean "no value" among numbers and dates. Among words they are words: NA is also Namibia.
MISSING = ["", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "-", "--", "?", ".", "#div/0!"]
INFINITE = ["inf", "-inf", "+inf", "infinity", "-infinity"]
NUMBERS = {
    ".": r"[+-]?((\d+|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?",
    ",": r"[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?",
}
# Most columns are all of this form, and skip the slower steps.
PLAIN = r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d\d?)?"
CURRENCY = "[$€£¥₹]|USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD"
LOCAL_DATE = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d\d)((?:[ T,].*)?)$"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
DATE = (
    r"(\d{4}[./-]\d{1,2}[./-]\d{1,2}|\d{1,2}[./-]\d{1,2}[./-](\d{4}|\d\d)"
    rf"|\d{{1,2}}[ -]{MONTH}[ -]\d{{2,4}}|{MONTH} \d{{1,2}},? \d{{4}})(,?[ T]\d{{1,2}}:[\w :.+-]*)?"
    r"|\d{8}T?\d{6}Z|\d{4}-(0[1-9]|1[0-2])"
)
SAMPLE_ROWS = 2000
MAX_LEVELS = 100  # In a category with more levels, unseen values are normal and get no notice.
MOSTLY = 0.9


class Cleaner:
    """Cleans the columns of one file.

    `habits` holds, by column, how an ambiguous form was read: the decimal mark, or whether the day or the
    month comes first. A test file is given those of the training file.
    """

    def __init__(self, table: TextTable, habits: dict[str, str] | None = None) -> None:
        self.table = table
        self.habits = dict(habits or {})

    def kind(self, column: str) -> str:
        """One of number, date, category and text. A column of mostly numbers is one of numbers."""
        cells = self.table.cells[column]
        if cells.str.fullmatch(PLAIN).all():
            return "number"
        values = _present(_sample(cells[cells != ""]))
        if values.empty:
            return "category"
        distinct = values.drop_duplicates()
        if _is_number(_bare(distinct)).mean() >= MOSTLY:
            return "category" if _are_codes(_present(cells)) else "number"
        if distinct.str.fullmatch(DATE).mean() >= MOSTLY and self._could_be_dates(distinct):
            return "date"
        is_prose = values.str.count(r"\s+").mean() >= 2 or values.str.len().mean() > 40
        return "text" if is_prose and len(distinct) > min(50, len(values) / 2) else "category"

    def clean(self, column: str, kind: str, strict: bool = False) -> pd.Series:
        """The column as clean text. A cell that is not of its kind is left empty, or refused if `strict`."""
        cells = self.table.cells[column]
        if kind in ("text", "category"):
            cells = cells.str.replace(r"\r\n?", "\n", regex=True).str.replace("\u00a0", " ").str.strip()
            if strict or not (is_flag := cells.str.fullmatch("true|false", case=False)).any():
                return cells
            are_flags = (is_flag | cells.str.lower().isin(MISSING)).all()
            return cells.str.lower().where(is_flag, "") if are_flags else cells
        is_plain = kind == "number" and cells.str.fullmatch(PLAIN).all()
        if is_plain and not cells.str.fullmatch(NUMBERS[","]).all():  # No point is a thousands separator.
            self.habits[column] = "."
            texts = cells.astype("float64[pyarrow]").astype("string[pyarrow]").astype(str)
            return texts.str.removesuffix(".0")
        values = _present(cells)
        clean = self._numbers(column, values) if kind == "number" else self._dates(column, values)
        if len(unread := values.index.difference(clean.index)):
            fault = f"{self.table.cite(column, unread[0])}, which is no {kind}"
            if strict or clean.empty:
                raise EventflowError(f"{fault}. Correct that cell, or empty it.")
            self.table.notices.append(f"{fault}. Such cells count as missing ({len(unread)} in all).")
        return clean.reindex(cells.index, fill_value="").astype(str)

    def _numbers(self, column: str, values: pd.Series) -> pd.Series:
        if values.str.fullmatch(r"0|-?[1-9]\d{0,14}").all():
            return values
        values = _bare(values)
        mark = self._decimal_mark(column, values)
        values = values[values.str.fullmatch(NUMBERS[mark])]
        values = values.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        numbers = values.astype("float64[pyarrow]")
        texts = numbers[np.isfinite(numbers.astype(float))].astype("string[pyarrow]").astype(str)
        return texts.str.removesuffix(".0")

    def _decimal_mark(self, column: str, values: pd.Series) -> str:
        votes = _votes(values)
        marked = values[values.str.contains("[.,]") & _is_number(values)]
        if marked.empty:
            return "."
        if votes["."] != votes[","]:
            mark: str | None = max(votes, key=votes.__getitem__)
        elif self.table.separator != ";" and not marked.str.contains(",").any():
            mark = self._usual_mark or self.habits.get(column, ".")
        else:
            mark = self._usual_mark or self.habits.get(column)
        if mark is None:
            raise EventflowError(
                f"{self.table.cite(column, marked.index[0])}, whose mark may set off decimals or thousands. "
                "Save the column with no thousands separator and a fourth decimal, or save the file as xlsx."
            )
        self.habits[column] = mark
        return mark

    @cached_property
    def _usual_mark(self) -> str | None:
        """The decimal mark of the file's other numbers, if they agree on one."""
        samples = [_bare(_present(_sample(cells))) for _, cells in self.table.cells.items()]
        numeric = [values for values in samples if len(values) and _is_number(values).mean() >= MOSTLY]
        marks = {mark for values in numeric for mark, count in _votes(values).items() if count}
        return marks.pop() if len(marks) == 1 else None

    def _could_be_dates(self, values: pd.Series) -> bool:
        return any(_parse_dates(values, order).notna().mean() >= MOSTLY for order in ("day", "month"))

    def _dates(self, column: str, values: pd.Series) -> pd.Series:
        values = values[values.str.fullmatch(DATE)]
        dates = _parse_dates(values, "day")
        if values.str.match(LOCAL_DATE).any() and not dates.equals(other := _parse_dates(values, "month")):
            if dates.count() != other.count():
                self.habits[column] = "day" if dates.count() > other.count() else "month"
            elif values.str.match(r"\d+\.").all():
                self.habits[column] = "day"
            elif column not in self.habits:
                raise EventflowError(
                    f"{self.table.cite(column, (dates != other).idxmax())}, and no row shows whether day or "
                    "month comes first. Write dates as 2024-01-31, or start a run with --drop for the column."
                )
            if self.habits[column] != "day":
                dates = other
        dates = dates.dropna()
        return dates.dt.floor("s").astype(str)


def _sample(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: max(1, len(cells) // SAMPLE_ROWS)]


def _present(cells: pd.Series) -> pd.Series:
    values = cells.str.strip()
    return values[~values.str.lower().isin(MISSING + INFINITE)]


def _are_codes(values: pd.Series) -> bool:
    """Whether digits are codes: a float would lose leading zeros or a 16th digit. A rare zero is a typo."""
    padded = values.str.fullmatch(r"0\d+")
    is_fixed_width = padded.any() and (values.str.len() == values[padded].str.len().max()).mean() > 0.99
    return bool(is_fixed_width or padded.mean() > 0.05 or values.str.fullmatch(r"\d{16,}").any())


def _bare(values: pd.Series) -> pd.Series:
    """Numbers without currency or spaces between thousands. A percentage is a fraction, as in a workbook."""
    if not values.str.contains(r"[^0-9.,eE+-]|-$").any():
        return values
    values = values.str.normalize("NFKC").str.replace("\u2212", "-")
    values = values.str.replace(r"^\((.+)\)$", r"-\1", regex=True).str.replace(r"^(.+)-$", r"-\1", regex=True)
    is_percent = values.str.contains("%")
    values = values.str.replace(f" *(%|{CURRENCY}) *", "", regex=True)
    grouped = values.str.fullmatch("[+-]?\\d{1,3}([ '\u2019]\\d{3})+([.,]\\d*)?")
    values = values.mask(grouped, values.str.replace(r"[^\d.,+-]", "", regex=True))
    return values.mask(is_percent, values + "e-2")


def _is_number(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(NUMBERS["."]) | values.str.fullmatch(NUMBERS[","])


def _votes(values: pd.Series) -> dict[str, int]:
    """For each decimal mark, how many values can be read with that mark alone."""
    point, comma = (values.str.fullmatch(NUMBERS[mark]) for mark in ".,")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def _parse_dates(values: pd.Series, first: str) -> pd.Series:
    """Dates in UTC. `first` says whether the day or the month leads in 01/02/2024."""

    def year_first(match: re.Match[str]) -> str:
        if first == "day":
            day, month, year, rest = match.groups()
        else:
            month, day, year, rest = match.groups()
        if len(year) == 2:
            year = ("20" if year < "69" else "19") + year
        return f"{year}-{month}-{day}{rest}" if int(month) <= 12 else ""

    if values.str.match(LOCAL_DATE).any():
        values = values.str.replace(LOCAL_DATE, year_first, regex=True)
    dates = pd.to_datetime(values, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    if dates.isna().any():
        rest = pd.to_datetime(values[dates.isna()], format="mixed", errors="coerce", utc=True)
        dates = dates.fillna(rest.dt.as_unit("us"))
    return dates.dt.tz_localize(None)


def clean_like(known: pd.DataFrame, cleaner: Cleaner, features: dict[str, str]) -> pd.DataFrame:
    """New rows, spelled as the `known` ones. A column that mostly differs is named, as it may be misread."""
    table = cleaner.table
    columns = {}
    for name, kind in features.items():
        old = known[name][known[name] != ""]
        new = cleaner.clean(name, kind)
        is_usual = pd.Series()
        how = ""
        if kind == "category" and len(levels := old.unique().tolist()) <= MAX_LEVELS:
            new = respelled(new, levels)
            is_usual = new[new != ""].isin(levels)
            how = "do not occur in"
        elif kind == "number" and len(numbers := _sample(old).astype(float)):
            given = _sample(new[new != ""]).astype(float)
            is_usual = given.between(numbers.min(), numbers.max())
            how = "lie outside the range of"
        if len(is_usual) and is_usual.mean() < 0.5:
            table.notices.append(
                f"{table.cite(name, is_usual.idxmin())}. Most values of that column {how} the training rows, "
                "so check their spelling and units."
            )
        columns[name] = new
    return pd.DataFrame(columns, index=table.cells.index)


def respelled(values: pd.Series, levels: list[str]) -> pd.Series:
    """A value that differs from a level only in letter case becomes that level."""
    found = values.str.casefold().map({level.casefold(): level for level in levels})
    return values.where(values.isin(levels) | found.isna(), found)
