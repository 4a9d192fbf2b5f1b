"""Whether a log and its blobs are what was written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from eventflow.core import events as ev
from eventflow.core.errors import DamageError, EventflowError
from eventflow.core.evolve import evolve
from eventflow.store.gc import inventory
from eventflow.store.history import History

_HAS_LIST = "SELECT 1 FROM sqlite_master WHERE name = 'left_out' AND rootpage > 0"


@dataclass(frozen=True)
class Verification:
    head: str  # The hash of the last event, which covers every event and all that they name.
    events: int
    blobs: int
    absent: int  # Files that a logged drop removed, or that this export left out.
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(history: History, head: str | None = None) -> Verification:
    """`head` is a hash noted earlier. The log must still hold that event, though it may have grown."""
    noted = None if head is None else head.strip().lower()
    if noted is not None and not re.fullmatch("[0-9a-f]{16,64}", noted):
        raise EventflowError(f"{head!r} is no head hash. Give what `verify` printed, or its first 16 digits.")
    last, found_head = history.log.head()
    blobs = 0
    absent = 0
    problems = [*history.log.check_chain(), *history.blobs.check()]
    try:
        if noted and not history.db.query("SELECT 1 FROM events WHERE hash LIKE ?", (f"{noted}%",)):
            problems.append(f"no event has the hash {noted}: the log was truncated or rewritten")
        problems.extend(_check_events(history, last))
        found = inventory(history, last)
        missing = history.blobs.missing(found.messages | found.files.keys())
        excused = (found.dropped | left_out(history, last)) - found.messages
        blobs = len(found.blobs) - len(missing)
        absent = len(excused.intersection(missing))
        problems += found.unreadable
        problems += [
            f"blob {blob} ({found.files.get(blob, 'a message')}) is missing, and no event dropped it"
            for blob in sorted(set(missing) - excused)
        ]
    except DamageError as error:
        problems.append(str(error))
    return Verification(str(found_head), last, blobs, absent, tuple(dict.fromkeys(problems)))


def left_out(history: History, upto: int) -> set[str]:
    """Files that may be absent though no event up to `upto` says so.

    An export lists its own, and a live run may have dropped more since.
    """
    if not history.folder and history.db.query(_HAS_LIST):
        return {row[0] for row in history.db.query("SELECT * FROM left_out")}
    return {blob for one in history.events(upto) if isinstance(one, ev.BlobsDropped) for blob in one.blobs}


def _check_events(history: History, last: int) -> Iterator[str]:
    state = None
    for row, event in zip(history.log.rows(0, last), history.events(0, last), strict=True):
        if (row.worker, row.type) != (event.worker, event.type):
            yield f"event {row.seq} has a type or worker column that its payload contradicts"
        try:
            state = evolve(state, event)
        except DamageError as error:
            yield str(error)
            return
