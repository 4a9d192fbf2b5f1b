"""The charts by which a reviewer judges an answer, from its predictions for the holdout rows."""

import numpy as np

from eventflow.core.review import Chart, Series
from eventflow.tables.metrics import confusion
from eventflow.tables.submission import Array, Form

MOST_TARGETS = 4
MOST_POINTS = 400
MOST_CLASSES = 10
ROWS_PER_BIN = 15


def review_charts(form: Form, truth: Array, predictions: Array) -> tuple[Chart, ...]:
    if form.kind == "label":
        return ()
    charts = []
    targets = list(zip(form.outputs, truth.T, form.by_target(predictions), strict=True))
    for target, true, predicted in targets[:MOST_TARGETS]:
        of = f" of {target}" if len(targets) > 1 else ""
        if classes := form.classes.get(target):
            charts.append(_confusion(of, classes, confusion(true, predicted, form.metric)))
            charts.append(_calibration(of, classes, true, predicted))
            if len(classes) == 2:
                charts.append(_thresholds(of, classes[1], true == 1, predicted[:, 1]))
        else:
            charts.append(_errors(of, target, true, predicted[:, 0]))
    return tuple(charts)


def _series(name: str, x: Array, y: Array) -> Series:
    return Series(name=name, x=_rounded(x), y=_rounded(y))


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)


def _errors(of: str, target: str, true: Array, predicted: Array) -> Chart:
    shown = np.random.default_rng(0).permutation(len(true))[:MOST_POINTS]
    errors = predicted - true
    typical, large = np.quantile(abs(errors), [0.5, 0.9])
    return Chart(
        kind="points",
        title=f"Errors against predictions{of}",
        caption=f"Each point is one of {len(true):,} holdout rows. Above the line, a prediction is too high. "
        f"Half of the errors are within {_figure(typical)}, and nine in ten within {_figure(large)}.",
        series=(_series("", predicted[shown], errors[shown]),),
        x_label=f"predicted {target}",
        y_label="error",
        guide="zero",
    )


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def _confusion(of: str, classes: list[str], counts: Array) -> Chart:
    caption = f"{counts.trace():,} of {counts.sum():,} holdout rows are predicted right."
    if len(classes) > MOST_CLASSES:
        mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
        shown = np.sort(np.argsort(-mistakes, stable=True)[:MOST_CLASSES])
        counts = counts[np.ix_(shown, shown)]
        caption += f" These are the {MOST_CLASSES} of {len(classes)} classes with the most mistakes."
        classes = [classes[index] for index in shown]
    rows = tuple(Series(name=name, y=_rounded(row)) for name, row in zip(classes, counts, strict=True))
    title = f"Confusion matrix{of}"
    return Chart(kind="grid", title=title, caption=caption, series=rows, x_label="predicted", y_label="true")


def _calibration(of: str, classes: list[str], true: Array, predicted: Array) -> Chart:
    if len(classes) == 2:
        chances = predicted[:, 1]
        hits = true == 1
        subject = classes[1]
    else:
        chances = predicted.max(axis=1)
        hits = true == predicted.argmax(axis=1)
        subject = "the likeliest class"
    bins = np.array_split(np.argsort(chances, stable=True), np.clip(len(true) // ROWS_PER_BIN, 2, 10))
    said, seen = np.array([[chances[rows].mean(), hits[rows].mean()] for rows in bins]).T
    return Chart(
        kind="lines",
        title=f"Calibration{of}",
        caption=f"Each point is about {len(bins[0]):,} holdout rows. On the diagonal, a probability comes "
        "true as often as it says.",
        series=(_series("", said, seen),),
        x_label=f"predicted probability of {subject}",
        y_label="share that came true",
        guide="diagonal",
    )


def _thresholds(of: str, positive: str, hits: Array, chances: Array) -> Chart:
    steps = np.linspace(0, 1, 51)
    flagged = chances >= steps[:, None]
    counts = flagged.sum(axis=1)
    found = (flagged & hits).sum(axis=1)
    some = counts > 0
    return Chart(
        kind="lines",
        title=f"Trade-off by threshold{of}",
        caption=f"Rows are flagged as {positive} from the threshold up. Precision is the share of those "
        f"that are right, and recall the share of the {hits.sum():,} true ones that are flagged.",
        series=(
            _series("precision", steps[some], found[some] / counts[some]),
            _series("recall", steps, found / max(hits.sum(), 1)),
            _series("flagged", steps, counts / len(hits)),
        ),
        x_label="threshold",
        y_label="share",
    )
