"""Splits the seasons off each series, and chooses between amounts and their logarithms."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from .lags import Matrix, Panel

MEMORY = 8  # Seasons. An earlier one counts for less than a third of the latest.


def in_logs(values: Matrix, method: Callable[[Matrix], Matrix]) -> Matrix:
    """Series that stay well above zero are forecast in logarithms, where seasons and trends multiply."""
    is_positive = (np.nanmin(values, axis=1) > 0.05 * np.nanmean(abs(values), axis=1))[:, None]
    forecasts = method(np.where(is_positive, np.log(values), values))
    return np.where(is_positive, np.exp(forecasts), forecasts)


def seasonal_part(panel: Panel, values: Matrix) -> Matrix:
    """The sum of all seasons that the history holds twice, continued over the horizon."""
    length = values.shape[1]
    total = np.zeros((len(values), length + panel.horizon))
    for season in panel.seasons:
        if length >= 2 * season - 1:
            profile = _profile(values - total[:, :length], season)
            total += profile[:, (np.arange(total.shape[1]) - length) % season]
    return total


def _profile(values: Matrix, season: int) -> Matrix:
    """The usual distance from the trend at each place of a season that begins after the origin."""
    frame = pd.DataFrame(values.T)
    trend = frame.rolling(season, center=True, min_periods=season * 3 // 4).mean().ffill().bfill()
    swings = np.pad((frame - trend).to_numpy().T, ((0, 0), (-len(frame) % season, 0)), constant_values=np.nan)
    swings = swings.reshape(len(values), -1, season)
    ages = np.arange(swings.shape[1])[::-1, None]
    weights = np.where(np.isfinite(swings), np.exp(-ages / max(MEMORY, 200 / season)), 0)
    weights /= weights.sum(axis=1, keepdims=True)
    own = np.nansum(weights * swings, axis=1)
    own -= own.mean(axis=1, keepdims=True)
    share = np.nanmean((weights**2).sum(axis=1), axis=1, keepdims=True)  # Of the noise that a mean keeps.
    noise = np.nanmean(np.nansum(weights * (swings - own[:, None]) ** 2, axis=1), axis=1, keepdims=True)
    noise *= share / (1 - share)
    # A noisy profile is drawn towards the shape that the other series have, or else towards none.
    shapes = np.nan_to_num(own / np.sqrt(own.var(axis=1, keepdims=True) + noise))
    others = shapes.sum(axis=0) - shapes
    common = np.nan_to_num(
        others * (own * others).sum(axis=1, keepdims=True) / (others**2).sum(axis=1, keepdims=True)
    )
    common *= np.nan_to_num(1 - noise / season / common.var(axis=1, keepdims=True)).clip(0, 1)
    trust = np.nan_to_num(1 - noise / (own - common).var(axis=1, keepdims=True)).clip(0, 1)
    return np.asarray(common + trust * (own - common))
