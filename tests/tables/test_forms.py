"""A table that is written in any supported form reads as the clean one."""

import gzip
import json
import unicodedata

import numpy as np
import pandas as pd
import pytest

DATES = [
    "%Y-%m-%d",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%Y%m%d",
    "%Y-%m-%dT00:00:00Z",
]


def random_table(random):
    count = 60
    table = pd.DataFrame(
        {
            "day": pd.Timestamp("2001-01-01") + pd.to_timedelta(random.integers(8000, size=count), unit="D"),
            "city": random.choice(["São Paulo", "NA", 'The "Hub"', "Köln, Süd", "a;b"], count),
            "zip": random.choice(["01234", "94110", "00501"], count),
            "t °C": random.normal(0, 2000, count).round(2),
            "count": random.integers(0, 9000, count),
            "y": random.normal(50, 9, count).round(1),
        }
    )
    table.loc[random.integers(count, size=3), "t °C"] = np.nan
    return table


def save_text(table, random, path):
    separator = str(random.choice([*",;\t|"]))
    mark = random.choice([".", ","])
    swap = str.maketrans(".,", mark + ("," if mark == "." else "."))
    form = random.choice(["{}", "{:,}", "{:,.2f}"])
    table["t °C"] = [
        random.choice(["", "NA", "NULL"]) if np.isnan(n) else form.format(n).translate(swap)
        for n in table["t °C"]
    ]
    table["day"] = table.day.dt.strftime(str(random.choice(DATES)))
    ending = random.choice(["\n", "\r\n", "\r"])
    text = table.to_csv(
        index=False, sep=separator, decimal=mark, lineterminator=ending, quoting=int(random.integers(2))
    )
    text = random.choice(["", f"Export{ending}{ending}"]) + text + random.choice(["", ending * 2])
    encoding = random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    if encoding != "cp1252":
        text = unicodedata.normalize(random.choice(["NFC", "NFD"]), text)
    path = path.with_suffix(random.choice([".csv", ".CSV", ".txt", ".data", ".export", ".tsv.gz"]))
    content = text.encode(encoding)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def save_typed(table, random, path):
    form = random.choice(
        ["xlsx", "parquet", "jsonl", "records", "columns", "split", "table", "wrapped", "dat"]
    )
    path = path.with_suffix(f".{form}" if form in ("xlsx", "parquet", "jsonl", "dat") else ".json")
    if form == "xlsx":
        table.to_excel(path, index=False, startrow=random.integers(3))
    elif form == "parquet":
        table.to_parquet(path)
    elif form == "dat":
        table.to_csv(path, sep=" ", index=False, na_rep="NA")
    elif form == "wrapped":
        path.write_text(
            json.dumps({"total": 60, "rows": json.loads(table.to_json(orient="records", date_format="iso"))})
        )
    else:
        orient = "records" if form == "jsonl" else form
        table.to_json(path, orient=orient, lines=form == "jsonl", date_format="iso", index=form == "columns")
    return path


@pytest.mark.parametrize("seed", range(6))
def test_any_form_reads_as_the_clean_table(build, tmp_path, seed):
    random = np.random.default_rng(seed)
    table = random_table(random)
    clean = build(table, target="y")
    for save in [save_text] * 4 + [save_typed] * 3:
        check_form(build, table, clean, save(table.copy(), random, tmp_path / "saved"), tmp_path)


def check_form(build, table, clean, path, tmp_path):
    pd.testing.assert_frame_equal(build(path, target="y").rows, clean.rows)
    clean.views.of_new_rows(path, tmp_path / "view")
    new = pd.read_csv(
        tmp_path / "view/test.csv",
        dtype={"zip": str},
        parse_dates=["day"],
        na_values="",
        keep_default_na=False,
    )
    pd.testing.assert_frame_equal(new.drop(columns="id"), table.drop(columns="y"), check_dtype=False)
