"""Confining a command with bubblewrap or Landlock, and saying truthfully what that enforces."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from eventflow.compute import landlock
from eventflow.compute.interface import Sandbox
from eventflow.compute.supervisor import JobSpec
from eventflow.compute.view import View, access, shared_view, within
from eventflow.compute.walk import walk_folder
from eventflow.core.errors import EventflowError
from eventflow.core.values import Enforcement, SandboxMode

_BWRAP_FLAGS = "--unshare-user --cap-drop ALL --unshare-pid --unshare-ipc --die-with-parent --new-session"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_LANDLOCK_RIGHTS = {"list": landlock.LIST, "read": landlock.READ, "write": landlock.WRITE}


def choose_mode(requested: str) -> SandboxMode | None:
    """The mode to use, once it has been seen to work. For `auto`, None says that no sandbox does."""
    if requested == "none":
        return "none"
    if requested not in ("auto", "bwrap", "landlock"):
        raise EventflowError(f"There is no sandbox {requested!r}. Choose auto, bwrap, landlock or none.")
    if requested != "landlock":
        if (problem := _bwrap_problem()) is None:
            return "bwrap"
        if requested == "bwrap":
            raise EventflowError(
                f"The bwrap sandbox does not work here: {problem}. To go on without it, use --sandbox "
                f"landlock. {bwrap_remedy()}"
            )
    if landlock.abi():
        return "landlock"
    if requested == "landlock":
        raise EventflowError(
            "The Landlock sandbox does not work here: it needs Linux 5.13 or later, with landlock in the "
            "kernel's lsm= list. Use --sandbox bwrap, or --sandbox none to run commands unconfined."
        )
    return None


def sandbox_notices(requested: str, sandbox: Sandbox) -> list[str]:
    """What the user should know when a run falls back to Landlock, or the kernel has only its ABI 1."""
    notices = []
    if requested == "auto" and sandbox.mode == "landlock":
        notices.append(
            f"Using the weaker Landlock sandbox, as bubblewrap does not work here ({_bwrap_problem()}). "
            f"`eventflow doctor` lists the gaps. {bwrap_remedy()}"
        )
    if refuses_renames(sandbox):
        notices.append(
            "This kernel's Landlock refuses to rename or hard-link a file into another folder. Python and mv "
            "copy it instead, but other programs may fail. Use bubblewrap, or Linux 5.19 or later."
        )
    return notices


def refuses_renames(sandbox: Sandbox) -> bool:
    return sandbox.mode == "landlock" and landlock.abi() < landlock.REFER_ABI


def bwrap_remedy() -> str:
    """How to get bubblewrap on this machine. It may end in a command to copy, so put nothing after it."""
    bwrap = shutil.which("bwrap")
    if bwrap and _bwrap_problem() is None:
        return "Bubblewrap works here: use --sandbox bwrap."
    steps = [] if bwrap else ["Install the bubblewrap package (sudo apt install bubblewrap)."]
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        program = os.path.realpath(bwrap or "/usr/bin/bwrap")
        profile = f'abi <abi/4.0>, profile bwrap "{program}" flags=(unconfined) {{ userns, }}'
        steps.append(
            "AppArmor restricts user namespaces here, as on Ubuntu 24.04. To allow them for bubblewrap: "
            f"echo {shlex.quote(profile)} | sudo tee /etc/apparmor.d/bwrap && "
            "sudo apparmor_parser -r /etc/apparmor.d/bwrap"
        )
    elif bwrap:
        steps.append(
            "Bubblewrap needs unprivileged user namespaces: set the sysctl user.max_user_namespaces above 0 "
            "and, where it exists, kernel.unprivileged_userns_clone to 1. A container must allow them too."
        )
    return " ".join(steps)


@functools.cache
def _bwrap_problem() -> str | None:
    if sys.platform != "linux" or not (bwrap := shutil.which("bwrap")):
        return "bwrap is not installed"
    trial = f"{_BWRAP_FLAGS} --unshare-net --ro-bind / / --proc /proc --dev /dev /bin/sh -c :"
    try:
        done = subprocess.run([bwrap, *trial.split()], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if done.returncode == 0:
        return None
    return done.stderr.strip() or f"exit status {done.returncode}"


def enforcement(sandbox: Sandbox) -> Enforcement:
    if sandbox.mode == "none":
        gap = "commands can read and change all that the user can, the answers, data and log included"
        return Enforcement(mode="none", network=True, gaps=(gap,))
    if sandbox.mode == "bwrap":
        if not sandbox.network:
            return Enforcement(mode="bwrap", network=False, gaps=())
        gap = "with the network, commands reach this machine's own servers and abstract Unix sockets"
        return Enforcement(mode="bwrap", network=True, gaps=(gap,))
    return _landlock_enforcement(sandbox)


def _landlock_enforcement(sandbox: Sandbox) -> Enforcement:
    abi = landlock.abi()
    no_seccomp = landlock.PROCESSOR is None
    view, _ = shared_view(sandbox)
    listed = [path for path, rule in view.items() if rule != "hidden"]
    named = any(within(os.path.realpath(path), folder) for path in sandbox.hidden for folder in listed)
    gaps = {
        "commands can see other processes and their command lines": True,
        "commands can read and change the metadata (mode, times) of files outside the workspace": True,
        "commands can open the user's files in /dev/shm, if they can guess the names": True,
        "System V IPC is shared with the user's other processes": no_seccomp,
        "file names can be listed in a hidden folder that lies on Python's path or in a mount": named,
        "files outside the workspace can be truncated": abi < landlock.TRUNCATE_ABI,
        "the network cannot be blocked on this kind of processor": no_seccomp and not sandbox.network,
        "commands can signal other processes and reach abstract Unix sockets": abi < landlock.SCOPE_ABI,
        "commands can connect to the user's Unix sockets, such as Docker's": abi < landlock.UNIX_ABI,
    }
    network = sandbox.network or no_seccomp
    return Enforcement(
        mode="landlock", network=network, gaps=tuple(gap for gap, applies in gaps.items() if applies)
    )


def confine(
    job: JobSpec, sandbox: Sandbox, writable: Sequence[str], temp: str, devices: Sequence[str]
) -> None:
    """Make a job run in the sandbox. Under bwrap, the folder `temp` appears as /tmp."""
    if sandbox.mode == "none":
        return
    shared, links = shared_view(sandbox)
    view: View = {**shared, **dict.fromkeys(writable, "write")}
    if sandbox.mode == "bwrap":
        network = [] if sandbox.network else ["--unshare-net"]
        mounts = _bwrap_mounts(view, links, temp, devices)
        flags = [*_BWRAP_FLAGS.split(), *network, *mounts, "--chdir", job["cwd"]]
        job["argv"] = [shutil.which("bwrap") or "bwrap", *flags, *job["argv"]]
        job["in_bwrap"] = True
        return
    view |= {temp: "write", "/proc": "read"}
    rules = [rule for path in view if view[path] != "hidden" for rule in _landlock_rules(view, path)]
    # Python's multiprocessing needs /dev/shm, but not the names of what others keep there.
    rules.append(("/dev/shm", landlock.WRITE & ~landlock.LIST))
    rules += [(device, landlock.DEVICE) for device in (*_DEVICES, *devices)]
    if devices:
        rules.append(("/proc", landlock.DEVICE))  # CUDA names its threads by writing there.
    job["landlock"] = rules
    job["landlock_abi"] = landlock.abi()
    job["network"] = sandbox.network


def _bwrap_mounts(view: View, links: dict[str, str], temp: str, devices: Sequence[str]) -> list[str]:
    mounts = {"/proc": ["--proc"], "/dev": ["--dev"], "/tmp": ["--bind", temp]}
    mounts |= {device: ["--dev-bind-try", device] for device in devices}
    mounts |= {link: ["--symlink", to] for link, to in links.items() if access(view, link) == "hidden"}
    around: View = {"/tmp": "write", **view}
    for path, rule in view.items():
        # The sandbox's /tmp is private, so a writable folder in the real /tmp needs its own mount.
        inherited = path != "/" and rule != "write" and rule == access(around, os.path.dirname(path))
        if rule == "list" or inherited:
            continue
        if rule != "hidden":
            mounts[path] = ["--bind" if rule == "write" else "--ro-bind-try", path]
        elif os.path.exists(path):
            mounts[path] = ["--tmpfs"] if os.path.isdir(path) else ["--ro-bind", os.devnull]
    # Sorted, a folder is mounted before what lies in it. Left writable, the empty ones would fill memory.
    empty = ["/", *(path for path in mounts if mounts[path] == ["--tmpfs"])]
    flags = [flag for path in sorted(mounts) for flag in (*mounts[path], path)]
    return flags + [flag for path in empty for flag in ("--remount-ro", path)]


def _landlock_rules(view: View, path: str) -> Iterator[tuple[str, int]]:
    """Landlock's rights only add up, so a folder that holds something hidden is opened entry by entry."""
    rights = _LANDLOCK_RIGHTS[view[path]]
    hidden = [other for other in view if view[other] == "hidden" and within(other, path)]

    def holds_hidden(place: str) -> bool:
        return place not in hidden and any(within(other, place) for other in hidden)

    if rights == landlock.LIST or not holds_hidden(path):
        yield path, rights
        return
    yield path, landlock.LIST
    for entry in walk_folder(path, enter=holds_hidden):
        if entry.is_symlink() or entry.path in hidden:
            continue
        yield entry.path, landlock.LIST if holds_hidden(entry.path) else rights
