import numpy as np
import pandas as pd
import pytest

from eventflow.core.errors import EventflowError
from eventflow.tables.forecasts.origins import choose_origins
from eventflow.tables.forecasts.periods import Calendar, infer_calendar


def calendar_of(times):
    texts = pd.Series(pd.DatetimeIndex(times).astype(str))
    calendar = infer_calendar(texts, pd.Series(0, texts.index), True)
    return calendar, calendar and calendar.periods(texts).tolist()


@pytest.mark.parametrize(
    ("frequency", "seasons", "three"),
    [
        ("YS", [], "3 years"),
        ("YE", [], "3 years"),
        ("QE", [4], "3 quarters"),
        ("QS-FEB", [4], "3 quarters"),
        ("6MS", [2], "3 2-quarter periods"),
        ("MS", [12], "3 months"),
        ("ME", [12], "3 months"),
        ("BME", [12], "3 months"),
        ("BMS", [12], "3 months"),
        ("28D", [13], "3 4-week periods"),
        ("W-FRI", [52], "3 weeks"),
        ("D", [7, 364], "3 days"),
        ("B", [5, 260], "3 business days"),
        (pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri"), [3, 156], "3 business days"),
        ("h", [24, 168], "3 hours"),
        ("bh", [8, 40], "3 business hours"),
        ("15min", [96, 672], "3 15-minute periods"),
    ],
    ids=str,
)
def test_a_calendar_with_gaps_goes_on_as_pandas_does(frequency, seasons, three):
    times = pd.date_range("2001-02-07", periods=130, freq=frequency)
    given = [place for place in range(110) if place not in (3, 40, 41)]
    calendar, periods = calendar_of(times[given])
    assert periods == given
    assert pd.DatetimeIndex(calendar.names(np.arange(130))).tolist() == times.tolist()
    assert (calendar.seasons, calendar.count(3)) == (seasons, three)


def test_a_day_late_in_the_month_is_kept_in_february():
    calendar, _ = calendar_of([pd.Timestamp("2022-01-30") + pd.DateOffset(months=n) for n in range(13)])
    assert calendar.names(np.array([13, 14])).tolist() == ["2023-02-28", "2023-03-30"]


def test_a_holiday_or_a_slow_clock_moves_no_period():
    fridays = list(pd.date_range("2024-01-05", periods=30, freq="W-FRI"))
    fridays[0] -= pd.Timedelta(days=1)
    fridays[-1] -= pd.Timedelta(days=1)
    calendar, periods = calendar_of(fridays)
    assert (periods, calendar.name(30)) == (list(range(30)), "2024-08-02")
    late = pd.to_timedelta(np.random.default_rng(0).integers(-9, 9, 30), "s")
    calendar, periods = calendar_of(pd.date_range("2024-01-01", periods=30, freq="h") + late)
    assert (periods, calendar.name(30)) == (list(range(30)), "2024-01-02 06:00:00")


def test_uneven_times_have_no_calendar():
    assert calendar_of(pd.date_range("2024-01-01", periods=40, freq="SMS"))[0] is None
    assert calendar_of(pd.to_datetime(np.random.default_rng(0).integers(10**6, size=99), unit="s"))[0] is None


def test_origins_are_in_order_and_end_with_the_table():
    months = Calendar("month", 0, 1)
    assert choose_origins(0, 119, 12, months) == ([71, 83, 95], [107])
    assert choose_origins(0, 119, 1, months) == ([110, 111, 112, 113, 114, 115], [116, 117, 118])
    for count in range(8, 80):
        for horizon in range(1, count // 3 + 1):
            search, holdout = choose_origins(5, 4 + count, horizon, months)
            assert len(search) >= 2 and search + holdout == sorted({*search, *holdout})
            assert search[0] - 4 >= horizon and search[0] + horizon <= holdout[0]
            assert holdout[-1] + horizon == 4 + count
    with pytest.raises(EventflowError, match=r"covers 30 months.*--horizon 10 or less"):
        choose_origins(0, 29, 12, months)
