"""The researcher that only scores what a run starts with, and so sets the floor."""

from eventflow.core.actions import Action, Bash, Submit
from eventflow.core.values import Inheritance, Traits
from eventflow.researchers.interface import Researcher, TurnView
from eventflow.tasks.package import Task, with_seed


class FloorResearcher(Researcher):
    traits = Traits(name="floor", sets_floor=True, searches=False, starting_point=True)

    def __init__(self, command: str | None, submit: Submit) -> None:
        """With no `command`, the workspace is scored as it is."""
        self._command = command
        self._submit = submit

    async def take_turn(self, turn: TurnView) -> None:
        tried = any(trial.status != "interrupted" for trial in turn.state.trials)
        if tried or turn.request.purpose != "act":
            turn.propose()
            return
        actions: list[Action] = [self._submit]
        if self._command:
            actions.insert(0, Bash(command=with_seed(self._command, turn.state.options.seed)))
        turn.propose(actions, idea="floor")


def floor_for(task: Task) -> Researcher | None:
    if task.info.measures_code:
        return FloorResearcher(None, Submit(summary="The untouched code"))
    command = task.info.baseline
    if command is None:
        return None
    submit = Submit(summary="The task's baseline, untouched", command=command)
    return FloorResearcher(
        None if command == task.info.rebuild else command, submit
    )  # Scoring runs that one.


def inherited_floor(task: Task, inheritance: Inheritance) -> Researcher:
    """Predictions are made anew, as the task's rows may be others. Any other artifact is scored as it is."""
    summary = f"The best of the earlier run, its stage {inheritance.stage}: {inheritance.summary}"
    command = inheritance.command if task.info.predicts else None
    return FloorResearcher(command, Submit(summary=summary, command=inheritance.command))
