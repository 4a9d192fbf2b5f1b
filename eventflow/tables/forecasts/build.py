"""Builds a task package for a forecast.

Its `data/` is the view of the first origin, and `origins/` makes those of all. Beside a table's `form.json`,
`answers.csv` and `rows.csv`, its `private/` holds `layout.json`; `given.csv`, the user's clean rows; and
`seasonal.csv`, the seasonal naive forecasts.
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import Caution, TableOptions
from eventflow.tables.forecasts import views
from eventflow.tables.forecasts.describing import write_texts
from eventflow.tables.forecasts.layout import Layout
from eventflow.tables.forecasts.new_rows import whole_window
from eventflow.tables.forecasts.origins import Origins, choose_origins
from eventflow.tables.forecasts.problem import ForecastProblem, read_forecast
from eventflow.tables.forecasts.solution.naive import forecast
from eventflow.tables.forecasts.windows import Window, load_windows, save_windows, write_view
from eventflow.tables.forms import formula_notices, write_delivery_rows
from eventflow.tables.memory import within_memory
from eventflow.tables.scoring import Answers
from eventflow.tables.sources import locate
from eventflow.tables.submission import Array, write_predictions

FEWEST_GROUPS = 12  # For a standard error. With fewer series, each is cut into stretches of time.


def build_forecast(source: Path, options: TableOptions, into: Path) -> tuple[list[str], list[Caution]]:
    """Write the package into an empty folder. Returns the notices and cautions."""
    located = locate(source)
    private = into / "private"
    private.mkdir(parents=True)
    with within_memory(source):
        problem = read_forecast(located, options)
        layout = problem.layout
        history = views.history(layout, problem.rows)
        origins = _scorable_origins(layout, problem.rows)
        tests = _write_windows(problem, history, origins, into / "origins")
        notices = [*problem.notices, _describe(layout, origins)]
        notices += _write_form(problem, tests, private)
        _write_answers(layout, tests, origins, private)
        floors = _write_floors(layout, into / "origins", private)
        problem.rows.to_csv(private / "given.csv", index=False)
    layout.save(private)
    write_view(into / "origins", 0, into / "data")
    write_texts(located, layout, origins, floors, into)
    return notices, problem.cautions


def _scorable_origins(layout: Layout, rows: pd.DataFrame) -> Origins:
    """Those at which some series has both a past and a value to score."""
    periods = views.observed(layout, rows)[layout.period]
    chosen = choose_origins(int(periods.min()), int(periods.max()), layout.horizon, layout.calendar)

    def is_scorable(origin: int, end: int) -> bool:
        test = views.window(layout, rows, views.live_series(layout, rows, origin), origin)
        return bool((_is_answered(layout, test) & (test[layout.period] <= end)).any())

    holdout = [origin for origin in chosen.holdout if is_scorable(origin, origin + layout.horizon)]
    search = [origin for origin in chosen.search if holdout and is_scorable(origin, holdout[0])]
    if not search:
        raise EventflowError(
            f"After {layout.calendar.name(chosen.search[0])}, too few series go on from earlier values to "
            "choose and test a forecast. Check the latest dates, or give a shorter --horizon."
        )
    return Origins(search, holdout)


def _is_answered(layout: Layout, rows: pd.DataFrame) -> pd.Series:
    return (rows[layout.targets] != "").all(axis=1)


def _write_windows(
    problem: ForecastProblem, history: pd.DataFrame, origins: Origins, folder: Path
) -> pd.DataFrame:
    """Returns the test rows of all origins, under the artifact's keys, indexed by part and origin."""
    layout = problem.layout
    rows = problem.rows
    tests = {
        (part, origin): views.window(layout, rows, views.live_series(layout, rows, origin), origin)
        for part, chosen in origins._asdict().items()
        for origin in chosen
    }
    tests["future", views.last_period(layout, rows)] = views.next_window(layout, rows)
    windows = []
    written = 0
    folder.mkdir()
    with (folder / "history.csv").open("wb") as file:
        for number, ((part, origin), test) in enumerate(tests.items()):
            count = int(history[layout.period].searchsorted(origin, side="right"))
            history[written:count].to_csv(file, index=False, header=not written)
            written = count
            views.write_window(layout, test, count, folder / str(number))
            name = layout.calendar.name(origin)
            windows.append(Window(origin=name, part=part, rows=len(test), train_bytes=file.tell()))
    save_windows(windows, folder)
    joined = pd.concat(tests).droplevel(2)
    return joined.assign(**{layout.key: np.arange(1, len(joined) + 1)})


