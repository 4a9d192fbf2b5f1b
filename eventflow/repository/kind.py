"""A repository with a measured command, as a kind of task."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path

from msgspec.structs import asdict

from eventflow.compute.hardware import probe_pool
from eventflow.compute.interface import Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.units import clip, format_score
from eventflow.repository.measuring import RepositoryScorer
from eventflow.repository.other_tools import defaults_for
from eventflow.repository.settings import has_command
from eventflow.repository.task import RepositoryTask, open_repository
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database
from eventflow.store.snapshots import Snapshotter
from eventflow.tasks.check_result import CheckResult
from eventflow.tasks.checks import checks_of_any_task, noise_check
from eventflow.tasks.kind import PackageKind, TaskKind, is_package
from eventflow.tasks.leaks import copied_answers
from eventflow.tasks.package import Task, copy_start, read_toml
from eventflow.tasks.scoring import Scorer, ScoreRequest

_SEEDS = (0, 1, 2)


class RepositoryKind(TaskKind):
    name = "repository"
    looks_like = "a repository, with --command CMD and --metric NAME"

    def recognizes(self, path: Path, options: Options) -> bool:
        given = [name for name, value in asdict(options.repository).items() if value]
        if has_command(path):
            return True
        if given and (is_package(path) or not path.is_dir()):
            if is_package(path):
                read_toml(path / "task.toml")  # A slip in it may hide its `command`.
            option = options.repository.direction if given[0] == "direction" else given[0]
            what = "a task package, with an evaluator of its own" if path.is_dir() else "a file"
            raise EventflowError(f"--{option} is for the folder of a repository, but {path} is {what}.")
        return bool(given) or (path.is_dir() and not is_package(path) and defaults_for(path) is not None)

    def open(self, path: Path, options: Options, build_dir: Path) -> Task:
        if given := [name for name, value in asdict(options.table).items() if value and name != "metric"]:
            raise EventflowError(
                f"--{given[0].replace('_', '-')} is for tables. Leave it out for a repository."
            )
        return open_repository(path, options)

    def summary(self, folder: Path) -> str | None:
        return PackageKind().summary(folder) if has_command(folder) else None

    def scorer(self, task: Task) -> Scorer:
        assert isinstance(task, RepositoryTask)
        return RepositoryScorer(task)

    async def findings(self, task: Task, python: str) -> list[CheckResult]:
        return _problems(task) or [
            CheckResult("private files", "warning", one) for one in copied_answers(task)
        ]

    async def checks(self, task: Task, sandbox: Sandbox) -> AsyncIterator[CheckResult]:
        problems = _problems(task)
        for check in problems or checks_of_any_task(task):
            yield check
        if not problems:
            with tempfile.TemporaryDirectory(prefix="eventflow-", ignore_cleanup_errors=True) as scratch:
                async for check in self._measure(task, sandbox, Path(scratch)):
                    yield check

    async def _measure(self, task: Task, sandbox: Sandbox, scratch: Path) -> AsyncIterator[CheckResult]:
        """The untouched code, as a run measures its floor."""
        copy_start(task, scratch / "start")
        scorer = self.scorer(task)
        scores: list[float] = []
        with closing(Database.create(scratch / "blobs.db")) as database:
            blobs = BlobStore(database, scratch / "packs")
            tree = Snapshotter(scratch / "start", blobs).capture(None).tree
            for seed in _SEEDS:
                request = ScoreRequest(
                    blobs=blobs,
                    tree=tree,
                    start=tree,
                    sandbox=sandbox,
                    cpus=sorted(os.sched_getaffinity(0)),
                    gpus=probe_pool(None, None).gpus,
                    seed=seed,
                    temp=scratch / f"seed-{seed}",
                    cache=scratch / "cache",
                    repeat=bool(scores),
                )
                scored = await scorer.score(request)
                evidence = scored.evidence
                if evidence.score is None:
                    output = clip(evidence.fault or scored.printed, 4000)
                    yield CheckResult("command", "failed", f"On seed {seed}, {evidence.message}\n{output}")
                    return
                if not scores:
                    yield CheckResult(
                        "command", "passed", f"{task.info.metric} {format_score(evidence.score)}."
                    )
                scores.append(evidence.score)
        yield noise_check(task, scores)


def _problems(task: Task) -> list[CheckResult]:
    assert isinstance(task, RepositoryTask)
    return [CheckResult("settings", "failed", problem) for problem in task.problems]
