"""Builds a task package for a forecast.

Its `data/` is the view of the first origin, and `origins/` makes those of all. Beside a table's `form.json`,
`answers.csv` and `rows.csv`, its `private/` holds `schema.json`; `given.csv`, the user's clean rows; and
`seasonal.csv`, the seasonal naive forecasts.
"""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables import numbers
from eventflow.tables.built import Built
from eventflow.tables.delivery import formula_notices
from eventflow.tables.forecasts import views
from eventflow.tables.forecasts.describing import write_texts
from eventflow.tables.forecasts.new_rows import whole_window
from eventflow.tables.forecasts.origins import Origins, choose_origins
from eventflow.tables.forecasts.problem import ForecastProblem, read_forecast
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.forecasts.windows import Window, save_windows, write_view
from eventflow.tables.forms import write_delivery_rows
from eventflow.tables.memory import within_memory
from eventflow.tables.scoring import Answers
from eventflow.tables.sources import locate
from eventflow.tables.submission import Array, write_predictions

FEWEST_GROUPS = 12  # For a standard error. With fewer series, each is cut into stretches of time.


def build_forecast(source: Path, options: TableOptions, into: Path) -> Built:
    """Write the package into an empty folder."""
    located = locate(source)
    private = into / "private"
    private.mkdir(parents=True)
    with within_memory(source):
        problem = read_forecast(located, options)
        schema = problem.schema
        history = views.history(schema, problem.rows)
        origins = _scorable_origins(schema, problem.rows)
        tests = _write_windows(problem, history, origins, into / "origins")
        notices = [*problem.notices, _describe(schema, origins)]
        notices += _write_form(problem, tests, private)
        _write_answers(schema, tests, origins, private)
        floors = _write_floors(schema, history, tests, private)
        problem.rows.to_csv(private / "given.csv", index=False)
    schema.save(private)
    write_view(into / "origins", 0, into / "data")
    write_texts(located, schema, origins, floors, into)
    return Built(notices=tuple(notices), cautions=tuple(problem.cautions))


def _scorable_origins(schema: Schema, rows: pd.DataFrame) -> Origins:
    """Those at which some series has both a past and a value to score."""
    periods = views.observed(schema, rows)[schema.period]
    chosen = choose_origins(int(periods.min()), int(periods.max()), schema.horizon, schema.calendar)

    def is_scorable(origin: int, end: int) -> bool:
        test = views.window(schema, rows, views.live_series(schema, rows, origin), origin)
        return bool((_is_answered(schema, test) & (test[schema.period] <= end)).any())

    holdout = [origin for origin in chosen.holdout if is_scorable(origin, origin + schema.horizon)]
    search = [origin for origin in chosen.search if holdout and is_scorable(origin, holdout[0])]
    if not search:
        raise EventflowError(
            f"After {schema.calendar.name(chosen.search[0])}, too few series go on from earlier values to "
            "choose and test a forecast. Check the latest dates, or give a shorter --horizon."
        )
    return Origins(search, holdout)


def _is_answered(schema: Schema, rows: pd.DataFrame) -> pd.Series:
    return (rows[schema.targets] != "").all(axis=1)


def _write_windows(
    problem: ForecastProblem, history: pd.DataFrame, origins: Origins, folder: Path
) -> pd.DataFrame:
    """Returns the test rows of all origins, under the artifact's keys, indexed by part and origin."""
    schema = problem.schema
    rows = problem.rows
    tests = {
        (part, origin): views.window(schema, rows, views.live_series(schema, rows, origin), origin)
        for part, chosen in origins._asdict().items()
        for origin in chosen
    }
    tests["future", views.last_period(schema, rows)] = views.next_window(schema, rows)
    windows = []
    written = 0
    folder.mkdir()
    with (folder / "history.csv").open("wb") as file:
        for number, ((part, origin), test) in enumerate(tests.items()):
            count = int(history[schema.period].searchsorted(origin, side="right"))
            history[written:count].to_csv(file, index=False, header=not written)
            written = count
            views.write_window(schema, test, count, folder / str(number))
            name = schema.calendar.name(origin)
            windows.append(Window(origin=name, part=part, rows=len(test), train_bytes=file.tell()))
    save_windows(windows, folder)
    joined = pd.concat(tests).droplevel(2)
    return joined.assign(**{schema.key: np.arange(1, len(joined) + 1)})


