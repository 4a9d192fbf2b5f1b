import gzip
import json
import os
import subprocess
import sys

import pandas as pd
import pyarrow.parquet
import pytest

from eventflow.core.errors import EventflowError
from eventflow.tables import memory
from eventflow.tables.reading import read_table


def dated(sales, form):
    return sales.assign(day=pd.to_datetime(sales.day).dt.strftime(form)).to_csv(index=False)


SAVINGS = {
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=","),
    "a space after each comma": lambda t: t.to_csv(index=False, quoting=1).replace('","', '", "'),
    "JSON Lines under another name": lambda t: t.to_json(orient="records", lines=True),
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


def test_a_file_as_people_save_it_gives_the_same_view(build, sales):
    clean = build(sales, target="revenue")
    assert clean.columns["features"] == {
        "day": "date",
        "region": "category",
        "price": "number",
        "units": "number",
    }
    for saving, save in SAVINGS.items():
        saved = build(save(sales), target="revenue")
        assert saved.columns == clean.columns, saving
        for name in ("data/train.csv", "data/test.csv", "private/answers.csv"):
            pd.testing.assert_frame_equal(saved.read(name), clean.read(name), obj=saving)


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
        ("t.csv", bytes(range(256)), "no readable text"),
        ("t.csv", b"a,y,y\n1,2,3\n", "'y' more than once, with different cells"),
        ("t.data", b"5.1,3.5,setosa\n4.9,3.0,setosa\n", "add a row of column names"),
        ("t.jsonl", b'{"y": 1}\n{"y": 2,}\n', "line 2"),
        ("t.json", b"[1, 2]", "no list of objects"),
        ("t.csv.gz", b"junk", "Cannot read"),
        ("t.csv.xz", b"junk", "Cannot read"),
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


def test_a_packed_file_counts_by_what_it_holds(build, folder, monkeypatch):
    monkeypatch.setattr(memory, "MAX_TABLE_BYTES", 2**20)
    source = folder({"t.csv.gz": gzip.compress(b"a,y\n" * 2**20)})
    pd.DataFrame({"y": [1] * 2**20}).to_parquet(source / "t.parquet")
    for name in ("t.csv.gz", "t.parquet"):
        with pytest.raises(EventflowError, match=r"too large.* 1\.0 MiB"):
            build(source / name, target="y")


def test_a_table_past_a_memory_cap_is_refused_with_no_traceback(folder, tmp_path):
    path = folder({"t.csv": "a,y\n"}) / "t.csv"
    os.truncate(path, 2**29)
    script = f'ulimit -d {2**21}; exec "$0" -c "from eventflow.cli.main import main; main()" "$@"'
    command = ["bash", "-c", script, sys.executable, "run", path, "--target", "y", "--out", tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "too large" in done.stderr and "Traceback" not in done.stderr


def test_a_file_saved_as_windows_1252_keeps_its_signs(build, sales, folder):
    text = sales.rename(columns={"price": "Temperature(°C)"}).to_csv(index=False)
    built = build(folder({"t.csv": text.encode("cp1252")}) / "t.csv", target="temperature(°c)")
    assert built.columns["targets"] == ["Temperature(°C)"] and "São Paulo" in set(built.rows.region)
    assert "is read as Windows-1252" in built.notices


@pytest.mark.parametrize("name", ["µg/m³", "Größe", "prix €", "Año", "£", "Température"])
def test_a_lone_sign_among_numbers_is_windows_1252_too(folder, name):
    path = folder({"t.csv": (f"{name},y\n" + "0.25,3.5\n" * 60).encode("cp1252")}) / "t.csv"
    assert list(read_table(path).cells) == [name, "y"]


def test_repeated_names_are_numbered_and_new_rows_must_tell_them_apart(build, sales):
    sales.columns = ["id", "day", "region", "x", "x", "revenue"]
    built = build(sales, target="revenue")
    assert list(built.columns["features"]) == ["day", "region", "x", "x.1"]
    cells, _ = built.new_rows("day,region,x,x\n2024-01-01,NA,1.5,7\n")
    assert (cells["x"][0], cells["x.1"][0]) == ("1.5", "7")
    with pytest.raises(EventflowError, match="'region' more than once"):
        built.new_rows("day,region,x,x,region\n2024-01-01,NA,1.5,7,North\n")


@pytest.mark.parametrize("name", ["t.parquet", "t.json"])
def test_long_ids_beside_a_null_keep_every_digit(tmp_path, name):
    ids = [1234567890123456789, 1234567890123456788, None]
    pyarrow.parquet.write_table(pyarrow.table({"id": ids, "x": [1, 2, 3]}), tmp_path / "t.parquet")
    (tmp_path / "t.json").write_text(json.dumps([{"id": number, "x": 1} for number in ids]))
    assert read_table(tmp_path / name).cells.id.tolist() == [str(ids[0]), str(ids[1]), ""]


def test_very_large_and_small_numbers_keep_their_usual_spelling(build, sales):
    built = build(sales.assign(x=["1700000000123.0", "1.5E-7", "0.00010", "2e3"] * 25), target="revenue")
    assert set(built.rows.x) == {"1700000000123", "1.5e-07", "0.0001", "2000"}


def test_one_typo_does_not_turn_decimals_into_thousands(build):
    cells = [f"1.{201 + 10 * n}" for n in range(40)]
    cells[7] = '"1,5"'
    built = build("x,y\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells)), target="y")
    assert built.rows.set_index("y").x[["0", "7"]].tolist() == ["1.201", ""]
    assert "line 9, column 'x' holds '1,5'" in built.notices


def test_finding_sources_and_scoring_load_no_pandas():
    code = "import sys, eventflow.tables.sources, eventflow.tables.scoring\n"
    assert subprocess.call([sys.executable, "-c", code + "sys.exit('pandas' in sys.modules)"]) == 0


def test_a_stray_semicolon_does_not_split_a_single_column(folder):
    texts = ["fine", "good; cheap", "bad", "slow", "so; so", "late", "broken"]
    table = read_table(folder({"t.csv": "\n".join(["review", *texts])}) / "t.csv")
    assert table.cells.to_dict("list") == {"review": texts}


def test_a_row_with_too_few_cells_is_named_and_one_with_an_empty_cell_is_not(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("y,a,b\n1,2,3\n1,2,\n1,3\n1,2,3\n\nA note\n")
    assert "fewer cells than its header on line 4. " in " ".join(read_table(path).notices)
