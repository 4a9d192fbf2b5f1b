"""One target to learn: its labels, its validation folds, and how models' scores become predictions."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax

from .table import FeatureTable, Matrix


class ModelCandidate(NamedTuple):
    """A model with one setting. Its scores have one column per class, or a single one for regression."""

    setting: str
    held: Matrix  # Out-of-fold scores, in the order of `TargetProblem.held`.
    predict: Callable[[], Matrix]  # Fits on all labelled rows and scores the test rows.


class TargetProblem:
    def __init__(self, table: FeatureTable, target: str, folds: int, threads: int, seed: int) -> None:
        self.table = table
        self.threads = threads
        self.seed = seed
        self.metric = table.columns["metric"]
        self.absolute = self.metric in ("mae", "wape", "mape")  # Errors count by their size, not its square.
        labels = table.train[target].dropna()
        self.rows = labels.index.to_numpy()
        self.names = table.columns["classes"].get(target, [])
        self.amounts: Matrix = None  # The labels, if they are positive with a long tail, as prices are.
        if self.names:
            self.present, self.y = np.unique(pd.Index(self.names).get_indexer(labels), return_inverse=True)
        else:
            values = labels.astype(float)
            self.floor = 0 if values.min() >= 0 or self.metric == "rmsle" else -np.inf
            # A median survives a logarithm, so absolute errors gain from one on skewed targets too.
            skewed = self.absolute and self.floor == 0 and (values.skew() > 1 or self.metric == "mape")
            self.logged = self.metric == "rmsle" or skewed
            if not self.logged and values.min() > 0 and values.skew() > 0.75:
                self.amounts = values.to_numpy()
            if self.logged:
                values = np.log1p(values.clip(lower=0))
            self.mean = values.mean()
            self.spread = values.std(ddof=0) or 1.0
            self.y = ((values - self.mean) / self.spread).to_numpy()
        self.classes = len(self.present) if self.names else 0
        self.folds = self.make_folds(folds)
        self.held = np.concatenate([self.rows[:0], *(held for _, held in self.folds)])

    def make_folds(self, count: int) -> list[tuple[Matrix, Matrix]]:
        """Pairs of rows to fit and to validate. One fold holds back a fifth of the rows."""
        columns = self.table.columns
        rows = self.table.train.loc[self.rows]
        parts = 5 if count == 1 else count
        random = np.random.default_rng(self.seed)
        timed = columns["time"] and rows[columns["time"]].nunique() > 2
        if timed:
            # Each fold is a block of the later half, predicted from the rows before it.
            age = rows[columns["time"]].rank(method="max", pct=True, na_option="top").to_numpy()
            fold = np.ceil((1 - age) * (5 if count == 1 else 2 * count) + 1e-9) - 1
        elif columns["group"] and rows[columns["group"]].nunique() > 1:
            group = pd.factorize(rows[columns["group"]], use_na_sentinel=False)[0]
            fold = random.permutation(group.max() + 1)[group] % parts
        elif columns.get("duplicates"):
            group = rows.groupby(list(columns["features"]), dropna=False).ngroup().to_numpy()
            fold = random.permutation(group.max() + 1)[group] % parts
        else:
            fold = np.lexsort((random.random(len(rows)), self.y)).argsort() % parts
        folds = []
        for index in range(count):
            fit = fold > index if timed else fold != index
            held = fold == index
            if self.classes:  # A class that the fold could not learn is moved to its fitting side.
                unseen = ~np.isin(self.y, self.y[fit])
                fit = fit | unseen
                held = held & ~unseen
            if held.any() and fit.sum() > max(2, self.classes):
                folds.append((np.flatnonzero(fit), np.flatnonzero(held)))
        return folds

    def split(self, matrix: Matrix) -> tuple[Matrix, Matrix]:
        return matrix[self.rows], matrix[self.table.size :]

    def in_logs(
        self, model: Callable[["TargetProblem"], Iterable[ModelCandidate]]
    ) -> Iterator[ModelCandidate]:
        """A model's candidates when it learns the target's logarithm. Their scores are in the usual units."""
        values = self.amounts
        view = copy(self)
        logs = np.log(values)
        view.y = (logs - logs.mean()) / logs.std()
        view.amounts = None

        def restored(candidate: ModelCandidate) -> ModelCandidate:
            def unlogged(scores: Matrix) -> Matrix:
                return np.exp(np.minimum(scores * logs.std() + logs.mean(), logs.max()))

            # The exponential of a mean logarithm falls short of the mean.
            scale = values[self.held].mean() / unlogged(candidate.held).mean()

            def back(scores: Matrix) -> Matrix:
                return (scale * unlogged(scores) - self.mean) / self.spread

            return ModelCandidate(
                f"{candidate.setting}, in logs", back(candidate.held), lambda: back(candidate.predict())
            )

        return map(restored, model(view))

    def pool(self, held: list[Matrix]) -> tuple[float, Callable[[list[Matrix]], Matrix]]:
        """Learn weights for models' scores. Returns the validation loss and the rule to apply.

        For one classifier this is calibration; for several models it is stacking.
        """
        some = slice(None, None, 1 + len(self.held) * max(1, self.classes) // 500_000)
        y = self.y[self.held][some]
        held = [scores[some] for scores in held]
        if not self.classes:
            weights = nnls(np.hstack(held), y)[0] + 1e-9
            weights /= weights.sum()
            errors = np.hstack(held) @ weights - y
            loss = np.abs(errors).mean() if self.absolute else np.sqrt(np.mean(errors**2))
            return loss * self.spread, lambda scores: np.hstack(scores) @ weights
        views = stacking_inputs(held)
        # Soft labels keep the weights finite when no validation row is wrong.
        truth = np.eye(self.classes)[y] * (1 - 0.3 / len(y)) + 0.3 / len(y) / self.classes
        count = len(views)
        prior = 2 * self.classes / len(y)

        def logs(weights: Matrix, views: Matrix) -> Matrix:
            return log_softmax(np.tensordot(weights[:count], views, 1) + weights[count:], axis=1)

        def objective(weights: Matrix) -> tuple[float, Matrix]:
            log = logs(weights, views)
            bias = weights[count:]
            error = (np.exp(log) - truth) / len(y)
            gradient = np.concatenate([np.tensordot(views, error, 2), error.sum(axis=0) + prior * bias])
            return -(truth * log).sum() / len(y) + prior * bias @ bias / 2, gradient

        start = np.concatenate([np.full(count, 1 / count), np.zeros(self.classes)])
        bounds = [(1e-3, None)] * count + [(None, None)] * self.classes
        best = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": 100})
        return best.fun, lambda scores: np.exp(logs(best.x, stacking_inputs(scores)))

    def restore(self, held: Matrix, test: Matrix) -> Matrix:
        """Pooled predictions in the submission's terms: the target's units, or a column for every class."""
        if not self.names:
            values = test * self.spread + self.mean
            return np.maximum(np.expm1(values) if self.logged else values, self.floor).reshape(-1, 1)
        full = np.full((len(test), len(self.names)), 0.5 / len(self.y))  # For classes that a sample missed.
        weighted = test * self.class_weights(held)
        full[:, self.present] = weighted / weighted.sum(axis=1, keepdims=True) + 1e-9
        return full / full.sum(axis=1, keepdims=True)

    def class_weights(self, held: Matrix) -> Any:
        """F1 and MCC reward predicting a rare class even where another is a little likelier."""
        if self.metric not in ("f1", "mcc") or not len(held):
            return 1.0
        from sklearn.metrics import f1_score, matthews_corrcoef

        def score(weights: Matrix) -> Any:
            named = (held * weights).argmax(axis=1)
            if self.metric == "mcc":
                return matthews_corrcoef(self.y[self.held], named)
            return f1_score(self.y[self.held], named, average="binary" if self.classes == 2 else "macro")

        options = [np.bincount(self.y) ** -power for power in np.linspace(0, 1, 5)]
        if self.classes == 2:
            options += [np.array([1, 1.5]), np.array([1, 2])]
        return max(options, key=score)


def stacking_inputs(scores: list[Matrix]) -> Matrix:
    """Each model's log-probabilities, as they are and damped, as some models are wildly overconfident."""
    logs = [np.maximum(log_softmax(each.astype(float), axis=1), -200) for each in scores]
    return np.stack([*logs, *(-np.log1p(-log) for log in logs)])
