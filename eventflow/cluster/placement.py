"""A Ray cluster: checking it before a run begins, and having it place each worker."""

import asyncio
import logging
import os
import socket
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from msgspec.structs import replace

from eventflow import __version__
from eventflow.cluster.node import Slot, survey
from eventflow.compute.gpu_trial import trial_failure, trial_launch
from eventflow.compute.interface import Sandbox, WorkspaceLostError
from eventflow.compute.mounts import pretrained_models
from eventflow.compute.threads import in_thread
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.units import headline
from eventflow.core.values import Enforcement, Environment, Pool
from eventflow.store.blobs import BlobStore

# Under `uv run`, Ray would upload the working directory, with any private files and logs in it.
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
try:
    import ray
    from ray.exceptions import GetTimeoutError, NodeDiedError, RayError, TaskUnschedulableError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from eventflow.cluster.remote import RemoteWorkspace, last_line
except ImportError:
    raise EventflowError("--ray needs Ray. In eventflow's folder, type: pip install '.[ray]'") from None

_REACH_S = 5
_JOIN_S = 30
_SURVEY_S = 120
_PLACEMENT_ATTEMPTS = 5
Node = dict[str, Any]  # As `ray.nodes` describes one.


def connect(address: str) -> list[Node]:
    """Join the cluster, and return the live nodes that have cores to give."""
    host, _, port = address.rpartition(":")
    # For some other words Ray would start a cluster of its own.
    if address != "auto" and not (host and "/" not in host and port.isdecimal() and int(port) < 65536):
        raise EventflowError(f"--ray {address} is no address. Give the head node's HOST:PORT, or auto.")

    def join() -> None:
        if host:
            socket.create_connection((host.strip("[]"), int(port)), _REACH_S).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, ignore_reinit_error=True)

    # Ray has no setting to keep its notices off stdout, which is for results.
    ray._private.worker._worker_logs_enabled = False
    try:
        asyncio.run(asyncio.wait_for(in_thread(join), _JOIN_S))
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise EventflowError(
            f"Cannot join the Ray cluster at {address}: {headline(str(error), 300) or 'it does not answer'}. "
            "Check it with `ray status`, and start eventflow on one of its nodes."
        ) from None
    return [node for node in ray.nodes() if node["Alive"] and _amount(node, "CPU")]  # type: ignore[no-untyped-call]


def look_at(address: str) -> list[Node]:
    """Like `connect`, but leave again: Ray ends a process that is joined to a cluster whose head dies."""
    nodes = connect(address)
    ray.shutdown()
    return nodes


def _amount(node: Node, resource: str) -> int:
    return int(node["Resources"].get(resource, 0))


