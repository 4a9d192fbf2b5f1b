"""Validates each model once, and keeps its setting and out-of-fold scores in validated/.

A later trial stacks these, and a run on more rows fits only what they chose.
"""

import pickle
import signal
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .learner import Validated
from .problem import TargetProblem
from .stack import best_setting
from .table import Matrix

FOLDER = Path("validated")
FAR_BEHIND = 1.15  # A family whose loss is this many times the best gets no further tries.


class Model(NamedTuple):
    settings: partial[Any]  # A function of models.py.
    family: str = ""
    cost: float = 1  # How long it takes, compared with the others.


@dataclass
class Record:
    recipe: Any  # All that the scores depend on, but for the rows.
    labels: dict[str, Matrix]  # Of the validation rows, by target.
    found: dict[str, Validated] = field(default_factory=dict)  # Empty if the model was left out.
    losses: dict[str, float] = field(default_factory=dict)
    seconds: float = 0
    fit_s: float = 0  # About how long the chosen settings take to fit once.


class OutOfTime(BaseException):
    """No library's `except Exception` stops it."""


def validate_all(
    models: dict[str, Model], problems: list[TargetProblem], effort: Any, deadline: float, is_trial: bool
) -> dict[str, Record]:
    """Only a trial takes up again what an earlier one has left out."""
    code = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    recipes = {
        name: (one.settings.func.__name__, one.settings.keywords, effort, code)
        for name, one in models.items()
    }
    labels = {problem.target: problem.y[problem.held] for problem in problems}
    records = {name: record for name in models if (record := _load(name)) and record.recipe == recipes[name]}
    if is_trial:
        records = {name: record for name, record in records.items() if record.found}
    if len(records) < len(models):  # Scores can be stacked only if they are for the same rows.
        records = {name: one for name, one in records.items() if _same(one.labels, labels)}
    if len(records) < len(models):
        import_module("sklearn.base")  # Otherwise this slow import counts as the first model's time.
    allowed_s = deadline - time.monotonic()
    for name, model in models.items():
        if name in records:
            continue
        record = Record(recipes[name], labels)
        done = {models[known]: one for known, one in records.items() if one.found}
        pace = sum(one.seconds for one in done.values()) / (sum(one.cost for one in done) or 1)
        # The members are fitted here, and again on more rows, for which the run keeps some time of its own.
        fit_s = 0.7 * sum(one.fit_s for one in done.values())
        left_s = deadline - time.monotonic() - max(fit_s, 2.3 * fit_s - allowed_s / 6)
        left_s /= 1 + 1 / len(problems[0].folds)
        if done and pace * model.cost > left_s:
            print(f"{name} is left out, for want of time.")
        elif _is_far_behind(model.family, done):
            print(f"{name} is left out, as its family is far behind.")
        else:
            try:
                with _time_limit(left_s if done else np.inf):
                    record = _validate(name, model, problems, Record(recipes[name], labels))
            except OutOfTime:
                print(f"{name} is left out, as the time ran out.")
            except (ValueError, MemoryError, np.linalg.LinAlgError) as error:
                print(f"{name} is left out, as it cannot learn these rows: {error}")
        records[name] = record
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(record))
    return {name: records[name] for name in models}


def _validate(name: str, model: Model, problems: list[TargetProblem], record: Record) -> Record:
    for problem in problems:
        started = time.monotonic()
        best, loss, tries = best_setting(problem, model.settings(problem))
        seconds = time.monotonic() - started
        record.seconds += seconds
        if best:
            record.found[problem.target] = best
            record.losses[problem.target] = loss
            record.fit_s += 2 * seconds / tries / len(problem.folds)
            unit = "log loss" if problem.classes else "error"
            print(f"{problem.target}: {name} ({best.learner.setting}) has validation {unit} {loss:.5g}.")
    return record


def _is_far_behind(family: str, done: dict[Model, Record]) -> bool:
    """For every target, after two tries."""
    own = [record for model, record in done.items() if model.family == family]
    if len(own) < 2:
        return False

    def least(records: Any, target: str) -> float:
        return float(min(record.losses.get(target, np.inf) for record in records))

    return all(least(own, target) > FAR_BEHIND * least(done.values(), target) for target in own[0].labels)


def _load(name: str) -> Record | None:
    try:
        record: Record = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    except (OSError, AttributeError, ImportError):
        return None
    return record


def _same(ours: dict[str, Matrix], theirs: dict[str, Matrix]) -> bool:
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[key], theirs[key]) for key in ours)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise OutOfTime

    before = signal.signal(signal.SIGALRM, interrupt)
    # It repeats, since an exception is lost if it comes while a library has called back into Python.
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 0.01), 1e8), 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
