"""One model with one setting: how it is validated, fitted and asked."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .problem import TargetProblem, Units
from .table import FeatureTable, Matrix


@dataclass(frozen=True)
class Logarithms:
    """How a long-tailed target is learnt in logarithms, and given back in the usual units."""

    mean: float
    spread: float
    lowest: float
    highest: float
    scale: float = 1.0

    @classmethod
    def of(cls, problem: TargetProblem) -> "Logarithms":
        logs = np.log(problem.values)
        return cls(logs.mean(), logs.std(), problem.values.min(), logs.max())

    def encode(self, amounts: Matrix) -> Matrix:
        return (np.log(amounts.clip(min=self.lowest)) - self.mean) / self.spread

    def decode(self, scores: Matrix) -> Matrix:
        return self.scale * np.exp(np.minimum(scores * self.spread + self.mean, self.highest + 0.2))


@dataclass(frozen=True)
class Learner:
    setting: str
    view: tuple[Any, ...]  # A method of FeatureTable, and its arguments.
    estimator: Any  # It has `fit` and `predict`, as in scikit-learn.
    logs: Logarithms | None = None
    units: Units | None = None  # Set by `fitted`, for a number.
    classes: int = 0  # Set by `fitted`.

    def labels(self, problem: TargetProblem) -> Matrix:
        """A regressor learns classes as columns of zeros and ones."""
        if self.logs:
            return self.logs.encode(problem.values)
        if problem.classes and not _is_classifier(self.estimator):
            return np.eye(problem.classes)[problem.y]
        return problem.y

    def fitted(self, problem: TargetProblem, rows: Matrix = slice(None)) -> "Learner":
        estimator = deepcopy(self.estimator)
        if self.view == ("raw",):
            estimator.level_counts = problem.table.level_counts
        estimator.fit(problem.matrix(self.view)[rows], self.labels(problem)[rows])
        return replace(self, estimator=estimator, classes=problem.classes, units=problem.units)

    def raw_scores(self, matrix: Matrix) -> Matrix:
        """A column for each class, in the manner of a logarithm of its probability, or one for a number."""
        model = self.estimator
        if not _is_classifier(model):
            return model.predict(matrix).reshape(matrix.shape[0], -1) * (5 if self.classes else 1)
        if hasattr(model, "decision_function"):
            return per_class(model.decision_function(matrix))
        return np.log(model.predict_proba(matrix) + 0.01 / self.classes)

    def scores(self, table: FeatureTable) -> Matrix:
        scores = self.raw_scores(table.view(*self.view))
        return self.units.encode(self.logs.decode(scores)) if self.logs and self.units else scores


class Validated(NamedTuple):
    learner: Learner  # Not fitted.
    held: Matrix  # Out-of-fold scores, in the order of `TargetProblem.held`.


def validate(problem: TargetProblem, learner: Learner) -> Validated:
    matrix = problem.matrix(learner.view)
    held = [learner.fitted(problem, fit).raw_scores(matrix[rows]) for fit, rows in problem.folds]
    return in_usual_units(problem, learner, np.vstack(held))


def in_usual_units(problem: TargetProblem, learner: Learner, held: Matrix) -> Validated:
    if learner.logs is None or problem.units is None:
        return Validated(learner, held)
    # The exponential of a mean logarithm falls short of the mean.
    scale = problem.values[problem.held].mean() / learner.logs.decode(held).mean()
    logs = replace(learner.logs, scale=scale)
    learner = replace(learner, setting=f"{learner.setting}, in logs", logs=logs)
    return Validated(learner, problem.units.encode(logs.decode(held)))


def per_class(scores: Matrix) -> Matrix:
    return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores


def _is_classifier(estimator: Any) -> bool:
    return hasattr(estimator, "decision_function") or hasattr(estimator, "predict_proba")
