"""The end of research, with its cause where that is not the stop rule itself."""

from eventflow.core import events as ev
from eventflow.core.state import RunState


def end_research(state: RunState, reason: ev.StopReason) -> ev.ResearchEnded:
    cause, detail = _cause(state, reason)
    return ev.ResearchEnded(reason=reason, cause=cause, detail=detail)


def _cause(state: RunState, reason: ev.StopReason) -> tuple[ev.Cause | None, str]:
    if reason in ("score", "stages", "stopped"):
        return None, ""
    for worker in state.workers.values():
        if worker.failure and worker.failure.kind in ("transient", "empty") and worker.failed_attempts > 1:
            return "service", worker.failure.message
    setbacks = state.setbacks
    cause = setbacks.commonest()
    if cause and (not state.stages or setbacks.are_the_rule()):
        only_the_floor = not state.options.has_model and not state.task.table
        if only_the_floor and cause != "memory":
            return "floor", setbacks.latest[cause]
        return cause, setbacks.latest[cause]
    if reason == "exhausted":
        outcomes = {trial.status for trial in state.trials}
        if "out_of_memory" in outcomes:
            return "memory", ""
        if "timed_out" in outcomes or state.short_of_time:
            return "short_of_time", ""
    return None, ""
