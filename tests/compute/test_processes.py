import asyncio
import os
import signal
import subprocess
import sys
import time

import msgspec
import psutil
import pytest

from eventflow.compute.commands import run_trusted
from eventflow.compute.interface import Process
from eventflow.compute.processes import reap
from eventflow.store.folder import output_path

ESCAPEES = "(setsid sleep 300 &); nohup sleep 300 >/dev/null 2>&1 & "
CONTROLLER = """
import asyncio, pathlib, sys, msgspec
from eventflow.compute.commands import CommandRunner
from eventflow.compute.interface import Launch, Sandbox
root, launch, sandbox, scratch = msgspec.json.decode(sys.argv[1], type=tuple[str, Launch, Sandbox, str])
command = CommandRunner(pathlib.Path(root), launch, sandbox, pathlib.Path(scratch))
asyncio.run(command.run(lambda process: print(msgspec.json.encode(process).decode(), flush=True)))
"""


def start_controller(bench, command):
    job = [
        str(bench.root),
        bench.launch(command + " touch ready; sleep 300"),
        bench.sandbox,
        str(bench.scratch),
    ]
    argv = [sys.executable, "-c", CONTROLLER, msgspec.json.encode(job).decode()]
    controller = subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True)
    with controller.stdout:
        process = msgspec.json.decode(controller.stdout.readline(), type=Process)
    asyncio.run(bench.until((bench.root / "ready").exists))
    return controller, process


def test_a_command_gives_its_output_and_exit_code(each):
    done = each.run("echo out; echo err >&2; cat; yes | head -1; exit 3")
    assert (done.outcome, done.exit_code, done.output) == ("exited", 3, "out\nerr\ny\n")
    assert each.run("kill -9 $$").exit_code == 137
    assert [path.name for path in each.scratch.iterdir()] == ["home"]


def test_nothing_outlives_a_command(each):
    assert each.run(ESCAPEES + "sleep 0.1").exit_code == 0
    assert not each.alive()


def test_ten_time_outs_are_each_reported_and_leave_no_process(each):
    command = each.script("while True: pass") + "; echo done"

    async def ten():
        return await asyncio.gather(*(each.start(command, id=n, timeout_ms=300) for n in range(10)))

    for done in asyncio.run(ten()):
        assert (done.outcome, done.exit_code) == ("timed_out", None)
        assert "time limit" in done.detail
        assert "done" not in done.output
    assert not each.alive()


def test_training_gets_the_warning_and_the_grace_even_when_its_shell_dies_first(each):
    command = each.script(
        "import signal, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), print('saved'), sys.exit()))\n"
        "open('ready', 'w'); time.sleep(300)"
    )

    async def stopped():
        running = each.start(command + "; echo next")
        await each.until((each.root / "ready").exists)
        await each.workspace.stop(1)
        return await running

    done = asyncio.run(stopped())
    assert (done.outcome, done.output) == ("interrupted", "saved\n")


def test_a_cancelled_command_that_ignores_the_warning_is_killed(bench):
    async def cancelled():
        running = bench.start("trap '' TERM; " + ESCAPEES + "touch ready; sleep 300")
        await bench.until((bench.root / "ready").exists)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert not bench.alive()

    asyncio.run(cancelled())


def test_a_command_can_be_stopped_before_it_has_started(bench):
    async def stopped():
        running = bench.start("sleep 300")
        await asyncio.sleep(0)
        await bench.workspace.close()
        return await running

    assert asyncio.run(stopped()).outcome == "interrupted"


def test_a_killed_controller_leaves_no_process_and_the_next_one_clears_its_files(each):
    controller, process = start_controller(each, ESCAPEES)
    helpers = psutil.Process(controller.pid).children(recursive=True)
    assert process.pid in [helper.pid for helper in helpers]
    assert controller.pid not in [os.getsid(helper.pid) for helper in helpers]  # Ctrl-C cannot reach them.
    controller.kill()
    controller.wait()

    def running():
        states = psutil.process_iter(["status"])
        return [p for p in states if p in helpers and p.info["status"] != psutil.STATUS_ZOMBIE]

    asyncio.run(each.until(lambda: not running() and not each.alive()))
    each.run("true")
    assert [path.name for path in each.scratch.iterdir()] == ["home"]


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_reap_kills_what_a_failed_supervisor_left_and_spares_a_stranger(make_bench, fate):
    bench = make_bench("none")
    controller, process = start_controller(bench, ESCAPEES)
    os.kill(controller.pid, signal.SIGSTOP)
    os.kill(process.pid, fate)
    controller.kill()
    controller.wait()
    reap(msgspec.structs.replace(process, started=process.started - 1))
    reap(msgspec.structs.replace(process, host="elsewhere"))
    assert len(bench.alive()) >= 3
    reap(process)
    assert not bench.alive()
    bench.run("true")


def test_a_command_whose_supervisor_is_killed_is_interrupted_and_leaves_nothing(each):
    async def orphaned():
        processes = []
        running = each.start(ESCAPEES + "touch ready; sleep 300", processes.append)
        await each.until(lambda: processes and (each.root / "ready").exists())
        os.kill(processes[0].pid, signal.SIGKILL)
        return await running

    assert asyncio.run(orphaned()).outcome == "interrupted"
    assert not each.alive()


