"""The researcher that only runs a task's own `baseline` command, and so sets the floor."""

from eventflow.core.actions import Action, Bash, Submit
from eventflow.core.values import Traits
from eventflow.researchers.interface import Researcher, TurnView
from eventflow.tasks.package import Task

_SUMMARY = "The task's baseline, untouched"


class FloorResearcher(Researcher):
    traits = Traits(name="floor", sets_floor=True, searches=False, starting_point=True)

    def __init__(self, command: str) -> None:
        self._command = command

    async def take_turn(self, turn: TurnView) -> None:
        tried = any(trial.status != "interrupted" for trial in turn.state.trials)
        if tried or turn.request.purpose != "act":
            turn.propose()
        else:
            actions: list[Action] = [
                Bash(command=self._command),
                Submit(summary=_SUMMARY, command=self._command),
            ]
            turn.propose(actions, idea="floor")


def floor_for(task: Task) -> Researcher | None:
    return FloorResearcher(task.info.baseline) if task.info.baseline else None
