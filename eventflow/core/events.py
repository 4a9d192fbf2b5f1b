"""Every event that a log can hold. An event is either a decision of the core, or an input to it: a
result, a timer or a user's request.

Tags and fields are stored, so none is ever renamed or reused, and a new field needs a constant default.
Where the code has a better word than the log, `field(name=...)` gives the stored one.
"""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import msgspec
from msgspec import field

from eventflow.core.actions import ToolCall
from eventflow.core.options import Options, Team
from eventflow.core.review import Chart, Holdout
from eventflow.core.values import (
    Caution,
    Change,
    Claim,
    Enforcement,
    Environment,
    Evidence,
    FailureKind,
    Inheritance,
    Outcome,
    Pool,
    Process,
    Spend,
    TaskInfo,
    Traits,
    Usage,
    Value,
)

Purpose = Literal["act", "anchor", "fold"]  # The last is the stored word for a compaction.
Trigger = Literal["start", "handover", "finish", "plateau", "failures", "repeats", "idle", "timebox", "user"]
StopReason = Literal[
    "time", "cost", "tokens", "calls", "stages", "score", "patience", "exhausted", "stopped", "context",
    "converged",
]  # fmt: skip
PauseReason = Literal[
    "signal",
    "interrupt",
    "user",
    "provider",
    "refused",
    "disk",
    "task_changed",
    "cluster",
    "error",
    "crash",
    "fork",
]
MeasuredFor = Literal["noise", "race", "claim"]
SnapshotCause = Literal["work", "user", "recovery", "undo", "revert"]
Refusal = Literal[
    "invalid", "skipped", "interrupted", "impossible", "no_such_job", "too_many_jobs", "jobs_running",
    "needs_command", "no_such_role", "held_by_jobs", "still_running", "job_queued", "withdrawn",
    "too_many_findings",
]  # fmt: skip
Cause = Literal[
    "service", "no_tool_calls", "cut_replies", "filtered_replies", "invalid_calls", "failing_commands",
    "invalid_results", "memory", "floor", "short_of_time",
]  # fmt: skip

EVENT_TYPES: list[type["Event"]] = []


class Event(msgspec.Struct, frozen=True, kw_only=True, gc=False, tag_field="type"):
    decided: ClassVar[bool] = False  # Whether only `decide` may make it.

    worker: str | None = None
    clock_ms: int = 0  # Running time, over all resumes.

    def __init_subclass__(cls) -> None:
        if cls.__name__ != "Decision":
            EVENT_TYPES.append(cls)

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Decision(Event, frozen=True, kw_only=True):
    decided: ClassVar[bool] = True


class Setup(Value, frozen=True, kw_only=True):
    """All that a start or resume settles."""

    version: str
    policy_version: int
    options: Options
    team: Team
    task: TaskInfo
    fingerprint: str
    fingerprints: dict[str, str]
    environment: Environment
    pool: Pool
    sandbox: Enforcement
    windows: dict[str, int] = {}  # The context window of each model, in tokens, where it is known.
    researchers: tuple[Traits, ...] = ()  # The one that sets the floor, if another follows; the run's own.
    remote: bool = False  # Workspaces are placed on the nodes of a cluster.
    cautions: tuple[Caution, ...] = ()  # What the checks before the run found.
    inheritance: Inheritance | None = None


class Anchor(Value, frozen=True, kw_only=True):
    """A moment that a workspace can be rebuilt from."""

    seq: int
    tree: str
    stage: int | None  # The stage that the tree descends from.


class Compaction(Value, frozen=True, kw_only=True):
    """The oldest exchanges, or else the oldest summaries, that become one summary."""

    exchanges: int = field(default=0, name="steps")
    summaries: int = 0
    limit_chars: int


class Check(Value, frozen=True, kw_only=True):
    name: str
    passed: bool
    detail: str


class BudgetLeft(Value, frozen=True, kw_only=True):
    """What is left of each budget that is set, and the best result."""

    time_ms: int | None = None
    calls: int | None = None
    cost: float | None = None
    tokens: int | None = None
    stage: int | None = None
    score: float | None = None
    std_error: float | None = None
    reserve_ms: int = 0  # Of --time, kept for the final answer and the claim. It is not part of `time_ms`.


class Member(Value, frozen=True, kw_only=True):
    evaluation_seq: int
    weight: float


# The run


class RunStarted(Event, frozen=True, kw_only=True, tag="run_started"):
    """The first event: the log's format, the setup, and the tree that workspaces start from."""

    format: int
    setup: Setup
    tree: str


