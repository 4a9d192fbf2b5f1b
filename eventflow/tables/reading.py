"""Reads a table file, in any of its formats, into text cells."""

import csv
import difflib
import io
import json
import lzma
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import chardet
import pandas as pd
import pyarrow.parquet
import zstandard

from eventflow.core.errors import EventflowError
from eventflow.tables import layout, numbers
from eventflow.tables.columns import sample
from eventflow.tables.file_types import table_form
from eventflow.tables.memory import require_room, within_memory

MAX_COLUMNS = 20_000
HEAD_LINES = 100
CHUNK_CELLS = 100_000
TEXT_BYTES_PER_CELL = 6
# A table has too few letters to tell code pages apart: given more, chardet reads "Año" as Cyrillic or Thai.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
UNREADABLE = (
    *(OSError, ValueError, KeyError, EOFError, SyntaxError, RecursionError, csv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError),
)
NOT_SPACE = re.compile(r"\S")


@dataclass
class TextTable:
    path: Path
    cells: pd.DataFrame  # All text; a missing value is "". The index counts the file's rows from 1.
    separator: str = ""
    notices: list[str] = field(default_factory=list)
    doubled: dict[str, str] = field(default_factory=dict)  # Names of columns that differ, and the repeat's.
    _typed: pd.DataFrame | None = None

    def as_typed(self) -> pd.DataFrame:
        """A sample of the rows, from before any column was replaced."""
        if self._typed is None:
            self._typed = sample(self.cells).copy()
        return self._typed

    def replace(self, column: str, clean: pd.Series) -> None:
        """Free the memory of a column's text, once it has been cleaned."""
        self.as_typed()
        self.cells[column] = clean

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
            self.refuse_doubled([found])
            return found
        columns = {plain(column): column for column in self.cells}
        close = difflib.get_close_matches(plain(name), columns, n=1)
        hint = f"Did you mean {columns[close[0]]!r}?" if close else f"It has {listing(self.cells)}."
        for row, cells in self.cells.head(5).iterrows():
            if plain(name) in map(plain, cells):
                hint = f"Row {row} has that name. If that row is the header, delete the rows above it."
        if numbers.is_number(pd.Series(list(self.cells), dtype=str)).mean() > 0.3:
            hint += " If the first row is data, add a row of column names above it."
        if "," in name:
            hint += " For several columns, repeat the option."
        raise EventflowError(f"{option} {name!r} is no column of {self.path.name}. {hint}")

    def refuse_doubled(self, names: Iterable[str]) -> None:
        if unclear := [name for name in names if name in self.doubled]:
            raise EventflowError(
                f"{self.path.name} has {listing(unclear)} more than once, with different cells, so it is "
                "unclear which column is meant. Rename or delete one."
            )

    def adopt_names(self, names: Iterable[str]) -> None:
        """Spell the columns as another table does."""
        names = set(names)
        spellings = {self.find(name): name for name in sorted(names)}
        spellings = {old: new for old, new in spellings.items() if old not in names}
        self.cells = self.cells.rename(columns=spellings)
        self.doubled = {spellings.get(name, name): repeat for name, repeat in self.doubled.items()}
        # Where the other table has the repeat too, the order of the columns tells them apart.
        self.refuse_doubled(name for name in sorted(names) if self.doubled.get(name) not in names)


def plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def listing(names: Iterable[str], most: int = 12) -> str:
    shown = [repr(name[:60]) for name in names]
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most} more"
    return text


def read_table(path: Path, *, to_predict: bool = False) -> TextTable:
    """With `to_predict`, every row is owed an answer, so none is left out on the strength of a word."""
    form = table_form(path)
    try:
        with within_memory(path):
            require_room(path, path.stat().st_size)
            table = READERS.get(form, _read_text)(path)
    except UnicodeError as error:
        raise EventflowError(f'{path} is no readable text. Save it as "CSV UTF-8", or as xlsx.') from error
    except UNREADABLE as error:
        reason = str(error).strip().removeprefix("Error tokenizing data. C error: ").rstrip(".")
        raise EventflowError(f"Cannot read {path} as {form}: {reason}. Fix it, or save it again.") from error
    _trim(table, to_predict)
    _number_repeated_names(table)
    return table


