"""Builds an ordinary task package from a table source.

Its `private/` holds `form.json`; `answers.csv`, the parts and labels of the kept-back rows; `kept_back.csv`,
the same as training rows; `rows.csv`, the rows to deliver; and `inputs.json`, on how to read new rows.
"""

import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.values import Caution, TableOptions
from eventflow.tables import assets, leaks
from eventflow.tables.cleaning import Cleaner, clean_like
from eventflow.tables.describing import feature_kinds, write_texts
from eventflow.tables.forms import delivery, output_columns, write_delivery_rows, write_sample
from eventflow.tables.labels import Labels
from eventflow.tables.metrics import METRICS
from eventflow.tables.problem import Problem, read_problem
from eventflow.tables.reading import listing
from eventflow.tables.sources import locate, source_files
from eventflow.tables.splitting import SEARCH, TRAIN, secret_random, split
from eventflow.tables.submission import Array, Form


@dataclass
class Rows:
    """All rows, the labelled ones first and then the user's test rows, and where each of them goes."""

    cells: pd.DataFrame  # Clean text: the key, features, group, time and targets.
    parts: Array  # Of the labelled rows.
    groups: Array
    train: Array  # Places in `cells`, in the order of train.csv; likewise the next two.
    test: Array
    kept_back: Array
    keys: Array


def build_package(
    source: Path, options: TableOptions, seed: int, into: Path
) -> tuple[list[str], list[Caution]]:
    """Write the package into a new or empty folder. Returns the notices and the cautions for the user."""
    problem = read_problem(locate(source), options)
    for folder in ("data", "private"):
        (into / folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=into) as scratch:
        entries = source_files(source) if problem.source.folder else {}
        entries = {name: path for name, path in entries.items() if not into.resolve().is_relative_to(path)}
        _write_package(problem, assets.list_files(entries, Path(scratch)), seed, into)
    tables = [table for table in (problem.train, problem.test) if table]
    return [*(notice for table in tables for notice in table.notices), *problem.notices], problem.cautions


def _write_package(problem: Problem, files: dict[str, Path], seed: int, into: Path) -> None:
    labels = problem.labels
    data = into / "data"
    private = into / "private"
    found = _find_assets(problem, list(files))
    named = {pattern: asset.column for pattern, asset in found[0].items()}
    cleaner = Cleaner(problem.train)
    features = {name: cleaner.kind(name) for name in problem.features if name not in named.values()}
    if not features and not named:
        raise EventflowError(
            f"{problem.train.path} has no column to learn from, beside the target and the id."
        )
    if features:
        problem.notices.append(" ".join(feature_kinds(features, 8)))
    key = _key_name(problem, list(features))
    rows = _arrange(problem, _clean_rows(problem, cleaner, features), key, seed)
    if leaking := leaks.leaking_features(rows.cells.iloc[: len(rows.parts)], features, labels):
        problem.cautions.append(Caution(kind="leak", message=" ".join(leaking)))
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
    )
    _write_tables(problem, rows, list(features), form, into)
    if problem.test:
        write_delivery_rows(rows.keys[len(rows.parts) :], copied, private)
    else:
        wanted = np.sort(rows.kept_back)
        write_delivery_rows(rows.keys[wanted], copied.iloc[wanted], private)
    inputs = {
        "id": problem.id,
        "habits": cleaner.habits,
        "assets": named,
        "has_test_rows": bool(problem.test),
        "other_files": others,
    }
    (private / "inputs.json").write_text(json.dumps(inputs))
    columns = _describe_columns(problem, form, features, rows)
    (data / "columns.json").write_text(json.dumps(columns, indent=1))
    write_texts(problem.source, columns, sorted({name.split("/")[0] for name in others}), into)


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
    while name in taken:
        name = f"row_{name}"
    return name


