"""The baseline researcher, which works on a table with no language model."""

import json

from eventflow.core.budget import time_left_ms
from eventflow.core.leases import share
from eventflow.core.options import DEFAULT_TIME_MS
from eventflow.core.values import Traits
from eventflow.researchers.interface import Researcher, TurnView
from eventflow.tables.baseline.planner import Situation, propose
from eventflow.tasks.package import Task


class BaselineResearcher(Researcher):
    traits = Traits(name="baseline", sets_floor=True, worth_borrowing="train.py and solution/")

    def __init__(self, task: Task) -> None:
        self._columns = json.loads((task.root / "data" / "columns.json").read_bytes())

    async def take_turn(self, turn: TurnView) -> None:
        state = turn.state
        left_ms = time_left_ms(state)
        cpus, _ = share(state, turn.worker)
        situation = Situation(
            purpose="anchor" if turn.request.purpose == "anchor" else "act",
            branch=turn.worker.branch,
            direction=state.task.direction,
            trials=tuple(state.trials),
            time_left_ms=max(DEFAULT_TIME_MS - state.clock_ms, 0) if left_ms is None else left_ms,
            cpus=max(cpus, 1),
            seed=state.options.seed,
            withdrawn=tuple(state.withdrawn),
        )
        proposal = propose(self._columns, situation)
        turn.propose(
            proposal.actions,
            proposal.idea,
            short_of_time=proposal.short_of_time,
            conclusive=proposal.conclusive,
        )


def baseline_for(task: Task) -> Researcher | None:
    return BaselineResearcher(task) if task.info.table else None
