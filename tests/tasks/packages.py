"""Small task packages, written on the spot."""

import asyncio
import subprocess
import sys

from click.testing import CliRunner

from eventflow.cli.task import task as task_command
from eventflow.core.options import Options
from eventflow.core.values import TableOptions
from eventflow.plugins import PLUGINS
from eventflow.tasks.checks import trial_sandbox
from eventflow.tasks.evaluator import evaluate
from eventflow.tasks.rebuilding import rebuild
from eventflow.tasks.sources import open_task

TOML = 'name = "t"\nmetric = "size"\ndirection = "maximize"\nartifact = "out.txt"\n'
STRICT = """
import json, sys
try:
    print(json.dumps({"score": float(open(sys.argv[1]).read())}))
except (OSError, ValueError):
    print(json.dumps({"valid": False, "message": "no number"}))
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def load(source, build_dir=None, seed=0, **table):
    return open_task(
        PLUGINS.task_kinds, str(source), Options(table=TableOptions(**table), seed=seed), build_dir
    )


def make(folder, extra="", evaluator=STRICT, files=None):
    base = {"task.toml": TOML + extra, "task.md": "Write a number.", "evaluate.py": evaluator}
    return load(write(folder, base | (files or {})))


def repository(folder, files):
    subprocess.run(["git", "init", "-q", write(folder, files)], check=True)
    return folder


def score(task, folder, content="1"):
    write(folder, {task.info.artifact: content})
    return asyncio.run(evaluate(task, folder / task.info.artifact))[0]


def rebuilt(task, folder):
    sandbox = trial_sandbox(task, sys.executable, ())
    return asyncio.run(rebuild(task, folder, sandbox, (), (), folder.with_name("temp"), 0))


def cli(*arguments):
    return CliRunner().invoke(task_command, list(map(str, arguments)), catch_exceptions=False)
