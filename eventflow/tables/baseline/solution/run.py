"""Validates the models, stacks them, fits the stack on all rows and writes submission.csv.

It also saves the model for predict.py. With --trial it saves only a small one, as every trial is stored.
"""

import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .fitted import FittedModel, FittedTarget
from .lookup import fit_lookup
from .problem import TargetProblem
from .records import Model, Record, validate_all
from .stack import learn_stack
from .table import Encoding, FeatureTable, Matrix, read_columns, read_rows

TRIAL_MODEL_BYTES = 4 * 2**20


def run(
    models: dict[str, Model],
    folds: int,
    rows: int | None = None,
    seconds: float = np.inf,
    pictures: Sequence[str] = (),
    threads: int = 1,
    seed: int = 0,
) -> None:
    """Models that have not been validated are tried in order, as far as `seconds` allow."""
    deadline = time.monotonic() + seconds - time.process_time()
    is_trial = "--trial" in sys.argv
    # Searches try poor settings on purpose, and the validation loss already says which they are.
    warnings.simplefilter("ignore")
    # On a small table, more BLAS threads gain nothing, and on a busy machine they lose a lot.
    threadpool_limits(threads)
    columns = read_columns()
    encoding = Encoding(columns, pictures)
    table = FeatureTable(encoding, _sample(read_rows(columns, "train"), rows, columns, seed), "train")
    kinds = ", ".join(f"{len(table.named(kind))} {kind}" for kind in ("number", "category", "text", "date"))
    print(f"{len(table.rows)} rows to learn from. Columns: {kinds}.")
    fitted: dict[str, Any]
    if columns["kind"] == "label":
        fitted = {target: fit_lookup(table, target) for target in columns["targets"]}
    else:
        problems = [TargetProblem(table, target, folds, threads, seed) for target in columns["targets"]]
        learnable = [problem for problem in problems if problem.folds and np.ptp(problem.y)]
        records = (
            validate_all(models, learnable, (folds, rows, seed), deadline, is_trial) if learnable else {}
        )
        fitted = {problem.target: _fit(problem, records) for problem in problems}
    model = FittedModel(encoding, fitted)
    test = read_rows(columns, "test")
    submission = pd.DataFrame({columns["id"]: test[columns["id"]]} | model.predict(test))
    # Ten digits hide the rounding that differs with the order in which threads finish.
    submission.to_csv("submission.csv", index=False, float_format="%.10g")
    model.save(TRIAL_MODEL_BYTES if is_trial else np.inf)


def _sample(train: Any, rows: int | None, columns: dict[str, Any], seed: int) -> Any:
    """With a row of every class."""
    if not rows or rows >= len(train):
        return train
    chosen = train.sample(rows, random_state=seed).index
    for target in columns["classes"]:
        chosen = chosen.union(train[target].drop_duplicates().index)
    return train.loc[chosen.sort_values()].reset_index(drop=True)


def _fit(problem: TargetProblem, records: dict[str, Record]) -> Any:
    target = problem.target
    found = {name: record.found[target] for name, record in records.items() if target in record.found}
    if not found:
        print(f"{target}: no model could be validated, so this predicts the average.")
        if problem.units:
            return Average(problem.units.decode(np.zeros(1)))
        counts = np.bincount(problem.present[problem.y], minlength=len(problem.names)) + 0.5
        return Average(counts / counts.sum())
    names = list(found)
    labels = records[names[0]].labels[target]
    stack, shares = learn_stack(problem, labels, list(found.values()))
    if len(found) > 1:
        members = ", ".join(f"{share:.0%} {names[index]}" for index, share in shares.items())
        print(f"{target}: the stack is {members}.")
    learners = [found[names[index]].learner.fitted(problem) for index in shares]
    return FittedTarget(learners, stack, problem.units)


@dataclass(frozen=True)
class Average:
    row: Matrix

    def predict(self, table: FeatureTable) -> Matrix:
        return np.tile(self.row, (len(table.rows), 1))
