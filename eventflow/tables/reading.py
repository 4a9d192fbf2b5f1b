"""Reads a table file into text cells, and finds the table in it: its separator, header and rows."""

import csv
import difflib
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from eventflow.core.errors import EventflowError
from eventflow.tables.sources import SUFFIX

MAX_FILE_BYTES = 8 * 2**30
MAX_COLUMNS = 20_000
MEMORY_PER_FILE_BYTE = 10
HEAD_LINES = 100


@dataclass
class TextTable:
    path: Path
    cells: pd.DataFrame  # All text; a missing value is "". The index counts the file's rows from 1.
    separator: str = ""
    notices: list[str] = field(default_factory=list)

    def cite(self, column: str, row: int) -> str:
        """Where a cell is and what it holds, for a message."""
        if self.separator:
            above = self.cells.loc[: row - 1]
            breaks = sum(above[name].str.count("\n").sum() for name in above)
            place = f"line {row + int(breaks)}"
        else:
            place = f"row {row}"
        return f"{self.path.name}, {place}, column {column!r} holds {self.cells.at[row, column][:60]!r}"

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its letter case and spacing."""
        if name in self.cells:
            return name
        return next((column for column in self.cells if plain(column) == plain(name)), None)

    def require(self, name: str, option: str) -> str:
        if found := self.find(name):
            return found
        columns = {plain(column): column for column in self.cells}
        close = difflib.get_close_matches(plain(name), columns, n=1)
        hint = f"Did you mean {columns[close[0]]!r}?" if close else f"It has {listing(self.cells)}."
        for row, cells in self.cells.head(5).iterrows():
            if plain(name) in map(plain, cells):
                hint = f"Row {row} has that name. If that row is the header, delete the rows above it."
        if "," in name:
            hint += " For several columns, repeat the option."
        raise EventflowError(f"{option} {name!r} is no column of {self.path.name}. {hint}")

    def adopt_names(self, names: Iterable[str]) -> None:
        """Spell the columns as another table does."""
        names = set(names)
        spellings = {self.find(name): name for name in sorted(names)}
        self.cells = self.cells.rename(
            columns={old: new for old, new in spellings.items() if old not in names}
        )


def plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def listing(names: Iterable[str], most: int = 12) -> str:
    shown = [repr(name[:60]) for name in names]
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most} more"
    return text


def read_table(path: Path) -> TextTable:
    suffix = re.search(SUFFIX + "$", path.name.lower())
    form = suffix.group().split(".")[1] if suffix else "csv"
    try:
        _check_size(path)
        if form == "xlsx":
            table = _read_workbook(path)
        elif form == "parquet":
            table = _from_frame(path, pd.read_parquet(path))
        elif form == "json":
            table = _from_frame(path, pd.read_json(path, dtype=False, convert_dates=False))
        else:
            table = _read_text(path)
    except UnicodeError as error:
        raise EventflowError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as xlsx.') from error
    except (OSError, ValueError, KeyError, EOFError, SyntaxError, csv.Error, zipfile.BadZipFile) as error:
        reason = str(error).strip().removeprefix("Error tokenizing data. C error: ").rstrip(".")
        raise EventflowError(f"Cannot read {path} as {form}: {reason}. Fix it, or save it again.") from error
    _trim(table)
    return table


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    limit = min(MAX_FILE_BYTES, psutil.virtual_memory().total // MEMORY_PER_FILE_BYTE)
    if size > limit:
        raise EventflowError(
            f"{path} has {size / 2**30:.1f} GiB, and the limit on this machine is {limit / 2**30:.1f} GiB. "
            "Use a sample of its rows, or make a task package with `eventflow task new`."
        )


def _read_text(path: Path) -> TextTable:
    options: dict[str, Any] = {"encoding": "utf-8-sig", "header": None, "dtype": str, "na_filter": False}
    with pd.io.common.get_handle(path, "r", encoding="utf-8-sig", compression="infer") as opened:
        head = "".join(opened.handle.readline(2**22) for _ in range(HEAD_LINES))
    if "\0" in head:
        raise ValueError("it holds zero bytes, so it is binary or UTF-16, and not UTF-8 text")
    readings = {mark: list(csv.reader(io.StringIO(head, newline=""), delimiter=mark)) for mark in "\t;,|"}
    separator = max(readings, key=lambda mark: _regularity(readings[mark]))
    if not _regularity(readings[separator])[0]:
        separator = ","
    rows = readings[separator]
    start = _header_row(path, rows)
    # A row that is longer than the header is refused, unless all that it adds are empty cells.
    width = max(len(row) for row in rows[start:] if not any(row[len(rows[start]) :]))
    options |= {"sep": separator, "names": range(width + 1), "skip_blank_lines": False, "index_col": False}
    cells = pd.read_csv(path, skiprows=start, **options).fillna("")
    cells.index += start + 1
    too_long = cells.index[cells[width] != ""]
    if len(too_long):
        raise ValueError(
            f"row {too_long[0]} has more cells than the header; every column needs a name, "
            f"and a cell with {separator!r} needs quotes"
        )
    if any(column.str.contains("\n", regex=False).any() for _, column in cells.items()):
        _check_quotes(path, separator)
    return TextTable(path, _with_header(cells), separator)


def _check_quotes(path: Path, separator: str) -> None:
    """Refuse an unclosed quote, which would silently join all lines up to the next quote into one cell."""
    csv.field_size_limit(2**30)
    with pd.io.common.get_handle(path, "r", encoding="utf-8-sig", compression="infer") as opened:
        rows = csv.reader(opened.handle, delimiter=separator, strict=True)
        while True:
            first = rows.line_num + 1
            try:
                if next(rows, None) is None:
                    return
            except csv.Error:
                if rows.line_num > first:
                    raise ValueError(
                        f"a stray quote on line {first} runs on to line {rows.line_num}"
                    ) from None


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest width above one, and that width. 0 rows for a wrong separator."""
    widths = [len(row) for row in dropwhile(lambda row: len(row) < 2, rows) if row]
    width, count = max(Counter(widths).items(), key=lambda pair: pair[::-1], default=(1, 0))
    return (count, width) if width > 1 and count > 1 else (0, 1)


