"""Reads, blends and delivers the predictions of a table task.

This file needs only numpy, because a copy of it is `rebuild.py` in a run's result folder. There,

    python rebuild.py [DATA]

runs the code of each member of the blend and writes submission.csv anew. DATA is the task's `data` folder,
for when it was too large to be kept in the result and has moved.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
LARGEST_NUMBER = 1e100  # Its square is finite, so no accepted cell can overflow a score.
SUM_TOLERANCE = 0.02
# What a spreadsheet would run. A number with a sign is no formula, nor is a sign alone.
FORMULA = re.compile(r"(?s)\s*(?![+-][\d.,]+([eE][+-]?\d+)?$|[=+@-]+$)[=+@-].*")

csv.field_size_limit(2**30)


class InvalidSubmission(Exception):
    """The message treats all rows alike, so it says nothing about which of them are scored."""


@dataclass(frozen=True)
class Form:
    """The form of a submission. Its rows have the keys 1 to `test_rows`; training rows have the next ones.

    Predictions are a matrix in key order, with one column for each numeric or free-text target and one for
    each class of any other.
    """

    id: str
    kind: str
    metric: str
    classes: dict[str, list[str]]
    outputs: dict[str, list[str]]
    assets: list[str]
    test_rows: int
    # The delivered columns: header, target (None to copy from rows.csv) and class (None for the prediction).
    delivered: list[tuple[str, str | None, int | None]]
    escapes_formulas: bool = False

    @classmethod
    def load(cls, folder: Path) -> "Form":
        return cls(**json.loads((folder / "form.json").read_bytes()))

    def save(self, folder: Path) -> None:
        fields = asdict(self)
        if not self.escapes_formulas:
            del fields["escapes_formulas"]  # The packages of release 0.1.0 must come out as they were.
        (folder / "form.json").write_text(json.dumps(fields))

    @property
    def columns(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]

    def by_target(self, predictions: Array) -> list[Array]:
        widths = [len(self.classes.get(target, ())) or 1 for target in self.outputs]
        return np.split(predictions, np.cumsum(widths)[:-1], axis=1)


def decide(probabilities: Array, metric: str) -> Array:
    """Each row's class. Kappa penalizes squared distance, so it takes the class nearest to the mean."""
    if metric == "qwk":
        return np.asarray(np.rint(probabilities @ np.arange(probabilities.shape[1])), dtype=int)
    return np.asarray(probabilities.argmax(axis=1))


def read_rows(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from filter(None, csv.reader(file))


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)


def read_predictions(path: Path, form: Form) -> Array:
    return parse_predictions(read_rows(path), form)


