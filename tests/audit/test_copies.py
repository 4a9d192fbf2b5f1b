"""`export` and `fork` beside a drop, and when they are signalled."""

import json
import os
import signal
import subprocess
import sys

import pytest

from eventflow.store.blobs import BlobStore
from tests.harness import assert_sound, cli, column, spawn

# The command waits, half-way through its copy, to be signalled.
STALLED = """
import sys, time
from eventflow.cli.main import main
from eventflow.store.log import Log
Log.copy_from = lambda *_: (print(flush=True), time.sleep(60))
main(sys.argv[1:])
"""


@pytest.fixture
def dropping(run, monkeypatch):
    """Another process drops the run's files just as the first large one is to be read."""
    stream, dropped = BlobStore.stream, []

    def racing(store, blob):
        if not dropped and (store.size(blob) or 0) > 300_000:
            dropped.append(spawn("gc", run).communicate())
        return stream(store, blob)

    monkeypatch.setattr(BlobStore, "stream", racing)


def test_a_full_export_lists_what_was_dropped_as_it_was_made(run, tmp_path, dropping):
    said = json.loads(cli("export", run, "--full", "--out", tmp_path / "full.db", "--json").stdout)
    assert said["left_out"] == 4
    assert_sound(tmp_path / "full.db")
    cli("replay", tmp_path / "full.db", "--to", "best", "--into", tmp_path / "best")


def test_a_fork_logs_what_was_dropped_as_it_was_made(run, tmp_path, dropping):
    cli("fork", run, "--at", "best", "--out", tmp_path / "fork")
    assert "as recorded: 4" in cli("verify", tmp_path / "fork").stdout


def test_a_fork_whose_own_workspace_is_dropped_meanwhile_is_refused_by_name(run, tmp_path, dropping):
    seq = column(run, "SELECT evaluation_seq FROM gate_decisions WHERE NOT accepted")[0]
    refusal = cli("fork", run, "--at", f"event:{seq}", "--out", tmp_path / "fork", code=2).stderr
    assert "dropped to save space: weights.bin" in refusal and not (tmp_path / "fork").exists()


@pytest.mark.parametrize(
    ("words", "number", "status"),
    [
        (["export"], signal.SIGTERM, -signal.SIGTERM),
        (["fork", "--at", "best"], signal.SIGHUP, -signal.SIGHUP),
        (["export"], signal.SIGINT, 130),
    ],
)
def test_a_signal_leaves_no_temporary_folder(run, tmp_path, words, number, status):
    folder = tmp_path / "copies"
    with subprocess.Popen(
        [sys.executable, "-c", STALLED, *words, run, "--out", folder / "copy"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        assert os.listdir(folder)
        process.send_signal(number)
    assert (process.returncode, os.listdir(folder)) == (status, [])
