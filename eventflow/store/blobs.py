"""Content stored under its blake3 hash, and checked against it on every read."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from blake3 import blake3

from eventflow.core.errors import DamageError, EventflowError
from eventflow.core.units import format_size
from eventflow.store import packs as packing
from eventflow.store.database import BATCH_ROWS, Database, DiskFullError, disk_errors
from eventflow.store.packs import CHUNK_COLUMNS, MAX_CHUNK_BYTES, Batch, Chunk, pack_path

MAX_GET_BYTES = 256 << 20
_PACK_NAMES = "[0-9a-f]" * 16 + ".pack"


class MissingBlobError(DamageError):
    def __init__(self, hash: str, path: str | None = None) -> None:
        thing = f"Blob {hash}" if path is None else f"The content of {path!r} (blob {hash[:12]})"
        super().__init__(
            f"{thing} is not stored: it was dropped, left out of an export, or lost. "
            "Choose a stage, or use a full copy of the run."
        )
        self.hash = hash
        self.path = path


def _chunks_of(blob: str, listed: bytes | None) -> Iterable[str]:
    """The hashes of a blob's chunks. A blob that lists none is one chunk, with the blob's own hash."""
    if not listed:
        return [blob]
    return (listed[at : at + 32].hex() for at in range(0, len(listed), 32))


class BlobStore:
    """With `packs` None, everything goes into SQLite. Any number of threads may share a store."""

    def __init__(self, db: Database, packs: Path | None) -> None:
        self.db = db
        self.packs = packs
        # Makes room for a small `put`, such as a model's reply, which would cost money to get again.
        self.on_disk_full: Callable[[DiskFullError], None] = lambda _: None

    def batch(self) -> AbstractContextManager[Batch]:
        return packing.open_batch(self.db, self.packs)

    def put(self, data: bytes) -> str:
        """Store `data`, durably no later than the next append, and return its hash."""
        if len(data) > MAX_CHUNK_BYTES:
            return self.put_stream([data])
        # This transaction relies on no stored chunk, so unlike a batch it need not wait for a drop.
        digest = blake3(data).hexdigest()
        chunk = packing.encode(digest, data, zstandard.ZstdCompressor(level=1))
        insert_chunk = (packing.INSERT_CHUNK, [chunk])
        insert_blob = (packing.INSERT_BLOB, [(digest, len(data), None)])
        try:
            self.db.write_many(insert_chunk, insert_blob)
        except DiskFullError as error:
            self.on_disk_full(error)
            self.db.write_many(insert_chunk, insert_blob)
        return digest

    def put_many(self, contents: Iterable[bytes]) -> list[str]:
        with self.batch() as batch:
            return [batch.put([data])[0] for data in contents]

    def put_stream(self, pieces: Iterable[bytes]) -> str:
        with self.batch() as batch:
            return batch.put(pieces)[0]

    def copy_to(self, other: "BlobStore", hashes: Iterable[str]) -> None:
        with other.batch() as batch:
            for digest in other.missing(hashes):
                batch.put(self.stream(digest))

    def copy_remaining_to(self, other: "BlobStore", hashes: Iterable[str]) -> set[str]:
        """Copy, in this order, while another process may drop blobs. Returns those that were gone."""
        gone = set()
        with other.batch() as batch:
            for digest in hashes:
                try:
                    batch.put(self.stream(digest))
                except MissingBlobError:
                    gone.add(digest)
        if gone:
            other.drop([])  # Removes the chunks that were copied before their blob was dropped.
        return gone

    def get(self, hash: str, limit_bytes: int = MAX_GET_BYTES) -> bytes:
        size = self.size(hash)
        if size is not None and size > limit_bytes:
            raise EventflowError(
                f"Blob {hash[:12]} holds {format_size(size)}, and at most {format_size(limit_bytes)} "
                "is read into memory. Restore it to a file instead."
            )
        return b"".join(self.stream(hash))

    def stream(self, hash: str) -> Iterator[bytes]:
        """The content in pieces of at most 1 MiB. The last comes only if the whole matches its hash."""
        rows = self.db.query(
            "SELECT CAST(size AS INT), CAST(chunks AS BLOB) FROM blobs WHERE hash = ?", (hash,)
        )
        if not rows:
            raise MissingBlobError(hash)
        left, listed = rows[0]
        whole = blake3()
        piece = b""
        try:
            for digest in _chunks_of(hash, listed):
                if piece:
                    yield piece
                piece = self._content(digest)
                whole.update(piece)
                left -= len(piece)
                if left < 0:
                    break
            if left or whole.hexdigest() != hash:
                raise ValueError("its content does not match its hash")
        except LookupError:
            raise MissingBlobError(hash) from None
        except (ValueError, OSError) as error:
            if self.size(hash) is None:  # It was dropped as it was being read.
                raise MissingBlobError(hash) from None
            raise DamageError(f"Blob {hash} is damaged: {error}. Restore the run from a copy.") from None
        yield piece

    def size(self, hash: str) -> int | None:
        rows = self.db.query("SELECT CAST(size AS INT) FROM blobs WHERE hash = ?", (hash,))
        return rows[0][0] if rows else None

    def sizes_of(self, hashes: Iterable[str]) -> dict[str, int]:
        """The size of each of these blobs that is stored, with every pack that it needs."""
        wanted = list(hashes)
        found: dict[str, int] = {}
        sql = "SELECT hash, size FROM json_each(?) CROSS JOIN blobs ON hash = value"
        for first in range(0, len(wanted), BATCH_ROWS):
            as_json = msgspec.json.encode(wanted[first : first + BATCH_ROWS]).decode()
            found.update(self.db.query(sql, (as_json,)))
        if lost := self.lost_packs():
            gone = {digest for digest, pack in self._scan("chunks", "hash, pack") if pack in lost}
            for digest, listed in self._scan("blobs", "hash, CAST(chunks AS BLOB)"):
                if not gone.isdisjoint(_chunks_of(digest, listed)):
                    found.pop(digest, None)
        return found

    def lost_packs(self) -> set[int]:
        return {pack for pack, _ in self._scan("packs", "id, size") if self._pack_size(pack) is None}

    def missing(self, hashes: Iterable[str]) -> list[str]:
        wanted = dict.fromkeys(hashes)
        found = self.sizes_of(wanted)
        return [digest for digest in wanted if digest not in found]

    def sizes(self) -> Iterator[tuple[str, int]]:
        return self._scan("blobs", "hash, CAST(size AS INT)")

    def stored_bytes(self) -> int:
        """What the database, events included, and the packs take on disk."""
        page_count = self.db.query("PRAGMA page_count")[0][0]
        page_bytes = self.db.query("PRAGMA page_size")[0][0]
        pack_bytes = self.db.query("SELECT total(size) FROM packs")[0][0]
        return int(page_count * page_bytes + pack_bytes)

    def check(self) -> Iterator[str]:
        """Read everything, and name each blob or pack that is not what was stored."""
        try:
            for pack, size in self._scan("packs", "id, size"):
                found = self._pack_size(pack)
                # A live run may have repacked it since the scan.
                if found != size and self.db.query("SELECT 1 FROM chunks WHERE pack = ? LIMIT 1", (pack,)):
                    problem = "is missing" if found is None else "has the wrong size"
                    yield f"pack {pack:016x} {problem}"
            for digest, _ in self.sizes():
                try:
                    for _ in self.stream(digest):
                        pass
                except DamageError as error:
                    if self.size(digest) is not None:
                        yield str(error)
        except DamageError as error:
            yield str(error)

    def drop(self, hashes: Iterable[str]) -> int:
        """Remove blobs, and all that a crash or a cancelled capture left behind. Returns the bytes freed.

        It waits for batches in progress. The caller must spare blobs that are stored and not yet logged.
        """
        db = self.db
        rows = [(digest,) for digest in hashes]
        with db.batches_changed:
            db.batches_changed.wait_for(lambda: db.batches == 0)
            db.drops += 1
            before = self.stored_bytes()
            self.db.write_in_batches("DELETE FROM blobs WHERE hash = ?", rows)
            lists = self._scan("blobs", "hash, chunks")
            shared = {chunk for blob, listed in lists if listed for chunk in _chunks_of(blob, listed)}
            unlisted = [row for row in self._scan("chunks", "hash") if row[0] not in shared]
            # A small put may have claimed the chunk since the scan.
            unclaimed = "NOT EXISTS (SELECT 1 FROM blobs WHERE hash = chunks.hash AND blobs.chunks IS NULL)"
            self.db.write_in_batches(f"DELETE FROM chunks WHERE hash = ? AND {unclaimed}", unlisted)
            # On a full disk, either of the database and the packs may have to make room for the other.
            with suppress(DiskFullError):
                db.shrink()
            if self.packs is not None and self.packs.is_dir():
                self._repack(self.packs)
            db.shrink()
            return max(0, before - self.stored_bytes())

    def _repack(self, packs: Path) -> None:
        """Copy the live chunks out of each pack that has dead bytes, and only then remove the pack."""
        live: dict[int | None, list[tuple[str, int, int]]] = {}
        for digest, pack, start, length in self._scan("chunks", "hash, pack, start, length"):
            live.setdefault(pack, []).append((digest, start, length))
        sizes = dict(self._scan("packs", "id, size"))
        with disk_errors(packs):
            indexed = {pack_path(packs, pack) for pack in sizes}
            for stray in set(packs.glob(_PACK_NAMES)) - indexed:
                stray.unlink()
            # The emptiest go first, since they make room for the copies that the others need.
            kept = {pack: sum(length for _, _, length in live.get(pack, ())) for pack in sizes}
            with_dead_bytes = [pack for pack in sizes if kept[pack] < sizes[pack]]
            for pack in sorted(with_dead_bytes, key=lambda pack: kept[pack]):
                if pack in live:
                    if self._pack_size(pack) is None:
                        continue  # Its rows stay, so that `check` goes on reporting the loss.
                    if not self._vacate(pack_path(packs, pack), live[pack]):
                        continue  # A later drop tries again.
                self.db.write_many(("DELETE FROM packs WHERE id = ?", [(pack,)]), durable=True)
                pack_path(packs, pack).unlink(missing_ok=True)

    def _vacate(self, pack: Path, live: list[tuple[str, int, int]]) -> bool:
        """Move a pack's live chunks out. With no room for that, first punch holes over its dead bytes."""
        digests = [digest for digest, _, _ in live]
        with suppress(DiskFullError):
            self._move(digests)
            return True
        self.db.sync()  # No row of a dead chunk may come back after a power cut.
        packing.punch_holes(pack, [(start, length) for _, start, length in live])
        with suppress(DiskFullError):
            self._move(digests)
            return True
        return False

    def _move(self, chunks: list[str]) -> None:
        batch = Batch(self.db, self.packs)
        try:
            for digest in chunks:
                chunk, stored = self._stored(digest)
                batch.buffer(chunk._replace(data=stored.ljust(chunk.length, b"\0")))
                batch.spill()
            batch.commit()
        finally:
            batch.discard()

    def _content(self, digest: str) -> bytes:
        try:
            return packing.decode(*self._stored(digest))
        except FileNotFoundError:
            pass  # A drop may have moved the chunk between reading its row and opening its pack.
        try:
            return packing.decode(*self._stored(digest))
        except FileNotFoundError:
            raise LookupError(digest) from None

    def _stored(self, digest: str) -> tuple[Chunk, bytes]:
        chunk = Chunk._make(self.db.query(f"SELECT {CHUNK_COLUMNS} FROM chunks WHERE hash = ?", (digest,))[0])
        if not all(isinstance(n, int) and 0 <= n <= MAX_CHUNK_BYTES for n in (chunk.size, chunk.length)):
            raise ValueError("a chunk of it is over the limit of 1 MiB")
        if isinstance(chunk.data, bytes):
            return chunk, chunk.data
        if self.packs is None or not isinstance(chunk.pack, int) or not isinstance(chunk.start, int):
            raise LookupError(digest)
        fd = os.open(pack_path(self.packs, chunk.pack), os.O_RDONLY | os.O_NONBLOCK)
        try:
            return chunk, os.pread(fd, chunk.length, chunk.start)
        finally:
            os.close(fd)

    def _pack_size(self, pack: int) -> int | None:
        try:
            return pack_path(self.packs, pack).stat().st_size if self.packs else None
        except OSError:
            return None

    def _scan(self, table: str, columns: str) -> Iterator[Any]:
        """Every row of a table, a page at a time, so that appends can go on in between."""
        sql = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 200"
        after = -1
        while page := self.db.query(sql, (after,)):
            yield from (row[1:] for row in page)
            after = page[-1][0]
