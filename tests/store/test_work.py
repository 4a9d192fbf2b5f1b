"""How much work is done, counted so that the machine's speed does not matter."""

import os
import re
import time

import pytest

from bench.synthetic import extend, seed_run
from eventflow.core.errors import EventflowError
from eventflow.store import history as histories
from eventflow.store import packs
from eventflow.store.blobs import MissingBlobError
from eventflow.store.history import History
from eventflow.store.snapshots import Snapshotter

MIB = 1 << 20


def captured(store, root, folders, size_bytes=10):
    for number in range(folders * 10):
        (root / f"d{number // 10}").mkdir(exist_ok=True)
        (root / f"d{number // 10}/f{number}").write_bytes(os.urandom(size_bytes))
    time.sleep(0.05)  # A file that is younger than a tick is not cached.
    snapshots = Snapshotter(root, store)
    return snapshots, snapshots.capture(None).tree


def test_no_view_scans_the_whole_log(db):
    views = [name for (name,) in db.query("SELECT name FROM sqlite_master WHERE type = 'view'")]
    assert len(views) >= 10
    for view in views:
        plan = [row[3] for row in db.query(f"EXPLAIN QUERY PLAN SELECT * FROM {view}")]
        scans = [step for step in plan if re.match(rf"SCAN (?!{view}$|.*VIRTUAL TABLE|\(subquery)", step)]
        assert (view, scans) == (view, [])


def test_a_capture_hashes_only_the_changed_file_and_that_twice(store, root, monkeypatch):
    snapshots, tree = captured(store, root, 2, 100_000)
    (root / "model").write_bytes(os.urandom(12 * MIB))
    real = packs.blake3
    hashed = []

    class Counting:
        def __init__(self, data=b""):
            self.hasher = real()
            self.digest = self.hasher.digest
            self.hexdigest = self.hasher.hexdigest
            self.update(data)

        def update(self, data):
            hashed.append(len(data))
            self.hasher.update(data)

    monkeypatch.setattr(packs, "blake3", Counting)
    before = store.stored_bytes()
    snapshots.capture(tree)
    assert 24 * MIB <= sum(hashed) <= 24 * MIB + 1000  # Once whole, and once in chunks.
    assert 12 * MIB <= store.stored_bytes() - before <= 12.1 * MIB


def test_a_rewind_asks_the_store_nothing_about_unchanged_folders(store, root):
    snapshots, tree = captured(store, root, 50)
    original = (root / "d0/f0").read_bytes()
    (root / "d0/f0").write_text("edited")
    snapshots.capture(tree)
    store.db.connection.set_trace_callback((statements := []).append)
    snapshots.restore(tree)
    assert (root / "d0/f0").read_bytes() == original
    assert len(statements) <= 12


def test_a_rewind_notices_a_lost_pack_before_it_changes_anything(store, root):
    snapshots, tree = captured(store, root, 1, MIB // 2)
    (root / "extra").write_text("kept")
    time.sleep(0.05)
    (root / "d0/small").write_text("its folder's listing goes into SQLite")
    tree = snapshots.capture(tree).tree
    (root / "later").write_text("kept too")
    for pack in store.packs.iterdir():
        pack.unlink()
    with pytest.raises(MissingBlobError):
        snapshots.restore(tree)
    assert (root / "later").exists()


def test_a_long_log_is_folded_no_further_than_needed(tmp_path, monkeypatch):
    run = seed_run(tmp_path)
    real = histories.ev.decode
    decoded = []
    extend(run, 3_000)
    monkeypatch.setattr(histories.ev, "decode", lambda payload: decoded.append(1) or real(payload))
    with History.open(run) as history:
        last = history.state().seq
        assert last >= 3_000 and decoded == []
        (run / "cache/state").unlink()
        assert history.anchor("event:500", "w0").seq == 500
        assert len(decoded) <= 502
        for ref in ("event:0", f"event:{last + 1}"):
            with pytest.raises(EventflowError, match=f"its events are 1 to {last}"):
                history.moment(ref)
