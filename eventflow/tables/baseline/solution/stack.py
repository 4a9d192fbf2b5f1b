"""Chooses settings and weighs models, by their out-of-fold scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar, nnls
from scipy.special import log_softmax, softmax

from .learner import Validated
from .problem import TargetProblem
from .table import Matrix

MOST_CELLS = 500_000  # Of one model's scores. More would only slow the weighing.
LEAST_SHARE = 0.03  # A model with less is not worth fitting.
# How strongly the weights are drawn towards equal ones, in rows' worth of evidence.
NUMBER_SHRINKAGE = 20
CLASS_SHRINKAGE = 10


@dataclass(frozen=True)
class NumberStack:
    """On an unusual row, a model in logarithms can be wildly wrong. So the others' median tethers it."""

    weights: Matrix
    steady: Matrix  # Which members set the median.
    reach: float = np.inf  # How far from it a member may be.

    def apply(self, scores: list[Matrix]) -> Matrix:
        members = np.hstack(scores)
        middle = np.median(members[:, self.steady], axis=1, keepdims=True)
        return members.clip(middle - self.reach, middle + self.reach) @ self.weights[:, None]

    def tethered(self, y: Matrix, held: list[Matrix]) -> "NumberStack":
        """With the shortest reach that costs next to nothing on the validation rows."""

        def error(stack: NumberStack) -> float:
            return float(np.sqrt(np.mean((stack.apply(held)[:, 0] - y) ** 2)))

        free = error(self)
        stacks = (replace(self, reach=times * free) for times in (1.5, 3, 6, 12))
        return next((stack for stack in stacks if error(stack) <= 1.005 * free), self)


@dataclass(frozen=True)
class Calibration:
    """Weighs a model's log-probabilities as they are and damped, as some models are wildly overconfident."""

    weights: Matrix
    bias: Matrix

    @staticmethod
    def views(scores: Matrix) -> Matrix:
        logs = np.maximum(log_softmax(scores.astype(float), axis=1), -200)
        return np.stack([logs, -np.log1p(-logs)])

    @classmethod
    def learn(cls, truth: Matrix, scores: Matrix) -> "Calibration":
        rows, classes = truth.shape
        views = cls.views(scores)
        prior = 2 * classes / rows

        def objective(both: Matrix) -> tuple[float, Matrix]:
            bias = both[2:]
            logs = log_softmax(np.tensordot(both[:2], views, 1) + bias, axis=1)
            error = (np.exp(logs) - truth) / rows
            gradient = np.concatenate([np.tensordot(views, error, 2), error.sum(axis=0) + prior * bias])
            return -(truth * logs).sum() / rows + prior * bias @ bias / 2, gradient

        start = np.concatenate([[0.5, 0.5], np.zeros(classes)])
        bounds = [(1e-3, None)] * 2 + [(None, None)] * classes
        best = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 50}).x
        return cls(best[:2], best[2:])

    def apply(self, scores: Matrix) -> Matrix:
        return log_softmax(np.tensordot(self.weights, self.views(scores), 1) + self.bias, axis=1)


@dataclass(frozen=True)
class ClassStack:
    weights: Matrix
    calibrations: list[Calibration]
    present: Matrix  # The classes that were learnt, among all `count`.
    count: int
    favour: Any = 1.0  # A factor for each class that was learnt.

    def probabilities(self, scores: list[Matrix]) -> Matrix:
        logs = [calibration.apply(each) for calibration, each in zip(self.calibrations, scores, strict=True)]
        return softmax(np.tensordot(self.weights, logs, 1) + np.log(self.favour), axis=1)

    def apply(self, scores: list[Matrix]) -> Matrix:
        full = np.full((len(scores[0]), self.count), 1e-4)
        full[:, self.present] = self.probabilities(scores) + 1e-9
        return full / full.sum(axis=1, keepdims=True)


Stack = NumberStack | ClassStack


def loss_of(problem: TargetProblem, held: Matrix) -> float:
    """An error in the target's units, or the log loss at the best temperature."""
    y, (held,) = _thinned(problem.y[problem.held], [held])
    if problem.units:
        errors = abs(held[:, 0] - y)
        return (
            float(errors.mean() if problem.absolute else np.sqrt(np.mean(errors**2))) * problem.units.spread
        )
    truth = _soft_labels(y, problem.classes)

    def log_loss(sharpness: float) -> float:
        return float(-(truth * log_softmax(held * np.exp(sharpness), axis=1)).sum() / len(y))

    return float(minimize_scalar(log_loss, bounds=(-5, 3), options={"xatol": 0.02}).fun)


