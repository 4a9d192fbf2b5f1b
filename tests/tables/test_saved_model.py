"""A run's saved model predicts with no training, in every way that a user may ask it."""

import json
import re
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import eventflow
from eventflow.core import events as ev
from tests.endpoint import Scripted, call, calls
from tests.harness import cli, events_of, playing, research, state_of
from tests.tasks.packages import write

# Two members with modules of the same name. The bias that is fitted shows how many rows there were.
TRAIN = """import csv, json
train, test = (list(csv.DictReader(open(f"data/{name}.csv"))) for name in ("train", "test"))
from settings import BIAS
json.dump(BIAS + len(train) / 100, open("fitted.json", "w"))
rows = [(row["id"], float(row["price"]) * 10 + BIAS + len(train) / 100) for row in test]
csv.writer(open("submission.csv", "w")).writerows([("id", "revenue"), *rows])
"""
PREDICT = """import json, os
import settings
fitted = json.load(open("fitted.json"))
def predict(rows):
    assert not os.path.exists("data/train.csv") and abs(fitted - settings.BIAS) < 2
    if (rows.note == "crash").any():
        os._exit(3)
    if (rows.note == "peek").any():
        return {{"revenue": [int(os.system("grep -qs r17 {secret}") == 0)] * len(rows)}}
    return {{"revenue": {formula}}}
"""
FORMULA = "rows.price * 10 + fitted"


def solution(bias, formula=FORMULA, secret=""):
    files = {"m.py": TRAIN, "settings.py": f"BIAS = {bias}"}
    if formula:
        files["predict.py"] = PREDICT.format(formula=formula, secret=str(secret))
    writes = (call("write_file", path=path, content=text) for path, text in files.items())
    command = "python -S -B m.py"
    return calls(*writes, call("bash", command=command), call("submit", summary="a line", command=command))


def run_on_sales(home, *acts):
    random = np.random.default_rng(0)
    price = random.uniform(1, 50, 100).round(2)
    sales = pd.DataFrame({"id": [f"r{n}" for n in range(100)], "price": price, "note": ["<b>", "x"] * 50})
    sales["revenue"] = (price * 10 + random.normal(0, 1, 100)).round(2)
    sales.to_csv(home / "sales.csv", index=False, sep=";", decimal=",")
    with Scripted(playing(acts)) as server:
        options = ["--target", "revenue", "--no-baseline", "--max-calls", len(acts)]
        return research(home / "sales.csv", home / "run", server, *options)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("saved")
    run_on_sales(home, *(solution(bias, secret=home / "sales.csv") for bias in (20, -22)))
    write(home, {"new.csv": "Note;PRICE;id\nx;2,5;n1\nnew;4;n0\n"})
    return home


def bias_of(home):
    """That of the blend, once its members are fitted on all 100 rows."""
    (_, first), (_, second) = sorted(
        state_of(home / "run").answer.members, key=lambda pair: pair[0].stage or 9
    )
    return 20 * first - 22 * second + 1


def test_the_command_predicts_from_the_fit_on_all_rows(home, tmp_path):
    said = cli("predict", home / "run", "--data", home / "new.csv", "--out", tmp_path / "p.csv").stderr
    assert "rain" not in said.replace("training row", "") and "'new'" in said
    found = pd.read_csv(tmp_path / "p.csv")
    assert found.id.tolist() == ["n1", "n0"]
    assert found.revenue.tolist() == pytest.approx(np.array([25, 40]) + bias_of(home))


