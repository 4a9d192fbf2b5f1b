"""The one record of findings and dead ends that all branches and workers share. No rewind touches it.

It holds one finding for each topic, so a later one replaces a stale one. A branch's lesson is the finding
on the topic `branch N`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from eventflow.core import events as ev
from eventflow.core.actions import Note
from eventflow.core.conversation import add_result, note, open_call
from eventflow.core.units import headline
from eventflow.core.values import Value

if TYPE_CHECKING:
    from eventflow.core.state import RunState, Worker

MAX_TOPICS = 60  # Lessons are not counted.
_TOPIC_CHARS = 60
_FINDING_CHARS = 600


class Finding(Value, frozen=True, kw_only=True):
    topic: str
    text: str
    branch: int | None = None  # None if it comes from an earlier run.
    stage: int | None = None  # The stage that the workspace descended from.


def lesson_topic(branch: int) -> str:
    return f"branch {branch}"


def lesson_of(state: RunState, branch: int) -> str:
    """As it stands now, after any correction."""
    finding = state.findings.get(lesson_topic(branch))
    return finding.text if finding else ""


def noted(state: RunState) -> list[Finding]:
    """The findings that are no branch's lesson, oldest first."""
    lessons = {lesson_topic(branch.opened.branch) for branch in state.branches}
    return [finding for topic, finding in state.findings.items() if topic not in lessons]


def take_note(state: RunState, worker: Worker, action: Note) -> ev.FindingNoted | None:
    """None if the record has no room for another topic."""
    topic = headline(action.topic, _TOPIC_CHARS).lower() or "general"
    text = headline(action.finding, _FINDING_CHARS)
    if text and topic not in state.findings and len(noted(state)) >= MAX_TOPICS:
        return None
    return ev.FindingNoted(
        worker=worker.name, topic=topic, text=text, branch=worker.branch, stage=worker.stage
    )


def record(state: RunState, finding: Finding) -> None:
    state.findings.pop(finding.topic, None)
    if finding.text:
        state.findings[finding.topic] = finding


def on_finding_noted(state: RunState, event: ev.FindingNoted) -> None:
    author = state.worker_of(event)
    record(state, Finding(topic=event.topic, text=event.text, branch=event.branch, stage=event.stage))
    open_call(author).started = True
    add_result(state, author)
    for worker in state.workers.values():
        # A conversation whose first prompt is still to be made will find it in the briefing.
        if worker is not author and worker.threads and worker.thread.fixed_chars:
            note(state, worker, len(event.text))
