"""Applying a table run's answer to new rows. Nothing is written to its log.

What needs pandas is imported only once the model's process has started, as both take about a second.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Answer
from eventflow.core.state import RunState
from eventflow.core.units import headline
from eventflow.runtime.seams import Plugins
from eventflow.store import trees
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.tables.confinement import prediction_launch, prediction_sandbox
from eventflow.tables.model.serving import ModelProcess
from eventflow.tables.sources import table_files

if TYPE_CHECKING:
    import pandas as pd

    from eventflow.tables.forecasts.saved import Request
    from eventflow.tables.intake import NewRows
    from eventflow.tables.submission import Array

Notify = Callable[[str], None]
_MOST_LOADED = 3


class _LoadedModel:
    def __init__(self, plugins: Plugins, history: History, state: RunState, tree: str, source: str) -> None:
        sandbox = prediction_sandbox(plugins, history, state, None, source, history.path)
        self.process = ModelProcess(history.blobs, tree, prediction_launch(state), sandbox)
        try:
            from eventflow.tables.model.saved import SavedModel

            self._model = SavedModel(self.process.folder, self.process.view, self.process.ask)
        except BaseException:
            self.close()
            raise

    def predict(self, rows: Path | pd.DataFrame, notify: Notify) -> tuple[NewRows, Array]:
        new = self._model.intake.read(rows)
        for notice in new.notices:
            notify(notice)
        try:
            return new, self._model.predict(new)
        except EventflowError as error:
            raise EventflowError(f"The saved model cannot predict these rows, as {error}") from error

    def close(self) -> None:
        self.process.close()


class _WarmModels:
    """The models that this process has used last, each for as long as its run's log stays as it is."""

    def __init__(self) -> None:
        self.forget()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._models: dict[str, _LoadedModel] = {}

    @contextmanager
    def lend(self, plugins: Plugins, history: History, notify: Notify) -> Iterator[_LoadedModel | None]:
        _, key = history.log.head()
        with self._lock:
            model = self._models.pop(key, None)
            if model and not model.process.is_alive:
                model.close()
                model = None
            if model is None:
                state = history.state()
                model = _load(plugins, history, state, state.task.source, notify)
            if model is None:
                yield None
                return
            self._models[key] = model
            if len(self._models) > _MOST_LOADED:
                self._models.pop(next(iter(self._models))).close()
            try:
                yield model
            except EventflowError:
                raise
            except BaseException:  # Its reply may still come, and would pass for the next one.
                self._models.pop(key).close()
                raise

    def close(self) -> None:
        while self._models:
            self._models.popitem()[1].close()


_WARM = _WarmModels()


def predict(plugins: Plugins, path: Path, rows: Path, out: Path, source: str | None, notify: Notify) -> None:
    with History.open(path) as history:
        state = history.state()
        source = source or state.task.source
        _require_table(state)
        _check_destination(out, [rows, *_tables_at(Path(source).absolute())], history.path)
        model = _load(plugins, history, state, source, notify)
        from eventflow.tables.memory import within_memory

        new: NewRows | Request
        with within_memory(rows):
            if model:
                with closing(model):
                    new, predictions = model.predict(rows, notify)
            else:
                new, predictions = _train_again(plugins, history, state, rows, source, notify)
    with disk_errors(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        new.write(predictions, out)


def predict_frame(plugins: Plugins, path: Path, frame: pd.DataFrame, notify: Notify) -> pd.DataFrame:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise EventflowError(f"The rows must be a pandas DataFrame, not a {type(frame).__name__}.")
    with History.open(path) as history:
        found: tuple[NewRows | Request, Array] | None
        with _WARM.lend(plugins, history, notify) as model:
            found = model.predict(frame, notify) if model else None
        if not found:
            state = history.state()
            found = _train_again(plugins, history, state, frame, state.task.source, notify)
    new, predictions = found
    return new.frame(predictions, frame)


def _train_again(
    plugins: Plugins,
    history: History,
    state: RunState,
    rows: Path | pd.DataFrame,
    source: str,
    notify: Notify,
) -> tuple[NewRows | Request, Array]:
    from eventflow.tables.forecasts.predicting import forecast
    from eventflow.tables.retraining import retrain

    run = forecast if state.task.kind == "forecast" else retrain
    return run(plugins, history, state, rows, source, notify)


def _require_table(state: RunState) -> None:
    if not state.task.table:
        raise EventflowError(
            f"{state.task.name} is no table task. `eventflow replay --to best --into DIR` has its code."
        )


def _load(
    plugins: Plugins, history: History, state: RunState, source: str, notify: Notify
) -> _LoadedModel | None:
    """None if the members must be trained again."""
    _require_table(state)
    answer = answer_of(state, history.path)
    if state.task.kind == "forecast":  # New rows may move its origin.
        return None
    if answer.model and not trees.missing_under(history.blobs, answer.model):
        return _LoadedModel(plugins, history, state, answer.model, source)
    problem = next((one.problem for one in answer.skipped if one.step == "save"), None)
    why = f", as {headline(problem, 300).rstrip('.')}" if problem else ""
    notify(f"This run has no saved model{why}. Its answer is trained again for these rows.")
    return None


def _tables_at(origin: Path) -> list[Path]:
    with suppress(EventflowError):  # The folder may have changed in any way since the run.
        return [Path(file) for _, file in table_files(origin)]
    return list(origin.iterdir())


def answer_of(state: RunState, path: Path) -> Answer:
    if state.answer is None:
        raise EventflowError(f"{path} has no result, as nothing has passed the gate.")
    return state.answer


def _check_destination(out: Path, inputs: list[Path], run: Path) -> None:
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise EventflowError(f"The predictions are a CSV file, so --out {out} must be a name ending in .csv.")
    if out.exists() and any(path.exists() and os.path.samefile(out, path) for path in inputs):
        raise EventflowError(f"--out {out} would overwrite your data. Give another name.")
    nearest_existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not os.access(nearest_existing, os.W_OK):
        raise EventflowError(f"--out {out} cannot be written. Give a place that you may write to.")
    if out.resolve().is_relative_to(run.resolve()):
        raise EventflowError(
            f"--out {out} lies in the run's folder, which is eventflow's. Give another place."
        )
