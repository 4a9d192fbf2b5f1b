"""Finds the files that belong to single rows, and copies them under the rows' new keys."""

import os
import re
import shutil
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.file_types import is_table_file
from eventflow.tables.reading import TextTable
from eventflow.tables.submission import asset_path

SPLIT_WORD = r"(?i)(?<![a-z])(train|test)(?:ing)?(?![a-z])"
KEY = "\0"  # Stands for the row in a pattern until the key column has its name. No path can hold it.


@dataclass
class Asset:
    column: str  # The column whose values name the files.
    files: dict[int, str]  # By the table's row.


def list_files(entries: dict[str, Path], scratch: Path) -> dict[str, Path]:
    """Every file by its relative path. An archive counts as the folder that it unpacks to in `scratch`."""
    files = {}
    for name, entry in entries.items():
        if entry.suffix.lower() == ".zip" and not is_table_file(entry) and zipfile.is_zipfile(entry):
            if entry.stem in entries:
                continue
            name = entry.stem
            archive = entry
            entry = scratch / entry.stem
            _unpack(archive, entry)
            if (entry / name).is_dir():
                entry = entry / name
        if entry.is_file():
            files[name] = entry
        for folder, folders, names in os.walk(entry, followlinks=True):
            folders[:] = sorted(inner for inner in folders if not inner.startswith((".", "__MACOSX")))
            prefix = name + folder.removeprefix(str(entry))
            found = {f"{prefix}/{file}": Path(folder, file) for file in sorted(names) if file[0] != "."}
            files |= {relative: path for relative, path in found.items() if path.is_file()}
    return files


def _unpack(archive: Path, into: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(into)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise EventflowError(f"Cannot unpack {archive}: {error}. Unpack it there yourself.") from error


def find_assets(
    files: list[str], table: TextTable, columns: list[str], split: str, labels: pd.DataFrame | None = None
) -> dict[str, Asset]:
    """The rows' files, by their pattern in the data view. The first of `columns` wins a tie."""
    if not files:
        return {}
    readings = {file: _readings(file) for file in files}
    values = {value for pairs in readings.values() for value, _ in pairs}
    found: dict[str, Asset] = {}
    for column in columns:
        cells = table.cells[column].str.strip().str.replace("\\", "/").str.removeprefix("./")
        named = cells[cells.astype(object).isin(values)]  # Arrow would convert all the values each time.
        # A few rows may lack a file or share one. In any but the first column, a few matches are chance.
        least_share = 0.02 if column == columns[0] else 0.5
        if named.nunique() < max(0.9 * len(named), len(cells) * least_share):
            continue
        for pattern, matched in _match_rows(named, readings, split, labels).items():
            if pattern not in found or len(matched) > len(found[pattern].files):
                found[pattern] = Asset(column, matched)
    return found


def _match_rows(
    named: pd.Series, readings: dict[str, list[tuple[str, str]]], split: str, labels: pd.DataFrame | None
) -> dict[str, dict[int, str]]:
    """For each pattern, the file of each row. A file of the other split counts only if named in full."""
    other_split = "test" if split == "train" else "train"
    rows = named.groupby(named).groups
    matches: dict[str, dict[int, str]] = defaultdict(dict)
    for file, pairs in readings.items():
        for value, pattern in pairs:
            if value not in rows:
                continue
            if value != file and other_split in re.findall(SPLIT_WORD, pattern.lower()):
                continue
            for row in rows[value]:
                row_labels = [] if labels is None else list(labels.loc[row])
                matches[_neutral(pattern, row_labels)][row] = file
            break
    return matches


def _readings(file: str) -> list[tuple[str, str]]:
    """The cell values that could name this file, each with the pattern that it would imply."""
    *folders, name = file.split("/")
    stem, suffix = os.path.splitext(name)
    here = "/".join(folders)
    readings = [(name, f"{here}/{KEY}{suffix}"), (stem, f"{here}/{KEY}{suffix}")]
    for depth, folder in enumerate(folders):
        # A path in a cell may say anything, the label included, so none of it is kept.
        readings.append(("/".join([*folders[depth:], name]), f"files/{KEY}{suffix}"))
        if depth:
            inner = "/".join([*folders[depth + 1 :], name]).replace(folder, KEY)
            readings.append((folder, "/".join([*folders[:depth], KEY, inner])))
    return readings


def _neutral(pattern: str, labels: list[str]) -> str:
    """The pattern without what would tell rows apart: their split, and a folder named after their class."""
    *folders, name = pattern.split("/")
    named = {label.casefold() + ending for label in labels for ending in ("", "s")}
    folders = [folder for folder in folders if folder and folder.casefold() not in named] or ["files"]
    return re.sub(SPLIT_WORD, "{split}", "/".join([*folders, name]))


def copy_assets(files: dict[int, Path], pattern: str, id_column: str, split: str, data: Path) -> None:
    """Copy in key order. A hard link would keep the original's inode and mtime, which reveal its split."""
    for key in sorted(files):
        target = data / asset_path(pattern, id_column, split, key)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(files[key], target)
