"""The layout of a run's folder, and the lock that gives it one writer."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from io import FileIO
from pathlib import Path

from eventflow.core.errors import EventflowError
from eventflow.store import lease
from eventflow.store.atomic import write_atomically
from eventflow.store.database import disk_errors
from eventflow.store.lease import Lease, Record, open_nofollow, read_record

RESERVE_BYTES = 4 << 20
_NETWORK_TYPES = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "afs", "9p", "wekafs")
_NETWORK_FUSE = ("sshfs", "glusterfs", "gcsfuse", "s3fs", "rclone", "juicefs", "ceph")
_NETWORK_PREFIXES = (*_NETWORK_TYPES, *(f"fuse.{name}" for name in _NETWORK_FUSE))
_held: set[FileIO] = set()


def _close_in_child() -> None:
    """A forked child that kept the descriptor would keep the lock after the controller's death."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_close_in_child)


def _try_lock(file: FileIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _open_or_create(path: str, flags: int) -> int:
    return open_nofollow(path, flags | os.O_CREAT)


def output_path(scratch: Path, command_seq: int) -> Path:
    """Where the latest output of a command is kept, from its first second until it ends."""
    return scratch / "output" / f"{command_seq}.txt"


def scoring_prefix(worker: str | None) -> str:
    """How the temporary folder of a worker's measurement starts, so that a reader can find its output."""
    return f"scoring-{worker or 'final'}-"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "events.db"
        self.packs = path / "packs"
        self.result = path / "result"
        self.cache = path / "cache"
        self._lock = path / "lock"
        self._reserve = path / "reserve"

    def workspace(self, worker: str) -> Path:
        if worker in ("", ".", "..") or "/" in worker or "\0" in worker:
            raise EventflowError(f"{worker!r} is not the name of a worker. Workers are named like w0.")
        return self.path / "workers" / worker

    def scratch(self, worker: str) -> Path:
        """The worker's home, temporary folders and live output."""
        return self.cache / "scratch" / worker

    def latest_output(self, worker: str, command_seq: int) -> str:
        """What a command has printed, while it runs or after a crash has cut it short."""
        try:
            return output_path(self.scratch(worker), command_seq).read_text("utf-8", errors="replace")
        except OSError:
            return ""

    def measurement_output(self, worker: str | None) -> str:
        """What the command that eventflow runs for a score has printed so far."""
        with suppress(OSError):
            for folder in (self.cache / "temp").glob(f"{scoring_prefix(worker)}*"):
                for scratch in (folder / "scratch", *folder.glob("step-*/scratch")):
                    if (path := output_path(scratch, 0)).is_file():
                        return path.read_text("utf-8", errors="replace")
        return ""

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only writer. The kernel releases the lock when this process dies, or its lease expires."""
        with ExitStack() as stack:
            with disk_errors(self._lock):
                self.path.mkdir(parents=True, exist_ok=True)
                self._remove_expired_lock()
                file = stack.enter_context(FileIO(self._lock, "r+", opener=_open_or_create))
                self._acquire(file)
                file.truncate(0)
                ours = Lease(self._lock, file) if self.network_file_system() else None
                if ours is None:
                    file.write(Record(os.uname().nodename, os.getpid()).encode())
                elif not ours.sign():
                    raise self._in_use()
            _held.add(file)
            try:
                with ours.renewing() if ours else nullcontext():
                    yield
            finally:
                _held.discard(file)
                if not file.closed:
                    file.truncate(0)

    def _remove_expired_lock(self) -> None:
        """Delete the file, since a file server may keep the flock of a host that has died."""
        record = self._remote_record()
        if record is None:
            return
        if not record.token:
            raise EventflowError(
                f"The run in {self.path} is locked by pid {record.pid} on {record.host}, another host. "
                f"Stop it there or, if that process is gone, delete {self._lock}."
            )
        if lease.stays_unchanged(self._lock, record, 2 * lease.RENEW_S):
            logging.getLogger(__name__).warning(
                f"pid {record.pid} on {record.host} has stopped renewing its lock on {self.path}. "
                f"Waiting {lease.EXPIRY_S:g} s for it to expire."
            )
            if lease.wait_and_claim(self._lock, record):
                self._lock.unlink(missing_ok=True)

    def _acquire(self, file: FileIO) -> None:
        # `holder` takes the lock for an instant, so one failed try does not mean that a controller has it.
        deadline = time.monotonic() + 0.5
        while not _try_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise self._in_use()
            time.sleep(0.01)
        if self._remote_record():
            raise self._in_use()

    def _in_use(self) -> EventflowError:
        record = read_record(self._lock)
        holder = f"pid {record.pid} on {record.host}" if record else "another process"
        return EventflowError(f"The run in {self.path} is in use by {holder}. Wait for it, or stop it first.")

    def _remote_record(self) -> Record | None:
        """A network file system may not carry locks between hosts, so there the record counts."""
        record = read_record(self._lock)
        if record and record.host != os.uname().nodename and self.network_file_system():
            return record
        return None

    def holder(self) -> tuple[str, int] | None:
        """The host and pid of the controller that is alive now."""
        with suppress(OSError), FileIO(self._lock, opener=open_nofollow) as file:
            if record := self._remote_record():
                return None if self._looks_expired(record) else (record.host, record.pid)
            # A controller holds the lock for a moment before it writes its record, and after it clears it.
            for _ in range(200):
                if _try_lock(file, fcntl.LOCK_SH):
                    fcntl.flock(file, fcntl.LOCK_UN)
                    return None
                if record := read_record(self._lock):
                    return record.host, record.pid
                time.sleep(0.01)
        return None

    def _looks_expired(self, record: Record) -> bool:
        """A quick answer for readers, which never grants the lock."""
        if not record.token:
            return False
        if lease.seen_for_s(self._lock, record) > lease.EXPIRY_S:
            return True
        # An old mtime alone may only mean that the clocks differ.
        is_old = time.time() - self._lock.stat().st_mtime > lease.EXPIRY_S
        return is_old and lease.stays_unchanged(self._lock, record, 2 * lease.RENEW_S)

    def note_published(self, seq: int) -> None:
        with suppress(OSError):
            write_atomically(self.cache / "published", str(seq).encode())

    def published_seq(self) -> int:
        """The event up to which `result/` is known to be up to date."""
        try:
            return int((self.cache / "published").read_bytes())
        except (OSError, ValueError):
            return 0

    def reserve(self) -> None:
        """Set room aside, so that a pause can still be logged once the disk is full."""
        self.release_reserve()
        with disk_errors(self._reserve):
            try:
                with self._reserve.open("xb") as file:
                    os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
            except OSError:
                self.release_reserve()
                raise

    def release_reserve(self) -> None:
        with disk_errors(self._reserve):
            self._reserve.unlink(missing_ok=True)

    def network_file_system(self) -> str | None:
        """The type of the file system, if it is one on which SQLite's WAL is unsafe between hosts."""
        import psutil

        path = self.path.resolve()
        mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
        if not mounts:
            return None
        # The deepest mount holds the path. Of several at one place, the last one hides the others.
        kind: str = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
        return kind if kind.startswith(_NETWORK_PREFIXES) else None
