"""One piece of research, played in a run that stays live, one that is killed, and one that grows large."""

import fcntl
import itertools
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from eventflow.store.folder import RunFolder
from tests.endpoint import Scripted, call, calls
from tests.harness import answer, choose, column, playing, spawn, toy_task, wait_for, wait_until, with_model

REASONING = "The rate looks too small."
TRAINING = """\
for n in $(seq 250); do echo $n > cache/$n.txt; done
{ seq 100000; echo the last line; } > train.log
python -S - <<'EOF'
import train
open("answer.txt", "w").write(f"{train.rate * 1.48} 5")
EOF"""
TICKING = "for n in $(seq 3000); do echo tick $n; sleep 0.2; done"
ACTS = [
    calls(
        call("write_file", path="train.py", content="import math\nrate = 1\n"),
        call("write_file", path="cache/0.txt", content="0"),
        answer("8 5", "A first draft"),
    ),
    calls(
        call("edit_file", path="train.py", old="rate = 1", new="rate = 2"),
        call("bash", command=TRAINING),
        call("submit", summary="Double the rate", command="python train.py"),
        text="I will double it.",
        fields={"reasoning_content": REASONING},
    ),
    calls(
        call("bash", command="printf '%s is singular\\nGiving up\\n' Matrix; exit 1"),
        call("bash", command="sleep 9", timeout=0.3),
    ),
    calls(answer("3.5 5", "Triple the rate"), call("finish", reason="Rates above 2 diverge.")),
    calls(answer("10.1 5", "Anneal instead"), call("finish", reason="Annealing is far worse.")),
]
ANCHORS = [
    choose("stage:2", "redirect", bottleneck="The rate is spent.", plan="Try annealing."),
    choose("stage:3", "continue", plan="Polish the doubled rate."),
]


def _polishing():
    """Of every five results, three are better than any before and two are rejected."""
    for first in itertools.count(0, 5):
        scores = {n: 2.9 - n / 100 if n % 5 < 3 else 3 + n / 100 for n in range(first, first + 5)}
        yield calls(*(answer(f"{score:.2f}", f"Polish {n}") for n, score in scores.items()))


def _script(workers, afterwards):
    """One worker plays the story. The others wait until it is told."""
    told = threading.Event()
    arrived = threading.Barrier(workers)
    requests = itertools.count()
    lock = threading.Lock()

    def acts():
        yield from ACTS
        told.set()
        yield from afterwards

    play = playing(acts(), ANCHORS)

    def script(request):
        if next(requests) < workers and arrived.wait():
            told.wait()
        with lock:
            return play(request)

    return script


@contextmanager
def _started(folder, workers, afterwards):
    """Stage 1 is the floor, 3 scores 2.96, and 4 is a dead end. The errors leave the claim unclear."""
    task = toy_task(folder / "toy", settings='baseline = "echo 9 5 > answer.txt"')
    with Scripted(_script(workers, afterwards), keep=False) as server:
        options = ["--workers", workers, "--max-stages", 99, "--time", "1h", "--patience", 99]
        options += ["--price", "3,15", "--cpus", 1, "--out", folder / "run", *with_model(server)]
        with spawn("run", task, *options) as process:
            try:
                yield process
            finally:
                process.terminate()


@contextmanager
def ticking_run(folder, *, killed):
    with _started(folder, 1, [call("bash", command=TICKING)]) as process:
        wait_for(folder / "run", "command_started", 5)
        _wait_for_a_tick(folder / "run")
        if killed:
            process.kill()
            process.wait()
        yield folder / "run"


def large_run(shared):
    """It is costly, so the first process that needs it makes it for all that are given this folder."""
    made = shared / "large"
    with (shared / "large.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not made.exists():
            folder = Path(tempfile.mkdtemp(dir=shared))
            with _started(folder, 3, _polishing()) as process:
                _, progress = process.communicate()
            assert process.returncode == 0, progress
            made.symlink_to(folder / "run")
    return made.resolve()


def _wait_for_a_tick(run):
    (seq,) = column(run, "SELECT max(seq) FROM events WHERE type = 'command_requested'")
    wait_until(lambda: "tick" in RunFolder(run).latest_output("w0", seq))
