import os
import random
import resource
import shutil
import signal
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
import zstandard
from blake3 import blake3

from eventflow.core.errors import DamageError, EventflowError
from eventflow.store.blobs import BlobStore, MissingBlobError
from eventflow.store.database import Database, DiskFullError

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def on_disk(store):
    return sum(path.stat().st_size for path in store.db.path.parent.rglob("*") if path.is_file())


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, 4 * MIB, 9 * MIB + 7])
@pytest.mark.parametrize("packed", [False, True])
def test_a_blob_is_addressed_by_its_whole_content(store, size, packed):
    store = store if packed else BlobStore(store.db, None)
    for data in (noise(size), (b"epoch 1\n" * size)[:size] if size < 5 * MIB else bytes(size)):
        digest = store.put(data)
        assert digest == blake3(data).hexdigest()
        assert (store.get(digest), store.size(digest)) == (data, size)
    assert list(store.check()) == []


def test_chunks_do_not_depend_on_how_the_content_arrives(store):
    data = noise(9 * MIB)
    store.put(data)
    before = store.db.query("SELECT count(*) FROM chunks")
    store.put_stream(data[at : at + 70_001] for at in range(0, len(data), 70_001))
    assert store.db.query("SELECT count(*) FROM chunks") == before


def test_a_missing_blob_is_named_and_an_oversized_one_refused(store):
    digest = store.put(b"12345")
    absent = "0" * 64
    assert (store.missing([absent, digest, absent]), store.size(absent)) == ([absent], None)
    with pytest.raises(MissingBlobError) as caught:
        store.get(absent)
    assert caught.value.hash == absent
    with pytest.raises(EventflowError, match="at most 4 B"):
        store.get(digest, 4)


def test_every_altered_bit_of_a_small_blob_is_found(store):
    for data in (b"raw", b"compressed " * 50):
        digest = store.put(data)
        [(stored,)] = store.db.query("SELECT data FROM chunks WHERE hash = ?", (digest,))
        for bit in range(8 * len(stored)):
            altered = (int.from_bytes(stored) ^ 1 << bit).to_bytes(len(stored))
            store.db.write_many(("UPDATE chunks SET data = ? WHERE hash = ?", [(altered, digest)]))
            assert any(digest in problem for problem in store.check())
        with pytest.raises(DamageError):
            next(store.stream(digest))


@pytest.mark.parametrize("harm", ["altered", "cut", "deleted"])
def test_a_damaged_pack_is_found(store, harm):
    digest = store.put(noise(5 * MIB))
    [pack] = store.packs.iterdir()
    data = bytearray(pack.read_bytes())
    data[3 * MIB] ^= 1
    pack.unlink()
    if harm != "deleted":
        pack.write_bytes(data if harm == "altered" else data[:MIB])
    assert any(digest in problem for problem in store.check())
    assert store.missing([digest]) == ([digest] if harm == "deleted" else [])
    with pytest.raises(DamageError):
        store.get(digest)


@pytest.mark.parametrize("claimed", [100, 64 * MIB])
def test_a_compression_bomb_is_not_unpacked(store, claimed):
    digest = store.put(b"x" * 100)
    bomb = zstandard.compress(bytes(64 * MIB))
    row = (claimed, zlib.crc32(bomb), len(bomb), bomb)
    store.db.query("UPDATE chunks SET size = ?, zstd_crc32 = ?, length = ?, data = ?", row)
    tracemalloc.start()
    with pytest.raises(DamageError):
        store.get(digest)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MIB


def test_blobs_move_to_a_one_file_store(store, tmp_path):
    hashes = store.put_many([b"a", noise(6 * MIB)])
    with closing(Database.create(tmp_path / "export.db")) as db:
        other = BlobStore(db, None)
        store.copy_to(other, hashes)
        assert (dict(other.sizes()), list(other.check())) == (dict(store.sizes()), [])


def test_threads_store_overlapping_content_at_once(store):
    contents = [noise(5 * MIB) + noise(MIB, seed) for seed in range(4)]
    with ThreadPoolExecutor(5) as pool:
        pending = [pool.submit(store.put, data) for data in contents]
        pool.submit(store.drop, []).result()
    assert [store.get(done.result()) for done in pending] == contents
    store.drop([])
    assert store.stored_bytes() < 11 * MIB
    assert list(store.check()) == []


def test_a_drop_returns_space_and_keeps_shared_chunks(store):
    shared = noise(6 * MIB)
    large = store.put(shared + noise(6 * MIB, 1))
    kept = store.put(shared)
    small = [store.put(noise(100_000, seed)) for seed in range(30)]
    freed = store.drop([large, *small])
    assert 8 * MIB < freed < 10 * MIB
    assert on_disk(store) < 6.5 * MIB
    assert store.missing([large, kept, *small]) == [large, *small]
    assert (store.get(kept), list(store.check())) == (shared, [])


def test_a_reader_survives_a_repack(store):
    shared = noise(6 * MIB)
    large = store.put(shared + noise(MIB, 1))
    kept = store.put(shared)
    with closing(Database.open(store.db.path, writable=False)) as db:
        pieces = BlobStore(db, store.packs).stream(kept)
        first = next(pieces)
        store.drop([large])
        assert first + b"".join(pieces) == shared


def test_a_kill_at_any_step_of_a_drop_loses_nothing_else(store, tmp_path, in_child):
    shared = noise(3 * MIB)
    doomed = store.put_many([shared + noise(2 * MIB, 1), b"small"])
    kept = store.put(shared)
    store.db.close()

    def reopened(run):
        return BlobStore(Database.open(run / "events.db", writable=True), run / "packs")

    def drop_until(run, step):
        steps = count()
        victim = reopened(run)

        def dying(real):
            def call(*args, **options):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*args, **options)

            return call

        os.fsync = dying(os.fsync)
        os.unlink = dying(os.unlink)
        victim.db.write_many = dying(victim.db.write_many)
        victim.drop(doomed)

    for step in count():
        run = shutil.copytree(tmp_path / "run", tmp_path / f"run{step}")
        status = in_child(lambda run=run, step=step: drop_until(run, step))
        survivor = reopened(run)
        assert (survivor.get(kept), list(survivor.check())) == (shared, [])
        survivor.drop(doomed)
        assert on_disk(survivor) < 3.5 * MIB
        survivor.db.close()
        shutil.rmtree(run)
        if status != -signal.SIGKILL:
            break
    assert (status, step > 7) == (0, True)


def test_a_pack_that_finds_no_room_is_removed_and_can_be_retried(store, in_child):
    store.db.close()

    def work():
        again = BlobStore(Database.open(store.db.path, writable=True), store.packs)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIB, limits[1]))
        for size in (6 * MIB, 3 * MIB):
            with pytest.raises(DiskFullError):
                again.put(noise(size))
        assert list(store.packs.iterdir()) == []
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert again.get(again.put(noise(6 * MIB))) == noise(6 * MIB)

    assert in_child(work) == 0


def test_content_whose_pack_was_lost_is_stored_again(store):
    digest = store.put(noise(5 * MIB))
    shutil.rmtree(store.packs)
    assert store.put(noise(5 * MIB)) == digest
    assert (store.get(digest), store.missing([digest]), list(store.check())) == (noise(5 * MIB), [], [])
