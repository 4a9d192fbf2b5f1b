"""A saved model's own part in a prediction: it reads the rows, and mixes what the members make of them."""

import csv
import json
import shutil
from collections.abc import Callable
from io import StringIO
from pathlib import Path

from eventflow.core.errors import EventflowError
from eventflow.tables import submission
from eventflow.tables.intake import Intake, NewRows
from eventflow.tables.submission import Array, Form, InvalidSubmission


class SavedModel:
    """`ask` gives each member's submission for a test.csv, and `data` is the folder that they see."""

    def __init__(self, folder: Path, data: Path, ask: Callable[[str], dict[str, str]]) -> None:
        notes = json.loads((folder / "model.json").read_bytes())
        self.intake = Intake(notes)
        self._weights: dict[str, float] = notes["weights"]
        self._data = data
        self._ask = ask

    def predict(self, rows: NewRows) -> Array:
        for pattern in rows.files:  # The rows before these had the same keys.
            for folder in self._data.glob(submission.asset_path(pattern, rows.form.id, "test", "*")):
                if folder.is_dir():
                    shutil.rmtree(folder)
                else:
                    folder.unlink()
        rows.copy_files(self._data)
        submissions = self._ask(rows.as_csv())
        parts = (parse(name, submissions[name], rows.form) for name in self._weights)
        return submission.weighted(parts, list(self._weights.values()), rows.form)


def parse(member: str, text: str, form: Form) -> Array:
    try:
        return submission.parse_predictions(filter(None, csv.reader(StringIO(text, newline=""))), form)
    except InvalidSubmission as error:
        raise EventflowError(f"the predict.py of {member} gave invalid predictions: {error}") from error
