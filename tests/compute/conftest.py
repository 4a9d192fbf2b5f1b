import asyncio
import os
import sys

import psutil
import pytest

from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.local import LocalWorkspace
from eventflow.compute.sandbox import choose_mode
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database
from tests.harness import require_sandbox


class Bench:
    """A run folder with two workers, beside a task and a user's home, all with something to steal."""

    def __init__(self, top, mode):
        self.top = top
        self.mode = mode
        self.root = top / "run/workers/w0"
        self.scratch = top / "run/scratch/w0"
        self.data = top / "run/data"
        self.root.mkdir(parents=True)
        for name in ("run/log.txt", "run/workers/w1/model.py", "task/private/answers.csv", "home/diary"):
            self.put(name, "TREASURE\n")
        self.put("run/data/train.csv", "x,y\n1,2\n")
        self.store = BlobStore(Database.create(top / "run/events.db"), None)
        self.configure()

    def put(self, name, text):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text)
        return self.top / name

    def configure(self, **fields):
        hidden = (str(self.top / "run"), str(self.top / "task"))
        usual = {"mode": self.mode, "python": sys.executable, "data": str(self.data), "hidden": hidden}
        self.sandbox = Sandbox(**usual | fields)
        self.workspace = LocalWorkspace(self.root, self.store, self.sandbox, ignore=(), scratch=self.scratch)

    def launch(self, command, **limits):
        usual = {"id": 1, "timeout_ms": 60_000, "cpus": tuple(os.sched_getaffinity(0))}
        return Launch(command=command, **usual | limits)

    def run(self, command, **limits):
        return asyncio.run(self.workspace.run(self.launch(command, **limits), lambda _: None))

    def start(self, command, started=lambda _: None, **limits):
        return asyncio.create_task(self.workspace.run(self.launch(command, **limits), started))

    def call(self, method, *args):
        return asyncio.run(getattr(self.workspace, method)(*args))

    def script(self, code):
        (self.root / "script.py").write_text(code)
        return "python script.py"

    def alive(self):
        """The processes that are working in the workspace."""
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(self.root)]

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.02)


@pytest.fixture
def make_bench(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-TREASURE-0123456789")
    made = []

    def make(mode):
        require_sandbox(mode)
        made.append(Bench(tmp_path, choose_mode(mode)))
        return made[-1]

    yield make
    for bench in made:
        bench.store.db.close()


@pytest.fixture(params=["bwrap", "landlock", "none"])
def each(request, make_bench):
    return make_bench(request.param)


@pytest.fixture(params=["bwrap", "landlock"])
def confined(request, make_bench):
    return make_bench(request.param)


@pytest.fixture
def bench(make_bench):
    return make_bench(choose_mode("auto") or "none")
