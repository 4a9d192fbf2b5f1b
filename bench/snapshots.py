"""Snapshots side by side with git, restic, borg and ScienceFlow.

Every tool gets the same workspace, fresh for each round, with a warm page cache. git, restic and borg
are timed as commands, which is how a harness would call them; ScienceFlow is timed inside its process.
"""

import os
import random
import shutil
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from bench.measuring import MIB, Figure, Table, free_space, markdown
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database
from eventflow.store.log import Log
from eventflow.store.snapshots import Snapshotter, write_tree

ROUNDS, PATIENCE_S = 3, 20  # A tool that has had this much time gets no further round.
FIRST, UNCHANGED, PART, WHOLE = "first capture", "nothing changed", "1% changed", "all changed"
RESTORE, REWIND = "restore into an empty folder", "rewind a small edit"
PEERS = ("git", "restic", "borg", "ScienceFlow")
# For each row: what eventflow is held against, and the largest share of that time that it may take.
TARGETS = {
    FIRST: (PEERS, 1 / 2),
    UNCHANGED: (("stat walk",), 1.5),
    PART: (PEERS, 1 / 3),
    WHOLE: (("write and fsync",), 1.5),
    RESTORE: (PEERS, 1 / 1.3),
    REWIND: (("git",), 2),
}


class Eventflow:
    def __init__(self, work, repo):
        self.db = Database.create(repo / "events.db")
        self.store = BlobStore(self.db, repo / "packs")
        self.snapshots, self.tree = Snapshotter(work, self.store), None

    def capture(self):
        self.tree = self.snapshots.capture(self.tree).tree
        Log(self.db).append(None, "captured", b"{}")  # A capture is durable once an event names it.

    def restore(self, into):
        write_tree(self.store, self.tree, into)

    def rewind(self):
        self.snapshots.restore(self.tree)

    def close(self):
        self.db.close()


class Command:
    rewind = None

    def __init__(self, work, repo):
        self.work, self.repo, self.captures = work, repo, 0
        self.env = os.environ | {
            "HOME": str(repo.parent),
            "XDG_CACHE_HOME": str(repo.parent / "cache"),
            "GIT_DIR": str(repo),
            "RESTIC_REPOSITORY": str(repo),
            "RESTIC_PASSWORD": "bench",
            "BORG_REPO": str(repo),
        }
        self.call(*self.init)

    def call(self, *args, cwd=None):
        done = subprocess.run(args, cwd=cwd or self.work, env=self.env, check=True, capture_output=True)
        return done.stdout.decode().strip()

    def close(self):
        pass


class Git(Command):
    init = ("git", "init", "--bare")

    def git(self, *args, cwd=None):
        durable = ("-c", "core.fsync=loose-object", "-c", "core.fsyncMethod=batch")
        return self.call("git", *durable, "--work-tree=.", *args, cwd=cwd)

    def capture(self):
        self.git("add", "-A")
        self.tree = self.git("write-tree")

    def restore(self, into):
        self.git("checkout-index", "-a", cwd=into)

    def rewind(self):
        self.git("read-tree", "--reset", "-u", self.tree)
        self.git("clean", "-fd")


class Restic(Command):
    init = ("restic", "init")

    def capture(self):
        self.call("restic", "backup", "--quiet", ".")

    def restore(self, into):
        self.call("restic", "restore", "latest", "--target", into)


class Borg(Command):
    init = ("borg", "init", "--encryption=none")

    def capture(self):
        self.captures += 1
        self.call("borg", "create", f"::{self.captures}", ".")

    def restore(self, into):
        self.call("borg", "extract", f"::{self.captures}", cwd=into)


class ScienceFlow:
    SERVER = """
import sys
from pathlib import Path
from scienceflow.research.solver.lnr.lifecycle.snapshots.workspace_snapshot import WorkspaceSnapshotStore
work, repo = map(Path, sys.argv[1:])
store = WorkspaceSnapshotStore(workspace_dir=work, object_store_dir=repo / "o", manifest_dir=repo / "m")
print("done", flush=True)
for line in sys.stdin:
    if line.strip():
        store.restore(result.manifest_path, target_dir=Path(line.strip()))
    else:
        result = store.capture()
    print("done", flush=True)
"""

    def __init__(self, work, repo, python):
        self.work = work
        command = [python, "-c", self.SERVER, work, repo]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.wait()

    def wait(self):
        if "done\n" not in self.process.stdout:
            raise RuntimeError("ScienceFlow failed; its message is above.")

    def restore(self, into):
        print(into, file=self.process.stdin, flush=True)
        self.wait()

    def capture(self):
        self.restore("")

    def rewind(self):
        self.restore(self.work)

    def close(self):
        self.process.communicate()


