"""Reads a file or a frame of new rows as the training rows were read. A saved model has a copy of this."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables import assets, numbers, submission
from eventflow.tables.dates import with_even_times
from eventflow.tables.delivery import formula_notices, own_form
from eventflow.tables.matching import Training, check_range, clean_like
from eventflow.tables.reading import TextTable, listing, read_table
from eventflow.tables.submission import Array, Form, InvalidSubmission

FRAME = Path("the frame")  # Its name in messages. Its rows' files are looked for in the current folder.
CHUNK_CELLS = 1_000_000


@dataclass(frozen=True)
class NewRows:
    form: Form
    cells: pd.DataFrame  # Clean text, as in data/test.csv, with keys from 1.
    ids: pd.DataFrame
    files: dict[str, dict[int, Path]]  # The rows' own, by pattern and key.
    notices: list[str]

    def copy_files(self, into: Path) -> None:
        for pattern, files in self.files.items():
            assets.copy_assets(files, pattern, self.form.id, "test", into)

    def as_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(self.cells)
        writer.writerows(self.cells.to_numpy(object))
        return text.getvalue()

    def fault(self, artifact: Path) -> str | None:
        try:
            submission.read_predictions(artifact, self.form)
        except InvalidSubmission as error:
            return f"its output is invalid: {error}"
        return None

    def write(self, predictions: Array, out: Path) -> None:
        submission.deliver(predictions, self.form, self._keyed_ids(), out)

    def frame(self, predictions: Array, given: pd.DataFrame) -> pd.DataFrame:
        """With the index and the ids of the frame that was given, and classes of the type that they had."""
        columns = submission.delivered_columns(predictions, self.form, self._keyed_ids())
        found = {}
        for (name, target, index), values in zip(self.form.delivered, columns, strict=True):
            if target is None and name in given:
                found[name] = given[name].array
            elif index is None and target in self.form.classes:
                typed = _typed(self.form.classes[target])
                found[name] = [typed[str(label)] for label in values]
            else:
                found[name] = values
        return pd.DataFrame(found, index=given.index)

    def _keyed_ids(self) -> list[list[str]]:
        return [[str(key), *ids] for key, ids in enumerate(self.ids.to_numpy().tolist(), 1)]


class Intake:
    """`notes` hold all that reading needs of a package, in a form that can be saved as JSON."""

    def __init__(self, notes: dict[str, Any]) -> None:
        self.notes = notes
        self.form = Form(**notes["form"])
        self._inputs = inputs = notes["inputs"]
        self._columns = notes["columns"]
        self._known = {name: set(cells) | {""} for name, cells in notes["known"].items()}
        self._training = Training(
            {name: pd.Series(cells, dtype=str) for name, cells in notes["known"].items()},
            inputs["habits"],
            inputs.get("missing", ()),
            inputs.get("separator"),
            self._columns["group"],
            self.form.kind,
        )

    @classmethod
    def of_package(cls, folder: Path) -> "Intake":
        paths = {"form": "private/form.json", "inputs": "private/inputs.json", "columns": "data/columns.json"}
        notes = {name: json.loads((folder / path).read_bytes()) for name, path in paths.items()}
        labelled = [folder / "data/train.csv", folder / "private/kept_back.csv"]
        return cls(notes | {"known": _telling_cells(labelled, notes["columns"]["features"])})

    def read(self, rows: Path | pd.DataFrame) -> NewRows:
        features = self._columns["features"]
        id_column = self._inputs["id"]
        table = read_table(rows, to_predict=True) if isinstance(rows, Path) else table_of(rows)
        needed = list(dict.fromkeys([*features, *self._inputs["assets"].values()]))
        table.adopt_names([*needed, id_column] if id_column else needed)
        if absent := [name for name in needed if name not in table.cells]:
            raise EventflowError(
                f"{table.path} lacks {listing(absent)}, which the model was trained on. "
                "Add these columns; their cells may be empty."
            )
        clean = {} if isinstance(rows, Path) else self._already_clean(rows, table)
        rest = {name: kind for name, kind in features.items() if name not in clean}
        if rest or self.form.assets:
            table.cells = table.cells.astype(str)
            cleaned = with_even_times(clean_like(self._training, table, rest), rest)
            clean |= {name: cells.tolist() for name, cells in cleaned.items()}
        count = len(table.cells)
        blank = [""] * count  # A group or a time that only labelled rows have.
        cells = {self.form.id: list(map(str, range(1, count + 1)))}
        cells |= {name: clean[name] for name in features}
        cells |= {
            name: blank for key in ("group", "time") if (name := self._columns[key]) and name not in cells
        }
        files = self._files(table)
        index = table.cells.index
        if id_column not in table.cells and (gaps := index[-1] - index[0] + 1 - count):
            table.notices.append(f"Empty rows of {table.path.name} get no row in the output ({gaps} in all).")
        ids = table.cells[[id_column] if id_column in table.cells else []]
        delivered = own_form(next(iter(ids), None), self._columns["targets"], self.form.classes)
        form = replace(self.form, test_rows=count, delivered=delivered, escapes_formulas=True)
        notices = table.notices + (formula_notices(form, ids) if isinstance(rows, Path) else [])
        return NewRows(form, pd.DataFrame(cells, dtype=object), ids, files, notices)

    def _already_clean(self, frame: pd.DataFrame, table: TextTable) -> dict[str, list[str]]:
        """A frame's typed numbers have one reading, whatever the habits of the file. So has a known level."""
        clean = {}
        spelled = {table.find(str(name)): name for name in frame}
        codes = pd.Series(self._training.missing, dtype=str)
        if len(codes):
            codes = numbers.as_floats(numbers.read_either_mark(codes))
        for name, kind in self._columns["features"].items():
            if kind == "category" and self._known[name].issuperset(cells := table.cells[name].tolist()):
                clean[name] = cells
            elif kind == "number" and name in spelled and (given := frame[spelled[name]]).dtype.kind in "iuf":
                values = given.to_numpy(float, na_value=np.nan)
                present = np.isfinite(values) & ~np.isin(values, codes.tolist())
                clean[name] = np.where(present, table.cells[name].to_numpy(object), "").tolist()
                seen = [float(cell) for cell in self._known[name] if cell]
                if seen and not all(min(seen) <= value <= max(seen) for value in values[present][:100]):
                    typed = pd.Series(clean[name], table.cells.index, dtype=str)
                    table.cells = table.cells.astype(str)
                    check_range(self._training.cells[name], table, name, typed)
        return clean

    def _files(self, table: TextTable) -> dict[str, dict[int, Path]]:
        """The new rows' files by pattern and key. They lie in folders beside the table, of any name."""
        if not self.form.assets:
            return {}
        folder = table.path.resolve().parent
        files = assets.list_files({entry.name: entry for entry in folder.iterdir() if entry.is_dir()}, folder)
        found = assets.find_assets(list(files), table, list(set(self._inputs["assets"].values())), "test")
        by_pattern: dict[str, dict[int, Path]] = {}
        for pattern in self.form.assets:
            wanted = pattern.replace("{" + self.form.id + "}", assets.KEY)
            alike = [name for name in found if name.endswith(wanted[wanted.index(assets.KEY) :])]
            matched = {}
            if alike:
                closest = wanted if wanted in alike else alike[0]
                matched = found[closest].files
            keys = enumerate(table.cells.index, 1)
            by_pattern[pattern] = {key: files[matched[row]] for key, row in keys if row in matched}
        if not any(by_pattern.values()):
            raise EventflowError(
                f"The model needs each row's files, as in {self.form.assets[0]}, and {folder} has none for "
                f"the rows of {table.path.name}. Put them in a folder beside it, named as for training."
            )
        having = {key for found in by_pattern.values() for key in found}
        if bare := [str(row) for key, row in enumerate(table.cells.index, 1) if key not in having]:
            table.notices.append(f"These rows of {table.path.name} have no files: {listing(bare, 5)}.")
        return by_pattern


