"""Averages some methods for each target, and writes submission.csv."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from .lags import Matrix, Panel

Method = Callable[[Panel, Matrix], Matrix]


def run(methods: Sequence[Method]) -> None:
    # A gap or a short series leaves some statistic undefined, and `sane` then falls back.
    warnings.simplefilter("ignore")
    panel = Panel()
    forecasts = {}
    for target in panel.columns["targets"]:
        values = panel.values(target)
        forecasts[target] = np.mean([sane(method(panel, values), values) for method in methods], axis=0)
    panel.write(forecasts)


def sane(forecasts: Matrix, values: Matrix) -> Matrix:
    """Where a method has no answer, the series' last value, or else the mean of the others' forecasts."""
    places = values.shape[1] - 1 - np.isfinite(values)[:, ::-1].argmax(axis=1)
    last = np.take_along_axis(values, places[:, None], axis=1)
    forecasts = np.where(np.isfinite(forecasts), forecasts, last)
    low = np.nanmin(values, axis=1, keepdims=True)
    high = np.nanmax(values, axis=1, keepdims=True)
    # No forecast strays from all earlier values by more than three times their range.
    forecasts = forecasts.clip(low - 3 * (high - low), high + 3 * (high - low))
    forecasts = np.nan_to_num(np.where(np.isfinite(forecasts), forecasts, np.nanmean(forecasts, axis=0)))
    return forecasts.clip(0) if np.nanmin(values) >= 0 else forecasts
