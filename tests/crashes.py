"""Killing real controllers with SIGKILL, resuming them, and checking that nothing was lost or doubled."""

import itertools
import multiprocessing
import os
import random
import re
import signal
import time
from collections import Counter

from eventflow.compute.sandbox import choose_mode
from eventflow.core import events as ev
from eventflow.core.options import Options
from eventflow.plugins import PLUGINS
from eventflow.runtime import runs
from tests.endpoint import Scripted, call, calls, offered, text_of
from tests.harness import (
    assert_sound,
    choose,
    column,
    events_of,
    processes_with,
    query,
    state_of,
    toy_task,
    unique_sleep,
)

# Each controller is forked from a process that has done the slow imports.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["openai", "eventflow.store.tables", "eventflow.runtime.runs"])


def _controller(task, out, options, ready, die_at):
    def listener(state, event):
        ready.value = state.seq
        if state.seq == die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    if ready.value:
        runs.resume(PLUGINS, out, {}, listener=listener)
    else:
        runs.start(PLUGINS, str(task), out, options, listener=listener)


def _controller_until(task, out, options, kinds, resumed):
    def listener(state, event):
        # A measurement that a kill cut short is asked for again, and must then be allowed to finish.
        if event.type in kinds and not event.type == last == "measurement_requested":
            os.kill(os.getpid(), signal.SIGKILL)

    last = None
    if resumed:
        last = [event.type for event in events_of(out) if event.type in kinds][-1]
        runs.resume(PLUGINS, out, {}, listener=listener)
    else:
        runs.start(PLUGINS, str(task), out, options, listener=listener)


def run_until_killed(task, out, options, kinds, resumed):
    """Start or resume a run, and kill it after its next event of one of these kinds. False if it ended."""
    process = _CONTEXT.Process(target=_controller_until, args=(task, out, options, kinds, resumed))
    process.start()
    process.join(120)
    assert process.exitcode in (0, -signal.SIGKILL), f"the controller exited with {process.exitcode}"
    return process.exitcode != 0


class Ordeal:
    """One run, whose every reply carries a token of its own, so that anything done twice can be seen."""

    def __init__(self, folder, seed, *, workers, max_calls):
        self.task = toy_task(folder / "toy")
        self.out = folder / "run"
        self.rng = random.Random(seed)
        self.workers = workers
        self.max_calls = max_calls
        self.sleep = unique_sleep()
        self.tokens = itertools.count(1)
        self.follows = {}
        self.logged = _CONTEXT.RawValue("q", 0)
        self.kills = 0

    def script(self, request):
        if offered(request) == ["choose_anchor"]:
            return choose(self.rng.choice(["current", "best", "start"]), "continue")
        token = f"token{next(self.tokens)}."
        seen = re.findall(r"echo (token\d+\.)", text_of(request))
        self.follows[token] = seen[-1] if seen else None
        mark = call(
            "bash", command=f"echo {token} >> ledger; sleep 0.02; echo {self.rng.random()} > answer.txt"
        )
        if self.workers == 1:
            return calls(mark, call("submit", summary="step"))
        job = call(
            "bash", command=f"setsid {self.sleep} & {self.sleep}", background=True, timeout=0.2, cpus=1
        )
        extras = [call("submit", summary="step")] * 3 + [job, call("finish", reason="next")]
        return calls(mark, self.rng.choice(extras))

    def endure(self, kills=0, die_at=0):
        """Kill the controller `kills` times at random moments, or once just after event `die_at`."""
        with Scripted(self.script) as server:
            options = Options(
                model="m",
                base_url=server.url,
                workers=self.workers,
                max_calls=self.max_calls,
                patience=99,
                sandbox=choose_mode("auto") or "none",
            )
            while self._run_controller(options, die_at, kill=self.kills < kills):
                self.kills = self.kills + 1
                die_at = 0
        assert server.refusals == []
        self._check(len(server.requests))
        return self.kills

    def _run_controller(self, options, die_at, kill):
        """Start or resume the run in a new process. True if that was killed."""
        before = self.logged.value
        process = _CONTEXT.Process(
            target=_controller, args=(self.task, self.out, options, self.logged, die_at)
        )
        process.start()
        if kill:
            target = before + self.rng.randint(1, 120)
            while process.is_alive() and self.logged.value < target:
                time.sleep(0.001)
            time.sleep(self.rng.uniform(0, 0.01))
            process.kill()
        process.join(120)
        assert process.exitcode in (0, -signal.SIGKILL), f"the controller exited with {process.exitcode}"
        assert column(self.out, "SELECT max(seq) FROM events")[0] >= self.logged.value, "an event was lost"
        deadline = time.monotonic() + 10
        while processes_with(self.sleep):
            assert time.monotonic() < deadline, "a process outlived its controller"
            time.sleep(0.02)
        return process.exitcode != 0

    def _check(self, requests):
        out = self.out
        state = state_of(self.out)
        assert state.status == "ended"
        assert_sound(out)
        assert requests <= state.resources.calls == self.max_calls, "a budget was refunded"
        clocks = [event.clock_ms for event in events_of(out)]
        assert clocks == sorted(clocks), "time was refunded"
        assert query(out, "SELECT * FROM leases WHERE released_seq IS NULL") == [], "a lease leaked"

        replies = [reply for reply in events_of(out, ev.ModelReplied) if reply.purpose == "act"]
        asked = Counter(one.id for reply in replies for one in reply.calls)
        answered = Counter(one.call_id for one in events_of(out, ev.ToolAnswered))
        assert answered == asked, "a tool call did not get exactly one answer"
        recorded = {re.search(r"token\d+\.", reply.calls[0].action.command)[0] for reply in replies}
        followed = set()
        for token, previous in self.follows.items():
            assert previous is None or previous not in followed, "a recorded reply was asked for again"
            if token in recorded:
                followed.add(previous)

        with runs.take_over(out) as controller:
            for blob in column(
                out, "SELECT blob FROM file_changes WHERE path = 'ledger' AND blob IS NOT NULL"
            ):
                lines = controller.history.blobs.get(blob).split()
                assert len(lines) == len(set(lines)), "a command's effect was doubled"
        if state.best:
            assert float((out / "result" / "answer.txt").read_text()) == state.best.score
