"""One running agent, which holds one conversation."""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from eventflow.agents.failures import UnfitError
from eventflow.agents.interface import Account, AgentReply, Brief, Dialogue
from eventflow.agents.mcp import McpServer
from eventflow.agents.program import Program, home_in
from eventflow.compute.cleanup import temporary_folder
from eventflow.compute.output import Output
from eventflow.compute.processes import Supervised
from eventflow.core.units import headline
from eventflow.models.values import Failure, Json


class Session:
    """It starts at once, with `opening` as the first message. `ended` is done when nothing of it is left."""

    def __init__(
        self,
        program: Program,
        account: Account,
        brief: Brief,
        opening: str,
        files: dict[str, str] | None = None,
    ) -> None:
        """`files` are put into its working folder, which is otherwise empty."""
        self._program = program
        self._files = files or {}
        self._outcomes: asyncio.Queue[AgentReply | Failure | Exception] = asyncio.Queue()
        self._stderr = Output()
        self._process = Supervised(_JsonLines(self._hear), self._stderr)
        self._dialogue: Dialogue | None = None
        self._awaited = False
        self.server = McpServer(brief.tools, program.agent.call_id_key)
        self.ended = asyncio.create_task(self._run(account, brief, opening))

    @property
    def spent(self) -> bool:
        """Whether it has stopped, and all that it said has been read."""
        return (self.ended.done() or self._process.stopped_as is not None) and self._outcomes.empty()

    def say(self, text: str) -> None:
        assert self._dialogue is not None
        self._dialogue.say(text)

    def answer(self, answers: dict[str, str]) -> None:
        """Give the results of the latest reply's calls, by their ids."""
        assert self._dialogue is not None
        for call_id, text in answers.items():
            self.server.answer(call_id, text)
        self._dialogue.allow_next_call()

    async def next_outcome(self, timeout_s: float) -> AgentReply | Failure:
        """Raises UnfitError if the agent's tools are not exactly ours."""
        self._awaited = True
        try:
            outcome = await asyncio.wait_for(self._outcomes.get(), timeout_s)
        except TimeoutError:
            message = f"{self._program.agent.title} gave no reply within {timeout_s:g} s."
            return Failure(kind="transient", message=message, answered=True)
        finally:
            self._awaited = False
        if isinstance(outcome, Exception):
            raise outcome
        if self.server.got_call_without_id:
            raise self._unreadable("a tool call with no id")
        return outcome

    def stop(self) -> None:
        self._process.stop()

    async def _run(self, account: Account, brief: Brief, opening: str) -> None:
        agent = self._program.agent
        try:
            with temporary_folder(self._program.scratch) as folder, ExitStack() as stack:
                stack.callback(self.server.close)
                shim = await self.server.listen(folder)
                stdin = await _open_pipe(folder / "stdin", stack)
                invocation = agent.invocation(brief, account, home_in(folder), shim)
                job = self._program.job(
                    folder, invocation, with_login=account.stored, stdin=str(folder / "stdin")
                )
                for name, text in self._files.items():
                    Path(job["cwd"], name).write_text(text, encoding="utf-8")
                self._dialogue = agent.dialogue(
                    brief, lambda line: stdin.write(f"{json.dumps(line)}\n".encode())
                )
                self._dialogue.say(opening)
                _, exit_code, _ = await self._process.run(job, lambda _: None)
        except Exception as error:
            self._outcomes.put_nowait(error)
            return
        if self._awaited:
            self._outcomes.put_nowait(self._exited(exit_code))

    def _exited(self, exit_code: int | None) -> Failure:
        message = f"{self._program.agent.title} stopped before it replied"
        if exit_code is not None:
            message += f", with exit code {exit_code}"
        if last_words := self._stderr.text().strip()[-400:]:
            message += f": {headline(last_words, 400).rstrip('.')}"
        return Failure(kind="transient", message=f"{message}.")

    def _hear(self, event: Json) -> None:
        if self._dialogue is None or self._process.stopped_as:
            return
        try:
            outcomes = self._dialogue.hear(event)
        except (UnfitError, LookupError, TypeError, AttributeError) as error:
            self._outcomes.put_nowait(
                error if isinstance(error, UnfitError) else self._unreadable(repr(error))
            )
            self.stop()
            return
        for outcome in outcomes:
            # An agent that answers a malformed call by itself may go on unasked, but not for long.
            if not self._outcomes.empty():
                self.stop()
            self._outcomes.put_nowait(outcome)

    def _unreadable(self, what: str) -> UnfitError:
        agent = self._program.agent
        return UnfitError(
            f"eventflow cannot read what this version of {agent.title} sends ({what}). "
            f"Upgrade eventflow, or use the version that is known to work: {agent.known_install}"
        )


async def _open_pipe(path: Path, stack: ExitStack) -> asyncio.WriteTransport:
    """The writing end of a new named pipe. A reader is kept open, as the agent has yet to open its own."""
    os.mkfifo(path, 0o600)
    stack.callback(os.close, os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    pipe = open(path, "wb", buffering=0)  # noqa: SIM115
    transport, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, pipe)
    stack.callback(transport.abort)
    return transport


class _JsonLines(Output):
    """Hands on each line that is a JSON object."""

    def __init__(self, hear: Callable[[Json], None]) -> None:
        super().__init__()
        self._hear = hear
        self._partial = b""

    def add(self, chunk: bytes) -> None:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        for line in lines:
            event = None
            with suppress(ValueError):
                event = json.loads(line)
            if isinstance(event, dict):
                self._hear(event)
