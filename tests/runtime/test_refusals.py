"""A refused command changes nothing, in the run's folder or anywhere else."""

import os
import shlex
import shutil
import socket
import stat
import tempfile
import threading
from contextlib import chdir, contextmanager
from pathlib import Path

import click
import pytest

from eventflow.cli.main import main
from tests.endpoint import Scripted, error
from tests.harness import answer, cli, research, spawn, state_of, toy_task, wait_for, with_model
from tests.runtime.test_tables import model
from tests.tasks.packages import write

TABLE = "id,price,revenue\n" + "".join(f"r{n},{n + 0.5},{n * 10 + n % 3 + 0.25}\n" for n in range(100))
KEY = "sk-made-up-4fT9xQ2mZ7bL1cV8"
STATES = ["ended", "paused", "crashed", "forked"]

# The rest of each command line, and words of the refusal. A line with TABLE_RUN or TOY_RUN is tried on a run
# in each state. A word in brackets names a mishap that holds while the command runs.
REFUSALS = {
    "run": [
        ("t.csv", "--target"),
        ("t.csv --target nothing --out new/deep/run", "nothing"),
        ("t.csv --target revenue --mount nowhere --out empty", "does not exist"),
        ("t.csv --target revenue --python nowhere", "nowhere"),
        ("toy --model m", "OPENAI_API_KEY"),
        ("toy --time soon", "soon"),
        ("toy --model m --base-url URL --repeats 3", "[rebuild]"),
        ("toy --model m --base-url URL --from empty", "empty"),
        ("toy --model m --base-url URL [key in task]", "HF_TOKEN"),
        ("t.csv --target revenue --out TABLE_RUN", "already holds a run"),
        ("t.csv --target revenue --out toy", "already holds something"),
    ],
    "resume": [
        ("TABLE_RUN [changed table]", "has changed"),
        ("TABLE_RUN [no table]", "no longer at"),
        ("TABLE_RUN --task other.csv", "has changed"),
        ("TABLE_RUN --task toy", "toy"),
        ("TABLE_RUN --mount nowhere", "does not exist"),
        ("TABLE_RUN --python nowhere", "nowhere"),
        ("TOY_RUN [changed task]", "--from toy-"),
        ("TOY_RUN --task other.csv", "--target"),
        ("TOY_RUN --base-url ''", "OPENAI_API_KEY"),
        ("TOY_RUN --max-cost 1", "--price"),
        ("TOY_RUN --team nowhere", "nowhere"),
        ("TOY_RUN -m ' '", "Guidance"),
        ("empty", "empty"),
    ],
    "stop": [
        ("TABLE_RUN [changed table]", "has changed"),
        ("TOY_RUN [changed task]", "has changed"),
        ("toy.db --pause", "export"),
    ],
    "steer": [("TOY_RUN -m ' '", "Guidance"), ("toy.db -m hello", "export")],
    "rewind": [
        ("TOY_RUN --to stage:9", "stage"),
        ("TOY_RUN --to start --worker w7", "w7"),
        ("TOY_RUN --to start [changed task]", "has changed"),
        ("TABLE_RUN --to start [changed table]", "has changed"),
    ],
    "commit": [("TOY_RUN --branch b", "--patch"), ("empty --branch b", "empty")],
    "reject": [
        ("TOY_RUN --at stage:9 -m wrong", "stage"),
        ("TOY_RUN --at start -m wrong", "Only a stage"),
        ("TOY_RUN --at best -m ' '", "A reason"),
        ("TOY_RUN --at best -m wrong [changed task]", "has changed"),
        ("toy.db --at best -m wrong", "export"),
    ],
    "predict": [
        ("TABLE_RUN --data other.csv --out t.csv", "overwrite"),
        ("TABLE_RUN --data toy/data/rows.txt --out new/p.csv", "rows.txt"),
        ("TABLE_RUN --data other.csv --out new/p.txt", ".csv"),
        ("table-forked --data other.csv --out new/p.csv [changed table]", "has changed"),
        ("TOY_RUN --data other.csv --out p.csv", "no table task"),
    ],
    "grade": [("TABLE_RUN --jsonl runs.jsonl", ""), ("TOY_RUN --jsonl runs.jsonl", "")],
    "list": [("nowhere", "not a folder")],
    "reproduce": [
        ("TABLE_RUN [changed table]", "has changed"),
        ("TABLE_RUN --mount nowhere", "does not exist"),
        ("TOY_RUN --at stage:9", "stage"),
    ],
    "replay": [
        ("TOY_RUN --to stage:9 --into new/work", "stage"),
        ("TOY_RUN --to best --into toy", "toy"),
        ("TOY_RUN --check --team nowhere", "nowhere"),
    ],
    "fork": [("TOY_RUN --at stage:9 --out new/run", "stage"), ("TOY_RUN --at best --out toy", "toy")],
    "export": [("TOY_RUN --out t.csv", "already exists"), ("empty --out new/run.db", "empty")],
    "report": [("TOY_RUN --out t.csv", "already holds"), ("empty --out new/report.html", "empty")],
    "gc": [("toy.db", "export"), ("empty", "empty")],
    "diff": [("TOY_RUN --to stage:9", "stage")],
    "sql": [("TOY_RUN 'DELETE FROM events'", "")],
    "verify": [("empty", "empty")],
    "status": [("empty", "empty")],
    "stages": [("empty", "empty")],
    "log": [("empty", "empty")],
    "transcript": [("empty", "empty"), ("TOY_RUN --branch 9", "no branch 9")],
    "ui": [("TOY_RUN --port BUSY_PORT", "port")],
    "doctor": [("--sandbox paper", "paper")],
    "suite": [
        ("toy --out new/suite --model m", "OPENAI_API_KEY"),
        ("nowhere --out new/suite", "nowhere"),
        ("t.csv --target revenue --out toy", "already holds something"),
    ],
    "team new": [("toy", "already holds something")],
    "task list": [("--all", "--all")],
    "task check": [("t.csv", "--target"), ("toy --python nowhere", "nowhere")],
    "task new": [
        ("toy", "already holds something"),
        ("new/task --from nowhere", "nowhere"),
        ("new/task --from shop --model m", "OPENAI_API_KEY"),
        ("empty --from shop --model m", "OPENAI_API_KEY"),
    ],
}


