"""Where the slider's buttons lead."""

from eventflow.core.errors import EventflowError
from eventflow.store.history import History

_STOPS = {
    "event": "+type != 'heartbeat'",
    "step": "+type IN ('model_replied', 'step_proposed') AND :worker IN ('', worker)",
    "stage": "type = 'gate_decided' AND payload ->> '$.accepted'",
}
_SIDES = {"previous": "seq < :seq ORDER BY seq DESC", "next": "seq > :seq AND seq <= :last ORDER BY seq"}


def destination(history: History, jump: str, seq: int, last: int, worker: str) -> int:
    """The end of a jump such as `next step`, or of the log. With a `worker`, only its steps count."""
    side, _, unit = jump.partition(" ")
    if side not in _SIDES or unit not in _STOPS:
        raise EventflowError("A jump is to the `previous` or `next` `event`, `step` or `stage`.")
    sql = f"SELECT seq FROM events WHERE {_STOPS[unit]} AND {_SIDES[side]} LIMIT 1"
    for (found,) in history.db.query(sql, {"seq": seq, "last": last, "worker": worker}):
        return int(found)
    return last if side == "next" else 1
