"""Scoring an ended run's answer on the true test answers. Nothing is written to its log."""

import json
import subprocess
import sys
from pathlib import Path

from eventflow.benchmarks.grading import Grade, grade, grade_entry
from eventflow.core.errors import EventflowError
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.tables.predicting import answer_of
from eventflow.tasks.package import load_package
from eventflow.tasks.sources import find_task


def grade_run(path: Path, leaderboards: Path | None = None, source: str | None = None) -> Grade:
    """The true answers are read only once the run has ended, so that they cannot steer it."""
    with History.open(path) as history:
        state = history.state()
        if history.folder is None:
            raise EventflowError(f"{path} is an export, which has no result/. Name the run's folder.")
        if state.status != "ended":
            raise EventflowError(f"{path} has not ended. Wait for it, or end it: eventflow stop {path}")
        answer_of(state, path)
        result = (history.folder.result / state.task.artifact).absolute()
    if not result.exists():
        raise EventflowError(f"{result} is gone. `eventflow resume {path}` writes it again.")
    place = find_task(source or state.task.source)
    if state.task.table:
        return grade(place, state.options.table, result, leaderboards)
    task = load_package(place)
    entry = result.with_name("entry.csv")
    if task.competition is None:
        raise EventflowError(
            f"{state.task.name} has no test answers but its evaluator's. `eventflow status` has that score."
        )
    command = [sys.executable, "split.py", str(result), str(entry)]
    if (done := subprocess.run(command, cwd=task.root, capture_output=True, text=True)).returncode:
        raise EventflowError(f"{task.root / 'split.py'} could not make the entry:\n{done.stderr[-2000:]}")
    return grade_entry(task.competition, entry, leaderboards)


def mlebench_line(competition: str, submission: str) -> str:
    """What `mlebench grade` reads of one entry."""
    return json.dumps({"competition_id": competition, "submission_path": submission})


def list_for_mlebench(graded: Grade, jsonl: Path) -> None:
    """Add the entry's line, unless the file has it."""
    line = mlebench_line(graded.competition, graded.submission)
    with disk_errors(jsonl), jsonl.open("a+", encoding="utf-8", errors="replace") as file:
        file.seek(0)
        text = file.read()
        if line in text.splitlines():
            return
        if text and not text.endswith("\n"):
            file.write("\n")
        file.write(f"{line}\n")
