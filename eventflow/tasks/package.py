"""A task package: its task.toml, checked, and the folders that it names."""

import difflib
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
import pathspec

from eventflow.compute.interface import Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.units import MAX_REPEATS, parse_duration_ms
from eventflow.core.values import Caution, Direction, TaskInfo
from eventflow.tasks.listing import git_prefix, unignored

PASS_THE_SEED = "If it is meant to be random, seed it from $EVENTFLOW_SEED, or put {seed} in its command."

Text = Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Evaluator(Section, frozen=True, kw_only=True):
    """The program that scores an artifact."""

    command: Annotated[tuple[Text, ...], msgspec.Meta(min_length=1)] = ("python", "evaluate.py")
    timeout: str = "5m"
    python: Text | None = None
    gpus: Count = 0


class Rebuild(Section, frozen=True, kw_only=True):
    """The shell command that makes the artifact anew before each scoring."""

    command: Text
    timeout: str = "1h"
    gpus: Count = 0
    inputs: Text | None = None
    repeats: Annotated[int, msgspec.Meta(ge=1, le=MAX_REPEATS)] = 1


class TaskFile(Section, frozen=True, kw_only=True):
    """The contents of task.toml."""

    name: Text
    metric: Text
    direction: Direction
    artifact: Text
    data: Text | None = None
    start: Text | None = None
    ignore: tuple[Text, ...] = ()
    baseline: Text | None = None
    competition: Text | None = None
    evaluator: Evaluator = Evaluator()
    rebuild: Rebuild | None = None


@dataclass(frozen=True, kw_only=True)
class Task:
    info: TaskInfo
    root: Path
    source: Path
    data: Path | None
    start: Path | None
    inputs: Path | None  # What only the rebuild step sees.
    competition: Path | None  # The MLE-bench competition that the package was split from.
    evaluator: Evaluator
    rebuild: Rebuild | None
    hidden: tuple[Path, ...]
    private: tuple[Path, ...] = ()  # What must have no copy that a researcher can read.
    # A kind that is no package can list the start files and all else that a score depends on, and add to the
    # sandbox. The last four are as in `Sandbox`.
    start_names: tuple[str, ...] | None = None
    watched: tuple[tuple[str, Path], ...] | None = None
    python: str | None = None  # For commands, unless the user names another.
    links: tuple[tuple[str, str], ...] = ()
    mounts: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    import_roots: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    cautions: tuple[Caution, ...] = ()  # Findings that must stay beside the result.
    # For a package that eventflow built: lists the user's own files behind it, by name and path.
    built_from: Callable[[], list[tuple[str, str]]] | None = field(default=None, compare=False)
    # The top-level names that the evaluator was seen to write to, and whether each was there before.
    written: dict[str, bool] = field(default_factory=dict, compare=False)

    @property
    def evaluator_argv(self) -> list[str]:
        program, *arguments = self.evaluator.command
        if program in ("python", "python3"):
            program = _interpreter(self.root, self.evaluator.python) or sys.executable
        return [program, *arguments]


def sandbox_for(task: Task, sandbox: Sandbox) -> Sandbox:
    """The sandbox, with what the task shows and hides."""
    return msgspec.structs.replace(
        sandbox,
        data=str(task.data.resolve()) if task.data else None,
        links=task.links,
        mounts=(*sandbox.mounts, *task.mounts),
        programs=task.programs,
        import_roots=task.import_roots,
        hidden=(*sandbox.hidden, *(str(path.resolve()) for path in task.hidden)),
    )


def with_seed(command: str, seed: int) -> str:
    """The command with `{seed}` filled in. `${seed}` is the shell's."""
    return re.sub(r"(?<!\$)\{seed\}", str(seed), command)


def load_package(folder: Path) -> Task:
    root = folder.resolve()
    table = read_toml(root / "task.toml")
    description = read_text(root / "task.md")
    try:
        task = _assemble(root, _parse(table), description)
        _check_evaluator(task)
        _check_folders(task)
    except (EventflowError, OSError, ValueError) as error:
        raise EventflowError(f"{root / 'task.toml'}: {error}") from None
    return task


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise EventflowError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise EventflowError(
            f"Cannot read {path}: {error.strerror}. A task package needs task.toml and task.md; "
            "`eventflow task new DIR` writes a working one."
        ) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise EventflowError(
            f'{path}: this is not valid TOML: {error}. Write each line as key = "value".'
        ) from None


def _parse(table: dict[str, Any]) -> TaskFile:
    check_keys(table, TaskFile, "")
    for key, section in (("evaluator", Evaluator), ("rebuild", Rebuild)):
        if isinstance(table.get(key), dict):
            check_keys(table[key], section, f" under [{key}]")
    check_direction(table)
    try:
        return msgspec.convert(table, TaskFile)
    except msgspec.ValidationError as error:
        raise EventflowError(
            f"{str(error).replace('$.', '')}. `eventflow task new DIR` writes an example of every key."
        ) from None


def check_direction(table: dict[str, Any]) -> None:
    if table.get("direction") not in ("minimize", "maximize"):
        found = f"is {table['direction']!r}" if "direction" in table else "is missing"
        raise EventflowError(f'`direction` {found}. Write direction = "minimize" or direction = "maximize".')


def check_keys(table: dict[str, Any], section: type[Section], where: str) -> None:
    known = section.__struct_fields__
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, n=1)
            remedy = f"Did you mean `{close[0]}`?" if close else f"The keys are {', '.join(known)}."
            if where and key in TaskFile.__struct_fields__:
                remedy = "Move it above the first [section]."
            raise EventflowError(f"unknown key `{key}`{where}. {remedy}")


