"""A table as a kind of task: a package is built from it, with some rows kept back to score on.

Every command imports this module, so what needs pandas is imported where it is used.
"""

import dataclasses
import os
from functools import partial
from pathlib import Path

import msgspec

from eventflow.compute.cleanup import remove
from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Answer
from eventflow.core.options import Options
from eventflow.core.values import TaskInfo
from eventflow.tables.built import Built
from eventflow.tables.salt import key_file
from eventflow.tables.sources import competition_folder, is_table_source, read_settings, table_files
from eventflow.tasks.kind import Combiner, ModelWriter, TaskKind, is_package
from eventflow.tasks.package import Task, load_package


class TableKind(TaskKind):
    name = "table"
    looks_like = "a CSV, TSV, Parquet, JSON or xlsx file, a folder with train.*, or a prepared competition"

    def recognizes(self, path: Path, options: Options) -> bool:
        given = [name for name, value in msgspec.structs.asdict(options.table).items() if value]
        if given and is_package(path):
            raise EventflowError(
                f"--{given[0].replace('_', '-')} is for tables, but {path} is a task package, "
                "whose evaluator does the scoring. Leave the option out."
            )
        return not is_package(path) and is_table_source(path, has_target=bool(options.table.target))

    def open(self, path: Path, options: Options, build_dir: Path) -> Task:
        return _build(path, options, build_dir, None)

    def open_as(self, earlier: TaskInfo, path: Path, options: Options, build_dir: Path) -> Task:
        return _build(path, options, build_dir, earlier)

    def reopen(self, path: Path, build_dir: Path) -> Task | None:
        built = Built.load(build_dir)
        return _load(path, build_dir, built) if built else None

    def summary(self, folder: Path) -> str | None:
        return read_settings(folder).summary if (folder / "table.toml").is_file() else None

    def combiner(self, task: Task) -> Combiner:
        from eventflow.tables.final import TablePackage

        return TablePackage(task.root)

    def model_writer(self, task: Task) -> ModelWriter:
        from eventflow.tables.model.writer import TableModelWriter

        return TableModelWriter(task.root)

    def deliver(self, task: Task, answer: Answer, artifact: Path, draft: Path, home: Path) -> list[str]:
        from eventflow.tables.final import TablePackage

        table = TablePackage(task.root)
        table.deliver_in_place(artifact)
        recipes = [(member.name, member.command or "false", weight) for member, weight in answer.members]
        refitted = [member.name for member, _ in answer.members if member.evaluation_seq in answer.refitted]
        table.write_rebuild(draft, recipes, refitted if task.info.has_test_rows else [], home)
        notes = ["`python rebuild.py` makes the predictions again, without eventflow."]
        if not task.info.has_test_rows:
            notes.append(
                "With no test file, they are for the kept-back rows; `eventflow predict` takes new ones."
            )
        if answer.model:
            notes.append(
                "`python model/predict.py ROWS OUT.csv` predicts new rows, with no training or eventflow."
            )
        return notes


def _build(path: Path, options: Options, build_dir: Path, earlier: TaskInfo | None) -> Task:
    # Arrow's own allocator reserves a gigabyte, and holds on to three times the memory that is in use.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from eventflow.tables.build import build_package

    remove(build_dir)
    build_dir.mkdir(parents=True)
    built = build_package(path, options.table, options.seed, build_dir, earlier)
    built.save(build_dir)
    return _load(path, build_dir, built)


def _load(path: Path, build_dir: Path, built: Built) -> Task:
    from eventflow.tables.final import has_test_rows

    task = load_package(build_dir)
    tested = has_test_rows(task.root)
    info = msgspec.structs.replace(
        task.info,
        table=True,
        has_test_rows=tested,
        combinable=True,
        refittable=True,
        saves_model=True,
        predicts=True,
        salt=built.salt,
    )
    # The true answers of a competition lie beside its public folder.
    hidden = (*task.hidden, competition_folder(path) or path.resolve(), key_file())
    return dataclasses.replace(
        task,
        info=info,
        notices=built.notices,
        cautions=built.cautions,
        hidden=hidden,
        built_from=partial(table_files, path),
    )
