"""A run's answer as a forecaster: it adds new rows to the history, and mixes what the members make of that.

A saved model has a copy of this.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from eventflow.tables import submission
from eventflow.tables.delivery import formula_notices
from eventflow.tables.forecasts import views
from eventflow.tables.forecasts.new_rows import Wanted, whole_window, with_new_rows
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.intake import table_of
from eventflow.tables.reading import read_table
from eventflow.tables.submission import Array, Form

# Runs the members on a data view, and mixes their submissions, which have the given form.
RunMembers = Callable[[Path, Form], Array]


@dataclass(frozen=True)
class Request:
    """The rows to deliver. Their forecasts come in the same order."""

    schema: Schema
    wanted: Wanted
    is_given: bool  # Whether they are rows of the user's, and not the whole window.

    @property
    def form(self) -> Form:
        return self.schema.form(len(self.wanted.rows), list(self.wanted.copied))

    def write(self, forecasts: Array, out: Path) -> None:
        rows = [[str(key), *cells] for key, cells in enumerate(self.wanted.copied.to_numpy().tolist(), 1)]
        submission.deliver(forecasts, self.form, rows, out)

    def frame(self, forecasts: Array, given: pd.DataFrame) -> pd.DataFrame:
        """Rows of the given frame keep their index, and their cells keep their type."""
        schema = self.schema
        found = self.wanted.copied.reset_index(drop=True)
        if self.is_given:
            rows = given.iloc[self.wanted.copied.index - 1]
            found = found.set_axis(rows.index).assign(**{name: rows[name] for name in found if name in rows})
        else:
            convert = pd.to_numeric if schema.calendar.unit == "number" else pd.to_datetime
            found[schema.time] = convert(found[schema.time])
            for name in schema.series:
                if name in given and given[name].dtype.kind in "iu" and found[name].str.isdecimal().all():
                    found[name] = pd.to_numeric(found[name])
        return found.assign(**dict(zip(schema.targets, forecasts.T, strict=True)))


class Forecaster:
    """`folder` is a saved model, or the `private/` of a package."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._schema = Schema.load(folder)
        rows = pd.read_csv(folder / "given.csv", dtype=str, na_filter=False)
        self._rows = rows.astype({self._schema.period: "int64"})

    def forecast(
        self, given: Path | pd.DataFrame, run: RunMembers, notify: Callable[[str], None]
    ) -> tuple[Request, Array]:
        schema = self._schema
        if isinstance(given, Path):
            table = read_table(given, to_predict=True)
        else:
            table = table_of(given)
            # A frame's typed numbers have one reading, whatever the habits of the file.
            typed = {table.find(str(name)) or "": "." for name in given.select_dtypes("number")}
            schema = replace(schema, habits=schema.habits | typed)
        rows, wanted = with_new_rows(schema, self._rows, table)
        with tempfile.TemporaryDirectory(prefix="forecast-") as scratch:
            data = Path(scratch, "data").resolve()
            window = views.write_next(schema, rows, data)
            request = Request(schema, wanted or whole_window(schema, window), wanted is not None)
            if isinstance(given, Path):
                table.notices += formula_notices(request.form, request.wanted.copied)
            for notice in table.notices:
                notify(notice)
            forecasts = self._stored(data)
            if forecasts is None:
                forecasts = run(data, schema.form(len(window), []))
        return request, forecasts[request.wanted.keys(schema, window).to_numpy() - 1]

    def _stored(self, data: Path) -> Array | None:
        """The run's own forecasts, if the new rows have told nothing new."""
        path = self._folder / "forecasts.json"
        stored = json.loads(path.read_bytes()) if path.exists() else None
        return np.array(stored["forecasts"]) if stored and stored["view"] == digest(data) else None


def digest(data: Path) -> str:
    return hashlib.sha256((data / "train.csv").read_bytes() + (data / "test.csv").read_bytes()).hexdigest()
