"""Runs on a real Ray cluster. Only test_ray.py starts this file, in a network namespace of its own.

They share one cluster, a head with no cores and two nodes with one each, and the last ones take it apart.
"""

import asyncio
import csv
import os
import signal
import socket
import sys
import threading

import psutil
import pytest
from blake3 import blake3

from eventflow.compute.interface import Launch, Sandbox, ToolError, WorkspaceLostError
from eventflow.compute.sandbox import choose_mode
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database
from tests.endpoint import Scripted, call, calls, text_of
from tests.harness import (
    answer,
    choose,
    cli,
    column,
    events_of,
    playing,
    query,
    research,
    spawn,
    toy_task,
    wait_until,
    with_model,
)

assert [name for _, name in socket.if_nameindex()] == ["lo"], (
    "Ray may start only where there is just loopback"
)
assert "ray" not in sys.modules and os.environ["RAY_USAGE_STATS_ENABLED"] == "0"

NODE = {"node_ip_address": "127.0.0.1", "include_dashboard": False}


@pytest.fixture(scope="module")
def disks(tmp_path_factory):
    """The temporary folder of the nodes."""
    return tmp_path_factory.mktemp("disks")


@pytest.fixture(scope="module")
def cluster(disks):
    import ray
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(disks))
        patch.setenv("OF_THE_NODE", "the node's own")
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, **NODE})
        for _ in range(2):
            cluster.add_node(num_cpus=1, **NODE)
    yield cluster
    ray.shutdown()  # Ray ends a driver whose own node goes first.
    cluster.shutdown()


def running(word):
    return [one for one in psutil.process_iter(["cmdline"]) if word in " ".join(one.info["cmdline"] or [])]


def assert_cleared(disks):
    wait_until(lambda: not (list(disks.glob("eventflow-*")) or running("sleep 600") or running("ray::Slot")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ray", "127.0.0.1:9"], "Cannot join the Ray cluster at 127.0.0.1:9"),
        (["--ray", "local"], "is no address"),
        (["--cpus", 2], "room for 0 workers of 2 cores"),
        (["--gpus", "0"], "1 GPUs each"),
        (["--workers", 3], "room for 2 workers"),
    ],
)
def test_a_cluster_that_cannot_serve_is_refused_before_the_run_begins(cluster, toy, out, options, message):
    with Scripted([answer(1)]) as server:
        words = ["run", toy, "--out", out, *with_model(server), "--ray", cluster.address, *options]
        assert message in cli(*words, code=2).stderr
    assert server.requests == [] and not out.exists()


def test_a_remote_workspace_keeps_the_promises_of_a_local_one(cluster, disks, tmp_path, monkeypatch):
    from eventflow.cluster.placement import RayCluster

    store = BlobStore(Database.create(tmp_path / "blobs.db"), tmp_path / "packs")
    empty = trees.empty_tree(store)
    sandbox = Sandbox(mode=choose_mode("auto"), python=sys.executable)
    ours = RayCluster(Options(ray=cluster.address, workers=2), sandbox)

    async def scenario():
        (one, slot), (other, other_slot) = await asyncio.gather(
            *(ours.place(store, empty, [], dict, tmp_path) for _ in range(2))
        )
        assert slot.node != other_slot.node
        assert slot.cpus != other_slot.cpus or len(os.sched_getaffinity(0)) == 1

        def run(id, command, started=lambda _: None):
            return one.run(Launch(id=id, command=command, timeout_ms=60_000, cpus=slot.cpus), started)

        await run(1, "mkdir -p a/b; head -c 20M /dev/urandom > a/b/big; echo x > a/small; : > empty")
        tree = (await one.snapshot(empty)).tree
        assert trees.missing_under(store, tree) == []
        big = trees.lookup(store, tree, "a/b/big").hash

        await other.copy_in(tree, "a/small", "borrowed")
        assert await other.call("missing", [big]) == [big]
        with pytest.raises(ToolError, match=r"^That stage has no file"):
            await other.copy_in(tree, "a/absent", "borrowed")
        await other.restore(tree)
        assert (await other.snapshot(tree)).tree == tree
        await ours.drop([big])
        assert await other.call("missing", [big]) == [big]

        await one.stop(2)
        assert (await run(2, "sleep 600")).outcome == "interrupted"
        begun = asyncio.Event()
        cancelled = asyncio.create_task(run(3, "sleep 600", lambda _: begun.set()))
        await begun.wait()
        cancelled.cancel()
        await asyncio.wait([cancelled])
        await asyncio.to_thread(wait_until, lambda: not running("sleep 600"))

        async def lying(method, *args, honest=one.call):
            return await honest(method, *((args[0], [big]) if method == "offer" else args))

        await one.write_file("new", "text")
        with monkeypatch.context() as patch, pytest.raises(EventflowError, match="do not match their hashes"):
            patch.setattr(one, "call", lying)
            await one.snapshot(tree)
        await asyncio.gather(one.close(), other.close())
        await asyncio.to_thread(assert_cleared, disks)
        with pytest.raises(WorkspaceLostError):
            await one.exists()
        assert await one.mtimes_ns(["new"]) == {}

    asyncio.run(scenario())


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 3)])
def test_nothing_on_the_nodes_outlives_the_controller(cluster, disks, toy, out, number, code):
    with Scripted(playing([answer(5), call("bash", command="echo epoch $((3 + 4)); sleep 600")])) as server:
        process = spawn("run", toy, "--out", out, *with_model(server), "--ray", cluster.address)
        wait_until(lambda: any("epoch 7" in path.read_text() for path in out.glob("cache/**/output/*.txt")))
        assert "epoch 7" in cli("status", out).stdout
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1] and process.returncode == code
        assert_cleared(disks)
        # The run comes home, as it must when its cluster is gone for good.
        cli("resume", out, "--ray", "", "--max-calls", 3)
    assert (out / "workers/w0/answer.txt").read_text() == "5"


