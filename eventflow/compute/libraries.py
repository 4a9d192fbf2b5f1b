"""Where the dynamic linker and CUDA's build tools look, which is often outside /usr."""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from eventflow.compute.interpreter import SYSTEM_PATH

CUDA_FOLDERS = ("bin", "include", "lib", "lib64", "nvvm", "targets")


def library_folders() -> list[str]:
    """Those of LD_LIBRARY_PATH and of ldconfig's cache. A relative one would mean the workspace."""
    named = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [folder for folder in dict.fromkeys([*named, *_cached_folders()]) if os.path.isabs(folder)]


def shared_objects(folder: str) -> Iterator[str]:
    with suppress(OSError):
        for name in os.listdir(folder):
            path = os.path.join(folder, name)
            if (name.endswith(".so") or ".so." in name) and os.path.isfile(path):
                yield path


def cuda_home() -> str | None:
    folder = os.environ.get("CUDA_HOME", "")
    return folder if os.path.isabs(folder) else None


def program_path() -> str:
    """Where commands find programs, after the interpreter's own."""
    return f"{home}/bin:{SYSTEM_PATH}" if (home := cuda_home()) else SYSTEM_PATH


@functools.cache
def _cached_folders() -> list[str]:
    if not (ldconfig := shutil.which("ldconfig", path=SYSTEM_PATH)):
        return []
    listing = os.fsdecode(subprocess.run([ldconfig, "-p"], capture_output=True).stdout)
    return sorted({os.path.dirname(line.partition(" => ")[2]) for line in listing.splitlines()})
