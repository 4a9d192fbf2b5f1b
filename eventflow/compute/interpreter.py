"""What the agent's Python interpreter needs in order to run, and what it has installed."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import msgspec

from eventflow.core.errors import EventflowError
from eventflow.core.values import Value

PACKAGES = ".packages"  # Where pip installs, inside the workspace.
SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

_LAYOUT = f"""
import os, site, sys, sysconfig
scheme = getattr(sysconfig, "get_preferred_scheme", lambda _: "posix_prefix")("prefix")
prefix = sysconfig.get_paths(scheme, dict(base="/{PACKAGES}", platbase="/{PACKAGES}"))
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
answer = dict(
    executable=sys.executable,
    prefixes=[sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix],
    path=[entry for entry in sys.path if os.path.isabs(entry)],
    editable=[path for finder in finders for path in getattr(finder, "MAPPING", dict()).values()],
    user_base=site.USER_BASE if site.USER_SITE in sys.path else None,
    installed_code=sorted(set([prefix["purelib"][1:], prefix["platlib"][1:]])),
    installed_scripts=prefix["scripts"][1:],
)
"""

# Versions come from the names of the metadata folders. Reading their files takes ten times as long.
_CONTENTS = """
import os, sys
folders = [entry for entry in reversed(sys.path) if os.path.isabs(entry) and os.path.isdir(entry)]
names = [os.path.splitext(name) for folder in folders for name in os.listdir(folder)]
found = [stem.split("-") for stem, kind in names if kind in (".dist-info", ".egg-info") and "-" in stem]
answer = [sys.version.split()[0], dict((p[0].lower().replace("_", "-"), p[1]) for p in found)]
"""


class Interpreter(Value, frozen=True, kw_only=True):
    executable: str
    prefixes: tuple[str, ...]
    path: tuple[str, ...]
    editable: tuple[str, ...]  # Packages that an import hook finds, off the path.
    user_base: str | None
    installed_code: tuple[str, ...]  # Relative to the workspace, like `installed_scripts`.
    installed_scripts: str


@functools.cache
def inspect(python: str) -> Interpreter:
    return msgspec.convert(_ask(python, _LAYOUT), Interpreter)


def contents(python: str) -> tuple[str, dict[str, str]]:
    """The interpreter's version, and that of each installed package."""
    version, packages = _ask(python, _CONTENTS)
    return version, dict(sorted(packages.items()))


def _ask(python: str, code: str) -> Any:
    program = os.path.abspath(shutil.which(python) or python)
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    try:
        done = subprocess.run(
            [program, "-B", "-c", f"{code}\nimport json; print(); print(json.dumps(answer))"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=env | {"HOME": str(Path.home())},
            timeout=30,
            check=True,
        )
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not answer as Python 3 does"
        raise EventflowError(
            f"Cannot use {python} as a Python interpreter: {cause}. "
            "Give --python the path of the program itself, such as .venv/bin/python."
        ) from error
