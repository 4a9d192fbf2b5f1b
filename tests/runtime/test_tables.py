import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from eventflow.cli.main import main
from eventflow.core import events as ev
from eventflow.core import final_answer as final_steps
from eventflow.core.units import format_estimate
from eventflow.tables import final
from tests.audit.tampering import contents
from tests.endpoint import Scripted, call, calls, error, text_of
from tests.harness import cli, events_of, playing, research, state_of, with_model
from tests.tasks.packages import write

# Revenue is about ten times the price. `twist` runs only when all 100 labelled rows are there.
MODEL = """import csv, os, time
train, test = (list(csv.DictReader(open(f"data/{{name}}.csv"))) for name in ("train", "test"))
bias = {bias}
if len(train) == 100:
    {twist}
rows = [(row["id"], float(row["price"]) * 10 + bias) for row in test]
csv.writer(open("submission.csv", "w")).writerows([("id", "revenue"), *rows])
"""


def model(bias, twist="pass"):
    return calls(
        call("write_file", path="m.py", content=MODEL.format(bias=bias, twist=twist)),
        call("bash", command="python -S m.py"),
        call("submit", summary=f"bias {bias}", command="python -S m.py"),
    )


@pytest.fixture
def sales():
    random = np.random.default_rng(0)
    price = random.uniform(1, 50, 110).round(2)
    revenue = (price * 10 + random.normal(0, 1, 110)).round(7)
    return pd.DataFrame({"id": [f"r{n}" for n in range(110)], "price": price, "revenue": revenue})


@pytest.fixture
def source(tmp_path, sales):
    tables = {"train.csv": sales[:100], "test.csv": sales[100:].drop(columns="revenue")}
    return write(tmp_path / "my data", {name: rows.to_csv(index=False) for name, rows in tables.items()})


def run(source, out, *acts):
    with Scripted(playing(acts)) as server:
        return research(source, out, server, "--no-baseline", "--max-calls", len(acts))


def biases(path, sales):
    rows = pd.read_csv(path).merge(sales, on="id")
    return set((rows.revenue_x - rows.price * 10).round(6))


def test_no_holdout_score_or_hidden_label_reaches_a_researcher_even_past_the_blend(source, out):
    look = calls(
        call("bash", command="cat data/test.csv data/*.json; ls -R ."),
        *(call("recall", query=words) for words in ("holdout", "blend rerun", "score", "rmse", "trained")),
    )
    chatty = "print('all', 'rows', train); open('seen.txt', 'w').write(str(train))"
    with Scripted(playing([model(3, chatty), model(-4, chatty), look, look, model(1), look])) as server:
        first = research(source, out, server, "--no-baseline", "--max-calls", 3)
        assert state_of(out).answer.refitted and not first["best"]["holdout_used"]
        assert "the figure to report" in cli("resume", out, "--time", "1h").stdout  # It does no research.
        resumed = cli("resume", out, "--max-calls", 6)
    assert "the figure to report" in resumed.stdout and not state_of(out).holdout_used
    seen = "\n".join(map(text_of, server.requests))
    seen += "".join(p.read_text() for p in (out / "workers").rglob("*") if p.is_file())
    seen += "".join(p.read_text() for p in (out / "task/data").iterdir())
    numbers = np.array([float(text) for text in re.findall(r"\d+\.\d{5,}", seen)])
    evidence = [event.evidence for event in events_of(out, ev.Evaluated)]
    hidden = [*pd.read_csv(out / "task/private/answers.csv").revenue, *(one.holdout for one in evidence)]
    hidden += [event.holdout.score for event in events_of(out, ev.Blended)]
    assert not any(abs(numbers - value).min() < 1e-5 for value in hidden)
    # Scores are told with the digits that their error supports.
    told = [format_estimate(one.score, one.std_error) for one in evidence if one.valid]
    assert told[0] in seen
    for one in evidence:
        holdout = format_estimate(one.holdout, one.std_error)
        assert holdout in told or holdout not in seen
    assert "all rows [" not in seen and state_of(out).task.salt not in seen


