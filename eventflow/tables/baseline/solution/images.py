"""Cheap features of each row's picture: its size, colour, outline and texture."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SIDE = 64
WIDTH = 43  # The features of one picture.


def describe(path: Path) -> Any:
    with Image.open(path) as file:
        width, height = file.size
        file.draft("RGB", (SIDE, SIDE))
        colour = np.asarray(file.convert("RGB").resize((SIDE, SIDE))) / 255
    grey = colour.mean(axis=2)
    down, across = np.gradient(grey)
    edges = np.hypot(down, across)
    angles = np.histogram(np.arctan2(down, across) % np.pi, 8, (0, np.pi), weights=edges)[0]
    rings = np.hypot(*(np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2)).astype(int).ravel() // 6
    return np.concatenate(
        [
            np.log([width, height, width / height]),
            [edges.mean(), edges.std()],
            colour.mean(axis=(0, 1)),
            colour.std(axis=(0, 1)),
            angles / (angles.sum() + 1e-9),
            np.bincount(rings, grey.ravel()) / np.bincount(rings),
            grey.reshape(4, SIDE // 4, 4, SIDE // 4).mean(axis=(1, 3)).ravel(),
        ]
    )


def describe_all(patterns: Sequence[str], rows: Any, split: str) -> Any:
    """Features of each row's first readable picture, or NaN where it has none."""
    found = {}
    named = [name for name in rows if any(f"{{{name}}}" in pattern for pattern in patterns)]
    for index, pattern in product(range(len(rows)), patterns):
        path = pattern.replace("{split}", split)
        for name in named:
            path = path.replace(f"{{{name}}}", str(rows[name].iloc[index]))
        if index not in found:
            with suppress(OSError, ValueError, Image.DecompressionBombError):
                found[index] = describe(Path("data", path))
    print(f"Read a picture for {len(found)} of {len(rows)} {split} rows.")
    return np.array([found.get(index, np.full(WIDTH, np.nan)) for index in range(len(rows))])
