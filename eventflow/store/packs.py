"""How content becomes chunks, and chunks become rows and pack files."""

import ctypes
import os
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import zstandard
from blake3 import blake3

from eventflow.store.database import Database, disk_errors, sync_path

MAX_CHUNK_BYTES = 1 << 20
BUFFER_BYTES = 4 << 20  # A batch that stays below this goes into SQLite.
PACK_BYTES = 64 << 20  # Bounds what a drop must copy to free one chunk.
INSERT_BLOB = "INSERT OR IGNORE INTO blobs (hash, size, chunks) VALUES (?, ?, ?)"
CHUNK_COLUMNS = "hash, size, zstd_crc32, pack, start, length, data"
INSERT_CHUNK = f"INSERT OR IGNORE INTO chunks ({CHUNK_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"
_REPLACE_CHUNK = INSERT_CHUNK.replace("OR IGNORE", "OR REPLACE")
_SAMPLE_BYTES = 4096
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE.


class Chunk(NamedTuple):
    """A row of the table `chunks`."""

    hash: str
    size: int
    zstd_crc32: int | None
    pack: int | None
    start: int | None
    length: int
    data: bytes | memoryview | None


@lru_cache(maxsize=256)  # Making a path takes as long as reading a small chunk.
def pack_path(packs: Path, pack: int) -> Path:
    return packs / f"{pack:016x}.pack"


