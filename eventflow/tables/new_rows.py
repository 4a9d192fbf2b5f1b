"""The data views on which `predict` runs a table's answer: with a file of new rows, and with known ones."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables import assets, submission
from eventflow.tables.dates import with_even_times
from eventflow.tables.final import TablePackage
from eventflow.tables.forms import formula_notices, own_form, write_sample
from eventflow.tables.matching import Training, clean_like
from eventflow.tables.metrics import spearman
from eventflow.tables.reading import TextTable, listing, read_table
from eventflow.tables.submission import Array, Form, InvalidSubmission, asset_path, link

MAX_ECHO_STD_ERRORS = 4.5  # By chance, once in 300,000 checks.


@dataclass(frozen=True)
class NewRows:
    form: Form
    ids: pd.DataFrame
    notices: list[str]

    def fault(self, artifact: Path) -> str | None:
        try:
            submission.read_predictions(artifact, self.form)
        except InvalidSubmission as error:
            return f"its output is invalid: {error}"
        return None

    def deliver(self, weights: dict[Path, float], out: Path) -> None:
        rows = [[str(key), *ids] for key, ids in enumerate(self.ids.to_numpy().tolist(), 1)]
        mixed = submission.average(list(weights), list(weights.values()), self.form)
        submission.deliver(mixed, self.form, rows, out)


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

    def of_new_rows(self, rows: Path, into: Path) -> NewRows:
        """All labelled rows for training, and the rows of a new file to predict."""
        id_column = self._inputs["id"]
        features = self._columns["features"]
        table = self._read_new_rows(rows, features)
        known = [self._data / "train.csv", self._private / "kept_back.csv"]
        train = pd.concat(map(_read_clean, known), ignore_index=True)
        training = Training(
            train,
            self._inputs["habits"],
            self._inputs.get("missing", ()),
            self._inputs.get("separator"),
            self._columns["group"],
            self._form.kind,
        )
        test = clean_like(training, table, features)
        files = self._new_assets(table)
        if id_column not in table.cells and (gaps := test.index[-1] - test.index[0] + 1 - len(test)):
            table.notices.append(f"Empty rows of {rows.name} get no row in the output ({gaps} in all).")
        ids = table.cells[[id_column] if id_column in table.cells else []]
        delivered = own_form(next(iter(ids), None), self._columns["targets"], self._form.classes)
        form = replace(self._write(train, test, into), delivered=delivered, escapes_formulas=True)
        for pattern in form.assets:
            assets.copy_assets(files[pattern], pattern, form.id, "test", into)
        return NewRows(form, ids, table.notices + formula_notices(form, ids))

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

    def _read_new_rows(self, rows: Path, features: Collection[str]) -> TextTable:
        """The new file, with its columns spelled as in training. It must have every one that is needed."""
        table = read_table(rows, to_predict=True)
        id_column = self._inputs["id"]
        needed = list(dict.fromkeys([*features, *self._inputs["assets"].values()]))
        table.adopt_names([*needed, id_column] if id_column else needed)
        if absent := [name for name in needed if name not in table.cells]:
            raise EventflowError(
                f"{rows} lacks {listing(absent)}, which the model was trained on. "
                "Add these columns; their cells may be empty."
            )
        return table

    def _link_assets(self, old_keys: pd.Series, split: str, first_key: int, into: Path) -> None:
        """Link the files of the package's rows under their new keys, which count from `first_key`."""
        key = self._form.id
        for pattern in self._form.assets:
            for new, old in enumerate(old_keys, first_key):
                old_split = "test" if int(old) <= self._form.test_rows else "train"
                if (file := self._data / asset_path(pattern, key, old_split, old)).exists():
                    link(file, into / asset_path(pattern, key, split, new))

    def _new_assets(self, table: TextTable) -> dict[str, dict[int, Path]]:
        """The new rows' files by pattern and key. They lie in folders beside the table, of any name."""
        if not self._form.assets:
            return {}
        folder = table.path.resolve().parent
        files = assets.list_files({entry.name: entry for entry in folder.iterdir() if entry.is_dir()}, folder)
        found = assets.find_assets(list(files), table, list(set(self._inputs["assets"].values())), "test")
        by_pattern: dict[str, dict[int, Path]] = {}
        for pattern in self._form.assets:
            wanted = pattern.replace("{" + self._form.id + "}", assets.KEY)
            alike = [name for name in found if name.endswith(wanted[wanted.index(assets.KEY) :])]
            matched = {}
            if alike:
                closest = wanted if wanted in alike else alike[0]
                matched = found[closest].files
            keys = enumerate(table.cells.index, 1)
            by_pattern[pattern] = {key: files[matched[row]] for key, row in keys if row in matched}
        if not any(by_pattern.values()):
            raise EventflowError(
                f"The model needs each row's files, as in {self._form.assets[0]}, and {folder} has none for "
                f"the rows of {table.path.name}. Put them in a folder beside it, named as for training."
            )
        having = {key for found in by_pattern.values() for key in found}
        if bare := [str(row) for key, row in enumerate(table.cells.index, 1) if key not in having]:
            table.notices.append(f"These rows of {table.path.name} have no files: {listing(bare, 5)}.")
        return by_pattern


def _read_clean(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, na_filter=False)
