"""Runs of the real core in a world whose true scores are known, to see whether its claims are true.

A researcher has time for 200 measurements, those of the noise, the races and the claim included. Each has
noise of standard deviation 1. A third of its changes do nothing, and the rest are drawn from N(-s/2, s).
"""

import random
from typing import NamedTuple

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.actions import Submit, ToolCall, WriteFile
from eventflow.core.decide import decide
from eventflow.core.effects import effects
from eventflow.core.evolve import evolve
from eventflow.core.options import Policy
from eventflow.core.state import RunState
from eventflow.core.values import Evidence, Traits, Usage
from tests.given import run_started

MEASUREMENTS = 200
MEASUREMENT_MS = 1_000


class Outcome(NamedTuple):
    state: RunState
    true_gain: float
    candidates: int
    measurements: int


class NoisyRun:
    def __init__(self, seed, effect, *, noise=1.0, repeats=5):
        self.rng = random.Random(seed)
        self.effect = effect
        self.noise = noise
        self.truth = {"start": 0.0}
        self.candidates = 0
        self.measurements = 0
        task = {"direction": "maximize", "baseline": "train", "rebuild": "train"}
        first = run_started(task=task, time_ms=MEASUREMENTS * MEASUREMENT_MS, repeats=repeats, seed=seed)
        floor, _ = first.setup.researchers
        team = replace(first.setup.team, policy=Policy(plateau=10**6, repeats=10**6))
        setup = replace(first.setup, researchers=(floor, Traits(name="climber")), team=team)
        self.state = evolve(None, replace(first, setup=setup))

    def run(self):
        state = self.state
        while True:
            while decision := decide(state):
                evolve(state, decision)
            if state.halted:
                return Outcome(state, self.truth[state.best.tree], self.candidates, self.measurements)
            (effect,) = effects(state)
            worker = state.workers["w0"]
            event = getattr(self, effect.kind)(worker)
            spent_ms = MEASUREMENT_MS if effect.kind in ("evaluate", "measure") else 0
            evolve(state, replace(event, worker=effect.worker, clock_ms=state.clock_ms + spent_ms))

    def restore(self, worker):
        return ev.WorkspaceRestored(tree=self.state.branch(worker).opened.anchor.tree, artifact=None)

    def turn(self, worker):
        actions = [Submit(summary="try")]
        if worker.turn.request.role == "climber":
            actions.insert(0, WriteFile(path="train.py", content=""))
        elif self.state.stages:
            actions = []
        calls = tuple(ToolCall(id=f"{self.state.seq}.{n}", action=one) for n, one in enumerate(actions))
        return ev.StepProposed(calls=calls)

    def tool(self, worker):
        return ev.ToolFinished(ok=True, output="", written="train.py")

    def capture(self, worker):
        """Each change is made to the best stage."""
        tree = f"tree-{self.state.seq}"
        change = 0.0 if self.rng.random() < 1 / 3 else self.rng.gauss(-self.effect / 2, self.effect)
        self.truth[tree] = self.truth[self.state.best.tree] + change
        return ev.SnapshotTaken(tree=tree, artifact=None)

    def score(self, tree):
        """The seed tells nothing here, which is the worst case for comparing in pairs."""
        self.measurements += 1
        return self.rng.gauss(self.truth[tree], self.noise)

    def evaluate(self, worker):
        self.candidates += 1
        tree = worker.request.tree
        return ev.Evaluated(
            tree=tree,
            summary="try",
            artifact=f"artifact-{self.state.seq}",
            artifact_kind="file",
            evidence=Evidence(valid=True, score=self.score(tree)),
            usage=Usage(elapsed_ms=MEASUREMENT_MS),
        )

    def measure(self, worker):
        request = self.state.final.request or worker.request
        return ev.Measured(
            purpose=request.purpose, stage=request.stage, seed=request.seed, score=self.score(request.tree)
        )


def claims_better(outcome):
    return outcome.state.claim is not None and outcome.state.claim.verdict == "better"


def interval_holds(outcome):
    """None if the run made no claim, as no change was accepted."""
    claim = outcome.state.claim
    if claim is None:
        return None
    return claim.low is not None and claim.low <= outcome.true_gain <= claim.high
