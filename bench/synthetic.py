"""Long logs with a real run's mix of events. The core decides, and inputs are patterned on a short run's."""

import msgspec
from msgspec.structs import replace

from bench.measuring import Researcher, echo, research
from eventflow.core import events as ev
from eventflow.core.actions import Bash, Submit, ToolCall
from eventflow.core.decide import decide
from eventflow.core.effects import effects
from eventflow.core.evolve import evolve
from eventflow.store.history import History
from eventflow.store.log import chain_hash
from tests.harness import answer, toy_task

STEPS_PER_STAGE = 100


class World:
    """Answers every effect at once."""

    def __init__(self, history, state):
        self.state, self.steps, self.put = state, 0, history.blobs.put
        self.like = {type(event): event for event in history.events(0, 100)}

    def result(self, effect):
        worker = self.state.workers[effect.worker]

        def made(kind, **fields):
            return replace(self.like[kind], worker=worker.name, clock_ms=self.state.clock_ms + 1, **fields)

        match effect.kind:
            case "restore":
                return made(ev.WorkspaceRestored)
            case "turn" if worker.phase == "prompting":
                return made(ev.PromptSent, kept=0, after=None)
            case "turn" if worker.turn.request.compaction:
                return made(ev.ModelReplied, purpose="fold", calls=(), text="Many numbers were echoed.")
            case "turn":
                return made(ev.ModelReplied, **self._reply())
            case "command" if self.state.commands[effect.seq].process is None:
                return made(ev.CommandStarted, command_seq=effect.seq)
            case "command":
                return made(ev.CommandFinished, command_seq=effect.seq, output=f"{self.steps}\n")
            case "capture":
                due = self.steps % STEPS_PER_STAGE == STEPS_PER_STAGE - 1
                artifact = self.put(str(-self.state.seq).encode()) if due else worker.workspace.artifact
                return made(ev.SnapshotTaken, artifact=artifact, changes=())
            case "evaluate":
                evidence = replace(self.like[ev.Evaluated].evidence, score=-self.state.seq)
                return made(ev.Evaluated, artifact=worker.workspace.artifact, evidence=evidence)
        raise AssertionError(effect)

    def _reply(self):
        self.steps += 1
        submits = self.steps % STEPS_PER_STAGE == 0 and len(self.state.workers) == 1
        action = Submit(summary="A lower number") if submits else Bash(command=f"echo {self.steps}")
        call = ToolCall(id=f"step_{self.state.seq}", action=action)
        function = {"name": action.tool, "arguments": msgspec.json.encode(action).decode()}
        calls = [{"id": call.id, "type": "function", "function": function}]
        message = msgspec.json.encode({"role": "assistant", "content": None, "tool_calls": calls})
        return {"calls": (call,), "message": self.put(message), "chars": len(message)}


def seed_run(base):
    """A short, real run, which has ended."""
    script = Researcher(lambda step: answer(0) if step == 1 else echo(step))
    research(toy_task(base / "toy"), base / "run", script, "--max-calls", 3)
    return base / "run"


def resumed(state, **options):
    options = replace(state.options, max_calls=None, time_ms=10**10, **options)
    return ev.RunResumed(setup=replace(state.setup, options=options), clock_ms=state.clock_ms)


def extend(run, events):
    """Go on with a halted run until its log has that many events, and pause it. Only the syncs are saved."""
    with History.open(run, writable=True) as history, history.blobs.batch() as batch:
        state, rows = history.state(), []
        world, last = World(history, state), next(history.log.rows(state.seq - 1))
        world.put, digest = lambda data: batch.put([data])[0], last.hash

        def record(event):
            nonlocal digest
            while event:
                evolve(state, event)
                payload = ev.encode(event)
                digest = chain_hash(digest, state.seq, last.ts, event.worker, event.type, payload)
                rows.append((state.seq, last.ts, event.worker, event.type, payload.decode(), digest))
                event = decide(state)
            if len(rows) > 20_000 or state.halted:
                history.db.write_many(("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows))
                rows.clear()

        record(resumed(state))
        while not state.halted:
            effect = effects(state)[0]
            if state.seq >= events and effect.kind == "turn":
                record(ev.PauseRequested(reason="user", clock_ms=state.clock_ms))
            else:
                record(world.result(effect))
        assert state.seq >= events, f"The run ended at event {state.seq}: {state.ending}"
        history.save_state(state)
