"""What the user chose for a run, and the team that carries it out. Both are recorded in the log."""

from fnmatch import fnmatchcase
from typing import Any

from eventflow.core.values import RepositoryOptions, TableOptions, Value

NO_MODEL = "baseline"  # The stored value of `model` when none was named.
DEFAULT_TIME_MS = 3_600_000


class Options(Value, frozen=True, kw_only=True):
    seed: int = 0

    model: str = NO_MODEL
    agent: str | None = None
    base_url: str | None = None
    role_models: dict[str, str] = {}
    context: int | None = None
    price: tuple[float, ...] | None = None
    model_options: dict[str, Any] = {}

    time_ms: int | None = None
    max_cost: float | None = None
    max_total_tokens: int | None = None
    max_calls: int | None = None
    max_stages: int | None = None
    stop_at_score: float | None = None
    patience: int = 10
    repeats: int | None = None

    workers: int = 1
    team: str = "solo"
    baseline: bool = True

    cpus: int | None = None
    gpus: str | None = None
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    python: str | None = None
    mounts: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    network: bool = False
    sandbox: str = "auto"
    ray: str | None = None

    table: TableOptions = TableOptions()
    repository: RepositoryOptions = RepositoryOptions()


class Policy(Value, frozen=True, kw_only=True):
    """The thresholds behind the controller's decisions. A team file sets them."""

    rewinds: bool = True  # Otherwise a model stays on its first branch, unless the user moves it.
    plateau: int = 5
    least_gain: float = 0.0
    failures: int = 8
    repeats: int = 5
    idle_replies: int = 3
    drafts: int = 3
    branch_timebox_ms: int | None = None
    command_timeout_ms: int = 3_600_000
    stall_ms: int = 600_000


class Role(Value, frozen=True, kw_only=True):
    prompt: str  # A template, relative to the team's file.
    tools: tuple[str, ...]
    writes: tuple[str, ...] = ("*",)
    summary: str = ""  # What the lead is told of this role.
    model: str | None = None

    def may_write(self, path: str) -> bool:
        """The last pattern that matches decides; one that starts with `!` forbids."""
        for pattern in reversed(self.writes):
            if fnmatchcase(path, pattern.removeprefix("!")):
                return not pattern.startswith("!")
        return False


class Team(Value, frozen=True, kw_only=True):
    lead: str
    roles: dict[str, Role]
    policy: Policy = Policy()
