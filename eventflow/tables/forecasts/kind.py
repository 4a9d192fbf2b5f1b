"""A table with `--horizon`, as a kind of task. What needs numpy or pandas is imported where it is used."""

import dataclasses
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import msgspec

from eventflow.compute.cleanup import remove
from eventflow.compute.interface import Sandbox
from eventflow.core.final_answer import Answer
from eventflow.core.options import Options
from eventflow.tables.built import Built
from eventflow.tables.kind import TableKind
from eventflow.tables.sources import read_settings, table_files
from eventflow.tasks.check_result import CheckResult
from eventflow.tasks.checks import checks_of_any_task
from eventflow.tasks.kind import Combiner, ModelWriter, TaskKind
from eventflow.tasks.package import Task, load_package
from eventflow.tasks.scoring import Scorer


class ForecastKind(TaskKind):
    name = "forecast"
    looks_like = "a table of series, with --time-column and --horizon"

    def recognizes(self, path: Path, options: Options) -> bool:
        if not TableKind().recognizes(path, options):
            return False
        return bool(options.table.horizon or (path.is_dir() and read_settings(path).horizon))

    def open(self, path: Path, options: Options, build_dir: Path) -> Task:
        from eventflow.tables.forecasts.build import build_forecast

        remove(build_dir)
        built = build_forecast(path, options.table, build_dir)
        built.save(build_dir)
        return _load(path, build_dir, built)

    def reopen(self, path: Path, build_dir: Path) -> Task | None:
        built = Built.load(build_dir)
        return _load(path, build_dir, built) if built else None

    def scorer(self, task: Task) -> Scorer:
        from eventflow.tables.forecasts.scorer import ForecastScorer

        return ForecastScorer(task)

    async def checks(self, task: Task, sandbox: Sandbox) -> AsyncIterator[CheckResult]:
        """What reading the table has shown. All the code of the package is eventflow's own."""
        for check in checks_of_any_task(task):
            yield check

    def combiner(self, task: Task) -> Combiner:
        from eventflow.tables.forecasts.final import ForecastPackage

        return ForecastPackage(task.root)

    def model_writer(self, task: Task) -> ModelWriter:
        from eventflow.tables.forecasts.final import ForecastModelWriter

        assert task.info.rebuild is not None
        return ForecastModelWriter(task.root, task.info.rebuild)

    def deliver(self, task: Task, answer: Answer, artifact: Path, draft: Path, home: Path) -> list[str]:
        from eventflow.tables.final import TablePackage

        TablePackage(task.root).deliver_in_place(artifact)
        if answer.model is None:
            return []
        return ["`python model/predict.py ROWS OUT.csv` forecasts from newer values, without eventflow."]


def _load(path: Path, build_dir: Path, built: Built) -> Task:
    task = load_package(build_dir)
    return dataclasses.replace(
        task,
        info=msgspec.structs.replace(task.info, table=True, combinable=True, predicts=True, saves_model=True),
        notices=built.notices,
        cautions=built.cautions,
        hidden=(*task.hidden, path.resolve()),
        built_from=partial(table_files, path),
    )
