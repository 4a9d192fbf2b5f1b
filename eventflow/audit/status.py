"""Finding a run, and saying where it stands."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from eventflow.core.budget import counted_stages
from eventflow.core.errors import DamageError, EventflowError
from eventflow.core.state import RunState, Worker
from eventflow.store.folder import RunFolder
from eventflow.store.history import History

RunCondition = Literal["running", "paused", "crashed", "ended"]


def find_run(given: Path | None, *, to_change: bool = False) -> Path:
    """The run that was named, or else the newest under ./runs. To change one, a live run goes first."""
    if given is not None:
        return given
    found = [path.parent for path in Path("runs").glob("*/events.db")]
    if not found:
        raise EventflowError("There is no run under ./runs. Name one, or start one: eventflow run concrete")
    live = sorted(path for path in found if RunFolder(path).holder()) if to_change else []
    if len(live) > 1:
        raise EventflowError(f"Several runs are live, so name the one to change: {', '.join(map(str, live))}")
    return live[0] if live else max(found, key=lambda path: (_last_started(path), path))


def _last_started(path: Path) -> str:
    """When it was started, resumed or forked. A file's time would also count a `gc` or a copy."""
    sql = "SELECT max(ts) FROM events WHERE seq IN (SELECT seq FROM run_info)"
    with suppress(EventflowError), History.open(path) as history:
        return str(history.db.query(sql)[0][0])
    return ""


def condition(history: History, state: RunState) -> RunCondition:
    """The log cannot know that its writer has died; the lock does. Brings `state` up to date."""
    live = history.folder is not None and history.folder.holder() is not None
    history.catch_up(state)
    if state.halted or history.folder is None:  # An export stands still, even if its run went on.
        return "ended" if state.status == "ended" else "paused"
    return "running" if live else "crashed"


def stop_reason(state: RunState) -> str | None:
    why = state.pause if state.status == "paused" else state.ending if state.status == "ended" else None
    return why.reason if why else None


def exit_code(state: RunState) -> int:
    if state.status == "ended":
        return 0 if state.stages else 1
    reason = state.pause.reason if state.pause else None
    return 130 if reason == "interrupt" else 2 if reason in ("refused", "task_changed") else 3


def status(history: History, state: RunState) -> dict[str, Any]:
    """What `--json` prints for `run`, `resume` and `status`."""
    now, best, floor, answer = condition(history, state), state.best, state.floor, state.answer
    result = None
    if answer and history.folder and history.folder.result.exists():  # A fork has none until it is resumed.
        members = [
            {
                "name": one.name,
                "stage": one.stage,
                "evaluation_seq": one.evaluation_seq,
                "weight": weight,
            }
            for one, weight in answer.members
        ]
        result = {"path": str((history.folder.result / state.task.artifact).absolute()), "members": members}
    return {
        "run": str(history.path.absolute()),
        "task": state.task.name,
        "state": now,
        "stop_reason": stop_reason(state),
        "events": state.seq,
        "seconds": state.clock_ms / 1000,
        "metric": state.task.metric,
        "direction": state.task.direction,
        "calls": state.resources.calls,
        "tokens": state.resources.tokens,
        "cost": state.resources.cost,
        "stages": len(state.stages),
        "baseline": floor.score if floor else None,
        "best": best
        and {
            "stage": best.number,
            "score": best.score,
            "std_error": best.evidence.std_error,
            "holdout": best.evidence.holdout,
            "holdout_used": state.holdout_used,
        },
        "result": result,
    }


def workers(state: RunState) -> list[dict[str, Any]]:
    """What each worker is doing. A command's `output` is added by `detailed`."""
    return [
        {
            "worker": worker.name,
            "phase": worker.phase,
            "role": _role(state, worker) if worker.branch else None,
            "branch": worker.branch or None,
            "stage": worker.stage,
            "retrying": worker.outage.failure.message if worker.outage else None,
            "commands": [
                {
                    "seq": command.seq,
                    "command": command.request.command,
                    "queued": command.process is None,
                    "seconds": (state.clock_ms - command.request.clock_ms) / 1000,
                }
                for command in state.commands_of(worker)
            ],
        }
        for worker in state.workers.values()
    ]


def _role(state: RunState, worker: Worker) -> str:
    researcher = state.researcher_at(worker)
    return worker.thread.role if researcher.converses else researcher.name


def leases(state: RunState) -> list[dict[str, Any]]:
    granted = (claim.lease for claim in state.lease_requests.values() if claim.lease)
    return [{"worker": one.worker, "node": one.node, "cpus": one.cpus, "gpus": one.gpus} for one in granted]


def budgets(state: RunState) -> dict[str, dict[str, float]]:
    """What is used of each limit that is set."""
    options, spent = state.options, state.resources
    limits = {
        "seconds": (state.clock_ms / 1000, options.time_ms and options.time_ms / 1000),
        "cost": (spent.known_cost, options.max_cost),
        "calls": (spent.calls, options.max_calls),
        "tokens": (spent.tokens, options.max_total_tokens),
        "stages": (counted_stages(state), options.max_stages),
    }
    return {name: {"used": used, "limit": limit} for name, (used, limit) in limits.items() if limit}


def networked(history: History) -> set[int]:
    """The stages that may depend on the network, as a command before them could reach it."""
    return {stage for (stage,) in history.db.query("SELECT stage FROM stages WHERE network")}


def stored_for(history: History, state: RunState) -> dict[str, int] | None:
    """Bytes by who needs them. That takes a pass over all events and blobs, so a large run gets None."""
    ((blobs,),) = history.db.query("SELECT coalesce(max(rowid), 0) FROM blobs")
    if max(state.seq, blobs) <= 10_000:
        from eventflow.audit.storage import storage

        with suppress(DamageError):  # Naming damage is for `verify`; the rest of the status still holds.
            return storage(history, state)
    return None


def detailed(history: History, state: RunState) -> dict[str, Any]:
    """What `status --json` prints."""
    summary, at_work = status(history, state), workers(state)
    for worker in at_work:
        for command in worker["commands"]:
            command["output"] = RunFolder(history.path).latest_output(worker["worker"], command["seq"])
    summary |= {"stored_bytes": history.blobs.stored_bytes(), "storage": stored_for(history, state)}
    return summary | {"budgets": budgets(state), "workers": at_work, "leases": leases(state)}


def stage_records(history: History, state: RunState) -> list[dict[str, Any]]:
    """What `stages --json` prints."""
    online = networked(history)
    return [
        {"stage": stage.number}
        | {
            name: getattr(stage, name)
            for name in ("seq", "worker", "branch", "parent", "score", "tree", "command")
        }
        | {"std_error": stage.evidence.std_error, "holdout": stage.evidence.holdout}
        | {"summary": stage.card.summary, "within_noise": stage.card.within_noise}
        | {"best": stage.number == state.best_number, "network": stage.number in online}
        for stage in state.stages
    ]
