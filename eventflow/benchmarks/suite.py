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
from eventflow.store.atomic import write_atomically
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
class SuiteRun:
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


def plan(sources: Sequence[str], seeds: range, out: Path) -> list[SuiteRun]:
    """Seed by seed, so that the first whole row of results comes early."""
    tasks: dict[str, tuple[str, str | None]] = {}
    for source in sources:
        name, competition = _identify(find_task(source))
        if name in tasks:
            raise EventflowError(f"{tasks[name][0]} and {source} are both called {name}. Rename or drop one.")
        tasks[name] = (source, competition)
    return [
        SuiteRun(name, source, competition, seed, out / name / f"seed-{seed}")
        for seed in seeds
        for name, (source, competition) in tasks.items()
    ]


def _identify(path: Path) -> tuple[str, str | None]:
    """A task's name in the suite, and its competition's id if it has one."""
    is_package = (path / "task.toml").exists()
    competition = load_package(path).competition if is_package else competition_folder(path)
    if competition:
        return competition.name, competition.name
    name = path.stem if path.is_file() else path.name
    return name, None


def _share_flags(cpus: int, gpus: Sequence[object]) -> tuple[str, ...]:
    return f"--cpus={cpus}", f"--gpus={','.join(map(str, gpus)) or 'none'}"