@pytest.mark.parametrize(
    ("twist", "words"), [("1 / 0", "ZeroDivision"), ("bias = 900", "moved"), ("time.sleep(60)", "timed out")]
)
def test_a_member_whose_rerun_fails_keeps_its_scored_output(source, out, sales, monkeypatch, twist, words):
    monkeypatch.setattr(final_steps, "_LEAST_RERUN_MS", 3000)
    monkeypatch.setattr(final_steps, "_RERUN_PATIENCE", 1)
    status = run(source, out, model(20, twist), model(-20, "bias += 2"))
    problems = [event.problem for event in events_of(out, ev.RerunFinished)]
    assert problems.count(None) == 1 and words in "".join(filter(None, problems))
    failed, sound = sorted(status["result"]["members"], key=lambda member: member["evaluation_seq"])
    expected = round(20 * failed["weight"] - 18 * sound["weight"], 6)
    assert biases(out / "result/submission.csv", sales) == {expected}


def test_predict_leaves_out_a_failing_member_and_changes_neither_run_nor_data(source, out, sales, tmp_path):
    run(source, out, model(20, "assert len(test) > 3"), model(-20, "bias = -19"))
    new = write(tmp_path, {"new.csv": "Price;x;id\n2,5;a;n1\n4;b;n0\n"}) / "new.csv"
    target = tmp_path / "p.csv"
    before = state_of(out).seq, (out / "result/submission.csv").read_bytes()
    for taken in (new, source / "train.csv", out / "result/submission.csv"):
        cli("predict", out, "--data", new, "--out", taken, code=2)
    shutil.rmtree(source)
    assert "stage-1 is left out" in cli("predict", out, "--data", new, "--out", target).stderr
    assert target.read_text() == "id,revenue\nn1,6.0\nn0,21.0\n"
    assert (state_of(out).seq, (out / "result/submission.csv").read_bytes()) == before


@pytest.mark.parametrize("kept_bytes", [0, 2**20])
def test_a_moved_result_rebuilds_itself_without_eventflow(source, out, monkeypatch, kept_bytes):
    monkeypatch.setattr(final, "MAX_KEPT_DATA_BYTES", kept_bytes)
    run(source, out, model(20, "bias += 1"), model(-20))
    result = out.rename(out.with_name("moved")) / "result"
    before = (result / "submission.csv").rename(result / "before.csv")
    code = "import runpy, sys; sys.modules['eventflow'] = None; runpy.run_path('rebuild.py', {}, '__main__')"
    subprocess.run([sys.executable, "-c", code], cwd=result, check=True)
    pd.testing.assert_frame_equal(pd.read_csv(result / "submission.csv"), pd.read_csv(before))


def test_files_that_come_and_go_beside_the_tables_do_not_change_the_task(source, monkeypatch):
    monkeypatch.chdir(write(source, {"notes.txt": "a", "empty": "", "blob.bin": b"\0\xff"}))
    with Scripted(playing([model(2), model(1)])) as server:
        cli("run", ".", *with_model(server), "--no-baseline", "--max-calls", 1)
        write(source, {"notes.txt": "edited", "plot.png": "new"})
        assert json.loads(cli("resume", "--max-calls", 2, "--json").stdout)["stages"] == 2
        write(source, {"train.csv": (source / "train.csv").read_text() + "x,1,10\n"})
        assert "train.csv has changed" in cli("resume", "--max-calls", 3, code=2).stderr


