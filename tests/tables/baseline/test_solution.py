import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from threadpoolctl import threadpool_limits

from eventflow.tables.baseline.ideas import Shape, catalogue
from eventflow.tables.baseline.planner import Situation, propose
from eventflow.tables.baseline.solution import models
from eventflow.tables.baseline.solution.fitted import load
from eventflow.tables.baseline.solution.problem import TargetProblem
from eventflow.tables.baseline.solution.run import Model, run
from eventflow.tables.baseline.solution.stack import NumberStack
from eventflow.tables.baseline.solution.table import Encoding, FeatureTable, read_columns, read_rows

FEATURES = {"size": "number", "empty": "number", "shop": "category", "day": "date", "note": "text"}
# Every idea, with the arguments that the researcher would write.
WIDE = {"kind": "multiclass", "features": FEATURES, "assets": [], "train_rows": 900, "test_rows": 9}
FOR_CLASSES, FOR_NUMBERS = (
    {idea.name: idea for idea in catalogue(Shape(WIDE | {"targets": ["y"], "classes": classes}))}
    for classes in ({"y": "abc"}, {})
)
IDEAS = FOR_CLASSES | FOR_NUMBERS


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    with threadpool_limits(1):
        yield


def model(name):
    idea = IDEAS[name]
    return {name: Model(partial(getattr(models, idea.model), **eval(f"dict({idea.arguments})")), idea.family)}


def sales(rows=160):
    """A level that shows in both a number and a text, among gaps and levels that training never sees."""
    rng = np.random.default_rng(0)
    level = rng.integers(0, 3, rows)
    frame = pd.DataFrame({"size": level + rng.normal(0, 0.1, rows), "empty": np.nan, "level": level})
    frame["shop"] = [*rng.choice(["NA", "007", "b", "c", "d", None], rows - 1), "unseen"]
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, rows), "D")
    frame["note"] = [f"a {['tiny', 'fair', 'huge'][each]} order" for each in level]
    frame.loc[[0, rows - 2], ["size", "day", "note"]] = None
    return frame


def write_data(frame, features=FEATURES, metric="rmse", test_rows=40, targets=("y",), **more):
    frame = frame.assign(id=[f"{index:04}" for index in range(len(frame))])
    train, test = frame[:-test_rows], frame[-test_rows:]
    train[["id", *features, *targets]].to_csv("data/train.csv", index=False)
    test[["id", *features]].to_csv("data/test.csv", index=False)
    classes = {name: sorted(set(frame[name])) for name in targets if metric in ("log_loss", "f1")}
    outputs = {name: classes[name] if len(classes.get(name, "ab")) > 2 else [name] for name in targets}
    columns = {"id": "id", "kind": "multiclass" if classes else "regression", "metric": metric}
    columns |= {"targets": list(targets), "classes": classes, "outputs": outputs, "features": features}
    columns |= {"group": None, "time": None, "assets": [], "train_rows": len(train), "test_rows": test_rows}
    Path("data/columns.json").write_text(json.dumps(columns | more))
    return test.set_index("id")


def submission():
    return pd.read_csv("submission.csv", dtype={"id": str}, keep_default_na=False).set_index("id")


@pytest.mark.parametrize("name", FOR_CLASSES)
def test_every_idea_learns_classes_even_beside_a_class_of_one_row(name):
    frame = sales()
    frame["y"] = frame["level"].map({0: "01", 1: "NA", 2: "z"})
    frame.loc[5, "y"] = "once"
    test = write_data(frame, metric="log_loss")
    run(model(name), folds=1)
    answer = submission()
    assert list(answer) == ["01", "NA", "once", "z"] and list(answer.index) == list(test.index)
    assert np.allclose(answer.sum(axis=1), 1, atol=1e-8) and (answer > 0).all(axis=None)
    assert (answer.idxmax(axis=1) == test["y"]).mean() > 0.85


@pytest.mark.parametrize("name", FOR_NUMBERS)
def test_every_idea_learns_a_number(name):
    test = write_data(sales().eval("y = 1000 + 50 * level"))
    run(model(name), folds=1)
    assert (submission()["y"] - test["y"]).abs().mean() < 0.6 * test["y"].std()


