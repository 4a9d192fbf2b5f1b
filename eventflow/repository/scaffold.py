"""Writing the options of a repository's task into a folder, so that they need not be typed again."""

from pathlib import Path

from msgspec.structs import replace

from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.repository.settings import as_toml
from eventflow.repository.task import open_repository
from eventflow.tasks.scaffold import write_package


def new_repository_task(folder: Path, source: Path, options: Options) -> None:
    if not source.is_dir():
        raise EventflowError(f"--from needs the folder of a repository, and {source} is none.")
    task = open_repository(source, options)
    if task.problems:
        raise EventflowError(task.problems[0])
    settings = replace(task.given, name=folder.resolve().name, brief=None)
    if options.repeats:
        settings = replace(settings, repeats=options.repeats)
    write_package(folder, lambda: {"task.toml": as_toml(settings), "task.md": task.brief})
