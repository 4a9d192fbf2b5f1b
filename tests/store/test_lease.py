"""Hosts are processes with names of their own, on a disk that passes for NFS and carries no flock."""

import os
import signal
import subprocess
import sys
import time

import pytest

from eventflow.store import lease
from eventflow.store.database import Database
from eventflow.store.folder import RunFolder
from tests.harness import column

HOST = """
import os, sys, time, types
from pathlib import Path
from eventflow.store import folder, lease
from eventflow.store.database import Database
from eventflow.store.history import History

lease.RENEW_S, lease.VALID_S, lease.EXPIRY_S = 0.1, 0.6, 1.2
os.uname = lambda: types.SimpleNamespace(nodename=sys.argv[2])
folder.RunFolder.network_file_system = lambda self: "nfs4"
if sys.argv[3] == "local":
    folder._try_lock = lambda file, kind: True
run = folder.RunFolder(Path(sys.argv[1]))
with run.lock(), History(Database.open(run.database, writable=True), run) as history:
    print("locked", flush=True)
    for line in sys.stdin:
        print(history.log.append(None, sys.argv[2], b"{}"), flush=True)
"""


@pytest.fixture
def host(tmp_path):
    Database.create(tmp_path / "events.db").close()
    started = []

    def start(name, flock="local"):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        argv = [sys.executable, "-c", HOST, tmp_path, name, flock]
        started.append(subprocess.Popen(argv, text=True, bufsize=1, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def has_lock(process):
    return process.stdout.readline() == "locked\n"


def append(process):
    process.stdin.write("\n")
    return int(process.stdout.readline())


def test_exactly_one_host_takes_over_after_a_kill(host, tmp_path):
    first = host("a")
    assert has_lock(first)
    append(first)
    first.kill()
    rivals = [host(name) for name in "bcd"]
    (winner,) = [rival for rival in rivals if has_lock(rival)]
    assert append(winner) == 2
    assert "pid" in winner.communicate()[1]
    assert (tmp_path / "lock").read_text() == ""


def test_a_live_host_is_never_joined_whatever_the_clocks_say(host, tmp_path):
    first = host("a")
    assert has_lock(first)
    second = host("b")
    while second.poll() is None:
        os.utime(tmp_path / "lock", (0, 0))
        time.sleep(0.005)
    assert f"in use by pid {first.pid} on a" in second.stderr.read()
    assert append(first) == 1


@pytest.mark.parametrize("flock", ["local", "shared"])
def test_a_frozen_host_that_lost_its_lock_writes_nothing_more(host, tmp_path, flock):
    first = host("a", flock)
    assert has_lock(first)
    append(first)
    first.send_signal(signal.SIGSTOP)
    first.stdin.write("\n")
    second = host("b", flock)
    assert has_lock(second)
    first.send_signal(signal.SIGCONT)
    assert first.wait(30) == 1
    assert "has left the run" in first.stderr.read()
    assert append(second) == 2
    assert column(tmp_path, "SELECT type FROM events") == ["a", "b"]


def test_a_frozen_host_goes_on_if_no_other_came(host):
    first = host("a")
    assert has_lock(first)
    for seq in (1, 2):
        first.send_signal(signal.SIGSTOP)
        time.sleep(0.7)
        first.send_signal(signal.SIGCONT)
        assert append(first) == seq


def test_readers_see_a_dead_hosts_run_as_having_no_controller(host, tmp_path, monkeypatch):
    monkeypatch.setattr(RunFolder, "network_file_system", lambda self: "nfs4")
    monkeypatch.setattr(lease, "RENEW_S", 0.3)
    first = host("a")
    assert has_lock(first)
    os.utime(tmp_path / "lock", (0, 0))
    assert RunFolder(tmp_path).holder() == ("a", first.pid)
    first.kill()
    first.wait()
    os.utime(tmp_path / "lock", (0, 0))
    assert RunFolder(tmp_path).holder() is None