def test_a_command_of_any_length_runs_and_a_nul_is_explained(each):
    assert each.run(f"printf %s {'x' * 1_000_000} | wc -c").output == "1000000\n"
    assert each.run("echo é \ud800").output == "é ?\n"
    assert "NUL" in each.run("echo \0").output


def test_a_command_knows_its_lease_and_deadline(each):
    core = max(os.sched_getaffinity(0))
    show = 'nproc; nice; echo $OPENBLAS_NUM_THREADS "[${CUDA_VISIBLE_DEVICES-unset}]" $EVENTFLOW_DEADLINE'
    *lease, deadline = each.run(show, cpus=(core,)).output.split()
    assert lease == ["1", str(os.nice(0)), "1", "[]"]
    assert 30 < int(deadline) - time.time() <= 60
    assert each.run(show, shared=True).output.split()[1:3] == [str(min(os.nice(0) + 10, 19)), "1"]
    assert each.run("grep Cpus_allowed_list /proc/self/status", cpus=(core,)).output.split()[1] == str(core)


def test_usage_counts_children_that_have_ended(each):
    burn = each.script("import time\nheld = b'x' * 60_000_000\nwhile time.process_time() < 0.2: pass")
    usage = each.run(f"{burn}; {burn}").usage
    assert 400 <= usage.cpu_ms <= usage.elapsed_ms + 100
    assert 60e6 < usage.peak_memory_bytes < 110e6


def test_memory_is_limited_but_shared_pages_count_once(bench):
    forks = "import os, time\nheld = b'x' * 60_000_000\nos.fork(); os.fork(); os.fork()\n"
    assert bench.run(bench.script(forks + "time.sleep(0.8)"), memory_bytes=150 << 20).outcome == "exited"
    done = bench.run(bench.script(forks + "own = b'y' * 20_000_000; time.sleep(300)"), memory_bytes=150 << 20)
    assert done.outcome == "out_of_memory"
    assert "150.0 MiB" in done.detail


@pytest.mark.parametrize("folder", [".", "$TMPDIR", "~"])
def test_a_command_that_passes_the_disk_limit_is_interrupted(bench, folder):
    done = bench.run(f"head -c 3000000 /dev/urandom > {folder}/big; sleep 300", disk_bytes=1 << 20)
    assert done.outcome == "interrupted"
    assert "disk limit is 1.0 MiB" in done.detail


def test_a_stall_is_ended_but_a_silent_busy_job_is_spared(bench):
    busy = bench.script("import time\nend = time.time() + 2\nwhile time.time() < end: pass")

    async def both():
        return await asyncio.gather(
            bench.start("sleep 300", stall_ms=800), bench.start(busy, id=2, stall_ms=800)
        )

    assert [done.outcome for done in asyncio.run(both())] == ["stalled", "exited"]


def test_the_latest_output_is_on_disk_only_while_the_command_runs(bench):
    live = output_path(bench.scratch, 1)
    bench.configure(pass_env=("OPENAI_API_KEY",))

    async def watched():
        running = bench.start("echo epoch 1 $OPENAI_API_KEY; sleep 300")
        await bench.until(lambda: live.exists() and live.read_text())
        assert live.read_text() == await bench.workspace.tail(1) == "epoch 1 [secret]\n"
        await bench.workspace.stop(1)
        await running

    asyncio.run(watched())
    assert not live.exists()


def test_an_evaluator_that_loops_and_ignores_sigterm_is_killed_at_its_time_out(bench):
    argv = ["sh", "-c", "trap '' TERM; setsid sleep 300 & while :; do sleep 1; done"]
    done = asyncio.run(run_trusted(argv, bench.root, timeout_ms=300))
    assert (done.outcome, done.exit_code) == ("timed_out", None)
    assert not bench.alive()


def test_an_evaluator_has_the_environment_without_secrets_and_keeps_a_long_last_line(bench, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f".::{os.getcwd()}:/some/library")
    monkeypatch.setenv("COLOUR", "blue")
    script = "echo $COLOUR ${OPENAI_API_KEY-none} $PYTHONPATH >&2; seq 1000000; printf '%01000000d\n' 7"
    done = asyncio.run(run_trusted(["sh", "-c", script], bench.root, timeout_ms=60_000))
    assert done.stderr == "blue none /some/library\n"
    assert done.stdout.splitlines()[-1] == "7".zfill(1_000_000)
    assert len(done.stdout) < 1_020_000


def test_a_missing_evaluator_is_named(bench):
    done = asyncio.run(run_trusted(["no-such-program"], bench.root, timeout_ms=60_000))
    assert done.exit_code == 127
    assert "no-such-program" in done.stderr


def test_a_cancelled_thread_does_not_hold_up_the_exit():
    code = (
        "import asyncio, time; from eventflow.compute.threads import in_thread\n"
        "try: asyncio.run(asyncio.wait_for(in_thread(time.sleep, 300), 0.05))\n"
        "except TimeoutError: print('left')"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60).stdout == b"left\n"
