"""`gc`, `--disk`, `fork` and `export`: which bytes are kept, and who owns them."""

import json
import shutil

import pytest

from eventflow.audit.storage import storage
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from tests.audit.tampering import contents, log_bytes
from tests.endpoint import Scripted, call, calls, text_of
from tests.harness import answer, cli, column, playing, query, research, state_of, with_model


def rejected(run):
    return f"event:{column(run, 'SELECT evaluation_seq FROM gate_decisions WHERE NOT accepted')[0]}"


def gc(run, *options):
    return json.loads(cli("gc", run, "--json", *options).stdout)


def checked(run):
    cli("verify", run)
    cli("replay", run, "--check", "--strict")


def test_gc_drops_only_what_nothing_needs_and_replay_names_it(run, tmp_path):
    cli("replay", run, "--to", "stage:1", "--into", tmp_path / "before")
    with History.open(run) as history:
        held = storage(history, history.state())
    assert (held["stages"] // 100_000, held["droppable"] // 100_000) == (54, 16)
    tally = gc(run)
    assert (tally["blobs"], tally["content_bytes"]) == (4, 1_600_000) and tally["freed_bytes"] > 1_500_000
    checked(run)
    cli("replay", run, "--to", "stage:1", "--into", tmp_path / "after")
    assert contents(tmp_path / "after") == contents(tmp_path / "before")
    assert "weights.bin  (not stored)" in cli("replay", run, "--to", rejected(run)).stdout
    for words in (
        ["replay", run, "--to", rejected(run), "--into"],
        ["fork", run, "--at", rejected(run), "--out"],
    ):
        assert "dropped to save space: weights.bin" in cli(*words, tmp_path / "none", code=2).stderr
    assert not (tmp_path / "none").exists() and gc(run)["blobs"] == 0


def test_a_dry_run_changes_nothing_and_alone_works_on_a_live_run(run):
    before = log_bytes(run)
    with RunFolder(run).lock():
        assert gc(run, "--dry-run")["blobs"] == 4
        assert "in use by pid" in cli("gc", run, code=2).stderr
    assert log_bytes(run) == before


@pytest.mark.parametrize("deletions", [0, 1, 2])
def test_gc_finishes_a_drop_that_a_crash_cut_short(run, monkeypatch, deletions):
    left, delete = [deletions], Database.write_in_batches
    before = gc(run, "--dry-run")["stored_bytes"]

    def dying(*arguments):
        if left[0] == 0:
            raise KeyboardInterrupt
        left[0] -= 1
        delete(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Database, "write_in_batches", dying)
        patch.setattr(BlobStore, "_repack", dying)
        cli("gc", run, code=130)
    checked(run)
    assert before - gc(run)["stored_bytes"] > 1_500_000
    checked(run)


def test_a_file_with_the_bytes_of_a_tree_does_not_take_that_tree_with_it(toy, out):
    def script(request):
        if len(server.requests) == 1:
            return call("bash", command="touch one two")
        with History.open(out) as history:
            listing = trees.encode(trees.entries(history.blobs, history.state().workers["w0"].workspace.tree))
        twin = f"printf '{''.join(f'{chr(92)}{byte:03o}' for byte in listing)}' > twin"
        return calls(call("bash", command=twin), call("bash", command="rm *o twin"), answer(1))

    with Scripted(script) as server:
        research(toy, out, server, "--max-calls", 2)
    (twin,) = column(out, "SELECT blob FROM file_changes WHERE path = 'twin' AND blob IS NOT NULL")
    assert twin in column(out, "SELECT payload ->> '$.tree' FROM events")
    gc(out)
    checked(out)


def test_rejected_checkpoints_are_dropped_under_a_disk_limit_and_stages_survive(toy, out, tmp_path):
    def checkpoint(score):
        return calls(call("bash", command="head -c 2M /dev/urandom > weights"), answer(score))

    acts = [checkpoint(score) for score in range(1, 13)]
    with Scripted(playing(acts)) as server:
        status = research(toy, out, server, "--max-calls", 14, "--disk", "16M")
    assert status["stop_reason"] == "calls" and len(column(out, "SELECT seq FROM evaluations")) == 12
    assert column(out, "SELECT count(*) FROM events WHERE type = 'blobs_dropped'")[0] > 0
    assert state_of(out).disk.stored_bytes < 16 << 20
    cli("replay", out, "--to", "stage:1", "--into", tmp_path / "stage")
    assert (tmp_path / "stage" / "weights").stat().st_size == 2 << 20
    checked(out)


def test_a_run_whose_stages_outgrow_the_disk_limit_pauses(toy, out):
    acts = [calls(call("bash", command="head -c 2M /dev/urandom > weights"), answer(-n)) for n in range(9)]
    with Scripted(playing(acts)) as server:
        assert research(toy, out, server, "--max-calls", 9, "--disk", "8M", code=3)["stop_reason"] == "disk"
    assert gc(out)["blobs"] == 0
    checked(out)


def test_an_unchanged_file_is_stored_once_and_the_log_grows_in_step(toy, out):
    def size_after(steps):
        cli("resume", out, "--max-calls", 1 + steps)
        with History.open(out) as history:
            return history.blobs.stored_bytes() - first

    def script(request):
        if len(server.requests) == 1:
            return calls(call("bash", command="head -c 5M /dev/urandom > weights"), answer(1))
        return call("write_file", path="step.txt", content=str(len(server.requests)))

    with Scripted(script) as server:
        research(toy, out, server, "--max-calls", 1)
        first = 5 << 20
        half, whole = size_after(25), size_after(50)
    assert 0 < half < whole <= 2 * half < 5 << 20


def test_a_fork_in_the_middle_of_a_command_goes_on_without_its_parent(run, tmp_path):
    seq, fork = column(run, "SELECT seq FROM events WHERE type = 'command_started'")[1], tmp_path / "fork"
    before, shared = log_bytes(run), query(run, "SELECT * FROM events WHERE seq <= ?", seq)
    cli("fork", run, "--at", f"event:{seq}", "--out", fork)
    assert log_bytes(run) == before
    shutil.rmtree(run)
    with Scripted([calls(call("bash", command="cat train.sh answer.txt"), answer(1))]) as server:
        cli("resume", fork, *with_model(server), "--max-calls", 3, "-m", "Try one.")
    assert "Try one." in text_of(server.requests[0]) and server.refusals == []
    assert query(fork, "SELECT * FROM events WHERE seq <= ?", seq) == shared
    assert column(fork, "SELECT parent FROM run_info") == [None, str(run), None]
    (_, interrupted, last) = query(fork, "SELECT outcome, output FROM commands")
    assert interrupted[0] == "interrupted" and last[1].strip().endswith("echo 7 > answer.txt\n5")
    assert column(fork, "SELECT score FROM stages") == [5, 1]
    checked(fork)


def test_a_fork_at_any_event_is_a_sound_paused_run(run, tmp_path):
    firsts = column(run, "SELECT min(seq) FROM events GROUP BY type")
    for seq in firsts:
        cli("fork", run, "--at", f"event:{seq}", "--out", tmp_path / str(seq))
        assert state_of(tmp_path / str(seq)).status == "paused"
        checked(tmp_path / str(seq))


def test_a_fork_says_which_files_its_parent_had_dropped(run, tmp_path):
    gc(run)
    cli("fork", run, "--at", "best", "--out", tmp_path / "fork")
    assert "dropped or left out" in cli("verify", tmp_path / "fork").stdout


def test_an_export_is_one_small_file_that_reads_like_the_run(run, tmp_path):
    slim, full = tmp_path / "exports" / "slim.db", tmp_path / "exports" / "full.db"
    cli("export", run, "--out", slim)
    cli("export", run, "--out", full, "--full")
    assert slim.stat().st_size < 400_000 < 7_000_000 < full.stat().st_size
    for words in (["sql", "SELECT * FROM events"], ["diff"], ["replay", "--check"]):
        assert cli(words[0], slim, *words[1:]).stdout == cli(words[0], run, *words[1:]).stdout
    cli("export", slim, "--out", tmp_path / "again.db", "--full")
    checked(tmp_path / "again.db")
    assert "weights.bin" in cli("fork", slim, "--at", "best", "--out", tmp_path / "no", code=2).stderr
    cli("replay", full, "--to", "best", "--into", tmp_path / "best")
    assert contents(tmp_path / "best") == contents(run / "workers" / "w0")
    assert "already exists" in cli("export", run, "--out", slim, code=2).stderr
    assert "is an export" in cli("gc", slim, code=2).stderr
    assert sorted(path.name for path in slim.parent.iterdir()) == ["full.db", "slim.db"]
