"""The environment variables that commands and evaluators start with."""

import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from eventflow.compute import guest
from eventflow.compute.cuda import UNCONFINED, lease_variables
from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.interpreter import PACKAGES, inspect
from eventflow.compute.libraries import program_path
from eventflow.compute.mounts import HF_HOME
from eventflow.compute.sandbox import refuses_renames
from eventflow.compute.secrets import is_secret

_INHERITED = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH", "CUDA_HOME")
_THREAD_COUNTS = (
    *(f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA", "RAYON")),
    "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
_PYTHON_SETTINGS = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}


def trusted_environment(cwd: Path, timeout_ms: int, gpus: Sequence[str], seed: int) -> dict[str, str]:
    """This process's variables, without secrets and without the current folder on Python's path."""
    env = {name: value for name, value in os.environ.items() if not is_secret(name, value)}
    entries = env.pop("PYTHONPATH", "").split(":")
    if kept := [path for path in entries if os.path.isabs(path) and os.path.realpath(path) != os.getcwd()]:
        env["PYTHONPATH"] = ":".join(kept)
    return (
        env
        | _of_the_launch(UNCONFINED, timeout_ms, gpus, seed)
        | _PYTHON_SETTINGS
        | {"PWD": os.path.abspath(cwd)}
    )


def command_environment(
    launch: Launch, sandbox: Sandbox, workspace: Path, home: Path, temp: Path, temp_inside: str
) -> dict[str, str]:
    """The variables of a researcher's command. The helper files that they point to are written to `temp`.

    `temp_inside` is the path at which the command sees that folder.
    """
    python = inspect(sandbox.python)
    env = {
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "HOME": str(home),
        "TMPDIR": temp_inside,
        "PIP_PREFIX": str(workspace / PACKAGES),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    if python.user_base:
        env["PYTHONUSERBASE"] = python.user_base
    # The user's token is hidden, and Hugging Face fails on a token file that it cannot read.
    env["HF_TOKEN_PATH"] = str(home / HF_HOME / "token")
    if sandbox.mode != "none" and not sandbox.network:
        env["HF_HUB_OFFLINE"] = "1"  # Otherwise it retries the network before it reads its cache.
        env["UV_NO_SYNC"] = "1"  # Likewise for `uv run`, whose environment is read-only too.
    for name in (*_INHERITED, *sandbox.pass_env):
        if name in os.environ:
            env[name] = os.environ[name]

    _write_shims(temp / ".bin", python.executable)
    programs = [
        f"{temp_inside}/.bin",
        workspace / python.installed_scripts,
        os.path.dirname(python.executable),
        *sandbox.programs,
    ]
    code = [workspace / path for path in (*sandbox.import_roots, *python.installed_code)]
    if refuses_renames(sandbox):
        (temp / ".python").mkdir()
        (temp / ".python/sitecustomize.py").write_text(guest.source("renames"), encoding="utf-8")
        code.insert(0, Path(temp_inside, ".python"))
    # A search path that the user passes comes after ours, and nothing passed overrides the lease.
    env["PATH"] = _search_path(*programs, env.get("PATH"), program_path())
    env["PYTHONPATH"] = _search_path(*code, env.get("PYTHONPATH"))
    threads = 1 if launch.shared else max(len(launch.cpus), 1)
    env |= dict.fromkeys(_THREAD_COUNTS, str(threads))
    return env | _PYTHON_SETTINGS | _of_the_launch(sandbox, launch.timeout_ms, launch.gpus, launch.seed)


def _search_path(*entries: object) -> str:
    return ":".join(str(entry) for entry in entries if entry)


def _write_shims(folder: Path, executable: str) -> None:
    """Make `python` and `pip` run this interpreter, where the programs beside it do not."""
    beside = Path(executable).parent
    is_default = (beside / "python").exists() and (beside / "python").samefile(executable)
    for name in ("python", "python3", "pip", "pip3"):
        if is_default and (beside / name).exists():
            continue
        program = shlex.quote(executable)
        if name.startswith("pip"):
            program += " -m pip"
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {program} "$@"\n'))
        (folder / name).chmod(0o755)


def _of_the_launch(sandbox: Sandbox, timeout_ms: int, gpus: Sequence[str], seed: int) -> dict[str, str]:
    variables = lease_variables(sandbox, tuple(gpus))
    deadline = int(time.time() + timeout_ms / 1000)
    return variables | {"EVENTFLOW_DEADLINE": str(deadline), "EVENTFLOW_SEED": str(seed)}
