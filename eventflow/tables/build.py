"""Builds an ordinary task package from a table source.

Its `private/` holds `form.json`; `answers.csv`, the parts and labels of the kept-back rows; `kept_back.csv`,
the same as training rows; `rows.csv`, the rows to deliver; and `inputs.json`, on how to read new rows.
"""

import io
import json
import shutil
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv

from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions, TaskInfo
from eventflow.tables import assets, competitions, leaks
from eventflow.tables.arranging import Rows, arrange, fingerprint
from eventflow.tables.built import Built
from eventflow.tables.cautions import table_cautions
from eventflow.tables.cleaning import Cleaner
from eventflow.tables.columns import in_one_piece
from eventflow.tables.dates import with_even_times
from eventflow.tables.delivery import formula_notices
from eventflow.tables.describing import feature_kinds, write_texts
from eventflow.tables.forms import (
    delivery,
    output_columns,
    write_delivery_rows,
    write_sample,
)
from eventflow.tables.matching import Training, clean_like, is_respelled
from eventflow.tables.memory import release_memory, within_memory
from eventflow.tables.metrics import METRICS
from eventflow.tables.missing_codes import coded_features
from eventflow.tables.problem import Problem, read_problem, unused_name
from eventflow.tables.reading import listing
from eventflow.tables.salt import new_salt
from eventflow.tables.sources import locate, source_files
from eventflow.tables.splitting import SEARCH
from eventflow.tables.submission import Array, Form

WRITTEN_CELLS = 400_000  # At a time.


def build_package(
    source: Path, options: TableOptions, seed: int, into: Path, earlier: TaskInfo | None = None
) -> Built:
    """Write the package into a new or empty folder.

    That of an `earlier` run is built with its recorded salt. A run of release 0.1.0 has none, and its package
    is laid out as it was then, so that it matches the recorded fingerprints.
    """
    with within_memory(source):
        problem = read_problem(locate(source), options)
        salt = earlier.salt if earlier else new_salt(fingerprint(problem.labels, seed))
        if salt and not problem.group and not problem.time:
            problem.group = competitions.known_group(problem.source, problem.train, problem.test)
            if problem.group:
                problem.notices.append(f"Rows with the same {problem.group!r} stay on one side of the split.")
        for folder in ("data", "private"):
            (into / folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=into) as scratch:
            entries = source_files(source) if problem.source.folder else {}
            entries = {
                name: path for name, path in entries.items() if not into.resolve().is_relative_to(path)
            }
            _write_package(problem, assets.list_files(entries, Path(scratch)), seed, salt, into)
    tables = [table for table in (problem.train, problem.test) if table]
    notices = [*(notice for table in tables for notice in table.notices), *problem.notices]
    return Built(notices=tuple(notices), cautions=tuple(problem.cautions), salt=salt)


def _write_package(problem: Problem, files: dict[str, Path], seed: int, salt: str | None, into: Path) -> None:
    labels = problem.labels
    data = into / "data"
    private = into / "private"
    found = _find_assets(problem, list(files))
    named = {pattern: asset.column for pattern, asset in found[0].items()}
    cleaner = Cleaner(problem.train, problem.missing)
    features = {name: cleaner.kind(name) for name in problem.features if name not in named.values()}
    if not features and not named:
        raise EventflowError(
            f"{problem.train.path} has no column to learn from, beside the target and the id."
        )
    if features:
        problem.notices.append(" ".join(feature_kinds(features, 8)))
    key = _key_name(problem, list(features))
    cells = _clean_rows(problem, cleaner, features)
    release_memory()
    problem.notices += coded_features(cells, features)
    own_files = [{row: files[name] for row, name in asset.files.items()} for asset in found[0].values()]
    rows = arrange(problem, cells, own_files, key, seed, salt)
    release_memory()
    problem.cautions += table_cautions(problem, cells, features, rows.parts)
    release_memory()
    patterns = _write_assets(problem, found, files, rows, key, data)
    others = _write_other_files(problem, found, files, data)
    delivered, copied = delivery(problem)
    form = Form(
        key,
        labels.kind,
        labels.metric,
        labels.classes,
        output_columns(labels),
        patterns,
        len(rows.test),
        delivered,
        # A competition's entry is read by its grader, which needs every cell as it is.
        escapes_formulas=bool(salt) and not problem.source.competition,
    )
    _write_tables(problem, rows, list(features), form, into)
    keys = rows.keys[len(rows.parts) :]
    if not problem.test:
        wanted = np.sort(rows.kept_back)
        keys = rows.keys[wanted]
        copied = copied.iloc[wanted]
    write_delivery_rows(keys, copied, private)
    problem.notices += formula_notices(form, copied)
    inputs: dict[str, Any] = {
        "id": problem.id,
        "habits": cleaner.habits,
        "assets": named,
        "has_test_rows": bool(problem.test),
        "other_files": others,
    }
    if salt:
        inputs |= {"missing": problem.missing, "separator": problem.train.separator}
    (private / "inputs.json").write_text(json.dumps(inputs))
    columns = _describe_columns(problem, form, features, rows)
    if rows.has_duplicates and not named:
        columns["duplicates"] = True
    (data / "columns.json").write_text(json.dumps(columns, indent=1))
    write_texts(problem.source, columns, sorted({name.split("/")[0] for name in others}), into, bool(salt))


