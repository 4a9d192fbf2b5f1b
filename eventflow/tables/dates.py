"""Dates and times as databases, logs and spreadsheets export them.

pandas parses them. The rules here first put the year in front, since it would guess the order and the century
anew for each cell, and give the time of day the one spelling that it knows.
"""

from collections.abc import Iterable
from datetime import date

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from eventflow.tables.columns import filled
from eventflow.tables.conventions import Votes

ORDERS = ("day", "month")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"((?i:{'|'.join(MONTHS)}))(?i:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
YEAR = r"(\d{4}|\d\d)"
END = r"($|[ T,:_-].*)"
LOCAL = rf"^(\d\d?)(?:[/-]|\. ?)(\d\d?)(?:[/-]|\. ?){YEAR}{END}"
COMPACT = r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?"
PARSABLE = r"\d{4}-(0?[1-9]|1[0-2])-\d\d?( \d\d?:\d\d:\d\d( [AP]M)?( ?[+-]\d\d(:?\d\d)?)?)?"
WEEK = r"\d{4}-W\d\d-\d"
NO_DATE = r"(0000-?00-?00|0001-?01-?01|\d{4}-00-00|99991231).*"
NEVER = pd.Timestamp("2262-01-01")  # Later dates stand for "no end", and overflow nanosecond timestamps.
YEARS_AHEAD = 10