def _assemble(root: Path, spec: TaskFile, description: str) -> Task:
    for key, step in (("evaluator", spec.evaluator), ("rebuild", spec.rebuild)):
        if step is None:
            continue
        try:
            parse_duration_ms(step.timeout)
        except EventflowError as error:
            raise EventflowError(f"`timeout` under [{key}]: {error}") from None
    inputs = _folder(root, "inputs", spec.rebuild.inputs) if spec.rebuild and spec.rebuild.inputs else None
    start = _folder(root, "start", spec.start)
    info = TaskInfo(
        name=spec.name,
        source=str(root),
        metric=spec.metric,
        direction=spec.direction,
        artifact=_artifact(spec),
        description=description,
        baseline=spec.baseline,
        rebuild=spec.rebuild.command if spec.rebuild else None,
        repeats=spec.rebuild.repeats if spec.rebuild else 1,
        evaluation_gpus=max(spec.evaluator.gpus, spec.rebuild.gpus if spec.rebuild else 0),
        ignore=spec.ignore,
        git_prefix=git_prefix(start) if spec.start and start else "",
    )
    competition = (root / os.path.expanduser(spec.competition)).resolve() if spec.competition else None
    # These may be, or be links to, folders elsewhere.
    secrets = [path for path in (_folder(root, "private", None), inputs, competition) if path]
    return Task(
        info=info,
        root=root,
        source=root,
        data=_folder(root, "data", spec.data),
        start=start,
        inputs=inputs,
        competition=competition,
        evaluator=spec.evaluator,
        rebuild=spec.rebuild,
        hidden=(root, *(path for path in secrets if not path.is_relative_to(root))),
        private=(root / "private",),
    )


def _folder(root: Path, key: str, given: str | None) -> Path | None:
    path = root / os.path.expanduser(given or key)
    if path.is_dir():
        return path.resolve()
    if given is None and not os.path.lexists(path):
        return None
    problem = "is not a folder" if path.exists() else "does not exist"
    raise EventflowError(f"`{key}` is {path}, which {problem}. Name a folder, absolute or from the package.")


def _artifact(spec: TaskFile) -> str:
    path = PurePosixPath(spec.artifact)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in spec.artifact:
        problem = "is not inside the workspace. Give a relative path, such as submission.csv"
    elif path.parts[0] == "data" or (path.parts[0] == "inputs" and spec.rebuild and spec.rebuild.inputs):
        problem = f"lies under {path.parts[0]}/, which is read-only. Choose another place"
    elif any(pathspec.GitIgnoreSpec.from_lines(spec.ignore).match_files([str(path), f"{path}/"])):
        problem = "matches `ignore`, so it would never be stored. Change one of the two"
    else:
        return str(path)
    raise EventflowError(f"`artifact` {spec.artifact!r} {problem}.")


def _interpreter(root: Path, python: str | None) -> str | None:
    # Links stay unresolved, as a virtual environment is known by the path of its link.
    return os.path.abspath(root / os.path.expanduser(python)) if python and "/" in python else python


def _check_evaluator(task: Task) -> None:
    program, *arguments = task.evaluator_argv
    if not shutil.which(task.root / program if "/" in program else program):
        raise EventflowError(
            f"the evaluator's program {program} is missing or not executable. "
            "Correct `command` or `python` under [evaluator]."
        )
    if arguments and arguments[0].endswith((".py", ".sh")) and not (task.root / arguments[0]).is_file():
        raise EventflowError(
            f"{task.root / arguments[0]} does not exist. Write it, or correct `command` under [evaluator]."
        )


def _check_folders(task: Task) -> None:
    private = (task.root / "private").resolve()
    for key, folder in (("data", task.data), ("start", task.start), ("inputs", task.inputs)):
        if folder is None:
            continue
        # A package may lie in the repository that it starts from: `start_files` leaves it out.
        holds_package = key == "start" and folder in task.root.parents
        exposed = private.is_relative_to(folder) or task.root.is_relative_to(folder)
        if key != "inputs":
            exposed |= folder.is_relative_to(private)
            exposed |= task.inputs is not None and task.inputs.is_relative_to(folder)
        if exposed and not holds_package:
            raise EventflowError(
                f"`{key}` is {folder}, which would show the evaluator's private files to the agent's code. "
                f"Give `{key}` a folder of its own."
            )
    if task.start is None:
        return
    own = task.start / "data"
    if os.path.lexists(own) and any(name.partition("/")[0] == "data" for name in start_files(task)):
        raise EventflowError(
            f"the start folder holds {own}, but `data` in a workspace is the task's read-only data. "
            f'Set data = "{own}", or rename it.'
        )


def start_files(task: Task) -> list[str]:
    """The names of the files that a workspace starts with. One that ends in a slash is an empty folder."""
    if task.start_names is not None:
        return list(task.start_names)
    if (start := task.start) is None:
        return []
    left_out = [
        f"{path.relative_to(start)}/" for path in (*task.hidden, task.data) if path and start in path.parents
    ]
    if (start / "data").resolve() == task.data:
        left_out.append("data/")
    return [name for name in unignored(start) if not f"{name}/".startswith(tuple(left_out))]


def copy_start(task: Task, into: Path) -> None:
    """Copy the start files, with their modes and with links as links."""
    names = start_files(task)
    into.mkdir(parents=True, exist_ok=True)
    for name in names:
        assert task.start is not None
        source = task.start / name
        target = into / name
        if name.endswith("/"):
            target.mkdir(parents=True, exist_ok=True)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copy(source, target, follow_symlinks=False)
        except PermissionError:
            raise EventflowError(f"Cannot read the start file {source}. Allow it, or ignore it.") from None
        if not target.is_symlink():  # The original may be read-only, as in an installed package.
            target.chmod(target.stat().st_mode | 0o200)
