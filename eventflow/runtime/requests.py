"""How `stop`, `steer`, `rewind` and `reject` reach a live controller: a file that it turns into an event."""

import os
import time
from collections.abc import Iterator

import msgspec

from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.store.atomic import write_atomically
from eventflow.store.database import disk_errors
from eventflow.store.folder import RunFolder

Request = ev.Steered | ev.WithdrawalRequested | ev.RewindRequested | ev.StopRequested | ev.PauseRequested

_TIMEOUT_S = 120


def deliver(folder: RunFolder, request: Request) -> bool:
    """Wait until a live controller has logged the request. False if there is none to do so."""
    if folder.holder() is None:
        return False
    path = folder.path / "requests" / f"{time.time_ns()}-{os.getpid()}.json"
    with disk_errors(path):
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, ev.encode(request))
    deadline = time.monotonic() + _TIMEOUT_S
    try:
        while path.exists() and (holder := folder.holder()):
            if time.monotonic() > deadline:
                raise EventflowError(f"The controller, pid {holder[1]}, does not answer. Is it suspended?")
            time.sleep(0.02)
        return not path.exists()
    finally:
        path.unlink(missing_ok=True)  # Otherwise the next resume would act on it.


def take_requests(folder: RunFolder) -> Iterator[Request]:
    """Each waiting request, oldest first. Its file goes once the caller has logged it."""
    for path in sorted((folder.path / "requests").glob("*.json")):
        try:
            request: Request = msgspec.json.decode(path.read_bytes(), type=Request)
        except (OSError, msgspec.DecodeError):
            continue
        yield request
        path.unlink(missing_ok=True)
