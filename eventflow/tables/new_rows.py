"""The data views on which `predict` runs a table's answer: with a file of new rows, and with known ones."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from eventflow.tables import submission
from eventflow.tables.dates import with_even_times
from eventflow.tables.final import TablePackage
from eventflow.tables.forms import write_sample
from eventflow.tables.intake import Intake, NewRows
from eventflow.tables.metrics import spearman
from eventflow.tables.submission import Array, Form, InvalidSubmission, asset_path, link

MAX_ECHO_STD_ERRORS = 4.5  # By chance, once in 300,000 checks.


@dataclass(frozen=True)
class KnownRows:
    """The rows that a command was scored on, in another order and under other keys.

    Code that keeps something by a row's key or place gives them other predictions than it did then.
    """

    package: TablePackage
    form: Form
    places: Array  # Of each row among the scored test rows.
    scored_rows: int

    def fault(self, artifact: Path, scored: Path) -> str | None:
        try:
            predictions = submission.read_predictions(artifact, self.form)
        except InvalidSubmission as error:
            return f"its output is invalid: {error}"
        return self.package.drift(scored, self.places, predictions) or self._echo(scored, predictions)

    def _echo(self, scored: Path, predictions: Array) -> str | None:
        """A cache of some features moves a row but little, yet towards the row that had its key before."""
        if self.form.kind == "label":
            return None
        earlier = submission.read_predictions(scored, replace(self.form, test_rows=self.scored_rows))
        for moves, former in zip((predictions - earlier[self.places]).T, earlier.T, strict=True):
            if spearman(former[: len(moves)], moves[:, None]) * len(moves) ** 0.5 > MAX_ECHO_STD_ERRORS:
                return "each prediction moved towards that of the row that had its key before"
        return None


class Views:
    """Writes views of a package that `build_package` wrote. In each, the keys count from 1 again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._data = folder / "data"
        self._private = folder / "private"
        self._form = Form.load(self._private)
        self._inputs = json.loads((self._private / "inputs.json").read_bytes())
        self._columns = json.loads((self._data / "columns.json").read_bytes())

    def of_new_rows(self, rows: Path | pd.DataFrame, into: Path) -> NewRows:
        """All labelled rows for training, and new rows to predict."""
        new = Intake.of_package(self._folder).read(rows)
        known = [self._data / "train.csv", self._private / "kept_back.csv"]
        self._write(pd.concat(map(_read_clean, known), ignore_index=True), new.cells.astype(str), into)
        new.copy_files(into)
        return new

    def of_known_rows(self, into: Path, new_rows: int = 0) -> KnownRows:
        """One test row is left out, which moves the training rows' keys and keeps their order.

        If the `new_rows` are as many as the scored ones, these are too, since a cache may check their count.
        """
        left_out = int(new_rows != self._form.test_rows)
        places = np.random.default_rng(0).permutation(self._form.test_rows)[left_out:]
        test = _read_clean(self._data / "test.csv").iloc[places]
        form = self._write(_read_clean(self._data / "train.csv"), test, into)
        self._link_assets(test[form.id], "test", 1, into)
        return KnownRows(TablePackage(self._folder), form, places, self._form.test_rows)

    def _write(self, train: pd.DataFrame, test: pd.DataFrame, into: Path) -> Form:
        """All of a view but the test rows' own files."""
        key = self._form.id
        count = len(test)
        cells = pd.concat([test.reindex(columns=list(train), fill_value=""), train], ignore_index=True)
        cells = with_even_times(cells, self._columns["features"])
        cells[key] = np.arange(1, len(cells) + 1)
        into.mkdir(parents=True, exist_ok=True)
        cells[count:].to_csv(into / "train.csv", index=False)
        cells[:count].drop(columns=self._columns["targets"]).to_csv(into / "test.csv", index=False)
        counts = {"train_rows": len(train), "test_rows": count}
        (into / "columns.json").write_text(json.dumps(self._columns | counts))
        for name in self._inputs["other_files"]:
            link(self._data / name, into / name)
        self._link_assets(train[key], "train", count + 1, into)
        form = replace(self._form, test_rows=count)
        write_sample(form, into)
        return form

    def _link_assets(self, old_keys: pd.Series, split: str, first_key: int, into: Path) -> None:
        """Link the files of the package's rows under their new keys, which count from `first_key`."""
        key = self._form.id
        for pattern in self._form.assets:
            for new, old in enumerate(old_keys, first_key):
                old_split = "test" if int(old) <= self._form.test_rows else "train"
                if (file := self._data / asset_path(pattern, key, old_split, old)).exists():
                    link(file, into / asset_path(pattern, key, split, new))


def _read_clean(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, na_filter=False)