def best_setting(
    problem: TargetProblem, settings: Iterable[Validated]
) -> tuple[Validated | None, float, int]:
    """Settings come in order of flexibility, so the first that is worse ends the search.

    Returns the best, its loss, and how many were tried.
    """
    best = None
    least = np.inf
    tries = 0
    for one in settings:
        tries += 1
        loss = loss_of(problem, one.held)
        if loss < least:
            best = one
            least = loss
        elif loss > 1.002 * least:
            break
    return best, least, tries


def learn_stack(problem: TargetProblem, y: Matrix, models: list[Validated]) -> tuple[Stack, dict[int, float]]:
    """Also returns the share of each model that it needs, by the model's place."""
    y, held = _thinned(y, [model.held for model in models])
    stack: Stack
    if problem.classes:
        truth = _soft_labels(y, problem.classes)
        calibrations = [Calibration.learn(truth, scores) for scores in held]
        logs = np.stack([one.apply(scores) for one, scores in zip(calibrations, held, strict=True)])
        kept, weights = _pruned(_class_weights(truth, logs))
        stack = ClassStack(weights, [calibrations[i] for i in kept], problem.present, len(problem.names))
        if problem.metric in ("f1", "mcc"):
            stack = replace(
                stack, favour=_favour(problem.metric, y, stack.probabilities([held[i] for i in kept]))
            )
    else:
        errors = np.hstack(held) - y[:, None]
        kept, weights = _pruned(_number_weights(errors, problem.absolute))
        is_steady = np.array([model.learner.logs is None for model in models])
        if is_steady.any() and not is_steady[kept].any():
            # Models in logarithms go wrong together, so they cannot tether each other. The first other
            # model stays for that alone. It is usually boosting, which does not extrapolate.
            kept = np.append(kept, is_steady.argmax())
            weights = np.append(weights, 0)
        steady = is_steady[kept]
        stack = NumberStack(weights, steady | ~steady.any()).tethered(y, [held[i] for i in kept])
    return stack, dict(zip(kept.tolist(), weights / weights.sum(), strict=True))


def _thinned(y: Matrix, held: list[Matrix]) -> tuple[Matrix, list[Matrix]]:
    step = 1 + held[0].size // MOST_CELLS
    return y[::step], [scores[::step] for scores in held]


def _soft_labels(y: Matrix, classes: int) -> Matrix:
    """They keep the weights finite when no validation row is wrong."""
    return np.eye(classes)[y] * (1 - 0.3 / len(y)) + 0.3 / len(y) / classes


def _pruned(weights: Matrix) -> tuple[Matrix, Matrix]:
    kept = np.flatnonzero(weights >= min(LEAST_SHARE * weights.sum(), weights.max()))
    return kept, weights[kept] * weights.sum() / weights[kept].sum()


def _number_weights(errors: Matrix, absolute: bool) -> Matrix:
    """Those that sum to 1 and give the least squared error, or about the least absolute one."""
    rows, count = errors.shape
    if absolute:
        sizes = abs(errors).mean(axis=1, keepdims=True)
        errors = errors / np.sqrt(sizes + 0.1 * sizes.mean() + 1e-12)
    products = errors.T @ errors
    products = products / (products.diagonal().min() + 1e-12) + NUMBER_SHRINKAGE / rows * np.eye(count)
    root = np.linalg.cholesky(products + 1e-12 * np.diag(products.diagonal()))
    weights = nnls(root.T, np.linalg.solve(root, np.ones(count)))[0]
    return weights / weights.sum()


def _class_weights(truth: Matrix, logs: Matrix) -> Matrix:
    rows = len(truth)
    pull = CLASS_SHRINKAGE / rows

    def objective(weights: Matrix) -> tuple[float, Matrix]:
        pooled = log_softmax(np.tensordot(weights, logs, 1), axis=1)
        loss = -(truth * pooled).sum() / rows
        shares = weights / weights.sum()
        gradient = np.tensordot(logs, np.exp(pooled) - truth, 2) / rows / loss
        gradient += 2 * pull * (shares - shares @ shares) / weights.sum()
        return np.log(loss) + pull * shares @ shares, gradient

    start = np.full(len(logs), 1 / len(logs))
    return minimize(objective, start, jac=True, bounds=[(1e-6, None)] * len(logs), options={"maxiter": 100}).x


def _favour(metric: str, y: Matrix, probabilities: Matrix) -> Matrix:
    """F1 and MCC reward predicting a rare class even where another is a little likelier."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    classes = probabilities.shape[1]

    def score(factors: Matrix) -> Any:
        named = (probabilities * factors).argmax(axis=1)
        if metric == "mcc":
            return matthews_corrcoef(y, named)
        return f1_score(y, named, average="binary" if classes == 2 else "macro")

    options = [np.bincount(y, minlength=classes).clip(min=1) ** -power for power in np.linspace(0, 1, 5)]
    if classes == 2:
        options += [np.array([1, 1.5]), np.array([1, 2])]
    return max(options, key=score)
