"""The effects of an evaluation and of a further measurement. Both work on a stored tree, not a workspace."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from eventflow.compute.interface import ToolError, Workspace
from eventflow.compute.threads import in_thread
from eventflow.core import events as ev
from eventflow.core import races
from eventflow.core.leases import lease_of
from eventflow.core.state import RunState, Worker
from eventflow.core.units import clip
from eventflow.core.values import OUTPUTS_FOLDER
from eventflow.runtime.artifacts import throwaway
from eventflow.runtime.controller import Controller
from eventflow.runtime.seeds import edits_in, seed_edits
from eventflow.runtime.setup import RunContext
from eventflow.runtime.workspaces import memory_limit_bytes
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.folder import scoring_prefix
from eventflow.tasks.scoring import FloorRun, Scored, ScoreRequest, invalid

_CODE = (".py", ".sh", ".r", ".jl", ".c", ".cc", ".cpp", ".cu", ".rs", ".toml", ".yaml", ".yml", ".cfg")
_CODE_FILES_CHECKED = 200
_MEASURED_BEFORE = """
    SELECT min(seq) FROM events
    WHERE type = 'evaluated' AND payload ->> '$.code' = ? AND payload ->> '$.evidence.valid'
"""


def floor_run(state: RunState) -> FloorRun | None:
    floor = state.floor
    return FloorRun(outputs=floor.outputs, elapsed_ms=floor.scoring_ms) if floor else None


async def _score(
    controller: Controller,
    context: RunContext,
    worker: Worker | None,
    tree: str,
    command: str | None,
    lease: ev.LeaseGranted | None,
    seed: int,
    *,
    repeat: bool,
) -> tuple[Scored, str | None]:
    """Also returns how the task has changed, if it has.

    That is checked before and after: a changed evaluator is not run, and a score is discarded if the task
    changed meanwhile.
    """
    state = controller.state
    scored = Scored(evidence=invalid(""))
    change = await in_thread(context.task_change)
    if not change:
        prefix = scoring_prefix(worker.name if worker else None)
        async with throwaway(controller.folder.cache / "temp", prefix) as temp:
            request = ScoreRequest(
                blobs=controller.history.blobs,
                tree=tree,
                start=state.start.tree,
                sandbox=context.sandbox,
                cpus=lease.cpus if lease else (),
                gpus=lease.gpus if lease else (),
                seed=seed,
                temp=temp,
                # The closing measurements come when no worker has any.
                cache=controller.folder.cache / "temp" / (worker.name if worker else "w0"),
                command=command,
                memory_bytes=memory_limit_bytes(state),
                floor=floor_run(state),
                repeat=repeat,
            )
            if worker:
                request = replace(request, may_be_accepted=partial(races.may_be_accepted, state, worker))
            scored = await context.scorer.score(request)
        change = await in_thread(context.task_change)
    if change:
        scored = replace(scored, evidence=invalid(f"the task changed: {change}"))
    return scored, change


async def evaluate_submission(
    controller: Controller, context: RunContext, worker: Worker, workspace: Workspace | None
) -> None:
    state = controller.state
    blobs = controller.history.blobs
    request = worker.request
    assert isinstance(request, ev.EvaluationRequested)
    newer: tuple[str, ...] = ()
    if workspace and not state.task.rebuild:
        newer = await _newer_code(controller, worker, workspace)
    parent = state.stage(worker.stage)
    before, code = [
        await in_thread(context.scorer.measured_code, blobs, state.start.tree, tree, floor_run(state))
        for tree in (parent.tree if parent else state.start.tree, request.tree)
    ]
    seeds = await in_thread(_seed_edits, blobs, state, worker, before, code)
    change = None
    if reason := _why_not_again(controller, worker, code):
        scored = Scored(evidence=invalid(reason), printed=context.scorer.left_out(blobs, code, request.tree))
    else:
        seed = state.options.seed if request.seed is None else request.seed
        lease = lease_of(state, worker.phase_seq)
        scored, change = await _score(
            controller, context, worker, request.tree, request.command, lease, seed, repeat=False
        )
    changed = trees.diff(blobs, before, code) if state.task.measures_code else []
    if workspace and state.task.measures_code and scored.outputs:
        with suppress(ToolError):  # The researcher may have put something else in that place.
            await workspace.copy_in(scored.outputs, ".", OUTPUTS_FOLDER)
    controller.record(
        ev.Evaluated(
            worker=worker.name,
            tree=request.tree,
            summary=request.summary,
            command=request.command,
            artifact=scored.artifact.hash if scored.artifact else None,
            artifact_kind=scored.artifact.kind if scored.artifact else None,
            task_change=change,
            newer_code=newer,
            seed=request.seed,
            seed_edits=seeds,
            evidence=scored.evidence,
            usage=scored.usage,
            code=scored.code,
            outputs=scored.outputs,
            printed=scored.printed,
            changed=tuple(one.path for one in changed),
        )
    )


def _why_not_again(controller: Controller, worker: Worker, code: str) -> str | None:
    """Code that has had a score gets no second chance at a lucky one."""
    state = controller.state
    if not state.task.measures_code or state.researcher_at(worker).sets_floor:
        return None
    ((seq,),) = controller.history.db.query(_MEASURED_BEFORE, (code,))
    if seq is None:
        return None
    stage = next((one for one in state.stages if one.evaluation_seq == seq), None)
    twin = f"stage {stage.number}" if stage else f"attempt {seq}"
    withdrawn = ", which the user withdrew" if stage and stage.number in state.withdrawn else ""
    return f"it was not run, as the code is just that of {twin}{withdrawn}"


async def measure(controller: Controller, context: RunContext, worker: Worker | None) -> None:
    """For a worker's race, or with no worker for the claim. Only the score is kept, not the artifact."""
    state = controller.state
    request = worker.request if worker else state.final.request
    lease = lease_of(state, races.submission_of(worker).lease_seq if worker else state.final.request_seq)
    assert isinstance(request, ev.MeasurementRequested) and lease is not None
    stage = state.stage(request.stage)
    submitted = stage or (races.submission_of(worker).request if worker else None)
    command = submitted.command if submitted else None
    scored, _ = await _score(
        controller, context, worker, request.tree, command, lease, request.seed, repeat=True
    )
    evidence = scored.evidence
    controller.record(
        ev.Measured(
            worker=request.worker,
            purpose=request.purpose,
            stage=request.stage,
            seed=request.seed,
            score=evidence.score,
            holdout=evidence.holdout,
            problem=None if evidence.valid else f"{evidence.message}\n{clip(scored.printed, 1500)}".rstrip(),
            usage=scored.usage,
        )
    )


def _seed_edits(blobs: BlobStore, state: RunState, worker: Worker, before: str, now: str) -> tuple[str, ...]:
    """Since the stage that the work builds on. Where eventflow gives the seed, a new fixed one counts too."""
    parent = state.stage(worker.stage)
    is_seeded = bool(state.task.rebuild) and not state.task.predicts
    edits = seed_edits(blobs, before, now, new_ones_too=is_seeded)
    if parent and not state.task.rebuild:
        command = races.submission_of(worker).request.command
        edits += [f"its command: {edit}" for edit in edits_in(parent.command or "", command or "")]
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
