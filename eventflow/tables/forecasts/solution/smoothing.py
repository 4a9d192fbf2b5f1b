"""Exponential smoothing and the Theta method, for all series at once."""

from itertools import product

import numpy as np

from .lags import Matrix, Panel
from .seasons import in_logs, seasonal_part

LEVEL_RATES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.95)
# The rate at which the trend is learnt, as a share of the level's, and what is left of it after each step.
TRENDS = ((0.0, 0.0), (0.02, 0.98), (0.1, 0.9), (0.1, 0.98), (0.3, 0.85))
LONGEST = 1500  # Periods. Earlier ones would change nothing but the time taken.


def smoothing(panel: Panel, values: Matrix) -> Matrix:
    """A level and a damped trend, of the series without their seasons."""

    def method(values: Matrix) -> Matrix:
        seasonal = seasonal_part(panel, values)
        plain = values - seasonal[:, : panel.length]
        return _smooth(plain, panel.horizon, TRENDS) + seasonal[:, panel.length :]

    return in_logs(values, method)


def theta(panel: Panel, values: Matrix) -> Matrix:
    """A level that drifts by half of the series' straight-line trend."""

    def method(values: Matrix) -> Matrix:
        seasonal = seasonal_part(panel, values)
        plain = values - seasonal[:, : panel.length]
        time = np.arange(seasonal.shape[1])
        centred = np.where(np.isfinite(plain), time[: panel.length], np.nan)
        centred -= np.nanmean(centred, axis=1, keepdims=True)
        slope = np.nan_to_num(np.nansum(centred * plain, axis=1) / np.nansum(centred**2, axis=1))
        drift = np.outer(slope / 2, time)
        level = _smooth(plain - drift[:, : panel.length], panel.horizon, TRENDS[:1])
        return np.asarray(level + (drift + seasonal)[:, panel.length :])

    return in_logs(values, method)


def _smooth(values: Matrix, horizon: int, trends: tuple[tuple[float, float], ...]) -> Matrix:
    """Runs every setting, and averages their forecasts by how well each has forecast the history."""
    values = values[:, -LONGEST:]
    rate, share, damping = np.array([(a, *b) for a, b in product(LEVEL_RATES, trends)]).T
    level = np.zeros((len(values), len(rate)))
    trend = np.zeros_like(level)
    loss = np.zeros_like(level)
    count = np.zeros((len(values), 1))
    for column in values.T:
        has_value = np.isfinite(column)[:, None]
        count += has_value
        trend *= damping
        level += trend
        error = np.where(has_value, column[:, None] - level, 0)
        loss += np.where(count > 2, error**2, 0)
        # At first the level is the mean so far, so that the first value does not weigh on it for long.
        level += np.maximum(rate, 1 / count.clip(1)) * error
        trend += np.where(count > 1, rate * share * error, 0)
    # Akaike weights, softened, since one-step errors say little of a longer horizon.
    penalty = count.clip(max=100) * np.log(loss + 1e-300) + np.where(damping > 0, 4, 0)
    weights = np.exp((penalty.min(axis=1, keepdims=True) - penalty) / 4)
    weights /= weights.sum(axis=1, keepdims=True)
    reach = np.cumsum(damping[:, None] ** np.arange(1, horizon + 1), axis=1)
    forecasts = (weights * level).sum(axis=1, keepdims=True) + (weights * trend) @ reach
    return np.where(count > 0, forecasts, np.nan)