def _describe_columns(problem: Problem, form: Form, features: dict[str, str], rows: Rows) -> dict[str, Any]:
    """The content of data/columns.json."""
    labels = problem.labels
    return {
        "id": form.id,
        "kind": labels.kind,
        "targets": list(labels.values),
        "classes": labels.classes,
        "outputs": form.outputs,
        "metric": labels.metric,
        "direction": METRICS[labels.metric].direction,
        "features": features,
        "group": problem.group,
        "time": problem.time,
        "assets": form.assets,
        "train_rows": len(rows.train),
        "test_rows": len(rows.test),
    }


def _key_name(problem: Problem, features: list[str]) -> str:
    taken = {*features, *problem.labels.values, problem.group, problem.time, "split"}
    name = problem.id if problem.id and problem.id not in taken and "/" not in problem.id else "id"
    return unused_name(name, taken)


def _clean_rows(problem: Problem, cleaner: Cleaner, features: dict[str, str]) -> pd.DataFrame:
    kinds = features | {name: cleaner.kind(name) for name in (problem.group, problem.time) if name}
    train = problem.train
    columns = {}
    for name, kind in kinds.items():
        release_memory()
        columns[name] = in_one_piece(cleaner.clean(name, kind, strict=name == problem.time))
        if kind == "category" and is_respelled(columns[name].nunique(), problem.labels.kind):
            columns[name] = cleaner.in_one_spelling(name, columns[name])
        if name not in (problem.id, problem.time):
            train.replace(name, columns[name])
    if coded := {name: count for name, count in cleaner.coded.items() if count}:
        problem.notices.append(f"--missing empties {sum(coded.values()):,} cells of {listing(coded, 8)}.")
    elif problem.missing:
        problem.notices.append("No feature holds a --missing code.")
    if time := problem.time:
        unordered = columns[time].index[(columns[time] == "") | (kinds[time] not in ("number", "date"))]
        if len(unordered):
            raise EventflowError(
                f"{problem.train.cite(time, unordered[0])}, and --time-column needs a number or a date "
                "such as 2024-01-31 in every row. Correct the cell, or name another column."
            )
    cells = pd.DataFrame(columns | dict(problem.labels.values.items()), copy=False).reset_index(drop=True)
    if problem.test:
        training = Training(
            cells, cleaner.habits, problem.missing, train.separator, problem.group, problem.labels.kind
        )
        new = clean_like(training, problem.test, features).reindex(columns=cells.columns, fill_value="")
        cells = pd.concat([cells, new], ignore_index=True)
    return with_even_times(cells, kinds)


