"""Who gets which cores and GPUs: fairly, and never twice over."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import msgspec

from eventflow.core import events as ev
from eventflow.core.researchers import workers_at_work
from eventflow.core.values import Pool

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

LONGEST_WAIT_MS = 3_600_000  # For anything that a job holds up.


class LeaseRequest(msgspec.Struct, kw_only=True):
    """A request for cores and GPUs, from the queue until its lease is released.

    Its key is the seq of its holder: the event that asked for a command, an evaluation or a rerun.
    """

    worker: str | None
    cpus: int
    gpus: int
    queued_ms: int
    lease: ev.LeaseGranted | None = None
    done: bool = False


def request_lease(state: RunState, worker: str | None, cpus: int, gpus: int) -> None:
    """Queue a request whose holder is the current event."""
    state.lease_requests[state.seq] = LeaseRequest(
        worker=worker, cpus=cpus, gpus=gpus, queued_ms=state.clock_ms
    )


def finish_with_lease(state: RunState, holder_seq: int) -> None:
    """A lease that was granted is now due for release, and a request in the queue is withdrawn."""
    if request := state.lease_requests.get(holder_seq):
        request.done = True
        if request.lease is None:
            del state.lease_requests[holder_seq]


def lease_of(state: RunState, holder_seq: int) -> ev.LeaseGranted | None:
    request = state.lease_requests.get(holder_seq)
    return request.lease if request else None


def queued(state: RunState, holder_seq: int) -> bool:
    request = state.lease_requests.get(holder_seq)
    return request is not None and request.lease is None


def share(state: RunState, worker: Worker, *, background: bool = False) -> tuple[int, int]:
    """The cores and GPUs of a command that names none.

    With more workers than cores the share is no core at all, and the command runs on idle time. The same
    holds beside the worker's own job, or it could not look at that job until it had ended. A GPU cannot be
    shared that way, so with more workers than GPUs they queue for one.
    """
    pool = state.pool(worker.name)
    sharers = 1 if worker.workspace.slot else workers_at_work(state)
    gpus = max(len(pool.gpus) // sharers, 1) if pool.gpus else 0
    if state.commands_of(worker):
        return 0, gpus if background else 0
    return len(pool.cpus) // sharers, gpus


def measuring_share(state: RunState) -> tuple[int, int]:
    """The cores and GPUs on which code is measured. The floor gets no more than a later stage."""
    pool = state.setup.pool
    workers = state.options.workers
    return max(len(pool.cpus) // workers, 1), max(len(pool.gpus) // workers, 1) if pool.gpus else 0


def fits_at_once(state: RunState, worker: Worker, cpus: int, gpus: int) -> bool:
    """Whether that much is free beside all that is leased or queued on the worker's node."""
    pool = state.pool(worker.name)
    requests = [request for seq, request in state.lease_requests.items() if _pool_of(state, seq) == pool]
    free_cpus = len(pool.cpus) - sum(request.cpus for request in requests)
    free_gpus = len(pool.gpus) - sum(request.gpus for request in requests)
    return cpus <= max(free_cpus, 0) and gpus <= max(free_gpus, 0)


def waited_too_long(state: RunState, holder_seq: int, patience_ms: int) -> bool:
    """Whether a request is still queued behind a job. A job may never end, as a server does not."""
    request = state.lease_requests.get(holder_seq)
    if request is None or request.lease or state.clock_ms - request.queued_ms < patience_ms:
        return False
    leases = [lease_of(state, seq) for seq, command in state.commands.items() if command.request.background]
    return any(lease and ((request.cpus and lease.cpus) or (request.gpus and lease.gpus)) for lease in leases)


def _pool_of(state: RunState, holder_seq: int) -> Pool:
    """Only commands run on a worker's own node. Evaluations and reruns stay on the controller's machine."""
    if holder_seq in state.commands:
        return state.pool(state.lease_requests[holder_seq].worker)
    return state.setup.pool


def schedule(state: RunState) -> ev.Event | None:
    """Release a lease that is done with, or else grant the next one."""
    requests = state.lease_requests
    for holder_seq, request in requests.items():
        if request.done:
            return ev.LeaseReleased(worker=request.worker, holder_seq=holder_seq)
    waiting = [seq for seq, request in requests.items() if request.lease is None]
    if not waiting or state.status == "pausing":
        return None
    leases = [request.lease for request in requests.values() if request.lease]
    taken: set[tuple[str, int | str]] = {(one.node, cpu) for one in leases for cpu in one.cpus}
    taken |= {(one.node, gpu) for one in leases for gpu in one.gpus}
    held = Counter(lease.worker for lease in leases)
    # The worker that holds the fewest leases goes first, and then the oldest request.
    for holder_seq in sorted(waiting, key=lambda seq: (held[requests[seq].worker], seq)):
        request = requests[holder_seq]
        pool = _pool_of(state, holder_seq)
        cpus = tuple(cpu for cpu in pool.cpus if (pool.node, cpu) not in taken)[: request.cpus]
        gpus = tuple(gpu for gpu in pool.gpus if (pool.node, gpu) not in taken)[: request.gpus]
        if len(cpus) == request.cpus and len(gpus) == request.gpus:
            return ev.LeaseGranted(
                worker=request.worker, holder_seq=holder_seq, node=pool.node, cpus=cpus, gpus=gpus
            )
        # What is free is kept for this request, so that a stream of small ones cannot starve it.
        taken |= {(pool.node, cpu) for cpu in cpus} | {(pool.node, gpu) for gpu in gpus}
    return None


def on_lease_granted(state: RunState, event: ev.LeaseGranted) -> None:
    request = state.lease_requests[event.holder_seq]
    assert request.lease is None
    request.lease = event


def on_lease_released(state: RunState, event: ev.LeaseReleased) -> None:
    request = state.lease_requests.pop(event.holder_seq)
    assert request.done
