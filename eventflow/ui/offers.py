"""The commands that the pages offer. Each names a folder of its own, so that none is in another's way."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from eventflow.audit.status import RunCondition
from eventflow.core import events as ev
from eventflow.core.state import RunState
from eventflow.core.values import TaskInfo
from eventflow.store.history import History
from eventflow.ui.outcome import next_steps


class Offer(NamedTuple):
    command: str
    purpose: str


class Handover(NamedTuple):
    """How a colleague checks a report's result."""

    log: str  # The name of the exported log.
    export: Offer | None  # For the run's owner. None if the report is about an export.
    needs: list[str]
    commands: list[Offer]


def _offer(purpose: str, *words: object) -> Offer:
    return Offer(shlex.join(["eventflow", *map(str, words)]), purpose)


def _name(history: History) -> str:
    path = history.path.resolve()
    return (path.name if history.folder else path.stem).lstrip("-")


def _folder(history: History, *parts: str) -> str:
    return "-".join([_name(history), *parts]).replace(":", "-")


def from_here(history: History, state: RunState, ref: str, worker: str, anchor: str = "") -> list[Offer]:
    """`anchor` is the REF for a rewind, where that differs."""
    run = history.path.absolute()
    which = ["--worker", worker] if len(state.workers) > 1 else []
    into = _folder(history, ref, *which[1:])
    offers = [_offer("write this workspace to a folder", "replay", run, "--to", ref, *which, "--into", into)]
    if history.folder:
        offers.append(_offer("go on from here", "rewind", run, "--to", anchor or ref, *which))
    fork = _folder(history, "fork", ref)
    return [*offers, _offer("start a new run from here", "fork", run, "--at", ref, "--out", fork)]


def what_next(history: History, state: RunState, now: RunCondition) -> list[Offer]:
    run = history.path.absolute()
    steps = next_steps(history, state, now, run)
    offers = [Offer(*step) for step in steps.items() if not step[0].startswith("eventflow ui ")]
    if history.folder is None and (now != "ended" or not state.best):
        purpose = "make a run of this export, which `eventflow resume` then goes on with"
        offers.append(_offer(purpose, "fork", run, "--at", "last", "--out", _folder(history, "fork")))
    if state.best and _baseline_failed(state):  # With no result, the steps above already name the check.
        offers.append(_offer("try the task, once its baseline is fixed", "task", "check", state.task.source))
    return offers


def _baseline_failed(state: RunState) -> bool:
    tried = any(one.ended and state.traits[one.opened.researcher].sets_floor for one in state.branches)
    return tried and state.floor is None and state.task.kind == "package"


def handover(history: History, state: RunState, setup: ev.Setup, head: str) -> Handover:
    """The commands work in a folder that holds only what `needs` lists."""
    log = f"{_name(history)}.db" if history.folder else history.path.name
    export = None
    if history.folder:
        purpose = "on the machine that has the run, write its log as one file"
        export = _offer(purpose, "export", history.path.absolute(), "--full", "--out", log)
    needs = [
        f"eventflow {setup.version} or later. Install it from its source, with `pip install .` in a copy of "
        "its repository. The package of that name on PyPI is another project.",
        f"{log}, the run's log, which holds its code and results. Ask whoever sent this report.",
    ]
    commands = [_offer("check that the log is the one behind this report", "verify", log, "--head", head)]
    best = state.best
    if best is None:
        return Handover(log, export, needs, commands)
    ref = f"stage:{best.number}"
    into = _folder(history, ref)
    commands.append(
        _offer("write the best workspace to a folder", "replay", log, "--to", ref, "--into", into)
    )
    if setup.task.rebuild or best.command:
        task = ["--task", f"./{_copy_of(state.task)}"] if os.path.isabs(state.task.source) else []
        commands.append(_offer("run the best stage again, and compare", "reproduce", log, "--at", ref, *task))
        needs += _needed_to_reproduce(state, setup)
    return Handover(log, export, needs, commands)


def _copy_of(task: TaskInfo) -> Path:
    """Where a copy of the task lies. In a clone, that may be a folder below the top."""
    source = Path(task.source)
    below = Path(task.git_prefix).parts if task.origin and task.origin.folder == task.source else ()
    return Path(*source.parts[-len(below) - 1 :])


def _needed_to_reproduce(state: RunState, setup: ev.Setup) -> list[str]:
    task = state.task
    name = _copy_of(task).parts[0]
    needs = []
    if os.path.isabs(task.source) and task.measures_code:
        commit = f" at commit {task.origin.commit[:12]}" if task.origin else ""
        needs.append(
            f"For `reproduce`: {name}, a copy of the repository{commit}, with the data and private files "
            "that it had. The code that is run comes from the log."
        )
    elif os.path.isabs(task.source):
        what = "data" if task.table else "task"
        needs.append(f"For `reproduce`: {name}, an unchanged copy of the {what} that the run was given.")
    options = setup.options
    for path in options.repository.private:
        if os.path.isabs(path) and not path.startswith(f"{task.source}/"):
            needs.append(f"For `reproduce`: the private {path}, at that very path.")
    flags = [f"--mount for {path}" for path in options.mounts]
    flags += [f"--pass-env {variable}" for variable in options.pass_env]
    if options.network:
        flags.append("--network")
    software = "For `reproduce`: a Python with the packages that are listed below; `--python PATH` names one."
    if flags:
        software += f" The run also had {', '.join(flags)}, which you must give yourself."
    return [*needs, software]
