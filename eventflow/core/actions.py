"""The tool calls that a researcher can make. Each docstring is what a model reads about the tool."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]
Move = Literal["continue", "redirect", "combine", "stop"]


class Tool(msgspec.Struct, frozen=True, kw_only=True, tag_field="tool"):
    @property
    def tool(self) -> str:
        return str(self.__struct_config__.tag)


class Bash(Tool, frozen=True, kw_only=True, tag="bash"):
    """Run a command in a fresh shell in the workspace. timeout is in seconds. cpus and gpus default to
    your share, and it waits until they are free; with 0 it waits for none. With background, it becomes a
    job and you carry on. Beside your own job, a command gets no GPU unless it is a job too. Output over
    12,000 characters loses its middle."""

    command: str
    timeout: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    cpus: Count | None = None
    gpus: Count | None = None
    background: bool = False


class Job(Tool, frozen=True, kw_only=True, tag="job"):
    """Wait for a background job (waiting costs no calls), see its latest output, or stop it."""

    id: Count
    action: Literal["wait", "tail", "stop"]


class ReadFile(Tool, frozen=True, kw_only=True, tag="read_file"):
    """Read a text file. offset is the first line, from 1; limit is a number of lines."""

    path: str
    offset: Count | None = None
    limit: Count | None = None


class WriteFile(Tool, frozen=True, kw_only=True, tag="write_file"):
    """Create or replace a file."""

    path: str
    content: str


class EditFile(Tool, frozen=True, kw_only=True, tag="edit_file"):
    """Replace the one occurrence of old with new."""

    path: str
    old: str
    new: str


class Submit(Tool, frozen=True, kw_only=True, tag="submit"):
    """Have the workspace's result scored. summary says what you changed and why, in 200 characters.
    Unless the task runs its own, command makes the artifact again from any data/; it is not run now."""

    summary: str
    command: str | None = None


class Recall(Tool, frozen=True, kw_only=True, tag="recall"):
    """Search the run's whole history by keywords, summarized steps and other branches included."""

    query: str


class Borrow(Tool, frozen=True, kw_only=True, tag="borrow"):
    """Copy a file or folder from any stage into the workspace, replacing what is there."""

    stage: Count
    path: str
    to: str


class Reapply(Tool, frozen=True, kw_only=True, tag="reapply"):
    """Bring back the files of a rejected attempt, to fix or extend it. attempt is the number that its
    rejection gave; by default, your latest."""

    attempt: Count | None = None


class Note(Tool, frozen=True, kw_only=True, tag="note"):
    """Record a finding or dead end for all branches, in 600 characters. It replaces the one on the same
    topic, which is a few words; an empty finding removes it."""

    topic: str
    finding: str


class Finish(Tool, frozen=True, kw_only=True, tag="finish"):
    """End this branch. reason is what it tried and showed, in 400 characters; leave out what is
    untried. Give action, anchor and plan to open the next at once, or else a further call asks for them."""

    reason: str
    action: Move | None = None
    anchor: str | None = None
    plan: str | None = None
    combine_with: int | str | None = None


class ChooseAnchor(Tool, frozen=True, kw_only=True, tag="choose_anchor"):
    """Choose where research goes on. anchor is current, start, best, stage:N or event:N."""

    anchor: str
    action: Move
    bottleneck: str
    plan: str
    combine_with: int | str | None = None


class Delegate(Tool, frozen=True, kw_only=True, tag="delegate"):
    """Hand an assignment to a specialist, who knows only the task and the workspace, and get a report."""

    role: str
    assignment: str


class Report(Tool, frozen=True, kw_only=True, tag="report"):
    """Hand your assignment back with a few lines. Details belong in the notebook."""

    summary: str


class Invalid(Tool, frozen=True, kw_only=True, tag="invalid"):
    """A call that could not be understood. It is answered with its problem."""

    name: str
    problem: str


Action = (
    Bash | Job | ReadFile | WriteFile | EditFile | Submit | Recall | Borrow | Finish | ChooseAnchor | Delegate
    | Report | Reapply | Note | Invalid
)  # fmt: skip


class ToolCall(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    action: Action
