"""Make the archives in this folder with the program of a release. See README.md.

RELEASE/.venv/bin/python tests/released/make.py FOLDER
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import eventflow

# The helpers come from the release's checkout, like the program.
sys.path.insert(0, str(Path(eventflow.__file__).parents[1]))

from surface import surface

from tests.endpoint import Scripted, call, calls
from tests.harness import cli, playing, spawn, toy_task, wait_for, with_model

HOME = Path("/tmp/eventflow-release")  # Logs record where their task was.


def write_rows(path, count, rng):
    lines = ["id,width,depth,kind,price"]
    for number in range(count):
        width = round(rng.uniform(0, 10), 2)
        depth = round(rng.uniform(0, 10), 2)
        kind = rng.choice("abc")
        price = 100 + 6 * width + 2 * (depth - 5) ** 2 + 15 * "abc".index(kind) + rng.gauss(0, 2)
        lines.append(f"{number},{width},{depth},{kind},{price:.2f}")
    path.write_text("\n".join(lines) + "\n")


def attempt(value):
    command = f"echo {value} > answer.txt"
    return calls(call("bash", command=command), call("submit", summary=f"try {value}", command=command))


def table(home):
    """Ended, with a blend. `predicted.csv` is what the release predicts for `new.csv`."""
    rng = random.Random(1)
    write_rows(home / "prices.csv", 400, rng)
    write_rows(home / "truth.csv", 20, rng)
    rows = [line.rpartition(",")[0] for line in (home / "truth.csv").read_text().splitlines()]
    (home / "new.csv").write_text("\n".join(rows) + "\n")
    options = ["--target", "price", "--id", "id", "--max-stages", 3]
    cli("run", home / "prices.csv", "--out", home / "run", *options)
    cli("predict", home / "run", "--data", home / "new.csv", "--out", home / "predicted.csv")


def paused(home):
    """Paused by SIGTERM during a command, after two stages and a rejection."""
    notes = call("write_file", path="notes.md", content="Smaller is better.\n")
    training = call("bash", command="echo half > progress.txt; sleep 60")
    with Scripted(playing([notes, attempt(9), attempt(12), attempt(7), training])) as server:
        options = [*with_model(server), "--price", "1,4", "--max-calls", 20, "-m", "Keep notes."]
        process = spawn("run", toy_task(home / "task"), "--out", home / "run", *options, cwd=home)
        wait_for(home / "run", "command_started", 4)
        progress = home / "run/workers/w0/progress.txt"
        subprocess.run(["sh", "-c", 'until test -s "$0"; do sleep 0.1; done', progress], timeout=30)
        process.terminate()
        process.communicate()
        assert process.returncode != 0


def lab(home):
    """Ended by its budget. The task has no data, and the coder wrote a `data/` that was not stored."""

    def turn(role, page, *work):
        note = call("write_file", path=f"notebook/{page}.md", content=f"The {role}'s notes.\n")
        assignment = call("delegate", role=role, assignment="Do your part.")
        return [assignment, *work, note, call("report", summary="Done.")]

    task = toy_task(home / "task")
    shutil.rmtree(task / "data")
    acts = turn("analyst", "analysis") + turn("planner", "plan")
    acts += turn("coder", "implementation", call("bash", command="mkdir data; echo 5 > data/x"), attempt(9))
    acts += turn("experimenter", "experiments", attempt(7))
    with Scripted(playing(acts)) as server:
        options = [*with_model(server), "--team", "lab", "--max-calls", len(acts)]
        cli("run", task, "--out", home / "run", *options)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(into):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "EVENTFLOW_"))]:
        del os.environ[name]
    into.mkdir()
    HOME.mkdir()
    try:
        for make in (table, paused, lab):
            home = HOME / make.__name__
            home.mkdir()
            make(home)
            (home / "run/reserve").unlink(missing_ok=True)  # 4 MiB of zeros.
            with tarfile.open(into / f"{home.name}.tar.gz", "w:gz") as archive:
                archive.add(home, home.name, filter=anonymous)
        (into / "surface.json").write_text(json.dumps(surface(HOME), indent=1) + "\n")
    finally:
        shutil.rmtree(HOME)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