class RunResumed(Event, frozen=True, kw_only=True, tag="run_resumed"):
    """A paused or ended run goes on, perhaps with other options."""

    setup: Setup
    changed: tuple[str, ...] = ()  # The options that were given anew.
    drift: tuple[str, ...] = ()  # How the Python environment differs from before.


class RunForked(Event, frozen=True, kw_only=True, tag="run_forked"):
    """All earlier events are shared with the parent run, which had reached `parent_hash`."""

    setup: Setup
    parent: str
    parent_hash: str


class Heartbeat(Event, frozen=True, kw_only=True, tag="heartbeat"):
    """Time has passed."""


class CrashNoticed(Event, frozen=True, kw_only=True, tag="crash_noticed"):
    """The controller died. Its clock is charged one heartbeat interval."""

    outputs: dict[int, str] = {}  # What each running command had printed.


class Steered(Event, frozen=True, kw_only=True, tag="steered"):
    """The user gave guidance."""

    text: str


class RewindRequested(Event, frozen=True, kw_only=True, tag="rewind_requested"):
    """The user asked for a worker to be re-anchored."""

    ref: str
    anchor: Anchor


class WithdrawalRequested(Event, frozen=True, kw_only=True, tag="withdrawal_requested"):
    """The user rejected a stage."""

    stage: int
    reason: str


class StagesWithdrawn(Decision, frozen=True, kw_only=True, tag="stages_withdrawn"):
    """That stage and those built on it are out of the best, the result, the prompts and the blend."""

    stages: tuple[int, ...]
    reason: str


class StopRequested(Event, frozen=True, kw_only=True, tag="stop_requested"):
    """The user asked for research to end."""


class PauseRequested(Event, frozen=True, kw_only=True, tag="pause_requested"):
    """The run is to stop at once, and stay resumable."""

    reason: PauseReason
    detail: str = ""


class RunPaused(Decision, frozen=True, kw_only=True, tag="run_paused"):
    """Nothing is running any more, and `resume` goes on."""

    reason: PauseReason


class ResearchEnded(Decision, frozen=True, kw_only=True, tag="research_ended"):
    """A stop rule holds. Workers wind down, and the final answer is made."""

    reason: StopReason
    cause: Cause | None = None  # What kept the run from doing better, if that was not the rule itself.
    detail: str = ""


class RunEnded(Decision, frozen=True, kw_only=True, tag="run_ended"):
    """The final answer stands."""

    reason: StopReason


# Workers and branches


class SlotReserved(Event, frozen=True, kw_only=True, tag="slot_reserved"):
    """A cluster placed the worker on a node, where its workspace was rebuilt from its last tree."""

    slot: Pool


class WorkerLost(Event, frozen=True, kw_only=True, tag="worker_lost"):
    """The worker's node is gone, and with it whatever ran there."""

    detail: str = ""


class WorkInterrupted(Decision, frozen=True, kw_only=True, tag="work_interrupted"):
    """What the worker was doing is given up; with no worker, a step of the final answer or a gc is."""

    refusal: Refusal | None = None  # How the open tool call is answered, when a wait was too long.


class WorkerStopped(Decision, frozen=True, kw_only=True, tag="worker_stopped"):
    """The worker has no more to do in this run, unless it is resumed."""


class BranchEnded(Decision, frozen=True, kw_only=True, tag="branch_ended"):
    """ESTRA was triggered. `lesson` is the researcher's own reason, if it called `finish`."""

    branch: int
    trigger: Trigger
    lesson: str = ""


class BranchOpened(Decision, frozen=True, kw_only=True, tag="branch_opened"):
    """A direction begins at an anchor, from which the workspace is now rebuilt."""

    branch: int
    researcher: str
    trigger: Trigger
    anchor: Anchor
    current: bool = False  # The anchor is the workspace as it stands, so recent steps stay in memory.
    action: Literal["continue", "redirect", "combine"]
    chosen_by: Literal["model", "rule", "user"]
    bottleneck: str = ""
    plan: str = ""
    second_parent: int | None = None  # The stage whose work is to be combined with the anchor's.


class FindingNoted(Decision, frozen=True, kw_only=True, tag="finding_noted"):
    """The shared record now says this on the topic. With no text, the topic is removed."""

    topic: str
    text: str
    branch: int
    stage: int | None = None


