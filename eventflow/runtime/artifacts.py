"""Moving stored artifacts to and from throw-away folders."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.compute.threads import in_thread
from eventflow.store import trees
from eventflow.store.blobs import BlobStore, MissingBlobError
from eventflow.store.restore import extract


@asynccontextmanager
async def throwaway(parent: Path, prefix: str | None = None) -> AsyncIterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    try:
        yield folder
    finally:
        await in_thread(remove, folder)


def write_artifact(blobs: BlobStore, blob: str, to: Path, *, folder: bool = False) -> Path:
    size = trees.total_size(trees.entries(blobs, blob)) if folder else blobs.size(blob)
    if size is None:
        raise MissingBlobError(blob)
    to.parent.mkdir(parents=True, exist_ok=True)
    extract(
        blobs,
        trees.Entry(b"artifact", "dir" if folder else "file", 0o755 if folder else 0o644, blob, size),
        to,
    )
    return to
