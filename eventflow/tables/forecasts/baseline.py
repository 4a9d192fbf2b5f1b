"""Tries the naive forecasts and then each method in turn, for as long as the next one fits the time.

It tunes nothing by the search score, since a few windows would soon be overfitted. The final blend weighs
the methods.
"""

import json
from importlib.resources import files
from typing import NamedTuple

from eventflow.core.actions import Action, ChooseAnchor, Submit, WriteFile
from eventflow.core.budget import time_left_ms
from eventflow.core.state import RunState
from eventflow.researchers.interface import Researcher, TurnView
from eventflow.tables.baseline.researcher import BaselineResearcher
from eventflow.tasks.package import Task

COMMAND = "python train.py"
LIBRARY = ("__init__.py", "lags.py", "seasons.py", "smoothing.py", "learners.py", "run.py")
SCRIPT = '''"""{summary}."""

from functools import partial

from solution.learners import adjusted, boosting, linear
from solution.run import run
from solution.smoothing import smoothing, theta

run([{methods}])
'''


class Idea(NamedTuple):
    name: str
    summary: str
    methods: str  # Functions of solution/, to average.
    cost: float  # Its time, beside that of the others.


IDEAS = (
    Idea("seasonal-naive", "The seasonal naive forecast: repeat the last season", "", 1),
    Idea("naive", "The naive forecast: repeat the last value", "", 1),
    Idea("average", "Average smoothing, Theta and two regressions", "smoothing, theta, linear, adjusted", 6),
    Idea("boosting", "Gradient-boosted trees on lags", "boosting", 12),
    Idea("linear", "One ridge regression on lags, for all series", "linear", 5),
    Idea("adjusted", "The same regression, on the series without their seasons", "adjusted", 5),
    Idea("smoothing", "Exponential smoothing with a damped trend and seasons", "smoothing", 4),
    Idea("theta", "The Theta method", "theta", 4),
    Idea(
        "past", "The regression, with the columns that are not known ahead", "partial(linear, past=True)", 5
    ),
    Idea(
        "boosting-long",
        "Boost more slowly, on more rows and with searched split points",
        "partial(boosting, most=100_000, rounds=400, extra_trees=False)",
        40,
    ),
)


class ForecastResearcher(Researcher):
    traits = BaselineResearcher.traits

    def __init__(self, task: Task) -> None:
        columns = json.loads((task.root / "data" / "columns.json").read_bytes())
        needs = dict.fromkeys(["seasonal-naive", "adjusted"], columns["seasons"])
        needs["past"] = "number" in columns["past"].values()
        self._ideas = [idea for idea in IDEAS if needs.get(idea.name, True)]

    async def take_turn(self, turn: TurnView) -> None:
        state = turn.state
        untried = [idea for idea in self._ideas if not _is_spent(state, idea)]
        idea = next((idea for idea in untried if _fits(state, idea)), None)
        if turn.request.purpose == "anchor":
            anchor = ChooseAnchor(
                anchor="best" if state.best else "current",
                action="continue",
                bottleneck="Each method makes errors of its own.",
                plan=f"{idea.summary}." if idea else "Keep the best result.",
            )
            turn.propose([anchor])
        elif idea:
            turn.propose([*_files(idea), Submit(summary=idea.summary, command=COMMAND)], idea.name)
        else:
            turn.propose(short_of_time=bool(untried))


def _is_spent(state: RunState, idea: Idea) -> bool:
    """One that was interrupted gets a second try."""
    return [trial.status for trial in state.trials if trial.idea == idea.name] not in ([], ["interrupted"])


def _fits(state: RunState, idea: Idea) -> bool:
    """Going by how long the last idea took to score."""
    left_ms = time_left_ms(state)
    costs = {one.name: one.cost for one in IDEAS}
    scored = [costs[trial.idea] for trial in state.trials if trial.status == "scored" and trial.idea in costs]
    return left_ms is None or not scored or state.evaluation_ms * idea.cost / scored[-1] <= left_ms


def _files(idea: Idea) -> list[Action]:
    package = files("eventflow.tables.forecasts.solution")
    if not idea.methods:
        script = (package / "naive.py").read_text("utf-8")
        if idea.name == "naive":
            script = f'"""{idea.summary}."""\n' + script.partition("\n")[2]
            script = script.replace("SEASONAL = True", "SEASONAL = False")
        return [WriteFile(path="train.py", content=script)]
    texts = {f"solution/{name}": (package / name).read_text("utf-8") for name in LIBRARY}
    texts["train.py"] = SCRIPT.format(summary=idea.summary, methods=idea.methods)
    return [WriteFile(path=path, content=text) for path, text in texts.items()]


def forecaster_for(task: Task) -> Researcher | None:
    return ForecastResearcher(task) if task.info.kind == "forecast" else None