class WorkspaceRestored(Event, frozen=True, kw_only=True, tag="workspace_restored"):
    """The workspace equals the anchor's tree."""

    tree: str
    artifact: str | None
    size_bytes: int = 0


# Turns of a researcher


class TurnRequested(Decision, frozen=True, kw_only=True, tag="turn_requested"):
    """The researcher is asked to act, choose an anchor or summarize. With no model, a rule answers."""

    purpose: Purpose
    role: str
    model: str | None = None
    limit_chars: int = 0
    compaction: Compaction | None = field(default=None, name="fold")


class PromptSent(Event, frozen=True, kw_only=True, tag="prompt_sent"):
    """A model is called with the first `kept` messages of event `after`, then the `messages` blobs."""

    after: int | None = None
    kept: int = 0
    messages: tuple[str, ...]
    tools: str
    chars: int
    fixed_chars: int  # The part that no compaction can shrink.
    estimate: Spend  # What is charged if no answer is ever recorded.


class ModelReplied(Event, frozen=True, kw_only=True, tag="model_replied"):
    """A model answered. The `message` blob is its whole reply, to be sent back unchanged."""

    purpose: Purpose
    role: str
    model: str
    message: str
    chars: int
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    finish: Literal["done", "cut", "filtered"] = "done"
    located: Anchor | None = None  # The event that a choice of anchor named, if it can be rebuilt.
    spend: Spend
    usage: dict[str, Any] = {}
    elapsed_ms: int = 0
    notice: str | None = None


class ModelFailed(Event, frozen=True, kw_only=True, tag="model_failed"):
    """One attempt to call a model gave no reply. It is charged only if it has a `spend`."""

    role: str
    model: str
    kind: FailureKind
    message: str = ""
    body: str = ""
    wait_ms: int = 0  # Before the next attempt.
    asked_to_wait: bool = False  # The service asked for a wait.
    answered: bool = False  # The service was reached.
    guessed: bool = False  # The service gave no reason, and an overflow is only the likeliest one.
    window_tokens: int | None = None
    quirk: str | None = None
    unsent_chars: int | None = None  # The size of a prompt that was too large to be worth sending.
    spend: Spend | None = None
    elapsed_ms: int = 0


class StepProposed(Event, frozen=True, kw_only=True, tag="step_proposed"):
    """A researcher that does not converse answered. With no calls, its ideas are spent."""

    calls: tuple[ToolCall, ...] = ()
    idea: str | None = None
    short_of_time: bool = False  # Ideas are left, but none fits the time.
    conclusive: bool = False  # The trial weighs all earlier ones, by a validation of its own.


class PromptCompacted(Event, frozen=True, kw_only=True, tag="memory_folded"):
    """Old steps or summaries became one summary. What they said can still be recalled."""

    compaction: Compaction = field(name="fold")
    by: Literal["model", "rule"]
    text: str


class RoleDelegated(Decision, frozen=True, kw_only=True, tag="role_delegated"):
    """A specialist starts on an assignment, with a fresh context."""

    role: str
    assignment: str


class RoleReturned(Decision, frozen=True, kw_only=True, tag="role_returned"):
    """A specialist hands the work back, with its report, or with none if it was cut short."""

    role: str
    report: str | None = None
    tree: str


# Tool calls


class ToolCalled(Decision, frozen=True, kw_only=True, tag="tool_called"):
    """The next call of a reply is taken up. It gets exactly one `tool_answered`."""

    call_id: str
    tool: str
    subject: str = ""


class ToolStarted(Decision, frozen=True, kw_only=True, tag="tool_started"):
    """A tool that needs no lease is run: a file tool, `recall`, `borrow`, or the tail of a job."""


class ToolFinished(Event, frozen=True, kw_only=True, tag="tool_finished"):
    """What such a tool gave."""

    ok: bool
    output: str
    written: str | None = None


class ToolAnswered(Decision, frozen=True, kw_only=True, tag="tool_answered"):
    """The researcher hears the events in `results`, or why the call was refused."""

    call_id: str
    tool: str
    results: tuple[int, ...] = ()
    refusal: Refusal | None = None
    detail: str = ""
    budget_left: BudgetLeft = field(name="standing")
    stalled: bool = False  # The researcher is warned that its branch is about to end.


class CommandRequested(Decision, frozen=True, kw_only=True, tag="command_requested"):
    """A command joins the queue for a lease. This event's seq is its id."""

    command: str
    timeout_ms: int
    cpus: int
    gpus: int
    background: bool = False


