"""Time and memory from a CSV file of a million rows to a run's first command, beside pandas on the same file.

python bench/big_table.py --repeats 3
"""

import argparse
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"


def write_table(path, rows):
    random = np.random.default_rng(0)
    price = random.uniform(1, 500, rows).round(2)
    units = random.integers(1, 99, rows)
    columns = {
        "id": np.arange(rows),
        "day": np.datetime64("2020-01-01") + random.integers(1500, size=rows),
        "region": random.choice(["north", "south", "east", "west"], rows),
        "price": price,
        "units": units,
        "rate": random.random(rows).round(2),
        "revenue": (price * 2 + units + random.normal(0, 9, rows)).round(1),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def has_requested_a_command(run):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{run}/events.db?mode=ro", uri=True)) as log:
        return bool(log.execute("SELECT 1 FROM events WHERE type = 'command_requested'").fetchone())
    return False


def eventflow(table, run):
    """Seconds, CPU seconds and peak megabytes of the controller, until its first command."""
    command = [Path(sys.executable).with_name("eventflow"), "run", table, "--target", "revenue", "--out", run]
    environment = os.environ | {"XDG_STATE_HOME": str(table.parent)}
    started = time.monotonic()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while not has_requested_a_command(run):
            if process.poll() is not None:
                sys.exit(f"The run ended with exit code {process.returncode} before its first command.")
            time.sleep(0.1)
        seconds = time.monotonic() - started
        status = Path(f"/proc/{process.pid}/status").read_text()
        cpu_seconds = sum(psutil.Process(process.pid).cpu_times()[:4])
        process.terminate()
    return seconds, cpu_seconds, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def pandas(table):
    started = time.monotonic()
    used = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-c", PANDAS, table, table.with_name("copy.csv")], check=True)
    return time.monotonic() - started, sum(os.times()[2:4]) - used


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "sales.csv")
        write_table(table, options.rows)
        trials = [
            (*eventflow(table, Path(scratch, f"run{n}")), *pandas(table)) for n in range(options.repeats)
        ]
        seconds, cpu, peak_mb, pandas_seconds, pandas_cpu = map(statistics.median, zip(*trials, strict=True))
        print(f"{options.rows:,} rows, {table.stat().st_size / 1e6:.0f} MB: a peak of {peak_mb:.0f} MB.")
    print(f"{seconds:.1f} s, which is {seconds / pandas_seconds:.2f} times pandas' {pandas_seconds:.1f} s.")
    print(f"{cpu:.1f} s of CPU time, which is {cpu / pandas_cpu:.2f} times pandas' {pandas_cpu:.1f} s.")


if __name__ == "__main__":
    main()
