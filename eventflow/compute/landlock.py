"""Landlock and a seccomp filter. The supervisor loads this, so it needs only the standard library."""

import ctypes
import errno
import os
import socket
import stat
import struct
from collections.abc import Sequence

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
# How seccomp names this processor, its number for the `socket` call, and those of System V IPC.
PROCESSOR = {
    "x86_64": (0xC000003E, 41, (29, 30, 31, *range(64, 72), 220)),
    "aarch64": (0xC00000B7, 198, tuple(range(186, 198))),
}.get(os.uname().machine)
_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = 1, 2, 4, 8
_TRUNCATE, _IOCTL, _CONNECT_UNIX = 1 << 14, 1 << 15, 1 << 16
READ = _EXECUTE | _READ_FILE | LIST
DEVICE = _READ_FILE | _WRITE_FILE | _TRUNCATE | _IOCTL
WRITE = (1 << 17) - 1
_FOR_FILES = _EXECUTE | DEVICE | _CONNECT_UNIX

# The version of Landlock that first could refuse each thing.
REFER_ABI, TRUNCATE_ABI, IOCTL_ABI, SCOPE_ABI, UNIX_ABI = 2, 3, 5, 6, 9
_PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 22, 36, 38
_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *args: int | bytes | None) -> int:
    """Call the C library, and raise its error."""
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def abi() -> int:
    """The kernel's version of Landlock, or 0."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(rules: Sequence[tuple[str, int]], network: bool, version: int) -> None:
    """Leave this process and its descendants the given rights under each path, and no capabilities."""
    file_rights = 13 + sum(version >= since for since in (REFER_ABI, TRUNCATE_ABI, IOCTL_ABI, UNIX_ABI))
    handled, scopes = (1 << file_rights) - 1, 0b11 if version >= SCOPE_ABI else 0
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, rights in rules:
        try:
            # A rule on a link opens nothing. One on its target might open a hidden file.
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        allowed = rights & handled & (WRITE if stat.S_ISDIR(os.fstat(fd).st_mode) else _FOR_FILES)
        if allowed:
            call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, fd), 0)
        os.close(fd)
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    if PROCESSOR:
        _filter_calls(*PROCESSOR, network)


def _filter_calls(processor: int, socket_call: int, ipc_calls: Sequence[int], network: bool) -> None:
    """Refuse what Landlock cannot: System V IPC and, without `network`, sockets of any protocol but Unix."""
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    allow, refuse = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x00050000 | errno.EACCES)
    # A jump gives the number of steps to skip when its test holds, and when it does not.
    program = [(load, 0, 0, 4), (if_equal, 1, 0, processor), refuse, (load, 0, 0, 0)]
    program += [(if_at_least, 0, 1, 1 << 30), refuse]  # These are the x32 forms of the calls.
    for number in ipc_calls if network else (*ipc_calls, _IO_URING_SETUP):  # A ring can open sockets too.
        program += [(if_equal, 0, 1, number), refuse]
    if not network:
        program += [(if_equal, 0, 3, socket_call), (load, 0, 0, 16), (if_equal, 1, 0, socket.AF_UNIX), refuse]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
