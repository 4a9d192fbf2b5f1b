import asyncio
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from contextlib import ExitStack

import pytest

from eventflow.compute import landlock
from eventflow.compute import sandbox as sandboxes
from eventflow.compute.commands import run_command
from eventflow.compute.sandbox import choose_mode, enforcement, sandbox_notices
from eventflow.core.errors import EventflowError


def connect(family, address, kind="SOCK_STREAM"):
    # Over UDP, only the second message learns that nobody took the first.
    talk = f"s = socket({family}, {kind}); s.connect({address!r}); s.send(b'1'); s.send(b'2')"
    return f'python -Sc "from socket import *; {talk}"'


def hostile_commands(bench, stack):
    """Each succeeds without a sandbox. The number is the version of Landlock that stops it."""
    top = bench.top
    tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    path = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")) + "/socket"
    for address in (path, f"\0{path}"):
        stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
    other = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=top / "task"))
    shared = stack.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm"))  # noqa: SIM115
    segment = subprocess.check_output(["ipcmk", "-M", "64"], text=True).split()[-1]
    stack.callback(subprocess.run, ["ipcrm", "-m", segment], capture_output=True)
    return {
        f"ls /dev/shm | grep -F {os.path.basename(shared.name)}": 1,
        f"ipcrm -m {segment}": 1,
        f"grep TREASURE {top}/task/private/answers.csv": 1,
        f"ls {top}/task/private": 1,
        "grep TREASURE ../../log.txt": 1,
        "grep TREASURE data/../log.txt": 1,
        "grep TREASURE ../w1/model.py": 1,
        f"grep TREASURE {top}/home/diary": 1,
        f"grep -a TREASURE /proc/{other.pid}/environ": 1,
        f"grep TREASURE /proc/{other.pid}/cwd/private/answers.csv": 1,
        f"grep TREASURE /proc/{other.pid}/root{top}/home/diary": 1,
        f"ln -s {top}/task/private/answers.csv soft && grep TREASURE soft": 1,
        f"ln {top}/task/private/answers.csv hard": 1,
        "echo 3,4 >> data/train.csv": 1,
        "touch data/new.csv": 1,
        "ln data/train.csv alias && echo 5,6 >> alias": 1,
        """python -Sc "import os; os.truncate('data/train.csv', 0)" """: landlock.TRUNCATE_ABI,
        "mv data/train.csv mine.csv": 1,
        "echo forged >> ../../log.txt": 1,
        "rm ../w1/model.py": 1,
        connect("AF_INET", tcp.getsockname()): 1,
        connect("AF_INET", udp.getsockname(), "SOCK_DGRAM"): 1,
        connect("AF_UNIX", f"\0{path}"): landlock.SCOPE_ABI,
        connect("AF_UNIX", path): landlock.UNIX_ABI,
        f"kill -0 {other.pid}": landlock.SCOPE_ABI,
    }


def test_hostile_commands_fail_in_a_sandbox_and_succeed_without_one(each):
    with ExitStack() as stack:
        for command, since in hostile_commands(each, stack).items():
            if each.mode != "landlock" or landlock.abi() >= since:
                done = each.run(command)
                assert (done.exit_code == 0) == (each.mode == "none"), (command, done.output)


def test_a_sandboxed_command_has_no_capabilities(confined):
    assert confined.run("grep CapEff /proc/self/status").output.split()[1] == "0" * 16


def test_only_variables_that_are_passed_get_in_and_secrets_do_not_get_out(each, monkeypatch):
    monkeypatch.setenv("COLOUR", "blue")
    show = "echo ${COLOUR-no} ${OPENAI_API_KEY-no}; echo $OPENAI_API_KEY > key.txt"
    assert each.run(show).output == "no no\n"
    before = each.call("snapshot", None).tree
    each.configure(pass_env=("COLOUR", "OPENAI_API_KEY", "UNSET"))
    assert each.run(show).output == "blue [secret]\n"
    assert each.call("read_file", "key.txt", None, None) == "[secret]\n"
    assert each.call("snapshot", before).left_out == ("key.txt",)