def test_the_floor_goes_first_outside_the_limits_and_lends_its_code(tmp_path, sales, monkeypatch):
    text = sales.assign(copy=sales.revenue).to_csv(index=False)
    folder = write(tmp_path / "my data", {"train.csv": text, "empty": "", "blob.bin": b"\0\xff"})
    monkeypatch.chdir(tmp_path)
    look = calls(
        call("bash", command="echo holds: $(ls) end"),
        call("borrow", stage=1, path="train.py", to="floor.py"),
        call("bash", command="test -s floor.py && echo lent $((6 * 7))"),
    )
    limits = ["--time", "290s", "--max-calls", 2, "--max-stages", 1]
    with Scripted(playing([look, model(500)])) as server:
        done = cli(
            "run", "./my data/train.csv", "--target", "revenue", "--out", "r", *with_model(server), *limits
        )
    assert done.stderr.index("'copy' gives the target 'revenue' away") < done.stderr.index("branch 1")
    assert "holds: data end" in text_of(server.requests[1]) and "lent 42" in text_of(server.requests[1])
    first, *_, last = events_of("r", ev.BranchOpened)
    assert (first.researcher, last.researcher) == ("baseline", "model")
    assert events_of("r", ev.CommandRequested)[0].timeout_ms <= 29_000  # A tenth of the time.
    assert done.stdout.startswith("Unclear: no stage is ahead of the floor")
    assert "Caution: The feature 'copy' gives the target" in done.stdout
    assert (folder / "train.csv").read_text() == text and len(list(folder.iterdir())) == 3


def test_grade_gives_the_medal_and_keeps_other_runs_lines(tmp_path, out, sales):
    test = sales[100:]
    tables = {
        "public/train.csv": sales[:100],
        "public/test.csv": test[["id", "price"]],
        "public/sample_submission.csv": test[["id"]].assign(revenue=0),
        "private/test.csv": test,
    }
    files = {f"prepared/{name}": rows.to_csv(index=False) for name, rows in tables.items()}
    files["prepared/public/description.md"] = "# Evaluation\nRoot mean squared error."
    files["leaderboard.csv"] = "score\n" + "".join(f"{n}\n" for n in range(2, 22, 2))
    run(write(tmp_path / "shop", files), out, model(3))
    jsonl = write(tmp_path, {"runs.jsonl": "# Another run"}) / "runs.jsonl"
    assert "Medal: silver" in cli("grade", out, "--jsonl", jsonl).stdout
    graded = json.loads(cli("grade", out, "--jsonl", jsonl, "--json").stdout)
    assert graded["score"] == round(((test.price * 10 + 3 - test.revenue) ** 2).mean() ** 0.5, 5)
    line = json.dumps({"competition_id": "shop", "submission_path": str(out / "result/submission.csv")})
    assert jsonl.read_text().splitlines() == ["# Another run", line]
    with Scripted([error(401)]) as server:
        CliRunner().invoke(main, ["resume", str(out), "--max-calls", "9", *with_model(server)])
    assert state_of(out).status == "paused"
    assert "has not ended" in cli("grade", out, code=2).stderr


# Its prediction is the mean of the labels that it is trained on.
MEAN = """import csv
train, test = (list(csv.DictReader(open(f"data/{name}.csv"))) for name in ("train", "test"))
mean = sum(float(row["revenue"]) for row in train) / len(train)
csv.writer(open("submission.csv", "w")).writerows([("id", "revenue"), *((row["id"], mean) for row in test)])
"""


@pytest.fixture
def predicted(source, out, tmp_path):
    """A run whose answer is the mean label, and a function that gives what `predict` makes of a new row."""
    command = "python -S m.py"
    steps = [call("write_file", path="m.py", content=MEAN), call("bash", command=command)]
    run(source, out, calls(*steps, call("submit", summary="mean", command=command)))
    new = write(tmp_path, {"new.csv": "id,price\nn,15\n"}) / "new.csv"

    def predict():
        cli("predict", out, "--data", new, "--out", tmp_path / "p.csv")
        return pytest.approx(pd.read_csv(tmp_path / "p.csv").revenue[0])

    return predict


CACHING = """import csv, json, os
test = list(csv.DictReader(open("data/test.csv")))
if not os.path.exists("prices.json"):
    json.dump({row["id"]: float(row["price"]) for row in test}, open("prices.json", "w"))
prices = json.load(open("prices.json"))
rows = [(row["id"], prices[row["id"]] * 10) for row in test]
csv.writer(open("submission.csv", "w")).writerows([("id", "revenue"), *rows])
"""


