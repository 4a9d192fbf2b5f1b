import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from eventflow.core.errors import EventflowError
from eventflow.tables import splitting
from eventflow.tables.sources import is_table_source, source_files


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def kept_back(built):
    return built.rows.query("part != 'train'")


def test_concrete_is_an_ordinary_package_whose_evaluator_runs(build):
    built = build(Path(__file__).parents[2] / "tasks/concrete")
    assert built.columns["metric"] == "rmse"
    assert built.columns["train_rows"] + built.columns["test_rows"] == 1030
    assert built.columns["test_rows"] == pytest.approx(206, abs=8)  # Its duplicates stay together.
    command = [sys.executable, "evaluate.py", built.submit(compressive_strength=35.0)]
    evidence = json.loads(subprocess.check_output(command, cwd=built.folder))
    rows = kept_back(built)
    squares = (rows.compressive_strength.astype(float) - 35) ** 2
    search = squares[rows.part == "search"]
    assert evidence["score"] == pytest.approx(search.mean() ** 0.5)
    assert evidence["holdout"] == pytest.approx(squares[rows.part == "holdout"].mean() ** 0.5)
    by_group = (search - search.mean()).groupby(built.read("private/answers.csv").group.set_axis(rows.index))
    error = (by_group.sum() ** 2).sum() ** 0.5 / len(search)
    assert evidence["std_error"] == pytest.approx(error / 2 / evidence["score"], rel=0.2)
    assert "CC BY 4.0" in (built.folder / "task.md").read_text()


def test_the_split_follows_from_the_seed_and_all_labels(build, sales):
    first = build(sales, target="revenue")
    assert contents(build(sales, target="revenue").folder) == contents(first.folder)
    reseeded = build(sales, seed=1, target="revenue")
    sales.loc[0, "revenue"] += 0.01
    for other in (reseeded, build(sales, target="revenue")):
        assert len(set(kept_back(other).units) & set(kept_back(first).units)) < 12


def test_the_split_needs_the_users_key_or_the_recorded_salt(build, sales, tmp_path, monkeypatch):
    first = build(sales, target="revenue")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    other = build(sales, target="revenue")
    assert len(set(kept_back(other).units) & set(kept_back(first).units)) < 12
    assert contents(build(sales, target="revenue").folder) == contents(other.folder)
    (key,) = (tmp_path / "another user/eventflow").iterdir()
    assert len(key.read_text()) == 64 and key.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(key))  # No folder can be made there.
    assert contents(build(sales, target="revenue").folder) != contents(build(sales, target="revenue").folder)


@pytest.mark.parametrize("options", [{}, {"time_column": "day"}, {"group": "units"}])
def test_the_kept_back_rows_are_capped(build, sales, monkeypatch, options):
    monkeypatch.setattr(splitting, "MAX_PART_ROWS", 4)
    parts = build(sales, target="revenue", **options).rows.part
    assert parts.value_counts().to_dict() == {"train": 92, "search": 4, "holdout": 4}


def test_a_kept_back_row_cannot_be_found_by_id_position_or_file(build, folder):
    rows = pd.DataFrame({"id": range(700), "x": np.arange(700) + 0.5, "y": ["cat", "dog"] * 350})
    files = {f"train/{y}s/{i}.jpg": str(x) for i, x, y in rows[:500].to_numpy()}
    files |= {f"test/{i}.jpg": str(x) for i, x, _ in rows[500:].to_numpy()}
    source = folder(files | {"train.csv": rows[:500], "test.csv": rows[500:].drop(columns="y")})
    built = build(source)
    assert built.columns["assets"] == ["{split}/{id}.jpg"]
    train, test = (pd.read_csv(built.folder / f"data/{name}.csv") for name in ("train", "test"))
    assert [*test.id, *train.id] == list(range(1, 701))
    assert "y" not in test and len(contents(built.folder / "data")) == 700 + 4
    images = [built.folder / f"data/test/{key}.jpg" for key in test.id]
    assert [float(image.read_text()) for image in images] == test.x.tolist()
    assert all(image.stat().st_nlink == 1 for image in images)
    for clue in (test.id, pd.Series([image.stat().st_mtime_ns for image in images])):
        assert abs(clue.rank().corr(test.x < 500)) < 0.2
    assert abs(train.id.corr(train.x)) < 0.2


def test_a_column_of_paths_is_replaced_because_names_tell_labels(build, folder):
    rows = pd.DataFrame({"photo": [f"pics/{i % 2}.{i}.png" for i in range(40)], "y": [0, 1] * 20})
    built = build(folder(dict.fromkeys(rows.photo, "") | {"train.csv": rows}), target="y")
    assert (built.columns["features"], built.columns["assets"]) == ({}, ["files/{id}.png"])
    assert {path.name for path in (built.folder / "data/files").iterdir()} == {
        f"{i}.png" for i in range(1, 41)
    }


