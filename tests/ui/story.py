"""One piece of research, played in a run that stays live, one that is killed, and one that grows large."""

import itertools
import threading
import time
from contextlib import ExitStack, contextmanager

from eventflow.store.folder import RunFolder
from tests.endpoint import Scripted, call, calls
from tests.harness import answer, choose, column, playing, spawn, toy_task, wait_for, with_model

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
def three_runs(folder):
    """Stage 1 is the floor, 3 scores 2.96, and 4 is a dead end. The errors leave the claim unclear."""
    task = toy_task(folder / "toy", settings='baseline = "echo 9 5 > answer.txt"')
    processes = {}
    with ExitStack() as stack:
        for name, workers, afterwards in [
            ("large", 3, _polishing()),
            ("killed", 1, [call("bash", command=TICKING)]),
            ("live", 1, [call("bash", command=TICKING)]),
        ]:
            server = stack.enter_context(Scripted(_script(workers, afterwards), keep=False))
            options = ["--workers", workers, "--max-stages", 99, "--time", "1h", "--patience", 99]
            options += ["--price", "3,15", "--cpus", 1, "--out", folder / name, *with_model(server)]
            processes[name] = stack.enter_context(spawn("run", task, *options))
            stack.callback(processes[name].terminate)
        for name in ("killed", "live"):
            wait_for(folder / name, "command_started", 5)
            _wait_for_a_tick(folder / name)
        processes["killed"].kill()
        _, progress = processes["large"].communicate()
        assert processes["large"].returncode == 0, progress
        yield {name: folder / name for name in processes}


def _wait_for_a_tick(run):
    (seq,) = column(run, "SELECT max(seq) FROM events WHERE type = 'command_requested'")
    deadline = time.monotonic() + 60
    while "tick" not in RunFolder(run).latest_output("w0", seq):
        assert time.monotonic() < deadline
        time.sleep(0.02)