def _clean_rows(problem: Problem, cleaner: Cleaner, features: dict[str, str]) -> pd.DataFrame:
    kinds = features | {name: cleaner.kind(name) for name in (problem.group, problem.time) if name}
    columns = {name: cleaner.clean(name, kind, strict=name == problem.time) for name, kind in kinds.items()}
    if time := problem.time:
        unordered = columns[time].index[(columns[time] == "") | (kinds[time] not in ("number", "date"))]
        if len(unordered):
            raise EventflowError(
                f"{problem.train.cite(time, unordered[0])}, and --time-column needs a number or a date "
                "such as 2024-01-31 in every row. Correct the cell, or name another column."
            )
    frames = [pd.DataFrame(columns | dict(problem.labels.values.items()))]
    if problem.test:
        frames.append(clean_like(frames[0], Cleaner(problem.test, cleaner.habits), features))
    cells = pd.concat(frames, ignore_index=True).fillna("")
    return with_even_dates(cells, kinds)


def with_even_dates(cells: pd.DataFrame, kinds: dict[str, str]) -> pd.DataFrame:
    """Give all the dates of a column a time of day if one has it, so that one format reads them."""
    for name, kind in kinds.items():
        if kind == "date" and (lengths := cells[name].str.len()).max() > 10:
            cells[name] = cells[name].mask(lengths == 10, cells[name] + " 00:00:00")
    return cells


def _arrange(problem: Problem, cells: pd.DataFrame, key: str, seed: int) -> Rows:
    count = len(problem.labels.values)
    random = secret_random(problem.labels, seed)
    groups = None
    times = None
    if problem.group:
        groups = pd.factorize(cells[problem.group][:count])[0]
    if problem.time:
        moments = cells[problem.time][:count]
        numbers = pd.to_numeric(moments, errors="coerce")
        times = pd.factorize(moments if numbers.isna().any() else numbers, sort=True)[0]
    parts = split(problem.labels, groups, times, random)
    order = random.permutation(count)
    if times is not None:
        order = order[np.argsort(times[order], stable=True)]
    train = order[parts[order] == TRAIN]
    kept_back = order[parts[order] != TRAIN]
    test = random.permutation(np.concatenate([kept_back, np.arange(count, len(cells))]))
    keys = np.argsort(np.concatenate([test, train])) + 1
    problem.notices += _split_notices(problem.labels, parts, kept_back)
    cells = pd.concat([pd.Series(keys, name=key), cells], axis=1)
    return Rows(cells, parts, np.arange(count) if groups is None else groups, train, test, kept_back, keys)


def _split_notices(labels: Labels, parts: Array, kept_back: Array) -> list[str]:
    search = int((parts == SEARCH).sum())
    sizes = (
        f"Of {len(parts):,} labelled rows, {search:,} are kept back for the search score and "
        f"{len(kept_back) - search:,} for the holdout score."
    )
    if search < 30:
        sizes += " So few rows give noisy scores."
    notices = [sizes]
    for name, classes in labels.classes.items():
        scored = set(labels.values[name].iloc[kept_back])
        if unscored := [label for label in classes if label not in scored]:
            notices.append(
                f"No kept-back row has {name!r} = {listing(unscored, 5)}, so the scores say nothing of that."
            )
    return notices


def _write_tables(problem: Problem, rows: Rows, features: list[str], form: Form, into: Path) -> None:
    data = into / "data"
    private = into / "private"
    kept = rows.kept_back
    rows.cells.iloc[rows.train].to_csv(data / "train.csv", index=False)
    rows.cells.iloc[kept].to_csv(private / "kept_back.csv", index=False)
    # A group or time that only labelled rows have would mark the kept-back ones, so it is left empty.
    header = [name for name in rows.cells if name not in form.outputs]
    test = rows.cells.iloc[rows.test][[form.id, *features]].reindex(columns=header)
    test.to_csv(data / "test.csv", index=False)
    parts = np.where(rows.parts[kept] == SEARCH, "search", "holdout")
    answers = pd.DataFrame({"key": rows.keys[kept], "part": parts, "group": rows.groups[kept]})
    truth = problem.labels.truth().iloc[kept].reset_index(drop=True)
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
