import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import eventflow
from eventflow.tables.forecasts import baseline
from tests.endpoint import Scripted, call, calls
from tests.harness import assert_sound, cli, column, playing, require_sandbox, research

OPTIONS = ["--target", "sales", "--time-column", "month", "--group", "shop", "--horizon", "6", "--cpus", "1"]
# Last year's value, and as much more as the last month has grown. It fails if it finds anything later.
GROWTH = """
import csv, glob, os, sys
random_state = 1
for path in (path for pattern in {secrets} for path in glob.glob(pattern, recursive=True)):
    if os.path.isdir(path) or os.path.getsize(path):  # A hidden file stands there empty.
        sys.exit(f"{{path}} can be seen")
os.mkdir("left-behind")
train, test = (list(csv.DictReader(open(f"data/{{name}}.csv"))) for name in ("train", "test"))
sales = {{(row["shop"], int(row["period"])): float(row["sales"] or "nan") for row in train}}
end = max(period for _, period in sales)
print(train[-1])
with open("submission.csv", "w") as out:
    print("id,sales", file=out)
    for row in test:
        shop, period = row["shop"], int(row["period"])
        print(row["id"], {forecast}, sep=",", file=out)
"""
RULE = "sales[shop, period - 12] + sales[shop, end] - sales[shop, end - 12]"


def by_rule(shops, end):
    """What GROWTH forecasts after this many months."""
    sales = shops.sales.to_numpy().reshape(3, -1)
    return sales[:, end - 12 : end - 6] + sales[:, [end - 1]] - sales[:, [end - 13]]


def read(path):
    return pd.read_csv(path, keep_default_na=False).set_index(["shop", "month"]).sales


def by_shop(forecasts):
    return forecasts.unstack().loc[["a", "b", "NA"]].to_numpy()


def test_a_models_forecaster_sees_no_later_value_and_goes_on_from_new_ones(shops, tmp_path, out):
    require_sandbox("bwrap")
    table = tmp_path / "shops.csv"
    shops[shops.month < "2023-11"].to_csv(table, index=False)
    secrets = [str(table), f"{out}/task/private/*", f"{out}/task/origins/*", f"{out}/**/origin-*/left-behind"]

    def submit(forecast):
        code = GROWTH.format(secrets=secrets, forecast=forecast)
        return calls(
            call("write_file", path="grow.py", content=code),
            call("submit", summary="Growth", command="python -S grow.py"),
        )

    tries = [submit("1 / 0"), submit("1 if end < 25 else train[-1]['sales'] + 'x'"), submit(RULE)]
    with Scripted(playing([call("bash", command="cat data/*"), *tries])) as server:
        status = research(
            table, out, server, *OPTIONS, "--no-baseline", "--max-stages", "1", "--max-calls", "5"
        )
    heard = json.dumps(server.requests)
    assert "ZeroDivisionError" in heard and "no valid forecast at origin 2 of 5" in heard
    assert [str(value) in heard for value in shops.sales] == (shops.month <= "2021-11-01").tolist()
    errors = by_rule(shops, 40) - shops.sales.to_numpy().reshape(3, -1)[:, 40:46]
    assert status["result"]["holdout"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert "seed" not in [caution["kind"] for caution in status["cautions"]]
    delivered = read(out / "result/submission.csv")
    assert list(delivered["a"].index[[0, -1]]) == ["2023-11-01", "2024-04-01"]
    assert by_shop(delivered) == pytest.approx(by_rule(shops, 46))
    assert "identical" in cli("reproduce", out).output.lower()
    assert_sound(out)

    # Newer values move the origin: in the sandbox, from an export, and with no eventflow.
    table.unlink()
    newer = tmp_path / "newer.csv"
    shops[shops.month > "2023-11"][::-1].rename(columns=str.upper).to_csv(newer, index=False, sep=";")
    cli("export", out, "--out", tmp_path / "export.db")
    cli("predict", tmp_path / "export.db", "--data", newer, "--out", tmp_path / "moved.csv")
    assert by_shop(read(tmp_path / "moved.csv")) == pytest.approx(by_rule(shops, 48))
    out = out.rename(tmp_path / "elsewhere")  # With no sandbox, GROWTH would find the answers.
    model = (out / "result/model").rename(tmp_path / "model")
    assert not [path for path in model.rglob("*.py") if "from eventflow" in path.read_text()]
    subprocess.run([sys.executable, model / "predict.py", newer, tmp_path / "alone.csv"], check=True)
    assert (tmp_path / "alone.csv").read_text() == (tmp_path / "moved.csv").read_text()

    # Rows with no value get the stored forecasts, in their order and with their index.
    asked = pd.DataFrame({"shop": ["NA", "a"], "month": pd.to_datetime(["2024-02-29", "2023-11-01"])}, [7, 3])
    found = eventflow.open_run(out).predict(asked)
    assert found.drop(columns="sales").equals(asked)
    assert found.sales.tolist() == [delivered["NA", "2024-02-01"], delivered["a", "2023-11-01"]]
    with pytest.raises(eventflow.EventflowError, match="forecasts run from 2023-11-01 to 2024-04-01"):
        eventflow.open_run(out).predict(asked.assign(month="2024-05-01"))


def test_the_baseline_starts_from_the_naive_forecasts_and_beats_them(shops, folder, out, monkeypatch):
    monkeypatch.setattr(baseline, "IDEAS", baseline.IDEAS[:3])
    is_test = shops.month > "2023-06-01"
    test = shops[is_test].drop(columns="visits").iloc[::-1]
    settings = 'target = "sales"\ntime_column = "month"\ngroup = "shop"\nhorizon = 6\n'
    task = folder({"train.csv": shops[~is_test], "test.csv": test, "table.toml": settings})
    status = json.loads(cli("run", task, "--out", out, "--cpus", "1", "--json").stdout)
    tried = column(out, "SELECT payload ->> '$.summary' FROM events WHERE type = 'evaluated' ORDER BY seq")
    assert [summary.split(":")[0] for summary in tried[:2]] == [
        "The seasonal naive forecast",
        "The naive forecast",
    ]
    misses = (shops.sales - shops.sales.shift(12)) ** 2
    floor = np.sqrt(misses[shops.month.between("2023-01-01", "2023-06-01")].mean())
    assert status["result"]["holdout"] < 0.6 * floor
    assert f"The seasonal naive forecast scores {floor:.0f}"[:-1] in (out / "result/summary.md").read_text()
    assert list(read(out / "result/submission.csv").index) == list(zip(test.shop, test.month, strict=True))
    assert json.loads(cli("grade", out, "--json").stdout)["score"] < 0.6 * np.sqrt(misses[is_test].mean())
    (out.parent / "asked.csv").write_text("shop,month\nb,2023-08-01\n")
    said = cli("predict", out, "--data", out.parent / "asked.csv", "--out", out.parent / "one.csv").output
    assert "Forecasting with" not in said
    assert read(out.parent / "one.csv").item() == read(out / "result/submission.csv")["b", "2023-08-01"]