YEAR_FIRST = [
    (r"^\[(.*)\]$", r"\1"),
    (r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-zA-Z]*\.?,? +", ""),
    (r"\s+|\x{202f}", " "),
    (r"^([\d. ]+)\.$", r"\1"),
    (rf"^(?:{MONTH} \d\d?|\d\d?[ -]{MONTH}) \d\d?(:\d\d)+$", ""),  # It has no year, and its hour is none.
    (r"^(\d{4})-?W(\d\d)-?([1-7])$", r"\1-W\2-\3"),
    (r"^(\d{4})-?W(\d\d)$", r"\1-W\2-1"),
    (rf"^{COMPACT}[T _-]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (rf"^{COMPACT}[T _-]?(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5"),
    (rf"^{COMPACT}($|[T _-].*)", r"\1-\2-\3\4"),
    (r"^(\d{4})(?:[/:_]|\. ?|年)(\d\d?)(?:[/:_]|\. ?|月)(\d\d?)日?", r"\1-\2-\3"),
    (rf"^(\d{{4}})[ /-]{MONTH}[ /-](\d\d?)", r"\1-\2-\3"),
    (rf"^{MONTH} (\d\d?) (\d\d?:.*) (\d{{4}})$", r"\4-\1-\2 \3"),  # As `date` prints it.
    (rf"^{MONTH}[ /-]{DAY}(?:, ?|[ /-]){YEAR}{END}", r"\3-\1-\2\4"),
    (rf"^{DAY}[ /-]?{MONTH}[ ,/-]*{YEAR}{END}", r"\3-\2-\1\4"),
    # Months and quarters begin on their first day. Spreadsheets write January 2024 as Jan-24.
    (rf"^{MONTH}(?:[ ,/-]+(\d{{4}})|-(\d\d))$", r"\2\3-\1-1"),
    (rf"^(\d{{4}})[ /-]{MONTH}$", r"\1-\2-1"),
    (r"^(\d{4})[M-](\d\d)$|^((?:19|20)\d\d)/(\d\d)$", r"\1\3-\2\4-1"),
    (r"^(\d\d?)[/-]((?:19|20)\d\d)$", r"\2-\1-1"),
    *((rf"^(\d{{4}})[ -]?Q{n}$|^Q{n}[ /-](\d{{4}})$", rf"\1\2-{3 * n - 2}-1") for n in (1, 2, 3, 4)),
    *((rf"^(\d+)-(?i:{name})-", rf"\1-m{number}-") for number, name in enumerate(MONTHS, 1)),
]
TIME_OF_DAY = [
    (r"^(\d+)-m", r"\1-"),
    (r"^(\d+-\d+-\d+)(?:[ T,:_-]+| at )(\d\d?)[:.h](\d\d)", r"\1 \2:\3"),
    (r"^(\d+-\d+-\d+)[ T_-](\d\d)-(\d\d)-(\d\d)$", r"\1 \2:\3:\4"),
    (r"^(\d+-\d+-\d+)[ T](\d\d?)((?i: ?[ap]m))?$", r"\1 \2:00\3"),
    (r"^(\S+ \d+:\d\d)[:.](\d\d)(?:[.,:]\d+)?", r"\1:\2"),
    (r"^(\S+ \d+:\d\d)($|[^:].*)", r"\1:00\2"),
    (r"(\d) ?[aA]\.?[mM]\.?( |$)", r"\1 AM\2"),
    (r"(\d) ?[pP]\.?[mM]\.?( |$)", r"\1 PM\2"),
    (r" ?(?:GMT|UTC)([+-]\d)", r" \1"),
    # A zone's name is dropped, since one such as CST or IST is not unique.
    (r"(:\d\d(?: [AP]M)?(?: ?[+-][\d:]+)?)(?:Z| ?(?:UTC|[A-Z]{1,3}T|[A-Z]\w+/[\w/]+|[\[(].*[\])]))$", r"\1"),
]


class DateCells:
    """The cells of one column. Each different text is worked on once."""

    def __init__(self, values: pd.Series) -> None:
        self._index = values.index
        self._places, distinct = pd.factorize(values)
        texts = pd.Series(distinct, dtype=str)
        self._is_iso = texts.str.fullmatch(ISO)
        self._iso = _parse(texts[self._is_iso], "ISO8601")
        self._others = _rewritten(texts[~self._is_iso], YEAR_FIRST)
        self.is_dotted = bool(len(self._others) and self._others.str.match(r"\d+\.").mean() > 0.9)

    def votes(self) -> Votes:
        day = self._read("day", 2068)
        month = self._read("month", 2068) if self._others.str.match(LOCAL).any() else day
        only = {"day": day.notna() & month.isna(), "month": month.notna() & day.isna()}
        either = day.notna() & month.notna() & (day != month)
        return Votes({first: self._by_row(rows) for first, rows in only.items()}, self._by_row(either))

    def short_years(self) -> pd.Series:
        """The year of each row that gives it in two digits."""
        texts = self._year_first("day")
        short = texts[texts.str.match(r"\d\d-\d")].str[:2].astype(int)
        return self._by_row(short.reindex(self._is_iso.index)).dropna() if len(short) else short

    def read(self, first: str, last_year: int) -> pd.Series:
        """Dates in UTC. `first` leads in 01/02/2024, and a two-digit year is `last_year` at the latest."""
        return self._by_row(self._read(first, last_year))

    def _read(self, first: str, last_year: int) -> pd.Series:
        texts = self._year_first(first)
        is_short = texts.str.match(r"\d\d-")
        century, latest = divmod(last_year, 100)
        is_recent = texts.str[:2] <= f"{latest:02}"
        texts = texts.mask(is_short, (str(century) + texts).where(is_recent, str(century - 1) + texts))
        weeks = _parse(texts[texts.str.fullmatch(WEEK)], "%G-W%V-%u")
        texts = texts[texts.str.fullmatch(PARSABLE)]
        dates = _parse(texts, "ISO8601")
        for form in ("%Y-%m-%d %I:%M:%S %p", "mixed"):
            dates = dates.fillna(_parse(texts[dates.isna()], form))
        return pd.concat([self._iso, weeks, dates]).reindex(self._is_iso.index)

    def _year_first(self, first: str) -> pd.Series:
        order = r"\3-\2-\1\4" if first == "day" else r"\3-\1-\2\4"
        return _rewritten(self._others, [(LOCAL, order), *TIME_OF_DAY])

    def _by_row(self, by_text: pd.Series) -> pd.Series:
        return pd.Series(by_text.to_numpy()[self._places], self._index, copy=False)


def latest_year(short_years: pd.Series) -> int:
    """What two digits can mean at most. A few years ahead are plans, but decades ahead are the past."""
    now = date.today().year
    ahead = (short_years - now) % 100
    is_past = ahead.between(YEARS_AHEAD + 1, 40).mean() > 0.05
    return now if is_past else now + YEARS_AHEAD


def may_begin_with_year(short_years: pd.Series, moments: pd.Series) -> bool:
    """Whether what was taken for years runs through the days of a month, as in 24/01/31."""
    are_days = short_years.between(1, 31).all() and short_years.nunique() >= 15 and short_years.max() >= 28
    return bool(are_days and moments.dt.day.nunique() < short_years.nunique())


def latest_year_like(known: pd.Series) -> int:
    """The same for new rows, from the clean dates of training."""
    present = filled(known)
    now = date.today().year
    if present.empty:
        return now + YEARS_AHEAD
    first = int(present.min()[:4])
    last = int(present.max()[:4])
    return max(last, min(first + 99 - YEARS_AHEAD, max(last, now) + YEARS_AHEAD))


def as_text(dates: pd.Series) -> pd.Series:
    places, distinct = pd.factorize(dates, use_na_sentinel=False)
    seconds = pa.array(distinct).cast(pa.timestamp("s"))
    days = seconds.cast(pa.date32())
    shown = days if days.cast(seconds.type).equals(seconds) else seconds
    return pd.Series(shown.cast(pa.large_string()).take(places), dates.index, dtype=str)


def with_even_times(cells: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
    """Give all the dates of a column a time of day if one has it, so that one format reads them."""
    for name, kind in kinds.items():
        if kind == "date" and (lengths := cells[name].str.len()).max() > 10 and (lengths == 10).any():
            cells[name] = cells[name].mask(lengths == 10, cells[name] + " 00:00:00")
    return cells


def _rewritten(texts: pd.Series, rules: Iterable[tuple[str, str]]) -> pd.Series:
    """Arrow runs the patterns, and its engine takes linear time on any cell."""
    array = pa.array(texts, pa.large_string())
    for pattern, replacement in rules:
        array = pc.replace_substring_regex(array, pattern, replacement)
    return pd.Series(array, texts.index, dtype=str)


def _parse(texts: pd.Series, form: str) -> pd.Series:
    texts = texts.str.replace(r"(:\d\d)\.\d+", r"\1", regex=True)  # Nanoseconds would narrow the range.
    dates = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
    return dates.dt.tz_localize(None).dt.as_unit("us")
