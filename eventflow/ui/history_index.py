"""An index of a run's past for the pages: gate decisions, time spans and checkpoints of the state."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eventflow.audit.status import RunCondition, condition
from eventflow.core import events as ev
from eventflow.core.budget import Resources
from eventflow.core.state import RunState
from eventflow.store.history import History
from eventflow.ui.search import Search

_CHECKPOINT_EVENTS = 2_000
_MAX_CHECKPOINTS = 200
_BATCH_EVENTS = 20_000
_CHARTED = (ev.ModelReplied, ev.ModelFailed, ev.GateDecided, ev.LeaseGranted, ev.LeaseReleased)


class GateRecord(NamedTuple):
    """A gate decision, with the evaluation that it judged."""

    seq: int
    gate: ev.GateDecided
    evaluated: ev.Evaluated
    cost: float  # Of the whole run so far, as are the tokens.
    tokens: int

    @property
    def score(self) -> float | None:
        """The mean, if it was measured more than once."""
        return self.evaluated.evidence.score if self.gate.score is None else self.gate.score


class HistoryIndex:
    """Follows a live log. Thread-safe: its lists only grow, and each caller gets a state of its own."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.search = Search(history)
        self.verdicts: list[GateRecord] = []
        self.spans: dict[tuple[str | None, str], list[tuple[int, int]]] = defaultdict(list)
        self._state = history.state()
        self._spent = Resources()
        self._indexed_seq = 0
        self._granted_ms: dict[int, int] = {}
        self._checkpoints: dict[int, bytes] = {}
        self._lock = threading.Lock()

    def present(self) -> tuple[RunState, RunCondition]:
        with self._lock:
            now = condition(self.history, self._state)
            sql = f"SELECT seq, payload FROM events WHERE {_type_in(_CHARTED)} AND seq > ? AND seq <= ?"
            while self._indexed_seq < self._state.seq:
                upto = min(self._indexed_seq + _BATCH_EVENTS, self._state.seq)
                for seq, payload in sorted(self.history.db.query(sql, (self._indexed_seq, upto))):
                    self._index(seq, ev.decode(payload))
                self._indexed_seq = upto
            return pickle.loads(pickle.dumps(self._state)), now

    def _index(self, seq: int, event: ev.Event) -> None:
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
                evaluated = self.history.event(event.evaluation_seq)
                spent = self._spent
                assert isinstance(evaluated, ev.Evaluated)
                self.verdicts.append(GateRecord(seq, event, evaluated, spent.known_cost, spent.tokens))

    def state_at(self, seq: int) -> RunState:
        """Folds from the nearest checkpoint, and leaves new ones on the way, so that the slider is quick."""
        nearest = max((at for at in list(self._checkpoints) if at <= seq), default=None)
        state: RunState = pickle.loads(self._checkpoints[nearest]) if nearest else self.history.state(1)
        stride = max(_CHECKPOINT_EVENTS, self._state.seq // _MAX_CHECKPOINTS)
        for at in range(state.seq + stride, seq + 1, stride):
            self._checkpoints[at] = pickle.dumps(self.history.catch_up(state, at))
        return self.history.catch_up(state, seq)

    def latest(self, before: int, kinds: Sequence[type[ev.Event]]) -> Iterator[tuple[int, ev.Event]]:
        """The events of some kinds before one, newest first."""
        # The unary plus keeps SQLite off the index on type, so that it scans by seq and stops early.
        sql = (
            f"SELECT seq, payload FROM events WHERE seq < ? AND +{_type_in(kinds)} ORDER BY seq DESC LIMIT 50"
        )
        while page := self.history.db.query(sql, (before,)):
            for seq, payload in page:
                yield seq, ev.decode(payload)
            before = page[-1][0]


def _type_in(kinds: Sequence[type[ev.Event]]) -> str:
    return f"type IN ({', '.join(repr(kind.__struct_config__.tag) for kind in kinds)})"
