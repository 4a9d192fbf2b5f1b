"""Reads data/ as series, and makes lags that cannot see the future.

from solution.lags import Panel, lag_tables
panel = Panel()
train, test = lag_tables(panel, panel.values("sales"))
model.fit(train.drop(columns="y"), train["y"])
panel.write({"sales": model.predict(test)})
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Matrix = np.ndarray[Any, Any]


class Panel:
    """Columns as matrices: a row for each series of data/test.csv, and a column for each period."""

    def __init__(self) -> None:
        self.columns = json.loads(Path("data/columns.json").read_bytes())
        self.horizon: int = self.columns["horizon"]
        self.seasons: list[int] = self.columns["seasons"]
        kinds = self.columns["features"] | self.columns["past"]
        types = {name: float if kind == "number" else str for name, kind in kinds.items()}
        self.train, self.test = (
            pd.read_csv(f"data/{name}.csv", dtype=types, keep_default_na=False, na_values=[""])
            for name in ("train", "test")
        )
        # The test rows go first, so that their series are numbered in their order.
        rows = pd.concat([self.test, self.train], ignore_index=True)
        names = self.columns["series"]
        series = rows.groupby(names, sort=False).ngroup().to_numpy() if names else np.zeros(len(rows), int)
        self.size = len(self.test) // self.horizon
        self._rows = rows[series < self.size]
        periods = self._rows[self.columns["period"]].to_numpy()
        self._places = series[series < self.size], periods - periods.min()
        self.length = int(self.columns["origin"] + 1 - periods.min())  # Of the history.
        times = self._rows[self.columns["time"]].groupby(periods).first()
        self.dates = pd.DatetimeIndex(times) if kinds[self.columns["time"]] == "date" else None

    def values(self, name: str) -> Matrix:
        """A column of numbers, or a category's codes, with NaN for gaps. It ends at the origin."""
        return self.ahead(name)[:, : self.length]

    def ahead(self, name: str) -> Matrix:
        """The same with the periods to forecast, for a column that is known ahead."""
        cells = self._rows[name]
        if not pd.api.types.is_numeric_dtype(cells):
            cells = cells.map({level: code for code, level in enumerate(cells.value_counts().index)})
        matrix = np.full((self.size, self.length + self.horizon), np.nan)
        matrix[self._places] = cells.to_numpy(float)
        return matrix

    def write(self, forecasts: dict[str, Any]) -> None:
        """Write submission.csv. Forecasts are series by steps, or flat in the order of the test rows."""
        key = self.columns["id"]
        cells = {key: self.test[key]} | {name: np.ravel(values) for name, values in forecasts.items()}
        pd.DataFrame(cells).to_csv("submission.csv", index=False, float_format="%.10g")


def rolling(values: Matrix, width: int) -> Any:
    """Windows that end at each period. Transpose what is computed from them."""
    return pd.DataFrame(values.T).rolling(width, min_periods=1)


def lag_tables(panel: Panel, values: Matrix, most: int = 50_000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Rows to learn from, with the answer in `y`, and the same features for the rows of data/test.csv.

    A row is a series, an origin and a step, and uses no value after that origin. If there are more than
    `most`, a sample is taken, with more of the recent ones. Columns that begin with `y_` are in `y`'s units.
    """
    horizon = panel.horizon
    has_value = np.isfinite(values)
    series, period = np.nonzero(has_value)
    picks = np.arange(len(series) * horizon)
    if len(picks) > most:
        random = np.random.default_rng(0)
        weights = period + panel.length / 10
        drawn = random.choice(len(series), most, p=weights / weights.sum())
        picks = np.unique(drawn * horizon + random.integers(horizon, size=most))
    series, period, step = series[picks // horizon], period[picks // horizon], picks % horizon + 1
    has_past = period - step >= has_value.argmax(axis=1)[series]
    series, period, step = series[has_past], period[has_past], step[has_past]
    rows = _features(
        panel,
        values,
        np.concatenate([series, np.repeat(np.arange(panel.size), horizon)]),
        np.concatenate([period - step, np.full(panel.size * horizon, panel.length - 1)]),
        np.concatenate([step, np.tile(np.arange(1, horizon + 1), panel.size)]),
    )
    return rows[: len(series)].assign(y=values[series, period]), rows[len(series) :].reset_index(drop=True)


def _features(panel: Panel, values: Matrix, series: Matrix, origin: Matrix, step: Matrix) -> pd.DataFrame:
    def at(matrix: Matrix, period: Matrix) -> Matrix:
        return np.where(period >= 0, matrix[series, period.clip(0)], np.nan)

    def mean(matrix: Matrix, width: int) -> Matrix:
        return np.asarray(pd.DataFrame(rolling(matrix, width).mean()).ffill()).T

    season = panel.seasons[0] if panel.seasons else 4
    seasons = [length for length in panel.seasons if length < panel.length]
    means = {width: mean(values, width) for width in sorted({1, 3, season, 2 * season, 4 * season, *seasons})}
    target = origin + step
    found = {"series": series, "origin": origin, "step": step}
    found |= {f"y_lag_{back}": at(means[1], origin - back) for back in range(min(max(season, 6), 12))}
    found |= {f"y_mean_{width}": at(means[width], origin) for width in means if width > 1}
    for length in seasons:
        # The latest whole seasons back from which the target's place is already known.
        backs = [(-(-step // length) + more) * length for more in range(4)]
        same = pd.DataFrame({number: at(values, target - back) for number, back in enumerate(backs, 1)})
        found |= {f"y_season_{length}_{number}": same[number] for number in (1, 2)}
        found[f"y_season_{length}_mean"] = same.mean(axis=1)
        # The same, moved by how far the series has come since then.
        for width in (1, 3, length):
            then = pd.DataFrame({n: at(means[width], origin - back) for n, back in enumerate(backs, 1)})
            found[f"y_season_{length}_from_{width}"] = at(means[width], origin) + (same - then).mean(axis=1)
        found[f"place_in_{length}"] = target % length
    if panel.dates is not None:
        for part in ("day_of_year", "day", "day_of_week"):
            found[part] = getattr(panel.dates, part).to_numpy()[target]
    for role in ("static", "known", "past"):
        for name, kind in panel.columns[role].items():
            if kind not in ("number", "category"):
                continue
            column = panel.ahead(name)
            now = at(mean(column[:, : panel.length], 1), origin) if role == "past" else at(column, target)
            if kind == "number" and role != "static":
                found[f"{role}_change_{name}"] = now - at(mean(column[:, : panel.length], season), origin)
            # The level of an earlier number mostly tells the series and the date apart.
            if kind == "category" or role != "past":
                found[f"{role}_value_{name}"] = now
    return pd.DataFrame(found)
