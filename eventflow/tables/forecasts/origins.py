"""Chooses the origins to forecast from. An origin is the last period whose values a forecaster sees."""

import math
from typing import NamedTuple

from eventflow.core.errors import EventflowError
from eventflow.tables.forecasts.periods import Calendar

LEAST_PERIODS = 8
# A short horizon gets more origins, so that they cover about so many periods. Each costs a run of the code.
SEARCH_PERIODS = 12
HOLDOUT_PERIODS = 3
FEWEST_SEARCH_ORIGINS = 3
MOST_SEARCH_ORIGINS = 6


class Origins(NamedTuple):
    search: list[int]  # Their forecasts are scored up to the first holdout origin, and no further.
    holdout: list[int]


def choose_origins(first: int, last: int, horizon: int, calendar: Calendar) -> Origins:
    """For a table whose values run from the period `first` to `last`."""
    count = last - first + 1
    if count < LEAST_PERIODS:
        raise EventflowError(
            f"The table covers {calendar.count(count)}, too few to test a forecast on. "
            f"It needs {LEAST_PERIODS} at least."
        )
    if count < 3 * horizon:
        raise EventflowError(
            f"The table covers {calendar.count(count)}. To learn, choose and test a forecast takes three "
            f"times the horizon, so give --horizon {count // 3} or less, or add earlier rows."
        )
    holdouts = max(1, min(math.ceil(HOLDOUT_PERIODS / horizon), count // (6 * horizon)))
    search_end = last - holdouts * horizon
    searches = min(max(math.ceil(SEARCH_PERIODS / horizon), FEWEST_SEARCH_ORIGINS), MOST_SEARCH_ORIGINS)
    # Half of a short table is still learnt from, and its windows overlap instead.
    start = max(search_end - searches * horizon, min(first + count // 2 - 1, search_end - horizon))
    search = {start + (search_end - start) * number // searches for number in range(searches)}
    return Origins(sorted(search), list(range(search_end, last, horizon)))
