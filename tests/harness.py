"""Whole runs in tests: a toy task, the command line, and the log that a run leaves."""

import json
import os
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from eventflow.cli.main import main
from eventflow.compute.sandbox import choose_mode
from eventflow.core.errors import EventflowError
from eventflow.store.history import History
from tests.endpoint import call, calls, offered, say

EVALUATOR = """\
import json, sys
text = open(sys.argv[1]).read()
try:
    score, *error = map(float, text.split("#")[0].split())
    print(json.dumps({"score": score, "std_error": error[0] if error else None}))
except ValueError:
    print(json.dumps({"valid": False, "message": "answer.txt holds no number"}))
"""


def toy_task(folder, *, direction="minimize", evaluator=EVALUATOR, settings="", timeout="20s"):
    """A task whose score is the number in answer.txt. A second number is its standard error."""
    for name, text in {
        "task.toml": f'name = "toy"\nmetric = "size"\ndirection = "{direction}"\nartifact = "answer.txt"\n'
        f'{settings}\n[evaluator]\ncommand = ["python", "-S", "evaluate.py"]\ntimeout = "{timeout}"\n',
        "task.md": "Write the toy number to answer.txt.\n",
        "evaluate.py": evaluator,
        "data/rows.txt": "public rows\n",
        "private/answers.txt": "the private answer is 41\n",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def answer(value, summary=None):
    """One reply that writes the toy artifact and submits it."""
    return calls(
        call("write_file", path="answer.txt", content=str(value)),
        call("submit", summary=summary or f"try {value}"),
    )


def choose(anchor, action, bottleneck="stuck", plan="go on"):
    return call("choose_anchor", anchor=anchor, action=action, bottleneck=bottleneck, plan=plan)


def playing(acts, anchors=()):
    """A script that plays `acts` in order, `anchors` for ESTRA questions, and a summary for each fold."""
    acts, anchors = iter(acts), iter(anchors)

    def script(request):
        if not offered(request):
            return say("A summary of earlier steps.")
        if offered(request) == ["choose_anchor"]:
            return next(anchors, choose("current", "continue"))
        return next(acts, call("bash", command="true"))

    return script


def cli(*words, code=0):
    """Run a command in this process. It must exit with `code`, and never with a traceback."""
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def spawn(*words, **settings):
    """Run a command in a process of its own, for tests that signal or watch it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "eventflow", *map(str, words)], **pipes | settings)


def with_model(server):
    return ["--model", "scripted", "--base-url", server.url]


def research(task, out, server, *options, code=0):
    """Run a task against a scripted service, and return what --json prints."""
    result = cli("run", task, "--out", out, *with_model(server), "--json", *options, code=code)
    assert server.refusals == []
    return json.loads(result.stdout)


def query(run, sql, *values):
    with closing(sqlite3.connect(f"file:{Path(run) / 'events.db'}?mode=ro", uri=True)) as connection:
        return connection.execute(sql, values).fetchall()


def column(run, sql, *values):
    return [row[0] for row in query(run, sql, *values)]


def state_of(run):
    with History.open(Path(run)) as history:
        return history.state()


def events_of(run, kind=object):
    with History.open(Path(run)) as history:
        return [event for event in history.events() if isinstance(event, kind)]


def wait_until(condition, seconds=60):
    """Block until a condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def wait_for(run, event_type, count=1):
    """Block until a live run has logged that many events of a type."""
    deadline = time.monotonic() + 60
    sql = "SELECT count(*) FROM events WHERE type = ?"
    while not (os.path.exists(Path(run) / "events.db-wal") and column(run, sql, event_type)[0] >= count):
        assert time.monotonic() < deadline, f"{run} never logged {count} {event_type}"
        time.sleep(0.02)


def assert_sound(run):
    """The log verifies, and today's core derives every decision in it again."""
    cli("verify", run)
    cli("replay", run, "--check")


def require_sandbox(mode):
    """Skip a test on a machine that lacks this sandbox, but never in CI."""
    try:
        choose_mode(mode)
    except EventflowError as problem:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(problem))


def processes_with(marker):
    """The live processes whose command line holds a marker that a test put there."""
    found = psutil.process_iter(["cmdline", "status"])
    return [one for one in found if marker in " ".join(one.info["cmdline"] or []) and one.pid != os.getpid()]


def unique_sleep():
    """A long sleep that `processes_with` tells from any other."""
    return f"sleep 600.{uuid.uuid4().int % 10**12}"


def team_with(folder, base="solo", **policy):
    """A copy of a built-in team with other thresholds."""
    cli("team", "new", folder, "--from", base)
    text = (folder / "team.toml").read_text().partition("[policy]")[0]
    lines = [f"{key} = {json.dumps(value)}" for key, value in policy.items()]
    (folder / "team.toml").write_text("\n".join([text, "[policy]", *lines]))
    return folder / "team.toml"
