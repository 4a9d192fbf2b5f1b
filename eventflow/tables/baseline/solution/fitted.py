"""The fitted model: what train.py saves, and predict.py loads."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .learner import Learner
from .problem import Units
from .stack import Stack
from .table import Encoding, FeatureTable, Matrix

PATH = Path("fitted/model.pickle")


@dataclass(frozen=True)
class FittedTarget:
    learners: list[Learner]
    stack: Stack
    units: Units | None  # None for classes.

    def predict(self, table: FeatureTable) -> Matrix:
        stacked = self.stack.apply([learner.scores(table) for learner in self.learners])
        return self.units.decode(stacked) if self.units else stacked


@dataclass(frozen=True)
class FittedModel:
    encoding: Encoding
    # Each has `predict`, which gives a column for a number or a text, or for each class.
    targets: dict[str, Any]

    def predict(self, rows: Any) -> dict[str, Matrix]:
        """The submission's columns, without the id."""
        table = FeatureTable(self.encoding, rows, "test")
        found: dict[str, Matrix] = {}
        for target, fitted in self.targets.items():
            outputs = self.encoding.columns["outputs"][target]
            found |= zip(outputs, fitted.predict(table)[:, -len(outputs) :].T, strict=True)
        return found

    def save(self, most_bytes: float) -> None:
        content = pickle.dumps(self, protocol=5)
        PATH.unlink(missing_ok=True)
        if len(content) <= most_bytes:
            PATH.parent.mkdir(exist_ok=True)
            PATH.write_bytes(content)


def load() -> Any:
    if not PATH.exists():
        raise FileNotFoundError("its trial kept no model, and `python train.py` has not run since")
    with PATH.open("rb") as file:
        return pickle.load(file)
