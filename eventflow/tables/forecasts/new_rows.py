"""Reads the rows that follow a forecast's table: newer values, and the rows to forecast."""

from dataclasses import dataclass

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables import spelling
from eventflow.tables.forecasts import views
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.forecasts.times import clean_times, periods_of, without_repeats
from eventflow.tables.matching import NewRowsCleaner, Training
from eventflow.tables.reading import TextTable, listing


@dataclass(frozen=True)
class Wanted:
    """The rows to deliver, in their order."""

    rows: pd.DataFrame  # Their series and period.
    copied: pd.DataFrame  # The cells that stand beside each forecast.

    def keys(self, schema: Schema, window: pd.DataFrame) -> pd.Series:
        return self.rows.merge(window, "left", schema.index)[schema.key]


def whole_window(schema: Schema, window: pd.DataFrame) -> Wanted:
    return Wanted(window[schema.index], window[[*schema.series, schema.time]])


def clean_new_rows(schema: Schema, known: pd.DataFrame, table: TextTable, names: list[str]) -> pd.DataFrame:
    """The series, time, period and these columns, read as those of the `known` rows were."""
    if absent := [name for name in (*schema.series, schema.time) if name not in table.cells]:
        raise EventflowError(
            f"{table.path.name} lacks {listing(absent)}, so it is unclear which series and periods its rows "
            "are for. Add the column."
        )
    training = Training(known, schema.habits, schema.missing, schema.separator, None, "regression")
    cleaner = NewRowsCleaner(table, training)
    times, _ = clean_times(cleaner, schema.time, is_date=schema.calendar.unit != "number")
    cells = {schema.time: times, schema.period: periods_of(table, schema.time, times, schema.calendar)}
    kinds = schema.others | dict.fromkeys(schema.targets, "number") | dict.fromkeys(schema.series, "category")
    for name in (*schema.series, *names):
        cells[name] = cleaner.clean(name, kinds[name], strict=name not in schema.others)
        if kinds[name] == "category":
            cells[name] = spelling.respelled(cells[name], known[name].unique().tolist())
    for name in schema.series:
        if (is_empty := cells[name] == "").any():
            raise EventflowError(f"{table.cite(name, is_empty.idxmax())}. Name the row's series.")
        if len(unknown := cells[name][~cells[name].isin(known[name])].unique()):
            table.notices.append(f"In {name!r} of {table.path.name}, these are new: {listing(unknown, 5)}.")
    return without_repeats(table, pd.DataFrame(cells), schema.series, schema.time, by=schema.period)


def wanted_rows(schema: Schema, table: TextTable, rows: pd.DataFrame, end: int) -> Wanted:
    """Some of the table's clean rows, each owed a forecast. `end` is the last period with a value."""
    calendar = schema.calendar
    if (is_out := ~rows[schema.period].between(end + 1, end + schema.horizon)).any():
        is_late = rows[schema.period][is_out].iloc[0] > end
        remedy = (
            "Add the newer values, or start a run with a longer --horizon" if is_late else "Delete the row"
        )
        raise EventflowError(
            f"{table.cite(schema.time, is_out.idxmax())}, but the values end with {calendar.name(end)}, so "
            f"forecasts run from {calendar.name(end + 1)} to {calendar.name(end + schema.horizon)}. {remedy}."
        )
    copied = [name for name in (schema.id, *schema.series, schema.time) if name in table.cells]
    return Wanted(rows[schema.index], table.cells.loc[rows.index, copied])


def require_known(schema: Schema, rows: pd.DataFrame, end: int, table: TextTable) -> None:
    """The forecasters were chosen with these columns at hand, so they are needed for each period."""
    if not schema.known:
        return
    window = views.next_window(schema, rows)
    is_absent = window[schema.index].merge(rows[schema.index], "left", indicator=True)["_merge"] != "both"
    if empty := sorted(set(window[schema.period]) - set(rows[schema.period])):
        raise EventflowError(
            f"{listing(schema.known, 5)} must be known ahead, but {table.path.name} has no row for "
            f"{schema.calendar.name(empty[0])}. Add rows with an empty target, up to "
            f"{schema.calendar.name(end + schema.horizon)}."
        )
    if is_absent.any():
        table.notices.append(
            f"{is_absent.sum():,} of the {len(window):,} rows to forecast are not in {table.path.name}, so "
            f"they lack {listing(schema.known, 5)}."
        )


def with_new_rows(
    schema: Schema, known: pd.DataFrame, table: TextTable
) -> tuple[pd.DataFrame, Wanted | None]:
    """All rows, and those of the table that ask for a forecast: the ones after the last value."""
    table.adopt_names([*known, *filter(None, [schema.id])])
    given = [name for name in (*schema.targets, *schema.others) if name in table.cells]
    new = clean_new_rows(schema, known, table, given)
    # Where the table lacks a column or a target's value, the run's own cell stays.
    rows = (
        new.replace({name: {"": None} for name in schema.targets})
        .set_index(schema.index)
        .combine_first(known.set_index(schema.index))
        .fillna("")
        .reset_index()
    )
    before = views.last_period(schema, known)
    valued = views.observed(schema, new.reindex(columns=known.columns, fill_value=""))
    end = max([before, *valued[schema.period].nlargest(1)])
    asked = new[new[schema.period] > end] if len(valued) else new
    wanted = wanted_rows(schema, table, asked, end) if len(asked) else None
    if len(valued):
        table.notices.append(
            f"{len(valued):,} rows of {table.path.name} have values, and join the history. It now ends with "
            f"{schema.calendar.name(end)}."
        )
        if skipped := len(set(range(before + 1, end)) - set(valued[schema.period])):
            table.notices.append(f"Since the run's last value, {schema.calendar.count(skipped)} have none.")
        table.notices += filter(None, [views.ragged_ends(schema, rows)])
    if wanted is None:
        require_known(schema, rows, end, table)
        return rows, None
    absent = [name for name in schema.known if name not in table.cells]
    if absent and not _has_all(known, wanted):
        raise EventflowError(
            f"{table.path.name} lacks {listing(absent)}, which the forecast needs ahead. Add the column."
        )
    return rows, wanted


def _has_all(known: pd.DataFrame, wanted: Wanted) -> bool:
    return len(wanted.rows.merge(known[list(wanted.rows)])) == len(wanted.rows)
