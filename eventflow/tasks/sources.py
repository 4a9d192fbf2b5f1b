"""From what the user typed to a task: a built-in name, or a path that some kind of task recognizes."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.values import TaskInfo, Value
from eventflow.tasks.kind import TaskKind
from eventflow.tasks.package import Task

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the built-in tasks inside the package, and a checkout beside it.
_IN_WHEEL = _PACKAGE / "builtin_tasks"
BUILTIN_FOLDER = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parent / "tasks"


class Builtin(Value, frozen=True, kw_only=True):
    name: str
    summary: str
    needs_model: bool


def builtin_tasks(kinds: Sequence[TaskKind]) -> list[Builtin]:
    builtins = []
    for name in _builtin_names():
        summary = next(filter(None, (kind.summary(BUILTIN_FOLDER / name) for kind in kinds)))
        builtins.append(Builtin(name=name, summary=summary, needs_model=needs_model(name)))
    return builtins


def needs_model(source: str) -> bool:
    """The built-in packages are there to be improved on, so their floor alone is no result."""
    return source in _builtin_names() and (BUILTIN_FOLDER / source / "evaluate.py").exists()


def _builtin_names() -> list[str]:
    return sorted({settings.parent.name for settings in BUILTIN_FOLDER.glob("*/*.toml")})


def find_task(source: str) -> Path:
    """A built-in name wins over a folder of that name, which `./name` gives."""
    names = _builtin_names()
    path = BUILTIN_FOLDER / source if source in names else Path(os.path.abspath(os.path.expanduser(source)))
    if not source or not os.path.exists(path):
        raise EventflowError(
            f"{source!r} is neither a file or folder nor a built-in task. The built-in tasks are "
            f"{', '.join(names)}."
        )
    return path.parent if path.name == "task.toml" else path


def open_task(
    kinds: Sequence[TaskKind], source: str, options: Options, build_dir: Path, earlier: TaskInfo | None = None
) -> Task:
    """The first kind that recognizes the source opens it."""
    path = find_task(source)
    for kind in kinds:
        if kind.recognizes(path, options):
            if earlier:
                task = kind.open_as(earlier, path, options, build_dir)
            else:
                task = kind.open(path, options, build_dir)
            return _with_source(task, kind, source, path)
    raise EventflowError(f"{path} is not a task. Give {'; or '.join(kind.looks_like for kind in kinds)}.")


def reopen_task(kind: TaskKind, source: str, build_dir: Path) -> Task | None:
    """The package that `open_task` built earlier, as it is now. Nothing is written."""
    path = find_task(source)
    task = kind.reopen(path, build_dir)
    return _with_source(task, kind, source, path) if task else None


def _with_source(task: Task, kind: TaskKind, source: str, path: Path) -> Task:
    is_builtin = path.name == source and path.parent == BUILTIN_FOLDER
    info = replace(task.info, kind=kind.name, source=source if is_builtin else str(path))
    return dataclasses.replace(task, info=info, source=path, hidden=(*task.hidden, BUILTIN_FOLDER))
