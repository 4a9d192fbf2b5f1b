"""Three noisy, interleaved spirals, and the loss that models are judged by."""

import numpy as np

CLASSES = 3


def points(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=count)
    radius = rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 7 * radius + rng.normal(0, 0.4, count)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), labels


def training_set() -> tuple[np.ndarray, np.ndarray]:
    return points(1000, seed=1)


def validation_set() -> tuple[np.ndarray, np.ndarray]:
    return points(4000, seed=2)


def log_loss(probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(-np.log(probabilities[np.arange(len(labels)), labels].clip(1e-12)).mean())
