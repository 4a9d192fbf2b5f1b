from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from eventflow.core.errors import EventflowError
from eventflow.tables.cleaning import Cleaner
from eventflow.tables.reading import TextTable

MOMENTS = pd.Series(pd.date_range("2023-12-20 09:05:07", periods=40, freq="31h"))


def read(cells):
    table = TextTable(Path("t.csv"), pd.DataFrame({"when": list(cells)}, dtype=str))
    cleaner = Cleaner(table)
    assert cleaner.kind("when") == "date"
    return cleaner.clean("when", "date").tolist(), " ".join(table.notices)


SPELLINGS = {
    "%Y-%m-%d %H:%M:%S": [
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.123456789", "%Y-%m-%d %H:%M:%S+00", "%Y%m%dT%H%M%SZ"),
        *("%Y-%m-%d %H:%M:%S.1234567 +00:00", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %H:%M:%S,123"),
        *("%Y-%m-%d-%H.%M.%S.000000", "%d-%b-%y %I.%M.%S.000000 %p", "%d%b%Y:%H:%M:%S", "%Y%m%d%H%M%S"),
        *("[%d/%b/%Y:%H:%M:%S +0000]", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"),
        *("%a %b %d %H:%M:%S +0000 %Y", "%a %b %d %H:%M:%S CET %Y", "%-m/%-d/%Y %-I:%M:%S %p"),
        *("%d.%m.%Y, %H:%M:%S", "%Y/%m/%d %H:%M:%S", "%b %e %Y %l:%M:%S:000%p"),
        "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)",
        *("%Y:%m:%d %H:%M:%S", "%Y-%m-%d_%H-%M-%S", "%Y%m%d-%H:%M:%S.123"),
    ],
    "%Y-%m-%d %H:%M:00": ["%b %e %Y %l:%M%p", "%-m/%-d/%y %-H:%M", "%B %-d, %Y at %-I:%M\u202f%P"],
    "%Y-%m-%d %H:00:00": ["%Y-%m-%dT%H", "%m/%d/%Y %-I %p", "%Y%m%d%H00", "%d/%m/%Y %Hh00"],
    "%Y-%m-%d": [
        *("%G-W%V-%u", "%Y_%m_%d", "%Y. %m. %d."),
        *("%Y%m%d", "%d-%b-%y", "%d%^b%Y", "%A, %B %-d, %Y", "%-dth %B %Y", "%-d. %-m. %Y", "%Y年%-m月%-d日"),
        *("%Y.%m.%d", "%Y-%b-%d", "%b-%d-%Y", "%d-%m-%y", "%b. %-d, %Y", "%d/%m/%Y 00:00"),
    ],
    "%Y-%m-01": ["%Y-%m", "%b-%y", "%B %Y", "%m/%Y", "%Y/%m", "%YM%m"],
}


@pytest.mark.parametrize(
    ("form", "clean"), [(form, clean) for clean in SPELLINGS for form in SPELLINGS[clean]]
)
def test_an_exported_spelling_is_read_as_its_date(form, clean):
    cells = [moment.to_pydatetime().strftime(form) for moment in MOMENTS]
    assert read(cells) == (MOMENTS.dt.strftime(clean).tolist(), "")


def test_offsets_and_quarters():
    cells = ["2024-01-31 23:30:00 -0500", "31 Jan 2024 1:30 PM GMT+01:00", "2024Q2", "Q4 2023"]
    wanted = ["2024-02-01 04:30:00", "2024-01-31 12:30:00", "2024-04-01 00:00:00", "2023-10-01 00:00:00"]
    assert read(cells)[0] == wanted


@pytest.mark.parametrize("cell", ["1.2.3", "10.20.30.40", "12-345", "May", "Mary 12", "2024-A1", "20249999"])
def test_what_only_looks_like_a_date_is_none(cell):
    assert Cleaner(TextTable(Path("t.csv"), pd.DataFrame({"x": [cell] * 9}))).kind("x") != "date"


@pytest.mark.parametrize("never", ["9999-12-31", "12/31/9999", "9999-12-31 23:59:59.9999999", "4712-12-31"])
def test_a_date_for_no_end_is_missing_and_named(never):
    cells, notices = read(["2024-01-31", never, "0000-00-00", "1600-05-01"])
    assert cells == ["2024-01-31", "", "", "1600-05-01"]
    assert f"{never!r}, which stands for no date" in notices


def test_two_digit_years_of_past_dates_stay_in_the_past():
    years = range(date.today().year - 98, date.today().year)
    cells, notices = read(f"25/03/{year % 100:02}" for year in years)
    assert cells == [f"{year}-03-25" for year in years]
    assert f"read as {years[0]} to {years[-1]}" in notices


def test_a_two_digit_year_that_may_come_first_is_refused():
    with pytest.raises(EventflowError, match="'23/12/20', whose year may come first or last"):
        read(MOMENTS.dt.strftime("%y/%m/%d"))


@pytest.mark.parametrize("form", ["%b %d %H:%M:%S", "%d %b %H:%M:%S"])
def test_the_hour_of_a_log_line_is_not_taken_for_its_year(form):
    table = TextTable(Path("t.csv"), MOMENTS.dt.strftime(form).to_frame("when"))
    assert Cleaner(table).kind("when") != "date"


def test_two_digit_years_may_lie_a_little_ahead():
    years = range(date.today().year - 3, date.today().year + 6)
    assert read(f"25-Mar-{year % 100}" for year in years)[0] == [f"{year}-03-25" for year in years]


def test_one_typo_never_settles_the_order():
    monthly = [f"01/{month:02}/{year}" for year in (2021, 2022, 2023) for month in range(1, 13)]
    with pytest.raises(EventflowError, match=r"'03/13/2025', but that may be a typo"):
        read([*monthly, "03/13/2025"])
    cells, notices = read([*(cell.replace("/", ".") for cell in monthly), "03.13.2025"])
    assert (cells[1], cells[-1]) == ("2021-02-01", "") and "'03.13.2025', which is no date" in notices


def test_a_column_in_both_orders_is_refused():
    with pytest.raises(EventflowError, match="unlike other rows"):
        read([*MOMENTS.dt.strftime("%d/%m/%Y"), *MOMENTS[:25].dt.strftime("%m/%d/%Y")])
