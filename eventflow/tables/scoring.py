"""The evaluator of every table task. It starts once for each submission, so it loads no pandas."""

import json
import sys
from pathlib import Path

import numpy as np

from eventflow.tables.metrics import constant_score, mean_score
from eventflow.tables.submission import Array, Form, InvalidSubmission, read_predictions, read_rows

RESAMPLES = 200
RESAMPLE_ROWS = 10_000
BATCHES = 50
# One batch may hold too few rows of a rare class for its own score by these metrics to mean anything.
NEED_ALL_ROWS = ("f1", "mcc", "average_precision")


class Answers:
    """The kept-back rows of a package: their places among the test rows, and their labels."""

    def __init__(self, private: Path) -> None:
        self.form = Form.load(private)
        _, *rows = read_rows(private / "answers.csv")
        keys, parts, groups, *labels = zip(*rows, strict=True)
        self.places = np.array(keys, dtype=int) - 1
        self.is_search = np.array(parts) == "search"
        self.groups = np.array(groups, dtype=int)
        kind = {"regression": float, "label": object}.get(self.form.kind, int)
        self.truth = np.array(labels, dtype=kind).T

    def score(self, kept_back: Array, rows: Array | slice = slice(None)) -> float:
        return mean_score(self.form.metric, self.truth[rows], self.form.by_target(kept_back[rows]))

    def standard_error(self, kept_back: Array) -> float | None:
        """A bootstrap of the search score that draws whole groups, since their errors are correlated."""
        search = np.flatnonzero(self.is_search)
        _, groups = np.unique(self.groups[search], return_inverse=True)
        count = groups.max() + 1
        random = np.random.default_rng(0)
        # A large table is resampled in part, and the spread is scaled to its size.
        drawn = min(count, max(30, count * RESAMPLE_ROWS // len(search)))
        scores = []
        for _ in range(RESAMPLES):
            repeats = np.bincount(random.integers(count, size=drawn), minlength=count)
            scores.append(self.score(kept_back, np.repeat(search, repeats[groups])))
        defined = [score for score in scores if np.isfinite(score)]
        return float(np.std(defined) * np.sqrt(drawn / count)) if count > 1 and defined else None

    def cases(self, kept_back: Array, part: Array) -> list[float] | None:
        """Figures that average to the score, and vary together between two results as their scores do.

        A metric such as AUC is no mean over rows, so these are jackknife pseudo-values: each says how much
        one batch of whole groups moves the score. In a large table, a batch's own score says the same.
        """
        rows = np.flatnonzero(part)
        _, groups = np.unique(self.groups[rows], return_inverse=True)
        batches = groups % BATCHES
        count = batches.max() + 1
        if count < 2:
            return None
        values = np.array([np.nan])
        if len(rows) > RESAMPLE_ROWS and self.form.metric not in NEED_ALL_ROWS:
            values = np.array([self.score(kept_back, rows[batches == batch]) for batch in range(count)])
        if not np.isfinite(values).all():
            without = np.array([self.score(kept_back, rows[batches != batch]) for batch in range(count)])
            values = -(count - 1) * without
        if not np.isfinite(values).all():
            return None
        return [float(value) for value in values - values.mean() + self.score(kept_back, rows)]

    def chance(self, kept_back: Array, part: Array) -> float | None:
        """The score of the best constant answer on these rows."""
        widths = [block.shape[1] for block in self.form.by_target(kept_back)]
        score = constant_score(self.form.metric, self.truth[part], widths)
        return float(score) if np.isfinite(score) else None


def evaluate(package: Path, submission: Path) -> dict[str, object]:
    answers = Answers(package / "private")
    try:
        kept_back = read_predictions(submission, answers.form)[answers.places]
    except InvalidSubmission as error:
        return {"valid": False, "message": str(error)}
    return {
        "score": answers.score(kept_back, answers.is_search),
        "std_error": answers.standard_error(kept_back),
        "holdout": answers.score(kept_back, ~answers.is_search),
        "cases": answers.cases(kept_back, answers.is_search),
        "holdout_cases": answers.cases(kept_back, ~answers.is_search),
        "chance": answers.chance(kept_back, ~answers.is_search),
    }


def print_evidence(evidence: dict[str, object]) -> None:
    print(json.dumps({key: value for key, value in evidence.items() if value is not None}))


def main(package: Path) -> None:
    print_evidence(evaluate(package, Path(sys.argv[-1])))
