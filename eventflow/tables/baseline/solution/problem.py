"""One target to learn: its labels, its units and its validation folds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .table import FeatureTable, Matrix


@dataclass(frozen=True)
class Units:
    """Models learn a number, or its logarithm, in standard deviations from the mean."""

    mean: float
    spread: float
    logged: bool
    floor: float

    def encode(self, values: Matrix) -> Matrix:
        return ((np.log1p(values.clip(min=0)) if self.logged else values) - self.mean) / self.spread

    def decode(self, scores: Matrix) -> Matrix:
        values = scores * self.spread + self.mean
        return np.maximum(np.expm1(values) if self.logged else values, self.floor)


class TargetProblem:
    def __init__(self, table: FeatureTable, target: str, folds: int, threads: int, seed: int) -> None:
        columns = table.encoding.columns
        self.table = table
        self.target = target
        self.threads = threads
        self.seed = seed
        self.metric = columns["metric"]
        self.absolute = self.metric in ("mae", "wape", "mape")  # Errors count by their size, not its square.
        labels = table.rows[target].dropna()
        self.rows = labels.index.to_numpy()
        self.names = columns["classes"].get(target, [])
        self.long_tailed = False  # Whether the labels are positive with a long tail, as prices are.
        self.units: Units | None = None
        if self.names:
            self.present, self.y = np.unique(pd.Index(self.names).get_indexer(labels), return_inverse=True)
        else:
            values = labels.astype(float)
            floor = 0 if values.min() >= 0 or self.metric == "rmsle" else -np.inf
            # A median survives a logarithm, so absolute errors gain from one on skewed targets too.
            skewed = self.absolute and floor == 0 and (values.skew() > 1 or self.metric == "mape")
            logged = self.metric == "rmsle" or skewed
            self.long_tailed = not logged and values.min() > 0 and values.skew() > 0.5
            learnt = np.log1p(values.clip(lower=0)) if logged else values
            self.units = Units(learnt.mean(), learnt.std(ddof=0) or 1.0, logged, floor)
            self.values = values.to_numpy()
            self.y = self.units.encode(self.values)
        self.classes = len(self.present) if self.names else 0
        self.folds = self.make_folds(folds)
        self.held = np.concatenate([self.rows[:0], *(held for _, held in self.folds)])

    def matrix(self, view: tuple[object, ...]) -> Matrix:
        matrix = self.table.view(str(view[0]), *view[1:])
        return matrix if len(self.rows) == matrix.shape[0] else matrix[self.rows]

    def make_folds(self, count: int) -> list[tuple[Matrix, Matrix]]:
        """Pairs of rows to fit and to validate. One fold holds back a fifth of the rows."""
        columns = self.table.encoding.columns
        rows = self.table.rows.loc[self.rows]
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
