"""Tunes each model on validation folds, pools the models, and writes submission.csv."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .problem import ModelCandidate, TargetProblem
from .table import FeatureTable, Matrix

Model = Callable[[TargetProblem], Iterable[ModelCandidate]]


def run(
    models: dict[str, Model],
    folds: int,
    rows: int | None = None,
    pictures: Sequence[str] = (),
    threads: int = 1,
    seed: int = 0,
) -> None:
    # Searches try poor settings on purpose, and the validation loss already says which they are.
    warnings.simplefilter("ignore")
    # On a small table, more BLAS threads gain nothing, and on a busy machine they lose a lot.
    threadpool_limits(threads)
    table = FeatureTable(rows, pictures, seed)
    columns = table.columns
    kinds = ", ".join(f"{len(table.named(kind))} {kind}" for kind in ("number", "category", "text", "date"))
    print(f"{table.size} rows to learn from, {len(table.test)} to predict. Columns: {kinds}.")
    submission = {columns["id"]: table.test[columns["id"]]}
    for target in columns["targets"]:
        outputs = columns["outputs"][target]
        if columns["kind"] == "label":
            submission[outputs[0]] = look_up(table, target)
        else:
            values = learn(TargetProblem(table, target, folds, threads, seed), models, target)
            submission |= zip(outputs, values[:, -len(outputs) :].T, strict=True)
    # Ten digits hide the rounding that differs with the order in which threads finish.
    pd.DataFrame(submission).to_csv("submission.csv", index=False, float_format="%.10g")


def learn(problem: TargetProblem, models: dict[str, Model], target: str) -> Matrix:
    if not problem.folds or np.ptp(problem.y) == 0:
        print(f"{target}: too little variety to validate a model, so this predicts the average.")
        average = np.bincount(problem.y) / len(problem.y) if problem.classes else 0.0
        return problem.restore([], np.tile(average, (len(problem.table.test), 1)))
    unit = "log loss" if problem.classes else "error"
    chosen = []
    for name, model in models.items():
        tried = ((problem.pool([each.held])[0], each) for each in model(problem))
        loss, best = min(tried, key=lambda pair: pair[0])
        print(f"{target}: {name} ({best.setting}) has validation {unit} {loss:.5g}.")
        chosen.append((best.held, best.predict()))
    held, test = map(list, zip(*chosen, strict=True))
    loss, rule = problem.pool(held)
    if len(models) > 1:
        print(f"{target}: the stack has validation {unit} {loss:.5g}.")
    return problem.restore(rule(held), rule(test))


def look_up(table: FeatureTable, target: str) -> Any:
    """For free-text labels: the commonest label among rows that share the most telling feature's value."""

    def guess(known: Any, rows: Any, name: str) -> Any:
        pairs = known.value_counts([name, target]).reset_index().drop_duplicates(name)
        copies = (known[name] == known[target]).mean() > 0.3
        found = rows[name].map(pairs.set_index(name)[target]).astype(object)
        if copies:
            found = found.fillna(rows[name])
        return found.fillna(known[target].mode()[0])

    train = table.train.dropna(subset=target)
    held = train[::5]
    names = [*table.columns["features"], table.columns["id"]]
    rest = train.drop(held.index) if len(train) > 1 else train
    accuracy = {name: (guess(rest, held, name) == held[target]).mean() for name in names}
    best = max(names, key=lambda name: accuracy[name])
    print(f"{target}: looking it up by {best} has validation accuracy {accuracy[best]:.5g}.")
    return guess(train, table.test, best)
