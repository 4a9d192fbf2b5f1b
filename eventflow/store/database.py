"""The one SQLite connection behind a log and its blobs."""

import errno
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from eventflow.core.errors import DamageError, EventflowError
from eventflow.store.log_format import APPLICATION_ID
from eventflow.store.log_format import LOG_FORMAT as LOG_FORMAT

BATCH_ROWS = 500
MAX_ROW_BYTES = 256 << 20
# SQLite reports an exceeded quota, or a full disk under its shared memory, as a failed write.
_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC", "SQLITE_IOERR_SHMSIZE")
_UNTRUSTED_JSON = "SELECT 1 FROM pragma_function_list() WHERE name = '->>' AND NOT flags & 0x200000"
_IMMUTABLE = "mode=ro&immutable=1"
_SHARED_MEMORY_BYTES = 32 << 10
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_IOERR")


class DiskFullError(EventflowError):
    """A write found no room. Nothing is lost, and the same call can be made again."""

    def __init__(self, path: Path | str, cause: str = "the disk is full") -> None:
        super().__init__(f"Cannot write {path}: {cause}. Free some space, then try again.")


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    """Say in plain words why the file system refused work on `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFullError(path) from error
        raise EventflowError(f"Cannot use {path}: {error}. Check the path and its permissions.") from error


def sync_path(path: Path) -> None:
    """Make a file's content, or a folder's names, durable."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _explain(error: sqlite3.Error, path: Path) -> Exception:
    """The problem that a user can fix, or `error` itself if the statement was at fault."""
    name = getattr(error, "sqlite_errorname", None) or ""
    if name in _FULL:
        return DiskFullError(path)
    if name.startswith(_DAMAGED) or str(error).startswith("Could not decode"):
        return DamageError(f"{path} is damaged: {str(error)[:80]!r}. Restore it from a copy.")
    if name == "SQLITE_TOOBIG":
        return EventflowError(
            f"A value in {path} is over the limit of {MAX_ROW_BYTES >> 20} MiB for one row."
        )
    if name.startswith("SQLITE_BUSY"):
        return EventflowError(f"{path} is locked by another program. Close that program, then try again.")
    return error


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _connect(path: Path, option: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{option}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_ROW_BYTES)
    return connection


def _check_format(connection: sqlite3.Connection, path: Path) -> None:
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if application == APPLICATION_ID and found > LOG_FORMAT:
        raise EventflowError(
            f"Cannot open {path}: its log is format {found}, and this eventflow reads "
            f"up to format {LOG_FORMAT}. Upgrade eventflow, then try again."
        )
    # They must be real tables: a query on a forged view of the same name might never end.
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE rootpage > 0")}
    if application != APPLICATION_ID or found < 1 or not tables >= {"events", "blobs", "chunks", "packs"}:
        raise EventflowError(f"{path} is not an eventflow log. Give a run folder or an exported log.")
    # This fails if a column is missing.
    connection.execute(
        "SELECT e.seq, e.ts, e.worker, e.type, e.payload, e.hash, b.rowid, b.hash, b.size, b.chunks, c.rowid,"
        " c.hash, c.size, c.zstd_crc32, c.pack, c.start, c.length, c.data, p.rowid, p.id, p.size"
        " FROM events e, blobs b, chunks c, packs p LIMIT 0"
    )


def _lacks_room_for_wal(real: Path) -> bool:
    """Whether the disk is too full to open a log in WAL mode. One in use has its shared memory already."""
    if shutil.disk_usage(real).free >= _SHARED_MEMORY_BYTES:
        return False
    return _size(Path(f"{real}-wal")) == 0 and _size(Path(f"{real}-shm")) < _SHARED_MEMORY_BYTES


def _open_checked(path: Path, *, writable: bool) -> sqlite3.Connection:
    """Check the format without changing any file, and only then connect."""
    real = path.resolve()
    no_room = _lacks_room_for_wal(real)
    # Opened as immutable, a log is read without creating a WAL, which a read-only folder or a full disk
    # would refuse. A WAL that exists may hold events, so it has to be read.
    has_wal = Path(f"{real}-wal").exists()
    without_writes = "mode=ro" if has_wal and not no_room else _IMMUTABLE
    with closing(_connect(path, without_writes)) as probe:
        _check_format(probe, path)
    if writable:
        connection = _connect(path, "mode=rw")
        connection.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA journal_size_limit=8388608;"
            # Some builds overwrite what is deleted, so a drop would first need that much room.
            "PRAGMA secure_delete=OFF;"
        )
    else:
        may_write = os.access(real.parent, os.W_OK) and not no_room
        connection = _connect(path, "mode=ro" if may_write else without_writes)
        connection.executescript("PRAGMA query_only=ON; PRAGMA cell_size_check=ON;")
    # Some SQLite versions, such as 3.40, do not mark their JSON functions as harmless and would
    # refuse every view. There a schema can still call only built-in functions: none is added here.
    if not connection.execute(_UNTRUSTED_JSON).fetchall():
        connection.execute("PRAGMA trusted_schema=OFF")
    return connection