def _open_text(path: Path, notices: list[str]) -> TextIO:
    with pd.io.common.get_handle(path, "rb", compression="infer", is_text=False) as opened:
        unpacked = io.BytesIO()
        while block := opened.handle.read(2**24):
            unpacked.write(block)
            require_room(path, unpacked.tell())
    content = unpacked.getvalue()
    encoding = chardet.detect(content, max_bytes=len(content) or 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise UnicodeError
    if encoding == "Windows-1252" and not content.isascii():
        notices.append(f'{path.name} is read as {encoding}. If letters look wrong, save it as "CSV UTF-8".')
    newline = "" if b"\n" in content else None  # The parser miscounts empty lines that end in a bare CR.
    return io.TextIOWrapper(io.BytesIO(content), encoding, newline=newline)


def _read_text(path: Path) -> TextTable:
    notices: list[str] = []
    with _open_text(path, notices) as text:
        lines = [text.readline(2**22) for _ in range(HEAD_LINES)]
        if re.match(r'\[?\s*\{\s*"', head := "".join(lines)):
            return _read_json(path)
        separator, rows = layout.split_head(head, may_use_spaces=table_form(path) not in ("csv", "tsv"))
        start = _header_row(path, rows)
        # A row that is longer than the header is refused, unless all that it adds are empty cells.
        width = max(len(row) for row in rows[start:] if not any(row[len(rows[start]) :]))
        is_padded = lines[start].count(f"{separator} ") == len(rows[start]) - 1 > 0
        text.seek(0)
        cells = _parse(text, separator, is_padded, start, width)
        if separator != layout.SPACES and any(column.str.contains("\n").any() for _, column in cells.items()):
            text.seek(0)
            _check_quotes(text, separator, is_padded)
        if separator != layout.SPACES and (cells.iloc[:, len(rows[start]) - 1] == "").any():
            text.seek(0)
            notices += _short_rows(path, text, separator, is_padded, start, len(rows[start]))
    return TextTable(path, layout.with_header(cells), separator, notices)


def _parse(text: TextIO, separator: str, is_padded: bool, start: int, width: int) -> pd.DataFrame:
    """In chunks, since the parser makes a Python object of each cell before it packs them."""
    chunks = pd.read_csv(
        text,
        sep=r"\s+" if separator == layout.SPACES else separator,
        skipinitialspace=is_padded,
        skiprows=start,
        header=None,
        names=range(width + 1),
        index_col=False,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        chunksize=max(1000, CHUNK_CELLS // width),
    )
    kept = []
    for chunk in chunks:
        chunk.index += start + 1
        is_too_long = chunk.pop(width).fillna("") != ""
        if is_too_long.any():
            raise ValueError(
                f"row {is_too_long.idxmax()} has more cells than the header; every column needs a name, "
                f"and a cell with {separator!r} needs quotes"
            )
        kept.append(chunk.fillna(""))
    return pd.concat(kept)


def _check_quotes(text: TextIO, separator: str, is_padded: bool) -> None:
    """Refuse an unclosed quote, which would silently join all lines up to the next quote into one cell."""
    csv.field_size_limit(2**30)
    rows = csv.reader(text, delimiter=separator, skipinitialspace=is_padded, strict=True)
    while True:
        first = rows.line_num + 1
        try:
            if next(rows, None) is None:
                return
        except csv.Error:
            if rows.line_num > first:
                raise ValueError(f"a stray quote on line {first} runs on to line {rows.line_num}") from None


def _short_rows(
    path: Path, text: TextIO, separator: str, is_padded: bool, start: int, width: int
) -> list[str]:
    """A cell that is lost in the middle of a row moves all after it. Titles and notes are far shorter."""
    csv.field_size_limit(2**30)
    rows = csv.reader(text, delimiter=separator, skipinitialspace=is_padded)
    short = [rows.line_num for row in islice(rows, start, None) if width / 2 < len(row) < width and any(row)]
    if not short:
        return []
    lines = ", ".join(map(str, short[:5])) + (f" and {len(short) - 5:,} more" if short[5:] else "")
    return [
        f"{path.name} has fewer cells than its header on line {lines}. The last columns count as missing "
        "there; if an earlier cell was lost, put it back."
    ]


def _header_row(path: Path, rows: Sequence[Sequence[str]]) -> int:
    columns = len({place for row in rows for place, cell in enumerate(row) if cell.strip()})
    if not columns:
        raise EventflowError(f"{path} is empty. A table needs a header and rows below it.")
    if columns > MAX_COLUMNS:
        raise EventflowError(f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Drop some.")
    return layout.header_row(rows)


def _read_workbook(path: Path) -> TextTable:
    with zipfile.ZipFile(path) as archive:
        require_room(path, sum(member.file_size for member in archive.infolist()) // 2)
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    name = max(sheets, key=lambda name: sheets[name].size)
    cells = sheets[name].astype(str).fillna("")
    cells.index += 1
    cells = cells.iloc[_header_row(path, cells.head(HEAD_LINES).to_numpy().tolist()) :]
    table = TextTable(path, layout.with_header(cells))
    if len(sheets) > 1:
        table.notices.append(f"Of the sheets of {path.name}, the largest is read: {name!r}.")
    return table


def _read_parquet(path: Path) -> TextTable:
    with pyarrow.parquet.ParquetFile(path) as file:
        about = file.metadata
        stored_bytes = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        require_room(path, max(stored_bytes, about.num_rows * about.num_columns * TEXT_BYTES_PER_CELL))
        # As floats, which is the default beside a null, long whole numbers would lose their last digits.
        return _from_frame(path, file.read().to_pandas(integer_object_nulls=True))


def _read_json(path: Path) -> TextTable:
    """One JSON value, or one on each line. Numbers stay text, so that none is rounded."""
    notices: list[str] = []
    with _open_text(path, notices) as file:
        text = file.read()
    require_room(path, 2 * len(text))
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
    values = []
    end = 0
    while start := NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    table = _from_frame(path, _json_frame(values[0] if len(values) == 1 else values))
    table.notices += notices
    return table


def _json_frame(value: Any) -> pd.DataFrame:
    """A list of records, perhaps under a key, or one of the layouts that pandas writes."""
    if isinstance(value, dict):
        lists = [inner for inner in value.values() if _are_records(inner)]
        if {"columns", "data"} <= value.keys() and not lists:
            return pd.DataFrame(value["data"], columns=value["columns"])
        if not lists and all(isinstance(inner, list | dict) for inner in value.values()):
            return pd.DataFrame(value)
        value = lists[0] if len(lists) == 1 else [value]
    if not _are_records(value):
        raise ValueError("it holds no list of objects, with one for each row")
    return pd.json_normalize(value)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _from_frame(path: Path, frame: pd.DataFrame) -> TextTable:
    binary = [name for name, column in frame.items() if pd.api.types.infer_dtype(column) == "bytes"]
    cells = frame.drop(columns=binary).reset_index(drop=not any(frame.index.names)).astype(str).fillna("")
    cells.index += 1
    table = TextTable(path, cells.rename(columns=str))
    if binary:
        table.notices.append(f"Binary columns of {path.name} are left out: {listing(binary)}.")
    return table


READERS = {"xlsx": _read_workbook, "parquet": _read_parquet, "json": _read_json}


def _number_repeated_names(table: TextTable) -> None:
    names = list(table.cells)
    unique = layout.numbered(names)
    table.cells = table.cells.set_axis(unique, axis=1)
    repeats = {new: old for old, new in zip(names, unique, strict=True) if old != new}
    table.doubled = {
        old: new for new, old in repeats.items() if not table.cells[old].equals(table.cells[new])
    }
    if repeats:
        table.notices.append(
            f"{table.path.name} has {listing(dict.fromkeys(repeats.values()))} more than once. "
            f"The repeats are called {listing(repeats)}."
        )


def _trim(table: TextTable, to_predict: bool) -> None:
    """Drop empty rows, repeats of the header, and the totals and notes that end a spreadsheet."""
    cells = layout.without_empty_rows(table.cells)
    while len(cells) > 1:
        row = f"Row {cells.index[-1]} of {table.path.name}, {layout.first_cell(cells.iloc[-1])[:40]!r},"
        if not layout.ends_in_note(cells):
            if not layout.ends_in_summary(cells):
                break
            if to_predict and not layout.sums_up(cells):
                table.notices.append(f"{row} may be a summary of the others. It is predicted like any row.")
                break
        table.notices.append(f"{row} is no data and is left out.")
        cells = cells.iloc[:-1]
    if cells.empty:
        raise EventflowError(f"{table.path} has no rows below its header.")
    table.cells = cells