def _write_form(problem: ForecastProblem, tests: pd.DataFrame, private: Path) -> list[str]:
    schema = problem.schema
    future = tests[tests.index.get_level_values(0) == "future"].reset_index(drop=True)
    wanted = problem.wanted or whole_window(schema, future)
    form = schema.form(len(tests), list(wanted.copied))
    form.save(private)
    write_delivery_rows(wanted.keys(schema, future).to_numpy(), wanted.copied, private)
    return formula_notices(form, wanted.copied)


def _write_answers(schema: Schema, tests: pd.DataFrame, origins: Origins, private: Path) -> None:
    parts = tests.index.get_level_values(0)
    # No value of the holdout may reach the search score, though a search window may run into it.
    is_searched = (parts == "search") & (tests[schema.period] <= origins.holdout[0])
    answers = []
    for part, is_in in (("search", is_searched), ("holdout", parts == "holdout")):
        rows = tests[is_in & _is_answered(schema, tests)].reset_index(drop=True)
        marks = pd.DataFrame({"key": rows[schema.key], "part": part, "group": _groups(schema, rows)})
        answers.append(pd.concat([marks, rows[schema.targets]], axis=1))
    pd.concat(answers).to_csv(private / "answers.csv", index=False)


def _groups(schema: Schema, rows: pd.DataFrame) -> Array:
    """The rows whose errors go together."""
    series = views.series_numbers(rows, schema.series)
    stretches = math.ceil(FEWEST_GROUPS / series.nunique())
    order = rows[schema.period].rank(method="dense").astype(int) - 1
    return np.asarray(series * stretches + order * stretches // (order.max() + 1))


def _write_floors(
    schema: Schema, history: pd.DataFrame, tests: pd.DataFrame, private: Path
) -> dict[str, float]:
    """Returns the search scores of the two naive forecasts."""
    answers = Answers(private)
    floors = {}
    for name, season in (("naive", 1), ("seasonal", schema.season)):
        forecasts = np.column_stack([_naive(schema, history, tests, one, season) for one in schema.targets])
        floors[name] = answers.score(forecasts[answers.places], answers.is_search)
    if math.isnan(floors["naive"] + answers.score(forecasts[answers.places], ~answers.is_search)):
        raise EventflowError(
            f"The latest values vary too little for {schema.metric} to be defined. Use --metric rmse."
        )
    write_predictions(forecasts, answers.form, private / "seasonal.csv")
    return floors


def _naive(schema: Schema, history: pd.DataFrame, tests: pd.DataFrame, target: str, season: int) -> Array:
    """What solution/naive.py forecasts, in far less time."""
    rows = pd.concat([history, tests], ignore_index=True)
    series = views.series_numbers(rows, schema.series).to_numpy()
    places = series * season + rows[schema.period].to_numpy() % season
    values = numbers.as_floats(history[target])
    forecasts = []
    for origin, test in tests.groupby(level=1):
        known = values[history[schema.period] <= origin]
        asked = len(history) + test[schema.key].to_numpy() - 1
        alike, last = (known.groupby(by[known.index]).last().reindex(by[asked]) for by in (places, series))
        found = pd.Series(np.where(alike.isna(), last, alike))
        forecasts.append(found.fillna(found.mean()).fillna(0))
    return np.concatenate(forecasts)


def _describe(schema: Schema, origins: Origins) -> str:
    calendar = schema.calendar
    kept = origins.holdout[-1] + schema.horizon - origins.holdout[0]
    return (
        f"Forecasts from {len(origins.search)} origins, the first at {calendar.name(origins.search[0])}, "
        f"give the search score. The holdout, which chooses nothing, is the last {calendar.count(kept)}."
    )
