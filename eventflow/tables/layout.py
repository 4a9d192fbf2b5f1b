"""Finds the table among the cells of a file: its separator, its header, and what is no data."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import dropwhile

import pandas as pd

from eventflow.tables import numbers

SPACES = " "  # As a separator, any run of spaces.
FENCE = "```"  # It ends a table that was pasted from Markdown.
SUMMARY = r"(?i)(grand )?(totals?|sum|average|mean):?"


def split_head(head: str, may_use_spaces: bool) -> tuple[str, list[list[str]]]:
    """The separator of a file's first lines, and their cells."""
    readings = {
        mark: list(csv.reader(io.StringIO(head, newline=""), delimiter=mark, skipinitialspace=True))
        for mark in "\t;,|"
    }
    if may_use_spaces:
        lines = (line.strip() for line in head.splitlines())
        spaced = list(csv.reader(lines, delimiter=SPACES, skipinitialspace=True))
        best = max(_regularity(rows)[0] for rows in readings.values())
        if _regularity(spaced)[0] > max(2 * best, 0.9 * sum(map(bool, spaced))):
            return SPACES, spaced
    separator = max(readings, key=lambda mark: _regularity(readings[mark]))
    if not _regularity(readings[separator])[0]:
        separator = ","
    return separator, readings[separator]


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest width above one, and that width. 0 rows for a wrong separator."""
    widths = [len(row) for row in dropwhile(lambda row: len(row) < 2, rows) if row]
    width, count = max(Counter(widths).items(), key=lambda pair: pair[::-1], default=(1, 0))
    return (count, width) if width > 1 and count > 1 else (0, 1)


def header_row(rows: Sequence[Sequence[str]]) -> int:
    """The first row that spans the table. Titles and notes above it fill fewer cells."""
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    uses = Counter(place for places in filled for place in places)
    half = sum(map(bool, filled)) / 2
    used = {place for place, count in uses.items() if count > half}
    # An index column often has no name, and in a wide table a few others may have none.
    for row, places in enumerate(filled):
        spans_table = places and len(used - places - {0}) <= len(used) // 4
        is_title = places == {0} and len(used) >= 2
        if spans_table and not is_title:
            return row
    return 0


def with_header(cells: pd.DataFrame) -> pd.DataFrame:
    """The rows below the first, named by it. A column with no name and no cell is dropped."""
    header = [" ".join(cell.split()) for cell in cells.iloc[0]]
    body = cells.iloc[1:]
    places = [place for place, name in enumerate(header) if name or (body.iloc[:, place] != "").any()]
    names = [header[place] or f"column_{number}" for number, place in enumerate(places, 1)]
    return body.iloc[:, places].set_axis(names, axis=1)


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat, as pandas gives them: x, x.1, x.2."""
    taken = set(names)
    repeats: Counter[str] = Counter()
    unique = []
    for name in names:
        while repeats[name] and f"{name}.{repeats[name]}" in taken:
            repeats[name] += 1
        unique.append(f"{name}.{repeats[name]}" if repeats[name] else name)
        repeats[name] += 1
    return unique


def without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """Repeats of the header go too."""
    is_empty = pd.Series(True, cells.index)
    is_header = is_empty.copy()
    for name, column in cells.items():
        is_empty &= column.str.strip() == ""
        is_header &= column == name
        if not (is_empty | is_header).any():
            return cells
    return cells[~(is_empty | is_header)]


def first_cell(row: pd.Series) -> str:
    return str(next(cell.strip() for cell in row if cell.strip()))


def ends_in_note(cells: pd.DataFrame) -> bool:
    """A note is a few words alone in a row, and an empty row separates the notes from the table."""
    if first_cell(cells.iloc[-1]) == FENCE:
        return True
    if " " not in first_cell(cells.iloc[-1]):
        return False
    filled = cells.tail(50).apply(lambda column: column.str.strip() != "").sum(axis=1)
    if filled.iloc[-1] > 1 or not (filled > 1).any():
        return False
    last_full = filled.index[filled > 1][-1]
    return bool(cells.index[-1] - last_full > len(filled.loc[last_full:]) - 1)


def ends_in_summary(cells: pd.DataFrame) -> bool:
    """Whether the last row begins with a word such as Total, which no other row has."""
    first = first_cell(cells.iloc[-1])
    return bool(re.fullmatch(SUMMARY, first) and (cells == first).sum().sum() == 1)


def sums_up(cells: pd.DataFrame) -> bool:
    """Whether the last row has numbers, and each is the sum or the mean of the rows above the summaries."""
    above = cells
    while len(above) > 1 and ends_in_summary(above):
        above = above.iloc[:-1]
    last = numbers.bare(cells.iloc[-1].str.strip())
    columns = last.index[numbers.is_number(last)]
    # A row of a full table could well be near the mean of the others, but not near their sum.
    measures = ["sum", "mean"] if (last == "").any() else ["sum"]
    return (
        len(above) >= 3 and len(columns) > 0 and all(_is_one_of(last[c], above[c], measures) for c in columns)
    )


def _is_one_of(cell: str, column: pd.Series, measures: list[str]) -> bool:
    values = numbers.bare(column.str.strip())
    for mark in numbers.MARKS:
        with suppress(IndexError):
            given = float(numbers.read(pd.Series([cell]), mark).iloc[0])
            found = numbers.read(values, mark).astype(float).agg(measures)
            if any(math.isclose(given, number, rel_tol=0.005) for number in found):
                return True
    return False
