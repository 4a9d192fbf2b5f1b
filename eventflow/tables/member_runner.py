"""Runs the members of a finished run's answer in a sandbox, on other data than they were scored on."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.interface import Sandbox
from eventflow.core.final_answer import Candidate
from eventflow.core.state import RunState
from eventflow.runtime.final_answer import run_member
from eventflow.store.history import History
from eventflow.tables.confinement import prediction_launch


class MemberRunner:
    """Runs the members of an answer on the views in `temp`."""

    def __init__(self, history: History, state: RunState, sandbox: Sandbox, temp: Path) -> None:
        self._blobs = history.blobs
        self._artifact = state.task.artifact
        self._launch = prediction_launch(state)
        self._sandbox = sandbox
        self._temp = temp

    def run(self, member: Candidate, view: str) -> tuple[Path | None, str | None]:
        """Its output, or why there is none."""
        launch = replace(
            self._launch, command=member.command or "echo No command was submitted with it; false"
        )
        sandbox = replace(self._sandbox, data=str(self._temp / view))
        work = self._temp / f"{member.name}-{view}"
        output, problem, _ = asyncio.run(
            run_member(self._blobs, member, launch, sandbox, work, self._artifact)
        )
        return output, problem
