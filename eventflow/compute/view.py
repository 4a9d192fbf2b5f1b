"""Which paths a command may see. bwrap, Landlock and the file tools all use this."""

import functools
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from eventflow.compute import libraries
from eventflow.compute.input_links import input_links
from eventflow.compute.interface import Sandbox
from eventflow.compute.interpreter import Interpreter, inspect
from eventflow.compute.mounts import token_files

# `list` is a folder on Python's path of which only some entries are to be read.
Access = Literal["hidden", "list", "read", "write"]
# Real paths. The rule for the nearest folder above a path decides, and with none the path is hidden.
View = dict[str, Access]

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/sys", "/opt/cuda", "/nix/store")
_CREDENTIALS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_PROJECT_FILES = (".git", "pyproject.toml", "setup.py", "setup.cfg")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def access(view: View, path: str) -> Access:
    rules = [folder for folder in view if within(path, folder) and view[folder] != "list"]
    return view[max(rules, key=len)] if rules else "hidden"


@functools.lru_cache(maxsize=32)
def shared_view(sandbox: Sandbox) -> tuple[View, dict[str, str]]:
    """What all commands of a run see, and the links on the way there, each with its target."""
    python = inspect(sandbox.python)
    hidden = [os.path.realpath(path) for path in sandbox.hidden]
    home = os.path.realpath(Path.home())
    view: View = {}
    links = dict(_links(python.executable))

    def show(paths: Iterable[str | None], *, even_if_hidden: bool = False) -> None:
        for path in filter(os.path.exists, filter(None, paths)):
            real = os.path.realpath(path)
            if even_if_hidden or not any(within(real, secret) for secret in hidden):
                view[real] = "read"
                links.update(_links(path))

    view |= {path: "hidden" for path in (home, *_CREDENTIALS) if os.access(path, os.R_OK) and path != "/"}
    view |= dict.fromkeys(hidden, "hidden")
    show([*_SYSTEM, "/etc/resolv.conf" if sandbox.network else None, *sandbox.mounts])
    show(_interpreter_files(python, [home, *hidden]), even_if_hidden=True)
    show(python.editable)
    for entry in filter(os.path.exists, python.path):
        real = os.path.realpath(entry)
        if access(view, real) == "read" or any(within(real, secret) for secret in hidden):
            continue
        if _is_users_own(real, home):
            show(_importable(entry))
            view.setdefault(real, "list")
        else:
            show([entry])
    for path in _native_code(view, home):
        if access(view, os.path.realpath(path)) == "hidden":
            show([path])
        else:
            links.update(_links(path))
    show(input_links(sandbox).values(), even_if_hidden=True)
    for token in map(os.path.realpath, token_files(sandbox.mounts)):
        # A token that is itself a mount was meant to be shown.
        if token not in view and access(view, token) == "read":
            view[token] = "hidden"
    return view, links


def _is_users_own(folder: str, home: str) -> bool:
    """Whether a folder on a search path is one of the user's own, and not to be shown whole."""
    if within(home, folder) or folder in ("/tmp", "/var/tmp", tempfile.gettempdir()):
        return True
    return any(os.path.exists(f"{folder}/{name}") for name in _PROJECT_FILES)


def _native_code(view: View, home: str) -> list[str]:
    """The CUDA toolkit and the linker's folders. A library in them may be a link to another place."""
    paths = []
    if toolkit := libraries.cuda_home():
        if not _is_users_own(os.path.realpath(toolkit), home):
            paths.append(toolkit)
        paths += [f"{toolkit}/{name}" for name in libraries.CUDA_FOLDERS]
    for folder in libraries.library_folders():
        real = os.path.realpath(folder)
        if not _is_users_own(real, home):
            paths.append(folder)
        if access(view, real) == "hidden":
            paths += libraries.shared_objects(folder)
    return list(filter(os.path.exists, paths))


def _interpreter_files(python: Interpreter, private: list[str]) -> Iterator[str]:
    """The interpreter's own files. A prefix such as the home folder holds much else, so it is not shown."""
    yield os.path.realpath(python.executable)
    for prefix in python.prefixes:
        if os.path.realpath(prefix) in (*private, "/") or os.path.exists(f"{prefix}/.git"):
            yield from (f"{prefix}/{name}" for name in ("bin", "lib", "lib64", "include", "pyvenv.cfg"))
        else:
            yield prefix


def _importable(checkout: str) -> Iterator[str]:
    for entry in os.scandir(checkout):
        if entry.name.endswith((".py", ".so")) or os.path.exists(f"{entry.path}/__init__.py"):
            yield entry.path


def _links(path: str) -> Iterator[tuple[str, str]]:
    """Every link that is followed on the way to an existing path."""
    for step in (Path(path), *Path(path).parents):
        with suppress(OSError):
            folder = os.path.realpath(step.parent)
            target = os.readlink(step)
            yield os.path.join(folder, step.name), target
            yield from _links(os.path.join(folder, target))
