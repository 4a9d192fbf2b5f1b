"""Regressions on lags, learnt from all series together. Each step is forecast directly."""

from typing import Any

import numpy as np
import pandas as pd

from .lags import Matrix, Panel, lag_tables, rolling
from .seasons import seasonal_part


class Scaled:
    """Rows of lags as distances from their series' level at the origin, in units of its spread by then."""

    def __init__(self, panel: Panel, values: Matrix, most: int) -> None:
        train, test = lag_tables(panel, values, most)
        rows = pd.concat([train, test], ignore_index=True)
        season = panel.seasons[0] if panel.seasons else 4
        level = rows[f"y_mean_{season}"].to_numpy()
        spreads = rolling(values, max(4 * season, 2 * panel.horizon)).std().ffill().to_numpy().T
        spread = spreads[rows["series"], rows["origin"]] + 0.02 * abs(level)
        for name in rows.columns[rows.columns.str.fullmatch("y(_.*)?")]:
            rows[name] = ((rows[name] - level) / spread).clip(-10, 10)
        is_usable = (spread > 0) & rows["y"].notna() & (rows["y_lag_3"].notna())
        self.train = rows[is_usable].drop(columns="y")
        self.y = rows["y"][is_usable].to_numpy()
        self.test = rows[len(train) :].drop(columns="y")
        # Large series count for more in most metrics, but each series teaches something.
        weights = spread[is_usable] ** (0.0 if panel.columns["metric"] in ("rmsle", "mape") else 0.5)
        self.weights = weights / weights.mean()
        self._level = level[len(train) :]
        self._spread = spread[len(train) :]
        self._horizon = panel.horizon

    def restore(self, predictions: Matrix) -> Matrix:
        return np.asarray(self._level + predictions * self._spread).reshape(-1, self._horizon)


def linear(panel: Panel, values: Matrix, past: bool = False) -> Matrix:
    """Ridge regression, with coefficients of their own for the near, middle and far steps.

    With `past` it also takes the columns that are not known ahead, which seldom lead the target.
    """
    scaled = Scaled(panel, values, 60_000)
    rows = pd.concat([scaled.train, scaled.test])
    size = len(scaled.train)
    changes = rows.filter(regex="^(known|past)_change_" if past else "^known_change_")
    parts = [rows.filter(regex="^y_"), (changes / changes[:size].std()).clip(-5, 5)]
    for name, kind in panel.columns["known"].items():
        if kind == "category":
            parts.append(pd.get_dummies(rows[f"known_value_{name}"].clip(upper=12)))
    matrix = np.nan_to_num(np.column_stack([np.ones(len(rows)), *parts]).astype(float))
    bands = np.floor(1.5 * np.log2(rows["step"].to_numpy()))
    predictions = np.full(len(scaled.test), np.nan)
    for band in np.unique(bands):
        is_near = abs(bands[:size] - band) <= (1 if size < 200 * panel.horizon else 0)
        if is_near.sum() >= 20:
            coefficients = _ridge(matrix[:size][is_near], scaled.y[is_near], scaled.weights[is_near])
            predictions[bands[size:] == band] = matrix[size:][bands[size:] == band] @ coefficients
    return scaled.restore(predictions)


def adjusted(panel: Panel, values: Matrix) -> Matrix:
    """The same on the series without their seasons, which many seasons show better than a few lags do."""
    seasonal = seasonal_part(panel, values)
    return linear(panel, values - seasonal[:, : panel.length]) + seasonal[:, panel.length :]


def _ridge(matrix: Matrix, y: Matrix, weights: Matrix) -> Matrix:
    """Outliers count for less with each round, as under Huber's loss."""
    penalty = (10 + 0.002 * len(y)) * np.eye(matrix.shape[1])
    trust = np.ones(len(y))
    for _ in range(3):
        weighted = matrix.T * weights * trust
        coefficients = np.linalg.solve(weighted @ matrix + penalty, weighted @ y)
        errors = abs(y - matrix @ coefficients) + 1e-9
        trust = np.minimum(1, 2.5 * errors.mean() / errors)
    return np.asarray(coefficients)


def boosting(panel: Panel, values: Matrix, most: int = 20_000, rounds: int = 150, **settings: Any) -> Matrix:
    """Gradient-boosted trees, with random split points for a smoother fit. Other settings go to LightGBM."""
    import lightgbm

    scaled = Scaled(panel, values, most)
    if len(scaled.y) < 50:
        return scaled.restore(np.full(len(scaled.test), np.nan))
    names = scaled.train.columns.drop(["origin", "series"])
    options = {
        "objective": "huber",
        "alpha": 0.3 if panel.columns["metric"] in ("mae", "wape", "mape") else 1.5,
        "learning_rate": 9 / rounds,
        "num_leaves": int(np.clip(np.isfinite(values).sum() ** 0.5 / 3, 4, 63)),
        "min_data_in_leaf": int(np.clip(len(scaled.y) // 100, 5, 50)),
        "feature_fraction": 0.5,
        "extra_trees": True,
        "max_bin": 63,
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }
    rows = lightgbm.Dataset(scaled.train[names].to_numpy(float), scaled.y, weight=scaled.weights)
    model = lightgbm.train(options | settings, rows, rounds)
    return scaled.restore(np.asarray(model.predict(scaled.test[names].to_numpy(float))))
