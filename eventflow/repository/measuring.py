"""One measurement: the command in a clean copy of the code, then the check, then the scoring step."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.cleanup import remove
from eventflow.compute.input_links import input_links
from eventflow.compute.interface import Sandbox
from eventflow.compute.run_once import RunOnceResult, run_once
from eventflow.compute.secrets import known_secrets
from eventflow.compute.threads import in_thread
from eventflow.compute.walk import folder_below
from eventflow.core.units import clip, format_size, parse_duration_ms
from eventflow.core.values import Change, Evidence, Usage
from eventflow.repository.environment import missing_program_hint
from eventflow.repository.metric import MetricError, MetricReader
from eventflow.repository.scope import SETTINGS_SUFFIXES, SOURCE_SUFFIXES
from eventflow.repository.task import LOG, RepositoryTask
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.snapshots import Snapshotter
from eventflow.store.tree_edits import edited, files_of, store_paths
from eventflow.tasks.scoring import FloorRun, Scored, Scorer, ScoreRequest, total_usage
from eventflow.ui.phrases import first_few

_PATIENCE = 5  # In multiples of the floor's time.
_LEAST_TIMEOUT_MS = 120_000
_NO_TIMEOUT_MS = 30 * 86_400_000  # The run's own --time still holds.
_HEARD_CHARS = 4_000  # Of a step's output, what the researcher is told.
_ALWAYS_STORED_BYTES = 16 << 20
# A file of these kinds could take over the check or the scoring step, just by lying beside it.
_HOOKS = (*SOURCE_SUFFIXES, ".pyc", ".so", ".ini", ".cfg", ".toml")
_NO_OUTPUTS = ("__pycache__/", ".pytest_cache/")


class _InvalidError(Exception):
    """The message is for the researcher and the user."""


@dataclass
class _Transcript:
    usages: list[Usage] = field(default_factory=lambda: [Usage()])
    heard: list[str] = field(default_factory=list)  # What the researcher is told.
    log: list[str] = field(default_factory=list)  # Also holds what a private step printed.
    withheld: bool = False


class RepositoryScorer(Scorer):
    def __init__(self, task: RepositoryTask) -> None:
        self._task = task
        self._scope = task.scope
        self._copies: dict[Path, Snapshotter] = {}

    def measured_code(self, blobs: BlobStore, start: str, tree: str, floor: FloorRun | None) -> str:
        outputs = self._outputs_among_code(blobs, start, floor)
        return edited(blobs, start, self._scope.code_changes(blobs, start, tree, outputs))

    def _outputs_among_code(self, blobs: BlobStore, start: str, floor: FloorRun | None) -> set[str]:
        """What the researcher's trial runs leave behind. Settings that are only saved again are inputs."""
        written = _written_by(blobs, floor)
        named = {pattern.removeprefix("/") for pattern in self._task.settings.edit}
        return {
            path
            for path, entry in written.items()
            if not path.endswith(SOURCE_SUFFIXES)
            and path not in named
            and not ((original := trees.lookup(blobs, start, path)) and original.hash == entry.hash)
        }

    def left_out(self, blobs: BlobStore, code: str, tree: str) -> str:
        paths = [
            change.path
            for change in trees.diff(blobs, code, tree)
            if change.path.endswith((*SOURCE_SUFFIXES, *SETTINGS_SUFFIXES, ".json"))
            and not change.path.startswith(("scratch/", "notebook/", "."))
        ]
        if not paths:
            return ""
        return (
            f"Not measured, as they do not count as code: {first_few(paths)}. A file counts if you may "
            "change it, the untouched code does not write it and, if it is new, your changes name it."
        )

    def protected(self, blobs: BlobStore, start: str, changes: Sequence[Change]) -> tuple[str, ...]:
        locked = (change.path for change in changes if not self._scope.is_editable(change.path))
        return tuple(
            path
            for path in locked
            if self._scope.must_undo(path, is_original=trees.lookup(blobs, start, path) is not None)
        )

    async def score(self, request: ScoreRequest) -> Scored:
        code = await in_thread(self.measured_code, request.blobs, request.start, request.tree, request.floor)
        return await _Measurement(self, self._task, request, code).run()

    async def clean_copy(self, request: ScoreRequest, name: str, tree: str, sandbox: Sandbox) -> Path:
        """The folder is kept from one measurement to the next, so that only what differs is written."""
        folder = request.cache / name
        if folder not in self._copies:
            self._copies[folder] = Snapshotter(folder, request.blobs, reserved=list(input_links(sandbox)))
        await in_thread(self._copies[folder].restore, tree)
        return folder.resolve()


