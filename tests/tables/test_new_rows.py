"""New rows are read as the training rows were, whatever their spelling and the rows beside them."""

import io
import unicodedata

import numpy as np
import pandas as pd
import pytest

from eventflow.core.errors import EventflowError
from eventflow.tables.intake import Intake

SAO = "São Paulo"
DECOMPOSED = unicodedata.normalize("NFD", SAO)


@pytest.mark.parametrize(
    ("levels", "arriving"),
    [
        (["103", "A12", "B7"], ["103.0", "a12", " B7"]),
        (["01234", "00501", "94110"], ["1234", "501.0", "94110"]),
        (["false", "true"], ["0", "1.0"]),
        (["no", "yes"], ["FALSE", "Y"]),
        ([SAO, "New York"], [DECOMPOSED, "new  york"]),
        (["250.10", "V45"], ["250.1", "V45"]),
        (["0", "1"], ["False", "TRUE"]),
        ([f"{n:05}" for n in range(300)], [str(n) for n in range(300)]),
    ],
)
def test_another_spelling_is_the_trained_value(build, levels, arriving):
    built = build(pd.DataFrame({"x": np.resize(levels, 600), "y": np.arange(600) % 7 / 2}), target="y")
    cells, notices = built.new_rows(pd.DataFrame({"x": arriving}))
    assert (cells.x.tolist(), notices) == (levels, "")


def test_unknown_values_are_counted_and_near_ones_named(build, sales):
    sales["code"] = ["AA", "Aa"] * 50
    built = build(sales, target="revenue")
    cells, notices = built.new_rows(sales[:4].assign(region=["Sao Paulo", "Mars", "Mars", "NA"], code="aa"))
    assert cells.region.tolist() == ["Sao Paulo", "Mars", "Mars", "NA"]
    assert "'region' of new.csv, 3 of 4 values are unknown" in notices
    assert f"'Mars', 'Sao Paulo' (close to {SAO!r})" in notices
    assert "'code' of new.csv, 4 of 4" in notices


@pytest.mark.parametrize(
    ("spellings", "merged"),
    [
        ([SAO, SAO, DECOMPOSED, "Rio"], {SAO, "Rio"}),
        (["103", "103", "103.0", "A12"], {"103", "A12"}),
        (["True", "0", "0", "1", "False"], {"True", "False"}),
        (["yes", "yes", "YES", "no", "no", "No"], {"yes", "no"}),
        (["AA", "Aa", "aa"], {"AA", "Aa", "aa"}),
    ],
)
def test_spellings_within_the_training_file_are_merged(build, sales, spellings, merged):
    values = np.resize(spellings, 100)
    built = build(sales.assign(x=values, y=values[::-1]), target="y")
    assert set(built.rows.x) == set(built.columns["classes"]["y"]) == merged


def test_labels_that_are_nearly_the_same_are_named(build, sales):
    built = build(sales.assign(y=["<=50K", ">50K", ">50K.", "A+", "A-"] * 20), target="y")
    assert "'>50K', '>50K.' look alike but count as different values (1 such" in built.notices


@pytest.fixture
def european(build):
    """Trained on day-first dates, and on decimal points with three decimals."""
    days = pd.date_range("2024-01-01", periods=60).strftime("%d/%m/%Y")
    rows = {
        "size": ["Small", "Average"] * 30,
        "day": days,
        "x": np.arange(60) / 8,
        "paid": [True, False] * 30,
    }
    return build(pd.DataFrame(rows).assign(y=np.arange(60) / 4), target="y")


def test_an_odd_date_is_named_and_the_others_keep_their_order(european):
    cells, notices = european.new_rows("size,day,x,paid\nSmall,01/02/2025,1,1\nSmall,03/13/2025,1,1\n")
    assert cells.day.tolist() == ["2025-02-01", "2025-03-13"]
    assert "line 3, column 'day' holds '03/13/2025', which has the month first" in notices


def test_a_whole_file_in_another_order_is_read_so_and_a_doubtful_one_refused(european):
    days = pd.date_range("2025-03-10", periods=20)
    rows = pd.DataFrame({"size": "Small", "day": days.strftime("%m/%d/%Y"), "x": 1, "paid": 1})
    cells, notices = european.new_rows(rows)
    assert cells.day.tolist() == days.astype(str).tolist() and "are read with the month first" in notices
    with pytest.raises(EventflowError, match="'03/10/2025', which could mean either"):
        european.new_rows(rows[:7])


def test_a_row_that_settles_an_order_which_training_never_had_is_named(build, sales):
    cells, notices = build(sales, target="revenue").new_rows(
        sales[:2].assign(day=["01/02/2025", "03/13/2025"])
    )
    assert cells.day[0] == "2025-01-02" and "'03/13/2025', and training had no such dates" in notices


@pytest.mark.parametrize("new_rows", [1, 200])
def test_a_cache_of_one_weak_feature_is_told_from_noise(build, tmp_path, new_rows):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1000, 3)).round(4), columns=[*"aby"])
    built = build(table.assign(y=table.y * 2 + table.a * 2 + table.b), target="y")
    scored = built.submit(y=lambda test: 2 * test.a + test.b)
    known = built.views.of_known_rows(tmp_path / "known", new_rows)
    test = pd.read_csv(tmp_path / "known/test.csv")
    assert (len(test) == 200) == (new_rows == 200)

    def fault(b):
        test.assign(y=2 * test.a + b).to_csv(tmp_path / "s.csv", index=False)
        return known.fault(tmp_path / "s.csv", scored)

    assert fault(test.b + random.normal(size=len(test))) is None
    assert "had its key before" in fault(built.read("data/test.csv").b.astype(float))


