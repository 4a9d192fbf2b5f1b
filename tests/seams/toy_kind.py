"""A kind of task: a `.goal` file holds a secret number, and the score is how far a guess is from it."""

import dataclasses

from eventflow.tasks.kind import TaskKind
from eventflow.tasks.package import load_package

FILES = {
    "task.toml": 'name = "goal"\nmetric = "distance"\ndirection = "minimize"\nartifact = "guess.txt"\n',
    "task.md": "Write a number to guess.txt.\n",
    "evaluate.py": (
        "import json, sys\n"
        "guess, goal = (float(open(path).read()) for path in (sys.argv[1], 'private/goal'))\n"
        "print(json.dumps({'score': abs(guess - goal)}))\n"
    ),
}


class GoalKind(TaskKind):
    name = "goal"
    looks_like = "a .goal file"

    def recognizes(self, path, options):
        return path.suffix == ".goal"

    def open(self, path, options, build_dir):
        (build_dir / "private").mkdir(parents=True)
        for name, text in (FILES | {"private/goal": path.read_text()}).items():
            (build_dir / name).write_text(text)
        return self.reopen(path, build_dir)

    def reopen(self, path, build_dir):
        task = load_package(build_dir)
        return dataclasses.replace(
            task, hidden=(*task.hidden, path), built_from=lambda: [("the source goal", str(path))]
        )

    def deliver(self, task, answer, artifact, draft, home):
        (draft / "guess.json").write_text(f'{{"guess": {artifact.read_text()}}}')
        return ["guess.json has it as JSON."]
