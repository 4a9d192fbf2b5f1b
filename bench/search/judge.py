"""Measures the answers of compare.py afresh, and prints a table.

python bench/search/judge.py --python VENV/bin/python DIR...

Each round has a new seed, which also makes new test rows, a new ledger or a new instance. In it the
untouched code and every answer are measured in turn. Errors are standard errors over the rounds.
"""

import argparse
import json
import random
import re
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from confine import confined
from problems import HERE, PROBLEMS, lay_out, write_test_rows

COLUMNS = ("calls", "tokens", "seconds", "branches", "rewinds", "compactions", "best_branch", "after_rewind")
Rounds = list[float | None]  # None is a round in which the answer was invalid.


def measure(
    python: Path, task: str, laid_out: Path, answer: Path, seed: int
) -> tuple[float | None, list[str]]:
    """The metric, and the digests of results that must equal the untouched code's."""
    problem = PROBLEMS[task]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(laid_out, folder, dirs_exist_ok=True)
        shutil.copy(answer, Path(folder, problem.program))
        command = ["timeout", "120", "sh", "-c", problem.measure.format(seed=seed)]
        done = subprocess.run(confined(python, Path(folder), command), capture_output=True, text=True)
    if done.returncode:
        print(f"{answer} failed on seed {seed}: {(done.stdout + done.stderr).strip()[-200:]}")
        return None, []
    value = float(re.findall(rf"^{problem.metric}: (\S+)", done.stdout, re.MULTILINE)[-1])
    return value, re.findall(r"^result (\w+)", done.stdout, re.MULTILINE)


def measure_all(python: Path, task: str, answers: list[Path], seeds: range) -> list[Rounds]:
    """The first answer is the untouched code."""
    values: list[Rounds] = [[] for _ in answers]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, task)
        lay_out(task, folder)
        for seed in seeds:
            if task == "training":
                write_test_rows(seed, folder)
            order = random.Random(seed).sample(answers, len(answers))
            results = {answer: measure(python, task, folder, answer, seed) for answer in order}
            for answer, rounds in zip(answers, values, strict=True):
                value, digests = results[answer]
                if value is not None and digests != results[answers[0]][1]:
                    print(f"{answer} gave a wrong result on seed {seed}.")
                    value = None
                rounds.append(value)
    return values


def estimate(rounds: Rounds) -> str:
    valid = [value for value in rounds if value is not None]
    if len(valid) < 2:
        return "-"
    return f"{statistics.mean(valid):.4g} ± {statistics.stdev(valid) / len(valid) ** 0.5:.2g}"


def ratios(task: str, rounds: Rounds, others: Rounds) -> Rounds:
    """Round by round, so that a hard input or a slow moment cancels. Above 1, `rounds` is the better."""
    pairs = zip(rounds, others, strict=True) if task == "schedule" else zip(others, rounds, strict=True)
    return [a / b if a and b else None for a, b in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+", help="folders that compare.py wrote")
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--seed", type=int, default=90_000_001, help="of the first round")
    args = parser.parse_args()
    records = {run: json.loads((run / "arm.json").read_text()) for run in args.runs}
    header = ["task", "run", "score", "over untouched", "over plain", "valid", *COLUMNS]
    table = [[name.replace("_", " ") for name in header], ["---"] * len(header)]
    for task, problem in PROBLEMS.items():
        runs = [run for run in records if records[run]["task"] == task]
        if not runs:
            continue
        answers = [HERE / task / problem.program, *(run / "answer.py" for run in runs)]
        seeds = range(args.seed, args.seed + args.rounds)
        untouched, *measured = measure_all(args.python.absolute(), task, answers, seeds)
        rows = [("untouched", {}, untouched)]
        rows += [(run.name, records[run], rounds) for run, rounds in zip(runs, measured, strict=True)]
        plain = next((rounds for _, record, rounds in rows if record.get("arm") == "plain"), None)
        for name, record, rounds in rows:
            gains = [
                estimate(ratios(task, rounds, others)) if others and others is not rounds else "-"
                for others in (untouched, plain)
            ]
            valid = f"{len(rounds) - rounds.count(None)}/{len(rounds)}"
            figures = [str(record.get(column, "-")) for column in COLUMNS]
            table.append([task, name, estimate(rounds), *gains, valid, *figures])
    for row in table:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
