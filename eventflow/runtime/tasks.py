"""Opening a run's task, and checking that it is still the one that the run was scored on."""

import asyncio
import dataclasses
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.core.values import Caution
from eventflow.runtime.seams import Plugins
from eventflow.store.database import disk_errors
from eventflow.tasks.fingerprints import Fingerprinter, first_difference, without_source
from eventflow.tasks.kind import TaskKind
from eventflow.tasks.package import Task, load_package
from eventflow.tasks.sources import open_task, reopen_task

_CAUTION_KINDS = {"private files": "leak", "editable installs": "editable_install"}


class ChangedTaskError(EventflowError):
    """The task is not the one that the run was scored on."""


def checked_task(
    plugins: Plugins, source: str, options: Options, home: Path, earlier: ev.Setup | None
) -> tuple[Task, Fingerprinter, dict[str, str]]:
    """The task and its fingerprints. `home` is the folder for a built package and the hash cache.

    A task that is not the one of the `earlier` setup is refused, and `home` is then as it was.
    """
    if earlier is None:
        task = open_task(plugins.task_kinds, source, options, home / "task")
        task = _with_quick_checks(plugins.kind(task.info.kind), task, options)
        fingerprinter = Fingerprinter(task, _cache(home))
        return task, fingerprinter, fingerprinter.take()
    kind = plugins.kind(earlier.task.kind)
    if package_fault(home, earlier) is None:
        try:
            own = reopen_task(kind, source, home / "task")
        except EventflowError as error:
            raise _not_found(source, error) from None
        if own:
            return own, _matching(own, home, earlier.fingerprints), earlier.fingerprints
    task, fingerprinter = _open_again(plugins, source, options, home, earlier)
    return task, fingerprinter, earlier.fingerprints


def _open_again(
    plugins: Plugins, source: str, options: Options, home: Path, earlier: ev.Setup
) -> tuple[Task, Fingerprinter]:
    """A package is built in a draft folder, and replaces the run's own only if it is the recorded one."""
    kind = plugins.kind(earlier.task.kind)
    draft = home / "task.new"
    try:
        with disk_errors(draft):
            remove(draft)
            try:
                task = open_task(plugins.task_kinds, source, options, draft, earlier.task)
            except EventflowError as error:
                raise _not_found(source, error) from None
            fingerprinter = _matching(task, home, earlier.fingerprints)
            if task.built_from:
                remove(home / "task")
                draft.rename(home / "task")
                moved = reopen_task(kind, source, home / "task")
                task = moved or open_task(plugins.task_kinds, source, options, home / "task", earlier.task)
                fingerprinter = Fingerprinter(task, _cache(home))
    finally:
        remove(draft)
    return task, fingerprinter


def package_fault(home: Path, setup: ev.Setup) -> str | None:
    """Why the package that was built in a run's folder is not the one that was scored on. None if it is."""
    package = home / "task"
    if not (package / "task.toml").is_file():
        return "it is missing"
    try:
        found = Fingerprinter(load_package(package), _cache(home)).take(save=False)
    except EventflowError as error:
        return str(error)
    return first_difference(without_source(setup.fingerprints), without_source(found))


def _cache(home: Path) -> Path:
    return home / "cache" / "fingerprints"


def _with_quick_checks(kind: TaskKind, task: Task, options: Options) -> Task:
    """This comes before the fingerprints, which leave out the files that the evaluator is seen to write."""
    findings = asyncio.run(kind.findings(task, options.python or task.python or sys.executable))
    for finding in findings:
        if finding.status == "failed":
            raise EventflowError(finding.message)
    cautions = list(task.cautions)
    for name in dict.fromkeys(finding.name for finding in findings):
        message = " ".join(finding.message for finding in findings if finding.name == name)
        cautions.append(Caution(kind=_CAUTION_KINDS.get(name, "evaluator"), message=message))
    return dataclasses.replace(task, cautions=tuple(cautions))


def _not_found(source: str, error: EventflowError) -> EventflowError:
    is_gone = source.startswith("/") and not os.path.exists(source)
    cause = f"The run's task is no longer at {source}." if is_gone else error
    return EventflowError(f"{cause} If it has moved, give --task PATH.")


def _matching(task: Task, home: Path, recorded: Mapping[str, str]) -> Fingerprinter:
    fingerprinter = Fingerprinter(task, _cache(home))
    # The user's own file is named before anything that was built from it.
    ordered = dict(sorted(recorded.items(), key=lambda pair: "source" not in pair[0]))
    if change := first_difference(ordered, fingerprinter.take(save=False)):
        raise ChangedTaskError(
            f"{task.source} is not the task that this run was scored on: {change}. Put the original back, "
            "or point to it with --task PATH."
        )
    return fingerprinter