def parse_predictions(rows: Iterator[list[str]], form: Form) -> Array:
    try:
        cells = _read_cells(rows, form)
    except (OSError, UnicodeError, csv.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InvalidSubmission(f"the submission is no readable UTF-8 CSV file: {reason}") from error
    return cells if form.kind == "label" else normalized(cells, form)


def normalized(cells: Array, form: Form) -> Array:
    """A submission's numbers as predictions, with a column for every class."""
    _check_range(cells, form)
    if not form.classes:
        return cells.clip(min=0) if form.metric == "rmsle" else cells
    blocks = np.split(cells.clip(0, 1), np.cumsum([len(names) for names in form.outputs.values()])[:-1], 1)
    blocks = [np.hstack([1 - block, block]) if block.shape[1] == 1 else block for block in blocks]
    for names, block in zip(form.outputs.values(), blocks, strict=True):
        wrong = np.flatnonzero(abs(block.sum(axis=1) - 1) > SUM_TOLERANCE)
        if len(wrong):
            row = wrong[0]
            place = f"row {form.id}={row + 1}, columns {names[0]!r} to {names[-1]!r}"
            raise InvalidSubmission(f"{place}: the probabilities sum to {block[row].sum():.4g}, not to 1")
    return np.hstack([block / block.sum(axis=1, keepdims=True) for block in blocks])


def _check_range(cells: Array, form: Form) -> None:
    if form.classes:
        allowed = (cells >= -1e-6) & (cells <= 1 + 1e-6)
        wanted = "a probability from 0 to 1"
    else:
        allowed = abs(cells) <= LARGEST_NUMBER
        wanted = "a finite number"
    if not allowed.all():
        row, column = np.argwhere(~allowed)[0]
        place = f"row {form.id}={row + 1}, column {form.columns[column]!r}"
        raise InvalidSubmission(f"{place}: {cells[row, column]} is not {wanted}")


def _read_cells(rows: Iterator[list[str]], form: Form) -> Array:
    header = next(rows, [])
    names = form.columns
    for name in (form.id, *names):
        if header.count(name) != 1:
            raise InvalidSubmission(f"the header needs one column {name!r}, as in data/sample_submission.csv")
    key_place = header.index(form.id)
    places = [header.index(name) for name in names]
    convert = str if form.kind == "label" else float
    cells = np.zeros((form.test_rows, len(names)), dtype=object if form.kind == "label" else float)
    seen = np.zeros(form.test_rows, dtype=bool)
    for number, row in enumerate(rows, 1):
        if len(row) != len(header):
            raise InvalidSubmission(f"row {number} has {len(row)} cells, and the header has {len(header)}")
        text = row[key_place].removesuffix(".0")
        key = int(text) if text.isdecimal() and len(text) < 20 else 0
        if not 1 <= key <= form.test_rows or seen[key - 1]:
            fault = "occurs twice" if 1 <= key <= form.test_rows else "is not in data/test.csv"
            raise InvalidSubmission(f"row {number}, column {form.id!r}: {text[:40]!r} {fault}")
        seen[key - 1] = True
        for column, place in enumerate(places):
            try:
                cells[key - 1, column] = convert(row[place])
            except ValueError:
                where = f"row {form.id}={key}, column {names[column]!r}"
                raise InvalidSubmission(f"{where}: {row[place][:40]!r} is not a number") from None
    if not seen.all():
        count = f"{seen.sum()} of the {form.test_rows} rows of data/test.csv are there"
        raise InvalidSubmission(f"row {form.id}={seen.argmin() + 1} has no prediction: {count}")
    return cells


def write_predictions(predictions: Array, form: Form, out: Path) -> None:
    blocks = zip(form.outputs.values(), form.by_target(predictions), strict=True)
    cells = np.hstack([block[:, -len(names) :] for names, block in blocks])
    write_rows(out, [form.id, *form.columns], ([key, *row.tolist()] for key, row in enumerate(cells, 1)))


def average(members: Sequence[Path], weights: Sequence[float], form: Form) -> Array:
    return weighted((read_predictions(path, form) for path in members), weights, form)


def weighted(members: Iterable[Array], weights: Sequence[float], form: Form) -> Array:
    if form.kind == "label":
        return list(members)[int(np.argmax(weights))]
    return np.asarray(
        sum(weight / sum(weights) * each for each, weight in zip(members, weights, strict=True))
    )


def delivered_columns(predictions: Array, form: Form, rows: Iterable[list[str]]) -> list[Sequence[object]]:
    """The columns of the user's form. `rows` lists, in order, each row's key and its copied cells."""
    keys, *copied = zip(*rows, strict=True)
    blocks = dict(zip(form.outputs, form.by_target(predictions[np.array(keys, int) - 1]), strict=True))
    columns: list[Sequence[object]] = []
    for _, target, index in form.delivered:
        if target is None:
            columns.append(copied.pop(0))
        elif index is None and target in form.classes:
            columns.append([form.classes[target][i] for i in decide(blocks[target], form.metric)])
        else:
            block = blocks[target].clip(0, 1) if form.classes else blocks[target]
            columns.append(block[:, index or 0].tolist())
    return columns


def deliver(predictions: Array, form: Form, rows: Iterable[list[str]], out: Path) -> None:
    columns = delivered_columns(predictions, form, rows)
    names = [header for header, _, _ in form.delivered]
    if form.escapes_formulas:
        names = [as_text(name) for name in names]
        columns = [[as_text(cell) if isinstance(cell, str) else cell for cell in cells] for cells in columns]
    write_rows(out, names, zip(*columns, strict=True))


def as_text(cell: str) -> str:
    """With a quote in front if a spreadsheet would take it for a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def link(source: str | Path, target: str | Path) -> None:
    """A hard link where the file system allows one, else a copy."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def asset_path(pattern: str, id_column: str, split: str, key: int | str) -> str:
    return pattern.replace("{" + id_column + "}", str(key)).replace("{split}", split)


def write_full_view(data: Path, kept_back: Path, form: Form, into: Path) -> None:
    """Copy a data view, with the kept-back rows and their files added to the training rows."""
    shutil.copytree(data, into, copy_function=link, dirs_exist_ok=True)
    columns = json.loads((data / "columns.json").read_bytes())
    _, *rows = read_rows(kept_back)
    for key, row in enumerate(rows, form.test_rows + columns["train_rows"] + 1):
        for pattern in form.assets:
            if (file := data / asset_path(pattern, form.id, "test", row[0])).exists():
                link(file, into / asset_path(pattern, form.id, "train", key))
        row[0] = str(key)
    columns["train_rows"] += len(rows)
    # Writing through a hard link would change the original.
    (into / "columns.json").unlink()
    (into / "train.csv").unlink()
    (into / "columns.json").write_text(json.dumps(columns, indent=1))
    shutil.copyfile(data / "train.csv", into / "train.csv")
    with (into / "train.csv").open("a", encoding="utf-8", newline="") as train:
        csv.writer(train, lineterminator="\n").writerows(rows)


def rebuild(result: Path, data: Path | None) -> None:
    notes = result / "rebuild"
    form = Form.load(notes)
    recipe = json.loads((notes / "members.json").read_bytes())
    data = (data or result / recipe["data"]).resolve()
    if not (data / "columns.json").is_file():
        sys.exit(f"The task's data is not at {data}. Say where it is: python rebuild.py DATA")
    with tempfile.TemporaryDirectory(dir=result) as scratch:
        # No sandbox keeps the data read-only here, and it may be the run's own, so the members get a copy.
        scored = shutil.copytree(data, Path(scratch, "scored"), copy_function=shutil.copyfile)
        full = Path(scratch, "data")
        write_full_view(scored, notes / "kept_back.csv", form, full)
        outputs = []
        for member in recipe["members"]:
            print(f"Running {member['folder']}: {member['command']}", file=sys.stderr)
            work = Path(scratch, "code", member["folder"])
            shutil.copytree(result / "code" / member["folder"], work, symlinks=True)
            (work / "data").unlink(missing_ok=True)
            (work / "data").symlink_to(full if member["all_rows"] else scored)
            outputs.append(work / "submission.csv")
            outputs[-1].unlink(missing_ok=True)
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
            if subprocess.call(["bash", "-c", member["command"]], cwd=work, env=os.environ | {"PATH": path}):
                sys.exit(f"The command of {member['folder']} failed, so submission.csv is unchanged.")
        predictions = average(outputs, [member["weight"] for member in recipe["members"]], form)
        _, *rows = read_rows(notes / "rows.csv")
        deliver(predictions, form, rows, Path(scratch, "submission.csv"))
        Path(scratch, "submission.csv").replace(result / "submission.csv")


if __name__ == "__main__":
    rebuild(Path(__file__).resolve().parent, Path(sys.argv[1]) if len(sys.argv) > 1 else None)