@pytest.mark.parametrize("name", ["curves", "process", "radial"])
def test_a_product_of_features_is_learnt_in_logarithms_and_given_in_its_own_units(name, capsys):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(0, 2, (200, 3)), columns=["a", "b", "c"])
    test = write_data(frame.eval("y = 1000 * exp(a + b - c)"), dict.fromkeys("abc", "number"))
    run(model(name), folds=1)
    assert "in logs" in capsys.readouterr().out
    assert np.allclose(submission()["y"], test["y"], rtol=0.2)


@pytest.mark.parametrize("rows", [2, 4, 9])
@pytest.mark.parametrize("metric", ["rmse", "log_loss"])
def test_a_handful_of_rows_with_no_signal_still_gives_valid_predictions(rows, metric):
    labels = [1.0, 2.0] if metric == "rmse" else ["a", "b"]
    frame = pd.DataFrame({"size": 1, "note": None, "y": (labels * 9)[: rows + 2]})
    write_data(frame, {"size": "number", "note": "text"}, metric, test_rows=2)
    for name in ("linear", "process", "radial", "neighbours", "margin-words"):
        run(model(name), folds=5)
        assert submission()["y"].between(*((1, 2) if metric == "rmse" else (0, 1))).all()


def test_each_binary_target_gets_the_probability_of_its_second_class():
    frame = sales()
    frame["big"], frame["small"] = (np.where(frame["level"] == each, "yes", "no") for each in (2, 0))
    test = write_data(frame, metric="f1", targets=("big", "small"))
    run(model("linear") | model("bayes-words"), folds=3)
    assert ((submission() > 0.5) == (test[["big", "small"]] == "yes")).mean().min() > 0.9


def test_a_logarithmic_metric_is_learnt_in_logarithms():
    frame = pd.DataFrame({"size": np.random.default_rng(0).uniform(0, 10, 200)})
    test = write_data(frame.assign(y=np.expm1(frame["size"])), {"size": "number"}, "rmsle")
    run(model("linear"), folds=3)
    assert np.allclose(np.log1p(submission()["y"]), test["size"], atol=0.05)


def folds_of(count):
    table = FeatureTable(Encoding(read_columns()), read_rows(read_columns(), "train"), "train")
    return TargetProblem(table, "y", count, 1, 0).folds


@pytest.mark.parametrize("count", [1, 5])
def test_folds_keep_groups_apart_and_never_learn_from_the_future(count):
    frame = sales().eval("y = level")
    write_data(frame, group="shop")
    folds = folds_of(count)
    assert len(folds) == count
    assert all(set(frame["shop"][fit]).isdisjoint(frame["shop"][held].dropna()) for fit, held in folds)
    write_data(frame, time="day")
    folds = folds_of(count)
    assert len(folds) == count
    assert all(frame["day"][fit].max() < frame["day"][held].min() for fit, held in folds)


def test_the_saved_model_repeats_a_prediction_without_the_other_rows():
    write_data(sales().eval("y = level"))
    run(model("linear") | model("boosting") | model("process") | model("margin-letters"), folds=3)
    last = read_rows(read_columns(), "test")[-1:]
    assert load().predict(last)["y"].item() == pytest.approx(submission()["y"].iloc[-1], abs=1e-5)


def test_a_run_on_more_rows_fits_what_was_chosen_and_validates_only_what_has_changed(capsys):
    frame = sales(200).eval("y = 1 + level ** 3")
    stack = model("curves") | model("boosting") | model("process")
    write_data(frame[60:].assign(shop="b"))
    run(stack, folds=3)
    assert capsys.readouterr().out.count("has validation") == 3
    test = write_data(frame.assign(y=frame["y"] + 100 * frame["level"]))
    run(stack, folds=3)
    assert "has validation" not in capsys.readouterr().out
    assert (submission()["y"] - test["y"]).abs().median() < 10
    run(stack | model("linear"), folds=3)
    assert capsys.readouterr().out.count("has validation") == 4


