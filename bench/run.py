"""Measure eventflow beside its peers, and print the tables of docs/performance.md.

    pip install -e '.[bench]'
    python -m bench.run [log | snapshots | product | agents | monitor | growth ...]

It needs 15 GB in TMPDIR, which must be a real disk. A peer that is not installed is reported as missing.
On a slow machine, repeats and long runs are cut short, and their rows say how far they came.
"""

import argparse
import importlib
import os
import platform
import sqlite3
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil

from bench.measuring import free_space

SECTIONS = {
    "log": "logs",
    "snapshots": "snapshots",
    "product": "product",
    "agents": "agents",
    "monitor": "monitor",
    "growth": "growth",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="by default, all")
    parser.add_argument("--scale", type=float, default=1, help="of every size; targets are set for 1")
    parser.add_argument(
        "--patience", type=float, default=1, help="times the usual time for repeats and long runs"
    )
    parser.add_argument("--scienceflow-python", help="the python of an environment that has scienceflow")
    parser.add_argument("--into", type=Path, help="a page whose marked tables are replaced by the new ones")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {unknown.pop()!r}; choose from {', '.join(SECTIONS)}")
    print(
        f"{len(os.sched_getaffinity(0))} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, load {os.getloadavg()[0]:.1f}"
    )
    with tempfile.TemporaryDirectory() as base:
        done = [run_section(name, Path(base, name), arguments) for name in arguments.sections or SECTIONS]
        print("All is measured. Deleting the scratch files.", file=sys.stderr)
    return int(not all(done))


def run_section(name, folder, arguments):
    began = time.monotonic()
    try:
        folder.mkdir()
        tables = importlib.import_module(f"bench.{SECTIONS[name]}").measure(folder, arguments)
    except Exception:  # The other sections are still worth their time.
        traceback.print_exc()
        return False
    finally:
        free_space(folder)
    print(f"\n## {name}, measured in {time.monotonic() - began:.0f} s\n\n{tables}", flush=True)
    if arguments.into:
        before, _, after = arguments.into.read_text().split(mark := f"<!-- {name} -->")
        arguments.into.write_text(f"{before}{mark}\n\n{tables}\n\n{mark}{after}")
    return "**failed**" not in tables


if __name__ == "__main__":
    sys.exit(main())
