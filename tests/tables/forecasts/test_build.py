import io
import json

import numpy as np
import pandas as pd
import pytest

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables.forecasts.answers import evaluate
from eventflow.tables.forecasts.build import build_forecast
from eventflow.tables.forecasts.final import ForecastPackage
from eventflow.tables.forecasts.problem import read_forecast
from eventflow.tables.forecasts.solution import naive
from eventflow.tables.forecasts.windows import load_windows, write_view
from eventflow.tables.sources import locate

OPTIONS = {"target": ("sales",), "time_column": "month", "group": "shop", "horizon": 6}


def saved(tmp_path, table):
    if not isinstance(table, pd.DataFrame | str):
        return table
    (tmp_path / "shops.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
    return tmp_path / "shops.csv"


@pytest.fixture
def read(tmp_path):
    return lambda table, **more: read_forecast(locate(saved(tmp_path, table)), TableOptions(**OPTIONS | more))


@pytest.fixture
def views(tmp_path):
    """Builds a package, and gives the files of each origin's view."""

    def views(table, name="task", **more):
        build_forecast(saved(tmp_path, table), TableOptions(**OPTIONS | more), tmp_path / name)
        origins = tmp_path / name / "origins"
        found = {}
        for number, window in enumerate(load_windows(origins)):
            write_view(origins, number, view := tmp_path / f"{name}-{number}")
            found[window.origin] = {path.name: path.read_text() for path in view.iterdir()}
        return found

    return views


def frame(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""])


def with_future(shops, months=6, **columns):
    coming = pd.date_range("2024-01-01", periods=months, freq="MS").astype(str)
    future = pd.MultiIndex.from_product([["a", "b", "NA"], coming], names=["shop", "month"])
    return pd.concat([shops, future.to_frame(index=False).assign(**columns)], ignore_index=True)


def test_no_later_value_changes_a_byte_of_an_origins_view(shops, views):
    # One shop opens late, one closes, and there are gaps.
    shops = shops.drop([*range(33), 60, 80, *range(136, 144)])
    before = views(shops)
    assert list(before) == ["2021-12-01", "2022-06-01", "2022-12-01", "2023-06-01", "2023-12-01"]
    is_later = shops.month > "2022-06-01"
    after = views(shops.assign(sales=shops.sales + is_later, visits=shops.visits + is_later), "other")
    assert [after[origin] == view for origin, view in before.items()] == [True, True, False, False, False]
    for origin, view in before.items():
        assert frame(view["train.csv"]).month.max() == origin < frame(view["test.csv"]).month.min()
    assert [set(frame(view["test.csv"]).shop) for view in before.values()][1:3] == [
        {"b", "NA"},
        {"a", "b", "NA"},
    ]


def test_the_holdout_never_reaches_the_search_score_of_a_short_table(shops, views, tmp_path):
    found = views(shops, horizon=16)
    answers = pd.read_csv(tmp_path / "task/private/answers.csv").merge(shops, on="sales")
    assert len(found) == 5 and answers.month[answers.part == "search"].max() == "2022-08-01"
    assert set(answers.month[answers.part == "holdout"]) == set(shops.month[shops.month >= "2022-09-01"])


def test_the_floor_is_the_same_month_last_year(shops, views, tmp_path):
    views(shops)
    errors = shops.sales - shops.groupby("shop").sales.shift(12)
    evidence = evaluate(tmp_path / "task", tmp_path / "task/private/seasonal.csv")
    searched = np.sqrt((errors[shops.month.between("2022-01-01", "2023-06-01")] ** 2).mean())
    assert evidence["score"] == pytest.approx(searched)
    assert evidence["holdout"] == pytest.approx(np.sqrt((errors[shops.month > "2023-06-01"] ** 2).mean()))
    assert list(evidence["metrics"]) == ["origin_1", "origin_2", "origin_3"]


@pytest.mark.parametrize("seasonal", [True, False])
def test_the_starting_code_scores_what_the_task_says(shops, views, tmp_path, seasonal):
    found = views(shops.drop([*range(20), 60, 71, 72, *range(134, 144)]))
    rows = np.vstack([naive.forecast(tmp_path / f"task-{n}", seasonal) for n in range(len(found))])
    pd.DataFrame({"id": range(1, len(rows) + 1), "sales": rows[:, 0]}).to_csv(
        tmp_path / "naive.csv", index=False
    )
    score = evaluate(tmp_path / "task", tmp_path / "naive.csv")["score"]
    said = "which scores " if seasonal else "value scores\n"
    assert f"{said}{score:.5g}." in (tmp_path / "task/task.md").read_text()


def test_the_blend_weighs_each_forecast_by_its_own_error_in_the_search(shops, views, tmp_path):
    views(shops)
    answers = pd.read_csv(tmp_path / "task/private/answers.csv").set_index("key").reindex(range(1, 91))
    # Fitted weights would cancel the first two exactly, and the holdout would choose the third.
    misses = [(1, 5), (-1, 5), (1.05, 0), (2, 5)]
    paths = [tmp_path / f"{number}.csv" for number in range(4)]
    for path, (searched, held) in zip(paths, misses, strict=True):
        forecasts = answers.sales.fillna(0) + np.where(answers.part == "search", searched, held)
        forecasts.rename("sales").to_csv(path, index_label="id")
    blend = ForecastPackage(tmp_path / "task").blend(paths)
    shares = np.array([1, 1, 1.05**-16, 0])
    assert blend.weights == pytest.approx(shares / shares.sum())
    assert blend.holdout.score == pytest.approx(5 * (1 - blend.weights[2]))
    true, answer, _ = blend.charts[0].series
    assert true.y == pytest.approx(tuple(shops.groupby("month").sales.sum()[-6:]))
    assert np.subtract(answer.y, true.y) == pytest.approx(3 * blend.holdout.score)


