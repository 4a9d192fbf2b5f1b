"""The built-in metrics, each of one target.

They use numpy alone: importing scikit-learn would cost every evaluation a second, and its input checks would
dominate the thousands of calls that a blend makes. Tests hold each one to scikit-learn's value.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from eventflow.core.values import Direction
from eventflow.tables.submission import Array, decide


@dataclass(frozen=True)
class Metric:
    # Takes numbers and a column of predictions, or class indexes and a column of probabilities per class.
    # Returns NaN where the rows leave the metric undefined.
    measure: Callable[[Array, Array], float]
    direction: Direction
    takes: str  # "numbers", "probabilities", "labels" or "text".
    title: str
    scores_one_class: bool = False  # Of two classes, it scores the second: the positive one.


def rmse(truth: Array, predicted: Array) -> float:
    return float(np.sqrt(np.mean((truth - predicted[:, 0]) ** 2)))


def rmsle(truth: Array, predicted: Array) -> float:
    return rmse(np.log1p(truth), np.log1p(predicted))


def mae(truth: Array, predicted: Array) -> float:
    return float(np.mean(abs(truth - predicted[:, 0])))


def r2(truth: Array, predicted: Array) -> float:
    return float(1 - rmse(truth, predicted) ** 2 / truth.var()) if np.ptp(truth) else np.nan


def wape(truth: Array, predicted: Array) -> float:
    return float(mae(truth, predicted) / abs(truth).mean()) if truth.any() else np.nan


def mape(truth: Array, predicted: Array) -> float:
    return float(np.mean(abs(1 - predicted[:, 0] / truth))) if truth.all() else np.nan


def pearson(truth: Array, predicted: Array) -> float:
    """A constant prediction tells nothing, so it scores 0."""
    if not np.ptp(truth):
        return np.nan
    if not (span := np.ptp(predicted)):
        return 0.0
    return float(np.corrcoef(truth, (predicted[:, 0] - predicted.min()) / span)[0, 1])


def spearman(truth: Array, predicted: Array) -> float:
    return pearson(_ranks(truth), _ranks(predicted[:, 0])[:, None])


def _ranks(values: Array) -> Array:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[places])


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


def average_precision(truth: Array, predicted: Array) -> float:
    """Of the second class where there are two; otherwise the mean over the classes present."""
    present = np.unique(truth)
    if len(present) < 2:
        return np.nan
    areas = []
    for label in [1] if predicted.shape[1] == 2 else present:
        hits = np.sort(predicted[truth == label, label])
        hits_above = len(hits) - np.searchsorted(hits, hits)
        rows_above = len(truth) - np.searchsorted(np.sort(predicted[:, label]), hits)
        areas.append(np.mean(hits_above / rows_above))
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


def mcc(truth: Array, predicted: Array) -> float:
    """A constant prediction tells nothing, so it scores 0."""
    shares = confusion(truth, predicted, "mcc") / len(truth)
    true = shares.sum(axis=1)
    guessed = shares.sum(axis=0)
    if np.count_nonzero(true) < 2:
        return np.nan
    if np.count_nonzero(guessed) < 2:
        return 0.0
    return float((shares.trace() - true @ guessed) / np.sqrt((1 - true @ true) * (1 - guessed @ guessed)))


def word_jaccard(truth: Array, predicted: Array) -> float:
    return float(np.mean(list(map(_word_overlap, truth, predicted[:, 0]))))


@lru_cache(maxsize=2**17)  # A bootstrap scores the same pairs hundreds of times.
def _word_overlap(first: str, second: str) -> float:
    ours = set(first.lower().split())
    theirs = set(second.lower().split())
    return len(ours & theirs) / len(ours | theirs) if ours or theirs else 1.0


METRICS = {
    "rmse": Metric(rmse, "minimize", "numbers", "root mean squared error"),
    "rmsle": Metric(rmsle, "minimize", "numbers", "root mean squared logarithmic error"),
    "mae": Metric(mae, "minimize", "numbers", "mean absolute error"),
    "r2": Metric(r2, "maximize", "numbers", "coefficient of determination"),
    "wape": Metric(wape, "minimize", "numbers", "sum of absolute errors over the sum of absolute values"),
    "mape": Metric(mape, "minimize", "numbers", "mean absolute percentage error, as a fraction"),
    "pearson": Metric(pearson, "maximize", "numbers", "Pearson correlation"),
    "spearman": Metric(spearman, "maximize", "numbers", "Spearman rank correlation"),
    "log_loss": Metric(log_loss, "minimize", "probabilities", "logarithmic loss"),
    "roc_auc": Metric(roc_auc, "maximize", "probabilities", "area under the ROC curve"),
    "average_precision": Metric(
        average_precision, "maximize", "probabilities", "area under the precision-recall curve", True
    ),
    "accuracy": Metric(accuracy, "maximize", "labels", "share of rows that are predicted right"),
    "f1": Metric(f1, "maximize", "labels", "F1 of one of two classes, or the mean F1 of more", True),
    "mcc": Metric(mcc, "maximize", "labels", "Matthews correlation coefficient"),
    "qwk": Metric(qwk, "maximize", "labels", "quadratic weighted kappa"),
    "word_jaccard": Metric(word_jaccard, "maximize", "text", "mean Jaccard overlap of the words"),
}


def mean_score(metric: str, truth: Array, blocks: list[Array]) -> float:
    """The mean over the targets, which are the columns of `truth`, for which the metric is defined."""
    scores = [METRICS[metric].measure(truth[:, place], block) for place, block in enumerate(blocks)]
    defined = [score for score in scores if not np.isnan(score)]
    return sum(defined) / len(defined) if defined else np.nan


def constant_score(metric: str, truth: Array, widths: list[int]) -> float:
    """The score of the best constant answer. `widths` counts the columns of each target's predictions."""
    rows = [_best_constant(metric, column, width) for column, width in zip(truth.T, widths, strict=True)]
    return mean_score(metric, truth, [np.broadcast_to(row, (len(truth), len(row))) for row in rows])


def _best_constant(metric: str, truth: Array, width: int) -> Array:
    if truth.dtype == object:
        return np.array([_best_text(metric, truth)], dtype=object)
    if metric == "f1" and width == 2:
        return np.array([0, 1])
    if METRICS[metric].takes != "numbers":
        return np.bincount(truth, minlength=width) / len(truth)
    if metric == "rmsle":
        number = np.expm1(np.log1p(truth).mean())
    elif metric in ("mae", "wape"):
        number = np.median(truth)
    elif metric == "mape" and truth.all():
        number = np.quantile(truth, 0.5, weights=1 / abs(truth), method="inverted_cdf")
    else:
        number = truth.mean()
    return np.array([number])


def _best_text(metric: str, truth: Array) -> str:
    """The commonest label or, where words earn a part of the score, perhaps the few commonest words."""
    commonest: str = Counter(truth).most_common(1)[0][0]
    if metric != "word_jaccard":
        return commonest
    some = truth[:: 1 + len(truth) // 1000]
    counts = Counter(word for text in some for word in sorted(set(text.lower().split())))
    words = [word for word, _ in counts.most_common(20)]
    texts = [commonest, *(" ".join(words[:count]) for count in range(1, len(words) + 1))]
    return max(texts, key=lambda text: sum(_word_overlap(label, text) for label in some))
