"""Runs one arm of the search comparison on one task. judge.py then measures its answer.

python bench/search/compare.py speedup plain --out DIR --python VENV/bin/python --model NAME --base-url URL

Options after `--` go to `eventflow run`.
"""

import argparse
import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from openevolve_arm import run_openevolve
from problems import PROBLEMS, lay_out

EVENTFLOW = (sys.executable, "-m", "eventflow")
# Branches are the model's: the floor's is not counted. A rewind is one that rebuilds the workspace.
FIGURES = """
WITH rewinds AS (
    SELECT seq FROM events
    WHERE type = 'branch_opened' AND seq IN (SELECT seq FROM anchors) AND payload ->> '$.current' IS NOT 1
), best AS (SELECT seq FROM stages WHERE stage = :best)
SELECT
    (SELECT count(*) FROM anchors) + 1 AS branches,
    (SELECT count(*) FROM rewinds) AS rewinds,
    (SELECT count(*) FROM events WHERE type = 'memory_folded') AS compactions,
    (SELECT count(*) + 1 FROM anchors WHERE seq < (SELECT seq FROM best)) AS best_branch,
    EXISTS (SELECT 1 FROM rewinds WHERE seq < (SELECT seq FROM best)) AS after_rewind
"""


def plain_team(folder: Path) -> Path:
    subprocess.run([*EVENTFLOW, "team", "new", folder, "--from", "solo"], check=True)
    settings = folder / "team.toml"
    before, found, after = settings.read_text().partition("\nrewinds = true")
    if not found:
        sys.exit(f"{settings} has no `rewinds = true` to turn off.")
    settings.write_text(f"{before}\nrewinds = false{after}")
    return folder


def run_eventflow(args: argparse.Namespace) -> tuple[Path | None, dict[str, Any]]:
    """Returns the delivered program, if there is one, and what the run used."""
    problem, task, run = PROBLEMS[args.task], args.out / args.task, args.out / "run"
    lay_out(args.task, task)
    options = [f"--out={run}", f"--python={args.python}", "--cpus=1", *problem.options, *args.extra]
    options += [f"--model={args.model}", f"--base-url={args.base_url}"]
    options += [f"--max-calls={args.calls}", f"--time={args.seconds}s"]
    if args.arm == "plain":
        options.append(f"--team={plain_team(args.out / 'team')}")
    subprocess.run([*EVENTFLOW, "run", task, *options])
    status = json.loads(subprocess.check_output([*EVENTFLOW, "status", "--json", run]))
    with contextlib.closing(sqlite3.connect(run / "events.db")) as log:
        log.row_factory = sqlite3.Row
        figures = dict(log.execute(FIGURES, {"best": (status["best"] or {}).get("stage")}).fetchone())
    answer = run / "result/code" / problem.program
    used = {name: status[name] for name in ("calls", "tokens", "stop_reason")}
    return answer if answer.exists() else None, used | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=PROBLEMS)
    parser.add_argument("arm", choices=["eventflow", "plain", "openevolve"])
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--python", type=Path, required=True, help="has OpenEvolve; runs every arm's code")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--calls", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=5400)
    parser.add_argument("extra", nargs="*")
    args = parser.parse_intermixed_args()
    args.out, args.python = args.out.resolve(), args.python.absolute()
    if args.out.exists():
        parser.error(f"{args.out} exists. Name a new folder.")
    args.out.mkdir(parents=True)
    began = time.monotonic()
    answer, used = (run_openevolve if args.arm == "openevolve" else run_eventflow)(args)
    if answer is None:
        sys.exit("The run left no program.")
    shutil.copy(answer, args.out / "answer.py")
    record = {"task": args.task, "arm": args.arm, "seconds": round(time.monotonic() - began), **used}
    (args.out / "arm.json").write_text(json.dumps(record, indent=2))


if __name__ == "__main__":
    main()
