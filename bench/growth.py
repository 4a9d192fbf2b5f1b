"""The product's commands at a usual size and at ten times that."""

import os
import sqlite3
import sys
import time
import traceback
from contextlib import closing

import numpy as np

from bench.measuring import MIB, Figure, Researcher, Table, echo, eventflow, free_space, research, seconds
from bench.product import team_seconds
from bench.synthetic import extend, seed_run
from eventflow.tasks.fingerprints import SETTLED_NS
from tests.endpoint import Scripted
from tests.harness import answer, column, query, state_of, toy_task, with_model

LINEAR = 12  # For ten times the input.


def _compare(table, title, sizes, found, limits=None):
    """`found` holds, for each size, the samples of each kind of work."""
    usual, large = found
    for work in large:
        unit = "MB" if "memory" in work else "s"
        ours, other = Figure(large[work], unit), Figure(usual[work], unit, sizes[0])
        limit = (limits or {}).get(work, LINEAR)
        table.add(f"{sizes[1]} {title}: {work}", ours, other, at_most=limit)


def _read_views(run):
    with closing(sqlite3.connect(run / "events.db")) as connection:
        for (view,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'view'").fetchall():
            for _ in connection.execute(f"SELECT * FROM {view}"):
                pass


def _on_log(run, rounds):
    state, uses = state_of(run), {}
    uses["`replay --to` the middle"] = [
        eventflow("replay", run, "--to", f"event:{state.seq // 2}") for _ in range(rounds)
    ]
    with Scripted(Researcher(), keep=False) as server:
        budget = ("--max-calls", state.resources.calls + 1)
        uses["`resume` for one step"] = [eventflow("resume", run, *with_model(server), *budget, "--json")]
    assert server.refusals == []
    (run / "cache" / "state").unlink()
    uses["`status` with its cache deleted"] = [eventflow("status", run) for _ in range(rounds)]
    found = {work: [used.seconds for used in all] for work, all in uses.items()}
    found["every row of every SQL view"] = [seconds(_read_views, run) for _ in range(rounds)]
    return found, max(used.peak_bytes for all in uses.values() for used in all)


def _events(table, base, options):
    run, sizes, status, found = (
        seed_run(base),
        [round(n * options.scale) for n in (100_000, 1_000_000)],
        [],
        [],
    )
    for count in (1_000, *sizes):
        extend(run, count)
        status.append([eventflow("status", run).seconds for _ in range(5)])
        if count in sizes:
            times, peak_bytes = _on_log(run, 3 if count == sizes[0] else 1)
            found.append(times)
    names = [f"{count:,}" for count in sizes]
    table.add(f"{names[1]} events: `status`", Figure(status[2]), Figure(status[0], name="1,000"), at_most=2)
    _compare(table, "events", names, found)
    table.add(f"{names[1]} events: peak memory", Figure([peak_bytes / 1e6], "MB"), at_most=300)


def _on_workspace(base, fill, edit):
    """The workspace is changed while the controller waits for a reply, so that only its own work is timed."""
    run = base / "run"

    def act(step):
        if step in (1, 5):
            (fill if step == 1 else edit)(run / "workers" / "w0")
            os.sync()
            time.sleep(0.05)
        return echo(step)

    used = research(toy_task(base / "toy"), run, script := Researcher(act), "--max-calls", 6)
    free_space(run / "workers")
    restored = eventflow("replay", run, "--to", "last", "--into", base / "copy")
    free_space(base)
    return {
        "the step that first stores it": script.times[:1],
        "a step that changes nothing": script.times[1:4],
        "a step that changes 1%": script.times[4:],
        "`replay --into`": [restored.seconds],
        "peak memory": [max(used.peak_bytes, restored.peak_bytes) / 1e6],
    }


def _files(table, base, options):
    def on(count):
        def write(folder, numbers, word):
            for number in numbers:
                (folder / f"d{number // 100}").mkdir(exist_ok=True)
                (folder / f"d{number // 100}/f{number}").write_bytes(f"{word} {number}\n".encode() * 50)

        return _on_workspace(
            base / str(count),
            lambda folder: write(folder, range(count), "first"),
            lambda folder: write(folder, range(count // 100), "second"),
        )

    sizes = [round(n * options.scale) for n in (10_000, 100_000)]
    _compare(table, "files", [f"{n:,}" for n in sizes], list(map(on, sizes)))


def _checkpoint(table, base, options):
    bits = np.random.default_rng(0).bit_generator

    def on(size_mib):
        def write(folder, mode, start_mib, count_mib):
            with (folder / "model").open(mode) as file:
                file.seek(start_mib * MIB)
                file.writelines(bits.random_raw(MIB // 8) for _ in range(count_mib))

        return _on_workspace(
            base / str(size_mib),
            lambda folder: write(folder, "wb", 0, size_mib),
            lambda folder: write(folder, "r+b", size_mib // 3, max(size_mib // 100, 1)),
        )

    sizes = [round(n * options.scale) for n in (410, 4096)]
    _compare(table, "checkpoint", [f"{n:,} MiB" for n in sizes], list(map(on, sizes)), {"peak memory": 1.5})


def _task_data(table, base, options):
    """The files are hard links to one. Each is read and hashed, from a warm page cache."""
    sizes, found = [round(n * options.scale) for n in (10**9, 10**10)], []
    (base / "part").write_bytes(os.urandom(sizes[0] // 10))
    for size, parts in zip(sizes, (10, 100), strict=True):
        task = toy_task(base / f"toy{size}")
        for number in range(parts):
            os.link(base / "part", task / "data" / f"part{number}")
    time.sleep(SETTLED_NS / 1e9)  # Data is older than its run.
    for size in sizes:
        run, script = base / f"run{size}", Researcher(lambda step: answer(-step))
        used = research(base / f"toy{size}", run, script, "--max-stages", 10)
        (start_ms,) = column(run, "SELECT payload ->> 'clock_ms' FROM events WHERE seq = 1")
        found.append({"the start": [start_ms / 1000], "a step that submits": script.times})
    names = [f"{n / 1e9:g} GB" for n in sizes]
    _compare(table, "of task data", names, found, {"a step that submits": 1.5})
    read, data = Figure([used.read_bytes / 1e9], "GB"), Figure([sizes[1] / 1e9], "GB", "the data")
    table.add(f"{names[1]} of task data: read in a run of 10 stages", read, data, at_most=1.1)


def _stages(table, base, options):
    run, deadline = base / "run", time.monotonic() + 75 * options.patience
    script = Researcher(lambda step: answer(-step if time.monotonic() < deadline else -(10**9)))
    limits = ("--max-stages", max(round(1_000 * options.scale), 20) + 1, f"--stop-at-score={-(10**9)}")
    research(toy_task(base / "toy"), run, script, *limits)
    count = len(script.times)
    assert query(run, "SELECT count(*) FROM stages") == [(count + 1,)]
    found = [{"the run": [sum(script.times[:n])]} for n in (count // 10, count)]
    _compare(table, "stages", [f"the first {count // 10}", f"{count:,}"], found)
    table.add(f"{count:,} stages: `stages`", Figure([eventflow("stages", run).seconds for _ in range(3)]))


def _workers(table, base, options):
    task = toy_task(base / "toy")
    found = [{"five steps each": [team_seconds(task, base / f"run{n}", n, 5 * n, "echo")]} for n in (3, 32)]
    _compare(table, "workers", ["3", "32"], found, {"five steps each": 32 / 3})


def measure(base, options):
    table = Table()
    for part in (_events, _files, _checkpoint, _task_data, _stages, _workers):
        (folder := base / part.__name__).mkdir()
        try:
            print(f"{part.__name__[1:]}: {seconds(part, table, folder, options):.0f} s", file=sys.stderr)
        except Exception:  # The other parts have taken minutes.
            traceback.print_exc()
            table.rows.append((part.__name__[1:], "", "", "", "", "**failed**"))
        free_space(folder)
    return str(table)
