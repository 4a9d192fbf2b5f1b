"""What the engine is given from above. `eventflow.plugins` has the one table that fills it in."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from eventflow.compute.interface import Cluster, Sandbox
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options, Team
from eventflow.researchers.interface import Researcher
from eventflow.tasks.kind import TaskKind
from eventflow.tasks.package import Task

# The last argument is a key that is stable for the run; None if the researcher will take no turn.
ResearcherFor = Callable[[Options, Team, str | None], Researcher | None]
FloorFor = Callable[[Task], Researcher | None]


@dataclass(frozen=True, kw_only=True)
class Plugins:
    """In each tuple, the first that applies is used."""

    task_kinds: tuple[TaskKind, ...]
    researchers: tuple[ResearcherFor, ...]  # Those that the options choose.
    floor_setters: tuple[FloorFor, ...]  # Those that a task brings with it.
    connect_cluster: Callable[[Options, Sandbox], Cluster]
    logins: Callable[[Options], list[Path]]  # Of researchers. No code of a run may see them.

    def researcher(self, options: Options, team: Team, run_key: str | None) -> Researcher | None:
        """The one that the options choose, if they choose any."""
        return next(filter(None, (make(options, team, run_key) for make in self.researchers)), None)

    def kind(self, name: str) -> TaskKind:
        for kind in self.task_kinds:
            if kind.name == name:
                return kind
        raise EventflowError(f"This eventflow knows no task of the kind {name!r}. Upgrade it.")
