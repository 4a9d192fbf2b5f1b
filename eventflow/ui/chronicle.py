"""What the pages need of a run's past, kept up with a live log."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from eventflow.audit.status import RunCondition, condition
from eventflow.core import events as ev
from eventflow.core.budget import Resources
from eventflow.core.state import RunState
from eventflow.store.history import History
from eventflow.ui.lines import NEWS, describe

_CHECKPOINT_EVENTS = 2_000
_MAX_CHECKPOINTS = 200
_CHARTED = (ev.ModelReplied, ev.ModelFailed, ev.GateDecided, ev.LeaseGranted, ev.LeaseReleased)


class Verdict(NamedTuple):
    seq: int
    gate: ev.GateDecided
    evaluated: ev.Evaluated
    cost: float  # Of the whole run so far, as are the tokens.
    tokens: int


class Chronicle:
    """Safe to share between threads: its lists only grow, and each caller gets a state of its own."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.verdicts: list[Verdict] = []
        self.spans: dict[tuple[str | None, str], list[tuple[int, int]]] = defaultdict(list)
        self._state, self._spent, self._read = history.state(), Resources(), 0
        self._granted_ms: dict[int, int] = {}
        self._checkpoints: dict[int, bytes] = {}
        self._lock = threading.Lock()

    def present(self) -> tuple[RunState, RunCondition]:
        with self._lock:
            now = condition(self.history, self._state)
            sql = f"SELECT seq, payload FROM events WHERE {_among(_CHARTED)} AND seq > ? AND seq <= ?"
            while self._read < self._state.seq:
                upto = min(self._read + 20_000, self._state.seq)
                for seq, payload in sorted(self.history.db.query(sql, (self._read, upto))):
                    self._note(seq, ev.decode(payload))
                self._read = upto
            return pickle.loads(pickle.dumps(self._state)), now

    def _note(self, seq: int, event: ev.Event) -> None:
        match event:
            case ev.ModelReplied() | ev.ModelFailed():
                self.spans[event.worker, "model"].append((event.clock_ms - event.elapsed_ms, event.clock_ms))
                if event.spend:
                    self._spent.add_call(event.spend)
            case ev.LeaseGranted():
                self._granted_ms[event.holder_seq] = event.clock_ms
            case ev.LeaseReleased():
                self.spans[event.worker, "lease"].append(
                    (self._granted_ms.pop(event.holder_seq), event.clock_ms)
                )
            case ev.GateDecided():
                evaluated, spent = self.history.event(event.evaluation_seq), self._spent
                assert isinstance(evaluated, ev.Evaluated)
                self.verdicts.append(Verdict(seq, event, evaluated, spent.known_cost, spent.tokens))

    def state_at(self, seq: int) -> RunState:
        """Folds from the nearest checkpoint, and leaves new ones on the way, so that the slider is quick."""
        nearest = max((at for at in list(self._checkpoints) if at <= seq), default=None)
        state: RunState = pickle.loads(self._checkpoints[nearest]) if nearest else self.history.state(1)
        stride = max(_CHECKPOINT_EVENTS, self._state.seq // _MAX_CHECKPOINTS)
        for at in range(state.seq + stride, seq + 1, stride):
            self._checkpoints[at] = pickle.dumps(self.history.catch_up(state, at))
        return self.history.catch_up(state, seq)

    def latest(
        self, before: int, kinds: Sequence[type[ev.Event]], words: str = "", worker: str = ""
    ) -> Iterator[tuple[int, ev.Event]]:
        """The events before one, newest first. `words` is sought in payloads, and in the lines of news."""
        sql = f"""SELECT seq, payload, instr(lower(payload), lower(:words)) AS hit FROM events
            WHERE seq < :before AND +{_among(kinds)} AND :worker IN ('', worker) AND (hit OR {_among(NEWS)})
            ORDER BY seq DESC LIMIT 200"""
        given = {"words": msgspec.json.encode(words)[1:-1].decode(), "worker": worker}
        while page := self.history.db.query(sql, given | {"before": before}):
            for seq, payload, hit in page:
                event = ev.decode(payload)
                if hit or words.lower() in describe(event).lower():
                    yield seq, event
            before = page[-1][0]


def _among(kinds: Sequence[type[ev.Event]]) -> str:
    return f"type IN ({', '.join(repr(kind.__struct_config__.tag) for kind in kinds)})"
