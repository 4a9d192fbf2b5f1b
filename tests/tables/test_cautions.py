"""Tables whose scores would flatter a model."""

import numpy as np
import pandas as pd
import pytest

from eventflow.tables.missing_codes import coded_features


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def noise(random):
    return pd.DataFrame({"a": random.normal(size=400).round(5), "b": random.normal(size=400).round(5)})


def test_an_ordinary_table_has_no_caution(build, noise, random):
    table = noise.assign(
        born=pd.date_range("1950-01-01", periods=400, freq="30D"),
        year=random.integers(1990, 2020, 400),
        town=random.choice([f"t{n}" for n in range(30)], 400),
        change=random.integers(-1, 9, 400),
        percent=random.integers(0, 100, 400),
    )
    for y in (noise.a > 0, (noise.a * 3).round().clip(lower=0), random.integers(-1, 30, 400)):
        built = build(table.assign(y=y + random.random(400).round(1) * (y.dtype == float)), target="y")
        assert built.cautions == {} and "may be a code" not in built.notices


@pytest.mark.parametrize(("columns", "key"), [(["a", "b"], "record"), (["a"], "id")])
def test_duplicates_stay_on_one_side(build, noise, random, columns, key):
    flips = noise[columns].assign(y=random.integers(2, size=400))
    built = build(pd.concat([flips] * 3).assign(**{key: range(1200)}), target="y")
    assert (built.rows.groupby("a").part.nunique() == 1).all()
    assert built.rows.part.value_counts().to_dict() == {"train": 960, "search": 120, "holdout": 120}
    assert built.read("private/answers.csv").group.nunique() == 80  # So that errors count each one once.
    assert "800 of 1,200 rows are duplicates" in built.notices and built.cautions == {}