class CommandAwaited(Decision, frozen=True, kw_only=True, tag="command_awaited"):
    """The worker does nothing until the command has finished."""

    command_seq: int


class CommandStopRequested(Decision, frozen=True, kw_only=True, tag="command_stop_requested"):
    """The command is warned, and then killed."""

    command_seq: int


class CommandStarted(Event, frozen=True, kw_only=True, tag="command_started"):
    """The command's supervisor is running."""

    command_seq: int
    process: Process


class CommandFinished(Event, frozen=True, kw_only=True, tag="command_finished"):
    """No process of the command is left."""

    command_seq: int
    outcome: Outcome
    exit_code: int | None = None
    output: str = ""
    detail: str = ""
    usage: Usage = Usage()


class LeaseGranted(Decision, frozen=True, kw_only=True, tag="lease_granted"):
    """Cores and GPUs belong to the request at `holder_seq` alone. With no cores, it runs on idle time."""

    holder_seq: int
    node: str
    cpus: tuple[int, ...]
    gpus: tuple[str, ...]


class LeaseReleased(Decision, frozen=True, kw_only=True, tag="lease_released"):
    """The holder is done, and its cores and GPUs are free."""

    holder_seq: int


# Snapshots and storage


class SnapshotRequested(Decision, frozen=True, kw_only=True, tag="snapshot_requested"):
    """The workspace is stored. While a job runs it is unsettled, and `only` the file tools' edits are."""

    cause: SnapshotCause = "work"
    only: tuple[str, ...] | None = None


class SnapshotTaken(Event, frozen=True, kw_only=True, tag="snapshot_taken"):
    """The workspace's tree, and the edits that led to it."""

    cause: SnapshotCause = "work"
    tree: str
    artifact: str | None
    settled: bool = True
    changes: tuple[Change, ...] = ()
    left_out: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()  # Those of the changed paths that the task lets no one change.
    size_bytes: int = 0
    stored_bytes: int = 0  # Of the whole run.


class WritesRefused(Decision, frozen=True, kw_only=True, tag="writes_refused"):
    """These paths are protected, or outside a role's scope, and are put back as they were in `tree`."""

    role: str
    paths: tuple[str, ...]
    tree: str


class CodeReverted(Decision, frozen=True, kw_only=True, tag="code_reverted"):
    """The paths that a rejected attempt changed are put back as they are in its stage's `tree`."""

    evaluation_seq: int
    stage: int | None
    paths: tuple[str, ...]
    tree: str


class GcRequested(Decision, frozen=True, kw_only=True, tag="sweep_requested"):
    """The run is over its disk limit, so blobs that nothing needs are dropped."""


class BlobsDropped(Event, frozen=True, kw_only=True, tag="blobs_dropped"):
    """These blobs are about to be removed. Moments that hold them can no longer be rebuilt."""

    blobs: tuple[str, ...]
    size_bytes: int


class GcFinished(Event, frozen=True, kw_only=True, tag="sweep_finished"):
    """What the run stores after a gc."""

    stored_bytes: int


# Evaluation and the final answer


class EvaluationRequested(Decision, frozen=True, kw_only=True, tag="evaluation_requested"):
    """The artifact in a stored tree is to be scored."""

    tree: str
    summary: str
    command: str | None = None
    cpus: int = 0
    gpus: int = 0
    seed: int | None = None  # For the command that rebuilds it.


class Evaluated(Event, frozen=True, kw_only=True, tag="evaluated"):
    """The evaluator's evidence, and the other facts that the gate needs."""

    tree: str
    summary: str
    command: str | None = None
    artifact: str | None = None
    artifact_kind: Literal["file", "dir", "link"] | None = None
    task_change: str | None = None  # How the task differs from its fingerprints.
    newer_code: tuple[str, ...] = ()  # Code that was edited after the artifact was written.
    seed: int | None = None
    seed_edits: tuple[str, ...] = ()  # The fixed seeds that differ from those of the stage before.
    evidence: Evidence
    usage: Usage = Usage()
    # Where eventflow ran a command on the tree:
    code: str | None = None  # The tree to deliver as its code.
    outputs: str | None = None  # A tree of the files that it wrote.
    printed: str = ""  # What the researcher may hear of it.
    changed: tuple[str, ...] = ()  # The measured files that differ from those of the stage before.