def _write_csv(cells: pd.DataFrame, places: Array, path: Path) -> None:
    """These rows, in this order. Arrow is far faster than pandas, but it quotes all text or none."""
    step = max(1, WRITTEN_CELLS // len(cells.columns))
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    table = pyarrow.Table.from_pandas(cells, preserve_index=False, nthreads=1)
    with path.open("wb") as file:
        cells.head(0).to_csv(file, index=False)
        for start in range(0, len(places), step):
            rows = table.take(places[start : start + step])
            release_memory()
            text = io.BytesIO()
            try:
                pyarrow.csv.write_csv(rows, text, options)
                file.write(text.getbuffer())
            except pyarrow.ArrowInvalid:
                rows.to_pandas().to_csv(file, index=False, header=False)


def _write_tables(problem: Problem, rows: Rows, features: list[str], form: Form, into: Path) -> None:
    data = into / "data"
    private = into / "private"
    kept = rows.kept_back
    _write_csv(rows.cells, rows.train, data / "train.csv")
    _write_csv(rows.cells, kept, private / "kept_back.csv")
    # A group or time that only labelled rows have would mark the kept-back ones, so it is left empty.
    header = [name for name in rows.cells if name not in form.outputs]
    _write_csv(rows.cells[[form.id, *features]].reindex(columns=header), rows.test, data / "test.csv")
    release_memory()
    parts = np.where(rows.parts[kept] == SEARCH, "search", "holdout")
    answers = pd.DataFrame({"key": rows.keys[kept], "part": parts, "group": rows.groups[kept]})
    truth = problem.labels.truth.iloc[kept].reset_index(drop=True)
    pd.concat([answers, truth], axis=1).to_csv(private / "answers.csv", index=False)
    form.save(private)
    write_sample(form, data)


def _find_assets(problem: Problem, files: list[str]) -> list[dict[str, assets.Asset]]:
    """The files of the labelled rows, and those of the test rows if there are any."""
    columns = [problem.id, *problem.features] if problem.id else problem.features
    labels = problem.labels.values if problem.labels.classes else None
    found = [assets.find_assets(files, problem.train, columns, "train", labels)]
    if problem.test:
        named = list(dict.fromkeys(a.column for a in found[0].values() if a.column in problem.test.cells))
        found.append(assets.find_assets(files, problem.test, named, "test"))
        if len(found[0]) == len(found[1]) == 1:  # One file for each row, however their folders are named.
            (pattern,), (other,) = found
            if PurePosixPath(pattern).name == PurePosixPath(other).name:
                found[1] = {pattern: found[1][other]}
    return found


def _write_assets(
    problem: Problem,
    found: list[dict[str, assets.Asset]],
    files: dict[str, Path],
    rows: Rows,
    key: str,
    data: Path,
) -> list[str]:
    tables = [table for table in (problem.train, problem.test) if table]
    patterns = []
    for pattern in sorted(found[0]):
        by_key: dict[int, Path] = {}
        start = 0
        for table, matched in zip(tables, found, strict=True):
            keys = dict(zip(table.cells.index, rows.keys[start:].tolist(), strict=False))
            if pattern in matched:
                for row, file in matched[pattern].files.items():
                    by_key[keys[row]] = files[file]
            start += len(table.cells)
        name = pattern.replace(assets.KEY, "{" + key + "}")
        train_files = {number: file for number, file in by_key.items() if number > len(rows.test)}
        test_files = {number: file for number, file in by_key.items() if number <= len(rows.test)}
        assets.copy_assets(train_files, name, key, "train", data)
        if pattern in found[-1]:
            assets.copy_assets(test_files, name, key, "test", data)
            patterns.append(name)
        else:
            problem.notices.append(f"The test rows have no {name}, so the kept-back rows get none either.")
    return patterns


def _write_other_files(
    problem: Problem, found: list[dict[str, assets.Asset]], files: dict[str, Path], data: Path
) -> list[str]:
    source = problem.source
    tables = (source.train, source.test, source.sample)
    asset_folders: set[PurePosixPath] = set()
    for matched in found:
        for asset in matched.values():
            asset_folders.update(PurePosixPath(file).parent for file in asset.files.values())
    copied = set()
    withheld = set()
    for name, path in files.items():
        if name in ("description.md", "table.toml") or path in tables:
            continue
        if not asset_folders.isdisjoint(PurePosixPath(name).parents):
            continue
        if (data / name).exists() or name in leaks.RESERVED or leaks.may_hold_labels(name, path, problem):
            withheld.add(name)
            continue
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, data / name)
        copied.add(name)
    if withheld:
        problem.notices.append(
            f"Left out, as they may hold answers or the rows' ids: {listing(sorted(withheld), 5)}."
        )
    return sorted(copied)
