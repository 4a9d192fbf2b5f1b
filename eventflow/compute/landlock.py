"""Landlock and a seccomp filter. The supervisor loads this, so it needs only the standard library."""

import ctypes
import errno
import os
import socket
import stat
import struct
from collections.abc import Sequence

# System call numbers.
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_IO_URING_SETUP = 425
# How seccomp names this processor, its number for the `socket` call, and those of System V IPC.
PROCESSOR = {
    "x86_64": (0xC000003E, 41, (29, 30, 31, *range(64, 72), 220)),
    "aarch64": (0xC00000B7, 198, tuple(range(186, 198))),
}.get(os.uname().machine)

# Landlock's access rights.
_EXECUTE = 1
_WRITE_FILE = 2
_READ_FILE = 4
LIST = 8
_TRUNCATE = 1 << 14
_IOCTL = 1 << 15
_CONNECT_UNIX = 1 << 16
READ = _EXECUTE | _READ_FILE | LIST
DEVICE = _READ_FILE | _WRITE_FILE | _TRUNCATE | _IOCTL
WRITE = (1 << 17) - 1
_FOR_FILES = _EXECUTE | DEVICE | _CONNECT_UNIX

# The version of Landlock that first could refuse each thing.
REFER_ABI = 2
TRUNCATE_ABI = 3
IOCTL_ABI = 5
SCOPE_ABI = 6
UNIX_ABI = 9

# Options of prctl.
_PR_SET_SECCOMP = 22
PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *args: int | bytes | None) -> int:
    """Call the C library, and raise its error."""
    c_args = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = getattr(_libc, function)(*c_args)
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
    # The first version has 13 rights, and each of these added one.
    added = [since for since in (REFER_ABI, TRUNCATE_ABI, IOCTL_ABI, UNIX_ABI) if version >= since]
    file_rights = 13 + len(added)
    handled = (1 << file_rights) - 1
    scopes = 0b11 if version >= SCOPE_ABI else 0  # Abstract Unix sockets, and signals.
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, rights in rules:
        try:
            # A link is not followed, since a rule on its target might expose a hidden file.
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
    load = 0x20
    if_equal = 0x15
    if_at_least = 0x35
    answer = 0x06
    allow = (answer, 0, 0, 0x7FFF0000)
    refuse = (answer, 0, 0, 0x00050000 | errno.EACCES)
    # A jump gives the number of steps to skip when its test holds, and when it does not.
    program = [(load, 0, 0, 4), (if_equal, 1, 0, processor), refuse, (load, 0, 0, 0)]
    program += [(if_at_least, 0, 1, 1 << 30), refuse]  # These are the x32 forms of the calls.
    refused_calls = list(ipc_calls)
    if not network:
        refused_calls.append(_IO_URING_SETUP)  # io_uring can open sockets too.
    for number in refused_calls:
        program += [(if_equal, 0, 1, number), refuse]
    if not network:
        program += [(if_equal, 0, 3, socket_call), (load, 0, 0, 16), (if_equal, 1, 0, socket.AF_UNIX), refuse]
    program.append(allow)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    call("prctl", _PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)
