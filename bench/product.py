"""The whole product, against a model service on loopback that answers at once."""

import json
import math
import subprocess
import sys
import time
from functools import partial

import openai

from bench.measuring import Figure, Researcher, Table, echo, in_turn, research, seconds
from eventflow.compute.interface import Sandbox
from eventflow.compute.sandbox import choose_mode, confine
from eventflow.store.history import History
from tests.endpoint import Scripted, call
from tests.harness import answer, column, query, toy_task
from tests.repository.repos import MEASURE, attempt, repository

WINDOW = 50  # Steps around each point that is compared.


def _stored_bytes(run):
    with History.open(run) as history:
        return history.blobs.stored_bytes()


def _steps(table, base, task, steps, patience_s):
    """Near both ends, a bare call and shell are timed while the controller waits for its reply."""
    run, early, deadline = base / "steps", range(25, 25 + WINDOW), time.monotonic() + patience_s
    bare, sizes = {}, {}
    with Scripted([echo(0)], keep=False) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none")

        def bare_step():
            client.chat.completions.create(model="scripted", messages=[{"role": "user", "content": "Go on."}])
            subprocess.run(["bash", "-c", "echo 1"], capture_output=True, check=True)

        def act(step):
            nonlocal steps
            if time.monotonic() > deadline:
                steps = min(steps, math.ceil(step / WINDOW + 1) * WINDOW)
            if step in early or step >= steps - WINDOW:
                bare[step] = seconds(bare_step)
            if step == 1 or step % (WINDOW // 2) == 0:
                sizes[step] = _stored_bytes(run)
            return answer(0) if step > steps else echo(step)

        bare_step()
        used = research(task, run, script := Researcher(act), "--stop-at-score", 0)
    mode = column(run, "SELECT sandbox FROM run_info")[0]
    for name, window in (("50", early), (f"{steps:,}", range(steps - WINDOW, steps))):
        ours, other = Figure([script.times[n - 1] for n in window]), [bare[n] for n in window]
        table.add(f"a step under {mode}, at step {name}", ours, Figure(other, name="bare"), at_most=5)
    fifths = [script.times[steps * n // 5 : steps * (n + 1) // 5] for n in (4, 1)]
    table.add(
        "a step in the last fifth of that run",
        Figure(fifths[0]),
        Figure(fifths[1], name="second fifth"),
        at_most=1,
    )
    halves = [(sizes[b] - sizes[a]) / (b - a) / 1000 for a, b in ((1, steps // 2), (steps // 2, steps))]
    second, first = Figure(halves[1:], "KB"), Figure(halves[:1], "KB", "first half")
    table.add("log growth for a step, second half", second, first, at_most=1.1)
    table.add(
        f"the controller's peak memory in {steps:,} steps", Figure([used.peak_bytes / 1e6], "MB"), at_most=200
    )
    table.add("events for a step", Figure([column(run, "SELECT count(*) FROM events")[0] / steps], "events"))
    table.add("the controller's CPU time for a step", Figure([used.cpu_s / steps]))
    table.add("workers with 10 s steps that would fill it", Figure([10 * steps / used.cpu_s], "workers"))


def _sandbox(table, base):
    """What a step pays for its sandbox before eventflow has done anything."""
    shell = ["bash", "-c", "echo 1"]
    job = {"argv": shell, "cwd": str(base / "toy")}
    confine(job, Sandbox(mode="bwrap", python=sys.executable), [job["cwd"]], job["cwd"], [])
    actions = [
        partial(subprocess.run, argv, capture_output=True, check=True) for argv in (job["argv"], shell)
    ]
    confined, bare = in_turn(actions, WINDOW, 10)
    table.add("bubblewrap and the shell alone", Figure(confined), Figure(bare, name="the shell"))


def _stages(table, base, task):
    run, requests = base / "stages", []

    def script(request):
        requests.append(request)
        return answer(-len(requests))

    research(task, run, script, "--max-stages", 20)
    waits = column(
        run,
        "SELECT (julianday(ts) - (SELECT julianday(ts) FROM events WHERE seq < g.seq AND type = 'tool_called'"
        " ORDER BY seq DESC LIMIT 1)) * 86400 FROM events g WHERE seq IN (SELECT seq FROM stages)",
    )
    table.add("from `submit` to a stage", Figure(waits), at_most=0.15)
    size = len(json.dumps(requests[0], separators=(",", ":"), ensure_ascii=False).encode())
    table.add("the first request", Figure([size / 1000], "KB"), at_most=8)


def repository_submits(base, files=5_000, attempts=12):
    """From each `submit` to its verdict, less the command's own time. Every other attempt is rejected."""
    sources = {f"lib/part{n // 50}/module{n}.py": f"VALUE = {n}\n" * 200 for n in range(files)}
    repo = repository(base / "repo", sources)
    run = base / "repository"

    def act(step):
        text = f"LR = {step + 1 if step % 2 else 1 / step}\nprint('val_loss:', 1 / LR)\n"
        return attempt(call("write_file", path="train.py", content=text))

    research(repo, run, Researcher(act), *MEASURE, "--max-calls", attempts)
    return column(
        run,
        "SELECT (g.payload ->> 'clock_ms' - e.payload ->> '$.usage.elapsed_ms' - ("
        "SELECT payload ->> 'clock_ms' FROM events WHERE seq < g.seq AND type = 'tool_called'"
        " ORDER BY seq DESC LIMIT 1)) / 1000.0"
        " FROM events g JOIN events e ON e.seq = g.payload ->> 'evaluation_seq'"
        " WHERE g.type = 'gate_decided' AND g.payload ->> 'parent'",
    )


def team_seconds(task, run, workers, steps, command):
    """From the first request of a run to the answer to its last step."""
    research(
        task,
        run,
        lambda _: call("bash", command=f"{command} # {time.monotonic_ns()}"),
        *("--workers", workers, "--max-calls", steps),
    )
    ((done, ms),) = query(
        run,
        "SELECT sum(type = 'tool_answered'), max(payload ->> 'clock_ms') - min(payload ->> 'clock_ms')"
        " FROM events WHERE type IN ('prompt_sent', 'tool_answered')",
    )
    assert done == steps
    return ms / 1000


def measure(base, options):
    table, task = Table(), toy_task(base / "toy")
    _steps(table, base, task, max(round(100 * options.scale), 3) * WINDOW, 240 * options.patience)
    if choose_mode("auto") == "bwrap":
        _sandbox(table, base)
    _stages(table, base, task)
    waits = Figure(repository_submits(base))
    table.add(
        "from `submit` to the verdict in a repository of 5,000 files, beyond the command", waits, at_most=0.3
    )
    command = [sys.executable, "-m", "eventflow", "--help"]
    (times,) = in_turn([lambda: subprocess.run(command, capture_output=True, check=True)], 9, 10)
    table.add("`--help`", Figure(times), at_most=0.15)
    one, four = ([team_seconds(task, base / f"team{n}", n, 40, "sleep 1")] for n in (1, 4))
    table.add("40 steps of `sleep 1`, one worker", Figure(one), Figure(four, name="four"), at_least=3.5)
    return str(table)