def test_a_comma_among_semicolons_is_the_decimal_mark(european):
    assert european.new_rows("size;day;x;paid\nSmall;01/02/2025;1,125;1\n")[0].x[0] == "1.125"


ODD_CELLS = {
    "size": ["Average", "Total", "", "NA", "=1+1", "a;b;c;d;e", "two\nlines", "SMALL"],
    "day": ["03/13/2025", "13/03/2025", "2025-01-02", "9999-12-31", "soon", "", "1/2/55", "31/02/2025"],
    "x": ["1,5", "1.234,5", "1,234.5", "1234567890123456789", "ask", "", "12%", "007"],
    "paid": ["maybe", "", "n/a", "1.0"],
}


def test_one_row_never_changes_how_another_is_read(european):
    for seed in range(20):
        check_an_odd_row(european, np.random.default_rng(seed))


def check_an_odd_row(european, random):
    count = random.choice([1, 2, 4, 15])
    usual = {
        "size": ["Small", "average"],
        "day": ["01/02/2025", "11/12/25", "05/03/2025", "04/04/2025"],
        "x": ["1.250", "2.125", "3", "1,000"],
        "paid": ["TRUE", "0", "NA"],
    }
    rows = pd.DataFrame({name: random.choice(cells, count) for name, cells in usual.items()})
    odd = pd.DataFrame({name: random.choice(cells, 1) for name, cells in ODD_CELLS.items()})
    place = random.choice([0, count // 2, count])
    alone, _ = european.new_rows(rows)
    beside, _ = european.new_rows(pd.concat([rows[:place], odd, rows[place:]]))
    assert len(beside) == count + 1
    assert beside.drop(index=place).iloc[:, 1:].values.tolist() == alone.iloc[:, 1:].values.tolist()


def test_a_frame_is_read_as_its_file_is_and_classes_come_back_in_their_type(build, sales, tmp_path):
    sales["paid"], sales["y"] = [True, False] * 50, [3, 3, 10, 10] * 25
    built = build(sales, target="y", missing="-999")
    frame = sales[:4].assign(day=pd.to_datetime(sales.day), price=[-999, np.nan, 1e-7, 2], region="north")
    frame["units"] = frame.units.astype("Int64").mask(frame.index == 1)
    rows = Intake.of_package(built.folder).read(frame.set_index("id"))
    from_file, _ = built.new_rows(frame)
    from_frame = pd.read_csv(io.StringIO(rows.as_csv()))
    pd.testing.assert_frame_equal(from_frame, pd.read_csv(io.StringIO(from_file.to_csv(index=False))))
    assert from_frame.price.isna().tolist() == [True, True, False, False]
    assert rows.frame(np.eye(2)[[0, 1, 1, 0]], frame).y.tolist() == [3, 10, 10, 3]


def test_only_a_row_that_sums_up_the_others_is_left_out(european):
    rows = "size,day,x,paid\n" + "".join(f"Small,01/02/2025,{x},yes\n" for x in (1, 2, 3))
    cells, notices = european.new_rows(rows + "Average,01/02/2025,2,no\n")
    assert cells["size"].tolist()[-1] == "Average" and "predicted like any row" in notices
    cells, notices = european.new_rows(rows + "Total,,6,\nAverage,,2,\n")
    assert len(cells) == 3 and "'Total', is no data" in notices
    assert len(european.new_rows(f"```csv\n{rows}```\n")[0]) == 3


def test_two_digit_years_of_new_rows_fall_near_those_of_training(build, sales):
    built = build(sales.assign(day=[f"{1930 + n % 70}-03-25" for n in range(100)]), target="revenue")
    assert built.new_rows(sales[:2].assign(day=["25/03/31", "25/03/05"]))[0].day.tolist() == [
        "1931-03-25",
        "2005-03-25",
    ]


def test_no_delivered_cell_is_a_formula(build, sales, folder, tmp_path):
    ids = ["=1+1", "@SUM(A1)", "+cmd|x", "-5", "-", "a=b"]
    test = sales[:6].drop(columns="revenue").assign(id=ids)
    source = folder({"train.csv": sales, "test.csv": test})
    built = build(source)
    built.package.deliver(built.submit(revenue=-1), tmp_path / "run.csv")
    new = built.views.of_new_rows(source / "test.csv", tmp_path / "view")
    new.write(np.zeros((6, 1)), tmp_path / "predict.csv")
    for name in ("run.csv", "predict.csv"):
        assert pd.read_csv(tmp_path / name).id.tolist() == ["'=1+1", "'@SUM(A1)", "'+cmd|x", *ids[3:]]
    assert "would run '=1+1'" in built.notices and "would run '=1+1'" in new.notices[-1]


def test_a_typed_number_keeps_its_value_after_training_on_decimal_commas(build):
    built = build(
        pd.DataFrame({"x": np.arange(60) / 4, "y": np.arange(60) % 7 / 2}).to_csv(
            sep=";", decimal=",", index=False
        ),
        target="y",
    )
    assert built.new_rows('[{"x": 1.125}]', "new.json")[0].x.tolist() == ["1.125"]
