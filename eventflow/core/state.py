"""The state of a run, which is the fold of its events. Only `evolve` changes it.

It grows with branches and stages, never with steps: what a step said stays in the log, named by its seq.
"""

from typing import Literal

import msgspec

from eventflow.core import events as ev
from eventflow.core.actions import Action, ChooseAnchor, ToolCall
from eventflow.core.machine import Phase
from eventflow.core.options import Options, Policy, Role
from eventflow.core.setbacks import Setbacks
from eventflow.core.trials import Trial
from eventflow.core.values import Evidence, Pool, Process, Spend, TaskInfo, Usage, Value, gain

Status = Literal["researching", "closing", "pausing", "paused", "ended"]


class Record(msgspec.Struct, kw_only=True):
    pass


class Resources(Record, kw_only=True):
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    known_cost: float = 0.0
    unpriced_calls: int = 0
    commands: int = 0
    command_ms: int = 0
    cpu_ms: int = 0
    peak_memory_bytes: int = 0
    gpu_memory_bytes: int = 0
    gpu_busy_ms: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float | None:
        """In USD; None once any call had no known price."""
        return None if self.unpriced_calls else round(self.known_cost, 9)

    def add_call(self, spend: Spend) -> None:
        self.calls += 1
        self.input_tokens += spend.input_tokens
        self.cached_tokens += spend.cached_tokens
        self.output_tokens += spend.output_tokens
        self.known_cost += spend.cost or 0.0
        self.unpriced_calls += spend.cost is None

    def add_usage(self, usage: Usage) -> None:
        self.command_ms += usage.elapsed_ms
        self.cpu_ms += usage.cpu_ms
        self.peak_memory_bytes = max(self.peak_memory_bytes, usage.peak_memory_bytes)
        if usage.gpu_memory_bytes:
            self.gpu_memory_bytes = max(self.gpu_memory_bytes, usage.gpu_memory_bytes)
        if usage.gpu_percent:
            self.gpu_busy_ms += round(usage.elapsed_ms * usage.gpu_percent / 100)


class Attempt(Value, frozen=True, kw_only=True):
    """A result that the gate rejected."""

    evaluation_seq: int
    summary: str
    reason: str


class Card(Value, frozen=True, kw_only=True):
    """The compact memory of a stage: what was done on the way from its parent."""

    summary: str
    edited: tuple[str, ...]
    rejected: tuple[Attempt, ...]
    within_noise: bool
    newer_code: tuple[str, ...]


class Stage(Value, frozen=True, kw_only=True):
    number: int
    seq: int
    clock_ms: int
    worker: str
    branch: int
    researcher: ev.Researcher
    parent: int | None
    tree: str
    artifact: str
    command: str | None
    evaluation_seq: int
    score: float
    evidence: Evidence
    card: Card
    resources: Resources  # What its worker used since that worker's previous stage.

    @property
    def anchor(self) -> ev.Anchor:
        return ev.Anchor(seq=self.seq, tree=self.tree, stage=self.number)


class Candidate(Value, frozen=True, kw_only=True):
    """A valid artifact, accepted or not, that the final answer may draw on."""

    evaluation_seq: int
    stage: int | None
    tree: str
    artifact: str
    command: str | None
    score: float
    elapsed_ms: int  # How long it took to make.
    scoring_ms: int


class Skipped(Value, frozen=True, kw_only=True):
    """A step of the final answer that gave nothing."""

    step: Literal["blend", "rerun", "mix"]
    member: Candidate | None = None
    problem: str | None = None  # None when the time ran out.


class Answer(Value, frozen=True, kw_only=True):
    """What `result/` holds."""

    kind: Literal["stage", "blend", "rerun"]
    artifact: str
    members: tuple[tuple[Candidate, float], ...]
    pooled_score: float | None = None
    refitted: tuple[int, ...] = ()  # The members, by evaluation, that were run again on all rows.
    skipped: tuple[Skipped, ...] = ()