class Database:
    """Safe to share between threads: `lock` is held for one statement or one bounded batch."""

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.connection = connection
        self.lock = threading.RLock()
        # What all Logs and BlobStores on this connection must agree on.
        self.last_event: tuple[int, str] | None = None
        self.batches = 0  # How many are being written now. A drop waits until there are none.
        self.batches_changed = threading.Condition()
        self.drops = 0

    @classmethod
    def create(cls, path: Path) -> Self:
        """Make an empty log. A crash leaves either a whole one or none."""
        from eventflow.store.tables import schema_sql  # sqlmodel is slow to import.

        if os.path.lexists(path):
            raise EventflowError(f"{path} already exists. Choose another path.")
        with closing(sqlite3.connect(":memory:")) as blank:
            blank.executescript(schema_sql())
            image = blank.serialize()
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        with disk_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("xb") as file:
                    file.write(image)
                    file.flush()
                    os.fsync(file.fileno())
                draft.rename(path)
            finally:
                draft.unlink(missing_ok=True)
            sync_path(path.parent)
        return cls.open(path, writable=True)

    @classmethod
    def open(cls, path: Path, *, writable: bool) -> Self:
        if not os.path.isfile(path):
            raise EventflowError(f"There is no log at {path}. Give a run folder or an exported log.")
        try:
            connection = _open_checked(path, writable=writable)
        except sqlite3.Error as error:
            problem = _explain(error, path)
            if problem is error or error.sqlite_errorname == "SQLITE_NOTADB":
                problem = EventflowError(
                    f"{path} is not an eventflow log that can be opened: {error}. "
                    "Give a run folder or an exported log, and check its permissions."
                )
            raise problem from None
        return cls(path, connection)

    def query(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[tuple[Any, ...]]:
        """Run one statement. A write is durable when this returns."""
        with self.lock:
            try:
                return self.connection.execute(sql, params).fetchall()
            except sqlite3.Error as error:
                raise _explain(error, self.path) from None

    def write_many(self, *statements: tuple[str, Sequence[Sequence[Any]]], durable: bool = False) -> None:
        """Run statements, each over its rows, as one transaction.

        The WAL is written in order, so one that is not `durable` becomes so with the next that is.
        """
        with self.lock:
            try:
                self.connection.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                with self.connection:
                    self.connection.execute("BEGIN IMMEDIATE")
                    for sql, rows in statements:
                        self.connection.executemany(sql, rows)
            except sqlite3.Error as error:
                raise _explain(error, self.path) from None
            finally:
                self.connection.execute("PRAGMA synchronous=FULL")

    def write_in_batches(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Many small transactions, so that the log's writer never waits long."""
        for first in range(0, len(rows), BATCH_ROWS):
            self.write_many((sql, rows[first : first + BATCH_ROWS]))

    def sync(self) -> None:
        """Make every transaction so far durable."""
        with disk_errors(self.path):
            sync_path(Path(f"{self.path.resolve()}-wal"))

    def shrink(self) -> None:
        """Return free pages to the file system, a few at a time so that appends go on."""
        for _ in range(0, self.query("PRAGMA freelist_count")[0][0], 256):
            # The driver steps this pragma only once for each call, which frees one page.
            step = ("PRAGMA incremental_vacuum(1)", [()] * 256)
            try:
                self.write_many(step)
            except DiskFullError:
                self._checkpoint()  # The pages freed so far go back only now.
                self.write_many(step)
        self._checkpoint()

    def _checkpoint(self) -> None:
        with self.lock:
            # A reader may hold its transaction for minutes; the WAL is then cut at a later checkpoint.
            self.query("PRAGMA busy_timeout=0")
            try:
                self.query("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.query("PRAGMA busy_timeout=5000")

    def seal(self) -> None:
        """Leave WAL mode and close, so that an export stays a single file when it is read."""
        self.query("PRAGMA journal_mode=DELETE")
        self.close()

    def close(self) -> None:
        with self.lock:
            self.connection.close()
