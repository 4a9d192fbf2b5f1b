"""Scores a forecaster by running its code once for each origin, on the data as it stood then.

A workspace has the first origin's data alone. Nothing that a later run writes or prints reaches the
researcher, or the next run.
"""

import dataclasses
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from eventflow.compute.cleanup import remove
from eventflow.compute.run_once import StoredTree, run_once
from eventflow.compute.threads import in_thread
from eventflow.core.units import clip, parse_duration_ms
from eventflow.core.values import Evidence, Usage
from eventflow.store import trees
from eventflow.tables.forecasts.windows import Window, load_windows, write_view
from eventflow.tables.submission import Array, Form, InvalidSubmission, read_predictions, write_predictions
from eventflow.tasks.evaluator import MAX_MESSAGE, evaluate
from eventflow.tasks.package import Task
from eventflow.tasks.scoring import Scored, Scorer, ScoreRequest, total_usage


class _FailedRunError(Exception):
    """What went wrong at one origin, in words that may hold values of that origin's data."""


class ForecastScorer(Scorer):
    def __init__(self, task: Task) -> None:
        self._task = task
        self._origins = task.root / "origins"
        self._form = Form.load(task.root / "private")
        self._windows = load_windows(self._origins)

    async def score(self, request: ScoreRequest) -> Scored:
        usages = [Usage()]
        forecasts = []
        for number, window in enumerate(self._windows):
            temp = request.temp / f"origin-{number + 1}"
            try:
                await in_thread(write_view, self._origins, number, temp / "data")
                forecasts.append(await self._forecast(request, window, temp, usages))
            except _FailedRunError as error:
                return Scored(evidence=self._failure(number, str(error)), usage=total_usage(*usages))
            finally:
                await in_thread(remove, temp)
        name = self._task.info.artifact
        await in_thread(write_predictions, np.vstack(forecasts), self._form, request.temp / name)
        evidence, usage = await evaluate(self._task, request.temp / name, (), request.seed)
        artifact = None
        if not request.repeat:
            content = (request.temp / name).read_bytes()
            blob = await in_thread(request.blobs.put, content)
            artifact = trees.Entry(name.encode(), "file", 0o644, blob, len(content))
        return Scored(evidence=evidence, usage=total_usage(*usages, usage), artifact=artifact)

    async def _forecast(
        self, request: ScoreRequest, window: Window, temp: Path, usages: list[Usage]
    ) -> Array:
        step = self._task.rebuild
        assert step is not None
        launch = request.launch(request.command or step.command, parse_duration_ms(step.timeout))
        sandbox = replace(request.sandbox, network=False, data=str((temp / "data").resolve()))
        start = StoredTree(request.blobs, request.tree)
        result = await run_once(start, launch, sandbox, temp, self._task.info.artifact)
        usages.append(result.completion.usage)
        if result.failure:
            output = clip(result.completion.output, MAX_MESSAGE)
            raise _FailedRunError(f"`{launch.command}` {result.failure.reason}. Its output:\n{output}")
        if result.artifact is None or not result.artifact.is_file():
            raise _FailedRunError(f"{self._task.info.artifact} is no file")
        form = dataclasses.replace(self._form, test_rows=window.rows)
        try:
            return await in_thread(read_predictions, result.artifact, form)
        except InvalidSubmission as error:
            raise _FailedRunError(str(error)) from None

    def _failure(self, number: int, problem: str) -> Evidence:
        if number == 0:
            return Evidence(valid=False, message=problem)
        return Evidence(
            valid=False,
            message=(
                f"it gave no valid forecast at origin {number + 1} of {len(self._windows)}. Its output is "
                "withheld, as it saw later values. Look for what it assumes about dates, series or gaps."
            ),
            fault=f"From the origin {self._windows[number].origin}: {problem}",
        )