def _write_form(problem: ForecastProblem, tests: pd.DataFrame, private: Path) -> list[str]:
    layout = problem.layout
    future = tests[tests.index.get_level_values(0) == "future"].reset_index(drop=True)
    wanted = problem.wanted or whole_window(layout, future)
    form = layout.form(len(tests), list(wanted.copied))
    form.save(private)
    write_delivery_rows(wanted.keys(layout, future).to_numpy(), wanted.copied, private)
    return formula_notices(form, wanted.copied)


def _write_answers(layout: Layout, tests: pd.DataFrame, origins: Origins, private: Path) -> None:
    parts = tests.index.get_level_values(0)
    # No value of the holdout may reach the search score, though a search window may run into it.
    is_searched = (parts == "search") & (tests[layout.period] <= origins.holdout[0])
    answers = []
    for part, is_in in (("search", is_searched), ("holdout", parts == "holdout")):
        rows = tests[is_in & _is_answered(layout, tests)].reset_index(drop=True)
        marks = pd.DataFrame({"key": rows[layout.key], "part": part, "group": _groups(layout, rows)})
        answers.append(pd.concat([marks, rows[layout.targets]], axis=1))
    pd.concat(answers).to_csv(private / "answers.csv", index=False)


def _groups(layout: Layout, rows: pd.DataFrame) -> Array:
    """The rows whose errors go together."""
    series = rows.groupby(layout.series).ngroup() if layout.series else pd.Series(0, rows.index)
    stretches = math.ceil(FEWEST_GROUPS / series.nunique())
    order = rows[layout.period].rank(method="dense").astype(int) - 1
    return np.asarray(series * stretches + order * stretches // (order.max() + 1))


def _write_floors(layout: Layout, origins: Path, private: Path) -> dict[str, float]:
    """Returns the search scores of the two naive forecasts, by the very code that a workspace starts with."""
    forecasts: dict[str, list[list[float]]] = {"naive": [], "seasonal": []}
    for number in range(len(load_windows(origins))):
        with tempfile.TemporaryDirectory(dir=private) as scratch:
            write_view(origins, number, Path(scratch, "data"))
            for name, rows in forecasts.items():
                rows += forecast(Path(scratch, "data"), seasonal=name == "seasonal")
    answers = Answers(private)
    write_predictions(np.array(forecasts["seasonal"]), answers.form, private / "seasonal.csv")
    kept_back = {name: np.array(rows)[answers.places] for name, rows in forecasts.items()}
    if any(
        math.isnan(answers.score(kept_back["naive"], rows))
        for rows in (answers.is_search, ~answers.is_search)
    ):
        raise EventflowError(
            f"The latest values vary too little for {layout.metric} to be defined. Use --metric rmse."
        )
    return {name: answers.score(rows, answers.is_search) for name, rows in kept_back.items()}


def _describe(layout: Layout, origins: Origins) -> str:
    calendar = layout.calendar
    kept = origins.holdout[-1] + layout.horizon - origins.holdout[0]
    return (
        f"Forecasts from {len(origins.search)} origins, the first at {calendar.name(origins.search[0])}, "
        f"give the search score. The holdout, which chooses nothing, is the last {calendar.count(kept)}."
    )
