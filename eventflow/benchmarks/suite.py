"""Many ordinary runs side by side. Their logs and locks are the only record of how far a suite has got."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from eventflow.compute.hardware import probe_pool
from eventflow.core.errors import EventflowError
from eventflow.core.state import RunState
from eventflow.store.database import disk_errors
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.tables.sources import competition_folder
from eventflow.tasks.package import load_package
from eventflow.tasks.sources import find_task

_POLL_S = 0.2
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Share(NamedTuple):
    """One run's part of the pool. On a cluster, `cpus` are the controller's, and there may be none left."""

    flags: tuple[str, ...] = ()
    cpus: frozenset[int] = frozenset()
    gpus: frozenset[str] = frozenset()


@dataclasses.dataclass(eq=False)
class Entry:
    task: str
    source: str
    competition: str | None
    seed: int
    path: Path

    @property
    def output(self) -> Path:
        return self.path.with_suffix(".log")

    def state(self) -> RunState | None:
        """None for a run that never began, or whose log cannot be read."""
        with suppress(EventflowError), History.open(self.path) as history:
            return history.state()
        return None


def plan(sources: Sequence[str], seeds: range, out: Path) -> list[Entry]:
    """Seed by seed, so that the first whole row of results comes early."""
    tasks: dict[str, tuple[str, str | None]] = {}
    for source in sources:
        path = find_task(source)
        competition = (
            load_package(path).competition if (path / "task.toml").exists() else competition_folder(path)
        )
        name = competition.name if competition else path.stem if path.is_file() else path.name
        if name in tasks:
            raise EventflowError(f"{tasks[name][0]} and {source} are both called {name}. Rename or drop one.")
        tasks[name] = source, competition.name if competition else None
    return [Entry(name, *tasks[name], seed, out / name / f"seed-{seed}") for seed in seeds for name in tasks]


def local_shares(
    cpus: int | None, gpus: str | None, each: tuple[int | None, int | None], runs: int
) -> list[Share]:
    """By default a run has one GPU if there are any, and an even part of the cores."""
    pool = probe_pool(cpus, gpus)
    gpus_each = min(len(pool.gpus), 1) if each[1] is None else each[1]
    most = min(runs, len(pool.gpus) // gpus_each) if gpus_each else runs
    cpus_each = each[0] or max(len(pool.cpus) // max(most, 1), 1)
    shares = []
    for index in range(min(most, len(pool.cpus) // cpus_each)):
        cores, cards = (ids[index * n :][:n] for ids, n in ((pool.cpus, cpus_each), (pool.gpus, gpus_each)))
        flags = f"--cpus={cpus_each}", f"--gpus={','.join(map(str, cards)) or 'none'}"
        shares.append(Share(flags, frozenset(map(int, cores)), frozenset(map(str, cards))))
    if not shares:
        raise EventflowError(
            f"A run is to have {cpus_each} cores and {gpus_each} GPUs, and the pool has {len(pool.cpus)} and "
            f"{len(pool.gpus)}. Lower --cpus-per-run or --gpus-per-run."
        )
    return shares


def cluster_shares(
    address: str,
    cpus: int | None,
    gpus: str | None,
    each: tuple[int | None, int | None],
    runs: int,
    workers: int,
) -> list[Share]:
    """As many runs as the cluster holds at once, so that none spends its time waiting for a slot."""
    from eventflow.cluster import placement as cluster

    if any(amount and amount % workers for amount in each):
        raise EventflowError(
            f"On Ray, --cpus-per-run and --gpus-per-run must divide among {workers} workers."
        )
    nodes = cluster.look_at(address)
    pool_gpus = None if gpus is None else cluster.count_gpus(gpus)
    slot_cpus, slot_gpus = (amount and amount // workers for amount in each)
    _, slot_gpus = cluster.slot_size(nodes, workers, slot_cpus, 0 if pool_gpus == 0 else slot_gpus)
    if slot_cpus is None:
        slots = min(runs * workers, cluster.room(nodes, 1, slot_gpus))
        slot_cpus = min(cluster.slot_size(nodes, slots, None, slot_gpus)[0], max((cpus or 10**9) // slots, 1))
    limits = [cluster.room(nodes, slot_cpus, slot_gpus)]
    limits += [pool // need for pool, need in ((cpus, slot_cpus), (pool_gpus, slot_gpus)) if pool and need]
    if min(limits) < workers:
        raise EventflowError("--cpus and --gpus are too few for one run. Raise them, or give a run less.")
    flags = f"--cpus={slot_cpus}", f"--gpus={','.join(map(str, range(slot_gpus))) or 'none'}"
    own = probe_pool(None, "").cpus
    at_once = min(min(limits) // workers, runs)
    return [Share(flags, frozenset(own[index * slot_cpus :][:slot_cpus])) for index in range(at_once)]


@contextmanager
def claim(out: Path, settings: dict[str, Any]) -> Iterator[None]:
    """Once a run has begun, refuse other settings: rows that were made differently cannot be averaged."""
    path = out / "suite.json"
    text = json.dumps(settings, indent=2, sort_keys=True)
    if not path.exists() and any(other.name not in ("lock", "suite.new") for other in out.glob("*")):
        raise EventflowError(f"{out} already holds something else. Give a new or empty folder as --out.")
    with RunFolder(out).lock(), disk_errors(out):
        if path.exists() and any(out.glob("*/seed-*/events.db")):
            before = json.loads(path.read_bytes())
            now = json.loads(text)
            if changed := sorted(flag for flag in before | now if before.get(flag) != now.get(flag)):
                raise EventflowError(
                    f"The suite in {out} was started with other values for {', '.join(changed)}. "
                    f"Give those in {path} again, or a new --out."
                )
        path.with_suffix(".new").write_text(text + "\n", encoding="utf-8")
        path.with_suffix(".new").replace(path)
        yield


class Suite:
    """`flags` go to each run and resume, and `first_flags` only to a new run."""

    def __init__(
        self,
        shares: list[Share],
        flags: list[str],
        first_flags: list[str],
        notify: Callable[[Entry, str], None],
        settled: Callable[[Entry], None],
    ) -> None:
        self._shares = shares
        self._flags = flags
        self._first_flags = first_flags
        self._notify = notify
        self._settled = settled
        self._live: dict[Entry, tuple[psutil.Process, Share]] = {}
        self.signalled: int | None = None

    def run(self, entries: list[Entry]) -> None:
        """Until each run has had one go, or a signal has paused those that are live."""
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        for number in (number for number in _SIGNALS if handlers[number] is not signal.SIG_IGN):
            signal.signal(number, self._pause)
        try:
            waiting = list[Entry]()
            over = list[Entry]()
            for entry in (entry for entry in entries if not self._adopt(entry)):
                ended = (state := entry.state()) and state.status == "ended"
                # A controller may have been killed between its last event and writing the result.
                (over if ended and self._is_closed(entry) else waiting).append(entry)
            while self._live or over or (waiting and not self.signalled):
                for entry, (process, _) in list(self._live.items()):
                    with suppress(psutil.TimeoutExpired):
                        process.wait(0)
                        del self._live[entry]
                        # It may have lost the lock to a controller that an earlier suite had just started.
                        over += [] if self._adopt(entry) else [entry]
                while waiting and not self.signalled and (share := self._free_share()):
                    self._start(waiting.pop(0), share)
                self._settled(over.pop(0)) if over else time.sleep(_POLL_S)
        finally:
            self._pause(self.signalled)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _is_closed(self, entry: Entry) -> bool:
        """A controller empties its lock file as the last thing that it does."""
        lock = entry.path / "lock"
        return not (lock.exists() and lock.stat().st_size)

    def _pause(self, number: int | None, _: object = None) -> None:
        self.signalled = number
        for process, _ in self._live.values():
            with suppress(psutil.Error):
                process.terminate()

    def _free_share(self) -> Share | None:
        used = [share for _, share in self._live.values()]
        free = (one for one in self._shares if not any(one.cpus & u.cpus or one.gpus & u.gpus for u in used))
        return next(free, None) if len(used) < len(self._shares) else None

    def _adopt(self, entry: Entry) -> bool:
        """Count a run as live if its controller has outlived the suite that started it."""
        holder = RunFolder(entry.path).holder()
        if holder and holder[0] == os.uname().nodename:
            with suppress(psutil.Error):
                process = psutil.Process(holder[1])
                gpus = process.environ().get("CUDA_VISIBLE_DEVICES", "").split(",")
                self._live[entry] = (
                    process,
                    Share((), frozenset(process.cpu_affinity() or ()), frozenset(gpus)),
                )
                self._notify(entry, f"is still running, as pid {process.pid}")
        return entry in self._live

    def _start(self, entry: Entry, share: Share) -> None:
        if state := entry.state():
            # Any change of options would set an ended run going again.
            flags = [] if state.status == "ended" else [*self._flags, *share.flags]
            words = ["resume", f"--task={entry.source}", *flags, "--", str(entry.path)]
        else:
            words = ["run", f"--out={entry.path}", f"--seed={entry.seed}", *self._first_flags, *self._flags]
            words += [*share.flags, "--", entry.source]
        env = {name: value for name, value in os.environ.items() if name != "EVENTFLOW_DETACH"}
        env |= {"CUDA_VISIBLE_DEVICES": ",".join(share.gpus)} if share.gpus else {}
        own_cpus = os.sched_getaffinity(0)
        with disk_errors(entry.output):
            entry.path.parent.mkdir(exist_ok=True)
            with entry.output.open("ab") as output:
                os.sched_setaffinity(0, share.cpus or own_cpus)  # The child has it from its first instant.
                try:
                    argv = [sys.executable, "-P", "-m", "eventflow", *words]
                    process = psutil.Popen(
                        argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
                    )
                finally:
                    os.sched_setaffinity(0, own_cpus)
        self._live[entry] = process, share
        self._notify(entry, "resumed" if words[0] == "resume" else "started")
        if self.signalled:
            process.terminate()
