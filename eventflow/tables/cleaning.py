"""Tells what a column holds, and spells its numbers and dates in one way, however they were typed."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import cached_property

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables import dates, numbers, spelling
from eventflow.tables.columns import filled, sample, where
from eventflow.tables.conventions import Votes
from eventflow.tables.memory import release_memory
from eventflow.tables.reading import TextTable, listing

# These mean "no value" among numbers and dates. Among words they are words: NA is also Namibia.
MISSING = [
    *("", "na", "n/a", "nan", "nat", "<na>", "null", "\\n", "none", "-", "--", "?", "."),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!"),
]
INFINITE = ["inf", "-inf", "+inf", "infinity", "-infinity"]
MOSTLY = 0.9


class Cleaner:
    """Cleans the columns of a training file. Cells that hold one of the codes in `missing` become empty.

    `habits` gathers, by column, how an ambiguous form was read: the decimal mark, or whether the day or the
    month comes first.
    """

    def __init__(self, table: TextTable, missing: Sequence[str] = ()) -> None:
        self.table = table
        self.missing = [code.strip() for code in missing]
        self.habits: dict[str, str] = {}
        self.coded: dict[str, int] = {}  # By column, how many cells held a code.

    def kind(self, column: str) -> str:
        """One of number, date, category and text. A column of mostly numbers is one of numbers."""
        cells = self._cells(column)
        values = present(sample(filled(cells)))
        if values.empty:
            return "category"
        distinct = values.drop_duplicates()
        are_compact = distinct.str.fullmatch(rf"{dates.COMPACT}(\d{{4}}|\d{{6}})?").mean() >= MOSTLY
        if are_compact and _are_dates(distinct):
            return "date"
        if numbers.is_number(numbers.bare(distinct)).mean() >= MOSTLY:
            may_be_codes = cells.str.contains(r"^ *0[0-9]").any() or cells.str.len().max() >= 16
            return "category" if may_be_codes and numbers.are_codes(present(cells)) else "number"
        if _are_dates(distinct):
            return "date"
        is_prose = values.str.count(r"\s+").mean() >= 2 or values.str.len().mean() > 40
        return "text" if is_prose and len(distinct) > min(50, len(values) / 2) else "category"

    def clean(self, column: str, kind: str, strict: bool = False) -> pd.Series:
        """The column as clean text. A cell that is not of its kind is left empty, or refused if `strict`."""
        cells = self._cells(column)
        if kind in ("text", "category"):
            if cells.str.contains("[\r\u00a0]").any():
                cells = cells.str.replace(r"\r\n?", "\n", regex=True).str.replace("\u00a0", " ")
            cells = cells.str.strip()
            return cells if strict else self._words(column, spelling.composed(cells))
        if kind == "number":
            values = filled(cells)
            is_plain = values.str.fullmatch(numbers.PLAIN).all()
            if not is_plain:
                values = numbers.bare(present(values))
            clean = self._numbers(column, values, is_plain)
        else:
            values = present(cells)
            values = where(values, ~values.str.fullmatch(dates.NO_DATE))
            clean = self._dates(column, values)
        if len(clean) < len(values):
            unread = values.index.difference(clean.index)
            fault = f"{self.table.cite(column, unread[0])}, which is no {kind}"
            if kind == "date" and column in self.habits:
                fault += f" with the {self.habits[column]} first"
            if strict or clean.empty:
                raise EventflowError(f"{fault}. Correct that cell, or empty it.")
            self.table.notices.append(f"{fault}. Such cells count as missing ({len(unread)} in all).")
        if kind == "number" and self.missing:
            clean = self._without_coded_numbers(column, clean)
        return clean.reindex(cells.index, fill_value="").astype(str)

    def in_one_spelling(self, column: str, values: pd.Series) -> pd.Series:
        """Clean categories, where plainly the same ones are merged and nearly the same ones are named."""
        if merges := spelling.merges(values):
            pairs = ", ".join(f"{odd[:60]!r} as {usual[:60]!r}" for odd, usual in list(merges.items())[:3])
            self.table.notices.append(
                f"In {column!r}, other spellings are read as the usual one ({len(merges)} in all): {pairs}."
            )
            values = spelling.replaced(values, merges)
        if alike := spelling.lookalikes(values):
            self.table.notices.append(
                f"In {column!r}, {listing(alike[0], 3)} look alike but count as different values "
                f"({len(alike)} such in all). If they mean the same, spell them alike."
            )
        return values

    def _cells(self, column: str) -> pd.Series:
        cells = self.table.cells[column]
        if not self.missing:
            return cells
        codes = [*self.missing, *(f"{code}.0" for code in self.missing)]
        is_coded = cells.str.strip().isin(codes)
        self.coded[column] = int(is_coded.sum())
        return cells.mask(is_coded, "")

    def _without_coded_numbers(self, column: str, clean: pd.Series) -> pd.Series:
        """A code counts in any spelling of its number, such as -200,00."""
        codes = pd.Series(self.missing, dtype=str)
        is_coded = clean.isin(numbers.read_either_mark(codes))
        self.coded[column] += int(is_coded.sum())
        return clean[~is_coded]

    def _words(self, column: str, cells: pd.Series) -> pd.Series:
        """Among true and false, a word such as NA means missing."""
        if not (is_flag := cells.str.fullmatch("true|false", case=False)).any():
            return cells
        are_flags = (is_flag | cells.str.lower().isin(MISSING)).all()
        return cells.str.lower().where(is_flag, "") if are_flags else cells

    def _numbers(self, column: str, values: pd.Series, is_plain: bool) -> pd.Series:
        if numbers.are_whole(values):
            return values
        if is_plain and numbers.votes(sample(values)).winner() == ".":
            self.habits[column] = "."
            return numbers.shortest(values)
        votes = numbers.votes(values)
        if votes.total:
            self.habits[column] = self._decimal_mark(column, values, votes)
        return numbers.read(values, self.habits.get(column, "."))

    def _decimal_mark(self, column: str, values: pd.Series, votes: Votes) -> str:
        if not votes.either.any():
            return votes.leader
        if mark := votes.winner() or self._usual_mark:
            return mark
        separator = self.table.separator
        if separator != ";" and not values[votes.either].str.contains(",").any():
            return "."
        # A few rows are enough if they agree with the mark that goes with the separator.
        mark = {",": ".", ";": ","}.get(separator)
        if mark and votes.count(mark) and not votes.count(votes.other(mark)):
            return mark
        raise EventflowError(
            f"{self.table.cite(column, votes.either.idxmax())}, whose mark may set off decimals or thousands."
            f"{self._odd_row(column, votes)} Save the column with no thousands separator and a fourth "
            "decimal, or save the file as xlsx."
        )

    def _dates(self, column: str, values: pd.Series) -> pd.Series:
        moments = self._moments(column, dates.DateCells(values))
        moments = where(moments, moments.notna())
        release_memory()
        is_never = moments >= dates.NEVER
        if is_never.any():
            self.table.notices.append(
                f"{self.table.cite(column, is_never.idxmax())}, which stands for no date. "
                f"Such cells count as missing ({is_never.sum():,} in all)."
            )
        return dates.as_text(where(moments, ~is_never)).reindex(moments.index, fill_value="")

    def _moments(self, column: str, cells: dates.DateCells) -> pd.Series:
        votes = cells.votes()
        if votes.total:
            self.habits[column] = self._date_order(column, cells, votes)
        short_years = cells.short_years()
        moments = cells.read(self.habits.get(column, "day"), dates.latest_year(short_years))
        if dates.may_begin_with_year(short_years, moments):
            raise EventflowError(
                f"{self.table.cite(column, short_years.index[0])}, whose year may come first or last. "
                "Write dates as 2024-01-31, or start a run with --drop for the column."
            )
        if ((short_years - date.today().year) % 100).between(1, 40).any():
            years = moments[short_years.index].dt.year
            self.table.notices.append(
                f"The two-digit years of {column!r} are read as {years.min():.0f} to {years.max():.0f}. "
                "If that is wrong, write them with four digits."
            )
        return moments

    def _date_order(self, column: str, cells: dates.DateCells, votes: Votes) -> str:
        if not votes.either.any():
            return votes.leader
        if first := votes.winner():
            return first
        if cells.is_dotted:
            return "day"
        is_mixed = min(map(votes.count, dates.ORDERS)) > 2
        if not is_mixed and (first := self._usual_order):
            return first
        raise self._unknown_order(column, votes)

    def _unknown_order(self, column: str, votes: Votes) -> EventflowError:
        return EventflowError(
            f"{self.table.cite(column, votes.either.idxmax())}, and the rows do not settle whether day or "
            f"month comes first.{self._odd_row(column, votes)} Write dates as 2024-01-31, or start a run "
            "with --drop for the column."
        )

    def _odd_row(self, column: str, votes: Votes) -> str:
        """A sentence on the rows that spoke for a convention, but too few or against each other."""
        shown = [name for name in votes.only if votes.count(name)]
        if not shown:
            return ""
        cited = self.table.cite(column, votes.only[min(shown, key=votes.count)].idxmax())
        return f" {cited}, {'unlike other rows' if len(shown) > 1 else 'but that may be a typo'}."

    @cached_property
    def _usual_mark(self) -> str | None:
        return self._usual(lambda values: numbers.votes(numbers.bare(values)))

    @cached_property
    def _usual_order(self) -> str | None:
        return self._usual(lambda values: dates.DateCells(values).votes())

    def _usual(self, vote: Callable[[pd.Series], Votes]) -> str | None:
        """The convention of the file's columns that clearly have one, if they agree."""
        columns = (present(cells) for _, cells in self.table.as_typed().items())
        found = {vote(values).winner(among=len(values)) for values in columns if len(values)} - {None}
        return found.pop() if len(found) == 1 else None


def present(cells: pd.Series) -> pd.Series:
    values = cells.str.strip()
    return where(values, ~values.str.lower().isin(MISSING + INFINITE))


def _are_dates(distinct: pd.Series) -> bool:
    distinct = distinct[~distinct.str.fullmatch(dates.NO_DATE)]
    if not distinct.str.contains(r"\d\d").mean() >= MOSTLY:
        return False
    cells = dates.DateCells(distinct)
    readable = cells.read("day", 2068).notna() | cells.read("month", 2068).notna()
    return bool(readable.mean() >= MOSTLY)
