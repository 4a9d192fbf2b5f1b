"""The steps to a table's final answer: blend, run the members again on all rows, and mix those outputs.

Each step that fails, or does not fit the time, leaves the answer of the step before it.
"""

from eventflow.core import events as ev
from eventflow.core.budget import BLEND_MEMBERS, overdue
from eventflow.core.state import RunState

_LEAST_RERUN_MS = 120_000
_RERUN_PATIENCE = 5  # In multiples of the run's longest command. A member's own time may be far too short,
# since its command may have found a trained model in the workspace.


def next_final_step(state: RunState) -> ev.Event | None:
    """None when the answer stands."""
    final, answer, time_ms = state.final, state.answer, state.options.time_ms
    if final.done or answer is None or not state.candidates or overdue(state):
        return None
    if not final.blended:
        return ev.BlendRequested(candidates=_blend_candidates(state))
    for member, _ in sorted(answer.members, key=lambda pair: -pair[1]):
        timeout_ms = max(state.longest_ms * _RERUN_PATIENCE, _LEAST_RERUN_MS)
        if time_ms is not None:
            timeout_ms = min(timeout_ms, time_ms - state.clock_ms)
        if member.command and member.evaluation_seq not in final.reruns and timeout_ms > member.elapsed_ms:
            pool = state.setup.pool
            return ev.RerunRequested(
                evaluation_seq=member.evaluation_seq,
                cpus=len(pool.cpus),
                gpus=len(pool.gpus),
                timeout_ms=timeout_ms,
            )
    return ev.MixRequested() if any(final.reruns.values()) else None


def _blend_candidates(state: RunState) -> tuple[int, ...]:
    """As many of the best as there is time for."""
    count = len(state.candidates)
    if state.options.time_ms is not None:
        left_ms = state.options.time_ms - state.clock_ms
        count = max(left_ms // max(state.candidates[0].scoring_ms, 1), BLEND_MEMBERS)
    return tuple(one.evaluation_seq for one in state.candidates[:count])
