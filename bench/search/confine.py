"""Runs model-written code under bubblewrap, with loopback alone and none of the caller's variables."""

import functools
import subprocess
from pathlib import Path


@functools.cache
def _installation(python: Path) -> list[str]:
    code = "import sys; print(sys.prefix); print(sys.base_prefix)"
    return subprocess.check_output([python, "-c", code], text=True).splitlines()


def confined(python: Path, folder: Path, command: list[str]) -> list[str]:
    """`command`, started in `folder`, which is all that it can write. `python` is first on its PATH."""
    words = [
        "bwrap",
        "--unshare-all",
        "--unshare-user",
        "--cap-drop",
        "ALL",
        "--die-with-parent",
        "--new-session",
    ]
    words += ["--clearenv", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in ("/usr", "/bin", "/lib", "/lib64", *_installation(python)):
        words += ["--ro-bind-try", path, path]
    variables = {"PATH": f"{python.parent}:/usr/bin:/bin", "HOME": "/tmp", "OPENBLAS_NUM_THREADS": "1"}
    for name, value in variables.items():
        words += ["--setenv", name, value]
    return [*words, "--bind", str(folder), str(folder), "--chdir", str(folder), *command]