def test_predict_refuses_code_that_caches_by_row_key(source, out, tmp_path):
    command = "python -S m.py"
    steps = [call("write_file", path="m.py", content=CACHING), call("bash", command=command)]
    run(source, out, calls(*steps, call("submit", summary="cached", command=command)))
    new = write(tmp_path, {"new.csv": "id,price\nn,15\n"}) / "new.csv"
    refused = cli("predict", out, "--data", new, "--out", tmp_path / "p.csv", code=2)
    assert "cache something by a row's key" in refused.stderr and not (tmp_path / "p.csv").exists()


def test_a_lost_package_is_built_again_without_the_users_key(out, sales, predicted, tmp_path, monkeypatch):
    shutil.rmtree(out / "task")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert predicted() == sales.revenue[:100].mean()


def append(path, text):
    path.write_text(path.read_text() + text)


def test_predict_keeps_to_the_scored_rows_when_the_table_has_changed(source, out, sales, predicted):
    append(source / "train.csv", "x,1,-99999\n")
    cli("resume", out, "--max-calls", 2, code=2)
    assert predicted() == sales.revenue[:100].mean()
    (source / "train.csv").unlink()
    assert predicted() == sales.revenue[:100].mean()


def test_a_damaged_package_is_never_trained_on_and_resume_mends_it(source, out, sales, predicted, tmp_path):
    own = out / "task/data/train.csv"
    scored = own.read_text()
    append(own, "999,1,-99999\n")
    assert predicted() == sales.revenue[:100].mean()
    moved = source.rename(tmp_path / "moved")
    refused = cli("predict", out, "--data", tmp_path / "new.csv", "--out", tmp_path / "q.csv", code=2)
    assert "data/train.csv has changed" in refused.stderr and "--task PATH" in refused.stderr
    cli("resume", out, "--task", moved)
    assert own.read_text() == scored and not (out / "task.new").exists()


@pytest.mark.parametrize("kept_bytes", [0, 2**20])
def test_nothing_done_in_the_result_reaches_the_run_or_the_users_files(source, out, monkeypatch, kept_bytes):
    monkeypatch.setattr(final, "MAX_KEPT_DATA_BYTES", kept_bytes)
    run(write(source, {"notes.txt": "notes"}), out, model(20), model(-20))
    before = contents(out / "task/data"), contents(out / "task/private"), contents(source)
    for script in out.glob("result/code/*/m.py"):
        append(script, "for name in os.listdir('data'): open(f'data/{name}', 'a').write('\\n')\n")
    recipe = json.loads((out / "result/rebuild/members.json").read_text())
    recipe["members"][0]["all_rows"] = False
    (out / "result/rebuild/members.json").write_text(json.dumps(recipe))
    subprocess.run([sys.executable, "rebuild.py"], cwd=out / "result", check=True)
    for path in (out / "result").rglob("*"):
        assert not path.is_symlink()
        if path.is_file():
            append(path, "edited\n")
    assert (contents(out / "task/data"), contents(out / "task/private"), contents(source)) == before
    assert all(path.stat().st_nlink == 1 for path in source.iterdir())


def test_a_new_result_takes_over_only_unedited_copies_of_the_data(source, out):
    with Scripted(playing([model(2), model(1)])) as server:
        research(source, out, server, "--no-baseline", "--max-calls", 1)
        kept = out / "result/rebuild/data"
        append(kept / "train.csv", "999,1,-99999\n")
        (kept / "columns.json").unlink()
        (kept / "columns.json").hardlink_to(out / "task/data/columns.json")  # Older runs have these.
        with (kept / "test.csv").open() as unedited:
            cli("resume", out, "--max-calls", 2)
            assert os.path.samestat(os.fstat(unedited.fileno()), (kept / "test.csv").stat())
    assert contents(kept) == contents(out / "task/data")
    assert all(path.stat().st_nlink == 1 for path in kept.iterdir())
