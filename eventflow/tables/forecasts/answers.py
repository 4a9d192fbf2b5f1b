"""A forecast's evaluator. It scores as a table's does, beside the seasonal naive forecast."""

import sys
from pathlib import Path

import numpy as np

from eventflow.tables import scoring
from eventflow.tables.forecasts.windows import load_windows, window_numbers
from eventflow.tables.submission import read_predictions


def evaluate(package: Path, artifact: Path) -> dict[str, object]:
    evidence = scoring.evaluate(package, artifact)
    if "score" not in evidence:
        return evidence
    answers = scoring.Answers(package / "private")
    kept_back = read_predictions(artifact, answers.form)[answers.places]
    origins = window_numbers(load_windows(package / "origins"), answers.places)
    by_origin = {
        f"origin_{number + 1}": answers.score(kept_back, origins == number)
        for number in np.unique(origins[answers.is_search])
    }
    # The best constant in hindsight is no fair rival for a forecast.
    del evidence["chance"]
    return evidence | {"metrics": by_origin}


def main(package: Path) -> None:
    scoring.print_evidence(evaluate(package, Path(sys.argv[-1])))