class _Measurement:
    def __init__(
        self, scorer: RepositoryScorer, task: RepositoryTask, request: ScoreRequest, code: str
    ) -> None:
        self._scorer = scorer
        self._task = task
        self._settings = task.settings
        self._request = request
        self._blobs = request.blobs
        self._code = code
        self._transcript = _Transcript()
        self._floor_wrote = _written_by(self._blobs, request.floor)
        self._written: tuple[str, ...] = ()  # By the command.
        self._outputs: dict[str, int] = {}  # The size of each of those files, less caches.

    async def run(self) -> Scored:
        request = self._request
        transcript = self._transcript
        folder = await self._scorer.clean_copy(request, "code", self._code, request.sandbox)
        try:
            score = await self._steps(folder)
            evidence = Evidence(valid=True, score=score)
        except _InvalidError as error:
            fault = transcript.log[-1] if transcript.withheld else None
            evidence = Evidence(valid=False, message=str(error), fault=fault)
        artifact = None
        outputs = None
        if not request.repeat:
            wanted = evidence.score is not None and request.may_be_accepted(evidence.score)
            outputs = await in_thread(self._store_outputs, folder, wanted)
            transcript.heard.append(self._scorer.left_out(self._blobs, self._code, request.tree))
        if not request.repeat and evidence.valid:
            log = "\n".join([*transcript.log, f"{self._settings.metric}: {evidence.score!r}\n"]).encode()
            artifact = trees.Entry(LOG.encode(), "file", 0o644, self._blobs.put(log), len(log))
        return Scored(
            evidence=evidence,
            usage=total_usage(*transcript.usages),
            artifact=artifact,
            code=self._code,
            outputs=outputs,
            printed="\n".join(filter(None, transcript.heard)),
        )

    async def _steps(self, folder: Path) -> float:
        settings = self._settings
        assert settings.command and settings.metric
        reader = MetricReader(settings.metric)
        ran = await self._step("the command", settings.command, folder, reader)
        if settings.basis == "timed":
            score = round(ran.completion.wall_s, 6)
        elif settings.score:
            score = await self._score_apart(folder, settings.score, MetricReader(settings.metric))
        else:
            score = _read(reader, "the command")
        if settings.check and not self._request.repeat:
            await in_thread(self._remove_hooks, folder)
            await self._step("the check", settings.check, folder, None)
        return score

    async def _step(
        self, name: str, command: str, folder: Path, reader: MetricReader | None
    ) -> RunOnceResult:
        """Run code that the researcher may have changed."""
        result = await self._launch(command, folder, self._request.sandbox, reader)
        output = result.completion.output.rstrip()
        if reader:
            self._written = result.written
            self._outputs = _sizes(folder, result.written)
        if reader or result.failure:
            self._transcript.heard.append(clip(output, _HEARD_CHARS))
            self._transcript.log.append(output)
        if result.failure:
            raise _InvalidError(f"{name} `{command}` {result.failure.reason}.{self._hint(output)}")
        if tampered := await in_thread(self._tampered, result):
            raise _InvalidError(f"{name} changed {first_few(tampered)} as it ran, which it may not.")
        if stale := await in_thread(self._left_by_a_trial, result):
            raise _InvalidError(
                f"{name} wrote {first_few(stale)}, left by a trial of yours. Delete it, and submit again."
            )
        return result

    async def _launch(
        self, command: str, folder: Path, sandbox: Sandbox, reader: MetricReader | None
    ) -> RunOnceResult:
        request = self._request
        launch = request.launch(command, self._timeout_ms())
        temp = request.temp / f"step-{len(self._transcript.usages)}"  # Each step gets a new home folder.
        result = await run_once(folder, launch, sandbox, temp, listener=reader.add if reader else None)
        self._transcript.usages.append(result.completion.usage)
        return result

    def _timeout_ms(self) -> int:
        if self._settings.timeout:
            return parse_duration_ms(self._settings.timeout)
        floor = self._request.floor
        return max(_PATIENCE * floor.elapsed_ms, _LEAST_TIMEOUT_MS) if floor else _NO_TIMEOUT_MS

    def _hint(self, output: str) -> str:
        """For the user, whose code may need what the sandbox hides, or write where it only shows files."""
        if self._code != self._request.start:
            return ""
        end = output[-1000:]
        shown = [name for name in input_links(self._request.sandbox) if name in end]
        if not shown or not ("Read-only" in end or "Permission denied" in end):
            return missing_program_hint(end)
        if shown[0] == "data":
            return " data is read-only here. Write caches elsewhere, or make them before the run."
        return f" {shown[0]} is read-only here. With --edit {shown[0]}/ it starts empty instead."

    def _tampered(self, result: RunOnceResult) -> list[str]:
        """Source and protected files that a step changed, though the untouched code leaves them alone."""
        if self._code == self._request.start:
            return []
        scope = self._task.scope
        suspects = [path for path in result.written if not scope.is_editable(path) or path.endswith(_HOOKS)]
        suspects += [path for path in result.deleted if path.endswith(_HOOKS) and path not in self._outputs]
        suspects = [path for path in suspects if path not in self._floor_wrote]
        return [
            path for path in suspects if trees.lookup(self._blobs, self._code, trees.spell(os.fsencode(path)))
        ]

    def _left_by_a_trial(self, result: RunOnceResult) -> list[str]:
        """Outputs that passed for new code would carry a trial's state into the score and the commit."""
        paths = (trees.spell(os.fsencode(path)) for path in result.written)
        return [
            path
            for path in paths
            if trees.lookup(self._blobs, self._code, path)
            and not trees.lookup(self._blobs, self._request.start, path)
        ]

    def _is_hook(self, path: str) -> bool:
        is_new = path not in self._floor_wrote and self._code != self._request.start
        return is_new and (path.endswith(_HOOKS) or self._task.scope.must_undo(path, is_original=False))

    def _remove_hooks(self, folder: Path) -> None:
        for path in self._written:
            # A check may need the libraries that a build made.
            if path.endswith(".pyc") or (self._is_hook(path) and not path.endswith(".so")):
                remove(folder / path)
                self._outputs.pop(path, None)

    async def _score_apart(self, folder: Path, command: str, reader: MetricReader) -> float:
        """In the original code, so that nothing of the researcher's runs beside the private files."""
        request = self._request
        private = {str(path) for path in self._task.private}
        sandbox = replace(
            request.sandbox,
            network=request.sandbox.network and not private,
            hidden=tuple(path for path in request.sandbox.hidden if path not in private),
            links=(*request.sandbox.links, *self._task.score_links),
            mounts=(*request.sandbox.mounts, *private),
        )
        apart = await self._scorer.clean_copy(request, "score", request.start, sandbox)
        await in_thread(self._hand_over, folder, apart, sandbox)
        result = await self._launch(command, apart, sandbox, reader)
        output = result.completion.output.rstrip()
        self._transcript.log.append(output)
        if not private:
            self._transcript.heard.append(clip(output, _HEARD_CHARS))
        try:
            if result.failure:
                raise _InvalidError(f"the scoring step `{command}` {result.failure.reason}.")
            return _read(reader, "the scoring step")
        except _InvalidError as error:
            self._transcript.withheld = bool(private)
            if not private or self._code == request.start:
                raise
            self._transcript.log[-1] += f"\n{error}"
            raise _InvalidError("the scoring step gave no score. Its output is withheld.") from None

    def _hand_over(self, folder: Path, apart: Path, sandbox: Sandbox) -> None:
        """Only files named like the floor's, as any other could be code that the scoring step loads."""
        linked = tuple(f"{name}/" for name in input_links(sandbox))
        expected = self._floor_wrote if self._code != self._request.start else self._outputs
        shapes = set(map(_shape, expected))
        for path in expected:  # An output that is kept in git must not stand in for a missing one.
            if not f"{path}/".startswith(linked) and os.path.lexists(apart / path):
                with suppress(OSError), folder_below(apart, Path(path).parent):
                    remove(apart / path)
        for path in self._outputs:
            source = folder / path
            if (
                _shape(path) not in shapes
                or self._is_hook(path)
                or source.is_symlink()
                or not source.is_file()
                or f"{path}/".startswith(linked)
            ):
                continue
            if os.path.lexists(apart / path) and path not in expected:
                continue
            with suppress(OSError), folder_below(apart, Path(path).parent):
                remove(apart / path)
                shutil.copy(source, apart / path)

    def _store_outputs(self, folder: Path, large_too: bool) -> str:
        """A checkpoint is stored only if it may be delivered."""
        sizes = self._outputs
        kept = [path for path, size in sizes.items() if large_too or size <= _ALWAYS_STORED_BYTES]
        if sizes:
            named = [
                f"{trees.spell(os.fsencode(path))} ({format_size(size)})" for path, size in sizes.items()
            ]
            dropped = "" if len(kept) == len(sizes) else " The large ones were not kept."
            self._transcript.heard.append(f"It wrote {first_few(named)}.{dropped}")
        secrets = [os.fsencode(secret) for secret in known_secrets()]
        return store_paths(self._blobs, folder, kept, secrets=secrets)


def _written_by(blobs: BlobStore, floor: FloorRun | None) -> dict[str, trees.Entry]:
    return files_of(blobs, floor.outputs) if floor and floor.outputs else {}


def _shape(path: str) -> str:
    """A name without its steps, dates and ids, so that `model-200.pt` is like `model-100.pt`."""
    return re.sub(r"[^\W_]*\d[^\W_]*", "0", path)


def _sizes(folder: Path, paths: Sequence[str]) -> dict[str, int]:
    outputs = (path for path in paths if not any(part in path for part in _NO_OUTPUTS))
    return {path: (folder / path).lstat().st_size for path in outputs}


def _read(reader: MetricReader, step: str) -> float:
    try:
        return reader.value()
    except MetricError as error:
        raise _InvalidError(f"{step} {error}") from None
