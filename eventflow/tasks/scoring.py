"""How a stored tree gets its score: the protocol, and the way of a task package."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from eventflow.compute.interface import Launch, Sandbox
from eventflow.compute.run_once import RunOnceResult, StoredTree
from eventflow.compute.threads import in_thread
from eventflow.core.values import Change, Evidence, Usage
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.restore import extract
from eventflow.store.tree_edits import edited, files_of, store_paths
from eventflow.tasks.evaluator import evaluate
from eventflow.tasks.package import Task, with_seed
from eventflow.tasks.rebuilding import rebuild


@dataclass(frozen=True, kw_only=True)
class FloorRun:
    """What measuring the untouched code showed."""

    outputs: str | None
    elapsed_ms: int


@dataclass(frozen=True, kw_only=True)
class ScoreRequest:
    blobs: BlobStore
    tree: str
    start: str  # The tree that the run began with.
    sandbox: Sandbox
    cpus: Sequence[int]
    gpus: Sequence[str]
    seed: int
    temp: Path  # An empty folder, which the caller deletes.
    cache: Path  # A folder that the caller keeps for its next request, and shares with no other.
    command: str | None = None  # The one that the tree was submitted with.
    memory_bytes: int | None = None
    floor: FloorRun | None = None
    repeat: bool = False  # The tree has been scored before, so only the score is wanted.
    may_be_accepted: Callable[[float], bool] = lambda score: True  # If not, large outputs are not stored.

    def launch(self, command: str, timeout_ms: int) -> Launch:
        """A command on this request's seed and hardware."""
        return Launch(
            id=0,
            command=with_seed(command, self.seed),
            timeout_ms=timeout_ms,
            cpus=tuple(self.cpus),
            gpus=tuple(self.gpus),
            seed=self.seed,
            memory_bytes=self.memory_bytes,
        )


@dataclass(frozen=True, kw_only=True)
class Scored:
    """The fields are those of the event `evaluated`."""

    evidence: Evidence
    usage: Usage = field(default_factory=Usage)
    artifact: trees.Entry | None = None
    code: str | None = None
    outputs: str | None = None
    printed: str = ""


class Scorer(Protocol):
    """Only `score` is required of a subclass."""

    async def score(self, request: ScoreRequest) -> Scored: ...

    def measured_code(self, blobs: BlobStore, start: str, tree: str, floor: FloorRun | None) -> str:
        """Of a workspace's tree, the part that is scored."""
        return tree

    def left_out(self, blobs: BlobStore, code: str, tree: str) -> str:
        """What the researcher should hear of the files in its `tree` that are not in that part."""
        return ""

    def protected(self, blobs: BlobStore, start: str, changes: Sequence[Change]) -> tuple[str, ...]:
        """The paths of those changes to a workspace that must be undone."""
        return ()


def invalid(message: str) -> Evidence:
    return Evidence(valid=False, message=message)


def total_usage(*usages: Usage) -> Usage:
    return Usage(
        elapsed_ms=sum(usage.elapsed_ms for usage in usages),
        cpu_ms=sum(usage.cpu_ms for usage in usages),
        peak_memory_bytes=max(usage.peak_memory_bytes for usage in usages),
        gpu_memory_bytes=next(filter(None, (usage.gpu_memory_bytes for usage in usages)), None),
        gpu_percent=next(filter(None, (usage.gpu_percent for usage in usages)), None),
    )


class PackageScorer(Scorer):
    """The package's evaluator scores a copy of the artifact, which a rebuild step may first make anew."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._name = task.info.artifact

    async def score(self, request: ScoreRequest) -> Scored:
        if self._task.rebuild is None:
            return await self._score_stored(request, request.tree)
        start = StoredTree(request.blobs, request.tree)
        rebuilt, problem = await rebuild(
            self._task,
            start,
            request.sandbox,
            request.cpus,
            request.gpus,
            request.temp,
            request.seed,
            request.memory_bytes,
        )
        spent = rebuilt.completion.usage
        if problem or rebuilt.artifact is None:
            return Scored(evidence=invalid(problem or ""), usage=spent)
        if request.repeat:
            alone = rebuilt.artifact.rename(self._place(request))
            evidence, usage = await evaluate(self._task, alone, request.gpus, request.seed)
            return Scored(evidence=evidence, usage=total_usage(spent, usage))
        stored = await in_thread(store_paths, request.blobs, rebuilt.folder, [self._name])
        scored = await self._score_stored(request, stored)
        code = None
        outputs = None
        if scored.evidence.score is not None and request.may_be_accepted(scored.evidence.score):
            code, outputs = await in_thread(self._keep_outputs, request, rebuilt, stored)
        return Scored(
            evidence=scored.evidence,
            usage=total_usage(spent, scored.usage),
            artifact=scored.artifact,
            code=code,
            outputs=outputs,
        )

    async def _score_stored(self, request: ScoreRequest, tree: str) -> Scored:
        entry = trees.lookup(request.blobs, tree, self._name)
        if entry is None or entry.kind == "link":
            problem = f"{self._name} is a link" if entry else f"there is no {self._name} in the workspace"
            return Scored(evidence=invalid(problem), artifact=entry)
        copy = self._place(request)
        await in_thread(extract, request.blobs, entry, copy)
        evidence, usage = await evaluate(self._task, copy, request.gpus, request.seed)
        return Scored(evidence=evidence, usage=usage, artifact=entry)

    def _place(self, request: ScoreRequest) -> Path:
        """Where the evaluator finds the artifact, with no file of the researcher's beside it."""
        (request.temp / "artifact").mkdir()
        return request.temp / "artifact" / Path(self._name).name

    def _keep_outputs(self, request: ScoreRequest, rebuilt: RunOnceResult, artifact: str) -> tuple[str, str]:
        """The tree as the step left it, so that no older output is delivered; and what else it wrote."""
        blobs = request.blobs
        others = [path for path in rebuilt.written if not f"{path}/".startswith(f"{self._name}/")]
        outputs = store_paths(blobs, rebuilt.folder, others, ignore=self._task.info.ignore)
        emptied = edited(blobs, request.tree, dict.fromkeys([self._name, *rebuilt.deleted]))
        return edited(blobs, emptied, files_of(blobs, outputs) | files_of(blobs, artifact)), outputs
