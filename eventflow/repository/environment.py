"""The Python environment and the programs that a repository's commands need."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from eventflow.compute.interpreter import SYSTEM_PATH, inspect

_OWN_ENVIRONMENTS = (".venv", "venv", "env", ".env", ".conda", ".pixi/envs/default")
_TOOLCHAIN_FOLDERS = ("bin", "lib", "lib64", "libexec", "include", "share", "pkg", "src")
_BESIDE_CARGO = (".rustup", ".cargo/bin", ".cargo/registry", ".cargo/git")
_NOT_FOUND = re.compile(r"([\w.+-]+): (?:(?:command )?not found|No such file)|directory: '([\w.+-]+)'")


def own_environment(folder: Path) -> Path | None:
    """It may lie further up, at the top of the git repository."""
    for place in (folder, *folder.parents):
        for name in _OWN_ENVIRONMENTS:
            if (place / name / "bin/python").exists():
                return place / name
        if (place / ".git").exists() or not any((up / ".git").exists() for up in place.parents):
            break
    return None


def find_python(folder: Path) -> tuple[str | None, str]:
    """The interpreter, and whose it is. None stands for eventflow's own."""
    if own := own_environment(folder):
        return str(own / "bin/python"), "the repository's own"
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (active := os.environ.get(variable)) and os.path.exists(f"{active}/bin/python"):
            return os.path.abspath(f"{active}/bin/python"), "the active one"
    return None, "eventflow's own, as the repository has no .venv and none is active"


def import_roots(folder: Path, python: str) -> tuple[str, ...]:
    """The folders whose workspace copy must be imported in place of what is installed, editable or not."""
    interpreter = inspect(python)
    installed = [*map(Path, interpreter.path), *(Path(path).parent for path in interpreter.editable)]
    roots = [
        path.resolve()
        for path in installed
        if path.resolve().is_relative_to(folder) and not any(map(path.is_relative_to, interpreter.prefixes))
    ]
    for root in (folder / "src", folder):
        packages = [file.parent.name for file in root.glob("*/__init__.py") if file.parent.name != "tests"]
        if any((place / name).exists() for place in installed for name in packages):
            roots.append(root)
    return tuple(dict.fromkeys(str(root.relative_to(folder)) for root in roots))


def toolchains(
    words: Sequence[str], python: str, mounts: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The folders of the user's PATH that are mounted or hold a named program, and what to show for those."""
    known = f"{os.path.dirname(python)}:{SYSTEM_PATH}"
    folders = [one for one in os.get_exec_path() if any(map(Path(one).is_relative_to, mounts))]
    shown = []
    for word in words:
        if "/" in word or shutil.which(word, path=known) or not (found := shutil.which(word)):
            continue
        program = Path(os.path.abspath(found))
        folders.append(str(program.parent))
        shown += [program, *_installation(program.resolve())]
    return tuple(dict.fromkeys(folders)), tuple(dict.fromkeys(str(path) for path in shown if path.exists()))


def missing_program_hint(output: str) -> str:
    """A script may call a program that no command names."""
    for in_shell, in_python in _NOT_FOUND.findall(output):
        if found := shutil.which(in_shell or in_python):
            folders = _installation(Path(found).resolve()) or [Path(found).parent]
            mounts = (f"--mount {shlex.quote(str(folder))}" for folder in folders if folder.exists())
            return f" Your PATH has {found}: add {' '.join(mounts)}."
    return ""


def _installation(program: Path) -> list[Path]:
    """What a program needs beside itself. The home folder and ~/.local hold too much else."""
    prefix = program.parent.parent
    home = Path.home()
    if prefix == home / ".cargo":
        return [home / name for name in _BESIDE_CARGO]
    if program.parent.name != "bin" or prefix in (home, home / ".local"):
        return []
    return [prefix / name for name in _TOOLCHAIN_FOLDERS]