def table_of(frame: pd.DataFrame) -> TextTable:
    if not len(frame):
        raise EventflowError("The frame has no rows.")
    if twice := list(frame.columns[frame.columns.duplicated()].astype(str)):
        raise EventflowError(f"The frame has {listing(twice)} more than once. Rename or drop one.")
    if frame.index.name is not None and frame.index.name not in frame:
        frame = frame.reset_index()
    values = frame.to_numpy(object)
    cells = np.where(pd.isna(values), "", np.frompyfunc(str, 1, 1)(values))
    # One block of Python's strings is quick to make. `read` converts the columns that need cleaning.
    return TextTable(
        FRAME, pd.DataFrame(cells, range(1, len(frame) + 1), list(map(str, frame)), dtype=object)
    )


def _typed(classes: Sequence[str]) -> dict[str, Any]:
    if {label.lower() for label in classes} == {"true", "false"}:
        return {label: label.lower() == "true" for label in classes}
    if all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in classes):
        return {label: int(label) for label in classes}
    return {label: label for label in classes}


def _telling_cells(paths: Iterable[Path], features: dict[str, str]) -> dict[str, list[str]]:
    """What reading looks up in the training rows: each level of a category, and the ends of other columns."""
    known: dict[str, dict[str, None]] = {name: {} for name in features}
    step = max(1, CHUNK_CELLS // (1 + len(features)))
    for path in paths:
        for chunk in pd.read_csv(path, dtype=str, na_filter=False, usecols=list(features), chunksize=step):
            for name, kind in features.items():
                known[name] |= dict.fromkeys(_telling(chunk[name], kind))
    return {name: list(cells) for name, cells in known.items()}


def _telling(cells: pd.Series, kind: str) -> list[str]:
    if kind == "text":
        return ["text"]
    distinct = [cell for cell in cells.unique().tolist() if cell]
    if kind == "category" or not distinct:
        return distinct
    order: Any = float if kind == "number" else str
    # A third value tells an amount from a flag of zeros and ones.
    return [*distinct[:3], min(distinct, key=order), max(distinct, key=order)]
