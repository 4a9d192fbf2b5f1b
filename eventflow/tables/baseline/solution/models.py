"""Model families. Each yields every setting that it tries, validated, and imports only what it uses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from . import estimators
from .learner import Learner, Logarithms, Validated, in_usual_units, per_class, validate
from .problem import TargetProblem

Settings = Iterator[Validated]


def _logs(problem: TargetProblem, wanted: bool = True) -> Logarithms | None:
    return Logarithms.of(problem) if wanted and problem.long_tailed else None


def linear(problem: TargetProblem, curves: bool = False) -> Settings:
    from sklearn.linear_model import LogisticRegression, Ridge

    for penalty in (100, 20, 4, 0.5, 0.02):
        if problem.classes:
            model = LogisticRegression(C=1 / penalty, max_iter=150, tol=3e-4)
        else:
            model = Ridge(2 * penalty, max_iter=100)
        yield validate(
            problem, Learner(f"penalty {penalty}", ("wide", curves), model, _logs(problem, curves))
        )


def lasso(problem: TargetProblem) -> Settings:
    from sklearn.linear_model import Lasso

    for penalty in (1, 0.5, 0.2, 0.07):
        model = Lasso(penalty / np.sqrt(len(problem.y)), tol=1e-3, max_iter=200)
        yield validate(problem, Learner(f"penalty {penalty}", ("wide", True), model, _logs(problem)))


def discriminant(problem: TargetProblem, unskew: bool = False) -> Settings:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    for shrinkage in (0.4, 0.1, 0.01):
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)
        yield validate(problem, Learner(f"shrinkage {shrinkage}", ("dense", unskew), model))


def forest(problem: TargetProblem, extra: bool = True, leaf: int = 1) -> Settings:
    from sklearn import ensemble

    name = ("ExtraTrees" if extra else "RandomForest") + ("Classifier" if problem.classes else "Regressor")
    share: float | str = 0.6 if extra else 0.33
    if problem.classes and problem.matrix(("dense", False)).shape[1] > 100:
        share = "sqrt"
    leaf += len(problem.y) // 3000  # This bounds the size of the saved trees.
    options = {"min_samples_leaf": leaf, "max_features": share, "random_state": problem.seed}
    kind = estimators.ForestClassifier if problem.classes else estimators.Forest
    model = kind(getattr(ensemble, name)(50, n_jobs=problem.threads, **options))
    learner, held = validate(problem, Learner(f"leaves of {leaf}", ("dense", False), model))
    model.forest.n_estimators = 100  # Only the delivered fit needs to be smooth.
    yield Validated(learner, held)


def boosting(
    problem: TargetProblem,
    rate: float,
    leaves: int,
    most: int,
    view: str = "raw",
    logs: bool = False,
    **settings: Any,
) -> Settings:
    """Boosting that stops early, or after `most` rounds. Other settings go to LightGBM."""
    import lightgbm

    rows = len(problem.y)
    if problem.classes == 0:
        objective = "huber" if problem.absolute else "l2"
    else:
        objective = "binary" if problem.classes == 2 else "multiclass"
    options = {
        "objective": objective,
        "alpha": 0.2,  # Where Huber's loss turns absolute, in standard deviations of the target.
        "num_class": problem.classes if problem.classes > 2 else 1,
        "learning_rate": rate,
        "num_leaves": min(leaves, 4 + rows // 50),
        "min_data_in_leaf": int(np.clip(rows // 100, 3, 20)),
        "min_data_per_group": 10,
        "max_bin": 255 if rows > 3000 else 63,
        "lambda_l2": 1,
        "feature_fraction": 0.6,
        "bagging_fraction": 0.8 if rows > 50 else 1,
        "bagging_freq": 1,
        "num_threads": problem.threads,
        "seed": problem.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    } | settings
    kind = estimators.BoostingClassifier if problem.classes else estimators.Boosting
    model = kind(options, problem.table.level_counts if view == "raw" else ())
    learner = Learner("", (view,), model, _logs(problem, logs))
    matrix = problem.matrix(learner.view)
    stop = lightgbm.early_stopping(int(2 / rate), verbose=False)
    data = model.rows(matrix, learner.labels(problem))
    found: Any = lightgbm.cv(options, data, most, problem.folds, callbacks=[stop], return_cvbooster=True)
    folds = found["cvbooster"]
    model.rounds = folds.best_iteration if folds.best_iteration > 0 else most
    model.validated_rows = len(problem.folds[0][0])
    held = [
        booster.predict(matrix[part], num_iteration=model.rounds, raw_score=True, num_threads=problem.threads)
        for booster, (_, part) in zip(folds.boosters, problem.folds, strict=True)
    ]
    learner = replace(learner, setting=f"{model.rounds} rounds of {options['num_leaves']} leaves")
    scores = np.concatenate(held)
    yield in_usual_units(problem, learner, per_class(scores) if problem.classes else scores[:, None])


def process(problem: TargetProblem, plain: bool = False) -> Settings:
    """A `plain` one takes skewed columns and targets as they are, and its scales stay closer together."""
    view = ("dense", not plain)
    rows, width = problem.matrix(view).shape
    # Tuning once for all folds is quicker, but with few rows for each column it flatters the scores.
    tunes_once = rows > max(600, 12 * width)
    model = estimators.Process(700 if tunes_once else 400, 2500, problem.seed, prior=1 if plain else 4)
    learner = Learner("Matérn kernel", view, model, _logs(problem, not plain))
    if tunes_once:
        model.tuned = learner.fitted(problem).estimator.tuned
    found = validate(problem, learner)
    model.tuned = None  # The delivered fit tunes anew, as more rows may bring more columns.
    yield found


def radial(problem: TargetProblem) -> Settings:
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.svm import SVR

    gamma = 0.3 / (problem.matrix(("dense", True)).var(axis=0).sum() or 1)
    for cost in (1, 4, 16):
        ridge = KernelRidge(alpha=cost**-2, kernel="rbf", gamma=gamma)
        model = ridge if problem.classes else SVR(C=cost, gamma=gamma, tol=0.01)
        yield validate(problem, Learner(f"cost {cost}", ("dense", True), model, _logs(problem)))


def neighbours(problem: TargetProblem) -> Settings:
    from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

    kind = KNeighborsClassifier if problem.classes else KNeighborsRegressor
    most = min(len(fit) for fit, _ in problem.folds)
    for count in (25, 5):
        model = kind(min(count, most), weights="distance", algorithm="brute")
        yield validate(problem, Learner(f"{count} neighbours", ("dense", True), model))


def network(problem: TargetProblem, size: int = 64, examples: int = 100_000) -> Settings:
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    rows = len(problem.y)
    epochs = int(np.clip(examples // rows, 8, 60))
    model = (MLPClassifier if problem.classes else MLPRegressor)(
        hidden_layer_sizes=(size, size),
        alpha=min(1, 300 / rows),
        batch_size=min(128, rows // 2),
        learning_rate_init=0.003,
        max_iter=epochs,
        random_state=problem.seed,
    )
    seeds = (estimators.SeedsClassifier if problem.classes else estimators.Seeds)(model, 1)
    learner, held = validate(problem, Learner(f"{epochs} epochs", ("dense", True), seeds, _logs(problem)))
    seeds.count = 3  # Only the delivered fit needs to be smooth.
    yield Validated(learner, held)


def bayes(problem: TargetProblem, analyzer: str, longest: int) -> Settings:
    view = ("grams", analyzer, longest, analyzer == "word")
    for alpha in (0.1, 0.02, 0.003):
        yield validate(problem, Learner(f"smoothing {alpha}", view, estimators.Bayes(alpha)))


def margin(problem: TargetProblem, analyzer: str, longest: int) -> Settings:
    from sklearn.linear_model import Ridge
    from sklearn.svm import LinearSVC

    for cost in (0.2, 1):
        machine = LinearSVC(C=cost, tol=0.05, dual=True, random_state=problem.seed)
        model = machine if problem.classes else Ridge(0.5 / cost)
        yield validate(problem, Learner(f"cost {cost}", ("mostly_grams", analyzer, longest), model))