def test_a_model_that_overruns_is_cut_off_and_only_a_trial_takes_it_up_again(capsys, monkeypatch):
    def endless(problem):
        time.sleep(60)

    test = write_data(sales().eval("y = level"))
    stack = model("linear") | {"slow": Model(partial(endless), cost=0)}
    run(model("linear"), folds=1)
    for arguments in (["--trial"], [], ["--trial"]):
        monkeypatch.setattr(sys, "argv", arguments)
        run(stack, folds=1, seconds=time.process_time() + 0.2)
        assert ("slow is left out" in capsys.readouterr().out) == bool(arguments)
        assert (submission()["y"] - test["y"]).abs().mean() < 0.2


def test_the_parts_of_a_code_are_learnt_for_codes_that_training_never_had():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"deck": random.integers(0, 3, 300), "room": random.permutation(300)})
    frame["cabin"] = frame["deck"].map(dict(enumerate("ABC"))) + "-" + frame["room"].astype(str)
    test = write_data(frame.eval("y = deck % 2 + room / 300"), {"cabin": "category"})
    run(model("boosting"), folds=1)
    assert (submission()["y"] - test["y"]).abs().mean() < 0.1


def test_members_in_logarithms_are_tethered_only_as_far_as_validation_allows():
    y = np.arange(100.0)
    close = (y + np.resize([1, -1], 100))[:, None]
    stack = NumberStack(np.array([0.6, 0.3, 0.1]), steady=np.array([False, False, True]))
    wild = [np.array([[1e6]]), np.array([[1e6]]), np.array([[50.0]])]
    assert stack.tethered(y, [close, close, close]).apply(wild).item() < 52
    # Here the steady member is the one that errs, on the largest values.
    tethered = stack.tethered(y, [close, close, close.clip(max=90)])
    assert tethered.apply([close, close, close.clip(max=90)]).max() > 97


def test_a_stack_that_weighs_only_models_in_logarithms_is_still_tethered(capsys):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500, 4)), columns=list("abcd"))
    frame["y"] = 1000 * np.exp(frame @ [0.3, 0.2, 0.15, 0.1] + random.normal(0, 0.08, 500))
    frame.loc[499, ["a", "y"]] = 8, 1000  # A huge house at a usual price, unlike any in training.
    test = write_data(frame, dict.fromkeys("abcd", "number"), test_rows=100)
    run(model("lasso"), folds=5)
    alone = (submission()["y"] - test["y"]).abs()
    run(model("boosting") | model("lasso"), folds=5)
    stacked = (submission()["y"] - test["y"]).abs()
    assert "100% lasso" in capsys.readouterr().out
    assert stacked.iloc[-1] < 0.5 * alone.iloc[-1]
    assert stacked[:-1].mean() < 1.05 * alone[:-1].mean()


def test_a_free_text_label_is_looked_up_or_else_copied():
    words = ["1", "2", *(f"word{index}" for index in range(8))] * 5 + ["1", "new"]
    frame = pd.DataFrame({"note": words, "y": [{"1": "one", "2": "two"}.get(word, word) for word in words]})
    write_data(frame, {"note": "text"}, "accuracy", test_rows=2, kind="label")
    run({}, folds=1)
    assert list(submission()["y"]) == ["one", "new"]


def test_the_written_files_learn_from_pictures_and_repeat_exactly_without_eventflow():
    frame = sales(80)
    test = write_data(frame.eval("y = level"), {}, test_rows=20, assets=["{split}/{id}.png"])
    for index, level in enumerate(frame["level"]):
        path = Path("data", "train" if index < 60 else "test", f"{index:04}.png")
        path.parent.mkdir(exist_ok=True)
        Image.new("RGB", (9, 7), (100 * level, 0, 0)).save(path)
    Path("data/train/0003.png").write_text("not a picture")
    now = Situation(
        purpose="act", branch=1, direction="minimize", trials=(), time_left_ms=10**6, cpus=1, seed=3
    )
    Path("solution").mkdir()
    for write in propose(json.loads(Path("data/columns.json").read_text()), now).actions[:-2]:
        assert "eventflow" not in write.content
        Path(write.path).write_text(write.content)
    outputs = []
    for _ in range(2):
        done = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True, check=True)
        outputs.append(Path("submission.csv").read_bytes())
    assert "59 of 60" in done.stdout and outputs[0] == outputs[1]
    assert (submission()["y"] - test["y"]).abs().max() < 0.3