def test_duplicates_that_differ_in_one_column_are_a_caution(build, noise, random):
    table = pd.concat([noise.assign(y=random.integers(2, size=400))] * 3).assign(load=np.arange(1200) // 50)
    assert "--group 'a'" in build(table, target="y").cautions["group"]
    assert "but for 'load'" in build(table, target="y", time_column="load").cautions["duplicates"]


def test_equal_files_are_duplicates(build, folder):
    rows = pd.DataFrame({"id": range(120), "y": [0, 1] * 60})
    built = build(
        folder({f"images/{n}.jpg": f"{n % 40:02}" for n in rows.id} | {"train.csv": rows}), target="y"
    )
    contents = [(built.folder / f"data/images/{key}.jpg").read_text() for key in built.rows.id]
    assert (built.rows.groupby(contents).part.nunique() == 1).all()


def test_rows_of_a_few_categories_are_equal_by_nature(build, random):
    built = build(pd.DataFrame(random.integers(3, size=(500, 4)), columns=[*"abcy"]), target="y")
    assert "duplicates" not in built.notices and len(built.read("data/train.csv")) == 400


def test_duplicates_that_cannot_be_kept_apart_are_a_caution(build, noise):
    built = build(pd.concat([noise[:6].assign(c=noise.a * 2, y=[0, 1] * 3)] * 10), target="y")
    assert "rows seen in training" in built.cautions["duplicates"]


@pytest.mark.parametrize(
    "names", [["Unnamed: 0"], ["", "Unnamed: 0"], ["id", "Unnamed: 0.1", "index", "No."]]
)
def test_saved_row_numbers_are_no_features(build, noise, names):
    table = noise.assign(y=[0] * 200 + [1] * 200, **dict.fromkeys(names, range(400)))
    assert list(build(table.sample(frac=1, random_state=0), target="y").columns["features"]) == ["a", "b"]


def test_row_numbers_that_restart_or_have_another_name_are_caught_too(build, noise):
    table = noise.assign(y=[0] * 100 + [1] * 300, sample=range(400))
    built = build(table.assign(**{"Unnamed: 0": [*range(100), *range(300)]}), target="y")
    assert list(built.columns["features"]) == ["a", "b", "sample"]
    assert "'sample' puts the rows in the order of the target" in built.cautions["row_order"]


def test_a_file_that_is_only_roughly_sorted_is_caught(build, noise):
    y = np.repeat([0, 1, 0, 1], 100)
    y[[5, 150]] = 1, 0
    caution = build(noise.assign(y=y, tube=[f"S{n}" for n in range(400)]), target="y").cautions["row_order"]
    assert "'tube' puts the rows in the order" in caution


@pytest.fixture
def fraud(random):
    return pd.DataFrame({"a": random.normal(size=2000), "y": ["fraud"] * 20 + ["legit"] * 1980})


@pytest.mark.parametrize("metric", ["f1", "accuracy", "average_precision"])
def test_a_constant_answer_that_scores_high_is_a_caution(build, fraud, metric):
    built = build(fraud, target="y", metric=metric)
    caution = built.cautions["rare_class"]
    assert f"always answering 'legit' scores {metric} 0.99" in caution and "--positive 'fraud'" in caution
    assert "the holdout has 2 of them" in caution
    assert ("It scores the class 'legit'" in built.notices) == (metric != "accuracy")


def test_positive_names_the_scored_class(build, fraud):
    built = build(fraud, target="y", metric="f1", positive="FRAUD")
    assert "It scores the class 'fraud'." in built.notices and "always answering" not in built.notices
    assert "The scored class is 'fraud'" in (built.folder / "task.md").read_text()
    evidence = built.evaluate(built.submit(y_proba_fraud=0, y_proba_legit=1))
    assert evidence["score"] == 0 and evidence["chance"] == pytest.approx(2 * 2 / 202)


@pytest.mark.parametrize("code", ["-200", "-1", "999.9"])
def test_a_code_for_missing_is_noticed_and_missing_leaves_it_out(build, noise, code):
    table = noise.assign(y=(abs(noise.a + noise.b) * 9).round(1)).astype(str)
    table.loc[:71, "y"] = code
    table.loc[100:119, "c"] = f"{float(code):.2f}"
    table["c"] = table.c.fillna(abs(noise.a).astype(str))
    noticed = build(table, target="y")
    assert f"is {code} in 72 of 400 rows" in noticed.cautions["missing_code"]
    assert f"{code} may be a code for a missing value in 'c'" in noticed.notices
    built = build(table, target="y", missing=code)
    assert built.cautions == {} and len(built.rows) == 328 and (built.rows.c == "").sum() == 20
    assert built.new_rows(f"a,b,c\n1,1,{code}\n1,1,2\n")[0].c.tolist() == ["", "2"]


@pytest.mark.parametrize(
    "codes", [[-999, -888], [-9999, 9999], [997, 998, 999], [-999.25], [1e20], [255], []]
)
def test_other_codes_are_noticed_but_neither_zeros_nor_a_cap(random, codes):
    amounts = [*random.normal(60, 5, 300).clip(max=65).round(1), *np.repeat(codes or [0], 30)]
    notices = coded_features(pd.DataFrame({"x": amounts}).astype(str), {"x": "number"})
    assert [float(notice.split()[0]) for notice in notices] == codes


def test_missing_also_takes_words(build, noise):
    built = build(noise.assign(y=["a", "b", "unknown", "a"] * 100), target="y", missing="unknown")
    assert built.columns["classes"] == {"y": ["a", "b"]}


def test_a_date_suggests_a_time_column(build, folder, noise):
    months = pd.date_range("1990-01-01", periods=400, freq="MS")
    table = noise.assign(month=months.strftime("%Y-%m")).rename(columns={"b": "y"})
    assert "--time-column 'month'" in build(table, target="y").cautions["time"]
    assert (
        "--time-column 'year'"
        in build(table.assign(month=months.month, year=months.year), target="y").cautions["time"]
    )
    for numbers in (months.strftime("%Y%m")[np.argsort(noise.a)], range(400)):
        assert "--time-column 'month'" in build(table.assign(month=numbers), target="y").cautions["time"]
    assert build(table, target="y", time_column="month").cautions == {}
    assert "time" in build(folder({"train.csv": table[:300], "test.csv": table[300:]}), target="y").cautions
    assert build(folder({"train.csv": table[::2], "test.csv": table[1::2]}), target="y").cautions == {}


def test_a_repeated_entity_suggests_a_group(build, noise, random):
    people = np.arange(400) // 5
    table = noise.assign(y=random.integers(2, size=80)[people])
    for name, cells in {"patient_id": people, "school": people, "who": [f"p{n}" for n in people]}.items():
        assert f"--group {name!r}" in build(table.assign(**{name: cells}), target="y").cautions["group"]
    assert "group" in build(table.assign(userId=people), target="y", drop="userId").cautions
    assert build(table.assign(patient_id=people), target="y", group="patient_id").cautions == {}
