import shutil
import subprocess
import sys
from pathlib import Path

import eventflow
from eventflow.store.history import History
from tests.endpoint import Scripted
from tests.harness import answer, research

CLOCK = """
import pathlib, sys
from eventflow.store.history import History
print(History.open(pathlib.Path(sys.argv[1])).state().clock_ms)
"""


def test_the_state_cache_is_used_only_by_the_core_that_wrote_it(toy, out, tmp_path):
    with Scripted([answer(1)]) as server:
        research(toy, out, server, "--max-calls", 1)
    with History.open(out) as history:
        state = history.state()
        folded_ms = state.clock_ms
        state.clock_ms += 1
        history.save_state(state)
    copy = shutil.copytree(Path(eventflow.__file__).parent, tmp_path / "copy/eventflow")

    def clock_ms():
        return int(subprocess.check_output([sys.executable, "-c", CLOCK, out], cwd=copy.parent))

    assert clock_ms() == folded_ms + 1
    with (copy / "core/evolve_work.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert clock_ms() == folded_ms
