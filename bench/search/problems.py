"""The three tasks of the comparison, and how each is laid out for a run."""

import shutil
from pathlib import Path
from typing import NamedTuple

from recordings import write_rows

HERE = Path(__file__).resolve().parent


class Problem(NamedTuple):
    program: str  # The one file that may change.
    metric: str
    measure: str  # A shell command that prints the metric, or fails.
    shown: tuple[str, ...]  # What a researcher without tools needs to have read.
    options: tuple[str, ...]  # For `eventflow run`.


PROBLEMS = {
    "training": Problem(
        program="train.py",
        metric="log_loss",
        measure="python run.py {seed} && python score.py",
        shown=("run.py", "score.py"),
        options=(
            "--command=python run.py {seed}",
            "--score=python score.py",
            "--private=private",
            "--metric=log_loss",
            "--minimize",
            "--edit=train.py",
        ),
    ),
    "speedup": Problem(
        program="audit.py",
        metric="cpu_ms",
        measure="python timing.py {seed} && python check.py",
        shown=("ledgers.py", "timing.py", "check.py"),
        options=(
            "--command=python timing.py {seed}",
            "--check=python check.py",
            "--metric=cpu_ms",
            "--minimize",
            "--edit=audit.py",
        ),
    ),
    "schedule": Problem(
        program="initial_program.py",
        metric="combined_score",
        measure="python evaluator.py initial_program.py {seed} {seed}",
        shown=("workshop.py", "evaluator.py"),
        options=(),
    ),
}


def lay_out(task: str, folder: Path) -> None:
    """Copy a task, and add the files that are made rather than kept."""
    shutil.copytree(HERE / task, folder, ignore=shutil.ignore_patterns("__pycache__"))
    if task == "training":
        write_rows(1, folder / "data/train_x.npy", folder / "data/train_y.npy")
        write_test_rows(2, folder)
    elif task == "speedup":
        shutil.copy(folder / "audit.py", folder / "reference.py")


def write_test_rows(seed: int, folder: Path) -> None:
    write_rows(seed, folder / "data/test_x.npy", folder / "private/test_y.npy")
