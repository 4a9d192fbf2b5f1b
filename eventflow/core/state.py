"""The state of a run, which is the fold of its events. Only `evolve` changes it.

Each subject defines its own part, beside the rules that use it; this module only puts the parts together.
The state grows with branches and stages, never with steps: what a step said stays in the log.
"""

from typing import Literal

import msgspec
from msgspec import field

from eventflow.core import events as ev
from eventflow.core.branches import Branch, NextBranch, Streaks
from eventflow.core.budget import Resources
from eventflow.core.claims import Confirmation
from eventflow.core.commands import Command
from eventflow.core.convergence import Challenge
from eventflow.core.conversation import Thread
from eventflow.core.disk import Disk
from eventflow.core.final_answer import Answer, Candidate, FinalSteps
from eventflow.core.findings import Finding
from eventflow.core.leases import LeaseRequest
from eventflow.core.machine import Phase
from eventflow.core.model_failures import ModelFacts, Outage
from eventflow.core.noise import Noise, Sample
from eventflow.core.options import Options, Policy, Role
from eventflow.core.races import Submission
from eventflow.core.setbacks import Setbacks
from eventflow.core.stages import Draft, Stage
from eventflow.core.trials import Ideas, Trial
from eventflow.core.turns import Turn
from eventflow.core.values import Caution, Claim, Pool, TaskInfo, Traits, gain
from eventflow.core.workspace import WorkspaceState

Lifecycle = Literal["researching", "closing", "pausing", "paused", "ended"]


class Worker(msgspec.Struct, kw_only=True):
    name: str
    index: int
    phase: Phase = "idle"
    phase_seq: int = 0
    request: ev.AnyEvent | None = None  # The event that began the phase.
    branch: int = 0  # The number of its current or latest branch.
    stage: int | None = None  # The stage that its workspace descends from.

    workspace: WorkspaceState
    threads: list[Thread] = []  # The lead's conversation, and a specialist's while one is at work.
    turn: Turn | None = None  # The open or latest one.
    outage: Outage | None = None
    submission: Submission | None = None
    finished_jobs: dict[int, int] = {}  # The seq of the `command_finished` of each recent job.
    ideas: Ideas = field(default_factory=Ideas)
    draft: Draft = field(default_factory=Draft)
    streaks: Streaks = field(default_factory=Streaks)
    next_branch: NextBranch = field(default_factory=NextBranch)

    @property
    def thread(self) -> Thread:
        return self.threads[-1]


class RunState(msgspec.Struct, kw_only=True):
    setup: ev.Setup
    start: ev.Anchor
    seq: int = 1
    clock_ms: int = 0
    workers: dict[str, Worker] = {}

    # lifecycle.py
    status: Lifecycle = "researching"
    stop_asked: bool = False
    ending: ev.ResearchEnded | None = None
    pause: ev.PauseRequested | None = None
    pause_deadline_ms: int = 0
    steering: list[str] = []

    # researchers.py
    traits: dict[str, Traits] = {}  # Of every researcher that the run has had.
    floor_set: bool = False

    # branches.py
    branches: list[Branch] = []
    barren_branches: int = 0  # In a row, with no new best.

    # convergence.py
    challenge: Challenge = field(default_factory=Challenge)
    quickest_experiment_ms: int = 0  # Of a model's turns that gave a valid result.

    # findings.py
    findings: dict[str, Finding] = {}  # By topic, oldest first.

    # stages.py
    stages: list[Stage] = []
    stage_of_artifact: dict[str, int] = {}
    best_number: int | None = None
    floor_number: int | None = None
    stages_above_floor: int = 0  # Those of researchers that do not set the floor.
    task_change: str | None = None
    changed_task_verdicts: int = 0  # In a row.
    evaluation_ms: int = 0  # Of the latest.
    tries: int = 0  # Valid results, less the floor's.

    # noise.py, claims.py and cautions.py
    noise: Noise = field(default_factory=Noise)
    samples: dict[int, list[Sample]] = {}  # Each stage's measurements, less any that won it a race.
    confirmation: Confirmation | None = None
    claim: Claim | None = None
    cautions: list[Caution] = []
    examine_at: int = 1  # The latest event that could call for a caution.

    # withdrawals.py
    withdrawals_asked: list[ev.WithdrawalRequested] = []
    withdrawals: list[ev.StagesWithdrawn] = []
    withdrawn: dict[int, str] = {}  # The reason, by stage.

    # commands.py and leases.py
    commands: dict[int, Command] = {}
    longest_command_ms: int = 0
    lease_requests: dict[int, LeaseRequest] = {}

    # final_answer.py
    candidates: list[Candidate] = []  # Best first.
    answer: Answer | None = None
    final: FinalSteps = field(default_factory=FinalSteps)
    blend_seen: bool = False
    holdout_used: bool = False

    # trials.py
    trials: list[Trial] = []
    short_of_time: bool = False

    resources: Resources = field(default_factory=Resources)
    models: dict[str, ModelFacts] = {}
    setbacks: Setbacks = field(default_factory=Setbacks)
    disk: Disk = field(default_factory=Disk)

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
    def researcher(self) -> Traits:
        """The one that the user chose. Another may set the floor before it starts."""
        return self.setup.researchers[-1]

    @property
    def halted(self) -> bool:
        return self.status in ("paused", "ended")

    @property
    def best(self) -> Stage | None:
        return self.stage(self.best_number)

    @property
    def floor(self) -> Stage | None:
        """The best stage of the researchers that set the floor."""
        return self.stage(self.floor_number)

    @property
    def floor_to_beat(self) -> Stage | None:
        """The floor, if another researcher works against it."""
        return None if self.researcher.sets_floor else self.floor

    def stage(self, number: int | None) -> Stage | None:
        if number and 0 < number <= len(self.stages):
            return self.stages[number - 1]
        return None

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

    def worker_of(self, event: ev.Event) -> Worker:
        return self.workers[event.worker or ""]

    def branch(self, worker: Worker) -> Branch:
        return self.branches[worker.branch - 1]

    def researcher_at(self, worker: Worker) -> Traits:
        """The researcher of the worker's current branch."""
        return self.traits[self.branch(worker).opened.researcher]

    def role(self, worker: Worker) -> Role | None:
        """The role at work. None if the researcher plays none, or after a resume with another team."""
        if not self.researcher_at(worker).converses:
            return None
        return self.setup.team.roles.get(worker.thread.role)

    def commands_of(self, worker: Worker) -> list[Command]:
        return [command for command in self.commands.values() if command.worker == worker.name]

    def pool(self, worker: str | None) -> Pool:
        """The cores and GPUs of the worker's node; with no worker, those of the controller's machine."""
        slot = self.workers[worker].workspace.slot if worker else None
        return slot or self.setup.pool