class MeasurementRequested(Decision, frozen=True, kw_only=True, tag="measurement_requested"):
    """A stage, or else the worker's submission, is rebuilt and scored once more, on this seed."""

    purpose: MeasuredFor
    tree: str
    stage: int | None = None
    rival: int | None = None  # The stage that the submission races.
    seed: int
    cpus: int
    gpus: int


class Measured(Event, frozen=True, kw_only=True, tag="measured"):
    """The score of such a measurement, or the `problem` for which it has none."""

    purpose: MeasuredFor
    stage: int | None = None
    seed: int
    score: float | None = None
    holdout: float | None = None
    problem: str | None = None
    usage: Usage = Usage()


class NoiseLearned(Decision, frozen=True, kw_only=True, tag="noise_learned"):
    """How much the first valid result's score varies from seed to seed. Zero means that it does not."""

    std_dev: float
    measurements: int


class GateDecided(Decision, frozen=True, kw_only=True, tag="gate_decided"):
    """The verdict on an evaluation. An accepted one is a stage."""

    evaluation_seq: int
    accepted: bool
    reason: str
    trace: tuple[Check, ...]
    branch: int
    stage: int | None = None
    parent: int | None = None
    second_parent: int | None = None  # The stage that was combined with the parent.
    since_seq: int = 0  # The worker's edits after this event turned the parent into this result.
    within_noise: bool = False
    measurements: int = 1
    gain_error: float | None = None  # The standard error of its lead, from paired cases or from the noise.
    # Where measurements are noisy: their mean, its standard error, and whether it is now the best stage.
    score: float | None = None
    std_error: float | None = None
    best: bool | None = None
    gain: float | None = None  # Its lead over the stage `rival`, on the seeds that both had.
    rival: int | None = None


class CautionRaised(Decision, frozen=True, kw_only=True, tag="caution_raised"):
    """Something that a reader must know before trusting a stage or, with no stage, the whole run."""

    kind: str
    message: str
    stage: int | None = None


class ClaimMade(Decision, frozen=True, kw_only=True, tag="claim_made"):
    """The run's last word on its best stage against its floor."""

    claim: Claim


class BlendRequested(Decision, frozen=True, kw_only=True, tag="blend_requested"):
    """The candidates, named by their evaluations, are to be blended on the search rows."""

    candidates: tuple[int, ...]


class Blended(Event, frozen=True, kw_only=True, tag="blended"):
    """The blend, or the `problem` that leaves the best stage as the answer. Its score is optimistic.

    One with no `holdout` is from release 0.1.0, where the holdout rows helped to choose it.
    """

    members: tuple[Member, ...] = ()
    artifact: str | None = None
    score: float | None = None
    problem: str | None = None
    holdout: Holdout | None = None
    charts: tuple[Chart, ...] = ()


class RerunRequested(Decision, frozen=True, kw_only=True, tag="rerun_requested"):
    """A member's command is run on all labelled rows, in a throw-away copy that no researcher sees."""

    evaluation_seq: int
    cpus: int
    gpus: int
    timeout_ms: int


class RerunFinished(Event, frozen=True, kw_only=True, tag="rerun_finished"):
    """A member's new predictions, or the `problem` for which its earlier ones stand."""

    evaluation_seq: int
    artifact: str | None = None
    problem: str | None = None
    usage: Usage = Usage()
    tree: str | None = None  # Its workspace afterwards, if that may hold a model to save.


class MixRequested(Decision, frozen=True, kw_only=True, tag="mix_requested"):
    """The members' reruns are to be mixed with the blend's weights."""


class Mixed(Event, frozen=True, kw_only=True, tag="mixed"):
    """The final predictions, or the `problem` that leaves the blend as the answer."""

    artifact: str | None = None
    problem: str | None = None


class SaveRequested(Decision, frozen=True, kw_only=True, tag="save_requested"):
    """The answer's fitted members are to be saved as a model, and that model checked."""

    cpus: int
    gpus: int
    timeout_ms: int


class Saved(Event, frozen=True, kw_only=True, tag="saved"):
    """The tree of `result/model/`, or the `problem` for which there is none."""

    tree: str | None = None
    problem: str | None = None
    charts: tuple[Chart, ...] = ()
    usage: Usage = Usage()


if TYPE_CHECKING:
    AnyEvent = Event
else:
    AnyEvent = reduce(or_, EVENT_TYPES)

encode: Callable[[Event], bytes] = msgspec.json.Encoder().encode
decode: Callable[[bytes | str], Event] = msgspec.json.Decoder(AnyEvent).decode