def test_the_model_predicts_elsewhere_without_eventflow_and_lists_what_it_needs(home, tmp_path):
    model = shutil.copytree(home / "run/result/model", tmp_path / "model")
    code = f"""import sys, pandas as pd
sys.modules["eventflow"] = sys.modules["msgspec"] = sys.modules["psutil"] = None
from model.predict import main, predict
print(predict(pd.DataFrame({{"price": [1.5], "note": ["x"]}})).revenue.item())
sys.argv[1:] = [{str(home / "new.csv")!r}, "p.csv"]
main()
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert float(done.stdout or "nan") == pytest.approx(15 + bias_of(home)), done.stderr
    assert pd.read_csv(tmp_path / "p.csv").revenue.tolist() == pytest.approx(
        np.array([25, 40]) + bias_of(home)
    )
    needed = (model / "requirements.txt").read_text()
    assert f"pandas=={pd.__version__}\n" in needed and not re.search("eventflow|lightgbm|flask", needed)
    assert "r17" not in (model / "model.json").read_text()


def test_a_frame_keeps_its_index_and_its_numbers_and_the_code_stays_in_the_sandbox(home):
    run = eventflow.open_run(home / "run")
    # In this table's text, 1.125 would be a thousand and more.
    frame = pd.DataFrame({"price": [1.125, 30], "note": "x", "id": [7, 8]}, index=["b", "a"])
    found = run.predict(frame)
    assert found.index.tolist() == ["b", "a"] and found.id.tolist() == [7, 8]
    assert found.revenue.tolist() == pytest.approx(np.array([11.25, 300]) + bias_of(home))
    assert run.predict(frame.assign(price="2,5")).revenue.tolist() == pytest.approx([25 + bias_of(home)] * 2)
    with pytest.warns(UserWarning, match="'peek'"):
        assert run.predict(frame.assign(note="peek")).revenue.tolist() == [0, 0]
    bad_frames = {"lacks 'price'": frame[["note"]], "no rows": frame[:0], "not a list": [1]}
    bad_frames |= {"not a number": frame.assign(price=np.nan), "has ended": frame.assign(note="crash")}
    for words, bad in bad_frames.items():
        with pytest.raises(eventflow.EventflowError, match=words), warnings.catch_warnings(action="ignore"):
            run.predict(bad)
    pd.testing.assert_frame_equal(run.predict(frame), found)


def test_the_figure_is_that_of_the_delivered_blend_on_the_holdout_alone(home):
    result = eventflow.open_run(home / "run").status()["result"]
    answers = pd.read_csv(home / "run/task/private/answers.csv")
    ids = pd.read_csv(home / "run/task/private/rows.csv")
    delivered = pd.read_csv(result["path"]).merge(ids).merge(answers, on="key", suffixes=("", "_true"))
    errors = delivered.query("part == 'holdout'").eval("revenue - revenue_true")
    assert result["holdout"] == pytest.approx((errors**2).mean() ** 0.5)
    assert result["std_error"] == pytest.approx((errors**2).sem() / 2 / result["holdout"], rel=0.3)
    summary = (home / "run/result/summary.md").read_text()
    assert "the final answer scores" in summary and "A constant answer scores" in summary


def test_the_report_shows_what_matters_and_the_model_survives_a_gc_and_an_export(home, tmp_path):
    run = shutil.copytree(home / "run", tmp_path / "run", symlinks=True)
    cli("gc", run)
    cli("verify", run)
    cli("export", run, "--out", tmp_path / "run.db")
    cli("report", tmp_path / "run.db", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Which columns matter" in page and "Errors against predictions" in page
    price, note = state_of(run).answer.charts[0].series
    assert (price.name, note.y) == ("price", (0,)) and price.y[0] > 50
    shutil.rmtree(run / "result")
    cli("resume", run)
    assert json.loads((run / "result/model/model.json").read_text())["weights"]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (None, "stage-1 has no predict.py"),
        ("1 / 0", "ZeroDivisionError"),
        ("rows.price.sort_values().to_numpy() * 10", "does not repeat its predictions for the test rows"),
        (f"{FORMULA} + 50 * (len(rows) == 1)", "a row that it gets alone"),
    ],
)
def test_a_solution_that_breaks_the_contract_saves_no_model(tmp_path, formula, words):
    run_on_sales(tmp_path, solution(3, formula))
    (saved,) = events_of(tmp_path / "run", ev.Saved)
    assert words in saved.problem and words in (tmp_path / "run/result/summary.md").read_text()
    assert not (tmp_path / "run/result/model").exists()
    if formula is None:
        with pytest.warns(UserWarning) as notices:
            found = eventflow.open_run(tmp_path / "run").predict(pd.DataFrame({"price": [2.0], "note": "x"}))
        assert found.revenue.item() == 24 and "trained again" in str(notices[0].message)
