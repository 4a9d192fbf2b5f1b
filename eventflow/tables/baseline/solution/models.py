"""Model families. Each yields a candidate for every setting it tries, and imports only what it uses."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse

from .problem import ModelCandidate, TargetProblem
from .table import Matrix

Candidates = Iterator[ModelCandidate]


def validate(problem: TargetProblem, matrix: Matrix, setting: str, model: Any) -> ModelCandidate:
    """Cross-validate a scikit-learn estimator. A regressor learns classes as columns of zeros and ones."""
    from sklearn.base import clone, is_classifier

    known, test = problem.split(matrix)
    y = np.eye(problem.classes)[problem.y] if problem.classes and not is_classifier(model) else problem.y

    def score(fit: Any, rows: Matrix) -> Matrix:
        fitted = clone(model).fit(known[fit], y[fit])
        if not is_classifier(model):
            return fitted.predict(rows).reshape(rows.shape[0], -1) * (5 if problem.classes else 1)
        if hasattr(fitted, "decision_function"):
            return per_class(fitted.decision_function(rows))
        if hasattr(fitted, "predict_joint_log_proba"):
            return fitted.predict_joint_log_proba(rows)
        return np.log(fitted.predict_proba(rows) + 1e-3 / problem.classes)

    held = np.vstack([score(fit, known[rows]) for fit, rows in problem.folds])
    return ModelCandidate(setting, held, lambda: score(slice(None), test))


def per_class(scores: Matrix) -> Matrix:
    return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores


def linear(problem: TargetProblem, curves: bool = False) -> Candidates:
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.preprocessing import SplineTransformer

    if problem.amounts is not None:
        yield from problem.in_logs(partial(linear, curves=curves))
    table = problem.table
    matrix = table.scaled(unskew=curves)
    if curves:
        splines = SplineTransformer(n_knots=5).fit(matrix[: table.size]).transform(matrix)
        matrix = np.hstack([matrix, 2 * splines])
    matrix = sparse.hstack([matrix, table.indicators(20_000)], format="csr")
    if table.named("text"):
        matrix = sparse.hstack([matrix, 4 * table.grams("word", 1)], format="csr")
    if matrix.nnz > 0.1 * np.prod(matrix.shape):
        matrix = matrix.toarray()
    for penalty in (0.1, 1, 10, 100):
        model = (
            LogisticRegression(C=1 / penalty, max_iter=150)
            if problem.classes
            else Ridge(penalty, max_iter=100)
        )
        yield validate(problem, matrix, f"penalty {penalty}", model)


def discriminant(problem: TargetProblem) -> Candidates:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    for unskew in (False, True):
        matrix = problem.table.dense(unskew)
        # A trace of noise keeps the covariance invertible when no column varies within a class.
        matrix[: problem.table.size] += np.random.default_rng(0).normal(
            0, 1e-4, (problem.table.size, matrix.shape[1])
        )
        for shrinkage in (0.01, 0.1, 0.4):
            model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)
            yield validate(problem, matrix, f"shrinkage {shrinkage}, unskew {unskew}", model)


def forest(problem: TargetProblem, extra: bool = True) -> Candidates:
    from sklearn import ensemble

    name = ("ExtraTrees" if extra else "RandomForest") + ("Classifier" if problem.classes else "Regressor")
    matrix = problem.table.dense()
    share: float | str = 0.7 if extra else 0.33
    if problem.classes and matrix.shape[1] > 30:
        share = "sqrt"
    for leaf in (1 + len(problem.y) // 50_000, 5 + len(problem.y) // 10_000):
        options = {"min_samples_leaf": leaf, "max_features": share, "random_state": problem.seed}
        model = getattr(ensemble, name)(80, n_jobs=problem.threads, **options)
        yield validate(problem, matrix, f"leaves of {leaf}", model)


def boosting(
    problem: TargetProblem, rate: float, leaves: tuple[int, ...], most: int, **settings: Any
) -> Candidates:
    """Boosting that stops early, or after `most` rounds. Other settings go to LightGBM."""
    import lightgbm

    table = problem.table
    known, test = problem.split(np.hstack([table.codes, table.numbers, table.topics]))
    # Splits on sets of levels overfit when there are only a few levels to choose from.
    categories = [index for index, code in enumerate(table.codes.T) if code[: table.size].max() > 3]
    rows = partial(lightgbm.Dataset, known, problem.y, categorical_feature=categories)
    if problem.classes == 0:
        objective = "huber" if problem.absolute else "l2"
    else:
        objective = "binary" if problem.classes == 2 else "multiclass"
    common = {
        "objective": objective,
        "alpha": 0.2,  # Where Huber's loss turns absolute, in standard deviations of the target.
        "num_class": problem.classes if problem.classes > 2 else 1,
        "learning_rate": rate,
        "min_data_in_leaf": int(np.clip(len(known) // 100, 2, 20)),
        "min_data_per_group": 10,
        "lambda_l2": 1,
        "feature_fraction": 0.6,
        "bagging_fraction": 0.8 if len(known) > 50 else 1,
        "bagging_freq": 1,
        "num_threads": problem.threads,
        "seed": problem.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }

    def score(booster: Any, matrix: Matrix, rounds: int) -> Matrix:
        scores = booster.predict(matrix, num_iteration=rounds, raw_score=True, num_threads=problem.threads)
        return per_class(scores) if problem.classes else scores[:, None]

    def refit(options: dict[str, Any], rounds: int) -> Matrix:
        return score(lightgbm.train(options, rows(), rounds), test, rounds)

    for count in leaves:
        options = common | {"num_leaves": min(count, 4 + len(known) // 50)} | settings
        stop = lightgbm.early_stopping(int(2 / rate), verbose=False)
        found: Any = lightgbm.cv(
            options, rows(), most, problem.folds, callbacks=[stop], return_cvbooster=True
        )
        folds = found["cvbooster"]
        rounds = folds.best_iteration if folds.best_iteration > 0 else most
        pairs = zip(folds.boosters, problem.folds, strict=True)
        held = np.vstack([score(booster, known[part], rounds) for booster, (_, part) in pairs])
        # The final fit has more rows than a fold, so it gets a few more rounds.
        yield ModelCandidate(
            f"{rounds} rounds of up to {count} leaves", held, partial(refit, options, int(rounds * 1.1))
        )


def process(problem: TargetProblem, unskew: bool = False) -> Candidates:
    """A Gaussian process whose Matérn kernel learns how much each column matters."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from sklearn.metrics import euclidean_distances

    if problem.amounts is not None:
        yield from problem.in_logs(partial(process, unskew=unskew))
        return
    matrix = problem.table.dense(unskew)
    some = np.random.default_rng(problem.seed).permutation(len(problem.y))[:700]
    x = problem.split(matrix)[0][some]
    y = np.eye(problem.classes)[problem.y[some]] if problem.classes else problem.y[some, None]
    y = (y - y.mean(axis=0)) / (y.std() or 1)
    start = np.log([1, 0.1, *[0.5 / np.sqrt(x.shape[1])] * x.shape[1]])

    def negative_log_likelihood(logs: Matrix) -> tuple[float, Matrix]:
        """The negative log marginal likelihood, with a weak prior, and its gradient."""
        signal = np.exp(logs[0])
        noise = np.exp(logs[1])
        z = x * np.exp(logs[2:])
        distance = np.sqrt(3) * euclidean_distances(z)
        decay = signal * np.exp(-distance)
        kernel = (1 + distance) * decay
        factor = linalg.cholesky(kernel + noise * np.eye(len(z)), lower=True)
        inverse = linalg.lapack.dpotri(factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        alpha = inverse @ y
        pull = inverse - alpha @ alpha.T / y.shape[1]
        weighted = pull * decay
        scales = -3 * (weighted.sum(axis=1) @ z**2 - (z * (weighted @ z)).sum(axis=0))
        gradient = np.concatenate([[(pull * kernel).sum() / 2, noise * pull.trace() / 2], scales])
        value = (y * alpha).sum() / y.shape[1] / 2 + np.log(factor.diagonal()).sum()
        return value + ((logs - start) ** 2).sum() / 4, gradient + (logs - start) / 2

    bounds = [(-7, 5)] * len(start)
    best = np.exp(
        optimize.minimize(negative_log_likelihood, start, jac=True, bounds=bounds, options={"maxfun": 20}).x
    )
    model = GaussianProcessRegressor(
        kernels.Matern(nu=1.5), alpha=best[1] / best[0], optimizer=None, normalize_y=True
    )
    yield validate(problem, matrix * best[2:], f"noise {best[1]:.2g}", model)


def radial(problem: TargetProblem) -> Candidates:
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.svm import SVR

    if problem.amounts is not None:
        yield from problem.in_logs(radial)
        return
    matrix = problem.table.dense(unskew=True)
    for width in (0.2, 1):
        gamma = width / (matrix[: problem.table.size].var(axis=0).sum() or 1)
        for cost in (1, 10):
            ridge = KernelRidge(alpha=cost**-2, kernel="rbf", gamma=gamma)
            model = ridge if problem.classes else SVR(C=cost, gamma=gamma)
            yield validate(problem, matrix, f"gamma {gamma:.2g}, cost {cost}", model)


def neighbours(problem: TargetProblem) -> Candidates:
    from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

    kind = KNeighborsClassifier if problem.classes else KNeighborsRegressor
    matrix = problem.table.dense(unskew=True)
    most = min(len(fit) for fit, _ in problem.folds)
    for count in (5, 25):
        yield validate(problem, matrix, f"{count} neighbours", kind(min(count, most), weights="distance"))


def network(problem: TargetProblem) -> Candidates:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    epochs = int(np.clip(300_000 // len(problem.y), 8, 60))
    kind = MLPClassifier if problem.classes else MLPRegressor
    model = kind(
        hidden_layer_sizes=(128, 64),
        alpha=min(1, 500 / len(problem.y)),
        learning_rate_init=0.002,
        max_iter=epochs,
        random_state=problem.seed,
    )
    yield validate(problem, problem.table.dense(unskew=True), f"{epochs} epochs", model)


def bayes(problem: TargetProblem, analyzer: str, longest: int) -> Candidates:
    from sklearn.naive_bayes import MultinomialNB

    matrix = problem.table.grams(analyzer, longest, lowercase=analyzer == "word")
    for alpha in (0.003, 0.02, 0.1):
        yield validate(problem, matrix, f"smoothing {alpha}", MultinomialNB(alpha=alpha))


def margin(problem: TargetProblem, analyzer: str, longest: int) -> Candidates:
    from sklearn.linear_model import Ridge
    from sklearn.svm import LinearSVC

    table = problem.table
    blocks = [table.grams(analyzer, longest), 0.05 * table.scaled(), 0.3 * table.indicators(20_000)]
    matrix = sparse.hstack(blocks, format="csr")
    for cost in (0.2, 1):
        machine = LinearSVC(C=cost, tol=0.05, dual=True, random_state=problem.seed)
        yield validate(problem, matrix, f"cost {cost}", machine if problem.classes else Ridge(0.5 / cost))
