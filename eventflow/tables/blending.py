"""Chooses a blend. It sees the search rows only, so the holdout can score what it chooses."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv

from eventflow.core.budget import BLEND_MEMBERS
from eventflow.tables import submission
from eventflow.tables.submission import Array, Form

ROUNDS = 20
SHORTLIST = 50
PATIENCE = 4  # Rounds with no gain.


def choose(candidates: Iterable[Array], loss_of: Callable[[Array], float], rounds: int) -> dict[int, float]:
    """Greedy selection with replacement. Returns the weights by the candidates' places."""
    shortlist: list[tuple[float, int, Array]] = []
    for place, predictions in enumerate(candidates):
        shortlist.append((loss_of(predictions), place, predictions))
        shortlist = sorted(shortlist, key=lambda entry: entry[:2])[:SHORTLIST]
    best_loss, first, total = shortlist[0]
    pool = {place: predictions for _, place, predictions in shortlist}
    chosen = [first]
    best = [first]
    while len(chosen) < min(rounds, max(ROUNDS // 2, len(best) + PATIENCE)):
        allowed = pool if len(set(chosen)) < BLEND_MEMBERS else set(chosen)
        loss, place = min((loss_of((total + pool[i]) / (len(chosen) + 1)), i) for i in allowed)
        chosen.append(place)
        total = total + pool[place]
        if loss < best_loss - 1e-9 * abs(best_loss):
            best_loss = loss
            best = list(chosen)
    return {place: best.count(place) / len(best) for place in sorted(set(best))}


def read_scored(path: Path, form: Form) -> Array:
    """Predictions that the evaluator has found valid. Arrow reads the usual ones ten times as fast."""
    names = [form.id, *form.columns]
    if form.kind == "label":
        return submission.read_predictions(path, form)
    wanted = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pyarrow.float64()), include_columns=names
    )
    try:
        table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False), None, wanted)
    except pyarrow.ArrowException:
        return submission.read_predictions(path, form)
    keys, *columns = (column.to_numpy() for column in table.columns)
    cells = np.empty((form.test_rows, len(columns)))
    cells[keys.astype(int) - 1] = np.column_stack(columns)
    return submission.normalized(cells, form)
