"""The lease that keeps a run to one writer on a network file system, where flock may not cross hosts.

The holder rewrites the lock file every `RENEW_S`. Another host may replace a file that it has seen unchanged
for `EXPIRY_S`. The holder writes to the run only within `VALID_S` of a renewal. Each side measures on its
own clock, so the hosts need not agree on the time.

A holder that was frozen for longer competes with the other hosts for a claim: a folder that only one of them
can create.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple, NoReturn

RENEW_S = 2.0
VALID_S = 20.0
EXPIRY_S = 60.0

held: list["Lease"] = []
_first_seen: dict[Path, tuple["Record", float]] = {}

os.register_at_fork(after_in_child=held.clear)


class Record(NamedTuple):
    """What a lock file says. A holder with no lease, as on a local disk, writes only its host and pid."""

    host: str
    pid: int
    token: str = ""
    renewals: int = 0
    claims: int = 0

    def encode(self) -> bytes:
        lease = f"{self.token} {self.renewals} {self.claims}\n" if self.token else ""
        return f"{self.host} {self.pid}\n{lease}".encode()


def open_nofollow(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)


def read_record(path: Path) -> Record | None:
    """Opens the file anew, which makes a network file system check its cache."""
    try:
        with FileIO(path, opener=open_nofollow) as file:
            text = os.pread(file.fileno(), 512, 0).decode(errors="replace")
    except FileNotFoundError:
        return None
    signature, _, lease = text.partition("\n")
    host, _, pid = signature.rpartition(" ")
    if not pid.isdecimal():
        return None
    match lease.split():
        case [token, renewals, claims] if token.isalnum() and renewals.isdecimal() and claims.isdecimal():
            return Record(host, int(pid), token, int(renewals), int(claims))
    return Record(host, int(pid))


def stays_unchanged(path: Path, record: Record, seconds: float) -> bool:
    """Watch the file until this process has seen `record` in it for that long."""
    while seen_for_s(path, record) < seconds:
        time.sleep(RENEW_S / 10)
        if read_record(path) != record:
            return False
    return read_record(path) == record


def seen_for_s(path: Path, record: Record) -> float:
    if path not in _first_seen or _first_seen[path][0] != record:
        _first_seen[path] = record, time.monotonic()
    return time.monotonic() - _first_seen[path][1]


def wait_and_claim(path: Path, record: Record) -> bool:
    """Win the right to replace another host's lock file. False as soon as the file changes."""
    attempt = 0
    # Whoever won an earlier claim has died too, if the file is still the same a whole period later.
    while stays_unchanged(path, record, EXPIRY_S * (attempt + 1)):
        if _claim(path, record.token, record.claims + attempt):
            return True
        attempt += 1
    return False


def confirm() -> None:
    """Exit the process unless it still holds its leases."""
    for lease in held:
        lease.confirm()


def _claim(path: Path, token: str, number: int) -> bool:
    try:
        (path.parent / "cache" / "claims" / f"{token}-{number}").mkdir(parents=True)
    except FileExistsError:
        return False
    return True


def _now_s() -> float:
    """Unlike the monotonic clock, this one runs while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Lease:
    """It writes through `file`, so once the lock file is replaced it cannot touch the new holder's."""

    def __init__(self, path: Path, file: FileIO) -> None:
        self._path = path.absolute()
        self._file = file
        self._record = Record(os.uname().nodename, os.getpid(), os.urandom(8).hex())
        self._renewed_s = _now_s()
        self._renewal_lock = threading.Lock()

    def sign(self) -> bool:
        """Write this holder's record. False if another host wrote its own over it at the same moment."""
        self._write()
        time.sleep(RENEW_S / 4)
        return self._is_ours()

    @contextmanager
    def renewing(self) -> Iterator[None]:
        """Renew the lease on a thread, until the block ends."""
        over = threading.Event()

        def keep() -> None:
            while not over.wait(RENEW_S):
                with suppress(OSError):  # A short outage is harmless, and `confirm` notices a long one.
                    self._renew()

        thread = threading.Thread(target=keep, name="lease", daemon=True)
        thread.start()
        held.append(self)
        try:
            yield
        finally:
            over.set()
            thread.join()
            with suppress(ValueError):  # A forked child holds none.
                held.remove(self)

    def confirm(self) -> None:
        while self._has_lapsed():
            try:
                self._renew()
            except OSError as error:
                self._abandon(f"its lock cannot be renewed ({error.strerror})")

    def _has_lapsed(self) -> bool:
        return _now_s() - self._renewed_s > VALID_S

    def _renew(self) -> None:
        with self._renewal_lock:
            began_s = _now_s()
            if not self._is_ours():
                self._abandon("its lock was taken over or deleted")
            self._write()
            if self._has_lapsed():
                if not _claim(self._path, self._record.token, self._record.claims):
                    self._abandon("another host took it over while this process stood still")
                self._record = self._record._replace(claims=self._record.claims + 1)
                self._write()
            self._renewed_s = began_s

    def _write(self) -> None:
        self._record = self._record._replace(renewals=self._record.renewals + 1)
        os.pwrite(self._file.fileno(), self._record.encode(), 0)
        os.fsync(self._file.fileno())

    def _is_ours(self) -> bool:
        record = read_record(self._path)
        return record is not None and record.token == self._record.token

    def _abandon(self, cause: str) -> NoReturn:
        """Exit as in a crash. An orderly exit would log a pause and checkpoint the new holder's WAL."""
        message = (
            f"Error: This process has left the run in {self._path.parent}, as {cause}. "
            "`eventflow status` says whether it goes on elsewhere; if not, resume it.\n"
        )
        with suppress(OSError):
            os.write(2, os.fsencode(message))
        os._exit(1)