def _header_row(path: Path, rows: Sequence[Sequence[str]]) -> int:
    """The first row that spans the table. Titles and notes above it fill fewer cells."""
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    if not any(filled):
        raise EventflowError(f"{path} is empty. A table needs a header and rows below it.")
    uses = Counter(place for places in filled for place in places)
    used = {place for place, count in uses.items() if count > sum(map(bool, filled)) / 2}
    if len(uses) > MAX_COLUMNS:
        raise EventflowError(
            f"{path} has {len(uses):,} columns, and the limit is {MAX_COLUMNS:,}. Drop some."
        )
    # An index column often has no name, and in a wide table a few others may have none.
    for row, places in enumerate(filled):
        spans_table = places and len(used - places - {0}) <= len(used) // 4
        is_title = places == {0} and len(used) >= 2
        if spans_table and not is_title:
            return row
    return 0


def _read_workbook(path: Path) -> TextTable:
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    name = max(sheets, key=lambda name: sheets[name].size)
    cells = sheets[name].astype(str).fillna("")
    cells.index += 1
    cells = cells.iloc[_header_row(path, cells.head(HEAD_LINES).to_numpy().tolist()) :]
    table = TextTable(path, _with_header(cells))
    if len(sheets) > 1:
        table.notices.append(f"Of the sheets of {path.name}, the largest is read: {name!r}.")
    return table


def _from_frame(path: Path, frame: pd.DataFrame) -> TextTable:
    binary = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) == "bytes"]
    cells = frame.drop(columns=binary).reset_index(drop=not any(frame.index.names)).astype(str).fillna("")
    cells.index += 1
    table = TextTable(path, cells.rename(columns=str))
    if binary:
        table.notices.append(f"Binary columns of {path.name} are left out: {listing(binary)}.")
    return table


def _with_header(cells: pd.DataFrame) -> pd.DataFrame:
    header = [" ".join(cell.split()) for cell in cells.iloc[0]]
    body = cells.iloc[1:]
    places = [place for place, name in enumerate(header) if name or (body.iloc[:, place] != "").any()]
    names = [header[place] or f"column_{number}" for number, place in enumerate(places, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"its header, row {cells.index[0]}, has {listing(repeated)} more than once")
    return body.iloc[:, places].set_axis(names, axis=1)


def _trim(table: TextTable) -> None:
    """Drop empty rows, repeats of the header, and the totals and notes that end a spreadsheet."""
    cells = table.cells
    filled = cells.apply(lambda column: column.str.strip() != "").sum(axis=1)
    cells = cells[(filled > 0) & ~(cells == list(cells)).all(axis=1)]
    last_full = filled.index[filled > 1].max()
    while len(cells) > 1:
        row = cells.index[-1]
        first = next(cell.strip() for cell in cells.loc[row] if cell.strip())
        is_total = (
            re.fullmatch(r"(?i)(grand )?(totals?|sum|average|mean):?", first)
            and (cells == first).sum().sum() == 1
        )
        # A note is a few words alone in a row, and an empty row separates the notes from the table.
        is_note = filled[row] == 1 and " " in first and row > last_full + 1
        if not is_total and not is_note:
            break
        table.notices.append(f"Row {row} of {table.path.name}, {first[:40]!r}, is no data and is left out.")
        cells = cells.iloc[:-1]
    if cells.empty:
        raise EventflowError(f"{table.path} has no rows below its header.")
    table.cells = cells
