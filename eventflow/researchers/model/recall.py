"""Full-text search over what researchers did and saw. Holdout scores and final reruns are never indexed."""

import re
import sqlite3
import threading

from eventflow.core import events as ev
from eventflow.researchers.model.rendering import format_call, phrase
from eventflow.store.history import History

_HITS = 8
_SNIPPET_CHARS = 700


class RecallIndex:
    """The index is a temporary file, built when it is first needed and brought up to date at each search."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._lock = threading.Lock()
        self._index: sqlite3.Connection | None = None
        self._seq = 0
        self._calls: dict[str | None, ev.ToolCalled] = {}

    def search(self, query: str) -> str:
        # Each word is quoted, so that no query is read as FTS5 syntax.
        words = [f'"{word}"' for word in re.findall(r"\w+", query)[:32]]
        if not words:
            return "Give one or more words to search for."
        with self._lock:
            index = self._catch_up()
            for joiner in (" AND ", " OR "):
                hits = index.execute(
                    "SELECT rowid, source, snippet(records, 1, '', '', ' ... ', 64) FROM records "
                    "WHERE records MATCH ? ORDER BY rank, rowid DESC LIMIT ?",
                    (joiner.join(words), _HITS),
                ).fetchall()
                if hits:
                    return "\n\n".join(
                        f"event {seq} ({who}): {text[:_SNIPPET_CHARS]}" for seq, who, text in hits
                    )
        return "Nothing in the run's history has these words."

    def _catch_up(self) -> sqlite3.Connection:
        if self._index is None:
            self._index = sqlite3.connect("", check_same_thread=False)
            self._index.execute(
                "CREATE VIRTUAL TABLE records USING fts5(source UNINDEXED, text, tokenize=porter)"
            )
        with self._index as index:
            for event in self._history.events(self._seq):
                self._seq += 1
                if text := self._text(event):
                    source = f"{event.worker or 'user'}, {event.type.replace('_', ' ')}"
                    index.execute(
                        "INSERT INTO records (rowid, source, text) VALUES (?, ?, ?)",
                        (self._seq, source, text),
                    )
        return self._index

    def _text(self, event: ev.Event) -> str:
        match event:
            case ev.ToolCalled():
                self._calls[event.worker] = event
            case ev.ModelReplied() if event.purpose != "fold":
                calls = [call for call in event.calls if call.action.tool not in ("recall", "note")]
                return "\n".join([event.text, *map(format_call, calls)])
            case ev.CommandFinished():
                request = self._history.event(event.command_seq)
                assert isinstance(request, ev.CommandRequested)
                return f"$ {request.command[:200]}\n{event.output}"
            case ev.ToolFinished() if (call := self._calls[event.worker]).tool == "read_file":
                return f"{call.subject}: {event.output}"
            case ev.GateDecided():
                evaluated = self._history.event(event.evaluation_seq)
                assert isinstance(evaluated, ev.Evaluated)
                return f"{evaluated.summary} {phrase(evaluated.type, evaluated)} {phrase(event.type, event)}"
            case ev.StagesWithdrawn():
                return phrase(event.type, event)
            case ev.FindingNoted():
                return event.text and f"{event.topic}: {event.text}"
            case ev.Steered() | ev.PromptCompacted():
                return event.text
        return ""
