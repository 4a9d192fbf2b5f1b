"""The built-in metrics, each of one target.

They use numpy alone: importing scikit-learn would cost every evaluation a second, and its input checks would
dominate the thousands of calls that a blend makes. Tests hold each one to scikit-learn's value.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from eventflow.core.values import Direction
from eventflow.tables.submission import Array, decide


@dataclass(frozen=True)
class Metric:
    # Takes numbers and a column of predictions, or class indexes and a column of probabilities per class.
    # Returns NaN where the rows leave the metric undefined.
    measure: Callable[[Array, Array], float]
    direction: Direction
    takes: str  # "numbers", "probabilities" or "labels".
    title: str


def rmse(truth: Array, predicted: Array) -> float:
    return float(np.sqrt(np.mean((truth - predicted[:, 0]) ** 2)))


def rmsle(truth: Array, predicted: Array) -> float:
    return rmse(np.log1p(truth), np.log1p(predicted))


def mae(truth: Array, predicted: Array) -> float:
    return float(np.mean(abs(truth - predicted[:, 0])))


def r2(truth: Array, predicted: Array) -> float:
    return float(1 - rmse(truth, predicted) ** 2 / truth.var()) if np.ptp(truth) else np.nan


def log_loss(truth: Array, predicted: Array) -> float:
    epsilon = np.finfo(float).eps
    return float(-np.log(predicted[np.arange(len(truth)), truth].clip(epsilon, 1 - epsilon)).mean())


def roc_auc(truth: Array, predicted: Array) -> float:
    """With more than two classes, the mean over the classes present of each against the rest."""
    present = np.unique(truth)
    areas = []
    if len(present) < 2:
        return np.nan
    labels = [1] if predicted.shape[1] == 2 else present
    for label in labels:
        hits = predicted[truth == label, label]
        rest = np.sort(predicted[truth != label, label])
        below = np.searchsorted(rest, hits, "left") + np.searchsorted(rest, hits, "right")
        areas.append(below.mean() / 2 / len(rest))
    return float(np.mean(areas))


def accuracy(truth: Array, predicted: Array) -> float:
    labels = predicted[:, 0] if predicted.shape[1] == 1 else decide(predicted, "accuracy")
    return float(np.mean(truth == labels))


def confusion(truth: Array, predicted: Array, metric: str) -> Array:
    size = predicted.shape[1]
    return np.bincount(truth * size + decide(predicted, metric), minlength=size**2).reshape(size, size)


def f1(truth: Array, predicted: Array) -> float:
    """Of the second class where there are two; otherwise the mean over the classes that occur."""
    counts = confusion(truth, predicted, "f1")
    totals = counts.sum(axis=0) + counts.sum(axis=1)
    scores = 2 * counts.diagonal() / totals.clip(min=1)
    return float(scores[1] if len(counts) == 2 else scores[totals > 0].mean())


def qwk(truth: Array, predicted: Array) -> float:
    counts = confusion(truth, predicted, "qwk")
    costs = np.subtract.outer(np.arange(len(counts)), np.arange(len(counts))) ** 2
    by_chance = (costs * np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() / len(truth)
    return float(1 - (costs * counts).sum() / by_chance) if by_chance else np.nan


METRICS = {
    "rmse": Metric(rmse, "minimize", "numbers", "root mean squared error"),
    "rmsle": Metric(rmsle, "minimize", "numbers", "root mean squared logarithmic error"),
    "mae": Metric(mae, "minimize", "numbers", "mean absolute error"),
    "r2": Metric(r2, "maximize", "numbers", "coefficient of determination"),
    "log_loss": Metric(log_loss, "minimize", "probabilities", "logarithmic loss"),
    "roc_auc": Metric(roc_auc, "maximize", "probabilities", "area under the ROC curve"),
    "accuracy": Metric(accuracy, "maximize", "labels", "share of rows that are predicted right"),
    "f1": Metric(f1, "maximize", "labels", "F1 of the second of two classes, or the mean F1 of more"),
    "qwk": Metric(qwk, "maximize", "labels", "quadratic weighted kappa"),
}


def mean_score(metric: str, truth: Array, blocks: list[Array]) -> float:
    """The mean over the targets, which are the columns of `truth`, for which the metric is defined."""
    scores = [METRICS[metric].measure(truth[:, place], block) for place, block in enumerate(blocks)]
    defined = [score for score in scores if not np.isnan(score)]
    return sum(defined) / len(defined) if defined else np.nan