def room(nodes: list[Node], cpus: int, gpus: int) -> int:
    """How many slots of this size the nodes hold when idle."""
    needs = {"CPU": cpus, "GPU": gpus}
    return sum(min(_amount(node, name) // need for name, need in needs.items() if need) for node in nodes)


def count_gpus(typed: str) -> int:
    """Ray chooses the devices, so only the length of a list of them counts."""
    return len(set(typed.lower().replace(",", " ").split()) - {"none"})


def slot_size(nodes: list[Node], workers: int, cpus: int | None, gpus: int | None) -> tuple[int, int]:
    """By default a GPU if each worker can have one, and the most cores that any node could give each."""
    if gpus is None:
        gpus = 1 if room(nodes, cpus or 1, 1) >= workers else 0
    if not cpus:
        most = min((_amount(node, "CPU") for node in nodes if room([node], 1, gpus)), default=1)
        possible = [count for count in range(1, most + 1) if room(nodes, count, gpus) >= workers]
        cpus = max(possible, default=1)
    if (fitting := room(nodes, cpus, gpus)) < workers:
        raise EventflowError(
            f"The Ray cluster has room for {fitting} workers of {cpus} cores and {gpus} GPUs each, and the "
            f"run needs {workers}. Add nodes, or ask for fewer workers, cores or GPUs."
        )
    return cpus, gpus


class RayCluster:
    """One run's use of a cluster. `environment` and `enforcement` describe its slots."""

    def __init__(self, options: Options, sandbox: Sandbox) -> None:
        assert options.ray
        nodes = connect(options.ray)
        gpus = None if options.gpus is None else count_gpus(options.gpus)
        self._cpus, self._gpus = slot_size(nodes, options.workers, options.cpus, gpus)
        self.notices: list[str] = []
        if gpus is None and not self._gpus and (fitting := room(nodes, 1, 1)):
            self.notices.append(
                f"Using no GPU: on Ray a worker keeps its GPU for the whole run, and only {fitting} of "
                f"{options.workers} could have one. Give --workers {fitting} to use them."
            )
        self._sandbox = replace(sandbox, python=options.python or "")  # Empty means each node's own.
        self._name = os.urandom(6).hex()
        self._data_locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._placed: WeakSet[RemoteWorkspace] = WeakSet()
        nodes = [node for node in nodes if room([node], self._cpus, self._gpus)]
        environments, enforcements = zip(*self._survey(nodes), strict=True)
        smallest = min(environments, key=lambda one: one.memory_bytes)
        self.environment: Environment = replace(smallest, pretrained=pretrained_models(sandbox.mounts))
        self.enforcement = Enforcement(
            mode=sandbox.mode,
            network=any(one.network for one in enforcements),
            gaps=tuple(dict.fromkeys(gap for one in enforcements for gap in one.gaps)),
        )

    def _survey(self, nodes: list[Node]) -> list[tuple[Environment, Enforcement]]:
        task: Any = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(survey)
        pins = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
        asked = [task.options(scheduling_strategy=pin).remote(__version__, self._sandbox) for pin in pins]
        found = []
        for node, pending in zip(nodes, asked, strict=True):
            try:
                whole, enforced = ray.get(pending, timeout=_SURVEY_S)
            except (NodeDiedError, TaskUnschedulableError):
                continue  # Ray lists a node for some seconds after its death.
            except RayError as error:
                name = f"{node['NodeManagerHostname']}/{node['NodeID'][:8]}"
                raise EventflowError(f"Ray node {name} cannot take a worker. {_why(error)}") from None
            memory_bytes = whole.memory_bytes * self._cpus // _amount(node, "CPU")
            found.append((replace(whole, memory_bytes=memory_bytes, gpus=whole.gpus[: self._gpus]), enforced))
        if not found:
            raise EventflowError("No Ray node that could take a worker is alive. Check `ray status`.")
        return found

    async def place(
        self,
        store: BlobStore,
        tree: str,
        ignore: Sequence[str],
        data: Callable[[], dict[str, str]],
        scratch: Path,
    ) -> tuple[RemoteWorkspace, Pool]:
        """Wait for a slot, and build the workspace there. `data` lists the task's files by name and path."""
        env = {name: os.environ[name] for name in self._sandbox.pass_env if name in os.environ}
        actors: Any = ray.remote(num_cpus=self._cpus, num_gpus=self._gpus)(Slot)
        for _ in range(_PLACEMENT_ATTEMPTS):
            workspace = RemoteWorkspace(actors.remote(), store, scratch)
            try:
                await workspace.call("survey", __version__, self._sandbox)  # The node may have joined since.
                slot: Pool = await workspace.call("open", self._name, self._cpus, self._sandbox, ignore, env)
                if self._sandbox.data:
                    async with self._data_locks[slot.node]:
                        await workspace.send_data(data)
                await workspace.restore(tree)
                await _check_gpus(workspace, slot)
            except BaseException as error:
                workspace.abandon()
                if not isinstance(error, WorkspaceLostError):
                    raise
                cause = str(error)
            else:
                self._placed.add(workspace)
                return workspace, slot
        raise EventflowError(
            f"A worker's node was lost {_PLACEMENT_ATTEMPTS} times as it was set up: {cause}"
        )

    async def drop(self, hashes: Sequence[str]) -> None:
        """Delete from the nodes the blobs that the run has dropped."""
        for workspace in list(self._placed):
            with suppress(WorkspaceLostError):
                await workspace.call("drop", hashes)


async def _check_gpus(workspace: RemoteWorkspace, slot: Pool) -> None:
    for number, uuid in enumerate(slot.gpus, 1):
        launch = trial_launch(uuid, id=-number)  # The run's own commands have positive ids.
        if failure := trial_failure(uuid, await workspace.call("run", launch)):
            raise EventflowError(
                f"CUDA does not start in the sandbox on Ray node {slot.node} ({failure}). "
                "Run `eventflow doctor` there, or give --gpus none."
            )


def _why(error: RayError) -> str:
    if isinstance(cause := getattr(error, "cause", None), EventflowError):
        return str(cause)
    if isinstance(error, GetTimeoutError):
        return f"It did not answer in {_SURVEY_S} s. Check it with `ray status`."
    return f"{last_line(error)}. Install eventflow {__version__} in the Python that runs Ray on every node."
