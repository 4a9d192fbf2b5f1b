"""The public Python API. Its names are imported from `eventflow` itself."""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from eventflow.audit import check, replay, rows, sql, verify
from eventflow.audit.locate import find_run
from eventflow.audit.rows import Evaluation as Evaluation
from eventflow.audit.rows import Event as Event
from eventflow.audit.rows import Stage as Stage
from eventflow.audit.status import run_status
from eventflow.core.errors import EventflowError as EventflowError
from eventflow.store.history import History

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A run folder or an export, live or not. Each call reads the log afresh, and none changes it."""

    path: Path

    def status(self) -> dict[str, Any]:
        """What `eventflow run --json` prints."""
        with History.open(self.path) as history:
            return dict(msgspec.to_builtins(run_status(history, history.state())))

    def stages(self) -> list[Stage]:
        with History.open(self.path) as history:
            return rows.read_stages(history)

    def evaluations(self) -> list[Evaluation]:
        with History.open(self.path) as history:
            return rows.read_evaluations(history)

    def events(self, after: int = 0) -> Iterator[Event]:
        with History.open(self.path) as history:
            yield from rows.read_events(history, after)

    def sql(self, query: str, *, timeout_s: float = sql.TIMEOUT_S) -> list[dict[str, Any]]:
        columns, found = sql.all_rows(self.path, query, timeout_s)
        return [dict(zip(columns, row, strict=True)) for row in found]

    def checkout(self, ref: str, into: StrPath, *, worker: str | None = None) -> Path:
        """Write the workspace at a REF to a new folder."""
        with History.open(self.path) as history:
            replay.checkout(history, replay.moment(history, ref, worker), Path(into))
        return Path(into)

    def predict(self, frame: Any) -> Any:
        """A table run's predictions for a pandas frame, as a frame with its index. Notices are warnings."""
        from eventflow.plugins import predict_frame

        notices: list[str] = []
        try:
            return predict_frame(self.path, frame, notices.append)
        finally:
            for notice in notices:
                warnings.warn(notice, stacklevel=2)

    def verify(self, head: str | None = None) -> str:
        """Returns the head hash. Raises EventflowError if anything is not what was written."""
        with History.open(self.path) as history:
            found = verify.verify(history, head)
        if not found.ok:
            raise EventflowError("\n".join([f"{self.path} does not verify:", *found.problems[:20]]))
        return found.head

    def check(self, team: StrPath | None = None) -> dict[str, Any]:
        """What `eventflow replay --check --json` prints. Raises EventflowError if a decision differs."""
        with History.open(self.path) as history:
            result = check.check(history, os.fspath(team) if team else None)
        if result.difference:
            raise EventflowError(str(result.difference))
        return {"ok": True, **asdict(result)}


def open_run(path: StrPath | None = None) -> Run:
    """By default, the newest run under ./runs."""
    with History.open(find_run(None if path is None else Path(path))) as history:
        return Run(history.path.absolute())


def run(task: StrPath, **options: Any) -> Run:
    """`eventflow run`, until it ends or pauses. `max_calls=5` stands for `--max-calls 5`."""
    return _command("run", task, options)


def resume(path: StrPath, **options: Any) -> Run:
    """`eventflow resume`, with options as for `run`."""
    return _command("resume", path, options)


def _flags(key: str, value: Any) -> list[str]:
    """The command-line words for one keyword argument."""
    if key == "network" and value is False:  # A resume would otherwise keep it on.
        return ["--no-network"]
    if callable(value):
        raise EventflowError(f"`{key}` cannot be a function, as the run has a process of its own. Give text.")
    if isinstance(value, dict):
        spell = json.dumps if key == "model_option" else str
        value = [f"{name}={spell(setting)}" for name, setting in value.items()]
    elif key == "price" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    elif key in ("mount", "pass_env") and value in ([], ()):
        value = ""  # This clears the list on a resume.
    flag = "--" + key.removesuffix("_").replace("_", "-")  # `from` is a keyword, so `from_` stands for it.
    values = value if isinstance(value, list | tuple) else [value]
    words = []
    for one in values:
        if one is True:
            words.append(flag)
        elif one is not None and one is not False:
            words.append(f"{flag}={one}")
    return words


def _command(name: str, subject: StrPath, options: dict[str, Any]) -> Run:
    """The controller gets a process of its own, as the caller's event loop and signals must be left alone."""
    words = [sys.executable, "-P", "-m", "eventflow", name, "--json"]
    for key, value in options.items():
        words += _flags(key, value)
    with subprocess.Popen(
        [*words, "--", os.fspath(subject)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            printed, progress = process.communicate()
        except BaseException:
            process.terminate()  # It pauses, and stays resumable.
            process.communicate()
            raise
    if not printed:
        raise EventflowError(progress.rpartition("Error: ")[2].strip() or f"`eventflow {name}` was killed.")
    return Run(Path(json.loads(printed)["run"]))
