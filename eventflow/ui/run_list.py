"""The runs under a folder, and what a list shows of each. One that cannot be read hides no other."""

import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

from eventflow.audit.status import RunCondition, condition
from eventflow.core import events as ev
from eventflow.core.claims import current_claim
from eventflow.core.errors import EventflowError
from eventflow.core.options import NO_MODEL
from eventflow.core.state import RunState
from eventflow.core.units import format_estimate, format_within, headline
from eventflow.core.values import Direction, gain
from eventflow.store.database import disk_errors
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.store.log_format import APPLICATION_ID
from eventflow.ui.dashboard import Dashboard, dashboard_of
from eventflow.ui.phrases import which_is_better

T = TypeVar("T")

MAX_DEPTH = 4  # As far as suites/first/TASK/seed-0.
_APPLICATION_ID_OFFSET = 68  # In a SQLite file.


class Goal(NamedTuple):
    """Runs with the same goal are shown together."""

    task: str
    metric: str
    direction: Direction

    @property
    def measure(self) -> str:
        return f"{self.metric}, {which_is_better(self.direction)}"


class Record(NamedTuple):
    """A new best, with what the run had spent by then."""

    score: float
    time: float  # In milliseconds.
    cost: float


class Row(NamedTuple):
    path: Path
    started: str  # As the log has it, in UTC.
    goal: Goal
    fingerprint: str
    researcher: str
    best: str
    claim: str
    clock_ms: int
    cost: float | None
    floor: float | None
    records: list[Record]
    board: Dashboard

    @property
    def now(self) -> RunCondition:
        return self.board.now


class Unread(NamedTuple):
    path: Path
    problem: str


def is_run(path: Path) -> bool:
    return os.path.lexists(RunFolder(path).database)


def find_runs(folder: Path) -> list[Path]:
    """Run folders and exports. The search does not enter a run, or a hidden folder."""
    with disk_errors(folder):
        if not folder.is_dir():
            raise EventflowError(f"{folder} is not a folder. Give one that holds runs, such as ./runs.")
        os.listdir(folder)
    found = []
    seen = set()
    waiting = deque([(folder, 0)])
    while waiting:
        path, depth = waiting.popleft()
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        if is_run(path) or _is_export(path):
            found.append(path)
        elif depth < MAX_DEPTH:
            waiting += [(child, depth + 1) for child in _children(path)]
    return found


def _children(folder: Path) -> list[Path]:
    """Those that may be runs or hold some. Links come last, so that a run goes by its own name."""
    with suppress(OSError), os.scandir(folder) as entries:
        wanted = [one for one in entries if one.name.endswith(".db") or one.is_symlink() or one.is_dir()]
        wanted.sort(key=lambda one: (one.is_symlink(), one.name))
        return [folder / one.name for one in wanted if not one.name.startswith(".")]
    return []


def _is_export(path: Path) -> bool:
    if path.suffix == ".db" and os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            file.seek(_APPLICATION_ID_OFFSET)
            return int.from_bytes(file.read(4)) == APPLICATION_ID
    return False


def attempt(path: Path, read: Callable[[History], T]) -> T | Unread:
    """What `read` makes of a run, or why it could not."""
    try:
        with History.open(path) as history:
            return read(history)
    except EventflowError as error:
        if "never started" in str(error) and RunFolder(path).holder():
            return Unread(path, "It is starting, and has logged nothing yet.")
        return Unread(path, str(error))
    except Exception as error:  # A damaged log can hold anything.
        return Unread(path, f"{path} cannot be read ({headline(repr(error))}). Run `eventflow verify` on it.")


def started(history: History) -> str:
    """When it was started or, for a fork, forked."""
    sql = "SELECT max(ts) FROM events WHERE seq IN (SELECT seq FROM run_info WHERE type != 'run_resumed')"
    return str(history.db.query(sql)[0][0])


def read_row(history: History) -> Row:
    state = history.state()
    now = condition(history, state)
    options = state.options
    names = [name for name in (options.agent, options.model) if name not in (None, NO_MODEL)]
    return Row(
        path=history.path,
        started=started(history),
        goal=Goal(state.task.name, state.task.metric, state.task.direction),
        fingerprint=state.setup.fingerprint,
        researcher=", ".join(map(str, names)) or state.researcher.name,
        best=format_estimate(state.best.score, state.best.std_error) if state.best else "none",
        claim=_short_claim(state),
        clock_ms=state.clock_ms,
        cost=state.resources.cost,
        floor=state.floor_to_beat.score if state.floor_to_beat else None,
        records=_records(history, state),
        board=dashboard_of(state, now),
    )


def _short_claim(state: RunState) -> str:
    claim = current_claim(state)
    if claim is None:
        return "no claim"
    if claim.doubt == "unfinished":
        words = "not yet confirmed"
    elif claim.low is None or claim.high is None:
        words = claim.verdict
    else:
        margin = claim.high - claim.gain
        won, low, high = (format_within(one, margin) for one in (claim.gain, claim.low, claim.high))
        words = f"{claim.verdict}, gain {won}" + ("" if claim.exact else f" ({low} to {high})")
    return words + (", self-reported" if claim.basis == "self-reported" else "")


def _records(history: History, state: RunState) -> list[Record]:
    """The stages that led the run in their time and are not withdrawn. The last is the best."""
    calls = history.db.query("SELECT seq, coalesce(cost, 0) FROM model_calls")
    call_seqs = [seq for seq, _ in calls]
    costs = list(accumulate((cost for _, cost in calls), initial=0.0))
    records: list[Record] = []
    for stage in state.stages[: state.best_number or 0]:
        ahead = not records or gain(state.task.direction, stage.score, records[-1].score) > 0
        counts = (
            ahead and stage.number not in state.withdrawn and not _lost_its_race(history.event(stage.seq))
        )
        if counts or stage.number == state.best_number:
            records.append(Record(stage.score, stage.clock_ms, costs[bisect_right(call_seqs, stage.seq)]))
    return records


def _lost_its_race(gate: ev.Event) -> bool:
    return isinstance(gate, ev.GateDecided) and gate.best is False


class Listing(NamedTuple):
    groups: dict[Goal, list[Row]]  # The newest first, as are the runs of each.
    unread: list[Unread]

    @classmethod
    def of(cls, runs: Iterable[Row | Unread]) -> "Listing":
        listing = cls({}, [])
        rows = []
        for run in runs:
            if isinstance(run, Unread):
                listing.unread.append(run)
            else:
                rows.append(run)
        for row in sorted(rows, key=lambda row: row.started, reverse=True):
            listing.groups.setdefault(row.goal, []).append(row)
        return listing


def differences(rows: list[Row]) -> str | None:
    """A warning, if runs of one name were not given the same task."""
    if len({row.fingerprint for row in rows}) > 1:
        return "These runs differ in their data, split, code or evaluator, so their scores may not compare."
    return None