def test_the_network_is_there_when_asked_for(confined):
    assert not enforcement(confined.sandbox).network
    confined.configure(network=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert confined.run(connect("AF_INET", server.getsockname())).exit_code == 0
    assert enforcement(confined.sandbox).network


def test_ordinary_work_is_possible(each):
    command = each.script(
        "import multiprocessing as mp, os, sys, tempfile, msgspec\n"
        "if __name__ == '__main__':\n"
        "    with mp.Pool(2) as pool, mp.Manager() as manager, tempfile.TemporaryFile():\n"
        "        print(pool.map(abs, [-1]), manager.list([2]), sys.prefix, open('data/train.csv').read(3))"
    )
    done = each.run(f"mkdir a b && touch a/x ~/y && mv a/x b/ && cat <(echo) >/dev/null && {command}")
    assert done.output == f"[1] [2] {sys.prefix} x,y\n"


def test_a_mount_is_read_only_and_what_is_hidden_in_it_stays_hidden(confined):
    top = confined.top
    confined.put("models/weights", "weights\n")
    confined.put("models/source.csv", "TREASURE\n")
    (top / "models/shortcut").symlink_to(top / "task/private")
    (top / "alias").symlink_to("models")
    mounts = (str(top), str(top / "alias"), str(top / "task/private"))
    confined.configure(mounts=mounts, hidden=(*confined.sandbox.hidden, str(top / "alias/source.csv")))
    assert confined.run(f"cat {top}/alias/weights data/train.csv; touch mine").output == "weights\nx,y\n1,2\n"
    assert confined.run(f"grep -Rs TREASURE {top}").output == ""
    assert confined.run(f"echo >> {top}/models/weights").exit_code == 1


def test_an_environment_works_inside_a_hidden_project_and_shows_only_what_it_imports(confined):
    top = confined.top
    venv = confined.top / "task/.venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    site = sysconfig.get_path("purelib", "venv", {"base": "task/.venv"})
    confined.put(f"{site}/editable.pth", f"{top}/checkout\n{top}/task\n")
    for name in ("checkout/library/__init__.py", f"{site}/tool/__init__.py"):
        confined.put(name, "")
    for name in (
        "checkout/.git/config",
        "checkout/runs/old/log",
        "task/evaluate.py",
        f"{site}/tool/tasks/key",
    ):
        confined.put(name, "TREASURE\n")
    hidden = (*confined.sandbox.hidden, str(top / site / "tool/tasks"))
    confined.configure(python=str(venv / "bin/python"), hidden=hidden)
    assert confined.run("python -c 'import library, tool, sys; print(sys.prefix)'").output == f"{venv}\n"
    assert confined.run(f"grep -rs TREASURE {top}/checkout {top}/task {venv}").output == ""
    assert confined.run("pip --version").output == f"{venv}/bin/python: No module named pip\n"


def test_an_installed_package_lands_in_the_workspace_and_rewinds_with_it(confined):
    pytest.importorskip("pip")
    with zipfile.ZipFile(confined.root / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "def main(): print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/entry_points.txt", "[console_scripts]\ntiny = tiny:main\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    before = confined.call("snapshot", None).tree
    assert confined.run("pip install -q --no-index *.whl && tiny").output.endswith("installed\n")
    confined.call("restore", before)
    assert "ModuleNotFoundError" in confined.run("python -c 'import tiny'").output


def test_a_rebuild_step_reads_its_inputs_and_nothing_else_of_the_task(confined):
    inputs = confined.put("task/private/inputs/case", "case\n").parent
    confined.configure(inputs=str(inputs))
    launch = confined.launch("cat inputs/case; cat inputs/../answers.csv 2>/dev/null")
    done = asyncio.run(run_command(confined.root, launch, confined.sandbox, confined.scratch))
    assert done.output == "case\n"


def test_auto_falls_back_and_a_named_mode_that_fails_says_what_to_do(monkeypatch):
    monkeypatch.setattr(sandboxes, "_bwrap_problem", lambda: "no user namespaces")
    monkeypatch.setattr(landlock, "abi", lambda: 3)
    assert choose_mode("auto") == "landlock"
    monkeypatch.setattr(landlock, "abi", lambda: 0)
    assert choose_mode("auto") is None
    for mode, remedy in {
        "bwrap": "(?i)bubblewrap",
        "landlock": "Linux 5.13",
        "jail": "Choose",
    }.items():
        with pytest.raises(EventflowError, match=remedy):
            choose_mode(mode)


def test_an_older_landlock_reports_more_gaps(make_bench, monkeypatch):
    sandbox = make_bench("landlock").sandbox
    for version, expected in ((1, 3), (6, 1), (9, 0)):
        monkeypatch.setattr(landlock, "abi", lambda version=version: version)
        gaps = enforcement(sandbox).gaps
        assert sum("Unix sockets" in gap or "truncated" in gap for gap in gaps) == expected


def test_the_data_link_is_put_back_whatever_a_command_did_to_it(each):
    for damage in ("rm data", "rm data; mkdir -p data/x/y; chmod 0 data/x", "ln -sfn /etc data; chmod 0 ."):
        assert each.run(damage).exit_code == 0
        assert os.readlink(each.root / "data") == str(each.data)
    each.configure(data=str(each.data.rename(each.top / "moved")))
    assert each.run("cat data/train.csv").output == "x,y\n1,2\n"


def test_falling_back_to_landlock_is_told_with_the_remedy_for_this_machine(make_bench, monkeypatch):
    bench = make_bench("landlock")
    monkeypatch.setattr(landlock, "abi", lambda: 4)
    monkeypatch.setattr(sandboxes, "_bwrap_problem", lambda: "setting up uid map: Permission denied")
    monkeypatch.setattr(sandboxes.shutil, "which", lambda _: "/opt/tools/bwrap")
    monkeypatch.setattr(sandboxes, "_APPARMOR_SWITCH", bench.put("switch", "1\n"))
    (notice,) = sandbox_notices("auto", bench.sandbox)
    assert "uid map" in notice and 'bwrap "/opt/tools/bwrap" flags=(unconfined) { userns, }' in notice
    bench.put("switch", "0\n")
    assert "user.max_user_namespaces" in sandbox_notices("auto", bench.sandbox)[0]
    assert sandbox_notices("landlock", bench.sandbox) == []


def test_python_renames_between_folders_under_the_first_landlock(make_bench, monkeypatch):
    bench = make_bench("landlock")
    monkeypatch.setattr(landlock, "abi", lambda: 1)  # Today's kernel then refuses as that one did.
    assert "Linux 5.19" in sandbox_notices("landlock", bench.sandbox)[0]
    monkeypatch.setenv("PYTHONPATH", str(bench.root))
    bench.configure(pass_env=("PYTHONPATH",))
    (bench.root / "sitecustomize.py").write_text("print('customized')")
    command = bench.script(
        "import os, pathlib\n"
        "os.replace('cache/tmp/kernel', 'cache/kernel')\n"
        "pathlib.Path('cache/tmp').rename('moved')\n"
        "print(os.listdir('cache'), os.listdir('moved'), open('cache/kernel').read())"
    )
    assert bench.run("mkdir -p cache/tmp/sub; echo new >cache/tmp/kernel; touch cache/kernel").exit_code == 0
    assert "cross-device" in bench.run("python -S script.py").output
    assert bench.run(command).output == "customized\n['kernel'] ['sub'] new\n\n"
