import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def shops():
    """Three shops over four years. No value of `sales` or `visits` occurs twice."""
    months = pd.date_range("2020-01-01", periods=48, freq="MS")
    frame = pd.MultiIndex.from_product([["a", "b", "NA"], months.astype(str)], names=["shop", "month"])
    frame = frame.to_frame(index=False)
    step = np.tile(np.arange(48), 3)
    size = np.repeat([1, 2, 3], 48)
    noise = np.random.default_rng(0).normal(0, 1, 144)
    frame["sales"] = (size * (100 + 2 * step) * (1 + 0.2 * np.sin(step * np.pi / 6)) + noise).round(4)
    return frame.assign(
        region=np.repeat(["north", "south", "north"], 48), visits=np.arange(144) * 7 + 100_000
    )
