"""Durable appends and the fold, beside raw SQLite and eventsourcing; and the rate of one controller."""

import asyncio
import importlib.util
import sqlite3
import time
from contextlib import closing

import msgspec

from bench.measuring import Figure, Table, in_turn, seconds
from bench.synthetic import World, extend, resumed, seed_run
from eventflow.core import events as ev
from eventflow.core.evolve import fold
from eventflow.runtime.controller import Controller
from eventflow.store.database import Database
from eventflow.store.history import History

HAS_PEER = importlib.util.find_spec("eventsourcing") is not None
if HAS_PEER:
    from eventsourcing.application import Application
    from eventsourcing.domain import Aggregate, event

    class Run(Aggregate):
        """Its events have the same fields as eventflow's, but its fold only keeps the last."""

        @event("Happened")
        def happen(self, payload: dict):
            self.payload = payload


def _application(path):
    """It uses WAL, and SQLite's default of a full sync for each commit."""
    return Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})


def _appends(table, base, events):
    payloads = [ev.encode(event).decode() for event in events]
    fields = list(map(msgspec.json.decode, payloads))
    with (
        History(Database.create(base / "appends.db"), None) as history,
        closing(sqlite3.connect(base / "raw.db", isolation_level=None)) as raw,
    ):
        raw.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "CREATE TABLE events (seq INTEGER PRIMARY KEY, payload TEXT)"
        )
        actions = [
            lambda: [history.append(event) for event in events],
            lambda: [raw.execute("INSERT INTO events (payload) VALUES (?)", (text,)) for text in payloads],
        ]
        if HAS_PEER:
            application, run = _application(base / "peer-appends.db"), Run()
            actions.append(lambda: [(run.happen(one), application.save(run)) for one in fields])
        ours, bare, *peer = ([len(events) / s for s in times] for times in in_turn(actions, 9, 3))
    ours, work = Figure(ours, "a second"), "durable appends, one commit each"
    table.add(work, ours, Figure(bare, "a second", "raw SQLite"), at_least=0.75)
    table.add("", ours, Figure(*peer, "a second", "eventsourcing") if peer else "eventsourcing")


def _folds(table, base, history, count):
    def scan():
        for _ in history.db.connection.execute("SELECT * FROM events WHERE seq <= ?", (count,)):
            pass

    actions = [lambda: fold(history.events(0, count)), scan]
    if HAS_PEER:
        application, run = _application(base / "peer-fold.db"), Run()
        for payload in history.log.payloads(0, count):
            run.happen(msgspec.json.decode(payload))
        application.save(run)
        actions.append(lambda: application.repository.get(run.id))
    ours, bare, *peer = in_turn(actions, 3, 10)
    table.add(f"fold {count:,} events", Figure(ours), Figure(bare, name="bare row scan"), at_most=6)
    table.add("", Figure(ours), Figure(*peer, name="eventsourcing") if peer else "eventsourcing", at_most=0.1)


def _controller_rate(history, workers):
    """Events a second through fold, append, decide and reconcile, when every effect answers at once."""
    controller = Controller(history, state := history.state())
    world, first, deadline = World(history, state), state.seq, time.monotonic() + 1

    async def perform(effect):
        if effect.kind == "turn" and time.monotonic() > deadline:
            controller.pause("user")
        elif effect.kind != "stop":
            controller.record(result := world.result(effect))
            if isinstance(result, ev.PromptSent | ev.CommandStarted):
                controller.record(world.result(effect))

    controller.record(resumed(state, workers=workers))
    elapsed_s = seconds(asyncio.run, controller.run(perform))
    return (state.seq - first) / elapsed_s


def measure(base, options):
    table, run, count = Table(), seed_run(base), round(200_000 * options.scale)
    extend(run, count)
    with History.open(run, writable=True) as history:
        _appends(table, base, list(history.events(100, 600)))
        _folds(table, base, history, count)
        for workers in (1, 32):
            rates = [_controller_rate(history, workers) for _ in range(3)]
            table.add(f"events through one controller, `--workers {workers}`", Figure(rates, "a second"))
    return str(table)
