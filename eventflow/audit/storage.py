"""What a run stores and what needs it, and `gc`, which drops the rest."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.core import events as ev
from eventflow.core.state import RunState
from eventflow.runtime.result.folder import spare_folder
from eventflow.store.folder import RESERVE_BYTES, RunFolder
from eventflow.store.gc import droppable, inventory, needed
from eventflow.store.history import History


def storage(history: History, state: RunState) -> dict[str, int]:
    """Bytes of content, before compression, by the first holder that needs it. The rest is `droppable`."""
    sizes = dict(history.blobs.sizes())
    holders = needed(history, state, inventory(history, state.seq))
    kept = {holder: sum(sizes.pop(blob, 0) for blob in blobs) for holder, blobs in holders.items()}
    return kept | {"droppable": sum(sizes.values())}


def collect(path: Path, *, dry_run: bool = False) -> dict[str, int]:
    """Drop what nothing needs. The drop is logged first, so no crash leaves a blob unaccounted for."""
    if dry_run:
        with History.open(path) as history:
            return _tally(history, droppable(history, history.state(), unnamed=True), 0)
    from eventflow.runtime.runs import take_over

    with _using_reserve(path), take_over(path) as controller:
        history = controller.history
        remove(spare_folder(controller.folder))
        dropped = droppable(history, controller.state, unnamed=True)
        if dropped.blobs:
            controller.record(dropped)
        # Even with no blob to drop, this frees the chunks and packs that an interrupted drop left.
        freed_bytes = history.blobs.drop(dropped.blobs)
        if dropped.blobs:
            controller.record(ev.GcFinished(stored_bytes=history.blobs.stored_bytes()))
        return _tally(history, dropped, freed_bytes)


@contextmanager
def _using_reserve(path: Path) -> Iterator[None]:
    """On a full disk, free the run's reserved space, so that `gc` can take the lock and log its drop."""
    from eventflow.runtime.space import gc_reserve, reserve_for_gc

    folder = RunFolder(path.parent if path.name == "events.db" else path)
    nearly_full = folder.database.is_file() and shutil.disk_usage(path).free < 2 * RESERVE_BYTES
    if not nearly_full or folder.holder():
        yield
        return
    folder.release_reserve()
    for cached in (gc_reserve(folder), spare_folder(folder), folder.cache / "temp"):
        remove(cached)
    try:
        yield
    finally:
        reserve_for_gc(folder)


def _tally(history: History, dropped: ev.BlobsDropped, freed_bytes: int) -> dict[str, int]:
    return {
        "blobs": len(dropped.blobs),
        "content_bytes": dropped.size_bytes,
        "freed_bytes": freed_bytes,
        "stored_bytes": history.blobs.stored_bytes(),
    }
