"""The stored tables. Importing sqlmodel is slow, so import this only where it is needed."""

from functools import cache
from importlib.resources import files

from sqlalchemy import Index, MetaData, Text
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable
from sqlmodel import Field, SQLModel

from eventflow.store.log_format import APPLICATION_ID, LOG_FORMAT


class BaseRow(SQLModel):
    metadata = MetaData()  # Separate from that of any program that imports eventflow.


class EventRow(BaseRow, table=True):
    __tablename__ = "events"
    __table_args__ = (Index("events_by_type", "type", "seq"),)

    seq: int = Field(primary_key=True)
    ts: str = Field(sa_type=Text)
    worker: str | None = Field(sa_type=Text)
    type: str = Field(sa_type=Text)
    payload: str = Field(sa_type=Text)
    hash: str = Field(sa_type=Text)


class BlobRow(BaseRow, table=True):
    __tablename__ = "blobs"

    hash: str = Field(primary_key=True, sa_type=Text)
    size: int
    chunks: bytes | None  # Their 32-byte hashes, in order. NULL: the one chunk with the blob's own hash.


class ChunkRow(BaseRow, table=True):
    __tablename__ = "chunks"

    hash: str = Field(primary_key=True, sa_type=Text)
    size: int
    zstd_crc32: int | None  # Of the stored bytes, if they are a zstd frame. NULL: they are the content.
    pack: int | None
    start: int | None
    length: int
    data: bytes | None  # NULL when the stored bytes are in a pack.


class PackRow(BaseRow, table=True):
    __tablename__ = "packs"

    id: int = Field(primary_key=True)
    size: int


@cache
def schema_sql() -> str:
    """The script that makes an empty log."""
    dialect = sqlite.dialect()
    statements = [
        "PRAGMA auto_vacuum = INCREMENTAL",
        f"PRAGMA application_id = {APPLICATION_ID}",
        f"PRAGMA user_version = {LOG_FORMAT}",
    ]
    for table in BaseRow.metadata.tables.values():
        statements.append(str(CreateTable(table).compile(dialect=dialect)))
        statements += [str(CreateIndex(index).compile(dialect=dialect)) for index in table.indexes]
    statements += [
        f"CREATE TRIGGER events_refuse_{verb.lower()} BEFORE {verb} ON events\n"
        "BEGIN SELECT RAISE(ABORT, 'events are append-only'); END"
        for verb in ("UPDATE", "DELETE")
    ]
    script = "".join(f"{statement.strip()};\n\n" for statement in statements)
    views = files("eventflow.store").joinpath("views.sql").read_text(encoding="utf-8")
    return script.replace(" \n", "\n").replace("\t", "    ") + views
