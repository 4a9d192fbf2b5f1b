"""The data that a forecaster is given at one origin: all rows up to it, and the rows to forecast.

`rows` always has one row for each series and period that the user gave, as clean text but for the period.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.forecasts.layout import Layout
from eventflow.tables.metrics import METRICS
from eventflow.tables.reading import listing
from eventflow.tables.submission import write_predictions

MAX_ROWS = 20_000_000  # Of series times periods.


def observed(layout: Layout, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a value of some target."""
    return rows[(rows[layout.targets] != "").any(axis=1)]


def last_period(layout: Layout, rows: pd.DataFrame) -> int:
    return int(observed(layout, rows)[layout.period].max())


def spans(layout: Layout, rows: pd.DataFrame) -> pd.DataFrame:
    """For each series, its names, and the first and last period of these rows in the columns 0 and 1."""
    by = [rows[name] for name in layout.series] or np.zeros(len(rows))
    found = rows[layout.period].groupby(by).agg(["min", "max"])
    return found.set_axis([0, 1], axis=1).reset_index(drop=not layout.series)


def patience(layout: Layout) -> int:
    """A series with no value in so many periods has ended."""
    return max(2 * layout.horizon, *layout.calendar.seasons[:1], 12)


def live_series(layout: Layout, rows: pd.DataFrame, origin: int) -> pd.DataFrame:
    """The series that have not ended, as far as can be told at the origin."""
    seen = observed(layout, rows)
    recent = seen[seen[layout.period].between(origin - patience(layout) + 1, origin)]
    return spans(layout, recent)[layout.series]


def history(layout: Layout, rows: pd.DataFrame) -> pd.DataFrame:
    """Each series from its first value to the table's last period, with a row for each gap, by period."""
    end = last_period(layout, rows)
    found = spans(layout, observed(layout, rows))
    length = end - int(found[0].min()) + 1
    if len(found) * (length + layout.horizon) > MAX_ROWS:
        raise EventflowError(
            f"{len(found):,} series over {layout.calendar.count(length)} are more than {MAX_ROWS:,} values. "
            "Use fewer series, longer periods or a shorter history."
        )
    grid = _grid(layout, rows, found[layout.series], found[0].to_numpy(), end)
    grid = grid.sort_values(layout.period, kind="stable", ignore_index=True)
    return grid.assign(**{layout.key: np.arange(1, len(grid) + 1)})[train_columns(layout)]


def window(layout: Layout, rows: pd.DataFrame, series: pd.DataFrame, origin: int) -> pd.DataFrame:
    """These series in the periods after the origin, with the columns that `write_window` hides."""
    grid = _grid(layout, rows, series, np.full(len(series), origin + 1), origin + layout.horizon)
    return grid.assign(**{layout.key: np.arange(1, len(grid) + 1)})


def next_window(layout: Layout, rows: pd.DataFrame) -> pd.DataFrame:
    """The periods after the last value, for the live series and any other that has a row there."""
    end = last_period(layout, rows)
    named = spans(layout, rows[rows[layout.period] > end])[layout.series]
    series = live_series(layout, rows, end)
    if layout.series:
        series = pd.concat([series, named]).drop_duplicates().sort_values(layout.series)
    return window(layout, rows, series, end)


def _grid(layout: Layout, rows: pd.DataFrame, series: pd.DataFrame, firsts: Any, last: int) -> pd.DataFrame:
    counts = last - firsts + 1
    grid = series.iloc[np.repeat(np.arange(len(series)), counts)].reset_index(drop=True)
    grid[layout.period] = np.arange(len(grid)) - np.repeat(counts.cumsum() - counts - firsts, counts)
    grid[layout.time] = layout.calendar.names(grid[layout.period].to_numpy())
    grid = grid.merge(
        rows[[*layout.index, *layout.targets, *layout.known, *layout.past]], "left", layout.index
    )
    if layout.static:
        cells = rows[list(layout.static)]
        static = cells.where(cells != "").groupby([rows[name] for name in layout.series]).last()
        grid = grid.merge(static.reset_index(), "left", layout.series)
    return grid.fillna("")


def test_columns(layout: Layout) -> list[str]:
    return [layout.key, *layout.series, layout.time, layout.period, *layout.static, *layout.known]


def train_columns(layout: Layout) -> list[str]:
    return [*test_columns(layout), *layout.past, *layout.targets]


def write_window(layout: Layout, rows: pd.DataFrame, train_rows: int, into: Path) -> None:
    """All of a data view but train.csv."""
    into.mkdir(parents=True, exist_ok=True)
    rows[test_columns(layout)].to_csv(into / "test.csv", index=False)
    zeros = np.zeros((len(rows), len(layout.targets)))
    write_predictions(zeros, layout.form(len(rows), []), into / "sample_submission.csv")
    time = {layout.time: "number" if layout.calendar.unit == "number" else "date"}
    columns = {
        "id": layout.key,
        "kind": "regression",
        "targets": layout.targets,
        "outputs": {name: [name] for name in layout.targets},
        "metric": layout.metric,
        "direction": METRICS[layout.metric].direction,
        "horizon": layout.horizon,
        "origin": int(rows[layout.period].min()) - 1,
        "seasons": layout.calendar.seasons,
        "series": layout.series,
        "time": layout.time,
        "period": layout.period,
        "features": dict.fromkeys(layout.series, "category") | time | layout.static | layout.known,
        "static": layout.static,
        "known": layout.known,
        "past": layout.past,
        "train_rows": train_rows,
        "test_rows": len(rows),
    }
    (into / "columns.json").write_text(json.dumps(columns, indent=1))


def ragged_ends(layout: Layout, rows: pd.DataFrame) -> str | None:
    """A sentence on the series that end before the table does."""
    found = spans(layout, observed(layout, rows))
    end = int(found[1].max())
    if (found[1] == end).all():
        return None
    message = (
        f"{(found[1] < end).sum():,} of {len(found):,} series have no value for {layout.calendar.name(end)}, "
        "the table's last period. All forecasts begin after that period."
    )
    asked = next_window(layout, rows)[layout.series].drop_duplicates()
    ended = pd.concat([found[layout.series], asked, asked]).drop_duplicates(keep=False)
    if len(ended):
        message += (
            f" Not forecast, as they have had no value for {layout.calendar.count(patience(layout))}: "
            f"{listing(map(', '.join, ended.to_numpy()), 5)}."
        )
    return message
