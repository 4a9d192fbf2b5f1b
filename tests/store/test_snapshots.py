import os
import random
import shutil
import socket
import stat
import threading
import time
import tracemalloc
from types import SimpleNamespace

import pytest

from eventflow.core.errors import DamageError, EventflowError
from eventflow.store import file_io, stat_cache, trees
from eventflow.store.blobs import BlobStore, MissingBlobError
from eventflow.store.database import Database, DiskFullError
from eventflow.store.snapshots import CancelledError, Snapshotter, extract, write_tree

MIB = 1 << 20
NAMES = ["a", "b", "c", "new\nline", " -é ", os.fsdecode(b"\xff\xfe"), "\\xff\\xfe", ".hidden"]


def contents(folder):
    """What a folder holds, read without the code under test."""
    found = {}
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if path.is_symlink():
            found[path.name] = os.readlink(path)
        else:
            found[path.name] = (mode, contents(path) if path.is_dir() else path.read_bytes())
    return found


def write(root, **texts):
    for name, text in texts.items():
        path = root / name.replace("__", "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def paths(store, tree):
    return [path for path, _ in trees.walk(store, tree)]


def settle():
    time.sleep(2 * stat_cache.TICK_NS / 1e9)


def mutate(root, rng):
    folder = root
    while (path := folder / rng.choice(NAMES)).is_dir() and not path.is_symlink() and rng.random() < 0.8:
        folder = path
    action = rng.choice(
        ["write", "write", "edit", "edit", "mkdir", "mkdir", "link", "chmod", "move", "delete"]
    )
    real = path.exists() and not path.is_symlink()
    if action == "edit" and real and path.is_file():
        path.write_bytes(rng.randbytes(path.stat().st_size))
    elif action == "chmod" and real:
        path.chmod(rng.choice([0o700, 0o755, 0o775]))
    elif action == "move" and real and not os.path.lexists(target := root / rng.choice(NAMES)):
        path.rename(target)
    else:
        if real and path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        if action == "mkdir":
            path.mkdir()
        elif action == "link":
            path.symlink_to(rng.choice([*NAMES, "..", "../outside"]))
        elif action != "delete":
            path.write_bytes(rng.randbytes(rng.choices([0, 9, 5000, 5 * MIB], [10, 30, 10, 1])[0]))


@pytest.mark.parametrize("seed", range(6))
def test_every_capture_is_restored_byte_for_byte(store, root, tmp_path, seed):
    rng = random.Random(seed)
    snapshots = Snapshotter(root, store)
    history = []
    write(tmp_path, outside__a="untouched")
    outside = contents(tmp_path / "outside")
    tree = trees.empty_tree(store)
    for step in range(40):
        for _ in range(rng.randint(1, 4)):
            mutate(root, rng)
        if step % 8 == 0:
            settle()
        tree = snapshots.capture(tree).tree
        history.append((tree, contents(root)))
        if rng.random() < 0.3:
            mutate(root, rng)
            tree, expected = rng.choice(history)
            snapshots.restore(tree)
            assert contents(root) == expected
    for number, (tree, expected) in enumerate(history):
        write_tree(store, tree, tmp_path / f"copy{number}")
        snapshots.restore(tree)
        assert contents(tmp_path / f"copy{number}") == contents(root) == expected
        assert snapshots.capture(tree).tree == Snapshotter(root, store).capture(None).tree == tree
        shutil.rmtree(tmp_path / f"copy{number}")
    assert contents(tmp_path / "outside") == outside


def test_an_unchanged_or_restored_workspace_reads_and_stores_nothing(store, root, monkeypatch):
    write(root, a__b="1", c="2")
    settle()
    snapshots = Snapshotter(root, store)
    tree = snapshots.capture(None).tree
    (root / "c").unlink()
    untouched = (root / "a/b").stat()
    snapshots.restore(tree)
    assert (root / "a/b").stat().st_ctime_ns == untouched.st_ctime_ns
    monkeypatch.delattr(file_io, "read_blocks")
    assert snapshots.capture(tree).tree == tree
    statements = []
    store.db.connection.set_trace_callback(statements.append)
    assert (snapshots.capture(tree).changes, statements) == ((), [])


def test_a_small_change_to_a_large_file_stores_little_in_flat_memory(store, root):
    rng = random.Random(0)
    size = 128 * MIB
    with (root / "model").open("wb") as file:
        file.writelines(rng.randbytes(MIB) for _ in range(128))
    snapshots = Snapshotter(root, store)
    tracemalloc.start()
    tree = snapshots.capture(None).tree
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    before = store.stored_bytes()
    with (root / "model").open("r+b") as file:
        file.seek(size // 3)
        file.write(rng.randbytes(size // 100))
    assert len(snapshots.capture(tree).changes) == 1
    assert size // 100 <= store.stored_bytes() - before <= size // 50
    assert peak < 40 * MIB


def test_an_unchanged_file_is_stored_once(store, root):
    (root / "big").write_bytes(random.Random(0).randbytes(5 * MIB))
    shutil.copy(root / "big", root / "copy")
    for step in range(10):
        write(root, step=str(step))
        Snapshotter(root, store).capture(None)
    assert store.stored_bytes() < 5.5 * MIB


def test_a_rewrite_within_one_tick_is_seen(store, root, monkeypatch):
    # As on a file system whose clock has not moved, the stamps tell the two writes apart no more.
    monkeypatch.setattr("eventflow.store.snapshots.signature", lambda info: info.st_size)
    monkeypatch.setattr(stat_cache, "TICK_NS", 60 * 10**9)
    snapshots = Snapshotter(root, store)
    write(root, f="1")
    tree = snapshots.capture(None).tree
    write(root, f="2")
    assert snapshots.capture(tree).changes


def test_a_rewrite_that_keeps_size_and_mtime_is_seen(store, root):
    write(root, f="1")
    settle()
    snapshots = Snapshotter(root, store)
    info = (root / "f").stat()
    tree = snapshots.capture(None).tree
    write(root, f="2")
    os.utime(root / "f", ns=(info.st_atime_ns, info.st_mtime_ns))
    assert snapshots.capture(tree).changes


def test_data_and_ignored_paths_are_neither_stored_nor_removed(store, root):
    write(root, data__x="", sub__data="", cache__x="", a__x="", keep__y="")
    (root / "__pycache__").mkdir()
    snapshots = Snapshotter(root, store, ignore=["cache/", "x", "!a/x", "y"], reserved=["data"])
    assert paths(store, snapshots.capture(None).tree) == [
        "__pycache__",
        "a",
        "a/x",
        "keep",
        "sub",
        "sub/data",
    ]
    snapshots.restore(trees.empty_tree(store))
    assert sorted(str(p.relative_to(root)) for p in root.rglob("?")) == ["cache/x", "data/x", "keep/y"]


def test_only_limits_a_capture_and_a_restore(store, root):
    write(root, a__edited="1", a__other="1", a__gone="1")
    snapshots = Snapshotter(root, store)
    first = snapshots.capture(None).tree
    write(root, a__edited="22", a__other="2", new__deep__f="3", stray="4")
    (root / "a/gone").unlink()
    chosen = ["a/edited", "a/gone", "new/deep/f", "never/there"]
    second = snapshots.capture(first, chosen)
    assert ([change.path for change in second.changes], second.size_bytes) == (chosen[:3], 4)
    snapshots.restore(first, chosen)
    assert [(root / "a" / name).read_text() for name in ("edited", "other", "gone")] == ["1", "2", "1"]
    assert sorted(os.listdir(root)) == ["a", "stray"]
    assert snapshots.capture(second.tree, chosen).tree == first
    assert [change.path for change in snapshots.capture(first).changes] == ["a/other", "stray"]


def test_sockets_and_fifos_are_skipped(store, root, monkeypatch):
    os.mkfifo(root / "fifo")
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        assert paths(store, Snapshotter(root, store).capture(None).tree) == []


def test_a_secret_never_reaches_the_store(store, root):
    secret = b"sk-made-up-for-this-test"
    (root / "spanning").write_bytes(random.Random(0).randbytes(8 * MIB - 5) + secret)
    (root / "link").symlink_to(secret.decode())
    write(root, env=f"KEY={secret.decode()}", fine="", **{secret.decode(): ""})
    settle()
    snapshots = Snapshotter(root, store, secrets=[secret, b""])
    for _ in range(2):
        capture = snapshots.capture(None)
        assert capture.left_out == ("[secret]", "env", "link", "spanning")
        assert paths(store, capture.tree) == ["fine"]
    assert not any(secret in p.read_bytes() for p in store.db.path.parent.rglob("*") if p.is_file())


def test_modes_that_forbid_reading_or_writing_stop_nothing(unprivileged):
    def work(folder):
        store = BlobStore(Database.create(folder / "events.db"), None)
        root = folder / "workspace"
        write(root, locked__f="1", hidden="", shut__f="")
        for name, mode in [("locked/f", 0o444), ("locked", 0o555), ("hidden", 0), ("shut", 0)]:
            (root / name).chmod(mode)
        snapshots = Snapshotter(root, store)
        capture = snapshots.capture(None)
        assert capture.left_out == ("hidden", "shut")
        (root / "locked/f").chmod(0)
        snapshots.restore(capture.tree)
        assert contents(root) == {"locked": (stat.S_IFDIR | 0o555, {"f": (stat.S_IFREG | 0o444, b"1")})}
        snapshots.restore(trees.empty_tree(store))
        assert contents(root) == {}

    unprivileged(work)


def test_folders_too_deep_are_left_out_and_named(store, root):
    root.joinpath(*"d" * (trees.MAX_DEPTH + 5)).mkdir(parents=True)
    snapshots = Snapshotter(root, store)
    empty = trees.empty_tree(store)
    capture = snapshots.capture(empty)
    assert capture.left_out == ("/".join("d" * (trees.MAX_DEPTH + 1)),)
    snapshots.restore(empty)
    snapshots.restore(capture.tree)
    assert snapshots.capture(None).tree == capture.tree


@pytest.mark.parametrize("swapped", ["folder", "file"])
def test_a_name_swapped_for_a_link_mid_walk_is_not_followed(store, root, tmp_path, monkeypatch, swapped):
    write(tmp_path, outside__folder__f="private", outside__file="private")
    write(root, folder__f="mine", file="mine")
    real = os.stat

    def stat_then_swap(name, **options):
        info = real(name, **options)
        if name == swapped:
            (root / name).rename(tmp_path / "moved")
            (root / name).symlink_to(tmp_path / "outside" / name)
        return info

    monkeypatch.setattr(os, "stat", stat_then_swap)
    assert swapped not in paths(store, Snapshotter(root, store).capture(None).tree)
    assert b"private" not in [store.get(digest) for digest, _ in store.sizes()]


def test_files_that_churn_during_captures_leave_a_sound_store(store, root, tmp_path):
    stop = threading.Event()
    rng = random.Random(0)
    snapshots = Snapshotter(root, store)

    def churn():
        while not stop.is_set():
            mutate(root, rng)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        captured = [snapshots.capture(None).tree for _ in range(30)]
    finally:
        stop.set()
        thread.join()
    assert [*store.check(), *store.missing(trees.reachable(store, captured))] == []
    write_tree(store, snapshots.capture(None).tree, tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(root)


def test_a_restore_writes_through_neither_symbolic_nor_hard_links(store, root, tmp_path):
    write(root, d__f="old", soft="old", hard="old")
    write(tmp_path, outside__f="far")
    snapshots = Snapshotter(root, store)
    expected = contents(root)
    outside = contents(tmp_path / "outside")
    tree = snapshots.capture(None).tree
    snapshots.restore(trees.empty_tree(store))
    (root / "d").symlink_to(tmp_path / "outside")
    (root / "soft").symlink_to(tmp_path / "outside/f")
    (root / "hard").hardlink_to(tmp_path / "outside/f")
    snapshots.restore(tree, ["d/f"])
    snapshots.restore(tree)
    assert (contents(root), contents(tmp_path / "outside")) == (expected, outside)


def test_a_missing_or_damaged_blob_costs_the_workspace_nothing(store, root):
    write(root, a="1", z__lost="2")
    snapshots = Snapshotter(root, store)
    tree = snapshots.capture(None).tree
    write(root, a="3", extra="4")
    before = contents(root)
    store.drop([store.put(b"2")])
    with pytest.raises(MissingBlobError, match="z/lost"):
        snapshots.restore(tree)
    store.db.query("UPDATE chunks SET data = x'39' WHERE data = x'31'")
    with pytest.raises(DamageError, match="damaged"):
        snapshots.restore(tree, ["a"])
    assert contents(root) == before


@pytest.mark.parametrize("mishap", ["dropped", "full", "cancelled"])
def test_the_stat_cache_never_vouches_for_a_blob_that_is_not_stored(store, root, mishap):
    write(root, a__f=os.urandom(50_000).hex())
    settle()
    snapshots = Snapshotter(root, store)
    cancelled = threading.Event()
    if mishap == "dropped":
        store.drop(trees.reachable(store, [snapshots.capture(None).tree]))
    elif mishap == "full":
        store.db.query("PRAGMA max_page_count = 1")
        with pytest.raises(DiskFullError):
            snapshots.capture(None)
        store.db.query("PRAGMA max_page_count = 100000")
    else:
        cancelled.set()
        with pytest.raises(CancelledError):
            snapshots.capture(None, cancelled=cancelled)
    assert trees.missing_under(store, snapshots.capture(None).tree) == []


def test_extract_writes_only_to_a_new_path(store, root, tmp_path):
    write(root, d__data="1")
    (root / "link").symlink_to("d")
    tree = Snapshotter(root, store).capture(None).tree
    for name in ("d", "link"):
        extract(store, trees.lookup(store, tree, name), tmp_path / "out" / name)
    assert contents(tmp_path / "out") == contents(root)
    with pytest.raises(EventflowError, match="already exists"):
        extract(store, trees.lookup(store, tree, "d/data"), tmp_path / "out" / "link")
    with pytest.raises(EventflowError, match="already exists"):
        write_tree(store, tree, root)


def test_a_sparse_file_is_restored_sparse(store, root, tmp_path, monkeypatch):
    with (root / "sparse").open("wb") as file:
        for offset in (5, 3 * MIB - 2, 9 * MIB + 4097):
            file.seek(offset)
            file.write(b"solid")
        file.truncate(16 * MIB + 3)
    (root / "zeros").write_bytes(bytes(7))
    tree = Snapshotter(root, store).capture(None).tree
    Snapshotter(tmp_path / "restored", store).restore(tree)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=MIB))
    write_tree(store, tree, tmp_path / "written")
    for copy in (tmp_path / "restored", tmp_path / "written"):
        assert contents(copy) == contents(root)
        assert (copy / "sparse").stat().st_blocks <= (root / "sparse").stat().st_blocks + 64
