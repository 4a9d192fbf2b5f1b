"""How long a saved model takes to predict one row, and a blend of 100 candidates on 100,000 kept-back rows.

python -m bench.saved_model --repeats 5
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import eventflow
from bench.big_table import write_table
from eventflow.core.values import TableOptions
from eventflow.tables.build import build_package
from eventflow.tables.final import TablePackage


def report(name, work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    print(f"{name}: median {statistics.median(times):.3f} s, from {min(times):.3f} to {max(times):.3f}")


def predict(folder, repeats):
    started = time.perf_counter()
    run = eventflow.run("concrete", out=folder / "run")
    print(f"The run of `make demo`: {time.perf_counter() - started:.1f} s")
    row = pd.read_csv(folder / "run/task/data/test.csv", nrows=1)
    row.to_csv(folder / "row.csv", index=False)
    command = [sys.executable, "-m", "eventflow", "predict", run.path, "--data", folder / "row.csv"]
    command += ["--out", folder / "predicted.csv"]
    report("One row, as a command", lambda: subprocess.run(command, check=True, capture_output=True), repeats)
    run.predict(row)
    report("One row, in a warm process", lambda: run.predict(row), 10 * repeats)


def blend(folder, repeats):
    write_table(folder / "table.csv", 500_000)
    build_package(folder / "table.csv", TableOptions(target=("revenue",)), 0, folder / "task")
    test = pd.read_csv(folder / "task/data/test.csv")
    random = np.random.default_rng(0)
    candidates = [folder / f"{number}.csv" for number in range(100)]
    for path in candidates:
        revenue = test.price * 2 + test.units + random.normal(0, 9, len(test))
        pd.DataFrame({"id": test.id, "revenue": revenue}).to_csv(path, index=False)

    def work():
        package = TablePackage(folder / "task")
        weights = dict(zip(candidates, package.blend(candidates).weights, strict=True))
        members = {path: weight for path, weight in weights.items() if weight}
        package.mix(list(members), list(members.values()), folder / "blend.csv")

    report(f"The blend of 100 candidates on {len(test):,} rows", work, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["predict", "blend"])
    options = parser.parse_args()
    for measure in (predict, blend):
        if options.only in (None, measure.__name__):
            with tempfile.TemporaryDirectory() as scratch:
                measure(Path(scratch), options.repeats)


if __name__ == "__main__":
    main()