class Branch(Record, kw_only=True):
    opened: ev.BranchOpened
    rival: int | None  # The stage to beat.
    best: int | None = None  # The best stage that it made itself.
    attempts: int = 0
    plateau: int = 0
    made_best: bool = False
    rejected: list[Attempt] = []  # The latest few.
    ended: ev.BranchEnded | None = None


class Step(Record, kw_only=True):
    """A reply with its answers, or a note. It is folded whole, so that no call loses its answer."""

    seqs: list[int]
    chars: int


class Summary(Value, frozen=True, kw_only=True):
    seq: int
    first_seq: int
    last_seq: int
    tier: int
    chars: int


class OpenCall(Record, kw_only=True):
    call: ToolCall
    results: list[int] = []
    chars: int = 0
    started: bool = False
    command_seq: int | None = None
    failed: bool = False
    interrupted: bool = False
    refusal: ev.Refusal | None = None  # Set when the worker gave up waiting.
    output_hash: int = 0


class Thread(Record, kw_only=True):
    """One role's conversation."""

    role: str
    assignment: str = ""
    briefed_seq: int  # The opening of its prompts is renewed only when this changes.
    fixed_chars: int = 0
    summaries: list[Summary] = []
    steps: list[Step] = []
    notes: list[Step] = []  # They wait for the next turn: nothing may come between a call and its answer.
    queue: list[ToolCall] = []
    call: OpenCall | None = None
    failed_call: bool = False  # Whether a call of the latest reply failed.
    skip: bool = False  # The rest of the queue is not run.
    must_fold: bool = False
    unexplained: int = 0  # Refusals in a row that might be overflows.
    refused_chars: int | None = None  # The size of such a prompt, until the next fold.
    report: str | None = None


class Worker(Record, kw_only=True):
    name: str
    index: int
    phase: Phase = "idle"
    phase_seq: int = 0
    request: ev.AnyEvent | None = None  # The event that began the phase.
    slot: Pool | None = None
    lost: bool = False
    tended: bool = False  # It is being rewound while the run is halted.

    tree: str
    previous_tree: str = ""
    size_bytes: int = 0
    unsettled: ev.SnapshotCause | None = None  # Why the workspace may differ from `tree`.
    written: list[str] = []
    stray: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    artifact: str | None = None
    submitted: str | None = None
    maker: str | None = None  # The command that last changed the artifact.

    branch: int = 0
    stage: int | None = None
    since_seq: int = 0
    edited: list[str] = []
    rejected: list[Attempt] = []
    resources: Resources = msgspec.field(default_factory=Resources)
    longest_ms: int = 0  # Of the commands since the last valid result.
    likely_maker: tuple[int, str] | None = None  # The longest command since the last snapshot, with its time.
    finished_jobs: dict[int, tuple[int, int]] = {}  # The seq and size of each recent job's result.

    threads: list[Thread] = []
    turn: ev.TurnRequested | None = None
    turn_seq: int = 0
    fold_text: str | None = None  # A model's summary; empty when it gave none, so that a rule must fold.
    failure: ev.ModelFailed | None = None
    failing_since_ms: int = 0
    failed_attempts: int = 0
    trial: int | None = None
    spent_at: int | None = None  # How many trials had ended when its ideas ran out.

    failures: int = 0
    repeats: int = 0
    idle_replies: int = 0
    last_action: tuple[Action, int] | None = None
    lesson: str | None = None
    asked: bool = False
    choice: ChooseAnchor | None = None
    located: ev.Anchor | None = None
    rewind: ev.Anchor | None = None

    @property
    def thread(self) -> Thread:
        return self.threads[-1]


class Command(Record, kw_only=True):
    seq: int
    worker: str
    request: ev.CommandRequested
    process: Process | None = None
    started_ms: int | None = None
    last_output: str = ""  # As found after a crash.
    stopping: bool = False


class Claim(Record, kw_only=True):
    """A request for cores and GPUs, from the queue until its lease is released."""

    worker: str | None
    cpus: int
    gpus: int
    queued_ms: int
    lease: ev.LeaseGranted | None = None
    done: bool = False


