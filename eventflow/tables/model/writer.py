"""Writes a saved model, and checks on a trial that it predicts what the run delivers."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Candidate
from eventflow.core.review import Chart, Series
from eventflow.tables import submission
from eventflow.tables.intake import Intake
from eventflow.tables.model import bundling, standalone
from eventflow.tables.model.members import ENTRY
from eventflow.tables.model.protocol import COMMAND, REPLIES, REQUESTS, VIEW, submissions_in
from eventflow.tables.model.saved import parse
from eventflow.tables.submission import Array, asset_path, link
from eventflow.tasks.kind import ModelWriter

SAMPLE_ROWS = 100
SHUFFLED_ROWS = 2000  # Over all columns; a quarter of it where each row has files to read.
ROWS_PER_SHUFFLE = 20  # At least. A wide table has its columns shuffled in runs.
MOST_BARS = 15
TOLERANCE = 0.01  # Of the predictions' spread. It allows for rounding, as on a GPU.


class TableModelWriter(ModelWriter):
    entry = f"{ENTRY}.py"

    def __init__(self, package: Path) -> None:
        self._package = package
        self._data = package / "data"
        self._form = submission.Form.load(package / "private")

    def write(self, members: Sequence[tuple[Candidate, float]], model: Path, trial: Path) -> str:
        notes = Intake.of_package(self._package).notes
        self._weights = {member.name: weight for member, weight in members}
        self._libraries = bundling.bundle(model, standalone)
        (model / "model.json").write_text(json.dumps(notes | {"weights": self._weights}))
        for name in ("columns.json", *notes["inputs"]["other_files"]):
            link(self._data / name, model / "files" / name)
        (trial / VIEW).mkdir(parents=True)
        requests = [{"rows": rows.to_csv(index=False)} for rows in self._trial_rows(notes, trial / VIEW)]
        requests.insert(2, {})  # For the packages that the members have imported.
        (trial / REQUESTS).write_text("".join(f"{json.dumps(request)}\n" for request in requests))
        return COMMAND

    def _trial_rows(self, notes: dict[str, Any], view: Path) -> list[pd.DataFrame]:
        """Some test rows under new keys; the first alone; and copies with one column shuffled in each."""
        form = self._form
        random = np.random.default_rng(0)
        self._places = random.permutation(min(form.test_rows, 100 * SAMPLE_ROWS))[:SAMPLE_ROWS]
        test = pd.read_csv(self._data / "test.csv", dtype=str, na_filter=False, nrows=100 * SAMPLE_ROWS)
        sample = test.iloc[self._places].astype(object)
        features = list(notes["columns"]["features"])
        most = SHUFFLED_ROWS // (4 if form.assets else 1)
        count = min(len(features), most // ROWS_PER_SHUFFLE)
        self._runs = [run.tolist() for run in np.array_split(features, count)] if count else []
        some = sample[: most // max(count, 1)]
        copies = np.tile(some.to_numpy(), (1 + count, 1, 1))
        for copy, run in zip(copies[1:], self._runs, strict=True):
            places = sample.columns.get_indexer(run)
            copy[:, places] = np.roll(copy[:, places], 1, axis=0)  # The rows are in random order.
        self._copied_rows = len(some)
        # All requests share one folder of files, so the copies begin with the rows of the sample.
        shuffled = pd.DataFrame(np.vstack([sample, *copies]), columns=sample.columns)
        for pattern in form.assets:
            for key, old in enumerate(shuffled[form.id], 1):
                if (file := self._data / asset_path(pattern, form.id, "test", old)).exists():
                    target = view / asset_path(pattern, form.id, "test", key)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(file.read_bytes())
        shuffled[form.id] = np.arange(1, len(shuffled) + 1)
        return [shuffled[: len(sample)], shuffled[:1], shuffled]

    def check(self, delivered: Mapping[str, Path], model: Path, trial: Path) -> tuple[Chart, ...]:
        replies = _read_replies(trial / REPLIES)
        for reply, places in zip(replies, (self._places, self._places[:1]), strict=False):
            for name, found in self._parse(reply, len(places)).items():
                if not _repeats(found, submission.read_predictions(delivered[name], self._form), places):
                    what = "a row that it gets alone" if len(places) == 1 else "the test rows"
                    raise EventflowError(
                        f"the predict.py of {name} does not repeat its predictions for {what}"
                    )
        if len(replies) < 3:
            raise EventflowError("its trial broke off")
        self._write_requirements(replies[2], model)
        with suppress(EventflowError, IndexError):  # The model stands without this chart.
            return self._importance(replies[3])
        return ()

    def _parse(self, reply: Any, rows: int) -> dict[str, Array]:
        form = replace(self._form, test_rows=rows)
        return {name: parse(name, text, form) for name, text in submissions_in(reply, self._weights).items()}

    def _write_requirements(self, reply: Any, model: Path) -> None:
        """Only plain pins are kept, as the members' code could ask for a URL or an option of pip's."""
        found = reply.get("packages") if isinstance(reply, dict) else None
        versions = self._libraries | (found if isinstance(found, dict) else {})
        pins = pd.Series(
            [f"{name.lower()}=={version.partition('+')[0]}" for name, version in versions.items()]
        )
        pins = pins[pins.str.fullmatch(r"\w[\w.-]*==[\w.!]+") & ~pins.str.match("(eventflow|setuptools)==")]
        python = str(reply.get("python"))[:6].split()[0]
        lines = [
            f"# Fitted with Python {python}. Saved models may not load under other versions.",
            *sorted(set(pins)),
        ]
        (model / "requirements.txt").write_text("".join(f"{line}\n" for line in lines))

    def _importance(self, reply: Any) -> tuple[Chart, ...]:
        if not self._runs:
            return ()
        skipped = len(self._places)
        parts = self._parse(reply, skipped + self._copied_rows * (1 + len(self._runs)))
        mixed = submission.weighted(parts.values(), list(self._weights.values()), self._form)[skipped:]
        plain, *shuffled = np.split(mixed, 1 + len(self._runs))
        if self._form.kind == "label":
            moves = [np.mean(each != plain) for each in shuffled]
            unit = "The share of predictions that change"
        elif self._form.classes:
            moves = [abs(each - plain).sum(axis=1).mean() / 2 / len(self._form.classes) for each in shuffled]
            unit = "How much probability moves between classes"
        elif plain.shape[1] > 1:
            moves = [(abs(each - plain) / (plain.std(axis=0) + 1e-300)).mean() for each in shuffled]
            unit = "How far the predictions move, in standard deviations,"
        else:
            moves = [abs(each - plain).mean() for each in shuffled]
            unit = "How far a prediction moves, on average,"
        names = [run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in self._runs]
        bars = [Series(name=names[i], y=(float(moves[i]),)) for i in np.argsort(moves)[::-1][:MOST_BARS]]
        caption = (
            f"{unit} when a column is shuffled among {self._copied_rows} rows. "
            "This shows what the model relies on, and no cause."
        )
        return (Chart(kind="bars", title="Which columns matter", caption=caption, series=tuple(bars)),)


def _read_replies(path: Path) -> list[Any]:
    """Those that are whole. The members' code could have put anything in the file's place."""
    replies = []
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as lines, suppress(ValueError):
            for line in lines:
                replies.append(json.loads(line))
    return replies


def _repeats(found: Array, delivered: Array, places: Array) -> bool:
    if found.dtype == object:
        return bool((found == delivered[places]).all())
    limit = TOLERANCE * delivered.std(axis=0) + 1e-6 * abs(delivered).max(axis=0) + 1e-9
    return bool((np.sqrt(np.mean((found - delivered[places]) ** 2, axis=0)) <= limit).all())
