"""The folder `origins/` of a built package, which makes each origin's data view. It needs no pandas."""

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from eventflow.tables.submission import Array


@dataclass(frozen=True, kw_only=True)
class Window:
    """One origin. The artifact has the forecasts of all origins, in their order."""

    origin: str
    part: str  # "search", "holdout", or "future" for the one that is delivered.
    rows: int  # To forecast.
    train_bytes: int  # The history is in order of time, so its train.csv is the start of history.csv.


def save_windows(windows: list[Window], folder: Path) -> None:
    (folder / "windows.json").write_text(json.dumps([asdict(window) for window in windows]))


def load_windows(folder: Path) -> list[Window]:
    return [Window(**fields) for fields in json.loads((folder / "windows.json").read_bytes())]


def window_numbers(windows: list[Window], places: Array) -> Array:
    """The window that each of these rows of the artifact belongs to, from 0."""
    return np.cumsum([window.rows for window in windows]).searchsorted(places, side="right")


def write_view(folder: Path, number: int, into: Path) -> None:
    """The data of one origin. These are copies, with nothing later in them."""
    shutil.copytree(folder / str(number), into, copy_function=shutil.copyfile)
    with (folder / "history.csv").open("rb") as history:
        (into / "train.csv").write_bytes(history.read(load_windows(folder)[number].train_bytes))