def test_neighbours_are_copied_unless_they_hold_answers(build, folder, sales):
    neighbours = {"empty.csv": "", "blob.bin": b"\0\xff", "backup.csv": sales, "runs/old/events.db": ""}
    source = folder({"Train.CSV": sales} | neighbours)
    before = contents(source)
    built = build(source, target="revenue")
    assert contents(source) == before
    assert {"empty.csv", "blob.bin"} == set(neighbours) & set(contents(built.folder / "data"))
    assert "'backup.csv'" in built.notices
    assert sorted(source_files(source)) == ["Train.CSV", "backup.csv", "blob.bin", "empty.csv"]
    (source / "task.toml").touch()
    assert not is_table_source(source)


def test_a_feature_that_restates_the_target_is_named(build, sales):
    assert "gives the target" not in build(sales, target="revenue").notices
    assert (
        "'cents' gives the target" in build(sales.assign(cents=sales.revenue * 100), target="revenue").notices
    )
    assert (
        "'code' gives the target" in build(sales.assign(code=sales.region.str.len()), target="region").notices
    )


def test_na_is_a_label_and_every_class_stays_in_training(build, sales):
    sales.loc[:9, "region"] = [*"abcdefgh", "", ""]
    for seed in range(4):
        built = build(sales, seed=seed, target="region")
        assert set(built.read("data/train.csv").region) == {*"abcdefgh", "NA", "North", "São Paulo"}
    assert built.columns["classes"]["region"] == [*"abcdefgh", "NA", "North", "São Paulo"]
    assert "are left out: 2." in built.notices
    assert "No kept-back row has 'region' = 'a', 'b'" in built.notices


def test_classes_are_stratified(build, sales):
    rows = kept_back(build(sales.assign(y=[1] * 20 + [0] * 80), target="y"))
    assert rows[rows.y == "1"].part.value_counts().to_dict() == {"search": 2, "holdout": 2}


def test_groups_stay_whole(build, sales):
    built = build(sales.assign(shop=np.arange(100) % 25), target="revenue", group="Shop")
    rows = built.rows
    assert rows.part.nunique() == 3 and (rows.groupby("shop").part.nunique() == 1).all()


def test_time_runs_from_training_through_search_to_holdout(build, sales):
    built = build(sales.sample(frac=1, random_state=0), target="revenue", time_column="day")
    rows = built.rows
    assert rows.day.tolist() == sales.day.tolist()
    assert rows.part.tolist() == ["train"] * 80 + ["search"] * 10 + ["holdout"] * 10


def test_a_column_that_the_test_rows_lack_marks_no_kept_back_row(build, folder, sales):
    train = sales.assign(shop=np.arange(100) % 25, later=1)
    source = folder({"train.csv": train, "test.csv": sales[:5]})
    test = build(source, target="revenue", group="shop").read("data/test.csv")
    assert set(test.shop) == {""} and not {"later", "revenue"} & set(test)


@pytest.mark.parametrize(
    ("options", "kind", "metric"),
    [
        ({"target": "revenue price"}, "regression", "rmse"),
        ({"target": "flag"}, "binary", "roc_auc"),
        ({"target": "stars"}, "multiclass", "log_loss"),
        ({"target": "stars", "metric": "MAE"}, "regression", "mae"),
        ({"target": "flag region"}, "multilabel", "log_loss"),
        ({"target": "day"}, "label", "accuracy"),
    ],
)
def test_the_metric_suits_the_target_and_the_sample_is_valid(build, sales, options, kind, metric):
    built = build(sales.assign(flag=[0, 1] * 50, stars=[1, 2, 3, 4] * 25), **options)
    assert (built.columns["kind"], built.columns["metric"]) == (kind, metric)
    assert f"The metric is {metric}" in built.notices
    assert np.isfinite(built.evaluate(built.folder / "data/sample_submission.csv")["score"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say with --target"),
        ({"target": "revenue region"}, "mix numbers"),
        ({"target": "revenue", "metric": "map"}, "not built in"),
        ({"target": "revenue", "metric": "roc_auc"}, "too many for classes"),
        ({"target": "revenue", "drop": "revenue"}, "cannot also be"),
        ({"target": "revenue", "time_column": "region"}, "needs a number or a date"),
        ({"target": "revenue", "group": "same"}, "Too few rows can be kept back"),
        ({"target": "revenue", "group": "region", "time_column": "same"}, "--time-column alone"),
        ({"target": "region", "metric": "qwk"}, "classes in order"),
        ({"target": "same"}, "fewer than two values"),
        ({"target": "debt", "metric": "rmsle"}, "line 2.*no negatives"),
        ({"target": "rare", "metric": "mape"}, "line 3.*divide by it. Use --metric wape"),
        ({"target": "revenue", "positive": "1"}, "needs a target with two classes"),
        ({"target": "rare", "positive": "2"}, "no class of 'rare', which has '0', '1'"),
        ({"target": "rare", "metric": "roc_auc"}, "undefined"),
    ],
)
def test_a_problem_that_cannot_be_scored_is_refused(build, sales, options, message):
    with pytest.raises(EventflowError, match=message):
        build(sales.assign(same=1, debt=-sales.price, rare=[1] + [0] * 99), **options)
