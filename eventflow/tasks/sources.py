"""From what the user typed to a task: a built-in name, a package, or a table to build a package from."""

import dataclasses
import os
import tomllib
from pathlib import Path

import msgspec

from eventflow.compute.files import remove
from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions, Value
from eventflow.tasks.fingerprints import StatCache, combined, table_files
from eventflow.tasks.package import Task, load_package
from eventflow.tables.sources import competition_folder, is_table_source

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the built-in tasks inside the package, and a checkout beside it.
BUILTIN_FOLDER = _PACKAGE / "tasks" if (_PACKAGE / "tasks").is_dir() else _PACKAGE.parent / "tasks"


class Builtin(Value, frozen=True, kw_only=True):
    name: str
    summary: str
    needs_model: bool


class _Build(Value, frozen=True, kw_only=True):
    """Written last, so that it marks a finished build."""

    inputs: tuple[str, TableOptions, int]
    notices: tuple[str, ...]


def builtin_tasks() -> list[Builtin]:
    found = []
    for folder in sorted(BUILTIN_FOLDER.iterdir()):
        if (folder / "table.toml").is_file():
            summary = tomllib.loads((folder / "table.toml").read_text(encoding="utf-8"))["summary"]
            found.append(Builtin(name=folder.name, summary=summary, needs_model=False))
        elif (folder / "task.toml").is_file():
            title = (folder / "task.md").read_text(encoding="utf-8").partition("\n")[0]
            found.append(Builtin(name=folder.name, summary=title.removeprefix("# "), needs_model=True))
    return found


def find_task(source: str) -> Path:
    """A built-in name wins over a folder of that name, which `./name` gives."""
    names = [builtin.name for builtin in builtin_tasks()]
    path = BUILTIN_FOLDER / source if source in names else Path(os.path.abspath(os.path.expanduser(source)))
    if not source or not os.path.exists(path):
        raise EventflowError(
            f"{source!r} is neither a file or folder nor a built-in task. The built-in tasks are "
            f"{', '.join(names)}."
        )
    return path.parent if path.name == "task.toml" else path


def open_task(source: str, table: TableOptions, seed: int, build_dir: Path) -> Task:
    path = find_task(source)
    if os.path.lexists(path / "task.toml"):
        for option in table.__struct_fields__:
            if getattr(table, option):
                raise EventflowError(
                    f"--{option.replace('_', '-')} is for tables, but {source} is a task package, "
                    "whose evaluator does the scoring. Leave the option out."
                )
        task = load_package(path)
    else:
        _build_table(path, table, seed, build_dir)
        task = _load_table(path, build_dir)
    return _with_source(task, source, path)


def open_built_table(source: str, build_dir: Path) -> Task:
    """The package that `open_task` built earlier, as it is now. Nothing is written."""
    path = find_task(source)
    return _with_source(_load_table(path, build_dir), source, path)


def _with_source(task: Task, source: str, path: Path) -> Task:
    info = msgspec.structs.replace(
        task.info, source=source if path.name == source and path.parent == BUILTIN_FOLDER else str(path)
    )
    return dataclasses.replace(task, info=info, source=path, hidden=(*task.hidden, BUILTIN_FOLDER))


def _read_build(build_dir: Path) -> _Build | None:
    try:
        return msgspec.json.decode((build_dir / "build.json").read_bytes(), type=_Build)
    except (OSError, msgspec.DecodeError):
        return None


def _build_table(path: Path, options: TableOptions, seed: int, build_dir: Path) -> None:
    if not is_table_source(path):
        raise EventflowError(
            f"{path} is not a task. Give a folder with task.toml (`eventflow task new DIR --from REPO` makes "
            "one), a CSV, TSV, Parquet or xlsx file, a folder with train.*, or a prepared competition."
        )
    cache = StatCache.load(build_dir / "source.cache")
    inputs = (combined({name: cache.hash(file) for name, file in table_files(path)}), options, seed)
    build = _read_build(build_dir)
    if build is None or build.inputs != inputs:
        from eventflow.tables.build import build_package

        remove(build_dir / "build.json")
        remove(build_dir)
        build_dir.mkdir(parents=True)
        build = _Build(inputs=inputs, notices=tuple(build_package(path, options, seed, build_dir)))
        cache.save(build_dir / "source.cache")
        (build_dir / "build.json").write_bytes(msgspec.json.encode(build))


def _load_table(path: Path, build_dir: Path) -> Task:
    from eventflow.tables.final import has_test_rows

    if (build := _read_build(build_dir)) is None:
        raise EventflowError(f"{build_dir} holds no finished build of {path}.")
    task = load_package(build_dir)
    info = msgspec.structs.replace(task.info, table=True, has_test_rows=has_test_rows(task.root))
    # The true answers of a competition lie beside its public folder.
    hidden = (*task.hidden, competition_folder(path) or path.resolve())
    return dataclasses.replace(task, info=info, notices=build.notices, hidden=hidden)
