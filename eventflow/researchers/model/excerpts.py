"""What a briefing quotes, to spare a researcher its first calls: files, the floor's output and diffs."""

from eventflow.core import events as ev
from eventflow.core.stages import Stage
from eventflow.core.state import RunState
from eventflow.core.units import clip
from eventflow.store import trees
from eventflow.store.blobs import MissingBlobError
from eventflow.store.diff import compare, is_cache, is_source
from eventflow.store.history import History

_MOST_FILES = 6


def small_files(history: History, state: RunState, tree: str, limit_chars: int) -> dict[str, str]:
    """Whole source files that fit: those that the task names, or else all, if they are few."""
    task = state.task
    named_in = " ".join(filter(None, (task.description, task.baseline, task.rebuild, task.artifact)))
    sources = {
        path: entry
        for path, entry in trees.walk(history.blobs, tree)
        if entry.kind == "file" and is_source(path.encode()) and not is_cache(path.encode())
    }
    wanted = [path for path in sources if path in named_in or len(sources) <= _MOST_FILES]
    found = {}
    for path in sorted(wanted, key=lambda path: (path not in named_in, sources[path].size))[:_MOST_FILES]:
        entry = sources[path]
        if 0 < entry.size <= limit_chars and history.blobs.size(entry.hash) is not None:
            found[path] = history.blobs.get(entry.hash).decode(errors="replace").rstrip()
            limit_chars -= entry.size
    return found


def floor_output(history: History, floor: Stage, limit_chars: int) -> str:
    """What the floor's command printed, and what the evaluator said of it."""
    evaluated = history.event(floor.evaluation_seq)
    assert isinstance(evaluated, ev.Evaluated)
    printed = evaluated.printed
    if not printed:
        sql = "SELECT output FROM commands WHERE worker = ? AND seq < ? ORDER BY seq DESC LIMIT 1"
        rows = history.db.query(sql, (floor.worker, floor.evaluation_seq))
        printed = rows[0][0] if rows else ""
    return clip(f"{printed.strip()}\n{floor.evidence.message}".strip(), limit_chars)


def common_ancestor(state: RunState, parents: list[Stage]) -> Stage | None:
    first, second = (state.lineage(parent.number) for parent in parents)
    shared = [one for one, other in zip(first, second, strict=False) if one.number == other.number]
    return shared[-1] if shared else None


def changes(history: History, state: RunState, base: Stage | None, stage: Stage, limit_chars: int) -> str:
    """The diff from `base`, or from the start, with source files first and without the notebook."""
    old = (base.code or base.tree) if base else state.start.tree
    try:
        compared, listed, _ = compare(history, old, stage.code or stage.tree)
    except MissingBlobError:
        return "Its files are no longer stored."
    kept = [(path, hunks) for path, hunks in compared if not path.startswith(("notebook/", "."))]
    parts = []
    for path, hunks in kept:
        shown = limit_chars >= 200 and (len(hunks) <= limit_chars or is_source(path.encode()))
        parts.append(clip(hunks, limit_chars).rstrip() if shown else f"changed {path}")
        limit_chars -= len(parts[-1])
        if limit_chars < -400:
            break
    return "\n".join(parts + listed[:5]) or "No change."
