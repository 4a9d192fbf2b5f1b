"""The plain values that events carry. They are stored, so a field is never renamed or reused."""

from typing import Literal

import msgspec

Direction = Literal["minimize", "maximize"]
SandboxMode = Literal["bwrap", "landlock", "none"]
Outcome = Literal["exited", "timed_out", "out_of_memory", "stalled", "interrupted"]
Basis = Literal["evaluator", "timed", "self-reported"]
FailureKind = Literal[
    "transient", "adjusted", "overflow", "filtered", "quota", "refused", "interrupted", "empty", "usage_limit"
]
OUTPUTS_FOLDER = ".outputs"  # Where a workspace gets what the latest measurement of its code wrote.


class Value(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Origin(Value, frozen=True, kw_only=True):
    """The state of the git repository that a run started from."""

    folder: str
    commit: str
    uncommitted: tuple[str, ...] = ()  # Tracked files that were edited or deleted, from `folder`.


class TaskInfo(Value, frozen=True, kw_only=True):
    """What the log knows of a task. Decisions and prompts need nothing else of it."""

    name: str
    source: str  # A built-in name, or the absolute path that the user gave.
    metric: str
    direction: Direction
    artifact: str
    description: str  # The text that the agent reads.
    kind: str = "package"
    combinable: bool = False  # Its valid results can be blended into a better answer.
    refittable: bool = False  # The blend's members gain from being run again on more data.
    saves_model: bool = False  # The answer's fitted members can be saved as a model.
    predicts: bool = False  # The artifact is predictions, and the answer can be applied to new rows.
    table: bool = False  # This field and the next two are stored for plug-ins; the core reads none.
    has_test_rows: bool = False
    baseline: str | None = None  # The command that sets the floor.
    rebuild: str | None = None  # The command that makes the artifact anew before each scoring.
    repeats: int = 1  # The most times that it is run for one candidate, unless the user says otherwise.
    basis: Basis = "evaluator"  # Where the score comes from.
    evaluation_gpus: int = 0
    ignore: tuple[str, ...] = ()
    git_prefix: str = ""  # The start folder's path in its repository, which a patch must name.
    # The result is the code itself: each submission is run, on a fixed share of the machine, and a rejected
    # one is taken back. Nothing starts unless the untouched code can be measured.
    measures_code: bool = False
    origin: Origin | None = None
    salt: str | None = None  # The secret that a built package was shuffled with. No researcher may see it.


class Traits(Value, frozen=True, kw_only=True):
    """What the core knows of a researcher. It goes by these, and never by the name."""

    name: str
    sets_floor: bool = False  # Its stages are the floor: what can be had without the run's own researcher.
    starting_point: bool = False  # The researcher that takes over goes on from its best stage.
    searches: bool = True  # It tries idea after idea, on every worker. Otherwise it runs one recipe.
    metered: bool = False  # Its turns count against the budgets of calls, tokens and cost.
    converses: bool = False  # It plays the team's roles, in conversations that the engine keeps and compacts.
    worth_borrowing: str = ""  # The files of its stages that another researcher is pointed to.


class Evidence(Value, frozen=True, kw_only=True):
    """An evaluator's normalized result. When `valid`, the score is finite; otherwise there is none."""

    valid: bool
    score: float | None = None
    std_error: float | None = None
    holdout: float | None = None  # Never shown to a researcher.
    metrics: dict[str, float] = {}
    message: str = ""
    fault: str | None = None  # How the evaluator itself failed. For the user, never for a researcher.
    # The score on each case, or on each of a few batches of them, in an order that never changes.
    cases: tuple[float, ...] = ()
    holdout_cases: tuple[float, ...] = ()
    cases_problem: str | None = None  # Why the evaluator's cases are not used.
    chance: float | None = None  # What a constant answer scores: on the holdout, if there is one.


class Claim(Value, frozen=True, kw_only=True):
    """What a run says of its best stage against its floor. A positive gain is an improvement."""

    verdict: Literal["better", "unclear", "worse"]
    gain: float
    low: float | None = None  # The 95% interval of the gain. None where there is a `doubt` in its place.
    high: float | None = None
    basis: Basis
    stage: int
    score: float
    floor: int
    floor_score: float
    on: Literal["search", "holdout", "seeds"] = "search"  # What those two scores were measured on.
    count: int = 0  # Of the seeds.
    of_blend: bool = False  # `score` is that of the final answer, which is not the stage alone.
    exact: bool = False  # No noise or error is known, so the interval has no width.
    doubt: (
        Literal[
            "unfinished", "no_gain", "too_few_measurements", "failed_again", "measured_once", "seed_changed"
        ]
        | None
    ) = None


class Caution(Value, frozen=True, kw_only=True):
    kind: str
    message: str
    stage: int | None = None  # None if it is about the whole run.


class Inheritance(Value, frozen=True, kw_only=True):
    """What a run took over from another, beside that run's best workspace."""

    run: str
    stage: int
    summary: str
    command: str | None
    lessons: tuple[str, ...]
    failed: tuple[str, ...]  # Ideas that were rejected or withdrawn, each with its reason.
    changed: tuple[str, ...] = ()  # The files of a repository that differ from the user's for it.
    findings: dict[str, str] = {}  # By topic.


class Change(Value, frozen=True, kw_only=True):
    """One file or link that differs between two trees."""

    path: str  # Valid Unicode: bytes of a name that are not UTF-8 are written as \xNN.
    change: Literal["added", "modified", "deleted"]
    size: int | None = None
    blob: str | None = None


class Usage(Value, frozen=True, kw_only=True):
    """What a command's whole process tree was measured to use."""

    elapsed_ms: int = 0
    cpu_ms: int = 0
    peak_memory_bytes: int = 0
    gpu_memory_bytes: int | None = None
    gpu_percent: float | None = None


class Process(Value, frozen=True, kw_only=True):
    """Identifies a command's supervisor. The start time guards against PID reuse."""

    host: str
    pid: int
    started: float


class Spend(Value, frozen=True, kw_only=True):
    """What one model call cost. `input_tokens` includes `cached_tokens`."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # In USD; None when no price is known.
    estimated: bool = False


class Pool(Value, frozen=True, kw_only=True):
    """The cores and GPUs of one node, out of which leases are granted."""

    node: str
    cpus: tuple[int, ...]
    gpus: tuple[str, ...] = ()  # UUIDs.


class Environment(Value, frozen=True, kw_only=True):
    """The machine and the Python environment that the agent's commands run in."""

    platform: str
    python: str  # The interpreter's version.
    packages: dict[str, str]
    cpu: str
    memory_bytes: int
    gpus: tuple[str, ...] = ()  # For people and models: the name and memory of each GPU in the pool.
    compilers: tuple[str, ...] = ()
    pretrained: tuple[str, ...] = ()  # The models in the mounts, by the names that load them.


class Enforcement(Value, frozen=True, kw_only=True):
    """What the sandbox really enforces on this machine."""

    mode: SandboxMode
    network: bool  # Whether commands can reach the network, asked for or not.
    gaps: tuple[str, ...] = ()


class TableOptions(Value, frozen=True, kw_only=True):
    """What the user said about their own table. The core only stores it."""

    target: tuple[str, ...] = ()
    metric: str | None = None
    id: str | None = None
    drop: tuple[str, ...] = ()
    group: str | None = None
    time_column: str | None = None
    positive: str | None = None
    missing: tuple[str, ...] = ()
    horizon: int | None = None


class RepositoryOptions(Value, frozen=True, kw_only=True):
    """What the user said about measuring their own code, but for the metric. The core only stores it."""

    command: str | None = None
    direction: Direction | None = None
    edit: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    check: str | None = None
    score: str | None = None
    private: tuple[str, ...] = ()
    brief: str | None = None


def gain(direction: Direction, score: float, rival: float) -> float:
    """By how much `score` is better than `rival`; negative when it is worse."""
    return score - rival if direction == "maximize" else rival - score