def local_shares(
    cpus: int | None, gpus: str | None, each: tuple[int | None, int | None], runs: int
) -> list[Share]:
    """By default a run has one GPU if there are any, and an even part of the cores."""
    pool = probe_pool(cpus, gpus)
    wanted_cpus, wanted_gpus = each
    gpus_each = min(len(pool.gpus), 1) if wanted_gpus is None else wanted_gpus
    most = min(runs, len(pool.gpus) // gpus_each) if gpus_each else runs
    cpus_each = wanted_cpus or max(len(pool.cpus) // max(most, 1), 1)
    shares = []
    for index in range(min(most, len(pool.cpus) // cpus_each)):
        cores = pool.cpus[index * cpus_each : (index + 1) * cpus_each]
        cards = pool.gpus[index * gpus_each : (index + 1) * gpus_each]
        flags = _share_flags(cpus_each, cards)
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
    slot_cpus, slot_gpus = (None if amount is None else amount // workers for amount in each)
    _, slot_gpus = cluster.slot_size(nodes, workers, slot_cpus, 0 if pool_gpus == 0 else slot_gpus)
    if slot_cpus is None:
        slots = min(runs * workers, cluster.room(nodes, 1, slot_gpus))
        slot_cpus, _ = cluster.slot_size(nodes, slots, None, slot_gpus)
        if cpus:
            slot_cpus = min(slot_cpus, max(cpus // slots, 1))
    limits = [cluster.room(nodes, slot_cpus, slot_gpus)]
    limits += [pool // need for pool, need in ((cpus, slot_cpus), (pool_gpus, slot_gpus)) if pool and need]
    if min(limits) < workers:
        raise EventflowError("--cpus and --gpus are too few for one run. Raise them, or give a run less.")
    flags = _share_flags(slot_cpus, range(slot_gpus))
    own = probe_pool(None, "").cpus
    at_once = min(min(limits) // workers, runs)
    return [Share(flags, frozenset(own[index * slot_cpus :][:slot_cpus])) for index in range(at_once)]


@contextmanager
def claim(out: Path, settings: dict[str, Any]) -> Iterator[None]:
    """Once a run has begun, refuse other settings: rows that were made differently cannot be averaged."""
    path = out / "suite.json"
    text = json.dumps(settings, indent=2, sort_keys=True)
    if not path.exists() and not all(_is_leftover(other) for other in out.glob("*")):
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
        write_atomically(path, f"{text}\n".encode())
        yield


def _is_leftover(path: Path) -> bool:
    """Whether a suite that was killed before it wrote suite.json may have left this file."""
    return path.name in ("lock", "suite.new") or path.match(".suite.json.*.new")


class Suite:
    """`flags` go to each run and resume, and `first_flags` only to a new run."""

    def __init__(
        self,
        shares: list[Share],
        flags: list[str],
        first_flags: list[str],
        notify: Callable[[SuiteRun, str], None],
        settled: Callable[[SuiteRun], None],
    ) -> None:
        self._shares = shares
        self._flags = flags
        self._first_flags = first_flags
        self._notify = notify
        self._settled = settled
        self._live: dict[SuiteRun, tuple[psutil.Process, Share]] = {}
        self.signalled: int | None = None

    def run(self, entries: list[SuiteRun]) -> None:
        """Start or resume each run once and wait for it, or until a signal has paused the live ones."""
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        for number, handler in handlers.items():
            if handler is not signal.SIG_IGN:
                signal.signal(number, self._pause)
        try:
            self._run(entries)
        finally:
            self._pause(self.signalled)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _run(self, entries: list[SuiteRun]) -> None:
        waiting: list[SuiteRun] = []
        finished: list[SuiteRun] = []
        for entry in entries:
            if self._adopt(entry):
                continue
            state = entry.state()
            # A controller may have been killed between its last event and writing the result.
            if state and state.status == "ended" and self._is_closed(entry):
                finished.append(entry)
            else:
                waiting.append(entry)
        while self._live or finished or (waiting and not self.signalled):
            finished += self._reap()
            while waiting and not self.signalled and (share := self._free_share()):
                self._start(waiting.pop(0), share)
            if finished:
                self._settled(finished.pop(0))
            else:
                time.sleep(_POLL_S)

    def _reap(self) -> list[SuiteRun]:
        """The runs whose controllers have exited."""
        exited = []
        for entry, (process, _) in list(self._live.items()):
            with suppress(psutil.TimeoutExpired):
                process.wait(0)
                del self._live[entry]
                # It may have lost the lock to a controller that an earlier suite had just started.
                if not self._adopt(entry):
                    exited.append(entry)
        return exited

    def _is_closed(self, entry: SuiteRun) -> bool:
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
        if len(used) >= len(self._shares):
            return None
        for share in self._shares:
            if not any(share.cpus & other.cpus or share.gpus & other.gpus for other in used):
                return share
        return None

    def _adopt(self, entry: SuiteRun) -> bool:
        """Count a run as live if its controller has outlived the suite that started it."""
        holder = RunFolder(entry.path).holder()
        if holder and holder[0] == os.uname().nodename:
            with suppress(psutil.Error):
                process = psutil.Process(holder[1])
                gpus = process.environ().get("CUDA_VISIBLE_DEVICES", "").split(",")
                share = Share(cpus=frozenset(process.cpu_affinity() or ()), gpus=frozenset(gpus))
                self._live[entry] = (process, share)
                self._notify(entry, f"is still running, as pid {process.pid}")
        return entry in self._live

    def _start(self, entry: SuiteRun, share: Share) -> None:
        if state := entry.state():
            # Any change of options would restart an ended run.
            flags = [] if state.status == "ended" else [*self._flags, *share.flags]
            words = ["resume", f"--task={entry.source}", *flags, "--", str(entry.path)]
        else:
            words = ["run", f"--out={entry.path}", f"--seed={entry.seed}", *self._first_flags, *self._flags]
            words += [*share.flags, "--", entry.source]
        env = {name: value for name, value in os.environ.items() if name != "EVENTFLOW_DETACH"}
        if share.gpus:
            env["CUDA_VISIBLE_DEVICES"] = ",".join(share.gpus)
        own_cpus = os.sched_getaffinity(0)
        with disk_errors(entry.output):
            entry.path.parent.mkdir(exist_ok=True)
            with entry.output.open("ab") as output:
                os.sched_setaffinity(0, share.cpus or own_cpus)  # The child inherits it at the fork.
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
