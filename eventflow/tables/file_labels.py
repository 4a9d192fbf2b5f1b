"""The training table of a competition whose labels are in its files' names, as in `train/dog.17.jpg`."""

import re
import zipfile
from pathlib import Path, PurePosixPath

import pandas as pd

from eventflow.tables.competitions import no_label_table
from eventflow.tables.reading import TextTable
from eventflow.tables.sources import Source

# Where a path may hold its label: in its folder, in a first word, or in a last word or flag.
PLACES = (r".*/([^/]+)/[^/]+", r".*/([^\W\d_]+)[._ -][^/]+", r".*/[^/]+[._ -]([01]|[^\W\d_]+)\.\w+")
LEAST_FILES_PER_CLASS = 5


def table_of_files(source: Source, sample: TextTable | None) -> TextTable:
    """A row for each training file, with the sample's columns: the file's name and its label."""
    if sample and source.folder and (paths := _training_files(source.folder)):
        found = [labels for place in PLACES if (labels := _labels(paths, place))]
        if found and (len(found) == 1 or found[0] == found[1]):
            key, *predicted = sample.cells
            target = predicted[0] if len(predicted) == 1 else "label"
            names = [PurePosixPath(path).name for path in paths]
            if len(set(names)) < len(names):
                names = ["/".join(path.split("/")[-2:]) for path in paths]
            cells = pd.DataFrame({key: names, target: found[0]}, index=range(1, len(paths) + 1), dtype=str)
            notice = f"The labels are read from the files' names, such as {found[0][0]!r} from {paths[0]!r}."
            return TextTable(source.folder / paths[0].split("/")[0], cells, notices=[notice])
    raise no_label_table(source, "it has no train.csv or labels.csv, and no labels in its files' names")


def _training_files(folder: Path) -> list[str]:
    """The paths under the training folder, or else in its archive."""
    for entry in sorted(folder.iterdir()):
        if not re.fullmatch(r"(?i)train(ing)?\d*(\.zip)?", entry.name):
            continue
        names = []
        if entry.is_dir():
            names = [str(path.relative_to(entry)) for path in entry.rglob("*") if path.is_file()]
        elif zipfile.is_zipfile(entry):
            with zipfile.ZipFile(entry) as archive:
                names = [
                    name.removeprefix(f"{entry.stem}/") for name in archive.namelist() if name[-1] != "/"
                ]
        return sorted(f"{entry.stem}/{name}" for name in names if not re.search(r"(^|/)(\.|__MACOSX)", name))
    return []


def _labels(paths: list[str], place: str) -> list[str] | None:
    matches = [re.fullmatch(place, path) for path in paths]
    labels = [match[1] for match in matches if match]
    are_classes = 2 <= len(set(labels)) <= len(paths) / LEAST_FILES_PER_CLASS
    return labels if len(labels) == len(paths) and are_classes else None
