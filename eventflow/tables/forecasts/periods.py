"""Numbers a table's dates as consecutive periods, and names the periods that follow them."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from eventflow.tables.submission import Array

MINUTE = 60
HOUR = 3600
DAY = 86_400
WEEK = 7 * DAY
EVEN_SHARE = 0.8  # Of the steps between rows. The rest may be moved by a holiday or a clock change.
MONTH_ENDS = ("last day", "last weekday", "first weekday")
UNITS = {
    "number": {"period": 1},
    "month": {"year": 12, "quarter": 3, "month": 1},
    "second": {"week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1},
}


@dataclass(frozen=True)
class Calendar:
    """Period 0 is at `start`, and there is a slot every `step`. Both count in `unit`s."""

    unit: str
    start: int
    step: int
    day: int | str = 1  # For months: the day that names one, or one of MONTH_ENDS.
    cycle: int = 1  # Of each `cycle` slots, only the `open` ones are periods, as with business days.
    open: list[int] = field(default_factory=lambda: [0])

    def periods(self, times: pd.Series) -> pd.Series:
        """The period nearest to each clean date or number. NaN for one that falls in no period."""
        ticks = _ticks(times, self.unit)
        if self.unit == "second" and self.step >= DAY:
            ticks -= ticks % DAY
        slots, rest = np.divmod(ticks - self.start + self.step // 2, self.step)
        cycles, within = np.divmod(slots, self.cycle)
        place = pd.Index(self.open).get_indexer(within)
        fits = (place >= 0) & ((self.unit == "second") | (rest == self.step // 2))
        return pd.Series(cycles * len(self.open) + place, times.index).where(fits)

    def names(self, periods: Array) -> Array:
        """Each period's date or number, as text."""
        distinct, places = np.unique(periods, return_inverse=True)
        cycles, place = np.divmod(distinct, len(self.open))
        ticks = self.start + (cycles * self.cycle + np.array(self.open)[place]) * self.step
        if self.unit == "number":
            texts = ticks.astype(str)
        elif self.unit == "month":
            texts = _day_in(ticks, self.day).astype(str)
        elif self.step >= DAY:
            texts = (ticks // DAY).astype("datetime64[D]").astype(str)
        else:
            texts = np.strings.replace(ticks.astype("datetime64[s]").astype(str), "T", " ")
        return np.asarray(texts[places])

    def name(self, period: int) -> str:
        return str(self.names(np.array([period]))[0])

    @property
    def seasons(self) -> list[int]:
        """The lengths of the usual cycles, in periods, the shortest first."""
        if self.unit == "number":
            return []
        if self.unit == "month":
            return [12 // self.step] if self.step < 12 and 12 % self.step == 0 else []
        spans = (DAY, WEEK) if self.step < DAY else (WEEK, 52 * WEEK)
        lengths = [self._periods_in(span) for span in spans if span % self.step == 0]
        return sorted({length for length in lengths if length > 1})

    def _periods_in(self, span: int) -> int:
        slots = span // self.step
        if slots < self.cycle:  # A day's periods, on a day that has any.
            return len({slot % slots for slot in self.open})
        return slots * len(self.open) // self.cycle

    def count(self, periods: int) -> str:
        """Such as "3 months"."""
        word, size = next(pair for pair in UNITS[self.unit].items() if self.step % pair[1] == 0)
        if self.step != size:
            word = "period" if self.unit == "number" else f"{self.step // size}-{word} period"
        elif self.cycle > 1:
            word = f"business {word}"
        return f"{periods:,} {word}{'' if periods == 1 else 's'}"


def infer_calendar(times: pd.Series, series: pd.Series, is_date: bool) -> Calendar | None:
    """From the steps within each series. None if they are not even. Some series must have two times."""
    ticks = _ticks(times, "second" if is_date else "number")
    steps = _steps(ticks, series)
    if not is_date:
        return _even("number", ticks, steps)
    usual = np.median(steps)
    if usual < DAY - HOUR:
        if usual >= 5 * MINUTE:  # A logger's clock is a few seconds off.
            ticks = (ticks + MINUTE // 2) // MINUTE * MINUTE
        calendar = _even("second", ticks, _steps(ticks, series))
        return calendar and _with_closed_times(calendar, ticks)
    ticks -= ticks % DAY
    steps = _steps(ticks, series)
    is_in_weeks = _commonest(steps) % WEEK == 0 and not (steps % _commonest(steps)).any()
    if usual >= 28 * DAY - HOUR and not is_in_weeks:
        return _in_months(times, series)
    calendar = _even("second", ticks, steps)
    if calendar is None and usual < WEEK:  # Such as Mondays, Wednesdays and Fridays.
        calendar = Calendar("second", int(ticks.min()), DAY)
    return calendar and _with_closed_times(calendar, ticks)


def _ticks(times: pd.Series, unit: str) -> Array:
    places, distinct = pd.factorize(times)
    if unit == "number":
        return np.asarray(distinct.astype("int64").to_numpy()[places])
    moments = np.array(distinct.tolist(), "datetime64[s]")
    return np.asarray((moments.astype("datetime64[M]") if unit == "month" else moments)[places], "int64")


def _steps(ticks: Array, series: pd.Series) -> Array:
    order = np.lexsort((ticks, series))
    steps = np.diff(ticks[order])[np.diff(series.to_numpy()[order]) == 0]
    return np.asarray(steps[steps > 0] if steps.any() else [1])


def _commonest(values: Array) -> int:
    found = np.unique_counts(values)
    return int(found.values[found.counts.argmax()])


def _even(unit: str, ticks: Array, steps: Array) -> Calendar | None:
    step = _commonest(steps)
    if (steps % step == 0).mean() < EVEN_SHARE:
        return None
    # The periods to come go on as the latest ones do.
    latest = ticks[ticks >= ticks.max() - 10 * step]
    phase = _commonest(latest % step)
    return Calendar(unit, (int(ticks.min()) - phase + step // 2) // step * step + phase, step)


def _in_months(times: pd.Series, series: pd.Series) -> Calendar | None:
    months = _ticks(times, "month")
    calendar = _even("month", months, _steps(months, series))
    days = (_ticks(times, "second") // DAY).astype("datetime64[D]")
    usual_day = _commonest((days - days.astype("datetime64[M]")).astype(int)) + 1
    rules: list[int | str] = [*MONTH_ENDS, usual_day]
    day = max(rules[::-1] if usual_day == 1 else rules, key=lambda day: (_day_in(months, day) == days).sum())
    return calendar and replace(calendar, day=day)


def _day_in(months: Array, day: int | str) -> Array:
    first = months.astype("datetime64[M]").astype("datetime64[D]")
    last = (months + 1).astype("datetime64[M]").astype("datetime64[D]") - 1
    if day == "last day":
        return np.asarray(last)
    if day == "last weekday":
        return np.asarray(np.busday_offset(last, 0, roll="backward"))
    if day == "first weekday":
        return np.asarray(np.busday_offset(first, 0, roll="forward"))
    return np.asarray(np.minimum(first + (int(day) - 1), last))


def _with_closed_times(calendar: Calendar, ticks: Array) -> Calendar:
    """A weekday or a time of day that no row has, in three weeks or three days, is no period."""
    step = calendar.step
    span = int(np.ptp(ticks))
    if DAY % step or span < 2 * DAY:
        return calendar
    seen = calendar.start + (np.unique(ticks) - calendar.start + step // 2) // step * step
    slots = np.arange(calendar.start, calendar.start + WEEK, step)
    is_open = np.isin(slots % DAY, seen % DAY)
    if span >= 2 * WEEK:
        is_open &= np.isin(slots % WEEK // DAY, seen % WEEK // DAY)
    if is_open.all():
        return calendar
    return replace(calendar, cycle=len(slots), open=np.flatnonzero(is_open).tolist())
