"""The effects behind a combined final answer. None of what they see ever reaches a researcher."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.run_once import StoredTree, run_once
from eventflow.compute.secrets import known_secrets
from eventflow.compute.threads import in_thread
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Answer, Candidate
from eventflow.core.units import clip
from eventflow.core.values import Usage
from eventflow.runtime.artifacts import throwaway, write_artifact
from eventflow.runtime.controller import Controller
from eventflow.runtime.result.mirror import Mirror
from eventflow.runtime.setup import RunContext
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.database import DiskFullError
from eventflow.store.snapshots import Snapshotter
from eventflow.tasks.kind import Combiner, ModelWriter


async def run_member(
    blobs: BlobStore, member: Candidate, launch: Launch, sandbox: Sandbox, temp: Path, artifact: str
) -> tuple[Path | None, str | None, Usage]:
    """Run a member's code offline on the sandbox's data. Returns its output file, or why there is none."""
    offline = replace(sandbox, network=False)
    result = await run_once(StoredTree(blobs, member.tree), launch, offline, temp, artifact)
    done = result.completion
    if result.artifact and result.artifact.is_file():
        return result.artifact, None, done.usage
    ending = done.outcome.replace("_", " ") if done.exit_code is None else f"exit code {done.exit_code}"
    return None, f"it gave no {Path(artifact).name} ({ending}): {clip(done.output, 600)}", done.usage


def _failed_step(request: ev.Event | None, problem: str) -> ev.Event:
    if isinstance(request, ev.RerunRequested):
        return ev.RerunFinished(evaluation_seq=request.evaluation_seq, problem=problem)
    if isinstance(request, ev.BlendRequested):
        return ev.Blended(problem=problem)
    if isinstance(request, ev.SaveRequested):
        return ev.Saved(problem=problem)
    return ev.Mixed(problem=problem)


class FinalAnswerSteps:
    def __init__(self, controller: Controller, context: RunContext) -> None:
        self._controller = controller
        self._context = context
        self._state = controller.state
        self._blobs = controller.history.blobs
        self._file_name = Path(context.task.info.artifact).name

    @cached_property
    def _combiner(self) -> Combiner:
        return self._context.kind.combiner(self._context.task)

    @cached_property
    def _model_writer(self) -> ModelWriter:
        return self._context.kind.model_writer(self._context.task)

    async def step(self) -> None:
        """Carry out the step under way. One that fails is recorded with its problem."""
        request = self._state.final.request
        async with throwaway(self._controller.folder.cache / "temp") as temp:
            try:
                if change := await in_thread(self._context.task_change):
                    raise EventflowError(f"the task changed: {change}")
                if isinstance(request, ev.RerunRequested):
                    result = await self._rerun(request, temp)
                elif isinstance(request, ev.SaveRequested):
                    result = await self._save(request, temp)
                elif isinstance(request, ev.BlendRequested):
                    result = await in_thread(self._blend, request, temp)
                else:
                    result = await in_thread(self._mix, temp)
            except DiskFullError:
                raise
            except EventflowError as error:
                result = _failed_step(request, str(error))
        self._controller.record(result)

    def _blend(self, request: ev.BlendRequested, temp: Path) -> ev.Event:
        named = [one for one in self._state.candidates if one.evaluation_seq in request.candidates]
        candidates = [one for one in named if self._is_whole(one)]
        paths = self._write([one.artifact for one in candidates], temp)
        blend = self._combiner.blend(paths)
        chosen = [index for index, weight in enumerate(blend.weights) if weight > 0]
        members = [
            ev.Member(evaluation_seq=candidates[i].evaluation_seq, weight=blend.weights[i]) for i in chosen
        ]
        artifact = self._average([paths[i] for i in chosen], [member.weight for member in members], temp)
        return ev.Blended(
            members=tuple(members),
            artifact=artifact,
            score=blend.score,
            holdout=blend.holdout,
            charts=blend.charts,
        )

    def _is_whole(self, candidate: Candidate) -> bool:
        """Whether its files are still stored. A gc keeps only those of the best candidates."""
        return not self._controller.history.lacking(candidate.tree)

    async def _rerun(self, request: ev.RerunRequested, temp: Path) -> ev.Event:
        state = self._state
        member = next(one for one in state.candidates if one.evaluation_seq == request.evaluation_seq)
        assert member.command is not None
        await in_thread(self._combiner.full_data, temp / "data")
        launch = self._launch(member.command, request.timeout_ms)
        sandbox = replace(self._context.sandbox, data=str(temp / "data"))
        output, problem, usage = await run_member(
            self._blobs, member, launch, sandbox, temp, state.task.artifact
        )
        artifact = None
        tree = None
        if output:
            before = await in_thread(
                write_artifact, self._blobs, member.artifact, temp / f"before-{self._file_name}"
            )
            problem = await in_thread(self._combiner.disagreement, before, output)
            if not problem:
                artifact = await in_thread(self._store, output)
                if state.task.saves_model and (output.parent / (self._model_writer.entry or "")).exists():
                    tree = await in_thread(self._store_folder, output.parent)
        return ev.RerunFinished(
            evaluation_seq=request.evaluation_seq, artifact=artifact, problem=problem, usage=usage, tree=tree
        )

    def _launch(self, command: str, timeout_ms: int) -> Launch:
        state = self._state
        lease = state.lease_requests[state.final.request_seq].lease
        assert lease is not None
        return Launch(
            id=state.final.request_seq,
            command=command,
            timeout_ms=timeout_ms,
            cpus=lease.cpus,
            gpus=lease.gpus,
            seed=state.options.seed,
            memory_bytes=state.options.memory_bytes,
        )

    async def _save(self, request: ev.SaveRequested, temp: Path) -> ev.Event:
        answer = self._state.answer
        assert answer is not None
        writer = self._model_writer
        model = temp / "model"
        trial = temp / "trial"
        delivered = await in_thread(self._write_members, answer, model / "members", temp)
        command = await in_thread(writer.write, answer.members, model, trial)
        sandbox = replace(self._context.sandbox, data=str(model), network=False)
        done = (await run_once(trial, self._launch(command, request.timeout_ms), sandbox, temp)).completion
        try:
            charts = await in_thread(writer.check, delivered, model, trial)
        except EventflowError as error:
            if done.outcome == "timed_out":
                return ev.Saved(usage=done.usage)
            problem = (
                f"{error}: {clip(done.detail or done.output, 600)}" if done.exit_code != 0 else str(error)
            )
            return ev.Saved(problem=problem, usage=done.usage)
        return ev.Saved(tree=await in_thread(self._store_folder, model), charts=charts, usage=done.usage)

    def _write_members(self, answer: Answer, into: Path, temp: Path) -> dict[str, Path]:
        """Write each member's workspace as it was when it made its artifact. Returns the artifacts."""
        final = self._state.final
        entry = self._model_writer.entry
        delivered = {}
        for member, _ in answer.members:
            seq = member.evaluation_seq
            tree = final.trees.get(seq) if seq in answer.refitted else member.tree
            if tree is None or (entry and trees.lookup(self._blobs, tree, entry) is None):
                raise EventflowError(f"{member.name} has no {entry}")
            Mirror(self._blobs).update(into / member.name, tree, None, None)
            artifact = final.reruns[seq] if seq in answer.refitted else member.artifact
            assert artifact is not None
            delivered[member.name] = write_artifact(self._blobs, artifact, temp / f"{seq}-{self._file_name}")
        return delivered

    def _store_folder(self, folder: Path) -> str:
        secrets = [os.fsencode(secret) for secret in known_secrets()]
        return (
            Snapshotter(folder, self._blobs, ignore=["__pycache__/"], reserved=["data"], secrets=secrets)
            .capture(None)
            .tree
        )

    def _mix(self, temp: Path) -> ev.Event:
        answer = self._state.answer
        reruns = self._state.final.reruns
        assert answer is not None
        if (
            not self._state.task.has_test_rows
        ):  # The reruns have learnt the only rows that there are to predict.
            return ev.Mixed(artifact=answer.artifact)
        paths = self._write(
            [reruns.get(one.evaluation_seq) or one.artifact for one, _ in answer.members], temp
        )
        return ev.Mixed(artifact=self._average(paths, [weight for _, weight in answer.members], temp))

    def _write(self, artifacts: Sequence[str], temp: Path) -> list[Path]:
        return [
            write_artifact(self._blobs, blob, temp / f"{n}-{self._file_name}")
            for n, blob in enumerate(artifacts)
        ]

    def _average(self, paths: Sequence[Path], weights: Sequence[float], temp: Path) -> str:
        mixed = temp / f"mixed-{self._file_name}"
        self._combiner.mix(paths, weights, mixed)
        return self._store(mixed)

    def _store(self, path: Path) -> str:
        with path.open("rb") as file:
            return self._blobs.put_stream(iter(lambda: file.read(1 << 20), b""))
