"""The typed rows of the Python API, and the `select`s that read them from a log."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import MetaData, PrimaryKeyConstraint, StaticPool
from sqlalchemy.exc import DBAPIError
from sqlmodel import Field, Session, SQLModel, col, create_engine, select

from eventflow.audit.sql import use_current_views
from eventflow.core.errors import DamageError
from eventflow.store.history import History
from eventflow.store.tables import EventRow

_PAGE_ROWS = 256


class Event(SQLModel):
    seq: int
    ts: str
    worker: str | None
    type: str
    payload: dict[str, Any]
    hash: str


class Stage(SQLModel):
    seq: int
    stage: int
    worker: str
    branch: int
    parent: int | None
    score: float
    tree: str
    summary: str
    evaluation_seq: int
    network: bool
    withdrawn: bool
    std_error: float | None
    cost: float | None
    seconds: float
    gain: float | None


class _Submission(SQLModel):
    seq: int
    worker: str
    valid: bool
    score: float | None
    std_error: float | None
    holdout: float | None
    message: str
    summary: str
    command: str | None


class Evaluation(_Submission):
    """A scored submission, with the gate's verdict unless the run stopped before it."""

    stage: int | None
    reason: str | None


class _View(SQLModel):
    """A view of `store/views.sql`, with the columns that are read here."""

    metadata = MetaData()  # Apart from the stored tables, so that a new log gets no table for a view.


class _StageRow(_View, Stage, table=True):
    __tablename__ = "stages"
    __table_args__ = (PrimaryKeyConstraint("seq"),)


class _EvaluationRow(_View, _Submission, table=True):
    __tablename__ = "evaluations"
    __table_args__ = (PrimaryKeyConstraint("seq"),)


class _GateDecisionRow(_View, table=True):
    __tablename__ = "gate_decisions"

    seq: int = Field(primary_key=True)
    evaluation_seq: int
    stage: int | None
    reason: str


@contextmanager
def _session(history: History) -> Iterator[Session]:
    """A session on the history's own read-only connection, which the history closes."""
    connection = history.db.connection
    engine = create_engine("sqlite://", creator=lambda: connection, poolclass=StaticPool)
    try:
        use_current_views(connection)
        with Session(engine) as session:
            yield session
    except (DBAPIError, sqlite3.Error) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise DamageError(
            f"{history.path} cannot be read: {str(cause)[:80]!r}. Run `eventflow verify` on it."
        ) from None


def read_stages(history: History) -> list[Stage]:
    query = select(_StageRow).order_by(col(_StageRow.stage))
    with _session(history) as session:
        return [Stage.model_validate(row) for row in session.exec(query)]


def read_evaluations(history: History) -> list[Evaluation]:
    query = (
        select(_EvaluationRow, col(_GateDecisionRow.stage), col(_GateDecisionRow.reason))
        .outerjoin(_GateDecisionRow, col(_GateDecisionRow.evaluation_seq) == _EvaluationRow.seq)
        .order_by(col(_EvaluationRow.seq))
    )
    with _session(history) as session:
        return [
            Evaluation.model_validate(row, update={"stage": stage, "reason": reason})
            for row, stage, reason in session.exec(query)
        ]


def read_events(history: History, after: int) -> Iterator[Event]:
    """Each page is a query of its own, so a slow reader does not keep a live run from checkpointing."""
    last, _ = history.log.head()
    query = select(EventRow).where(EventRow.seq <= last).order_by(col(EventRow.seq)).limit(_PAGE_ROWS)
    with _session(history) as session:
        while after < last and (page := session.exec(query.where(EventRow.seq > after)).all()):
            for row in page:
                yield Event.model_validate(row, update={"payload": json.loads(row.payload)})
            after = page[-1].seq
