"""A researcher that needs no model: `--model halver` writes 8, 4, 2 and 1, and then has no more ideas."""

from eventflow.core.actions import Submit, WriteFile
from eventflow.core.values import Traits
from eventflow.researchers.interface import Researcher


class Halver(Researcher):
    traits = Traits(name="halver")

    async def take_turn(self, turn):
        tried = sum(trial.idea.startswith("write") for trial in turn.state.trials)
        if turn.request.purpose != "act" or tried == 4:
            turn.propose()
            return
        number = 8 >> tried
        write = WriteFile(path=turn.state.task.artifact, content=str(number))
        turn.propose([write, Submit(summary=f"Try {number}")], idea=f"write {number}")


def halver_for(options, team, run_key):
    return Halver() if options.model == "halver" else None
