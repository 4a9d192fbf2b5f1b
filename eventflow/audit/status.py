"""The status of a run. These structs are the JSON of `run`, `status` and `stages`, field by field."""

from contextlib import suppress
from typing import Literal

import msgspec

from eventflow.core import events as ev
from eventflow.core.budget import counted_stages
from eventflow.core.cautions import current_cautions
from eventflow.core.claims import current_claim
from eventflow.core.errors import DamageError
from eventflow.core.final_answer import holdout
from eventflow.core.machine import Phase
from eventflow.core.state import RunState, Worker
from eventflow.core.values import Basis, Direction
from eventflow.runtime.result.claim import claim_sentence
from eventflow.store.folder import RunFolder
from eventflow.store.history import History

RunCondition = Literal["running", "paused", "crashed", "ended"]
_MAX_ROWS_TO_ITEMIZE = 10_000


class BestStatus(msgspec.Struct, frozen=True, kw_only=True):
    stage: int
    score: float
    std_error: float | None
    holdout: float | None
    holdout_used: bool


class MemberStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    stage: int | None
    evaluation_seq: int
    weight: float


class ResultStatus(msgspec.Struct, frozen=True, kw_only=True):
    path: str
    members: list[MemberStatus]
    holdout: float | None  # Of the delivered recipe, on rows that did not choose it.
    std_error: float | None


