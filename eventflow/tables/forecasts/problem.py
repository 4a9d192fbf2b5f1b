"""Reads a user's table as series: their names, their calendar, and what is known ahead."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import Caution, TableOptions
from eventflow.tables import numbers
from eventflow.tables.cleaning import Cleaner
from eventflow.tables.forecasts import views
from eventflow.tables.forecasts.new_rows import Wanted, clean_new_rows, require_known, wanted_rows
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.forecasts.times import (
    SeriesCleaner,
    clean_times,
    periods_of,
    read_calendar,
    without_repeats,
)
from eventflow.tables.labels import Labels, check_amounts, metric_name
from eventflow.tables.metrics import METRICS
from eventflow.tables.missing_codes import coded_features, coded_targets
from eventflow.tables.problem import ID_NAME, ROW_NUMBER_NAME, given_targets, infer_target, unused_name
from eventflow.tables.reading import TextTable, listing, read_table
from eventflow.tables.sources import Source

MANY_GAPS = 0.1


@dataclass(frozen=True)
class ForecastProblem:
    schema: Schema
    rows: pd.DataFrame  # As `views` takes them.
    wanted: Wanted | None  # The rows of a test file.
    notices: list[str]
    cautions: list[Caution]


def read_forecast(source: Source, options: TableOptions) -> ForecastProblem:
    options = source.options(options)
    if source.train is None or source.competition:
        raise EventflowError("--horizon is for a table of your own, and not for a competition. Leave it out.")
    train = read_table(source.train)
    test = read_table(source.test, to_predict=True) if source.test else None
    if test:
        test.adopt_names(train.cells)
    schema, rows = _read_training(train, test, options)
    end = views.last_period(schema, rows)
    wanted = None
    if test:
        # A test file may hold the true values, to grade by. They are never read.
        new = clean_new_rows(schema, rows, test, [name for name in schema.others if name in test.cells])
        wanted = wanted_rows(schema, test, new, end)
        rows = pd.concat([rows[rows[schema.period] <= end], new], ignore_index=True).fillna("")
    if (is_far := rows[schema.period] > end + schema.horizon).any():
        train.notices.append(f"Rows that lie beyond the horizon are not forecast: {is_far.sum():,}.")
        rows = rows[~is_far]
    schema = _with_roles(schema, rows, end)
    if not test:
        require_known(schema, rows, end, train)
    notices = [*train.notices, *(test.notices if test else ()), *_describe(schema, rows, options)]
    return ForecastProblem(schema, rows, wanted, notices, _cautions(schema, rows, notices))


def _read_training(
    train: TextTable, test: TextTable | None, options: TableOptions
) -> tuple[Schema, pd.DataFrame]:
    """In this schema, every other column is still taken to be known only for the past."""
    assert options.horizon
    cleaner = SeriesCleaner(train, options.missing)
    metric = _metric(options)
    time = _time_column(cleaner, options)
    series = _series_columns(train, options)
    targets = given_targets(train, options) or infer_target(train, test, "forecast")
    dropped = [train.require(name, "--drop") for name in options.drop]
    if len({time, *series, *targets}) <= len(series) + len(targets) or {*targets} & {*dropped}:
        raise EventflowError("--target, --time-column, --group and --drop must name different columns.")
    names = [name for name in train.cells if name not in (time, *series, *targets, *dropped)]
    id_column = train.require(options.id, "--id") if options.id else _infer_id(train, names)
    others = {name: cleaner.kind(name) for name in names if name != id_column}
    times, is_date = clean_times(cleaner, time)
    cells = {time: times} | {name: _series_names(cleaner, name) for name in series}
    cells |= {name: _amounts(cleaner, name, metric) for name in targets}
    for name, kind in others.items():
        cells[name] = cleaner.clean(name, kind)
        if kind == "category":
            cells[name] = cleaner.in_one_spelling(name, cells[name])
    rows = without_repeats(train, pd.DataFrame(cells), series, time, by=time)
    codes = views.series_numbers(rows, series)
    if codes.is_unique:
        raise EventflowError(
            f"No series of {train.path.name} has two rows. --group must name the series, such as a shop."
        )
    schema = Schema(
        horizon=options.horizon,
        metric=metric,
        direction=METRICS[metric].direction,
        calendar=read_calendar(train, time, rows[time], codes, is_date),
        series=series,
        time=time,
        targets=targets,
        id=None if id_column in cells else id_column,
        static={},
        known={},
        past=others,
        key=unused_name("id", rows),
        period=unused_name("period", rows),
        habits=cleaner.habits,
        missing=list(options.missing),
        separator=train.separator,
    )
    rows[schema.period] = periods_of(train, time, rows[time], schema.calendar)
    return schema, without_repeats(train, rows, series, time, by=schema.period)


def _metric(options: TableOptions) -> str:
    metric = metric_name(options.metric or "rmse")
    if METRICS[metric].takes != "numbers" or options.positive is not None:
        given = "--positive" if options.positive is not None else f"--metric {metric}"
        raise EventflowError(
            f"{given} is not for amounts, and --horizon forecasts only those. "
            "To predict later classes, give --time-column alone."
        )
    return metric


def _time_column(cleaner: Cleaner, options: TableOptions) -> str:
    if options.time_column:
        return cleaner.table.require(options.time_column, "--time-column")
    dated = [name for name in cleaner.table.cells if cleaner.kind(name) == "date"]
    hint = f", such as {listing(dated, 3)}" if dated else ""
    raise EventflowError(f"--horizon needs --time-column, to name the column of dates{hint}.")


def _series_columns(train: TextTable, options: TableOptions) -> list[str]:
    if not options.group:
        return []
    names = [options.group] if train.find(options.group) else options.group.split(",")
    return list(dict.fromkeys(train.require(name, "--group") for name in names))


def _infer_id(train: TextTable, names: list[str]) -> str | None:
    likely = (name for name in names if re.fullmatch(ID_NAME, name) or re.fullmatch(ROW_NUMBER_NAME, name))
    return next((name for name in likely if train.cells[name].is_unique), None)


def _series_names(cleaner: Cleaner, column: str) -> pd.Series:
    names = cleaner.clean(column, "category", strict=True)
    if (is_empty := names == "").any():
        raise EventflowError(
            f"{cleaner.table.cite(column, is_empty.idxmax())}, and every row needs the name of its series. "
            "Fill it in, or delete the row."
        )
    return cleaner.in_one_spelling(column, names)


def _amounts(cleaner: Cleaner, column: str, metric: str) -> pd.Series:
    values = cleaner.clean(column, "number", strict=True)
    given = values[values != ""]
    if given.nunique() < 2:
        raise EventflowError(f"The target {column!r} has fewer than two values, so nothing can be learned.")
    check_amounts(cleaner.table, Labels(given.to_frame(column), "regression", metric))
    return values


def _with_roles(schema: Schema, rows: pd.DataFrame, end: int) -> Schema:
    """A column is known ahead only if the user has shown that, by giving it for the periods to come."""
    is_ahead = rows[schema.period] > end
    static = {}
    known = {}
    past = {}
    for name, kind in schema.past.items():
        is_filled = rows[name] != ""
        given = rows.loc[is_filled | ~is_ahead, [*schema.series, name]].drop_duplicates()
        if schema.series and not given.duplicated(schema.series).any():
            static[name] = kind
        elif (is_filled & is_ahead).any():
            known[name] = kind
        else:
            past[name] = kind
    return replace(schema, static=static, known=known, past=past)


def _describe(schema: Schema, rows: pd.DataFrame, options: TableOptions) -> list[str]:
    calendar = schema.calendar
    found = views.spans(schema, views.observed(schema, rows))
    first = int(found[views.FIRST].min())
    end = int(found[views.LAST].max())
    season = f"A season is {calendar.count(schema.season)}" if calendar.seasons else "No season is assumed"
    hint = "" if options.metric else " Choose another with --metric."
    notices = [
        f"{len(found):,} series of {calendar.count(end - first + 1)}, from {calendar.name(first)} to "
        f"{calendar.name(end)}. {season}.",
        f"{listing(schema.targets)} is forecast for {calendar.count(schema.horizon)}, up to "
        f"{calendar.name(end + schema.horizon)}. The metric is {schema.metric} "
        f"({METRICS[schema.metric].title}).{hint}",
    ]
    if schema.static:
        notices.append(f"The same throughout each series: {listing(schema.static, 8)}.")
    if schema.known:
        notices.append(
            f"Known ahead, as the rows to forecast have them: {listing(schema.known, 8)}. "
            "Empty any there that you would not know in advance."
        )
    if schema.past:
        notices.append(
            f"Used only up to each origin: {listing(schema.past, 8)}. If one is known ahead, add rows for "
            "the periods to forecast, with that column filled and the target empty."
        )
    return notices


def _cautions(schema: Schema, rows: pd.DataFrame, notices: list[str]) -> list[Caution]:
    """What may be a misreading of the table. Where it touches little of it, it is added to `notices`."""
    seen = views.observed(schema, rows)
    found = views.spans(schema, seen)
    cautions = []
    notices += coded_features(rows, schema.others)
    for name in schema.targets:
        labels = Labels(seen.loc[seen[name] != "", [name]], "regression", schema.metric)
        cautions += [Caution(kind="missing_code", message=message) for message in coded_targets(labels)]
    periods = int((found[views.LAST] - found[views.FIRST] + 1).sum())
    if gaps := periods - len(seen):
        message = (
            f"{gaps:,} of {periods:,} periods within the series have no value. They count as unknown, and "
            "are not scored. If no row means zero, add those rows."
        )
        has_zeros = any((numbers.as_floats(seen[name]) == 0).any() for name in schema.targets)
        if gaps > MANY_GAPS * periods and not has_zeros:
            cautions.append(Caution(kind="gaps", message=message))
        else:
            notices.append(message)
    if schema.series and len(lone := found[found[views.FIRST] == found[views.LAST]]):
        names = listing(map(", ".join, lone[schema.series].to_numpy()), 5)
        notices.append(f"These series have a single value, so check their spelling: {names}.")
    if ragged := views.ragged_ends(schema, rows):
        if np.mean(found[views.LAST] < found[views.LAST].max()) > 0.5:
            cautions.append(Caution(kind="ragged", message=ragged))
        else:
            notices.append(ragged)
    return cautions
