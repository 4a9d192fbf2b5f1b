"""Bringing back an attempt that was rejected and taken out of the workspace."""

from eventflow.compute.interface import ToolError, Workspace
from eventflow.core import events as ev
from eventflow.core.actions import Reapply
from eventflow.core.state import RunState, Worker
from eventflow.store.blobs import MissingBlobError
from eventflow.store.history import History

_LATEST_REVERT = """
    SELECT max(seq) FROM events
    WHERE type = 'code_reverted' AND iif(?1 IS NULL, worker = ?2, payload ->> '$.evaluation_seq' = ?1)
"""


async def reapply(
    history: History, state: RunState, worker: Worker, workspace: Workspace, action: Reapply
) -> str:
    ((seq,),) = history.db.query(_LATEST_REVERT, (action.attempt, worker.name))
    if seq is None:
        raise ToolError("There is no such rejected attempt. Give the number that its rejection named.")
    revert = history.event(seq)
    assert isinstance(revert, ev.CodeReverted)
    attempt = history.event(revert.evaluation_seq)
    assert isinstance(attempt, ev.Evaluated)
    if revert.stage in state.withdrawn:
        raise ToolError(f"That attempt was built on stage {revert.stage}, which the user has withdrawn.")
    try:
        await workspace.restore(attempt.tree, revert.paths)
    except MissingBlobError:
        raise ToolError("The files of that attempt were dropped, to save disk space.") from None
    answer = f"These files are again as in attempt {revert.evaluation_seq}: {', '.join(revert.paths[:20])}."
    if revert.stage != worker.stage:
        answer += " It was built on another stage, so they may lack changes that this one has."
    return answer
