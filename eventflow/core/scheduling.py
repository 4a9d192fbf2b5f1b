"""Who gets which cores and GPUs: fairly, and never twice over."""

from collections import Counter

from eventflow.core import events as ev
from eventflow.core.state import RunState, Worker
from eventflow.core.values import Pool


def share(state: RunState, worker: Worker, *, background: bool = False) -> tuple[int, int]:
    """The cores and GPUs of a command that names none.

    With more workers than cores the share is no core at all, and the command runs on idle time. The same
    holds beside the worker's own job, or it could not look at that job until it had ended. A GPU
    cannot be shared that way, so with more workers than GPUs they queue for one.
    """
    pool = state.pool(worker.name)
    alone = (
        worker.slot is not None
        or (state.options.has_model and not state.floor_set)
        or not (state.options.has_model or state.task.table)
    )
    sharers = 1 if alone else state.options.workers
    gpus = max(len(pool.gpus) // sharers, 1) if pool.gpus else 0
    if state.commands_of(worker):
        return 0, gpus if background else 0
    return len(pool.cpus) // sharers, gpus


def fits_at_once(state: RunState, worker: Worker, cpus: int, gpus: int) -> bool:
    """Whether that much is free beside all that is leased or queued on the worker's node."""
    pool = state.pool(worker.name)
    claims = [claim for seq, claim in state.claims.items() if _pool_of(state, seq) == pool]
    free_cpus = len(pool.cpus) - sum(claim.cpus for claim in claims)
    free_gpus = len(pool.gpus) - sum(claim.gpus for claim in claims)
    return cpus <= max(free_cpus, 0) and gpus <= max(free_gpus, 0)


def waited_too_long(state: RunState, holder_seq: int, patience_ms: int) -> bool:
    """Whether a claim is still queued behind a job. A job may never end, as a server does not."""
    claim = state.claims.get(holder_seq)
    if claim is None or claim.lease or state.clock_ms - claim.queued_ms < patience_ms:
        return False
    leases = [state.claims[seq].lease for seq, one in state.commands.items() if one.request.background]
    return any(lease and ((claim.cpus and lease.cpus) or (claim.gpus and lease.gpus)) for lease in leases)


def _pool_of(state: RunState, holder_seq: int) -> Pool:
    """A cluster's evaluations and reruns stay on the controller's machine."""
    return state.pool(state.claims[holder_seq].worker if holder_seq in state.commands else None)


def schedule(state: RunState) -> ev.Event | None:
    """Release a lease that is done with, or else grant the next one."""
    for holder_seq, claim in state.claims.items():
        if claim.done:
            return ev.LeaseReleased(worker=claim.worker, holder_seq=holder_seq)
    waiting = [(seq, claim) for seq, claim in state.claims.items() if claim.lease is None]
    if not waiting or state.status == "pausing":
        return None
    leases = [claim.lease for claim in state.claims.values() if claim.lease]
    taken: set[tuple[str, int | str]] = {(one.node, cpu) for one in leases for cpu in one.cpus}
    taken |= {(one.node, gpu) for one in leases for gpu in one.gpus}
    held = Counter(lease.worker for lease in leases)
    for holder_seq, claim in sorted(waiting, key=lambda pair: (held[pair[1].worker], pair[0])):
        pool = _pool_of(state, holder_seq)
        cpus = tuple(cpu for cpu in pool.cpus if (pool.node, cpu) not in taken)[: claim.cpus]
        gpus = tuple(gpu for gpu in pool.gpus if (pool.node, gpu) not in taken)[: claim.gpus]
        if len(cpus) == claim.cpus and len(gpus) == claim.gpus:
            return ev.LeaseGranted(
                worker=claim.worker, holder_seq=holder_seq, node=pool.node, cpus=cpus, gpus=gpus
            )
        # What is free is kept for this claim, so that a stream of small ones cannot starve it.
        taken |= {(pool.node, cpu) for cpu in cpus} | {(pool.node, gpu) for gpu in gpus}
    return None
