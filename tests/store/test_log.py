import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from blake3 import blake3

from eventflow.core.errors import EventflowError
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database, DiskFullError
from eventflow.store.log import Log


def filled(db, count=5):
    log = Log(db)
    for n in range(1, count + 1):
        assert log.append("w0" if n % 2 else None, "noted", f'{{"n":{n},"é":1}}'.encode()) == n
    return log


def test_events_come_back_in_order_across_pages(db):
    assert Log(db).head() == (0, "")
    log = filled(db, 600)
    assert list(log.payloads(1, 599)) == [f'{{"n":{n},"é":1}}'.encode() for n in range(2, 600)]
    assert [row.seq for row in log.rows(597)] == [598, 599, 600]
    assert log.payload(600) == next(log.rows(599)).payload.encode()
    assert list(log.check_chain()) == []
    with pytest.raises(EventflowError, match="no event 601"):
        log.payload(601)


def test_the_hash_is_the_documented_one(db):
    first, second = filled(db, 2).rows()
    text = f'["{first.hash}",2,"{second.ts}",null,"noted"]{second.payload}'
    assert second.hash == blake3(text.encode()).hexdigest()
    assert db.query("SELECT count(*) FROM events WHERE unixepoch(ts) IS NOT NULL") == [(2,)]


def test_threads_and_logs_on_one_database_share_one_chain(db):
    with ThreadPoolExecutor(4) as pool:
        seqs = list(pool.map(lambda _: Log(db).append(None, "noted", b"{}"), range(40)))
    assert sorted(seqs) == list(range(1, 41))
    assert list(Log(db).check_chain()) == []


@pytest.mark.parametrize("sql", ["UPDATE events SET type = 'x'", "DELETE FROM events"])
def test_events_cannot_be_changed(db, sql):
    filled(db)
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        db.query(sql)


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("UPDATE events SET payload = '{}' WHERE seq = 3", "event 3 does not match"),
        ("UPDATE events SET payload = CAST(x'ff' AS TEXT) WHERE seq = 3", "event 3 does not match"),
        ("UPDATE events SET ts = '2020' WHERE seq = 3", "event 3 does not match"),
        ("UPDATE events SET worker = '' WHERE seq = 2", "event 2 does not match"),
        ("UPDATE events SET type = 'other' WHERE seq = 5", "event 5 does not match"),
        ("DELETE FROM events WHERE seq = 1", "event 1 is missing"),
        ("DELETE FROM events WHERE seq IN (2, 3)", "event 2 is missing, and all up to event 3"),
        ("UPDATE events SET seq = -seq WHERE seq IN (2, 3); UPDATE events SET seq = 5 + seq WHERE seq < 0",
         "event 2 does not match"),
    ],
)  # fmt: skip
def test_the_chain_names_the_first_event_that_was_tampered_with(db, sql, problem):
    log = filled(db)
    db.connection.executescript(
        f"DROP TRIGGER events_refuse_update; DROP TRIGGER events_refuse_delete; {sql}"
    )
    assert next(log.check_chain()).startswith(problem)


def test_a_put_leaves_appends_durable(db, store):
    store.put(b"x")
    assert (db.query("PRAGMA synchronous"), db.query("PRAGMA journal_mode")) == ([(2,)], [("wal",)])


def test_a_reader_follows_a_live_log_and_never_blocks_it(db):
    log = filled(db)
    with closing(Database.open(db.path, writable=False)) as reader:
        log.append(None, "noted", b"{}")
        assert Log(reader).head() == log.head()
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            Log(reader).append(None, "noted", b"{}")
        reader.query("BEGIN")
        reader.query("SELECT * FROM events")
        BlobStore(db, None).drop([])
        assert log.append(None, "noted", b"{}") == 7


def test_every_view_can_be_read_from_a_strangers_log(db):
    with closing(Database.open(db.path, writable=False)) as reader:
        views = reader.query("SELECT name FROM sqlite_master WHERE type = 'view'")
        assert views
        for (view,) in views:
            reader.query(f"SELECT * FROM {view}")


def test_a_copy_is_verbatim_and_a_sealed_one_stays_one_file(db, tmp_path):
    log = filled(db)
    path = tmp_path / "odd ?#% folder" / "export.db"
    export = Database.create(path)
    Log(export).copy_from(log, 3)
    assert Log(export).append(None, "noted", b"{}") == 4
    export.seal()
    with closing(Database.open(path, writable=False)) as reader:
        assert list(Log(reader).rows(upto=3)) == list(log.rows(upto=3))
        assert list(Log(reader).check_chain()) == []
    assert os.listdir(path.parent) == ["export.db"]


@pytest.mark.parametrize("crashed", [False, True])
def test_a_log_opens_in_a_moved_read_only_folder(unprivileged, crashed):
    def work(folder):
        db = Database.create(folder / "a" / "events.db")
        filled(db)
        if not crashed:
            db.close()
        shutil.copytree(folder / "a", folder / "b")
        for path in (folder / "b").iterdir():
            path.chmod(0o444)
        (folder / "b").chmod(0o555)
        assert Log(Database.open(folder / "b" / "events.db", writable=False)).head()[0] == 5
        (folder / "b").chmod(0o755)

    unprivileged(work)


@pytest.mark.parametrize("writable", [False, True])
def test_a_newer_format_is_refused_untouched(db, writable):
    db.query("PRAGMA user_version = 2")
    db.close()
    before = db.path.read_bytes()
    with pytest.raises(EventflowError, match=r"format 2.*format 1"):
        Database.open(db.path, writable=writable)
    assert (db.path.read_bytes(), os.listdir(db.path.parent)) == (before, ["events.db"])


def test_what_is_no_log_is_refused(db, tmp_path):
    (tmp_path / "text").write_text("id,target\n" * 500)
    (tmp_path / "empty").touch()
    with closing(sqlite3.connect(tmp_path / "other")) as other:
        other.execute("CREATE TABLE events (seq)")
    db.connection.executescript("DROP TABLE packs; CREATE VIEW packs AS SELECT 1 AS id, 1 AS size")
    for name in ("text", "empty", "other", "absent", "run", "run/events.db"):
        with pytest.raises(EventflowError, match=r"not an eventflow log|no log"):
            Database.open(tmp_path / name, writable=True)
    with pytest.raises(EventflowError, match="already exists"):
        Database.create(tmp_path / "text")


def test_a_full_database_can_be_written_again_once_there_is_room(db, store):
    log = filled(db)
    large = b'"%s"' % os.urandom(50_000).hex().encode()
    db.query("PRAGMA max_page_count = 1")
    with pytest.raises(DiskFullError):
        log.append(None, "noted", large)
    with pytest.raises(DiskFullError):
        store.put(large)
    db.query("PRAGMA max_page_count = 100000")
    assert log.append(None, "noted", large) == 6
    assert store.get(store.put(large)) == large
    assert [*log.check_chain(), *store.check()] == []


def test_opening_does_not_import_sqlmodel(db):
    code = (
        "import sys, pathlib, eventflow.store.snapshots, eventflow.store.log as log;"
        "log.Database.open(pathlib.Path(sys.argv[1]), writable=False); sys.exit('sqlalchemy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, db.path], check=True)


def test_a_log_whose_tables_lack_a_column_is_refused(db):
    db.query("ALTER TABLE packs DROP COLUMN size")
    with pytest.raises(EventflowError, match="not an eventflow log"):
        Database.open(db.path, writable=False)
