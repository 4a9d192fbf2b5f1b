"""A quick share of the simulated runs; bench/simulate.py makes ten thousand."""

import json

import pytest

from eventflow.core import decide, final_answer, leases
from eventflow.core import events as ev
from eventflow.core.evolve import evolve
from eventflow.core.machine import NEXT_PHASE, WAKERS, worker_machine
from eventflow.core.state import RunState
from tests.core.digest import FILE, SEEDS, digest
from tests.simulation import simulate

ONCE_FAILING = [54, 228, 242, 344, 356, 620, 3626, 5796, 6143, 8780, 8892]


@pytest.mark.parametrize("seeds", [SEEDS[:150], SEEDS[150:]], ids=["first", "second"])
def test_simulated_runs_keep_every_promise_and_decide_as_they_did(seeds):
    frozen = json.loads(FILE.read_text())
    assert frozen["policy_version"] == decide.POLICY_VERSION, "run: python -m tests.core.digest"
    for seed in seeds:
        print("seed", seed)
        assert digest(simulate(seed)) == frozen["seeds"][seed], "a decision has changed: raise POLICY_VERSION"


@pytest.mark.parametrize("seed", ONCE_FAILING)
def test_a_seed_that_once_failed_keeps_every_promise(seed):
    assert simulate(seed)[-1].type != "run_started"


def test_a_seed_replays_exactly():
    assert simulate(7) == simulate(7) != simulate(8)


def test_the_simulation_meets_every_type_of_event_that_a_live_run_can_hold():
    seen = {type(event) for seed in range(200) for event in simulate(seed)}
    assert set(ev.EVENT_TYPES) - seen == {ev.RunForked, ev.BlobsDropped}


def test_the_simulation_catches_a_core_granted_twice(monkeypatch):
    def careless(state):
        for seq, claim in state.lease_requests.items():
            if claim.lease is None and state.status != "pausing":
                return ev.LeaseGranted(worker=claim.worker, holder_seq=seq, node="here", cpus=(0,), gpus=())
        return leases.schedule(state)

    monkeypatch.setattr(decide, "schedule", careless)
    with pytest.raises(AssertionError, match="twice over"):
        for seed in range(50):
            simulate(seed)


@pytest.mark.parametrize(
    ("module", "name", "broken", "promise"),
    [
        (leases, "fits_at_once", lambda *_: True, "waits for its own job"),
        (leases, "LONGEST_WAIT_MS", 10**14, "waits for ever"),
        (final_answer, "next_final_step", lambda _: None, "no blend, though there was time"),
    ],
)
def test_the_simulation_catches_a_lack_of_progress(monkeypatch, module, name, broken, promise):
    monkeypatch.setattr(module, name, broken)
    with pytest.raises(AssertionError, match=promise):
        for seed in range(300):
            simulate(seed)


def test_the_simulation_catches_a_gate_that_prefers_the_worse_score(monkeypatch):
    monkeypatch.setattr(RunState, "beats", lambda *_: True)
    with pytest.raises(AssertionError):
        for seed in range(50):
            simulate(seed)


def test_the_table_of_moves_agrees_with_the_machine_itself():
    for seed in range(20):
        state, machines = None, {}
        for event in simulate(seed):
            state = evolve(state, event)
            for name, worker in state.workers.items():
                machine = machines.get(name) or machines.setdefault(name, worker_machine())
                if event.type in NEXT_PHASE and event.worker in (name, None):
                    wakes = event.type in WAKERS and state.status != "closing" and machine.state == "stopped"
                    if (wakes and worker.phase != "stopped") or (event.worker and event.type not in WAKERS):
                        machine.trigger(event.type)
                assert machine.state == worker.phase