def encode(digest: str, content: bytes | memoryview, compressor: zstandard.ZstdCompressor) -> Chunk:
    """Compress only what shrinks by a fifth; a sample shows that weights and images will not."""
    size = len(content)
    sample = content[size // 2 : size // 2 + _SAMPLE_BYTES]
    if size <= 8 * _SAMPLE_BYTES or len(compressor.compress(sample)) <= 0.8 * _SAMPLE_BYTES:
        frame = compressor.compress(content)
        if len(frame) <= 0.8 * size:
            return Chunk(digest, size, zlib.crc32(frame), None, None, len(frame), frame)
    return Chunk(digest, size, None, None, None, size, content)


def decode(chunk: Chunk, stored: bytes) -> bytes:
    """A chunk's content, never over MAX_CHUNK_BYTES. Raises ValueError if it is damaged."""
    if len(stored) != chunk.length:
        raise ValueError("it is cut short")
    if chunk.zstd_crc32 is not None:
        try:
            # A zstd frame has unused bits, so damage to it does not always change the content's hash.
            if zlib.crc32(stored) != chunk.zstd_crc32 or zstandard.frame_content_size(stored) != chunk.size:
                raise ValueError("its compressed bytes were altered")
            stored = zstandard.decompress(stored)
        except zstandard.ZstdError as error:
            raise ValueError("it cannot be decompressed") from error
    if len(stored) != chunk.size:
        raise ValueError("its size is wrong")
    return stored


def _append(pack: Path, chunks: list[Chunk]) -> None:
    with disk_errors(pack):
        pack.parent.mkdir(parents=True, exist_ok=True)
        with pack.open("ab") as file:
            start = file.tell()
            file.writelines(chunk.data or b"" for chunk in chunks)
            file.flush()
            # This starts writeback, which leaves little for the later fsync to wait for.
            os.posix_fadvise(file.fileno(), start, 0, os.POSIX_FADV_DONTNEED)


def punch_holes(pack: Path, kept: list[tuple[int, int]]) -> None:
    """Free all of a pack but the (start, length) ranges in `kept`. Some file systems free nothing."""
    fallocate = ctypes.CDLL(None).fallocate
    fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    with pack.open("r+b") as file:
        end = 0
        for start, length in [*sorted(kept), (pack.stat().st_size, 0)]:
            if start > end:
                fallocate(file.fileno(), _PUNCH_HOLE, end, start - end)
            end = start + length


class Batch:
    """Blobs that one thread stores together. A row is written only after all that it names."""

    def __init__(self, db: Database, packs: Path | None) -> None:
        self.db = db
        self.packs = packs
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._blobs: list[tuple[str, int, bytes | None]] = []
        self._seen: set[str] = set()
        self._buffered: list[Chunk] = []
        self._buffered_bytes = 0
        self._placed: list[Chunk] = []  # In the open pack, and not yet in the index.
        self._pack: int | None = None
        self._pack_bytes = 0
        self._writer = ThreadPoolExecutor(1)  # Its thread starts with the first pack.
        self._writing: Future[None] | None = None

    def put(self, pieces: Iterable[bytes]) -> tuple[str, int]:
        """Add one blob, and return its hash and size."""
        whole = blake3()
        size = 0
        rest = b""
        digests = bytearray()
        for piece in pieces:
            whole.update(piece)
            size += len(piece)
            rest += piece
            if len(rest) > MAX_CHUNK_BYTES:
                rest = self._cut(rest, digests, final=False)
        digest = whole.hexdigest()
        if size <= MAX_CHUNK_BYTES:
            self._add(digest, rest)
        else:
            self._cut(rest, digests, final=True)
        self._blobs.append((digest, size, bytes(digests) or None))
        return digest, size

    def _cut(self, content: bytes, digests: bytearray, *, final: bool) -> bytes:
        """Add the chunks of `content`, but return the last unless `final`: more content may move its end."""
        from pyfastcdc import FastCDC

        rest = b""
        for cut in FastCDC(128 << 10, min_size=64 << 10, max_size=MAX_CHUNK_BYTES).cut_buf(content):
            if not final and cut.offset + cut.length == len(content):
                rest = content[cut.offset :]
                break
            digest = blake3(cut.data).digest()
            digests += digest
            self._add(digest.hex(), cut.data)
        if self._pack is not None and self._buffered:
            self.spill()
        return rest

    def _add(self, digest: str, content: bytes | memoryview) -> None:
        if digest in self._seen or self._is_stored(digest):
            return
        self._seen.add(digest)
        self.buffer(encode(digest, content, self._compressor))
        if self._buffered_bytes >= BUFFER_BYTES and self.packs is not None:
            self.spill()
        if self._buffered_bytes >= BUFFER_BYTES or self._pack_bytes >= PACK_BYTES:
            self.commit()

    def _is_stored(self, digest: str) -> bool:
        """False also for a chunk whose pack was lost, so that it is stored again."""
        rows = self.db.query("SELECT pack FROM chunks WHERE hash = ?", (digest,))
        if not rows:
            return False
        (pack,) = rows[0]
        if pack is None:  # Its bytes are in the row.
            return True
        return self.packs is not None and pack_path(self.packs, pack).exists()

    def buffer(self, chunk: Chunk) -> None:
        # A view keeps the whole block around it in memory. With a pack open, it is spilled with that block.
        if type(chunk.data) is memoryview and self._pack is None:
            chunk = chunk._replace(data=bytes(chunk.data))
        self._buffered.append(chunk)
        self._buffered_bytes += chunk.length

    def spill(self) -> None:
        """Move the buffered chunks to the end of the open pack, while the caller hashes the next ones."""
        assert self.packs is not None
        if self._pack is None:
            self._pack = int.from_bytes(os.urandom(8)) >> 1  # SQLite's integers are signed.
        if self._writing is not None:
            self._writing.result()
        self._writing = self._writer.submit(_append, pack_path(self.packs, self._pack), self._buffered)
        for digest, size, crc, _, _, length, _ in self._buffered:
            self._placed.append(Chunk(digest, size, crc, self._pack, self._pack_bytes, length, None))
            self._pack_bytes += length
        self._buffered = []
        self._buffered_bytes = 0

    def commit(self) -> None:
        """Sync the open pack, then index everything in transactions short enough not to delay an append."""
        if self._pack is not None and self.packs is not None:
            self.spill()
            assert self._writing is not None
            self._writing.result()
            with disk_errors(self.packs):
                for path in (pack_path(self.packs, self._pack), self.packs, self.packs.parent):
                    sync_path(path)
            self.db.write_many(
                ("INSERT INTO packs (id, size) VALUES (?, ?)", [(self._pack, self._pack_bytes)])
            )
            self._pack = None
            self._pack_bytes = 0
        self.db.write_in_batches(_REPLACE_CHUNK, self._placed + self._buffered)
        self.db.write_in_batches(INSERT_BLOB, self._blobs)
        self._placed = []
        self._buffered = []
        self._buffered_bytes = 0
        self._blobs = []
        self._seen = set()

    def discard(self) -> None:
        """Give back the room of a pack that was never indexed."""
        self._writer.shutdown()
        if self._pack is not None and self.packs is not None:
            pack_path(self.packs, self._pack).unlink(missing_ok=True)


@contextmanager
def open_batch(db: Database, packs: Path | None) -> Iterator[Batch]:
    """A batch relies on the chunks that it finds stored, so no drop may run at the same time."""
    batch = Batch(db, packs)
    with db.batches_changed:
        db.batches += 1
    try:
        yield batch
        batch.commit()
    finally:
        with db.batches_changed:
            db.batches -= 1
            db.batches_changed.notify_all()
        batch.discard()
