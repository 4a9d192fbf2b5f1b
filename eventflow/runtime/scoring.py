"""The effect of an evaluation: a stored copy of the artifact is scored, outside the workspace."""

from collections.abc import Sequence
from pathlib import Path

from eventflow.compute.interface import Sandbox, Workspace
from eventflow.compute.run_once import StoredTree
from eventflow.compute.threads import in_thread
from eventflow.core import events as ev
from eventflow.core.state import Worker
from eventflow.core.values import Evidence, Usage
from eventflow.runtime.artifacts import store_artifact, throwaway
from eventflow.runtime.controller import Controller
from eventflow.runtime.setup import RunContext
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.restore import extract
from eventflow.tasks.evaluator import evaluate, rebuild
from eventflow.tasks.package import Task

_CODE = (".py", ".sh", ".r", ".jl", ".c", ".cc", ".cpp", ".cu", ".rs", ".toml", ".yaml", ".yml", ".cfg")
_CODE_FILES_CHECKED = 200


async def score_tree(
    blobs: BlobStore,
    tree: str,
    task: Task,
    sandbox: Sandbox,
    cpus: Sequence[int],
    gpus: Sequence[str],
    temp: Path,
) -> tuple[trees.Entry | None, Evidence, Usage]:
    """A tree's artifact, rebuilt first if the task says so, and its evidence. `temp` is an empty folder."""
    name = task.info.artifact
    spent = Usage()
    if task.info.rebuild:
        rebuilt, problem = await rebuild(task, StoredTree(blobs, tree), sandbox, cpus, gpus, temp)
        spent = rebuilt.completion.usage
        if problem:
            return None, Evidence(valid=False, message=problem), spent
        entry = await in_thread(store_artifact, blobs, rebuilt.folder, name)
    else:
        entry = trees.lookup(blobs, tree, name)
    if entry is None or entry.kind == "link":
        problem = f"{name} is a link" if entry else f"there is no {name} in the workspace"
        return entry, Evidence(valid=False, message=problem), spent
    copy = temp / "artifact" / Path(name).name
    copy.parent.mkdir()
    await in_thread(extract, blobs, entry, copy)
    evidence, usage = await evaluate(task, copy, gpus)
    total = Usage(
        elapsed_ms=spent.elapsed_ms + usage.elapsed_ms,
        cpu_ms=spent.cpu_ms + usage.cpu_ms,
        peak_memory_bytes=max(spent.peak_memory_bytes, usage.peak_memory_bytes),
        gpu_memory_bytes=spent.gpu_memory_bytes or usage.gpu_memory_bytes,
        gpu_percent=spent.gpu_percent or usage.gpu_percent,
    )
    return entry, evidence, total


async def evaluate_submission(
    controller: Controller, context: RunContext, worker: Worker, workspace: Workspace | None
) -> None:
    state = controller.state
    blobs = controller.history.blobs
    request = worker.request
    assert isinstance(request, ev.EvaluationRequested)
    claim = state.lease_requests.get(worker.phase_seq)
    lease = claim.lease if claim else None
    cpus = lease.cpus if lease else ()
    gpus = lease.gpus if lease else ()
    entry = None
    evidence = Evidence(valid=False)
    usage = Usage()
    newer: tuple[str, ...] = ()
    if workspace and not state.task.rebuild:
        newer = await _newer_code(controller, worker, workspace)
    # The task is checked before and after: a changed evaluator is not run, and a score is discarded if the
    # task changed during the evaluation.
    change = await in_thread(context.task_change)
    if not change:
        async with throwaway(controller.folder.cache / "temp") as temp:
            entry, evidence, usage = await score_tree(
                blobs, request.tree, context.task, context.sandbox, cpus, gpus, temp
            )
        change = await in_thread(context.task_change)
    if change:
        evidence = Evidence(valid=False, message=f"the task changed: {change}")
    controller.record(
        ev.Evaluated(
            worker=worker.name,
            tree=request.tree,
            summary=request.summary,
            command=request.command,
            artifact=entry.hash if entry else None,
            artifact_kind=entry.kind if entry else None,
            task_change=change,
            newer_code=newer,
            evidence=evidence,
            usage=usage,
        )
    )


async def _newer_code(controller: Controller, worker: Worker, workspace: Workspace) -> tuple[str, ...]:
    """Code that was edited after the artifact was written.

    Only files that this branch changed count, as a restored file's mtime is the time of the restore.
    """
    state = controller.state
    name = controller.state.task.artifact
    base = state.stage(worker.stage)
    since = base.tree if base else state.branch(worker).opened.anchor.tree
    changes = await in_thread(trees.diff, controller.history.blobs, since, worker.workspace.tree)
    code = [
        one.path for one in changes if one.blob and one.path.lower().endswith(_CODE) and one.path[0] != "."
    ]
    if not code:
        return ()
    times = await workspace.mtimes_ns([name, *code[:_CODE_FILES_CHECKED]])
    return tuple(path for path in code if name in times and times.get(path, 0) > times[name])[:5]
