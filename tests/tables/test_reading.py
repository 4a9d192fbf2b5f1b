import os
import subprocess
import sys

import pandas as pd
import pytest

from eventflow.core.errors import EventflowError
from eventflow.tables.reading import read_table


def dated(sales, form):
    return sales.assign(day=pd.to_datetime(sales.day).dt.strftime(form)).to_csv(index=False)


SAVINGS = {
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "tabs": lambda t: t.to_csv(index=False, sep="\t"),
    "BOM and CRLF": lambda t: "\ufeff" + t.to_csv(index=False, lineterminator="\r\n"),
    "title rows": lambda t: "Sales, 2024\n\nExported:,today,,,,\n" + t.to_csv(index=False),
    "empty rows and columns": lambda t: t.to_csv(index=False).replace("\n", ",,\n\n,,,\n"),
    "totals and notes": lambda t: t.to_csv(index=False) + "Total,,,9,9,99999\n\nSource: our shop\n",
    "a sum with no label": lambda t: t.to_csv(index=False) + f",,,,,{t.revenue.sum():.0f}\n,,,,,1150\n",
    "a total and an average": lambda t: t.to_csv(index=False) + "Total,,,,,9\nAverage,,,,,9\n",
    "one padded number": lambda t: t.to_csv(index=False).replace(",370,", ",0370,"),
    "percentages": lambda t: t.assign(price=(t.price * 100).map("{:.0f}%".format)).to_csv(index=False),
    "currency codes": lambda t: t.assign(revenue=t.revenue.map("{} EUR".format)).to_csv(index=False),
    "money": lambda t: t.assign(revenue=t.revenue.map("${:,.2f}".format)).to_csv(index=False),
    "thousands": lambda t: t.assign(units=t.units.map("{:,}".format)).to_csv(index=False),
    "whole numbers with a point": lambda t: t.astype({"units": float}).to_csv(index=False),
    "day first": lambda t: dated(t, "%d/%m/%Y"),
    "month first": lambda t: dated(t, "%m/%d/%y"),
    "month names": lambda t: dated(t, "%b %d, %Y"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_file_as_people_save_it_gives_the_same_view(build, sales, saving):
    clean, saved = build(sales, target="revenue"), build(SAVINGS[saving](sales), target="revenue")
    assert saved.columns == clean.columns
    assert clean.columns["features"] == {
        "day": "date",
        "region": "category",
        "price": "number",
        "units": "number",
    }
    for name in ("data/train.csv", "data/test.csv", "private/answers.csv"):
        pd.testing.assert_frame_equal(saved.read(name), clean.read(name))


@pytest.mark.parametrize(("name", "writer"), [("t.XLSX", "to_excel"), ("t.parquet", "to_parquet")])
def test_typed_files_give_the_same_view(build, sales, tmp_path, name, writer):
    with (tmp_path / name).open("wb") as file:
        getattr(sales.assign(day=pd.to_datetime(sales.day)), writer)(file, index=False)
    typed, clean = build(tmp_path / name, target="REVENUE"), build(sales, target="revenue")
    pd.testing.assert_frame_equal(typed.read("data/train.csv"), clean.read("data/train.csv"))


def test_odd_cells_among_numbers_are_read_or_reported(build, sales):
    sales = sales.astype({"price": str})
    sales.loc[:4, "price"] = ["0.42-", "(3.5)", "\uff14.5", "n/a", "ask"]
    built = build(sales, target="revenue")
    rows = pd.concat([built.read("data/train.csv"), built.read("data/test.csv")]).set_index("units")
    assert rows.price[["0", "37", "74", "111", "148"]].tolist() == ["-0.42", "-3.5", "4.5", "", ""]
    assert "line 6, column 'price' holds 'ask'" in built.notices


def test_postcodes_stay_text_and_a_binary_column_is_left_out(build, sales, tmp_path):
    sales.assign(zip=["02134", *["94110"] * 99], blob=b"\xff").to_parquet(tmp_path / "t.parquet")
    built = build(tmp_path / "t.parquet", target="revenue")
    assert "Category features: 'region', 'zip'." in built.notices and "left out: 'blob'" in built.notices


def test_an_ambiguous_number_names_its_line_and_value(build):
    text = "x;y\n" + "".join(f"{i};1.{200 + i}\n" for i in range(40))
    with pytest.raises(EventflowError, match=r"line 2, column 'y' holds '1.200'.*decimals or thousands"):
        build(text, target="y")


def test_an_ambiguous_date_matters_only_while_its_column_is_used(build, sales):
    sales["day"] = ["01/01/2024", "01/02/2024"] * 50
    with pytest.raises(EventflowError, match=r"line 3, column 'day' holds '01/02/2024'.*--drop"):
        build(sales, target="revenue")
    assert "day" not in build(sales, target="revenue", drop="day").columns["features"]


def test_a_bad_target_cell_is_cited_by_its_line_in_the_file(build, sales):
    sales = sales.astype(str)
    sales.loc[0, "region"], sales.loc[3, "revenue"] = "two\nlines", "pending"
    with pytest.raises(EventflowError, match="line 6, column 'revenue' holds 'pending'"):
        build(sales, target="revenue")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"a,y\n", "no rows"),
        ("t.csv", bytes(range(256)), "it is binary"),
        ("t.csv", b"a,y,y\n1,2,3\n", "'y' more than once"),
        ("t.csv", b"a,y\n1,2\n1,2\n1,2,3\n", "row 4 has more cells"),
        ("t.csv", b"a,y\n1,2\n1,2\n1,2,3,4,5\n", "4"),
        ("t.csv", b'a,y\n1,2\n"1,2\n', "Cannot read"),
        ("t.csv", b'a,y\n"5" nail,1\n"x\ny",1\n"big,2\nb,3\n"big,4\n', "quote on line 5 runs on to line 7"),
        ("t.csv", b"Sales, March\na,y\n1,2\n", "Row 2 has that name"),
        ("t.csv", b"a,y\n" + b"".join(b"1,%d.5 kg\n" % n for n in range(40)), "line 2.*remove the units"),
        ("t.csv", b"a,y\n1,2\n2,3\n", "needs 30 at least"),
        ("t.csv", b"a,yy\n1,2\n", "Did you mean 'yy'"),
        ("t.csv", b",".join(b"c%d" % i for i in range(20_001)), "limit is 20,000"),
        ("t.xlsx", b"junk", "Cannot read"),
        ("t.parquet", b"junk", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_message(build, folder, name, content, message):
    with pytest.raises(EventflowError, match=message):
        build(folder({name: content}) / name, target="y")


def test_a_file_past_the_size_limit_is_refused_unread(build, folder):
    path = folder({"t.csv": "a,y\n"}) / "t.csv"
    os.truncate(path, 9 * 2**30)
    with pytest.raises(EventflowError, match=r"9\.0 GiB"):
        build(path, target="y")


def test_finding_sources_and_scoring_load_no_pandas():
    code = "import sys, eventflow.tables.sources, eventflow.tables.scoring\n"
    assert subprocess.call([sys.executable, "-c", code + "sys.exit('pandas' in sys.modules)"]) == 0


def test_a_stray_semicolon_does_not_split_a_single_column(folder):
    texts = ["fine", "good; cheap", "bad", "slow", "so; so", "late", "broken"]
    table = read_table(folder({"t.csv": "\n".join(["review", *texts])}) / "t.csv")
    assert table.cells.to_dict("list") == {"review": texts}
