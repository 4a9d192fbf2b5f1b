"""A line of plain words for every type of event."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from eventflow.core import events as ev
from eventflow.core.units import (
    format_duration,
    format_error,
    format_estimate,
    format_score,
    format_size,
    headline,
)
from eventflow.store.history import History
from eventflow.tasks.package import PASS_THE_SEED
from eventflow.ui.escaping import printable
from eventflow.ui.phrases import (
    MEASURED_FOR,
    count,
    first_few,
    format_cost,
    gate_words,
    hardware,
    origin,
    why_ended,
    why_paused,
)

_RETRIED = ("transient", "empty", "usage_limit")


def _started(e: ev.RunStarted) -> str:
    researcher = e.setup.researchers[-1]
    if researcher.sets_floor and not researcher.searches:
        return f"started {e.setup.task.name}, to measure its floor"
    return f"started {e.setup.task.name} with {e.setup.options.agent or e.setup.options.model}"


def _replied(e: ev.ModelReplied) -> str:
    tokens = f"{e.spend.input_tokens:,} tokens in, {e.spend.output_tokens:,} out"
    said = e.text or first_few([call.action.tool for call in e.calls]) or "no tool call"
    return f"{e.model} replied ({tokens}, cost {format_cost(e.spend.cost)}): {said}"


def _failed(e: ev.ModelFailed) -> str:
    retry = f" Next try in {format_duration(e.wait_ms)}." if e.kind in _RETRIED else ""
    return (e.message or f"the call to {e.model} failed ({e.kind}).") + retry


def _proposed(e: ev.StepProposed) -> str:
    if e.calls:
        return f"proposed {e.idea or 'a step'}"
    return "has no idea that fits the time" if e.short_of_time else "has nothing more to try"


def _finished(e: ev.CommandFinished) -> str:
    how = f"exited with {e.exit_code}" if e.outcome == "exited" else f"ended, {e.outcome.replace('_', ' ')},"
    last = e.detail or e.output.rstrip().rpartition("\n")[2]
    line = f"command {e.command_seq} {how} after {format_duration(e.usage.elapsed_ms)}"
    return f"{line}: {last}" if last else line


def _answered(e: ev.ToolAnswered) -> str:
    if e.refusal:
        return f"{e.tool} refused ({e.refusal}) {e.detail}"
    return f"{e.tool} answered"


def _snapshot_taken(e: ev.SnapshotTaken) -> str:
    changes = [f"{change.change} {change.path}" for change in e.changes]
    return f"stored: {first_few(changes) or 'no change'}"


def _decided(e: ev.GateDecided) -> str:
    reason = gate_words(e.reason)
    return f"stage {e.stage}: {reason}" if e.accepted else f"rejected: {reason}"


def _evaluated(e: ev.Evaluated) -> str:
    if e.evidence.score is not None:
        return f"scored {format_estimate(e.evidence.score, e.evidence.std_error)}: {e.summary}"
    return f"not scored: {e.evidence.message or e.summary}"


def _measured(e: ev.Measured) -> str:
    what = f"stage {e.stage}" if e.stage else "the result"
    why = MEASURED_FOR[e.purpose]
    found = e.problem if e.score is None else format_score(e.score)
    return f"measured {what} on seed {e.seed}, {why}: {found}"


def _noise_learned(e: ev.NoiseLearned) -> str:
    if e.std_dev:
        return f"the noise of one measurement is {format_error(e.std_dev)}, from {e.measurements} seeds"
    return f"the score is the same on {e.measurements} seeds, so results are measured once. {PASS_THE_SEED}"


def _blended(e: ev.Blended) -> str:
    if e.score is None:
        return f"no blend: {e.problem}"
    return f"blended {count(len(e.members), 'result')}, scoring {format_score(e.score)} (optimistic)"


_LINES: dict[type[ev.Event], Callable[[Any], str]] = {
    ev.RunStarted: _started,
    ev.RunResumed: lambda e: f"resumed with {first_few(e.changed) or 'the same options'}",
    ev.RunForked: lambda e: f"forked from {e.parent}",
    ev.Heartbeat: lambda e: "time passed",
    ev.CrashNoticed: lambda e: "the controller had died",
    ev.Steered: lambda e: f"guidance: {e.text}",
    ev.RewindRequested: lambda e: f"asked to rewind to {e.ref}",
    ev.StopRequested: lambda e: "asked to stop",
    ev.PauseRequested: lambda e: f"pausing, as {why_paused(e)}",
    ev.RunPaused: lambda e: "paused",
    ev.ResearchEnded: lambda e: f"research ended, as {why_ended(e)}",
    ev.RunEnded: lambda e: "ended",
    ev.SlotReserved: lambda e: f"placed on {e.slot.node}",
    ev.WorkerLost: lambda e: f"lost its node. {e.detail}",
    ev.WorkInterrupted: lambda e: "work interrupted",
    ev.WorkerStopped: lambda e: "stopped",
    ev.BranchEnded: lambda e: f"branch {e.branch} ended ({e.trigger}). {e.lesson}",
    ev.FindingNoted: lambda e: f"{e.topic}: {e.text or 'removed'}",
    ev.BranchOpened: lambda e: f"branch {e.branch}: {origin(e)}. {e.plan}",
    ev.WorkspaceRestored: lambda e: f"workspace rebuilt as tree {e.tree[:12]}",
    ev.TurnRequested: lambda e: f"{e.role} is asked to {e.purpose}",
    ev.PromptSent: lambda e: f"sent {count(e.kept + len(e.messages), 'message')}, {e.chars:,} characters",
    ev.ModelReplied: _replied,
    ev.ModelFailed: _failed,
    ev.StepProposed: _proposed,
    ev.PromptCompacted: lambda e: f"prompt compacted by {e.by}: {e.text}",
    ev.RoleDelegated: lambda e: f"delegated to {e.role}: {e.assignment}",
    ev.RoleReturned: lambda e: f"{e.role} reported: {e.report or 'nothing, as it was cut short'}",
    ev.ToolCalled: lambda e: f"called {e.tool}: {e.subject}" if e.subject else f"called {e.tool}",
    ev.ToolStarted: lambda e: "tool started",
    ev.ToolFinished: lambda e: f"tool {'finished' if e.ok else 'failed'}: {e.output}",
    ev.ToolAnswered: _answered,
    ev.CommandRequested: lambda e: f"$ {e.command} (in the background)" if e.background else f"$ {e.command}",
    ev.CommandAwaited: lambda e: f"waits for command {e.command_seq}",
    ev.CommandStopRequested: lambda e: f"stopping command {e.command_seq}",
    ev.CommandStarted: lambda e: f"command {e.command_seq} started on {e.process.host}",
    ev.CommandFinished: _finished,
    ev.LeaseGranted: lambda e: f"leased {hardware(e.cpus, e.gpus)} to request {e.holder_seq}",
    ev.LeaseReleased: lambda e: f"lease of request {e.holder_seq} released",
    ev.SnapshotRequested: lambda e: "storing the workspace",
    ev.SnapshotTaken: _snapshot_taken,
    ev.WritesRefused: lambda e: f"undoing what the {e.role} may not write: {first_few(e.paths)}",
    ev.CodeReverted: lambda e: f"taking back the attempt's changes to {first_few(e.paths)}",
    ev.GcRequested: lambda e: "over the disk limit, so running gc",
    ev.BlobsDropped: lambda e: f"dropped {count(len(e.blobs), 'blob')}, {format_size(e.size_bytes)}",
    ev.GcFinished: lambda e: f"gc finished; {format_size(e.stored_bytes)} is stored",
    ev.EvaluationRequested: lambda e: f"submitted: {e.summary}",
    ev.Evaluated: _evaluated,
    ev.GateDecided: _decided,
    ev.MeasurementRequested: lambda e: (
        f"measuring {f'stage {e.stage}' if e.stage else 'again'} on seed {e.seed}"
    ),
    ev.Measured: _measured,
    ev.NoiseLearned: _noise_learned,
    ev.CautionRaised: lambda e: f"caution: {e.message}",
    ev.ClaimMade: lambda e: f"the claim for stage {e.claim.stage} against the floor: {e.claim.verdict}",
    ev.WithdrawalRequested: lambda e: f"asked to withdraw stage {e.stage}: {e.reason}",
    ev.StagesWithdrawn: lambda e: f"withdrawn: {first_few([f'stage {number}' for number in e.stages])}",
    ev.BlendRequested: lambda e: f"blending {count(len(e.candidates), 'candidate')}",
    ev.Blended: _blended,
    ev.RerunRequested: lambda e: f"training the result of event {e.evaluation_seq} again on all rows",
    ev.RerunFinished: lambda e: f"the rerun of event {e.evaluation_seq}: {e.problem or 'done'}",
    ev.MixRequested: lambda e: "mixing the reruns",
    ev.Mixed: lambda e: f"keeping the blend: {e.problem}" if e.problem else "final predictions made",
    ev.SaveRequested: lambda e: "saving the model",
    ev.Saved: lambda e: (
        "model saved and checked" if e.tree else f"no model is saved, as {e.problem or 'the time ran out'}"
    ),
}
# The events that are shown as progress.
NEWS = (
    ev.RunStarted,
    ev.RunResumed,
    ev.CrashNoticed,
    ev.Steered,
    ev.RewindRequested,
    ev.PauseRequested,
    ev.ResearchEnded,
    ev.SlotReserved,
    ev.WorkerLost,
    ev.BranchOpened,
    ev.ModelFailed,
    ev.RoleDelegated,
    ev.WritesRefused,
    ev.CommandRequested,
    ev.Evaluated,
    ev.GateDecided,
    ev.Measured,
    ev.NoiseLearned,
    ev.CautionRaised,
    ev.StagesWithdrawn,
    ev.Blended,
    ev.RerunRequested,
    ev.Mixed,
    ev.Saved,
)


def whole_line(event: ev.Event) -> str:
    return _LINES[type(event)](event) if type(event) in _LINES else event.type


def describe(event: ev.Event) -> str:
    words = whole_line(event)
    return printable(headline(words, 400 if isinstance(event, ev.ModelFailed | ev.CautionRaised) else 200))


def stamped(event: ev.Event) -> str:
    return f"{format_duration(event.clock_ms):>7}  {printable(event.worker or ''):3} {describe(event)}"


def news(event: ev.Event) -> str | None:
    """The line of progress for an event, if it gets one."""
    if isinstance(event, ev.ModelReplied):
        return event.notice
    failed = isinstance(event, ev.CommandFinished) and event.exit_code != 0
    return stamped(event) if failed or isinstance(event, NEWS) else None


def log_lines(history: History, after: int, upto: int, *, as_json: bool) -> Iterator[str]:
    """The lines of `eventflow log`. The JSON is the row of the events table, with its payload decoded."""
    for row, event in zip(history.log.rows(after, upto), history.events(after, upto), strict=False):
        if as_json:
            yield json.dumps(row._asdict() | {"payload": json.loads(row.payload)})
        elif not isinstance(event, ev.Heartbeat):
            yield f"{row.seq:>6} {stamped(event)}"
            if isinstance(event, ev.Evaluated) and event.evidence.fault:
                yield event.evidence.fault
