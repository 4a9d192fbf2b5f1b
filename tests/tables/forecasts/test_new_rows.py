import numpy as np
import pandas as pd
import pytest

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables.forecasts.problem import read_forecast
from eventflow.tables.forecasts.saved import Forecaster
from eventflow.tables.sources import locate

# One series of business days, with decimal commas, and a price for the two days after its last value.
DAYS = pd.bdate_range("2024-01-01", periods=32)
TABLE = pd.DataFrame({"day": DAYS, "sales": [*np.arange(30) + 0.5, None, None], "price": np.arange(32) / 4})


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    """Its one member answers with the sum of all sales, and 1000 times the day's price."""
    folder = tmp_path_factory.mktemp("model")
    TABLE.to_csv(folder / "table.csv", index=False, sep=";", decimal=",")
    options = TableOptions(target=("sales",), time_column="day", horizon=2)
    problem = read_forecast(locate(folder / "table.csv"), options)
    problem.schema.save(folder)
    problem.rows.to_csv(folder / "given.csv", index=False)

    def run(data, form):
        return (
            pd.read_csv(data / "train.csv").sales.sum()
            + 1000 * pd.read_csv(data / "test.csv")[["price"]].to_numpy()
        )

    def forecast(**columns):
        frame = pd.DataFrame(columns)
        request, forecasts = Forecaster(folder).forecast(frame, run, print)
        found = request.frame(forecasts, frame)
        return dict(zip(found.day.astype(str), found.sales, strict=True))

    return forecast


def test_a_known_column_comes_from_the_new_rows_or_else_from_the_run(forecast):
    assert forecast(day=["2024-02-13"]) == {"2024-02-13": 450 + 7750}
    assert forecast(day=["2024-02-13"], price=[1.125]) == {"2024-02-13": 450 + 1125}


def test_values_correct_or_continue_the_history(forecast):
    assert forecast(day=DAYS[:2], sales=[10.5, None]) == {"2024-02-12": 460 + 7500, "2024-02-13": 460 + 7750}
    days = ["2024-02-15", "2024-02-19", "2024-02-16"]
    assert forecast(day=days, sales=[50, None, None], price=[1, 2, 3]) == {days[1]: 2500, days[2]: 3500}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"price": [1]}, "lacks 'day'"),
        ({"day": ["2024-02-10"]}, "none of the periods"),
        ({"day": ["2024-02-09"]}, "forecasts run from 2024-02-12 to 2024-02-13"),
        ({"day": ["2024-02-12"], "sales": [1]}, "'price' must be known ahead.*no row for 2024-02-14"),
        ({"day": ["2024-02-12", "2024-02-14"], "sales": [1, None]}, "lacks 'price'"),
    ],
)
def test_rows_that_cannot_be_answered_are_refused(forecast, columns, message):
    with pytest.raises(EventflowError, match=message):
        forecast(**columns)
