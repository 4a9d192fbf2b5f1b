"""The data that a forecaster is given at one origin: all rows up to it, and the rows to forecast.

`rows` always has one row for each series and period that the user gave, as clean text but for the period.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.reading import listing
from eventflow.tables.submission import write_predictions

MAX_ROWS = 20_000_000  # Of series times periods.
# Two columns of `spans`. They are numbers, so that no column of the user's can have their names.
FIRST = 0
LAST = 1


def observed(schema: Schema, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a value of some target."""
    return rows[(rows[schema.targets] != "").any(axis=1)]


def last_period(schema: Schema, rows: pd.DataFrame) -> int:
    return int(observed(schema, rows)[schema.period].max())


def series_numbers(rows: pd.DataFrame, series: list[str]) -> pd.Series:
    """Each row's series, from 0. `series` are the columns that name one."""
    return rows.groupby(series).ngroup() if series else pd.Series(0, rows.index)


def spans(schema: Schema, rows: pd.DataFrame) -> pd.DataFrame:
    """For each series, its names, and the first and last period of these rows under FIRST and LAST."""
    by = [rows[name] for name in schema.series] or np.zeros(len(rows))
    found = rows[schema.period].groupby(by).agg(["min", "max"])
    return found.set_axis([FIRST, LAST], axis=1).reset_index(drop=not schema.series)


def patience(schema: Schema) -> int:
    """A series with no value in so many periods has ended."""
    return max(2 * schema.horizon, *schema.calendar.seasons[:1], 12)


def live_series(schema: Schema, rows: pd.DataFrame, origin: int) -> pd.DataFrame:
    """The series that have not ended, as far as can be told at the origin."""
    seen = observed(schema, rows)
    recent = seen[seen[schema.period].between(origin - patience(schema) + 1, origin)]
    return spans(schema, recent)[schema.series]


def history(schema: Schema, rows: pd.DataFrame) -> pd.DataFrame:
    """Each series from its first value to the table's last period, with a row for each gap, by period."""
    end = last_period(schema, rows)
    found = spans(schema, observed(schema, rows))
    length = end - int(found[FIRST].min()) + 1
    if len(found) * (length + schema.horizon) > MAX_ROWS:
        raise EventflowError(
            f"{len(found):,} series over {schema.calendar.count(length)} are more than {MAX_ROWS:,} values. "
            "Use fewer series, longer periods or a shorter history."
        )
    grid = _grid(schema, rows, found[schema.series], found[FIRST].to_numpy(), end)
    grid = grid.sort_values(schema.period, kind="stable", ignore_index=True)
    return grid.assign(**{schema.key: np.arange(1, len(grid) + 1)})[train_columns(schema)]


def window(schema: Schema, rows: pd.DataFrame, series: pd.DataFrame, origin: int) -> pd.DataFrame:
    """These series in the periods after the origin, with the columns that `write_window` hides."""
    grid = _grid(schema, rows, series, np.full(len(series), origin + 1), origin + schema.horizon)
    return grid.assign(**{schema.key: np.arange(1, len(grid) + 1)})


def next_window(schema: Schema, rows: pd.DataFrame) -> pd.DataFrame:
    """The periods after the last value, for the live series and any other that has a row there."""
    end = last_period(schema, rows)
    named = spans(schema, rows[rows[schema.period] > end])[schema.series]
    series = live_series(schema, rows, end)
    if schema.series:
        series = pd.concat([series, named]).drop_duplicates().sort_values(schema.series)
    return window(schema, rows, series, end)


def _grid(schema: Schema, rows: pd.DataFrame, series: pd.DataFrame, firsts: Any, last: int) -> pd.DataFrame:
    counts = last - firsts + 1
    grid = series.iloc[np.repeat(np.arange(len(series)), counts)].reset_index(drop=True)
    grid[schema.period] = np.arange(len(grid)) - np.repeat(counts.cumsum() - counts - firsts, counts)
    grid[schema.time] = schema.calendar.names(grid[schema.period].to_numpy())
    grid = grid.merge(
        rows[[*schema.index, *schema.targets, *schema.known, *schema.past]], "left", schema.index
    )
    if schema.static:
        cells = rows[list(schema.static)]
        static = cells.where(cells != "").groupby([rows[name] for name in schema.series]).last()
        grid = grid.merge(static.reset_index(), "left", schema.series)
    return grid.fillna("")


def test_columns(schema: Schema) -> list[str]:
    return [schema.key, *schema.series, schema.time, schema.period, *schema.static, *schema.known]


def train_columns(schema: Schema) -> list[str]:
    return [*test_columns(schema), *schema.past, *schema.targets]


def write_window(schema: Schema, rows: pd.DataFrame, train_rows: int, into: Path) -> None:
    """All of a data view but train.csv."""
    into.mkdir(parents=True, exist_ok=True)
    rows[test_columns(schema)].to_csv(into / "test.csv", index=False)
    zeros = np.zeros((len(rows), len(schema.targets)))
    write_predictions(zeros, schema.form(len(rows), []), into / "sample_submission.csv")
    time = {schema.time: "number" if schema.calendar.unit == "number" else "date"}
    columns = {
        "id": schema.key,
        "kind": "regression",
        "targets": schema.targets,
        "outputs": {name: [name] for name in schema.targets},
        "metric": schema.metric,
        "direction": schema.direction,
        "horizon": schema.horizon,
        "origin": int(rows[schema.period].min()) - 1,
        "seasons": schema.calendar.seasons,
        "series": schema.series,
        "time": schema.time,
        "period": schema.period,
        "features": dict.fromkeys(schema.series, "category") | time | schema.static | schema.known,
        "static": schema.static,
        "known": schema.known,
        "past": schema.past,
        "train_rows": train_rows,
        "test_rows": len(rows),
    }
    (into / "columns.json").write_text(json.dumps(columns, indent=1))


def write_next(schema: Schema, rows: pd.DataFrame, into: Path) -> pd.DataFrame:
    """The whole view at the last value. Returns its window."""
    train = history(schema, rows)
    test = next_window(schema, rows)
    write_window(schema, test, len(train), into)
    train.to_csv(into / "train.csv", index=False)
    return test


def ragged_ends(schema: Schema, rows: pd.DataFrame) -> str | None:
    """A sentence on the series that end before the table does."""
    found = spans(schema, observed(schema, rows))
    end = int(found[LAST].max())
    if (found[LAST] == end).all():
        return None
    message = (
        f"{(found[LAST] < end).sum():,} of {len(found):,} series have no value for "
        f"{schema.calendar.name(end)}, the table's last period. All forecasts begin after that period."
    )
    asked = next_window(schema, rows)[schema.series].drop_duplicates()
    ended = pd.concat([found[schema.series], asked, asked]).drop_duplicates(keep=False)
    if len(ended):
        message += (
            f" Not forecast, as they have had no value for {schema.calendar.count(patience(schema))}: "
            f"{listing(map(', '.join, ended.to_numpy()), 5)}."
        )
    return message
