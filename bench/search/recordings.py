"""The rows of the training task. No researcher is shown this file."""

from pathlib import Path

import numpy as np

ROWS, CHANNELS, STEPS = 3000, 3, 48
# A class is two shapes in order. Each order has its reverse, so finding the shapes is not enough.
CLASSES = [(0, 1), (1, 0), (2, 3), (3, 2), (0, 2), (2, 0), (1, 3), (3, 1)]
SHAPES = np.random.default_rng(7411).normal(size=(6, CHANNELS, 5))


def recording(rng: np.random.Generator, label: int) -> np.ndarray:
    signal = rng.normal(0, 0.55, (CHANNELS, STEPS))
    start = rng.integers(0, 16)
    places = (start, start + rng.integers(11, 20), rng.integers(0, 35))
    for shape, place in zip((*CLASSES[label], rng.integers(4, 6)), places, strict=True):
        length = rng.integers(9, 14)
        knots = np.pad(SHAPES[shape], ((0, 0), (1, 1)))
        drawn = np.array([np.interp(np.linspace(0, 6, length), range(7), row) for row in knots])
        signal[:, place : place + length] += drawn * rng.uniform(0.8, 1.5)
    signal += rng.normal(0, 0.15, (CHANNELS, STEPS)).cumsum(axis=1) + rng.normal(0, 1, (CHANNELS, 1))
    hum = np.sin(rng.uniform(2.2, 2.6) * np.arange(STEPS) + rng.uniform(0, 2 * np.pi))
    signal += hum * rng.normal(0, 0.7, (CHANNELS, 1))
    signal += (rng.random((CHANNELS, STEPS)) < 0.015) * rng.normal(0, 7, (CHANNELS, STEPS))
    return signal * rng.lognormal(0, 0.4)


def write_rows(seed: int, features: Path, labels: Path) -> None:
    rng = np.random.default_rng(seed)
    classes = rng.integers(0, len(CLASSES), ROWS)
    rows = np.array([recording(rng, label) for label in classes], dtype=np.float32)
    noted = np.where(rng.random(ROWS) < 0.03, rng.integers(0, len(CLASSES), ROWS), classes)
    for path, values in ((features, rows), (labels, noted)):
        path.parent.mkdir(exist_ok=True)
        np.save(path, values)
