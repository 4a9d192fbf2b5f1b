"""The public surface of the eventflow that is imported, as named lists that may only grow."""

import dataclasses
import inspect
import json
import sqlite3
from contextlib import closing

import click
import flask

import eventflow
from eventflow.cli.main import main
from eventflow.store.database import Database
from eventflow.ui.server import views
from tests.harness import cli


def surface(home):
    """`home` holds the table run and the paused run, which is changed."""
    groups = [flags(main, "eventflow"), json_keys(home), sql_views(home), python_names(), routes()]
    return {name: " ".join(sorted(set(words))) for group in groups for name, words in group}


def flags(command, name):
    words = [word for option in command.params for word in option.opts + option.secondary_opts]
    for option in command.params:
        if isinstance(option.type, click.Choice):
            words += [f"{option.opts[0]}={choice}" for choice in option.type.choices]
    yield f"command {name}", [word for word in words if word.startswith("-")]
    for below, subcommand in getattr(command, "commands", {}).items():
        yield from flags(subcommand, f"{name} {below}")


def json_keys(home):
    run = home / "paused/run"
    task = home / "paused/task"
    commands = {
        "status of a table run": ["status", home / "table/run"],
        "status": ["status", run],
        "stages": ["stages", run],
        "log": ["log", run],
        "diff": ["diff", run, "--from", "stage:1"],
        "sql": ["sql", run, "SELECT stage, score FROM stages"],
        "replay --to": ["replay", run, "--to", "best"],
        "replay --check": ["replay", run, "--check"],
        "verify": ["verify", run],
        "reproduce": ["reproduce", run, "--task", task],
        "export": ["export", run, "--out", home / "export.db"],
        "fork": ["fork", run, "--at", "stage:1", "--out", home / "fork"],
        "gc": ["gc", run],
        "stop": ["stop", run, "--task", task],
        "resume": ["resume", run, "--task", task, "--max-calls", 1],
        "task list": ["task", "list"],
        "task check": ["task", "check", task],
    }
    for name, words in commands.items():
        printed = cli(*words, "--json").stdout
        documents = printed.splitlines() if name == "log" else [printed]
        # Stored payloads are covered by the schemas, and hold the names of packages and files.
        paths = [path for text in documents for path in key_paths(json.loads(text))]
        yield f"json {name}", [path for path in paths if not path.startswith("payload.")]


def key_paths(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from key_paths(item, f"{prefix}{key}.")


def sql_views(home):
    """Those of a new log, as an old log keeps the views that it was made with."""
    Database.create(home / "new.db").close()
    with closing(sqlite3.connect(home / "new.db")) as connection:
        views = connection.execute("SELECT name FROM sqlite_master WHERE type = 'view' OR name = 'events'")
        for (name,) in views.fetchall():
            columns = connection.execute(f"SELECT * FROM {name}").description
            yield f"sql {name}", [column[0] for column in columns]


def python_names():
    yield "python eventflow", eventflow.__all__
    for name in eventflow.__all__:
        value = getattr(eventflow, name)
        if inspect.isfunction(value):
            yield f"python {name}()", inspect.signature(value).parameters
        elif dataclasses.is_dataclass(value):
            yield f"python {name}", [field.name for field in dataclasses.fields(value)]
            for method, function in inspect.getmembers(value, inspect.isfunction):
                if not method.startswith("_"):
                    yield f"python {name}.{method}()", inspect.signature(function).parameters
        elif hasattr(value, "model_fields"):
            yield f"python {name}", value.model_fields


def routes():
    app = flask.Flask(__name__, static_folder=None)
    app.register_blueprint(views)
    yield "routes", [rule.rule for rule in app.url_map.iter_rules()]
