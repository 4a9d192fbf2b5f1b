"""Whole runs of the real core against a seeded fake world, with its promises checked after every event.

`simulate(seed)` is deterministic, so a failing seed replays exactly.
"""

import random

import msgspec
from msgspec.structs import replace

from eventflow.core import actions as do
from eventflow.core import budget
from eventflow.core import events as ev
from eventflow.core.decide import decide
from eventflow.core.effects import Effect, effects
from eventflow.core.evolve import evolve, fold
from eventflow.core.state import RunState
from eventflow.core.values import Change, Evidence, Pool, Process, Spend, Usage
from eventflow.store.upgrades import upgrade
from tests.given import run_started
from tests.promises import Promises

MAX_EVENTS = 20_000
HOUR_MS = 3_600_000


class Crash(Exception):
    pass


def _first_event(rng):
    table = rng.random() < 0.4
    task = {
        "direction": rng.choice(["minimize", "maximize"]),
        "table": table,
        "has_test_rows": table and rng.random() < 0.7,
        "saves_model": table and rng.random() < 0.7,
        "baseline": rng.choice([None, "make"]) if not table else None,
        "rebuild": rng.choice([None, None, "make"]) if not table else None,
    }
    options = {
        "workers": rng.choice([1, 1, 2, 3, 4]),
        "team": rng.choice(["solo", "lab"]),
        "baseline": rng.random() < 0.7,
        "context": rng.choice([None, 4_000, 16_000]),
        "max_stages": rng.choice([None, None, 3]),
        "stop_at_score": rng.choice([None, None, None, 0.5]),
        "patience": rng.choice([2, 10]),
        "disk_bytes": rng.choice([None, None, 60_000]),
        "ray": rng.choice([None, None, None, "cluster"]),
    }
    options |= rng.choice(
        [
            {"time_ms": 60_000},
            {"max_calls": rng.choice([40, 40, 100])},
            {"max_cost": 3.0, "time_ms": 300_000},
            {"max_total_tokens": 90_000},
        ]
    )
    if task["rebuild"]:
        options["repeats"] = rng.choice([None, 2, 5, 5])
        if rng.random() < 0.5:  # A repository.
            task |= {"measures_code": True, "baseline": None, "basis": rng.choice(["timed", "self-reported"])}
    if (table or task["baseline"]) and rng.random() < 0.2:
        options |= {"model": "baseline", "team": "solo"}
    first = run_started(task=task, cpus=rng.choice([1, 2, 8]), gpus=rng.choice([0, 0, 2]), **options)
    team = first.setup.team
    policy = replace(team.policy, rewinds=rng.random() < 0.9, plateau=rng.choice([1, 5]))
    return replace(first, setup=replace(first.setup, team=replace(team, policy=policy)))


