"""The facts of one submission, accepted or not: its changes, the command behind it and its measurements."""

from functools import lru_cache
from typing import NamedTuple

from eventflow.core import events as ev
from eventflow.core.claims import current_claim
from eventflow.core.state import RunState
from eventflow.core.units import clip
from eventflow.store.diff import compare, is_cache, is_source
from eventflow.store.history import History
from eventflow.tasks.package import with_seed
from eventflow.ui.history_index import GateRecord

_DIFFS_SHOWN = 30
_DIFF_CHARS = 40_000


class FileDiff(NamedTuple):
    path: str
    text: str
    added: int
    removed: int


class Changes(NamedTuple):
    diffs: list[FileDiff]
    listed: list[str]  # A line about each of some other files.
    total: int


class Provenance(NamedTuple):
    """How the artifact really came about. The command that a researcher names with it is never checked."""

    words: str
    command: str | None = None
    seq: int | None = None


@lru_cache(maxsize=8)  # A live page shows the same changes every second.
def changes_between(history: History, old: str, new: str) -> Changes:
    compared, listed, total = compare(history, old, new)
    diffs: list[FileDiff] = []
    for path, hunks in compared:
        name = path.encode()
        if len(diffs) == _DIFFS_SHOWN or (is_cache(name) and not is_source(name)):
            listed.append(f"changed {path}")
            continue
        text = hunks.split("\n", 2)[2]  # The first two lines only name the file.
        diffs.append(FileDiff(path, clip(text, _DIFF_CHARS), text.count("\n+"), text.count("\n-")))
    return Changes(diffs, listed, total)


def changes(history: History, state: RunState, record: GateRecord) -> Changes:
    """From the parent stage. Where code is what is measured, only that code is compared."""
    parent = state.stage(record.gate.parent)
    evaluated = record.evaluated
    if state.task.measures_code and evaluated.code:
        return changes_between(history, (parent and parent.code) or state.start.tree, evaluated.code)
    return changes_between(history, (parent or state.start).tree, evaluated.tree)


def rejected_before(verdicts: list[GateRecord], record: GateRecord) -> list[GateRecord]:
    """Its worker's attempts since the parent stage."""
    gate = record.gate
    return [
        one for one in verdicts if one.gate.worker == gate.worker and gate.since_seq < one.seq < record.seq
    ]


def provenance(history: History, state: RunState, record: GateRecord) -> Provenance | None:
    evaluated = record.evaluated
    artifact = state.task.artifact
    if state.task.rebuild:
        if not evaluated.usage.elapsed_ms and not evaluated.evidence.valid:
            return None
        seed = state.options.seed if evaluated.seed is None else evaluated.seed
        return Provenance("eventflow ran this, in a clean copy", with_seed(state.task.rebuild, seed))
    stored = history.db.query(
        "SELECT seq, worker, payload ->> '$.cause' FROM events WHERE type = 'snapshot_taken' AND seq < :seq "
        "AND payload ->> '$.artifact' = :artifact ORDER BY worker != :worker, seq LIMIT 1",
        {"seq": record.seq, "artifact": evaluated.artifact, "worker": evaluated.worker},
    )
    if not stored:
        return None
    seq, worker, cause = stored[0]
    if cause == "user":
        return Provenance(f"No command made {artifact}: it was edited by hand", seq=seq)
    before = history.db.query(
        "SELECT seq FROM events WHERE seq < ? AND worker = ? "
        "AND +type IN ('command_finished', 'tool_finished') ORDER BY seq DESC LIMIT 1",
        (seq, worker),
    )
    if not before:
        return None
    finished = history.event(before[0][0])
    if not isinstance(finished, ev.CommandFinished):
        return Provenance(f"No command made {artifact}: the researcher wrote or copied it", seq=before[0][0])
    request = history.event(finished.command_seq)
    assert isinstance(request, ev.CommandRequested)
    return Provenance(f"This {artifact} first appeared after", request.command, before[0][0])


def _measured(history: History, condition: str, *values: object) -> list[ev.Measured]:
    sql = f"SELECT payload FROM events WHERE type = 'measured' AND ({condition}) ORDER BY seq"
    events = (ev.decode(payload) for (payload,) in history.db.query(sql, values))
    return [event for event in events if isinstance(event, ev.Measured)]


def measurements(history: History, record: GateRecord) -> list[ev.Measured]:
    """Those before its verdict, its rival's included, and those that were made of it as a stage."""
    gate = record.gate
    condition = "(worker = ? AND seq BETWEEN ? AND ?) OR payload ->> '$.stage' = ?"
    return _measured(history, condition, gate.worker, gate.evaluation_seq, record.seq, gate.stage)


def claim_measurements(history: History, state: RunState) -> dict[int, dict[int | None, ev.Measured]]:
    """The closing measurements of the claim's two stages, by seed and then by stage."""
    claim = current_claim(state)
    if claim is None:
        return {}
    by_seed: dict[int, dict[int | None, ev.Measured]] = {}
    for one in _measured(history, "payload ->> '$.purpose' = 'claim'"):
        by_seed.setdefault(one.seed, {})[one.stage] = one
    return {seed: pair for seed, pair in by_seed.items() if pair.keys() == {claim.stage, claim.floor}}
