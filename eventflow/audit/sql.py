"""Read-only SQL on a log.

A query runs in a process of its own, since SQLite can neither interrupt one slow function call nor bound
the memory of one connection.
"""

import csv
import io
import marshal
import re
import resource
import signal
import sqlite3
import subprocess
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from eventflow.core.errors import EventflowError
from eventflow.store.database import Database

MAX_ROWS = 1_000_000
TIMEOUT_S = 10.0
MEMORY_BYTES = 1 << 30
_READS = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
Rows = list[tuple[Any, ...]]


def run_query(
    path: Path, sql: str, *, max_rows: int = MAX_ROWS, timeout_s: float = TIMEOUT_S
) -> tuple[list[str], Rows, bool]:
    """The columns, the rows, and whether there were more than `max_rows`. A BLOB comes as hex."""
    database = path / "events.db" if path.is_dir() else path
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=marshal.dumps((str(database), sql, max_rows, timeout_s)),
        capture_output=True,
    )
    if done.returncode == -signal.SIGALRM:
        raise EventflowError(f"The query was stopped at its time limit of {timeout_s:g}s. Narrow it down.")
    if done.returncode:
        raise EventflowError(done.stderr.decode(errors="replace").strip() or "The query was killed.")
    columns, rows = marshal.loads(done.stdout)
    return columns, rows[:max_rows], len(rows) > max_rows


def all_rows(path: Path, sql: str, timeout_s: float = TIMEOUT_S) -> tuple[list[str], Rows]:
    """Raises if there are too many rows, so that a script never gets a truncated result."""
    columns, rows, truncated = run_query(path, sql, timeout_s=timeout_s)
    if truncated:
        raise EventflowError(f"The query gives more than {MAX_ROWS:,} rows. Add a LIMIT or a WHERE.")
    return columns, rows


def as_csv(columns: Sequence[str], rows: Rows) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe. Numbers stay numbers."""
    out = io.StringIO()
    csv.writer(out).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in (columns, *rows)
    )
    return out.getvalue()


def use_current_views(connection: sqlite3.Connection) -> None:
    """Shadow the file's own views, which no hash covers. An old log gains new columns this way too."""
    script = (Path(__file__).parents[1] / "store" / "views.sql").read_text(encoding="utf-8")
    definitions = script.split("CREATE VIEW")[1:]
    views = "".join(f"CREATE TEMP VIEW{definition}" for definition in definitions)
    connection.executescript(
        f"PRAGMA temp_store=MEMORY; PRAGMA query_only=OFF; {views} PRAGMA query_only=ON;"
    )


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    # The first use of json_each asks to update the schema table. The file itself is opened read-only.
    harmless = (action, first) in (
        (sqlite3.SQLITE_UPDATE, "sqlite_master"),
        (sqlite3.SQLITE_PRAGMA, "table_info"),
    )
    allowed = (action in _READS or harmless) and second != "load_extension"
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _query(database: str, sql: str, max_rows: int) -> tuple[list[str], Rows]:
    connection = Database.open(Path(database), writable=False).connection
    connection.text_factory = lambda text: text.decode(errors="replace")
    use_current_views(connection)
    connection.set_authorizer(_authorize)
    cursor = connection.execute(sql)
    if cursor.description is None:
        raise EventflowError("The query is empty. Try: SELECT * FROM stages")
    columns: list[str] = []
    for name, *_ in cursor.description:
        columns.append(f"{name}:{len(columns) + 1}" if name in columns else name)
    rows = islice(cursor, max_rows + 1)
    return columns, [tuple(cell.hex() if isinstance(cell, bytes) else cell for cell in row) for row in rows]


def _serve() -> None:
    database, sql, max_rows, timeout_s = marshal.load(sys.stdin.buffer)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    try:
        sys.stdout.buffer.write(marshal.dumps(_query(database, sql, max_rows)))
    except MemoryError:
        sys.exit(f"The query needs more than {MEMORY_BYTES >> 30} GiB of memory. Narrow it down.")
    except EventflowError as error:
        sys.exit(str(error))
    except (sqlite3.Error, ValueError) as error:
        sys.exit(
            f"The query failed: {str(error).rstrip('.')}. The log is read-only: give one SELECT on events or "
            "a view. `SELECT name FROM sqlite_temp_master` lists the views."
        )


if __name__ == "__main__":
    _serve()
