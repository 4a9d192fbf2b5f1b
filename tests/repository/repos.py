"""Small git repositories, and a model's replies that change them."""

import subprocess

from tests.endpoint import call, calls
from tests.tasks.packages import write

TRAIN = """\
LR = 1
SEED = 1
loss = 10 / LR
open("model.pt", "w").write(f"trained at {LR}")
print("step 1")
print(f"val_loss: {loss}")
"""
MEASURE = ("--command", "python -S train.py", "--metric", "val_loss", "--minimize")


def git(repo, *words):
    identity = ["-c", "user.name=A User", "-c", "user.email=user@example.org"]
    done = subprocess.run(["git", *identity, "-C", repo, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def repository(folder, files=None):
    write(folder, {"train.py": TRAIN, "README.md": "A model.\n", **(files or {})})
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    return folder


def edit(old, new, path="train.py"):
    return call("edit_file", path=path, old=old, new=new)


def bash(command):
    return call("bash", command=command)


def attempt(*steps, summary="try"):
    return calls(*steps, call("submit", summary=summary))
