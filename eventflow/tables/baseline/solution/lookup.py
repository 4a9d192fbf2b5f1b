"""For free-text labels: the commonest label among the rows that share the most telling column's value."""

from dataclasses import dataclass
from typing import Any

from .table import FeatureTable


@dataclass(frozen=True)
class Lookup:
    column: str
    labels: Any  # By the column's value.
    copies: bool  # Whether a label is often the value itself.
    commonest: str

    @classmethod
    def by(cls, column: str, known: Any, target: str) -> "Lookup":
        pairs = known.value_counts([column, target]).reset_index().drop_duplicates(column)
        copies = (known[column] == known[target]).mean() > 0.3
        return cls(column, pairs.set_index(column)[target], copies, known[target].mode()[0])

    def guess(self, rows: Any) -> Any:
        found = rows[self.column].map(self.labels).astype(object)
        return (found.fillna(rows[self.column]) if self.copies else found).fillna(self.commonest)

    def predict(self, table: FeatureTable) -> Any:
        return self.guess(table.rows).to_numpy()[:, None]


def fit_lookup(table: FeatureTable, target: str) -> Lookup:
    columns = table.encoding.columns
    train = table.rows.dropna(subset=target)
    held = train[::5]
    rest = train.drop(held.index) if len(train) > 1 else train
    names = [*columns["features"], columns["id"]]
    accuracy = {name: (Lookup.by(name, rest, target).guess(held) == held[target]).mean() for name in names}
    best = max(names, key=lambda name: accuracy[name])
    print(f"{target}: looking it up by {best} has validation accuracy {accuracy[best]:.5g}.")
    return Lookup.by(best, train, target)