def cases():
    for command, refusals in REFUSALS.items():
        for line, words in refusals:
            for state in STATES if "_RUN" in line else [""]:
                typed = line.replace("TABLE_RUN", f"table-{state}").replace("TOY_RUN", f"toy-{state}")
                yield pytest.param(f"{command} {typed}", words, id=f"{command} {typed}")


def commands_of(group):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {inner}" for inner in commands_of(command))
        else:
            yield name


def make_runs(name, source, reply, *options):
    """A run in each state, each with one stage."""
    with Scripted([reply]) as server:
        research(source, f"{name}-ended", server, "--max-calls", 1, *options)
    with Scripted([reply, error(401)]) as server:
        research(source, f"{name}-paused", server, *options, code=2)
    cli("fork", f"{name}-ended", "--at", "best", "--out", f"{name}-forked")
    replies = [reply]
    killed = threading.Event()

    def script(request):
        if replies:
            return replies.pop()
        killed.wait(60)
        return error(401)

    with Scripted(script) as server:
        with spawn("run", source, "--out", f"{name}-crashed", *with_model(server), *options) as process:
            try:
                wait_for(f"{name}-crashed", "prompt_sent", 2)
            finally:
                process.kill()
        killed.set()
    assert not state_of(f"{name}-crashed").halted


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A user's folder. All cases share it, as none may change it."""
    folder = tmp_path_factory.mktemp("world")
    files = {"t.csv": TABLE, "other.csv": TABLE + "x,1,-5\n", "shop/prepared/public/description.md": "Shop"}
    write(folder, files)
    toy_task(folder / "toy")
    for name in ("empty", "temp"):
        (folder / name).mkdir()
    with chdir(folder):
        make_runs("table", "t.csv", model(1), "--target", "revenue", "--no-baseline")
        make_runs("toy", "toy", answer(1))
        cli("export", "toy-ended", "--out", "toy.db")
    return folder


@contextmanager
def mishap(name):
    path, text = {
        "": ("t.csv", TABLE),
        "changed table": ("t.csv", TABLE.replace(".25", ".75")),
        "no table": ("t.csv", None),
        "changed task": ("toy/private/answers.txt", "another answer"),
        "key in task": ("toy/task.md", f"Log in with {KEY}."),
    }[name]
    original = Path(path).read_text()
    if text is None:
        Path(path).unlink()
    else:
        Path(path).write_text(text)
    try:
        yield
    finally:
        Path(path).write_text(original)


def everything(folder):
    """Each path with its mode and content, less the files by which processes take turns with a log."""
    found = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        is_empty_wal = path.name == "events.db-wal" and not status.st_size
        if path.name in ("lock", "events.db-shm") or is_empty_wal:
            continue
        content = None
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            content = hash(path.read_bytes())
        found[str(path.relative_to(folder))] = (status.st_mode, content)
    return found


def test_every_command_has_a_case():
    assert sorted(commands_of(main)) == sorted(REFUSALS)


@pytest.mark.parametrize(("line", "words"), list(cases()))
def test_a_refused_command_changes_nothing(world, monkeypatch, line, words):
    monkeypatch.chdir(world)
    monkeypatch.setenv("HF_TOKEN", KEY)
    monkeypatch.setattr(tempfile, "tempdir", str(world / "temp"))
    typed, _, name = line.removesuffix("]").partition("[")
    with socket.create_server(("127.0.0.1", 0)) as busy, mishap(name):
        port = str(busy.getsockname()[1])
        typed = typed.replace("BUSY_PORT", port).replace("URL", f"http://127.0.0.1:{port}/v1")
        before = everything(world)
        refusal = cli(*shlex.split(typed), code=2).stderr
        assert everything(world) == before
    assert words in refusal.partition("Error: ")[2]
    assert KEY not in refusal


def test_a_refused_run_keeps_an_empty_runs_folder(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    cli("run", toy, code=2)
    assert os.listdir("runs") == []


def test_a_refused_resume_of_a_crashed_run_can_be_typed_again(world, out):
    shutil.copytree(world / "toy-crashed", out, symlinks=True)
    cli("resume", out, "--mount", out / "nowhere", code=2)
    with Scripted([answer(0.5)]) as server:
        cli("resume", out, *with_model(server), "--max-stages", 2)
    assert state_of(out).best.score == 0.5
