"""What a step costs the store, counted so that the machine's speed does not matter."""

import itertools

from eventflow.runtime.effects import EffectRunner
from eventflow.store.database import Database
from eventflow.store.log import Log
from tests.endpoint import Scripted, call
from tests.harness import answer, research, toy_task


def test_a_step_runs_the_same_few_statements_however_long_the_run(tmp_path, monkeypatch):
    statements = []
    counts = []
    real = Database.__init__

    def traced(self, path, connection):
        connection.set_trace_callback(statements.append)
        real(self, path, connection)

    def script(request):
        counts.append(len(statements))
        return answer(0) if len(counts) > 20 else call("bash", command=f"echo {len(counts)}")

    monkeypatch.setattr(Database, "__init__", traced)
    with Scripted(script) as server:
        research(toy_task(tmp_path / "toy"), tmp_path / "run", server, "--stop-at-score", 0)
    steps = [after - before for before, after in itertools.pairwise(counts)]
    # A heartbeat may fall into any one step.
    assert min(steps[-5:]) == min(steps[:5]) <= 76


def test_all_that_is_logged_is_on_disk_before_an_effect_starts(toy, out, monkeypatch):
    synced = []
    started = []
    append = Log.append
    perform = EffectRunner._perform

    def traced_append(self, *event, sync=True):
        synced.append(sync)
        return append(self, *event, sync=sync)

    def traced_perform(self, effect):
        started.append(synced[-1])
        return perform(self, effect)

    monkeypatch.setattr(Log, "append", traced_append)
    monkeypatch.setattr(EffectRunner, "_perform", traced_perform)
    with Scripted([call("bash", command="echo"), answer(0)]) as server:
        research(toy, out, server, "--stop-at-score", 0)
    assert len(started) > 5 and all(started) and synced[-1]
    assert sum(synced) < len(synced) * 0.6
