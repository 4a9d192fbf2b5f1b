"""The two forms of a prediction: the one that a researcher submits, and the one that the user gets."""

from pathlib import Path

import numpy as np
import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.delivery import Delivered, own_form
from eventflow.tables.labels import Labels
from eventflow.tables.metrics import METRICS
from eventflow.tables.problem import Problem
from eventflow.tables.reading import listing
from eventflow.tables.submission import Array, Form, write_predictions


def write_sample(form: Form, data: Path) -> None:
    row: list[float | str]
    if form.classes:
        row = [1 / len(names) for names in form.classes.values() for _ in names]
    else:
        row = ["" if form.kind == "label" else 0.0] * len(form.outputs)
    predictions = np.tile(np.array(row, dtype=object), (form.test_rows, 1))
    write_predictions(predictions, form, data / "sample_submission.csv")


def output_columns(labels: Labels) -> dict[str, list[str]]:
    outputs = {str(name): [str(name)] for name in labels.values}
    for name, classes in labels.classes.items():
        if labels.kind != "multilabel" or len(classes) > 2:
            outputs[name] = [f"{name}_proba_{label}" for label in classes]
    return outputs


def delivery(problem: Problem) -> tuple[Delivered, pd.DataFrame]:
    """The delivered columns, and the cells that they copy from the user's rows."""
    labels = problem.labels
    targets = list(problem.labels.values)
    if problem.sample and problem.source.competition:
        delivered = _sample_form(problem, list(problem.sample.cells))
        return delivered, problem.sample.cells[[name for name, target, _ in delivered if target is None]]
    cells = (problem.test or problem.train).cells
    ids = cells[[problem.id] if problem.id in cells else []]
    if problem.test is None and problem.id is None:
        ids = pd.DataFrame({"row": cells.index})
    return own_form(next(iter(ids), None), targets, labels.classes), ids


def _sample_form(problem: Problem, header: list[str]) -> Delivered:
    labels = problem.labels
    first = problem.labels.values.columns[0]
    classes = labels.classes.get(first, [])
    if classes and len(labels.classes) == 1 and set(classes) <= set(header):
        return [
            (name, first, classes.index(name)) if name in classes else (name, None, None) for name in header
        ]
    targets = {name: target for name in header if (target := problem.train.find(name)) in labels.values}
    if not targets and len(header) == 2 and len(labels.values.columns) == 1:
        targets = {header[1]: first}
    index = 1 if METRICS[labels.metric].takes == "probabilities" else None
    if len(targets) < len(labels.values.columns) or (index and max(map(len, labels.classes.values())) > 2):
        raise EventflowError(
            f"The sample submission's {listing(header)} cannot hold {listing(labels.values)} for "
            f"{labels.metric}. Give another --target or --metric, or use `eventflow task new DIR --from`."
        )
    return [(name, targets.get(name), index if name in targets else None) for name in header]


def write_delivery_rows(keys: Array, copied: pd.DataFrame, folder: Path) -> None:
    rows = pd.concat([pd.Series(keys, name="key"), copied.reset_index(drop=True)], axis=1)
    rows.to_csv(folder / "rows.csv", index=False)
