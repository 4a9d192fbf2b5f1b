import numpy as np
import pandas as pd
import pytest

from eventflow.core.values import TableOptions
from eventflow.tables.forecasts import views
from eventflow.tables.forecasts.problem import read_forecast
from eventflow.tables.forecasts.solution.lags import Panel, lag_tables
from eventflow.tables.forecasts.solution.learners import adjusted, boosting, linear
from eventflow.tables.forecasts.solution.run import run
from eventflow.tables.forecasts.solution.smoothing import smoothing, theta
from eventflow.tables.sources import locate

METHODS = [smoothing, theta, linear, adjusted, boosting]


@pytest.fixture
def view(tmp_path, monkeypatch):
    """Makes the current folder a workspace, with the table's last origin as its data."""
    monkeypatch.chdir(tmp_path)

    def view(table, horizon=6):
        table.to_csv("shops.csv", index=False)
        options = TableOptions(target=("sales",), time_column="month", group="shop", horizon=horizon)
        problem = read_forecast(locate(tmp_path / "shops.csv"), options)
        views.write_next(problem.schema, problem.rows, tmp_path / "data")

    return view


def forecasts(method):
    run([method])
    test = pd.read_csv("data/test.csv", keep_default_na=False)[["id", "shop", "month"]]
    return test.merge(pd.read_csv("submission.csv")).set_index(["shop", "month"]).sales


def test_no_feature_of_a_row_depends_on_a_value_after_its_origin(shops, view):
    tables = []
    for added in (0, 1000):
        is_later = shops.month > "2022-06-01"  # Period 29.
        view(shops.assign(sales=shops.sales + added * is_later, visits=shops.visits + added * is_later), 14)
        panel = Panel()
        tables.append(lag_tables(panel, panel.values("sales"))[0])
    before, after = tables
    differs = (before.fillna(0) != after.fillna(0)).drop(columns="y").any(axis=1)
    assert differs.tolist() == (before.origin > 29).tolist()
    row = before.query("series == 1 and origin == 29 and step == 13").iloc[0]
    sales = shops.sales[shops.shop == "a"].tolist()
    assert row[["y", "y_lag_0", "y_season_12_1"]].tolist() == pytest.approx([sales[42], sales[29], sales[18]])


def test_each_method_beats_the_same_month_last_year_on_growing_sales(shops, view):
    is_last = shops.month > "2023-06-01"
    view(shops[~is_last])
    truth = shops[is_last].set_index(["shop", "month"]).sales
    floor = (shops.sales - shops.sales.shift(12))[is_last].abs().mean()
    for method in METHODS:
        assert (forecasts(method) - truth).abs().mean() < 0.6 * floor, method.__name__


def test_the_regressions_use_a_column_that_is_known_ahead(shops, view):
    offer = np.random.default_rng(1).random(144) < 0.3
    shops = shops.assign(offer=np.where(offer, "yes", "no"), sales=100 + 50 * offer + np.arange(144) % 3)
    is_last = shops.month > "2023-06-01"
    view(shops.drop(columns="visits").assign(sales=shops.sales.mask(is_last)))
    for method in (linear, boosting):
        assert (forecasts(method) - shops.set_index(["shop", "month"]).sales).abs().mean() < 8


def test_short_flat_gappy_negative_and_new_series_get_a_sane_forecast(shops, view):
    series = {
        "one": [np.nan] * 14 + [7],
        "flat": [5] * 15,
        "zero": [0] * 15,
        "gappy": [3, np.nan, np.nan, 4] * 3 + [np.nan] * 3,
        "negative": -100 - np.arange(15) % 3,
    }
    table = pd.DataFrame(series, shops.month[:15]).melt(
        var_name="shop", value_name="sales", ignore_index=False
    )
    view(pd.concat([table.reset_index(), pd.DataFrame({"shop": ["new"], "month": ["2021-04-01"]})]), 3)
    expected = {"one": 7, "flat": 5, "zero": 0, "gappy": 3.5, "negative": -101, "new": -17}
    for method in METHODS:
        assert forecasts(method).groupby("shop").mean().to_dict() == pytest.approx(expected, abs=1.5)
