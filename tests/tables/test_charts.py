import numpy as np
import pytest
from sklearn import metrics

from eventflow.tables.charts import review_charts
from eventflow.tables.submission import Form


def charts_of(classes, truth, predictions):
    form = Form("id", "binary", "log_loss", {"y": classes} if classes else {}, {"y": []}, [], 0, [])
    return review_charts(form, np.asarray(truth)[:, None], np.asarray(predictions))


def test_two_classes_get_their_confusion_calibration_and_thresholds():
    random = np.random.default_rng(0)
    chances = random.random(3000)
    truth = (random.random(3000) < chances**2).astype(int)
    confusion, calibration, thresholds = charts_of(["no", "yes"], truth, np.c_[1 - chances, chances])
    assert [list(row.y) for row in confusion.series] == metrics.confusion_matrix(
        truth, chances > 0.5
    ).tolist()
    (curve,) = calibration.series
    assert curve.y == pytest.approx(np.square(curve.x), abs=0.07)
    precision, recall, _ = thresholds.series
    assert precision.y[precision.x.index(0.3)] == pytest.approx(
        metrics.precision_score(truth, chances >= 0.3)
    )
    assert recall.y[recall.x.index(0.3)] == pytest.approx(metrics.recall_score(truth, chances >= 0.3))


def test_of_many_classes_the_most_mistaken_are_shown():
    predicted = np.r_[np.arange(28), 29, 28]
    confusion, _ = charts_of([f"c{n}" for n in range(30)], np.arange(30), np.eye(30)[predicted])
    assert [row.name for row in confusion.series][-2:] == ["c28", "c29"] and len(confusion.series) == 10
    assert confusion.series[-1].y[-2:] == (1, 0) and "28 of 30" in confusion.caption


def test_an_error_is_positive_where_the_prediction_is_too_high():
    (errors,) = charts_of([], [1.0, 5.0], [[3.0], [4.0]])
    assert sorted(zip(errors.series[0].x, errors.series[0].y, strict=True)) == [(3, 2), (4, -1)]
