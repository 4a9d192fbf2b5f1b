"""The effects of an evaluation and of a further measurement. Both work on a stored tree, not a workspace."""

from collections.abc import Sequence
from pathlib import Path

from eventflow.compute.interface import Sandbox, Workspace
from eventflow.compute.run_once import StoredTree
from eventflow.compute.threads import in_thread
from eventflow.core import events as ev
from eventflow.core.leases import lease_of
from eventflow.core.races import submission_of
from eventflow.core.state import RunState, Worker
from eventflow.core.values import Evidence, Usage
from eventflow.runtime.artifacts import store_artifact, throwaway
from eventflow.runtime.controller import Controller
from eventflow.runtime.seeds import edits_in, seed_edits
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
    seed: int,
) -> tuple[trees.Entry | None, Evidence, Usage]:
    """A tree's artifact, rebuilt first if the task says so, and its evidence. `temp` is an empty folder."""
    name = task.info.artifact
    spent = Usage()
    if task.info.rebuild:
        rebuilt, problem = await rebuild(task, StoredTree(blobs, tree), sandbox, cpus, gpus, temp, seed)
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
    evidence, usage = await evaluate(task, copy, gpus, seed)
    return entry, evidence, _total(spent, usage)


def _total(spent: Usage, usage: Usage) -> Usage:
    return Usage(
        elapsed_ms=spent.elapsed_ms + usage.elapsed_ms,
        cpu_ms=spent.cpu_ms + usage.cpu_ms,
        peak_memory_bytes=max(spent.peak_memory_bytes, usage.peak_memory_bytes),
        gpu_memory_bytes=spent.gpu_memory_bytes or usage.gpu_memory_bytes,
        gpu_percent=spent.gpu_percent or usage.gpu_percent,
    )


async def evaluate_submission(
    controller: Controller, context: RunContext, worker: Worker, workspace: Workspace | None
) -> None:
    state = controller.state
    blobs = controller.history.blobs
    request = worker.request
    assert isinstance(request, ev.EvaluationRequested)
    lease = lease_of(state, worker.phase_seq)
    cpus = lease.cpus if lease else ()
    gpus = lease.gpus if lease else ()
    seed = state.options.seed if request.seed is None else request.seed
    entry = None
    evidence = Evidence(valid=False)
    usage = Usage()
    newer: tuple[str, ...] = ()
    if workspace and not state.task.rebuild:
        newer = await _newer_code(controller, worker, workspace)
    seeds = await in_thread(_seed_edits, blobs, state, worker, request)
    # The task is checked before and after: a changed evaluator is not run, and a score is discarded if the
    # task changed during the evaluation.
    change = await in_thread(context.task_change)
    if not change:
        async with throwaway(controller.folder.cache / "temp") as temp:
            entry, evidence, usage = await score_tree(
                blobs, request.tree, context.task, context.sandbox, cpus, gpus, temp, seed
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
            seed=request.seed,
            seed_edits=seeds,
            evidence=evidence,
            usage=usage,
        )
    )


async def measure(controller: Controller, context: RunContext, worker: Worker | None) -> None:
    """For a worker's race, or with no worker for the claim. Only the score is kept, not the artifact."""
    state = controller.state
    request = worker.request if worker else state.final.request
    lease = lease_of(state, submission_of(worker).lease_seq if worker else state.final.request_seq)
    assert isinstance(request, ev.MeasurementRequested) and lease is not None
    evidence = Evidence(valid=False)
    usage = Usage()
    change = await in_thread(context.task_change)
    if not change:
        start = StoredTree(controller.history.blobs, request.tree)
        async with throwaway(controller.folder.cache / "temp") as temp:
            rebuilt, problem = await rebuild(
                context.task, start, context.sandbox, lease.cpus, lease.gpus, temp, request.seed
            )
            if rebuilt.artifact:
                # As in an evaluation, the evaluator finds no file of the researcher's beside the artifact.
                (temp / "artifact").mkdir()
                alone = rebuilt.artifact.rename(temp / "artifact" / rebuilt.artifact.name)
                evidence, usage = await evaluate(context.task, alone, lease.gpus, request.seed)
            else:
                evidence = Evidence(valid=False, message=problem or "")
            usage = _total(rebuilt.completion.usage, usage)
        change = await in_thread(context.task_change)
    if change:
        evidence = Evidence(valid=False, message=f"the task changed: {change}")
    controller.record(
        ev.Measured(
            worker=request.worker,
            purpose=request.purpose,
            stage=request.stage,
            seed=request.seed,
            score=evidence.score,
            holdout=evidence.holdout,
            problem=None if evidence.valid else evidence.message,
            usage=usage,
        )
    )


def _seed_edits(
    blobs: BlobStore, state: RunState, worker: Worker, request: ev.EvaluationRequested
) -> tuple[str, ...]:
    """Since the stage that the work builds on. Where eventflow gives the seed, a new fixed one counts too."""
    parent = state.stage(worker.stage)
    since = parent.tree if parent else state.start.tree
    edits = seed_edits(blobs, since, request.tree, new_ones_too=bool(state.task.rebuild))
    if parent and not state.task.rebuild:
        edits += [f"its command: {edit}" for edit in edits_in(parent.command or "", request.command or "")]
    return tuple(edits)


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