class ModelMemory(Record, kw_only=True):
    """What the run has learned of a model's service."""

    chars_per_token: float = 3.5
    window_tokens: int | None = None
    cap_chars: int | None = None
    quirks: list[str] = []


class Final(Record, kw_only=True):
    request: ev.AnyEvent | None = None  # The step under way.
    request_seq: int = 0
    blended: bool = False
    reruns: dict[int, str | None] = {}
    failed: list[Skipped] = []
    done: bool = False


class RunState(Record, kw_only=True):
    setup: ev.Setup
    start: ev.Anchor
    seq: int = 1
    clock_ms: int = 0
    status: Status = "researching"
    stop_asked: bool = False
    ending: ev.ResearchEnded | None = None
    pause: ev.PauseRequested | None = None
    pause_deadline_ms: int = 0

    workers: dict[str, Worker] = {}
    branches: list[Branch] = []
    stages: list[Stage] = []
    stage_of_artifact: dict[str, int] = {}
    best_number: int | None = None
    floor_number: int | None = None
    floor_set: bool = False
    counted_stages: int = 0  # Those that a model made.
    barren_branches: int = 0
    task_change: str | None = None
    changed_task_verdicts: int = 0  # In a row.
    steering: list[str] = []
    trials: list[Trial] = []
    short_of_time: bool = False
    setbacks: Setbacks = msgspec.field(default_factory=Setbacks)

    commands: dict[int, Command] = {}
    claims: dict[int, Claim] = {}
    resources: Resources = msgspec.field(default_factory=Resources)
    models: dict[str, ModelMemory] = {}
    evaluation_ms: int = 0  # Of the latest.
    longest_ms: int = 0  # Of all commands.

    stored_bytes: int = 0
    sweep_seq: int | None = None
    swept: bool = False

    candidates: list[Candidate] = []  # Best first.
    answer: Answer | None = None
    final: Final = msgspec.field(default_factory=Final)
    blend_seen: bool = False
    holdout_used: bool = False

    @property
    def options(self) -> Options:
        return self.setup.options

    @property
    def task(self) -> TaskInfo:
        return self.setup.task

    @property
    def policy(self) -> Policy:
        return self.setup.team.policy

    @property
    def halted(self) -> bool:
        return self.status in ("paused", "ended")

    @property
    def best(self) -> Stage | None:
        return self.stage(self.best_number)

    @property
    def floor(self) -> Stage | None:
        """The best stage that no model made."""
        return self.stage(self.floor_number)

    def stage(self, number: int | None) -> Stage | None:
        return self.stages[number - 1] if number and 0 < number <= len(self.stages) else None

    def lineage(self, number: int | None) -> list[Stage]:
        """A stage and its ancestors, oldest first."""
        line = []
        while stage := self.stage(number):
            line.append(stage)
            number = stage.parent
        return line[::-1]

    def ranked(self, stages: list[Stage]) -> list[Stage]:
        """Best first; of equals, the earlier."""
        return sorted(stages, key=lambda stage: gain(self.task.direction, 0, stage.score))

    def beats(self, score: float, stage: Stage | None) -> bool:
        return stage is None or gain(self.task.direction, score, stage.score) > 0

    def branch(self, worker: Worker) -> Branch:
        return self.branches[worker.branch - 1]

    def role(self, worker: Worker) -> Role | None:
        """The role at work. There is none for the baseline, or after a resume with a team that lacks it."""
        if self.branch(worker).opened.researcher != "model":
            return None
        return self.setup.team.roles.get(worker.thread.role)

    def commands_of(self, worker: Worker) -> list[Command]:
        return [command for command in self.commands.values() if command.worker == worker.name]

    def pool(self, worker: str | None) -> Pool:
        return (self.workers[worker].slot if worker else None) or self.setup.pool

    def ended_trials(self) -> int:
        return sum(trial.status != "running" for trial in self.trials)