class ClaimStatus(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Literal["better", "unclear", "worse"]
    gain: float  # Positive is better.
    low: float | None  # Its 95% interval. None until there is one, and where none can be given.
    high: float | None
    basis: Basis
    confirmed: bool  # False until the closing measurements are made.
    sentence: str


class CautionStatus(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    message: str


class RunStatus(msgspec.Struct, frozen=True, kw_only=True):
    """What `run --json` and `resume --json` print, and `Run.status()` returns."""

    run: str
    task: str
    state: RunCondition
    stop_reason: ev.StopReason | ev.PauseReason | None
    events: int
    seconds: float
    metric: str
    direction: Direction
    calls: int
    tokens: int
    cost: float | None  # None if the price of some call is unknown.
    stages: int
    baseline: float | None  # The floor's score.
    best: BestStatus | None
    result: ResultStatus | None
    claim: ClaimStatus | None
    cautions: list[CautionStatus]


class BudgetStatus(msgspec.Struct, frozen=True, kw_only=True):
    used: float
    limit: float


class CommandStatus(msgspec.Struct, frozen=True, kw_only=True):
    seq: int
    command: str
    queued: bool
    seconds: float
    output: str  # Its latest lines.


class WorkerStatus(msgspec.Struct, frozen=True, kw_only=True):
    worker: str
    phase: Phase
    role: str | None
    branch: int | None
    stage: int | None
    retrying: str | None  # The error of the model call that is being retried.
    commands: list[CommandStatus]


class LeaseStatus(msgspec.Struct, frozen=True, kw_only=True):
    worker: str | None  # None while the final answer is made.
    node: str
    cpus: tuple[int, ...]
    gpus: tuple[str, ...]


class DetailedStatus(RunStatus, frozen=True, kw_only=True):
    """What `status --json` prints."""

    stored_bytes: int
    storage: dict[str, int] | None
    budgets: dict[str, BudgetStatus]
    workers: list[WorkerStatus]
    leases: list[LeaseStatus]


class StageStatus(msgspec.Struct, frozen=True, kw_only=True):
    """One item of what `stages --json` prints."""

    stage: int
    seq: int
    worker: str
    branch: int
    parent: int | None
    second_parent: int | None
    score: float
    tree: str
    command: str | None
    std_error: float | None
    holdout: float | None
    summary: str
    within_noise: bool
    best: bool
    network: bool
    withdrawn: bool


def condition(history: History, state: RunState) -> RunCondition:
    """Brings `state` up to date. A run that has not halted, and whose lock is free, has crashed."""
    live = history.folder is not None and history.folder.holder() is not None
    history.catch_up(state)
    if state.halted or history.folder is None:  # An export never runs, even if its run went on.
        return "ended" if state.status == "ended" else "paused"
    return "running" if live else "crashed"


def _stop_reason(state: RunState) -> ev.StopReason | ev.PauseReason | None:
    if state.status == "paused" and state.pause:
        return state.pause.reason
    if state.status == "ended" and state.ending:
        return state.ending.reason
    return None


def exit_code(state: RunState) -> int:
    if state.status == "ended":
        return 0 if state.best else 1
    reason = state.pause.reason if state.pause else None
    if reason == "interrupt":
        return 130
    return 2 if reason in ("refused", "task_changed") else 3


def run_status(history: History, state: RunState, now: RunCondition | None = None) -> RunStatus:
    """With `now`, the status of the moment of `state`, and otherwise of the present."""
    now = now or condition(history, state)  # First, as it updates `state`.
    return RunStatus(
        run=str(history.path.absolute()),
        task=state.task.name,
        state=now,
        stop_reason=_stop_reason(state),
        events=state.seq,
        seconds=state.clock_ms / 1000,
        metric=state.task.metric,
        direction=state.task.direction,
        calls=state.resources.calls,
        tokens=state.resources.tokens,
        cost=state.resources.cost,
        stages=len(state.stages),
        baseline=state.floor.score if state.floor else None,
        best=_best(state),
        result=_result(history, state),
        claim=_claim(state),
        cautions=[CautionStatus(kind=one.kind, message=one.message) for one in current_cautions(state)],
    )


def _claim(state: RunState) -> ClaimStatus | None:
    claim = current_claim(state)
    if claim is None:
        return None
    return ClaimStatus(
        verdict=claim.verdict,
        gain=claim.gain,
        low=claim.low,
        high=claim.high,
        basis=claim.basis,
        confirmed=claim.doubt != "unfinished",
        sentence=claim_sentence(state),
    )


def _best(state: RunState) -> BestStatus | None:
    best = state.best
    if best is None:
        return None
    return BestStatus(
        stage=best.number,
        score=best.score,
        std_error=best.std_error,
        holdout=best.evidence.holdout,
        holdout_used=state.holdout_used,
    )


def _result(history: History, state: RunState) -> ResultStatus | None:
    # A fork has an answer but no result folder until it is resumed.
    if not (state.answer and history.folder and history.folder.result.exists()):
        return None
    members = [
        MemberStatus(
            name=member.name, stage=member.stage, evaluation_seq=member.evaluation_seq, weight=weight
        )
        for member, weight in state.answer.members
    ]
    found = holdout(state)
    return ResultStatus(
        path=str((history.folder.result / state.task.artifact).absolute()),
        members=members,
        holdout=found.score if found else None,
        std_error=found.std_error if found else None,
    )


def workers(state: RunState, folder: RunFolder | None = None) -> list[WorkerStatus]:
    """What each worker is doing. The commands' output is read from `folder`, and is empty without one."""
    return [
        WorkerStatus(
            worker=worker.name,
            phase=worker.phase,
            role=_role(state, worker) if worker.branch else None,
            branch=worker.branch or None,
            stage=worker.stage,
            retrying=worker.outage.failure.message if worker.outage else None,
            commands=_commands(state, worker, folder),
        )
        for worker in state.workers.values()
    ]


def _commands(state: RunState, worker: Worker, folder: RunFolder | None) -> list[CommandStatus]:
    return [
        CommandStatus(
            seq=command.seq,
            command=command.request.command,
            queued=command.process is None,
            seconds=(state.clock_ms - command.request.clock_ms) / 1000,
            output=folder.latest_output(worker.name, command.seq) if folder else "",
        )
        for command in state.commands_of(worker)
    ]


def _role(state: RunState, worker: Worker) -> str:
    researcher = state.researcher_at(worker)
    return worker.thread.role if researcher.converses else researcher.name


def leases(state: RunState) -> list[LeaseStatus]:
    granted = (request.lease for request in state.lease_requests.values() if request.lease)
    return [LeaseStatus(worker=one.worker, node=one.node, cpus=one.cpus, gpus=one.gpus) for one in granted]


def budgets(state: RunState) -> dict[str, BudgetStatus]:
    """What is used of each limit that is set."""
    options = state.options
    spent = state.resources
    limits = {
        "seconds": (state.clock_ms / 1000, options.time_ms / 1000 if options.time_ms else None),
        "cost": (spent.known_cost, options.max_cost),
        "calls": (spent.calls, options.max_calls),
        "tokens": (spent.tokens, options.max_total_tokens),
        "stages": (counted_stages(state), options.max_stages),
    }
    return {name: BudgetStatus(used=used, limit=limit) for name, (used, limit) in limits.items() if limit}


def networked_stages(history: History) -> set[int]:
    """The stages that may depend on the network, as a command before them could reach it."""
    return {stage for (stage,) in history.db.query("SELECT stage FROM stages WHERE network")}


def storage_by_holder(history: History, state: RunState) -> dict[str, int] | None:
    """Stored bytes by what needs them. None for a large run, as this reads all events and blobs."""
    ((blobs,),) = history.db.query("SELECT coalesce(max(rowid), 0) FROM blobs")
    if max(state.seq, blobs) <= _MAX_ROWS_TO_ITEMIZE:
        from eventflow.audit.storage import storage

        with suppress(DamageError):  # `verify` reports damage. The rest of the status still holds.
            return storage(history, state)
    return None


def detailed_status(history: History, state: RunState, now: RunCondition | None = None) -> DetailedStatus:
    summary = run_status(history, state, now)
    return DetailedStatus(
        **msgspec.structs.asdict(summary),
        workers=workers(state, RunFolder(history.path)),
        stored_bytes=history.blobs.stored_bytes(),
        storage=storage_by_holder(history, state),
        budgets=budgets(state),
        leases=leases(state),
    )


def stage_statuses(history: History, state: RunState) -> list[StageStatus]:
    online = networked_stages(history)
    return [
        StageStatus(
            stage=stage.number,
            seq=stage.seq,
            worker=stage.worker,
            branch=stage.branch,
            parent=stage.parent,
            second_parent=stage.second_parent,
            score=stage.score,
            tree=stage.tree,
            command=stage.command,
            std_error=stage.std_error,
            holdout=stage.evidence.holdout,
            summary=stage.card.summary,
            within_noise=stage.card.within_noise,
            best=stage.number == state.best_number,
            network=stage.number in online,
            withdrawn=stage.number in state.withdrawn,
        )
        for stage in state.stages
    ]
