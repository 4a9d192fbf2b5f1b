"""The append-only, hash-chained list of events. It knows their bytes, not their meaning."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from blake3 import blake3

from eventflow.core.errors import DamageError, EventflowError
from eventflow.store.database import Database

_INSERT = "INSERT INTO events (seq, ts, worker, type, payload, hash) VALUES (?, ?, ?, ?, ?, ?)"
_COLUMNS = "ts, worker, type, payload, hash"
_PAGE_ROWS = 256
_LAST_SEQ = 2**63 - 1


class LogRow(NamedTuple):
    seq: int
    ts: str
    worker: str | None
    type: str
    payload: str
    hash: str


def chain_hash(previous: str, seq: int, ts: str, worker: str | None, type: str, payload: bytes) -> str:
    return blake3(msgspec.json.encode((previous, seq, ts, worker, type)) + payload).hexdigest()


def _text(field: bytes | None) -> Any:
    return None if field is None else field.decode(errors="replace")


class Log:
    def __init__(self, db: Database) -> None:
        self.db = db

    def append(self, worker: str | None, type: str, payload: bytes, *, sync: bool = True) -> int:
        """Commit one event and return its seq. With `sync` it is on disk, as is all that came before it."""
        db = self.db
        with db.lock:
            last, previous = db.last_event or self.head()
            seq = last + 1
            ts = datetime.now(UTC).isoformat("T", "milliseconds").removesuffix("+00:00") + "Z"
            digest = chain_hash(previous, seq, ts, worker, type, payload)
            db.last_event = None  # If the insert is interrupted, only the file knows whether it happened.
            row = (seq, ts, worker, type, payload.decode(), digest)
            if sync:
                db.query(_INSERT, row)
            else:
                db.write_many((_INSERT, [row]))
            db.last_event = seq, digest
        return seq

    def head(self) -> tuple[int, str]:
        """The seq and hash of the last event."""
        rows = self.db.query("SELECT seq, hash FROM events ORDER BY seq DESC LIMIT 1")
        if not rows:
            return 0, ""
        seq, digest = rows[0]
        return seq, digest

    def payloads(self, after: int = 0, upto: int | None = None) -> Iterator[bytes]:
        return map(itemgetter(1), chain.from_iterable(self._pages("CAST(payload AS BLOB)", after, upto)))

    def payload(self, seq: int) -> bytes:
        for payload in self.payloads(seq - 1, seq):
            return payload
        raise EventflowError(f"There is no event {seq}. The log ends at event {self.head()[0]}.")

    def rows(self, after: int = 0, upto: int | None = None) -> Iterator[LogRow]:
        return map(LogRow._make, chain.from_iterable(self._pages(_COLUMNS, after, upto)))

    def check_chain(self) -> Iterator[str]:
        """Name each event that is missing, or is not what was appended at its place."""
        # Damaged text may not be UTF-8, so it is read as bytes.
        columns = ", ".join(f"CAST({name} AS BLOB)" for name in ("payload", "ts", "worker", "type", "hash"))
        last = 0
        previous = ""
        try:
            for seq, payload, *fields in chain.from_iterable(self._pages(columns, -_LAST_SEQ, None)):
                ts, worker, type, stored = map(_text, fields)
                if seq == last + 2:
                    yield f"event {last + 1} is missing: it was deleted"
                elif seq > last + 2:
                    yield f"event {last + 1} is missing, and all up to event {seq - 1}: they were deleted"
                elif stored != chain_hash(previous, seq, ts, worker, type, payload or b""):
                    yield f"event {seq} does not match its hash: it was edited or reordered"
                last = seq
                previous = stored
        except DamageError as error:
            yield f"the events after event {last} cannot be read: {error}"

    def copy_from(self, other: "Log", upto: int | None) -> None:
        """Copy, unchanged, the events of `other` that follow this log's last."""
        for page in other._pages(_COLUMNS, self.head()[0], upto):
            self.db.write_many((_INSERT, page))
            self.db.last_event = None
        self.db.query("PRAGMA wal_checkpoint(PASSIVE)")  # One sync for all the pages.

    def _pages(self, columns: str, after: int, upto: int | None) -> Iterator[list[tuple[Any, ...]]]:
        """Each page is a query of its own, so a slow reader holds neither the lock nor the WAL."""
        sql = f"SELECT seq, {columns} FROM events WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT {_PAGE_ROWS}"
        upto = self.head()[0] if upto is None else min(upto, _LAST_SEQ)
        while after < upto and (page := self.db.query(sql, (after, upto))):
            yield page
            after = page[-1][0]
