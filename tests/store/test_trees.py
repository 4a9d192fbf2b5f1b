import os
from types import SimpleNamespace

import msgspec
import pytest

from eventflow.core.errors import DamageError, EventflowError
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database
from eventflow.store.snapshots import Snapshotter, write_tree


def forge(store, *rows):
    return store.put(msgspec.msgpack.encode(rows))


def refused(store, tree, root, cause):
    (root / "mine").write_text("kept")
    with pytest.raises(DamageError, match=cause):
        Snapshotter(root, store).restore(tree)
    with pytest.raises(DamageError, match=cause):
        write_tree(store, tree, root / "into")
    assert os.listdir(root) == ["mine"]


def test_a_tree_is_stored_as_documented(store, root):
    (root / "a").write_bytes(b"x")
    (root / "a").chmod(0o644)
    stored = store.get(Snapshotter(root, store).capture(None).tree)
    assert stored == b"\x91\x95\xc4\x01a\xa4file\xcd\x01\xa4\xd9\x40" + store.put(b"x").encode() + b"\x01"
    assert store.get(trees.empty_tree(store)) == b"\x90"


@pytest.mark.parametrize("name", [b"../out", b"/abs", b"a/b", b"..", b".", b"", b"a\0", b"n" * 256])
def test_a_name_that_is_no_single_component_is_refused(store, root, name):
    refused(store, forge(store, [name, "file", 0o644, store.put(b"x"), 1]), root, "refused")


def test_a_link_and_a_folder_of_one_name_are_refused(store, root):
    inner = forge(store, [b"f", "file", 0o644, store.put(b"x"), 1])
    tree = forge(store, [b"a", "link", 0o777, store.put(b".."), 2], [b"a", "dir", 0o755, inner, 1])
    refused(store, tree, root, "repeated")


def test_sizes_that_lie_and_impossible_links_are_refused(store, root):
    refused(store, forge(store, [b"f", "file", 0o644, store.put(b"x" * 99), 1]), root, "size of 'f'")
    inner = forge(store, [b"f", "file", 0o644, store.put(b"x"), 1])
    refused(store, forge(store, [b"d", "dir", 0o755, inner, 0]), root, "size of 'd'")
    for target in (b"", b"a\0b", b"a" * 5000):
        refused(store, forge(store, [b"l", "link", 0o777, store.put(target), len(target)]), root, "link")
    refused(store, store.put(b"no tree"), root, "not a list of entries")


@pytest.mark.parametrize(("names", "levels", "cause"), [("a", 1500, "deep"), ("ab", 60, "entries")])
def test_a_tree_that_unfolds_past_the_limits_is_refused_at_once(store, root, names, levels, cause):
    tree = empty = trees.empty_tree(store)
    for _ in range(levels):
        tree = forge(store, *([name.encode(), "dir", 0o755, tree, 0] for name in names))
    refused(store, tree, root, cause)
    with pytest.raises(DamageError, match=cause):
        trees.diff(store, empty, tree)
    with pytest.raises(DamageError, match=cause):
        next(trees.walk(store, tree))


def test_a_tree_larger_than_the_disk_is_refused(store, root, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1500))
    digest = store.put(b"x" * 1000)
    tree = forge(store, [b"f", "file", 0o644, digest, 1000], [b"g", "file", 0o644, digest, 1000])
    with pytest.raises(EventflowError, match="free"):
        write_tree(store, tree, root)
    assert list(root.iterdir()) == []


def test_a_file_that_claims_to_be_larger_than_the_disk_is_refused(store, root):
    digest = store.put(b"x")
    store.db.query("UPDATE blobs SET size = ?", (1 << 60,))
    with pytest.raises(EventflowError, match="damaged"):
        write_tree(store, forge(store, [b"f", "file", 0o644, digest, 1 << 60]), root)


def test_setuid_and_setgid_are_never_restored(store, root):
    rows = [b"d", "dir", 0o2755, trees.empty_tree(store), 0], [b"f", "file", 0o6755, store.put(b"x"), 1]
    write_tree(store, forge(store, *rows), root)
    assert [(root / name).stat().st_mode & 0o7777 for name in "df"] == [0o755, 0o755]


def test_lookup_walk_and_diff_spell_paths_alike(store, root):
    (root / "a").mkdir()
    (root / "a" / os.fsdecode(b"\xff")).write_text("12")
    (root / "link").symlink_to("a")
    (root / "x").write_text("file")
    snapshots = Snapshotter(root, store)
    old = snapshots.capture(None).tree
    assert [path for path, _ in trees.walk(store, old)] == ["a", "a/\\xff", "link", "x"]
    assert trees.lookup(store, old, "./a/\\xff").size == trees.lookup(store, old, "a/").size == 2
    assert [trees.lookup(store, old, path) for path in ("link/\\xff", "../a", "/a", "x/y")] == [None] * 4
    (root / "x").unlink()
    (root / "x").mkdir()
    (root / "x" / "y").touch()
    (root / "a" / os.fsdecode(b"\xff")).chmod(0o700)
    changes = [(change.path, change.change) for change in snapshots.capture(old).changes]
    assert changes == [("a/\\xff", "modified"), ("x", "deleted"), ("x/y", "added")]


def test_a_file_with_the_bytes_of_a_tree_hides_nothing_from_reachable(store):
    leaf = store.put(b"x")
    inner = forge(store, [b"f", "file", 0o644, leaf, 1])
    top = forge(store, [b"a", "file", 0o644, inner, store.size(inner)], [b"b", "dir", 0o755, inner, 1])
    assert trees.reachable(store, [top]) == {top, inner, leaf}


def test_two_stores_sync_by_difference(store, root, tmp_path):
    (root / "a" / "b").mkdir(parents=True)
    (root / "a" / "b" / "f").write_text("new")
    (root / "g").write_text("known")
    tree = Snapshotter(root, store).capture(None).tree
    other = BlobStore(Database.create(tmp_path / "other.db"), None)
    fetched = []
    known = other.put(b"known")
    while lacking := trees.missing_under(other, tree):
        fetched += lacking
        store.copy_to(other, lacking)
    assert sorted(fetched) == sorted(trees.reachable(store, [tree]) - {known})
    other.db.close()