class Simulation:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.events = [_first_event(self.rng)]
        self.state = evolve(None, self.events[0])
        self.promises = Promises(self.events[0])
        self.due = {}  # When each running effect next reports.
        self.clock_ms = 0
        self.crash_chance = self.rng.choice([0, 0.002, 0.02])
        self.fault_chance = self.rng.choice([0, 0.05, 0.3])
        self.resumes_left = self.rng.choice([0, 3, 20])
        self.noise = self.rng.choice([0, 0.1, 0.3])
        self.brisk = self.rng.random() < 0.4  # Its model makes many short branches, and so gets far.
        self.true_scores = {}

    def run(self):
        while True:
            try:
                self.settle()
                while self.due or not self.state.halted:
                    self.advance()
                if not self.go_on():
                    return self
            except Crash:
                self.recover()

    def commit(self, event):
        assert len(self.events) < MAX_EVENTS, "the run never ends"
        event = ev.decode(ev.encode(event))
        self.promises.see(event)
        evolve(self.state, event)
        self.events.append(event)
        self.promises.agrees_with(self.state)
        if self.resumes_left and self.rng.random() < self.crash_chance:
            raise Crash

    def record(self, event):
        self.commit(replace(event, clock_ms=self.clock_ms))
        self.settle()

    def settle(self):
        while event := decide(self.state):
            self.commit(event)
        self.promises.settled()
        wanted = effects(self.state)
        self.due = {effect: self.due.get(effect) or self.start(effect) for effect in wanted}

    def start(self, effect):
        self.promises.started(effect)
        if effect.kind == "command":
            return self.clock_ms + self.rng.choice([20, 500, 4_000, 30_000])
        return self.clock_ms + self.rng.choice([1, 10, 300, 2_000] + [20_000] * (self.rng.random() < 0.03))

    def recover(self):
        self.due, self.resumes_left = {}, self.resumes_left - 1
        self.clock_ms = self.state.clock_ms
        chance, self.crash_chance = self.crash_chance, 0
        if not self.state.halted:
            self.clock_ms += budget.HEARTBEAT_MS
            self.record(ev.CrashNoticed())
            assert self.state.status == "paused"
        self.crash_chance = chance

    def go_on(self):
        """What a user might do with a halted run."""
        state, rng = self.state, self.rng
        if state.status == "paused" and state.pause.reason == "crash":
            self.resumes_left += 1
        if self.resumes_left <= 0 or (state.status == "ended" and rng.random() < 0.7):
            return False
        self.resumes_left -= 1
        if (rng.random() < 0.2 and self.rewind()) or (rng.random() < 0.1 and self.withdraw()):
            return True
        options, team = state.options, state.setup.team
        if rng.random() < 0.4:
            time_ms, calls = options.time_ms, options.max_calls
            options = replace(
                options,
                workers=rng.randint(1, 3),
                time_ms=time_ms and time_ms + 30_000,
                max_calls=calls and calls + 5,
            )
            if rng.random() < 0.4:
                options = replace(options, model="m", team=rng.choice(["solo", "lab"]))
                team = run_started(team=options.team).setup.team
        self.record(
            upgrade(ev.RunResumed(setup=replace(state.setup, options=options, team=team, researchers=())))
        )
        return True

    def rewind(self):
        worker = self.rng.choice(list(self.state.workers.values()))
        if not worker.branch or worker.index >= self.state.options.workers:
            return False
        anchor = self.rng.choice([self.state.start, *(stage.anchor for stage in self.state.stages)])
        self.record(ev.RewindRequested(worker=worker.name, ref="any", anchor=anchor))
        return True

    def withdraw(self):
        if not self.state.stages:
            return False
        self.record(ev.WithdrawalRequested(stage=self.rng.choice(self.state.stages).number, reason="a leak"))
        return True

    def advance(self):
        state, rng = self.state, self.rng
        effect = min(self.due, key=self.due.get, default=None)
        waiting = any(worker.outage for worker in state.workers.values())
        assert effect or waiting, "nothing is running, and nothing is waited for"
        timer_ms = budget.next_deadline_ms(state)
        if not state.halted and (effect is None or timer_ms <= self.due[effect]):
            self.clock_ms = timer_ms
            retrying = any(
                one.outage and one.outage.retry_at_ms >= timer_ms for one in state.workers.values()
            )
            if not retrying and not state.options.time_ms and self.due[effect] > timer_ms + HOUR_MS:
                self.clock_ms += 600_000  # Nothing but endless jobs: hours pass in a few heartbeats.
            return self.record(ev.Heartbeat())
        if not state.halted:
            self.clock_ms = max(self.clock_ms, self.due[effect])
        if rng.random() < 0.004 and self.withdraw():
            return None
        if state.status == "researching" and rng.random() < 0.01:
            if rng.random() < 0.5 and self.rewind():
                return None
            requests = [ev.Steered(text="hint")] * 4 + [
                ev.StopRequested(),
                ev.PauseRequested(reason="signal"),
            ]
            return self.record(rng.choice(requests))
        self.due[effect] = self.clock_ms + rng.choice([1, 300, 2_000])
        worker = state.workers.get(effect.worker)
        on_node = worker and worker.workspace.slot and effect.kind not in ("turn", "evaluate", "measure")
        if on_node and rng.random() < self.fault_chance / 5:
            return self.record(ev.WorkerLost(worker=worker.name))
        return self.record(replace(getattr(self, effect.kind)(worker, effect.seq), worker=effect.worker))

    def faulty(self):
        return self.rng.random() < self.fault_chance

    def name(self):
        return f"{self.rng.getrandbits(40):x}"

    def place(self, worker, seq):
        return ev.SlotReserved(slot=Pool(node=self.rng.choice("ab"), cpus=(worker.index,)))

    def restore(self, worker, seq):
        return ev.WorkspaceRestored(tree=self.state.branch(worker).opened.anchor.tree, artifact=None)

    def tool(self, worker, seq):
        action = worker.thread.call.call.action
        written = action.path if isinstance(action, do.WriteFile) else None
        return ev.ToolFinished(ok=True, output="x" * self.rng.choice([10, 3_000]), written=written)

    def command(self, worker, seq):
        command = self.state.commands[seq]
        if command.process is None:
            if command.request.background and self.rng.random() < 0.2:
                self.due[Effect("command", seq, worker.name)] = self.clock_ms + command.request.timeout_ms
            return ev.CommandStarted(command_seq=seq, process=Process(host="here", pid=seq, started=0))
        outcome = self.rng.choice(["timed_out", "out_of_memory", "stalled"]) if self.faulty() else "exited"
        code = int(self.faulty()) if outcome == "exited" else None
        output = "y" * self.rng.choice([0, 40, 9_000])
        return ev.CommandFinished(
            command_seq=seq, outcome=outcome, exit_code=code, output=output, usage=Usage(elapsed_ms=900)
        )

    def stop(self, worker, seq):
        return ev.CommandFinished(command_seq=seq, outcome="interrupted")

    def capture(self, worker, seq):
        path = self.rng.choice(["train.py", "notebook/plan.md", "notebook/analysis.md"])
        return ev.SnapshotTaken(
            cause=worker.request.cause,
            tree=self.name(),
            artifact=self.rng.choice([worker.workspace.artifact, self.name()]),
            settled=worker.request.only is None,
            changes=(Change(path=path, change="modified"),),
            size_bytes=1_000,
            stored_bytes=self.state.disk.stored_bytes + 2_000,
        )

    def undo(self, worker, seq):
        settled = not self.state.commands_of(worker)
        cause = "revert" if isinstance(worker.request, ev.CodeReverted) else "undo"
        return ev.SnapshotTaken(
            cause=cause, tree=self.name(), artifact=worker.workspace.artifact, settled=settled
        )

    def gc(self, worker, seq):
        return ev.GcFinished(stored_bytes=self.state.disk.stored_bytes // (1 if self.faulty() else 2))

    def evaluate(self, worker, seq):
        request, score = (
            worker.request,
            round(self.rng.uniform(0.4, 0.6) if self.faulty() else self.rng.random(), 2),
        )
        score = self.possible(score)
        self.true_scores[request.tree] = score
        evidence = (
            Evidence(valid=False) if self.faulty() else Evidence(valid=True, score=score, std_error=0.05)
        )
        return ev.Evaluated(
            tree=request.tree,
            summary=request.summary,
            command=request.command,
            artifact=worker.workspace.artifact,
            artifact_kind="link" if self.faulty() and not evidence.valid else "file",
            task_change="evaluate.py has changed" if self.faulty() and self.faulty() else None,
            evidence=evidence,
            changed=("train.py",) if self.state.task.measures_code else (),
        )

    def possible(self, score):
        return max(score, 0.01) if self.state.task.basis == "timed" else score

    def measure(self, worker, seq):
        request = worker.request if worker else self.state.final.request
        score = (
            None
            if self.faulty() and self.faulty()
            else self.possible(self.true_scores[request.tree] + self.rng.gauss(0, self.noise))
        )
        usage = Usage(elapsed_ms=300)
        return ev.Measured(
            purpose=request.purpose, stage=request.stage, seed=request.seed, score=score, usage=usage
        )

    def blend(self, worker, seq):
        if self.faulty():
            return ev.Blended(problem="broken")
        chosen = self.state.final.request.candidates[:3]
        members = tuple(ev.Member(evaluation_seq=one, weight=1 / len(chosen)) for one in chosen)
        return ev.Blended(members=members, artifact=self.name(), score=0.1)

    def rerun(self, worker, seq):
        artifact = None if self.faulty() else self.name()
        return ev.RerunFinished(evaluation_seq=self.state.final.request.evaluation_seq, artifact=artifact)

    def mix(self, worker, seq):
        return ev.Mixed(artifact=None if self.faulty() else self.name())

    def save(self, worker, seq):
        return ev.Saved(problem="broken") if self.faulty() else ev.Saved(tree=self.name())

    def turn(self, worker, seq):
        turn, thread, rng = worker.turn.request, worker.thread, self.rng
        if turn.model is None:
            return (
                ev.PromptCompacted(compaction=turn.compaction, by="rule", text="notes")
                if turn.compaction
                else self.propose(turn)
            )
        call = {"role": turn.role, "model": turn.model}
        if worker.phase == "prompting":
            parts = [*thread.summaries, *thread.exchanges] if turn.purpose == "act" else []
            chars = 5_000 + sum(part.chars for part in parts)
            if chars > turn.limit_chars:
                return ev.ModelFailed(**call, kind="overflow", unsent_chars=chars)
            spend = Spend(input_tokens=chars // 4, cost=0.05, estimated=True)
            return ev.PromptSent(messages=(), tools="", chars=chars, fixed_chars=5_000, estimate=spend)
        if self.faulty():
            kind = rng.choice(
                ["transient"] * 9
                + ["adjusted", "overflow", "overflow", "filtered", "empty", "quota", "refused"]
            )
            guessed = kind == "overflow" and rng.random() < 0.5
            waits = guessed or kind in ("transient", "empty", "quota", "refused")
            return ev.ModelFailed(
                **call,
                kind=kind,
                wait_ms=rng.choice([500, 4_000]) if waits else 0,
                asked_to_wait=rng.random() < 0.2,
                answered=rng.random() < 0.5,
                guessed=guessed,
            )
        actions = (
            []
            if self.faulty() or turn.compaction
            else [self.act(worker) for _ in range(rng.choice([1, 1, 3]))]
        )
        return ev.ModelReplied(
            **call,
            purpose=turn.purpose,
            message="",
            chars=200,
            text=rng.choice(["", "summary " * 50]),
            calls=self.calls(actions),
            spend=Spend(input_tokens=worker.request.chars // 4, output_tokens=50, cost=0.1),
        )

    def calls(self, actions):
        return tuple(do.ToolCall(id=self.name(), action=action) for action in actions)

    def propose(self, turn):
        if turn.purpose == "anchor":
            choice = do.ChooseAnchor(anchor="best", action="continue", bottleneck="", plan="")
            return ev.StepProposed(calls=self.calls([choice]))
        if len(self.state.trials) >= (1 if turn.role == "floor" else 5):
            return ev.StepProposed()
        if turn.role == "baseline" and self.rng.random() < 0.3:
            return ev.StepProposed(calls=self.calls([do.Finish(reason="next")]))
        actions = [do.Bash(command="make"), do.Submit(summary="idea", command="make")]
        return ev.StepProposed(calls=self.calls(actions), idea=self.name())

    def choice(self):
        rng = self.rng
        return {
            "anchor": rng.choice(
                ["current", "start", "best", "stage:1", "stage:99", "event:5", "nonsense"] + ["best"] * 4
            ),
            "action": rng.choice(["continue", "redirect", "redirect", "combine", "combine", "stop", "stop"]),
            "combine_with": rng.choice([None, "best", 99, *range(1, len(self.state.stages) + 1)]),
            "plan": "",
        }

    def act(self, worker):
        rng, state = self.rng, self.state
        if worker.turn.request.purpose == "anchor":
            return do.ChooseAnchor(**self.choice(), bottleneck="")
        finish = do.Finish(reason="spent", **rng.choice([{}, self.choice()]))
        jobs = [command.seq for command in state.commands_of(worker)] + list(worker.finished_jobs) + [1]
        options = [
            do.Bash(command="train", cpus=rng.choice([None, 1, 2, 99]), gpus=rng.choice([None, None, 1])),
            do.Bash(command="train"),
            do.Bash(command="train", background=rng.random() < 0.7, cpus=rng.choice([None, 1])),
            do.Job(id=rng.choice(jobs), action=rng.choice(["wait", "tail", "stop"])),
            do.WriteFile(path="train.py", content=""),
            do.ReadFile(path="train.py"),
            do.Submit(summary="try", command="make"),
            do.Submit(summary="try", command=rng.choice([None, "make"])),
            finish if rng.random() < 0.3 else do.Delegate(role="coder", assignment="go"),
            do.Delegate(role=rng.choice(["analyst", "coder", "nobody"]), assignment="go"),
            do.Report(summary="done"),
            do.Note(topic=rng.choice(["rate", "Rate", "branch 1"]), finding=rng.choice(["", self.name()])),
        ]
        offered = state.setup.team.roles[worker.turn.request.role].tools
        if state.commands_of(worker):
            options += [do.Job(id=jobs[0], action="wait")] * 3
        if self.brisk and "submit" in offered:
            edited = worker.workspace.artifact not in (None, worker.workspace.submitted)
            options = [do.Submit(summary="try", command="make") if edited else do.Bash(command="train")]
            if state.branch(worker).attempts:
                options += [do.Finish(reason="spent", **self.choice()), do.Report(summary="done")]
        action = rng.choice([option for option in options if option.tool in offered])
        return do.Invalid(name="what", problem="unknown") if self.faulty() else action


def simulate(seed):
    """Run one seed to its end, and return its events."""
    simulation = Simulation(seed).run()
    state = simulation.state
    assert fold(simulation.events) == state, "the state is not the fold of the log"
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=RunState) == state, (
        "the cache loses something"
    )
    return simulation.events