def timed(action, *args):
    os.sync()  # What the set-up left unwritten is no tool's cost.
    time.sleep(0.05)
    start = time.perf_counter()
    action(*args)
    return time.perf_counter() - start


def stat_walk(folder):
    for entry in os.scandir(folder):
        entry.stat(follow_symlinks=False)
        if entry.is_dir(follow_symlinks=False):
            stat_walk(entry.path)


def write_durably(path, blocks):
    with path.open("wb") as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file.fileno())


def folder_bytes(folder):
    return sum(
        path.stat().st_size for path in folder.rglob("*") if path.is_file() and "-wal" not in path.name
    )


def one_round(name, make, base, files, large_mib, seconds, stored):
    rng, work, repo, copy = random.Random(0), base / "work", base / "repo", base / "copy"
    for number in range(files):
        (folder := work / f"d{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}").write_bytes(rng.randbytes(2048).hex().encode())
    write_durably(work / "model", (rng.randbytes(MIB) for _ in range(large_mib)))
    tool = make(work, repo)
    size = tool.store.stored_bytes if name == "eventflow" else lambda: folder_bytes(repo)
    seconds[FIRST][name].append(timed(tool.capture))
    for _ in range(9 if name in ("eventflow", "git") else 1):
        seconds[UNCHANGED][name].append(timed(tool.capture))
        if name == "eventflow":
            seconds[UNCHANGED]["stat walk"].append(timed(stat_walk, work))
    with (work / "model").open("r+b") as file:
        file.seek(large_mib * MIB // 3)
        file.write(rng.randbytes(large_mib * MIB // 100))
    before = size()
    seconds[PART][name].append(timed(tool.capture))
    stored[name].append(100 * (size() - before) / (large_mib * MIB))
    blocks = [rng.randbytes(MIB) for _ in range(large_mib)]
    (work / "model").unlink()
    write_durably(work / "model", blocks)
    if name == "eventflow":  # Like the capture, it gets no pages that a deleted file has just given back.
        seconds[WHOLE]["write and fsync"].append(timed(write_durably, base / "written", blocks))
    seconds[WHOLE][name].append(timed(tool.capture))
    copy.mkdir()
    seconds[RESTORE][name].append(timed(tool.restore, copy))
    assert (copy / "model").read_bytes() == b"".join(blocks), f"{name} restored the wrong bytes"
    if tool.rewind:
        original = (work / "d0/f0").read_bytes()
        for _ in range(1 if name == "ScienceFlow" else 5):
            (work / "d0/f0").write_text("edited")
            seconds[REWIND][name].append(timed(tool.rewind))
            assert (work / "d0/f0").read_bytes() == original, f"{name} did not rewind"
    tool.close()


def measure(base, options):
    tools, scienceflow_python = {"eventflow": Eventflow}, options.scienceflow_python
    for name, tool in (("git", Git), ("restic", Restic), ("borg", Borg)):
        if shutil.which(name):
            tools[name] = tool
    if scienceflow_python and shutil.which(scienceflow_python):
        tools["ScienceFlow"] = lambda work, repo: ScienceFlow(work, repo, scienceflow_python)
    seconds, stored, spent = {row: defaultdict(list) for row in TARGETS}, defaultdict(list), Counter()
    files, large_mib = round(5000 * options.scale), round(256 * options.scale)
    for _ in range(ROUNDS):
        for name, make in tools.items():
            if spent[name] < PATIENCE_S * options.patience or name == "eventflow":
                began, folder = time.monotonic(), Path(tempfile.mkdtemp(dir=base))
                one_round(name, make, folder, files, large_mib, seconds, stored)
                free_space(folder)
                spent[name] += time.monotonic() - began
    return report(seconds, stored)


def report(seconds, stored):
    def cell(samples, name, unit="s"):
        return Figure(samples[name], unit) if name in samples else "" if name in stored else "missing"

    table, peers = Table(), []
    for row, (rivals, target) in TARGETS.items():
        measured = [Figure(seconds[row][name], name=name) for name in rivals if name in seconds[row]]
        best = min(measured, key=lambda figure: figure.median, default=", ".join(rivals))
        table.add(row, Figure(seconds[row]["eventflow"]), best, at_most=target)
        shown = getattr(best, "name", None)
        peers.append((row, *("above" if name == shown else cell(seconds[row], name) for name in PEERS)))
    peers.append((f"{PART}: stored", *(cell(stored, name, "%") for name in PEERS)))
    table.add(f"{PART}: stored, of the large file", Figure(stored["eventflow"], "%"), at_most=2)
    return f"{table}\n\n{markdown(('work', *PEERS), peers)}"
