import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from eventflow.tables.metrics import METRICS


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_metrics_agree_with_scikit_learn(seed, classes):
    random = np.random.default_rng(seed)
    amounts, guesses = random.uniform(1, 9, (2, 200)).round(1)
    truth, counts = random.integers(classes, size=200), random.integers(1, 5, (200, classes))
    shares = counts / counts.sum(axis=1, keepdims=True)
    likeliest, nearest = shares.argmax(axis=1), np.rint(shares @ np.arange(classes))
    expected = {
        "rmse": metrics.root_mean_squared_error(amounts, guesses),
        "rmsle": metrics.root_mean_squared_log_error(amounts, guesses),
        "mae": metrics.mean_absolute_error(amounts, guesses),
        "r2": metrics.r2_score(amounts, guesses),
        "log_loss": metrics.log_loss(truth, shares),
        "roc_auc": metrics.roc_auc_score(truth, shares[:, 1] if classes == 2 else shares, multi_class="ovr"),
        "accuracy": metrics.accuracy_score(truth, likeliest),
        "f1": metrics.f1_score(truth, likeliest, average="binary" if classes == 2 else "macro"),
        "qwk": metrics.cohen_kappa_score(truth, nearest, weights="quadratic"),
        "average_precision": metrics.average_precision_score(truth, shares[:, 1] if classes == 2 else shares),
        "mcc": metrics.matthews_corrcoef(truth, likeliest),
        "pearson": stats.pearsonr(amounts, guesses)[0],
        "spearman": stats.spearmanr(amounts, guesses)[0],
        "mape": metrics.mean_absolute_percentage_error(amounts, guesses),
        "wape": metrics.mean_absolute_error(amounts, guesses) / amounts.mean(),
    }
    for name, metric in METRICS.items():
        if metric.takes == "text":
            continue
        given = (amounts, guesses[:, None]) if metric.takes == "numbers" else (truth, shares)
        assert metric.measure(*given) == pytest.approx(expected[name]), name


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "row id=7 has no prediction"),
        ("6,0.5,0.5\n", "row 7, column 'id': '6' occurs twice"),
        ("99,0.5,0.5\n", "'99' is not in data/test.csv"),
        ("7,0.5,\n", "row id=7, column 'y_proba_yes': '' is not a number"),
        ("7,nan,0.5\n", "row id=7, column 'y_proba_no': nan is not a probability"),
        ("7,0.5,0.9\n", "sum to 1.4"),
        ("7,0.5\n", "row 7 has 2 cells"),
    ],
)
def test_an_invalid_submission_is_told_its_row_and_column(build, sales, tmp_path, line, message):
    built = build(sales.assign(y=["no", "yes"] * 50), target="y")
    sample = (built.folder / "data/sample_submission.csv").read_text()
    (tmp_path / "s.csv").write_text(sample.replace("\n7,0.5,0.5\n", f"\n{line}"))
    evidence = built.evaluate(tmp_path / "s.csv")
    assert evidence["valid"] is False and message in evidence["message"]


def test_a_single_output_is_the_probability_of_the_second_class(build, sales):
    built = build(sales.assign(a=(sales.price > 20) * 1, b=(sales.units > 999) * 1), target="a b")
    assert (
        built.evaluate(built.submit(a=lambda t: t.price / 50, b=lambda t: 1 - t.units / 4000))["score"] == 0.5
    )
    assert built.evaluate(built.submit(a=lambda t: t.price / 50, b=lambda t: t.units / 4000))["score"] == 1


def test_word_jaccard_gives_part_of_the_score_for_part_of_the_words(build, sales):
    sales["answer"] = "The " + sales.units.astype(str)
    built = build(sales, target="answer", metric="word_jaccard")
    evidence = built.evaluate(built.submit(answer=lambda t: "THE very " + t.units.astype(str)))
    assert evidence["score"] == pytest.approx(2 / 3) and evidence["chance"] == 0.5  # Always "the".


@pytest.mark.parametrize("metric", [name for name in METRICS if name != "word_jaccard"])
def test_cases_average_to_the_score_and_no_constant_answer_beats_chance(build, metric):
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, 600).round(6)
    amounts = (1 + 9 * x + random.exponential(3, 600)).round(3)
    is_amount = METRICS[metric].takes == "numbers"
    built = build(
        pd.DataFrame({"x": x, "y": amounts if is_amount else amounts > 9}), target="y", metric=metric
    )

    def evidence(share):
        if is_amount:
            return built.evaluate(built.submit(y=lambda t: 4 + 9 * share(t)))
        return built.evaluate(built.submit(y_proba_True=share, y_proba_False=lambda t: 1 - share(t)))

    sign = 1 if METRICS[metric].direction == "maximize" else -1
    good = evidence(lambda t: t.x)
    assert np.mean(good["cases"]) == pytest.approx(good["score"])
    assert np.mean(good["holdout_cases"]) == pytest.approx(good["holdout"])
    assert stats.sem(good["cases"]) == pytest.approx(good["std_error"], rel=0.3)
    assert sign * good["holdout"] > sign * good["chance"]
    best = max(sign * evidence(lambda t, c=c: c)["holdout"] for c in np.arange(0.1, 0.8, 0.1))
    assert sign * good["chance"] - 0.05 <= best <= sign * good["chance"] + 1e-9
