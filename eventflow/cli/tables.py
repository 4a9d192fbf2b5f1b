"""Commands that use the result of a table run."""

from pathlib import Path

import click

from eventflow.cli import parameters as p
from eventflow.cli.choosing import choose_run
from eventflow.cli.output import print_notice, print_result
from eventflow.core.units import format_score

_FILE = click.Path(path_type=Path, dir_okay=False)


@click.command()
@p.run_argument
@click.option(
    "--data", "rows", type=click.Path(path_type=Path, exists=True), required=True, help="A table of new rows."
)
@click.option("--out", type=_FILE, required=True, help="The CSV file to write.")
@p.task_option
def predict(run: Path | None, rows: Path, out: Path, source: str | None) -> None:
    """Apply a table run's final answer to new rows.

    The saved model runs in the sandbox. A run that has none trains its members again.

    \b
    Example: eventflow predict --data next-month.csv --out forecast.csv
    """
    from eventflow.tables import predicting

    predicting.predict(p.plugins(), choose_run(run), rows, out, source, print_notice)
    print_result(f"Wrote {out}")


@click.command()
@p.run_argument
@click.option("--leaderboards", type=Path, metavar="DIR", help="MLE-bench's folder mlebench/competitions.")
@click.option("--jsonl", type=_FILE, help="Add this run to a file for `mlebench grade`.")
@p.task_option
@p.json_option
def grade(
    run: Path | None, leaderboards: Path | None, jsonl: Path | None, source: str | None, as_json: bool
) -> None:
    """Score an ended run on the true test answers.

    A competition with a leaderboard also gets its medal, by MLE-bench's rule.

    \b
    Example: eventflow grade --jsonl runs.jsonl
    """
    from eventflow.benchmarks.grading_runs import grade_run, list_for_mlebench

    graded = grade_run(choose_run(run), leaderboards, source)
    if jsonl:
        list_for_mlebench(graded, jsonl)
    if graded.score is None:
        line = f"its metric is not built in. Score {graded.submission} with `mlebench grade`; see --jsonl."
    else:
        line = f"{graded.metric} {format_score(graded.score)} on the true test answers."
    if graded.medal:
        limits = ", ".join(f"{name} {format_score(score)}" for name, score in graded.thresholds.items())
        median = "above the median" if graded.above_median else "not above the median"
        line += f"\nMedal: {graded.medal}, {median} ({limits})."
    print_result(f"{graded.competition}: {line}", vars(graded), as_json=as_json)


COMMANDS: list[click.Command] = [predict, grade]
