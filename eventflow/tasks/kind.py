"""What the engine asks of a kind of task. Every kind comes down to a `package.Task`."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from eventflow.compute.interface import Sandbox
from eventflow.core.final_answer import Answer, Candidate
from eventflow.core.options import Options
from eventflow.core.review import Chart, Holdout
from eventflow.core.values import TaskInfo
from eventflow.tasks.check_result import CheckResult
from eventflow.tasks.checks import full_checks, quick_findings
from eventflow.tasks.package import Task, load_package
from eventflow.tasks.scoring import PackageScorer, Scorer


@dataclass(frozen=True)
class Blend:
    weights: list[float]  # One for each candidate. They sum to 1.
    score: float  # On the rows that chose the weights, so it is optimistic.
    holdout: Holdout | None = None
    charts: tuple[Chart, ...] = ()


class ModelWriter(Protocol):
    """Saves the answer of a task that `saves_model`, and judges a trial of what it has saved."""

    entry: str | None  # The file by which a member offers to predict without training, if it needs one.

    def write(self, members: Sequence[tuple[Candidate, float]], model: Path, trial: Path) -> str:
        """Complete `model`, whose `members/` holds the members' folders, and prepare the trial's folder.

        Returns the trial's command, which finds the model at `data/`.
        """

    def check(self, delivered: Mapping[str, Path], model: Path, trial: Path) -> tuple[Chart, ...]:
        """Raises EventflowError unless each member has repeated its artifact."""


class Combiner(Protocol):
    """The file operations behind the final answer of a task that is `combinable`. All paths are artifacts."""

    def blend(self, candidates: Sequence[Path]) -> Blend: ...

    def mix(self, members: Sequence[Path], weights: Sequence[float], out: Path) -> None: ...

    def full_data(self, into: Path) -> None:
        """Write the data view for a rerun, if the task is also `refittable`."""

    def disagreement(self, before: Path, after: Path) -> str | None:
        """Why a rerun's output cannot stand in for the scored one, or None if it can."""


class TaskKind(Protocol):
    """Only `name`, `looks_like`, `recognizes` and `open` are required of a subclass."""

    name: str  # Recorded, to find the kind again on a resume.
    looks_like: str  # Completes "Give ..." when no kind recognizes a path.

    def recognizes(self, path: Path, options: Options) -> bool: ...

    def open(self, path: Path, options: Options, build_dir: Path) -> Task:
        """A kind that builds its package writes it to `build_dir`, and sets the task's `built_from`."""

    def open_as(self, earlier: TaskInfo, path: Path, options: Options, build_dir: Path) -> Task:
        """Open the task of an earlier run. A kind that builds with a secret takes the recorded one."""
        return self.open(path, options, build_dir)

    def reopen(self, path: Path, build_dir: Path) -> Task | None:
        """The package that `open` finished building there earlier, if any. Nothing is written."""
        return None

    def summary(self, folder: Path) -> str | None:
        """A line about a built-in task, if the folder holds one of this kind."""
        return None

    def scorer(self, task: Task) -> Scorer:
        return PackageScorer(task)

    async def findings(self, task: Task, python: str) -> list[CheckResult]:
        """The problems to report before a new run. It does not start if one has failed."""
        return await quick_findings(task, python)

    def checks(self, task: Task, sandbox: Sandbox) -> AsyncIterator[CheckResult]:
        """Those of `eventflow task check`."""
        return full_checks(task, sandbox)

    def combiner(self, task: Task) -> Combiner:
        raise AssertionError(f"A task of the kind {self.name} is not combinable.")

    def model_writer(self, task: Task) -> ModelWriter:
        raise AssertionError(f"A task of the kind {self.name} saves no model.")

    def deliver(self, task: Task, answer: Answer, artifact: Path, draft: Path, home: Path) -> list[str]:
        """Turn the stored `artifact`, a file in `draft`, into what the user gets, and add what goes with it.

        `draft` will be moved to `home`, the run's `result/`. Returns sentences for its summary.
        """
        return []


class PackageKind(TaskKind):
    """A folder with a task.toml."""

    name = "package"
    looks_like = "a folder with task.toml (`eventflow task new DIR --from REPO` makes one)"

    def recognizes(self, path: Path, options: Options) -> bool:
        return is_package(path)

    def open(self, path: Path, options: Options, build_dir: Path) -> Task:
        return load_package(path)

    def summary(self, folder: Path) -> str | None:
        if not is_package(folder):
            return None
        title = (folder / "task.md").read_text(encoding="utf-8").partition("\n")[0]
        return title.removeprefix("# ")


def is_package(path: Path) -> bool:
    settings = path / "task.toml"
    return settings.is_symlink() or settings.exists()
