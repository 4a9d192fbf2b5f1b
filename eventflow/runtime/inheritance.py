"""What `run --from` takes over from an earlier run: its best workspace, its lessons and its failed ideas."""

import os
from collections.abc import Sequence
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.core import events as ev
from eventflow.core import findings
from eventflow.core.errors import EventflowError
from eventflow.core.state import RunState
from eventflow.core.units import headline
from eventflow.core.values import Inheritance
from eventflow.store import trees
from eventflow.store.history import History
from eventflow.store.restore import write_tree
from eventflow.store.tree_edits import files_of

_MOST_LESSONS = 20
_MOST_FAILURES = 30


def inheritance_from(run: Path) -> Inheritance:
    """The earlier run is only read, and may be an export or still live."""
    with History.open(run) as history:
        state = history.state()
        best = state.best
        if best is None:
            raise EventflowError(f"--from {run} has no stage to start from. Leave the option out.")
        history.require_whole(best.tree, "best")
        earlier = state.setup.inheritance
        lessons = [*(earlier.lessons if earlier else ()), *_lessons(state)]
        failed = [*(earlier.failed if earlier else ()), *_rejected(history, state), *_withdrawn(state)]
        return Inheritance(
            run=str(history.path.absolute()),
            stage=best.number,
            summary=best.card.summary,
            command=best.command,
            lessons=tuple(dict.fromkeys(lessons))[-_MOST_LESSONS:],
            failed=tuple(dict.fromkeys(failed))[-_MOST_FAILURES:],
            findings={
                one.topic: one.text for one in findings.noted(state) if one.stage not in state.withdrawn
            },
        )


def _lessons(state: RunState) -> list[str]:
    lessons = (findings.lesson_of(state, branch.opened.branch) for branch in state.branches)
    return [headline(lesson, 400) for lesson in lessons if lesson]


def _rejected(history: History, state: RunState) -> list[str]:
    """The ideas that were scored and lost. One that was invalid says nothing of its worth."""
    rows = history.db.query(
        "SELECT seq FROM events WHERE type = 'gate_decided' AND NOT payload ->> '$.accepted' ORDER BY seq"
    )
    failed = []
    for (seq,) in rows:
        verdict = history.event(seq)
        assert isinstance(verdict, ev.GateDecided)
        evaluated = history.event(verdict.evaluation_seq)
        if isinstance(evaluated, ev.Evaluated) and verdict.trace[-1].name == "better":
            failed.append(f"{headline(evaluated.summary, 200)} (it was no better)")
    return failed


def _withdrawn(state: RunState) -> list[str]:
    failed = []
    for withdrawal in state.withdrawals:
        summary = state.stages[withdrawal.stages[0] - 1].card.summary
        failed.append(f"{headline(summary, 200)} (the user withdrew it: {headline(withdrawal.reason, 300)})")
    return failed


def lay_over_start(inheritance: Inheritance, start: Path, reserved: Sequence[str]) -> None:
    """Add the earlier run's best workspace to the task's start files.

    A file that the earlier run never touched comes from today's task, which may have fixed it.
    """
    with History.open(Path(inheritance.run)) as history:
        state = history.state()
        best = state.stages[inheritance.stage - 1]
        old_start = state.start.tree
        tree = best.code if best.code and state.task.measures_code else best.tree
        changes = trees.diff(history.blobs, old_start, tree)
        untouched = files_of(history.blobs, old_start).items() & files_of(history.blobs, tree).items()
        inherited = start.with_name("inherited")
        remove(inherited)
        write_tree(history.blobs, tree, inherited)
    for change in changes:
        if change.change == "deleted":
            _remove_plainly(start, change.path)
    touched = {change.path for change in changes}
    for name in reserved:
        _remove_plainly(inherited, name)
    # Today's task may have taken a file out, or made it private.
    for name, _ in untouched:
        if not os.path.lexists(start / name):
            _remove_plainly(inherited, name)
    _merge(inherited, start, "", touched)
    remove(inherited)


def _remove_plainly(start: Path, name: str) -> None:
    path = start / name
    if path.parent.resolve() == start.resolve() / Path(name).parent:  # Never through a link.
        remove(path)


def _merge(source: Path, target: Path, prefix: str, touched: set[str]) -> None:
    source.chmod(0o700)
    for entry in list(source.iterdir()):
        name = prefix + trees.spell(bytes(entry.relative_to(source)))
        place = target / entry.name
        if _is_folder(entry) and _is_folder(place):
            _merge(entry, place, f"{name}/", touched)
        elif name in touched or _is_folder(entry) or not (place.exists() or place.is_symlink()):
            remove(place)
            entry.rename(place)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
