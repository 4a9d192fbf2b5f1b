"""Searching the words that the pages show of each event, and not the JSON that it is stored as."""

import re
import sqlite3
import threading
from typing import Any, NamedTuple

from eventflow.core import events as ev
from eventflow.store.history import History
from eventflow.ui.event_lines import describe, whole_line
from eventflow.ui.passages import is_failure, on_its_own

PAGE_ROWS = 200
_CONTEXT_CHARS = 90


class Query(NamedTuple):
    words: str = ""
    type: str = ""
    worker: str = ""
    failures: bool = False
    oldest_first: bool = False
    before: int | None = None  # The page starts next to this event, on the side that the order gives.
    after: int | None = None


class Hit(NamedTuple):
    seq: int
    event: ev.Event
    excerpt: tuple[str, str, str] | None = None  # What comes before the match, the match, and the rest.


class Results(NamedTuple):
    hits: list[Hit]
    total: int
    more: bool


class Search:
    """Its index is a temporary file, built at the first search and brought up to date at each."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._lock = threading.Lock()
        self._index: sqlite3.Connection | None = None
        self._seq = 0

    def find(self, query: Query, upto: int) -> Results:
        where = ["seq <= :upto", "type = :type" if query.type else "type != 'heartbeat'"]
        if query.worker:
            where.append("worker = :worker")
        if query.failures:
            where.append("failed")
        if query.words:
            where.append("instr(words, :words)")
        values = query._asdict() | {"upto": upto, "words": _folded(query.words)}
        matching = f"FROM events WHERE {' AND '.join(where)}"
        page = (
            f"SELECT seq {matching} AND seq < coalesce(:before, :upto + 1) AND seq > coalesce(:after, 0) "
            f"ORDER BY seq {'ASC' if query.oldest_first else 'DESC'} LIMIT {PAGE_ROWS + 1}"
        )
        # A plain listing needs no index.
        ask = self._ask_index if query.words or query.failures else self._history.db.query
        ((total,),) = ask(f"SELECT count(*) {matching}", values)
        seqs = [seq for (seq,) in ask(page, values)]
        return Results(
            [self._hit(seq, query.words) for seq in seqs[:PAGE_ROWS]], total, len(seqs) > PAGE_ROWS
        )

    def _ask_index(self, sql: str, values: dict[str, Any]) -> list[tuple[Any, ...]]:
        with self._lock:
            if self._index is None:
                self._index = sqlite3.connect("", check_same_thread=False)
                self._index.execute(
                    "CREATE TABLE events (seq INTEGER PRIMARY KEY, type, worker, failed, words)"
                )
            with self._index as index:
                for seq, event in enumerate(self._history.events(self._seq), self._seq + 1):
                    row = (seq, event.type, event.worker, is_failure(event), _folded(self._words(event)))
                    index.execute("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?)", row)
            ((self._seq,),) = index.execute("SELECT max(seq) FROM events")
            return index.execute(sql, values).fetchall()

    def _details(self, event: ev.Event) -> str:
        """What is shown of an event besides its line."""
        texts = [passage.text for passage in on_its_own(self._history, event)]
        if isinstance(event, ev.SnapshotTaken):
            texts += [change.path for change in event.changes]
        if isinstance(event, ev.BranchOpened):
            texts.append(event.bottleneck)
        return "\n".join(texts)

    def _words(self, event: ev.Event) -> str:
        """A failure's row is tagged with that word, so it is found by it."""
        return "\n".join(["failed" if is_failure(event) else "", whole_line(event), self._details(event)])

    def _hit(self, seq: int, words: str) -> Hit:
        event = self._history.event(seq)
        if not words:
            return Hit(seq, event)
        pattern = re.compile(r"\s+".join(map(re.escape, words.split())), re.IGNORECASE)
        line = describe(event)
        if match := pattern.search(line):
            return Hit(seq, event, (line[: match.start()], match[0], line[match.end() :]))
        match = pattern.search(self._details(event)) or pattern.search(whole_line(event))
        return Hit(seq, event, _excerpt(match) if match else None)


def _excerpt(match: re.Match[str]) -> tuple[str, str, str]:
    text = match.string
    start = max(match.start() - _CONTEXT_CHARS, 0)
    end = match.end() + _CONTEXT_CHARS
    before = ("..." if start else "") + text[start : match.start()]
    after = text[match.end() : end] + ("..." if end < len(text) else "")
    return before, match[0], after


def _folded(text: str) -> str:
    return " ".join(text.lower().split())
