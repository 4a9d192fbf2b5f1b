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
from eventflow.store.database import Database, DiskFullError, disk_errors
from eventflow.store.packs import BATCH_ROWS, CHUNK_COLUMNS, MAX_CHUNK_BYTES, Batch, Chunk, pack_path

MAX_GET_BYTES = 256 << 20


class MissingBlobError(DamageError):
    def __init__(self, hash: str, path: str | None = None) -> None:
        thing = f"Blob {hash}" if path is None else f"The content of {path!r} (blob {hash[:12]})"
        super().__init__(
            f"{thing} is not stored: it was dropped, left out of an export, or lost. "
            "Choose a stage, or use a full copy of the run."
        )
        self.hash, self.path = hash, path


def _chunks_of(blob: str, listed: bytes | None) -> Iterable[str]:
    return (listed[at : at + 32].hex() for at in range(0, len(listed), 32)) if listed else (blob,)


class BlobStore:
    """With `packs` None, everything goes into SQLite. Any number of threads may share a store."""

    def __init__(self, db: Database, packs: Path | None) -> None:
        self.db, self.packs = db, packs
        # Makes room for a small `put`, such as a model's reply, which would cost money to get again.
        self.on_disk_full: Callable[[DiskFullError], None] = lambda _: None

    def batch(self) -> AbstractContextManager[Batch]:
        return packing.open_batch(self.db, self.packs)

    def put(self, data: bytes) -> str:
        """Store `data`, durably no later than the next append, and return its hash."""
        if len(data) > MAX_CHUNK_BYTES:
            return self.put_stream([data])
        # One transaction counts on nothing else, so the event loop never waits here for a drop.
        digest = blake3(data).hexdigest()
        chunk = packing.encode(digest, data, zstandard.ZstdCompressor(level=1))
        rows = (packing.INSERT_CHUNK, [chunk]), (packing.INSERT_BLOB, [(digest, len(data), None)])
        try:
            self.db.write_many(*rows)
        except DiskFullError as error:
            self.on_disk_full(error)
            self.db.write_many(*rows)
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
            other.drop([])  # The first chunks of a blob that went as it was being read.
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
        (left, listed), whole, piece = rows[0], blake3(), b""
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
        wanted, found = list(hashes), dict[str, int]()
        sql = "SELECT hash, size FROM json_each(?) CROSS JOIN blobs ON hash = value"
        for first in range(0, len(wanted), BATCH_ROWS):
            found.update(
                self.db.query(sql, (msgspec.json.encode(wanted[first : first + BATCH_ROWS]).decode(),))
            )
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
        pages = self.db.query("PRAGMA page_count")[0][0] * self.db.query("PRAGMA page_size")[0][0]
        return int(pages + self.db.query("SELECT total(size) FROM packs")[0][0])

    def check(self) -> Iterator[str]:
        """Read everything, and name each blob or pack that is not what was stored."""
        try:
            for pack, size in self._scan("packs", "id, size"):
                found = self._pack_size(pack)
                # A live run may have repacked it since the scan.
                if found != size and self.db.query("SELECT 1 FROM chunks WHERE pack = ? LIMIT 1", (pack,)):
                    yield f"pack {pack:016x} " + ("is missing" if found is None else "has the wrong size")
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
        db, doomed = self.db, [(digest,) for digest in hashes]
        with db.batches_changed:
            db.batches_changed.wait_for(lambda: db.batches == 0)
            db.drops += 1
            before = self.stored_bytes()
            self._delete("DELETE FROM blobs WHERE hash = ?", doomed)
            lists = self._scan("blobs", "hash, chunks")
            shared = {chunk for blob, listed in lists if listed for chunk in _chunks_of(blob, listed)}
            unlisted = [row for row in self._scan("chunks", "hash") if row[0] not in shared]
            # A small put may have claimed the chunk since the scan.
            unclaimed = "NOT EXISTS (SELECT 1 FROM blobs WHERE hash = chunks.hash AND blobs.chunks IS NULL)"
            self._delete(f"DELETE FROM chunks WHERE hash = ? AND {unclaimed}", unlisted)
            # On a full disk, either of the database and the packs may have to make room for the other.
            with suppress(DiskFullError):
                db.shrink()
            if self.packs is not None and self.packs.is_dir():
                self._repack(self.packs)
            db.shrink()
            return max(0, before - self.stored_bytes())

    def _delete(self, sql: str, rows: list[tuple[Any, ...]]) -> None:
        for first in range(0, len(rows), BATCH_ROWS):
            self.db.write_many((sql, rows[first : first + BATCH_ROWS]))

    def _repack(self, packs: Path) -> None:
        """Copy what still lives out of each pack with dead bytes, and only then remove the pack."""
        live: dict[int | None, list[tuple[str, int, int]]] = {}
        for digest, pack, start, length in self._scan("chunks", "hash, pack, start, length"):
            live.setdefault(pack, []).append((digest, start, length))
        sizes = dict(self._scan("packs", "id, size"))
        with disk_errors(packs):
            for stray in set(packs.glob("[0-9a-f]" * 16 + ".pack")) - {
                pack_path(packs, pack) for pack in sizes
            }:
                stray.unlink()
            # The emptiest go first, since they make room for the copies that the others need.
            kept = {pack: sum(length for _, _, length in live.get(pack, ())) for pack in sizes}
            for pack in sorted((pack for pack in sizes if kept[pack] < sizes[pack]), key=kept.__getitem__):
                if pack in live:
                    if self._pack_size(pack) is None:
                        continue  # Its rows stay, so that `check` goes on reporting the loss.
                    if not self._vacate(pack_path(packs, pack), live[pack]):
                        continue  # A later drop tries again.
                self.db.write_many(("DELETE FROM packs WHERE id = ?", [(pack,)]), durable=True)
                pack_path(packs, pack).unlink(missing_ok=True)

    def _vacate(self, pack: Path, live: list[tuple[str, int, int]]) -> bool:
        """Move a pack's live chunks out. With no room for that, first free its dead bytes where they lie."""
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
        sql, after = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 200", -1
        while page := self.db.query(sql, (after,)):
            yield from (row[1:] for row in page)
            after = page[-1][0]