def test_a_suite_fills_the_cluster(cluster, tmp_path, out):
    task = toy_task(tmp_path / "toy", settings='baseline = "echo 3 > answer.txt"')
    done = cli("suite", task, "--seeds", 2, "--out", out, "--ray", cluster.address)
    assert "2 runs, 2 at a time" in done.stderr
    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [row["score"] for row in rows] == ["3.0", "3.0"]
    assert all(events_of(row["run"], ev.SlotReserved) for row in rows)


def test_a_lost_node_costs_one_command_and_a_rewind_moves_only_what_is_missing(
    cluster, disks, toy, out, monkeypatch
):
    from eventflow.cluster import remote

    sent = []

    def watched(streams, parcels=remote.parcels):
        sent.append([])
        for parcel in parcels(streams):
            sent[-1] += parcel
            yield parcel

    def kill_the_node():
        wait_until(lambda: running("sleep 600"))
        name = events_of(out, ev.SlotReserved)[0].slot.node.rpartition("/")[2]
        (node,) = (node for node in cluster.worker_nodes if node.node_id.startswith(name))
        cluster.remove_node(node, allow_graceful=False)

    monkeypatch.setattr(remote, "parcels", watched)
    monkeypatch.setenv("OPENAI_API_KEY", "the-key-of-the-service")
    monkeypatch.setenv("WANTED", "passed on")
    (toy / "data/leak.txt").symlink_to(toy / "private/answers.txt")
    steps = [
        call("bash", command="head -c 1M /dev/urandom > kept; echo first > model"),
        answer(5),
        call("bash", command="echo second > model"),
        answer(4),
        call("bash", command="echo unsaved > model; sleep 600"),
        calls(call("bash", command="cat model data/*; env"), call("finish", reason="try the first again")),
        call("bash", command="cat model"),
        answer(3),
    ]
    killer = threading.Thread(target=kill_the_node, daemon=True)
    killer.start()
    with Scripted(playing(steps, [choose("stage:1", "continue")])) as server:
        passed = ["--pass-env", "WANTED", "--pass-env", "OF_THE_NODE"]
        status = research(toy, out, server, "--ray", cluster.address, "--max-stages", 3, *passed)
    killer.join()

    assert (status["state"], status["best"]["score"]) == ("ended", 3)
    assert query(out, "SELECT score, parent FROM stages") == [(5, None), (4, 1), (3, 1)]
    first, second = (event.slot.node for event in events_of(out, ev.SlotReserved))
    assert first != second and len(events_of(out, ev.WorkerLost)) == 1
    assert column(out, "SELECT outcome FROM commands") == [*["exited"] * 2, "interrupted", *["exited"] * 2]
    assert column(out, "SELECT node FROM leases WHERE released_seq") == [first] * 3 + [second] * 2
    assert "Your machine was lost" in text_of(server.requests[5])
    *_, rebuilt, rewound = column(out, "SELECT output FROM commands")
    assert rebuilt.startswith("second\npublic rows\n") and rewound.strip() == "first"
    assert "WANTED=passed on" in rebuilt and "OF_THE_NODE" not in rebuilt and "OPENAI" not in rebuilt

    names = [{name for name, _ in transfer} for transfer in sent]
    assert names.count({"rows.txt"}) == 2
    assert not any(b"private answer" in piece for transfer in sent for _, piece in transfer)
    stage_tree = column(out, "SELECT tree FROM stages")[0]
    assert names[-1] == {stage_tree, blake3(b"first\n").hexdigest(), blake3(b"5").hexdigest()}
    cli("verify", out)
    cli("replay", out, "--check")
    assert_cleared(disks)


def test_a_node_that_cannot_run_the_commands_is_named(cluster, toy, out, tmp_path, monkeypatch):
    """A package that shadows eventflow on the new node stands in for each kind of faulty installation."""
    import eventflow

    shadow = tmp_path / "shadow/eventflow/__init__.py"
    shadow.parent.mkdir(parents=True)
    real = f"__path__ = {eventflow.__path__!r}\n"
    faults = {
        "raise ModuleNotFoundError('No module named eventflow')": "Install eventflow",
        f"{real}__version__ = '0.0'": "It has eventflow 0.0, not",
    }
    if choose_mode("auto") == "bwrap":
        pathless = "import os\nos.environ['PATH'] = '/'"
        faults[f"{real}__version__ = {eventflow.__version__!r}\n{pathless}"] = "bwrap is not"
    shadow.write_text(next(iter(faults)))
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(shadow.parents[1]))
        node = cluster.add_node(num_cpus=1, **NODE)
    with Scripted([answer(1)]) as server:
        for code, message in faults.items():
            shadow.write_text(code)
            words = ["run", toy, "--out", out, *with_model(server), "--ray", cluster.address]
            refusal = cli(*words, code=2).stderr
            assert message in refusal and node.node_id[:8] in refusal
    assert server.requests == [] and not out.exists()