def test_a_column_is_known_ahead_only_if_the_rows_to_forecast_have_it(shops, views):
    shops["offer"] = np.arange(144) % 5
    first, *_, last = views(with_future(shops, offer=9)).values()
    columns = json.loads(first["columns.json"])
    assert [list(columns[role]) for role in ("static", "known", "past")] == [
        ["region"],
        ["offer"],
        ["visits"],
    ]
    test = frame(first["test.csv"])
    assert list(test) == ["id", "shop", "month", "period", "region", "offer"]
    assert len(test.merge(shops, on=["shop", "month", "offer", "region"])) == len(test) == 18
    assert frame(last["test.csv"])[["offer", "region"]].value_counts().to_dict() == {
        (9, "north"): 12,
        (9, "south"): 6,
    }


def test_a_test_files_targets_are_never_read(shops, folder, views, tmp_path):
    test = shops[shops.month > "2023-09-01"].iloc[::-1].drop(columns="visits")
    found = views(folder({"train.csv": shops.drop(test.index), "test.csv": test}))
    assert not any(str(value) in str(found) for value in test.sales)
    rows = pd.read_csv(tmp_path / "task/private/rows.csv", keep_default_na=False)
    assert rows.iloc[:, 1:].to_numpy().tolist() == test[["shop", "month"]].to_numpy().tolist()


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%Y%m", "%b %Y", "%Y-%m-%dT00:00:00+02:00"])
def test_months_are_read_in_any_form_and_order(shops, read, form):
    typed = shops.assign(month=pd.to_datetime(shops.month).dt.strftime(form)).sample(frac=1, random_state=0)
    problem = read(typed)
    named = problem.schema.calendar.names(problem.rows.period.to_numpy())
    assert named.tolist() == shops.month[typed.index].tolist()


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (pd.date_range("2020-06-01", periods=48, freq="7D").strftime("%G-W%V"), "2021-05-03"),
        (pd.period_range("2001Q1", periods=48, freq="Q").astype(str), "2013-01-01"),
        (range(1780, 2020, 5), "2020"),
    ],
)
def test_one_series_of_weeks_quarters_or_numbers(shops, read, times, following):
    problem = read(shops[:48].assign(month=times), group=None)
    assert problem.schema.calendar.name(48) == following


def test_two_columns_name_a_series_and_there_are_two_targets(shops, views):
    both = pd.concat([shops.assign(item="x"), shops.assign(item="y")])
    *_, last = views(both, group="shop,item", target=("sales", "visits")).values()
    assert frame(last["sample_submission.csv"]).shape == (36, 3)
    assert frame(last["test.csv"]).groupby(["shop", "item"]).size().tolist() == [6] * 6


def test_gaps_copies_and_ended_series_are_named(shops, read):
    problem = read(pd.concat([shops.drop([5, *range(70, 96)]), shops[:2]]))
    notices = " ".join(problem.notices)
    assert "1 of 118 periods within the series have no value" in notices
    assert "Such copies are left out (2 in all)" in notices
    assert "no value for 12 months: 'b'" in notices and not problem.cautions
    sparse = read(shops.drop([*range(1, 144, 5), 47, 95]))
    assert [caution.kind for caution in sparse.cautions] == ["gaps", "ragged"]


def changed(shops, **cells):
    shops = shops.astype(object)
    shops.loc[7, list(cells)] = list(cells.values())
    return shops


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t, {"time_column": None}, "needs --time-column.*'month'"),
        (lambda t: t, {"group": None}, "line 50.*same period.*give --group shop;"),
        (lambda t: t, {"group": "visits"}, "No series .* has two rows"),
        (lambda t: t, {"metric": "accuracy"}, "not for amounts"),
        (lambda t: t, {"group": "month"}, "different columns"),
        (lambda t: t, {"time_column": "region"}, "line 2.*needs a date"),
        (lambda t: changed(t, month="2020-07-01"), {}, "line 9.*same period for 'a'.*Sum or average"),
        (lambda t: changed(t, month="2020-07-15"), {}, "line 9.*same period for 'a'"),
        (lambda t: changed(t, month="2202-08-01"), {}, "line 9.*gap of 2,143 months"),
        (lambda t: changed(t, month=""), {}, "line 9.*needs a date"),
        (lambda t: changed(t, shop=""), {}, "line 9.*name of its series"),
        (lambda t: changed(t, sales="many"), {}, "line 9.*no number"),
        (lambda t: changed(t, sales=0), {"metric": "mape"}, "line 9.*divide"),
        (lambda t: t.assign(month=np.tile(np.arange(202401, 202449), 3)), {}, "a year and a week"),
        (
            lambda t: t.assign(month=pd.to_datetime(t.month).map(lambda d: d.toordinal() - 693_594)),
            {},
            "spreadsheet",
        ),
        (lambda t: with_future(t, 2, visits=1), {}, "'visits' must be known ahead.*no row for 2024-03-01"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(shops, read, change, options, message):
    with pytest.raises(EventflowError, match=message):
        read(change(shops), **options)
