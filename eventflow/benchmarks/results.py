"""What a suite found: a row for each run, a summary over seeds, and the files for `mlebench grade`."""

import dataclasses
import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eventflow.audit.sql import as_csv
from eventflow.benchmarks.grading_runs import grade_run, mlebench_line
from eventflow.benchmarks.suite import SuiteRun
from eventflow.core.errors import EventflowError
from eventflow.core.events import Setup
from eventflow.core.final_answer import holdout
from eventflow.core.state import RunState
from eventflow.core.units import headline
from eventflow.store.atomic import write_atomically
from eventflow.store.database import disk_errors
from eventflow.tasks.fingerprints import first_difference

MEDALS = ("gold", "silver", "bronze")


@dataclasses.dataclass
class ResultRow:
    task: str
    seed: int
    state: str = "pending"  # Or ended, paused, crashed or failed.
    metric: str | None = None
    score: float | None = None
    scored_on: str | None = None  # "test", "holdout" or "search".
    medal: str | None = None
    cost: float | None = None
    seconds: float | None = None
    run: str = ""
    submission: str | None = None
    problem: str | None = None


def pending_row(entry: SuiteRun) -> ResultRow:
    return ResultRow(entry.task, entry.seed, run=str(entry.path))


def read_row(entry: SuiteRun, first: SuiteRun, leaderboards: Path | None) -> ResultRow:
    """The row of a run whose controller has exited. `first` is the same task's run with the first seed."""
    row = pending_row(entry)
    state = entry.state()
    row.state = "failed"
    row.medal = "none" if entry.competition else None
    if state is None:
        row.problem = _last_output_line(entry)
        return row
    row.metric = state.task.metric
    row.cost = state.resources.cost
    row.seconds = state.clock_ms / 1000
    if state.status == "paused" and state.pause:
        # A resume that was refused leaves nothing in the log.
        line = _last_output_line(entry)
        why = line if line.startswith("Error") else state.pause.detail
        row.state = "paused"
        row.problem = headline(why or state.pause.reason, 300)
    elif state.status != "ended":
        row.state = "crashed"
        row.problem = _last_output_line(entry)
    elif state.best is None:
        row.problem = "Nothing passed the gate."
    elif (other := first.state()) and (difference := _difference(other.setup, state.setup)):
        row.problem = f"It cannot be compared with seed {first.seed}, as {difference}."
    else:
        row.state = "ended"
        _add_score(row, entry, state, leaderboards)
    return row


def _add_score(row: ResultRow, entry: SuiteRun, state: RunState, leaderboards: Path | None) -> None:
    """The score on the true test answers if there are any, or else the run's own."""
    assert state.best is not None
    row.submission = str(entry.path / "result" / state.task.artifact)
    try:
        graded = grade_run(entry.path, leaderboards, entry.source)
    except EventflowError as error:
        # A competition should have test answers. Most other tasks have none.
        if entry.competition is not None:
            row.problem = headline(str(error), 300)
        elif state.best.evidence.holdout is None:
            row.score = state.best.score
            row.scored_on = "search"
        else:
            delivered = holdout(state)
            row.score = delivered.score if delivered else state.best.evidence.holdout
            row.scored_on = "holdout"
        return
    row.metric = graded.metric
    row.score = graded.score
    row.scored_on = "test" if graded.metric else None
    row.medal = graded.medal
    row.submission = graded.submission


def _difference(first: Setup, setup: Setup) -> str | None:
    """Files may be edited between two starts of a suite, and a run may be resumed by hand."""
    if setup.team != first.team:
        return "the team has changed"
    for name in ("model", "role_models", "time_ms", "max_cost", "max_total_tokens", "max_calls"):
        if getattr(setup.options, name) != getattr(first.options, name):
            return "the model or the budget has changed"
    return first_difference(_shared_fingerprints(first), _shared_fingerprints(setup))


def _shared_fingerprints(setup: Setup) -> dict[str, str]:
    """Those that all seeds have in common. Each seed splits a table in its own way."""
    if setup.task.table:
        return {name: digest for name, digest in setup.fingerprints.items() if "source" in name}
    return dict(setup.fingerprints)


def _last_output_line(entry: SuiteRun) -> str:
    with suppress(OSError), entry.output.open("rb") as file:
        file.seek(max(entry.output.stat().st_size - 2000, 0))
        if line := file.read().decode(errors="replace").strip().rpartition("\n")[2]:
            return headline(line, 300)
    return "Its process ended without any output."


def _over_seeds(values: Sequence[float]) -> dict[str, Any]:
    return {
        "seeds": len(values),
        "mean": statistics.fmean(values) if values else None,
        "std_error": statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None,
    }


def summarize(rows: dict[SuiteRun, ResultRow]) -> dict[str, Any]:
    """The any-medal rate is the share of competitions with a medal, taken seed by seed and then averaged."""
    scores: dict[str, list[float]] = {entry.task: [] for entry in rows}
    won: dict[int, list[bool]] = defaultdict(list)
    for entry, row in rows.items():
        if row.score is not None:
            scores[entry.task].append(row.score)
        if entry.competition:
            won[entry.seed].append(row.medal in MEDALS)
    competing = [row for entry, row in rows.items() if entry.competition]
    unknown = sum(row.state == "ended" and (row.medal is None or bool(row.problem)) for row in competing)
    any_medal = None
    if unknown < len(competing):
        any_medal = _over_seeds([statistics.fmean(medals) for medals in won.values()])
    costs = [row.cost for row in rows.values() if row.seconds is not None]
    return {
        "runs": dict(Counter(row.state for row in rows.values())),
        "any_medal": any_medal,
        "medals": {medal: sum(row.medal == medal for row in competing) for medal in MEDALS},
        "medal_unknown": unknown,
        "tasks": {task: _over_seeds(values) for task, values in scores.items()},
        "cost": None if None in costs else sum(filter(None, costs)),
        "seconds": sum(row.seconds or 0 for row in rows.values()),
    }


def write_results(out: Path, rows: dict[SuiteRun, ResultRow]) -> None:
    columns = [field.name for field in dataclasses.fields(ResultRow)]
    table = []
    entries: dict[str, str] = defaultdict(str)
    for entry, row in sorted(rows.items(), key=lambda pair: (pair[0].task, pair[0].seed)):
        table.append(dataclasses.astuple(row))
        if entry.competition:
            # A run with no answer names a file that does not exist, so that mlebench counts it as no medal.
            path = row.submission or str(entry.path / "no-submission.csv")
            line = mlebench_line(entry.competition, path)
            entries[f"submissions-seed-{entry.seed}.jsonl"] += f"{line}\n"
    files = {
        "results.csv": as_csv(columns, table),
        "summary.json": json.dumps(summarize(rows), indent=2) + "\n",
    }
    with disk_errors(out):
        for name, text in (files | entries).items():
            write_atomically(out / name, text.encode(errors="replace"))
