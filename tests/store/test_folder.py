import os
import signal
import socket
import threading
from types import SimpleNamespace

import pytest

from eventflow.core.errors import EventflowError
from eventflow.store.folder import RESERVE_BYTES, RunFolder


def test_a_second_writer_is_told_the_first_ones_pid(tmp_path):
    folder = RunFolder(tmp_path / "run")
    assert folder.holder() is None
    with folder.lock():
        with pytest.raises(EventflowError, match=f"pid {os.getpid()} "), folder.lock():
            pass
        assert folder.holder() == (socket.gethostname(), os.getpid())
    assert folder.holder() is None


def test_the_lock_dies_with_its_holder_though_a_child_lives_on(tmp_path, in_child):
    folder = RunFolder(tmp_path)
    waiting, release = os.pipe()
    forked, tell = os.pipe()

    def controller():
        with folder.lock():
            if os.fork() == 0:
                os.write(tell, b".")
                os.read(waiting, 1)
                os._exit(0)
            os.read(forked, 1)
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        assert in_child(controller) == -signal.SIGKILL
        assert folder.holder() is None
        with folder.lock():
            assert folder.holder()[1] == os.getpid()
    finally:
        os.write(release, b".")


def test_asking_for_the_holder_never_turns_a_controller_away(tmp_path):
    folder = RunFolder(tmp_path)
    stop = threading.Event()
    seen = set()

    def ask():
        while not stop.wait(0.0001):
            seen.add(folder.holder())

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        for _ in range(300):
            with folder.lock():
                pass
    finally:
        stop.set()
        thread.join()
    assert seen <= {None, (socket.gethostname(), os.getpid())}


def test_another_hosts_lock_counts_only_on_a_network_file_system(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    mounts = [SimpleNamespace(mountpoint="/", fstype="ext4")]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    (tmp_path / "lock").write_text("elsewhere 7\n")
    with folder.lock():
        assert folder.network_file_system() is None
    (tmp_path / "lock").write_text("elsewhere 7\n")
    mounts.append(SimpleNamespace(mountpoint=str(tmp_path.resolve()), fstype="nfs4"))
    assert (folder.network_file_system(), folder.holder()) == ("nfs4", ("elsewhere", 7))
    with pytest.raises(EventflowError, match="pid 7 on elsewhere"), folder.lock():
        pass


def test_the_reserve_takes_real_room_and_gives_it_back(tmp_path):
    folder = RunFolder(tmp_path)
    folder.reserve()
    folder.reserve()
    assert (tmp_path / "reserve").stat().st_blocks * 512 >= RESERVE_BYTES
    folder.release_reserve()
    assert os.listdir(tmp_path) == []


def test_a_workers_name_cannot_lead_out_of_the_run(tmp_path):
    with pytest.raises(EventflowError, match="not the name of a worker"):
        RunFolder(tmp_path).workspace("../..")
