"""First events, and runs driven by hand, for tests of the pure core."""

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.actions import Finish, Submit, ToolCall
from eventflow.core.decide import POLICY_VERSION, decide
from eventflow.core.evolve import evolve
from eventflow.core.options import Options
from eventflow.core.values import Enforcement, Environment, Evidence, Pool, Process, Spend, TaskInfo, Usage
from eventflow.researchers.model.team import load_team
from eventflow.store.upgrades import upgrade

TEAMS = {name: load_team(name) for name in ("solo", "lab")}


def setup(*, task=(), cpus=2, gpus=0, **options):
    chosen = Options(**{"model": "m", **options})
    facts = {"metric": "size", "direction": "minimize", "artifact": "answer.txt", **dict(task)}
    return ev.Setup(
        version="0",
        policy_version=POLICY_VERSION,
        options=chosen,
        team=TEAMS[chosen.team],
        task=TaskInfo(name="toy", source="toy", description="", **facts),
        fingerprint="",
        fingerprints={},
        environment=Environment(platform="", python="", packages={}, cpu="", memory_bytes=1),
        pool=Pool(node="here", cpus=tuple(range(cpus)), gpus=tuple(f"GPU-{n}" for n in range(gpus))),
        sandbox=Enforcement(mode="none", network=False),
    )


def run_started(**choices):
    """With the traits and capabilities that the built-in researchers and kinds of task have."""
    return upgrade(ev.RunStarted(format=1, setup=setup(**choices), tree="start"))


class Given:
    """A state whose workers are ready for a reply, and the decisions that each input led to."""

    def __init__(self, **choices):
        self.state = evolve(None, run_started(**choices))
        self.then(ev.Heartbeat())

    def then(self, event):
        evolve(self.state, replace(event, clock_ms=event.clock_ms or self.state.clock_ms))
        decisions = []
        while decision := decide(self.state):
            evolve(self.state, decision)
            decisions.append(decision)
        for worker in self.state.workers.values():
            if worker.phase == "restoring":
                tree = self.state.branch(worker).opened.anchor.tree
                decisions += self.then(ev.WorkspaceRestored(worker=worker.name, tree=tree, artifact=None))
        return decisions

    def send(self, worker="w0", chars=400):
        """Send the prompt of the open turn, and return the request for that turn."""
        self.then(
            ev.PromptSent(
                worker=worker, messages=(), tools="", chars=chars, fixed_chars=400, estimate=Spend()
            )
        )
        return self.state.workers[worker].turn.request

    def fail(self, worker="w0", chars=400, **facts):
        self.send(worker, chars)
        return self.then(ev.ModelFailed(worker=worker, role="r", model="m", **facts))

    def wait(self, ms):
        return self.then(ev.Heartbeat(clock_ms=self.state.clock_ms + ms))

    def start(self, bash, worker="w0"):
        """Start a command, and return its id."""
        seq = first(self.reply(bash, worker=worker), ev.LeaseGranted).holder_seq
        self.then(
            ev.CommandStarted(worker=worker, command_seq=seq, process=Process(host="", pid=1, started=0))
        )
        return seq

    def run(self, bash, elapsed_ms, artifact=None):
        done = {"outcome": "exited", "exit_code": 0, "usage": Usage(elapsed_ms=elapsed_ms)}
        self.then(ev.CommandFinished(worker="w0", command_seq=self.start(bash), **done))
        return self.then(ev.SnapshotTaken(worker="w0", tree=f"t{self.state.seq}", artifact=artifact))

    def reply(self, *actions, worker="w0", cost=None):
        turn = self.send(worker)
        spend = Spend(input_tokens=100, cost=cost)
        calls = tuple(ToolCall(id=f"{self.state.seq}.{n}", action=one) for n, one in enumerate(actions))
        return self.then(
            ev.ModelReplied(
                worker=worker,
                purpose=turn.purpose,
                role=turn.role,
                model="m",
                message="",
                chars=1,
                calls=calls,
                spend=spend,
            )
        )

    def score(self, score, worker="w0", **facts):
        self.reply(Submit(summary="try", command="make"), worker=worker)
        facts = {"artifact": f"a{self.state.seq}", "artifact_kind": "file", **facts}
        evidence = Evidence(valid=score is not None, score=score)
        return self.then(
            ev.Evaluated(
                worker=worker, tree=f"t{score}", summary="try", command="make", evidence=evidence, **facts
            )
        )

    def measure(self, score):
        """Answer the measurement that w0 has asked for."""
        asked = self.state.workers["w0"].request
        return self.then(
            ev.Measured(worker="w0", score=score, purpose=asked.purpose, stage=asked.stage, seed=asked.seed)
        )

    def finish(self, worker="w0"):
        """End the branch, and give no usable answer to the question that follows."""
        self.reply(Finish(reason="spent"), worker=worker)
        return first(self.reply(worker=worker), ev.BranchOpened)


def first(decisions, kind):
    return next((decision for decision in decisions if isinstance(decision, kind)), None)
