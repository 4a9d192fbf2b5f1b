"""Runs and `gc` on a real, small file system."""

import json
import os
import subprocess
import sys

import pytest

from eventflow.core import events as ev
from tests.endpoint import Scripted, call, calls
from tests.harness import answer, assert_sound, column, events_of, playing, research, state_of, with_model

EVENTFLOW = f"{sys.executable} -m eventflow"
FILL = "cat /dev/zero > $(mktemp -p .) 2> /dev/null"


@pytest.fixture
def on_disk(tmp_path):
    """Run a script in a tmpfs of that many MiB. Its folder `run` is then copied to `kept`."""

    def run(mebibytes, script):
        disk = tmp_path / "disk"
        disk.mkdir()
        mount = f"mount -t tmpfs -o size={mebibytes}m none {disk} || exit 77; cd {disk}"
        whole = f"{mount}; ({script}); code=$?; cp -a run {tmp_path / 'kept'}; exit $code"
        done = subprocess.run(["unshare", "-Urm", "sh", "-c", whole], capture_output=True, text=True)
        if (done.returncode == 77 or "unshare:" in done.stderr) and not os.environ.get("CI"):
            pytest.skip("a small file system cannot be mounted here")
        assert "Traceback" not in done.stderr
        return done

    return run


def checkpoint(score, mebibytes):
    return calls(call("bash", command=f"head -c {mebibytes}M /dev/urandom > weights"), answer(score))


def running(toy, server, max_calls):
    return f"{EVENTFLOW} run {toy} --out run {' '.join(with_model(server))} --max-calls {max_calls}"


@pytest.mark.parametrize("mebibytes", [3, 6], ids=["in the database", "in packs"])
def test_a_run_drops_before_its_trainings_find_the_disk_full(toy, tmp_path, on_disk, mebibytes):
    steps = [checkpoint(score, mebibytes) for score in range(1, 13)]
    with Scripted(playing(steps)) as server:
        done = on_disk(14 + 8 * mebibytes, running(toy, server, 14))
    kept = tmp_path / "kept"
    assert done.returncode == 0, done.stdout + done.stderr
    assert column(kept, "SELECT exit_code FROM commands") == [0] * 12
    assert events_of(kept, ev.BlobsDropped) and not events_of(kept, ev.PauseRequested)
    assert (kept / "result" / "code" / "weights").stat().st_size == mebibytes << 20
    assert_sound(kept)


@pytest.mark.parametrize(("mebibytes", "code"), [(42, 0), (36, 3)])
def test_a_result_that_barely_fits_is_written_and_one_that_cannot_is_reported(
    toy, tmp_path, on_disk, mebibytes, code
):
    with Scripted([checkpoint(5, 12)]) as server:
        done = on_disk(mebibytes, f"timeout -s KILL 60 {running(toy, server, 1)}")
    assert done.returncode == code, done.stdout + done.stderr
    assert (tmp_path / "kept/result/code/weights").exists() == (code == 0)
    assert code == 0 or "disk is full" in done.stdout + done.stderr


def test_a_capture_that_finds_no_room_is_repeated_after_a_drop(toy, tmp_path, on_disk):
    steps = [answer(2), *(checkpoint(3, 6) for _ in range(4))]
    steps += [call("bash", command="rm weights"), checkpoint(1, 27)]
    with Scripted(playing(steps)) as server:
        done = on_disk(80, running(toy, server, 8))
    kept = tmp_path / "kept"
    assert done.returncode == 0, done.stdout + done.stderr
    assert events_of(kept, ev.BlobsDropped) and state_of(kept).best.score == 1
    assert_sound(kept)


def test_a_run_goes_on_when_a_command_has_taken_the_last_byte(toy, tmp_path, on_disk):
    steps = [answer(2), *(checkpoint(3, 6) for _ in range(4))]
    # A fixed size, as an endless write would also take the room that a drop makes meanwhile.
    fill = "head -c $(df -B1 --output=avail . | tail -1) /dev/zero > filler; echo new > small"
    steps += [call("bash", command=fill), answer(1)]
    with Scripted(playing(steps)) as server:
        done = on_disk(100, running(toy, server, 8))
    assert done.returncode == 0, done.stdout + done.stderr
    assert state_of(tmp_path / "kept").best.score == 1
    assert_sound(tmp_path / "kept")


def test_a_run_whose_stages_fill_the_disk_pauses_with_advice_that_works(toy, tmp_path, on_disk):
    steps = [answer(9), checkpoint(8, 20), answer(7)]
    with Scripted(playing(steps)) as server:
        script = f"head -c 40M /dev/zero > other; {running(toy, server, 3)}; echo status $?"
        done = on_disk(80, f"{script}; rm other; {EVENTFLOW} resume run")
    assert "status 3" in done.stdout and "freed too little. Free at least" in done.stdout
    assert done.returncode == 0 and state_of(tmp_path / "kept").best.score == 7


@pytest.mark.parametrize("mebibytes", [3, 6], ids=["in the database", "in packs"])
def test_gc_works_with_no_bytes_free_after_the_run_spent_its_reserve(toy, out, tmp_path, on_disk, mebibytes):
    with Scripted(playing([checkpoint(score, mebibytes) for score in range(1, 8)])) as server:
        research(toy, out, server, "--max-calls", 7)
    script = f"cp -a {out} run; rm run/reserve; {FILL}; {EVENTFLOW} gc run --dry-run --json > {tmp_path}/dry"
    done = on_disk(80, f"{script} && {FILL}; {EVENTFLOW} gc run --json")
    assert done.returncode == 0, done.stderr
    tally = json.loads(done.stdout)
    assert tally["blobs"] == json.loads((tmp_path / "dry").read_text())["blobs"] == 4
    assert tally["freed_bytes"] > 3.9 * (mebibytes << 20)
    assert_sound(tmp_path / "kept")


def test_gc_frees_a_pack_whose_live_half_there_is_no_room_to_copy(toy, out, tmp_path, on_disk):
    both = call("bash", command="for name in a b; do head -c 15M /dev/urandom > $name; done")
    with Scripted([both, calls(call("bash", command="rm a"), answer(1))]) as server:
        research(toy, out, server, "--max-calls", 2)
    done = on_disk(80, f"cp -a {out} run; {FILL}; {EVENTFLOW} gc run --json")
    assert json.loads(done.stdout)["freed_bytes"] > 14 << 20
    assert_sound(tmp_path / "kept")
