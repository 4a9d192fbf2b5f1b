"""The estimators that scikit-learn lacks, or has in a form that is too slow for one row."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, optimize

from .table import Matrix


@dataclass
class Boosting:
    options: dict[str, Any]  # LightGBM's.
    level_counts: Matrix = ()  # Of the first columns, if those are categories.
    rounds: int = 0
    validated_rows: int = 1

    def rows(self, x: Matrix, y: Matrix) -> Any:
        import lightgbm

        # Splits on sets of levels overfit when there are only a few levels to choose from.
        categories = [index for index, count in enumerate(self.level_counts) if count > 4]
        return lightgbm.Dataset(x, y, categorical_feature=categories)

    def fit(self, x: Matrix, y: Matrix) -> None:
        import lightgbm

        slowing = 2 if len(x) < 20_000 else 1
        # More rows bear more rounds. Smaller steps cost one fit little, and smooth it as averaging would.
        rounds = int(slowing * self.rounds * np.sqrt(len(x) / self.validated_rows))
        options = self.options | {"learning_rate": self.options["learning_rate"] / slowing}
        self.booster = lightgbm.train(options, self.rows(x, y), max(1, rounds))

    def predict(self, x: Matrix) -> Matrix:
        return self.booster.predict(x, raw_score=True, num_threads=self.options["num_threads"])


class BoostingClassifier(Boosting):
    decision_function = Boosting.predict


@dataclass
class Forest:
    """Asks the trees directly, as scikit-learn's forests spend milliseconds on each call."""

    forest: Any

    def fit(self, x: Matrix, y: Matrix) -> None:
        self.forest.fit(x, y)

    def predict(self, x: Matrix) -> Matrix:
        x = np.ascontiguousarray(x, dtype=np.float32)
        trees = self.forest.estimators_
        return sum(tree.tree_.predict(x).reshape(len(x), -1) for tree in trees) / len(trees)


class ForestClassifier(Forest):
    predict_proba = Forest.predict


@dataclass
class Seeds:
    """The mean of one estimator over several seeds."""

    estimator: Any
    count: int

    def fit(self, x: Matrix, y: Matrix) -> None:
        seeds = range(self.estimator.random_state, self.estimator.random_state + self.count)
        x = x.astype(np.float32)
        self.fits = [deepcopy(self.estimator).set_params(random_state=seed).fit(x, y) for seed in seeds]

    def predict(self, x: Matrix) -> Matrix:
        return np.mean([getattr(one, "predict_proba", one.predict)(x) for one in self.fits], axis=0)


class SeedsClassifier(Seeds):
    predict_proba = Seeds.predict


@dataclass
class Bayes:
    """Naive Bayes on the terms that its own rows have. New rows lose the others, so a fold's must too."""

    smoothing: float

    def fit(self, x: Matrix, y: Matrix) -> None:
        from sklearn.naive_bayes import MultinomialNB

        self.seen = x.getnnz(axis=0) > 0
        self.seen[0] = True
        model = MultinomialNB(alpha=self.smoothing).fit(self.known_terms(x), y)
        self.weights = model.feature_log_prob_.T.astype(np.float32, order="C")
        self.priors = model.class_log_prior_

    def known_terms(self, x: Matrix) -> Matrix:
        from sklearn.preprocessing import normalize

        return normalize(x[:, self.seen], copy=False)

    def decision_function(self, x: Matrix) -> Matrix:
        return self.known_terms(x) @ self.weights + self.priors


@dataclass
class Process:
    """A Gaussian process whose kernel learns, from `tuning_rows` rows, how much each column matters."""

    tuning_rows: int
    most_rows: int
    seed: int
    prior: float = 4
    tuned: Any = None  # What `tune` has found.

    def fit(self, x: Matrix, y: Matrix) -> None:
        order = np.random.default_rng(self.seed).permutation(len(x))[: self.most_rows]
        x = x[order]
        y = y[order].reshape(len(x), -1)
        self.mean = y.mean(axis=0)
        y = y - self.mean
        if self.tuned is None:
            self.tuned = self.tune(x[: self.tuning_rows], y[: self.tuning_rows] / (y.std() or 1))
        signal, noise, *scales = np.exp(self.tuned)
        self.scales = np.array(scales)
        self.known = x * self.scales
        kernel = _matern(self.known, self.known)[0] + noise / signal * np.eye(len(x))
        self.weights = linalg.cho_solve(linalg.cho_factor(kernel, overwrite_a=True, check_finite=False), y)

    def predict(self, x: Matrix) -> Matrix:
        parts = np.array_split(x * self.scales, 1 + len(x) // 2000)
        return np.vstack([_matern(part, self.known)[0] @ self.weights for part in parts]) + self.mean

    def tune(self, x: Matrix, y: Matrix) -> Matrix:
        """The logarithms of the signal, the noise and each column's scale."""
        start = np.log([1, 0.2, *[0.4 / np.sqrt(x.var(axis=0).sum() or 1)] * x.shape[1]])

        def objective(logs: Matrix) -> tuple[float, Matrix]:
            """The negative log marginal likelihood, with a weak prior, and its gradient."""
            signal, noise = np.exp(logs[:2])
            z = x * np.exp(logs[2:])
            kernel, decay = _matern(z, z)
            factor = linalg.cholesky(signal * kernel + noise * np.eye(len(z)), True, check_finite=False)
            inverse = linalg.lapack.dpotri(factor, lower=True)[0]
            inverse += np.tril(inverse, -1).T
            alpha = inverse @ y
            pull = inverse - alpha @ alpha.T / y.shape[1]
            weighted = signal * pull * decay
            scales = -3 * (weighted.sum(axis=1) @ z**2 - (z * (weighted @ z)).sum(axis=0))
            gradient = np.concatenate(
                [[signal * np.vdot(pull, kernel) / 2, noise * pull.trace() / 2], scales]
            )
            value = (y * alpha).sum() / y.shape[1] / 2 + np.log(factor.diagonal()).sum()
            offset = logs - start
            return value + (offset**2).sum() / self.prior, gradient + 2 * offset / self.prior

        bounds = [(-7, 5)] * len(start)
        return optimize.minimize(objective, start, jac=True, bounds=bounds, options={"maxfun": 20}).x


def _matern(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix]:
    """The kernel between two sets of rows, and its exponential factor. It works in place, to save memory."""
    kernel = a @ (-6 * b.T)
    kernel += 3 * (a**2).sum(axis=1)[:, None]
    kernel += 3 * (b**2).sum(axis=1)
    np.sqrt(np.maximum(kernel, 0, out=kernel), out=kernel)
    decay = np.exp(-kernel)
    kernel += 1
    kernel *= decay
    return kernel, decay
