"""Reads the time column of a forecast's table, and refuses times that do not make a calendar."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables import dates
from eventflow.tables.cleaning import Cleaner
from eventflow.tables.conventions import Votes
from eventflow.tables.forecasts.periods import Calendar, infer_calendar
from eventflow.tables.reading import TextTable, listing

YEAR_AND_NUMBER = r"((?:19|20)\d\d)([0-5]\d)"
ISO_WEEK = r"(\d{4})[ -]?W(\d\d?)"
SERIALS = (25_569, 55_000)  # A spreadsheet's numbers for 1970 to 2050.
LOCAL_MIDNIGHT = r"[T ]00:00(?::00(?:\.0+)?)? ?[+-]\d\d:?\d\d$"


class SeriesCleaner(Cleaner):
    def _date_order(self, column: str, cells: dates.DateCells, votes: Votes) -> str:
        """01/02/2024 among the first days of all months, over more than a year, is in February."""
        for first in dates.ORDERS:
            moments = cells.read(first, 2068)
            if moments.notna().all() and (moments.dt.day == 1).all() and moments.dt.year.nunique() > 1:
                return first
        return super()._date_order(column, cells, votes)


def clean_times(cleaner: Cleaner, column: str, is_date: bool | None = None) -> tuple[pd.Series, bool]:
    """The column as clean text, and whether it holds dates. Otherwise it holds whole numbers."""
    table = cleaner.table
    cells = table.cells[column].str.strip()
    if is_date is not False and cells.str.fullmatch(YEAR_AND_NUMBER).all():
        table.cells[column] = _as_months(table, column, cells)
    elif cells.str.fullmatch(ISO_WEEK).all():
        mondays = cells.str.replace(ISO_WEEK, r"\1 \2 1", regex=True)
        mondays = pd.to_datetime(mondays, format="%G %V %u", errors="coerce").dt.strftime("%Y-%m-%d")
        table.cells[column] = mondays.fillna(cells)
    elif cells.str.contains(LOCAL_MIDNIGHT).all():  # In UTC, these days would begin the evening before.
        table.cells[column] = cells.str.replace(LOCAL_MIDNIGHT, "", regex=True)
    kind = "date" if is_date else "number"
    if is_date is None:
        kind = cleaner.kind(column)
    is_bad = pd.Series(True, cells.index)
    if kind in ("date", "number"):
        cells = cleaner.clean(column, kind, strict=True)
        is_bad = cells == "" if kind == "date" else ~cells.str.fullmatch(r"-?\d{1,15}")
    if is_bad.any():
        raise EventflowError(
            f"{table.cite(column, is_bad.idxmax())}, and a forecast needs a date such as 2024-01-31, or a "
            "whole number, in every row of --time-column. Correct the cell, or name another column."
        )
    return cells, kind == "date"


def _as_months(table: TextTable, column: str, cells: pd.Series) -> pd.Series:
    is_month = cells.str[4:].between("01", "12")
    if is_month.all():
        return cells.str[:4] + "-" + cells.str[4:]
    raise EventflowError(
        f"{table.cite(column, is_month.idxmin())}, which looks like a year and a week. "
        "Write an ISO week as 2024-W05, or any week's first day as 2024-01-29."
    )


def read_calendar(
    table: TextTable, column: str, times: pd.Series, series: pd.Series, is_date: bool
) -> Calendar:
    calendar = infer_calendar(times, series, is_date)
    if not is_date and times.astype(int).between(*SERIALS).all():
        hint = (
            f"{table.cite(column, times.index[0])}. If that is a spreadsheet's number for a date, format the "
            "column as dates and save it again."
        )
        if calendar is None:
            raise EventflowError(f"{hint} As numbers, the times are not evenly spaced.")
        table.notices.append(hint)
    if calendar is None:
        raise EventflowError(
            f"The times in {column!r} of {table.path.name} are not evenly spaced, so it is unclear what a "
            "period is. Sum or average the rows into days, weeks or months."
        )
    periods = periods_of(table, column, times, calendar)
    filled = np.unique(periods)
    if 2 * len(filled) <= filled[-1] - filled[0]:
        widest = int(np.diff(filled).argmax())
        # The side of the gap with fewer periods is the likelier slip.
        odd = filled[widest + (2 * widest >= len(filled))]
        raise EventflowError(
            f"{table.cite(column, (periods == odd).idxmax())}, beside a gap of "
            f"{calendar.count(filled[widest + 1] - filled[widest] - 1)}, and most periods have no row. "
            "Correct that time, add the missing rows, or sum the rows into longer periods."
        )
    return calendar


def periods_of(table: TextTable, column: str, times: pd.Series, calendar: Calendar) -> pd.Series:
    periods = calendar.periods(times)
    if periods.isna().any():
        usual = ", ".join(calendar.names(np.arange(3)))
        raise EventflowError(
            f"{table.cite(column, periods.isna().idxmax())}, which is none of the periods: they go {usual} "
            "and so on. Correct that time, or delete the row."
        )
    return periods.astype("int64")


def without_repeats(
    table: TextTable, rows: pd.DataFrame, series: Sequence[str], time: str, by: str
) -> pd.DataFrame:
    """One row for each series and value of `by`. An exact copy of a row is left out, with a notice."""
    index = [*series, by]
    if not rows.duplicated(index).any():
        return rows
    distinct = rows.drop_duplicates()
    is_repeat = distinct.duplicated(index)
    if not is_repeat.any():
        first = rows.duplicated().idxmax()
        table.notices.append(
            f"{table.cite(time, first)}, in a copy of an earlier row. Such copies are left out "
            f"({len(rows) - len(distinct):,} in all). If they are to be added up, sum them first."
        )
        return distinct
    row = is_repeat.idxmax()
    within = f" for {listing(distinct.loc[row, list(series)])}" if series else ""
    remedy = "Sum or average such rows into one, or delete the wrong one."
    if finer := _finer_series(distinct, index):
        names = ",".join([*series, finer])
        remedy = (
            f"If {finer!r} names a series, give --group {names if ' ' not in names else repr(names)}; if it "
            "is part of the time, join the two into one date. Otherwise sum such rows into one."
        )
    raise EventflowError(
        f"{table.cite(time, row)}, and an earlier row is in the same period{within} "
        f"({is_repeat.sum():,} such rows). A forecast needs one row for each series and period. {remedy}"
    )


def _finer_series(rows: pd.DataFrame, index: list[str]) -> str | None:
    """The column with the fewest values that tells the rows apart, and has each value in several rows."""
    counts = rows.drop(columns=index).nunique().sort_values(kind="stable")
    few = counts.index[counts <= len(rows) / 4]
    return next((name for name in few if not rows.duplicated([*index, name]).any()), None)
