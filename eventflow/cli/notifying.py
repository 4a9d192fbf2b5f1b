"""`--notify`: telling the user's command of each new best, and of the pause or the end.

The controller only leaves a copy of its state here. A thread makes the calls, one at a time and in order.
"""

import asyncio
import json
import pickle
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from eventflow.audit.status import detailed_status
from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.state import RunState
from eventflow.runtime.hook import Hook, recall, remember
from eventflow.runtime.runs import Notify
from eventflow.store.folder import RunFolder
from eventflow.store.history import History

CALL_S = 30.0
CATCH_UP_S = 5.0  # For all calls that are still due when the run halts.
LAST_CALL_S = 20.0
_BACKLOG = 50
_POLL_S = 0.05


class Notifier:
    """Leaving the context makes the last call. A `command` of None stands for the one that the run had."""

    def __init__(self, run: Path, command: str | None, notice: Notify) -> None:
        self._run = run
        self._command = command
        self._notice = notice
        self._begun = False
        self._thread: threading.Thread | None = None
        self._bests: deque[bytes] = deque(maxlen=_BACKLOG)
        self._halted = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._halted.set()
        if self._thread:
            with suppress(KeyboardInterrupt):  # The user need not wait, and the run's status stands.
                self._thread.join()

    def event(self, state: RunState, event: ev.Event) -> None:
        # Before the first event the run may yet be refused, or turn out to have ended already.
        if not self._begun:
            self._begun = True
            if hook := self._hook():
                self._thread = threading.Thread(target=lambda: asyncio.run(self._work(hook)), daemon=True)
                self._thread.start()
        if self._thread and state.best and state.best.seq == state.seq:
            self._bests.append(pickle.dumps(state))

    def _hook(self) -> Hook | None:
        hook = None
        try:
            if self._command is None:
                return recall(self._run)
            hook = Hook.given_here(self._command)
            remember(self._run, hook)
        except (OSError, EventflowError, msgspec.DecodeError) as error:
            self._notice(f"--notify is not kept between resumes, so give it each time: {error}")
        return hook if self._command else None

    async def _work(self, hook: Hook) -> None:
        telling = asyncio.create_task(self._tell_of_bests(hook))
        while not self._halted.is_set():
            await asyncio.sleep(_POLL_S)
        try:
            await asyncio.wait_for(telling, CATCH_UP_S)
        except TimeoutError:
            self._notice("--notify was stopped, as it was still busy with new bests when the run halted.")
        await self._tell(hook, None, LAST_CALL_S)

    async def _tell_of_bests(self, hook: Hook) -> None:
        while not self._halted.is_set() or self._bests:
            if self._bests:
                state = pickle.loads(self._bests.popleft())
                await self._published(state.seq)
                await self._tell(hook, state, CALL_S)
            else:
                await asyncio.sleep(_POLL_S)

    async def _published(self, seq: int) -> None:
        """Wait until `result/` has caught up with an event, so that the command can use it."""
        deadline = time.monotonic() + CALL_S
        folder = RunFolder(self._run)
        while folder.published_seq() < seq and not self._halted.is_set() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_S)

    async def _tell(self, hook: Hook, at_best: RunState | None, timeout_s: float) -> None:
        try:
            failure, printed = await hook.call(self._message(at_best), timeout_s)
        except Exception as error:  # Whatever goes wrong here, the next call is still made.
            failure, printed = f"was not run: {error}", ""
        if printed.strip():
            self._notice(printed.rstrip())
        if failure:
            self._notice(f"--notify {failure}. That does not affect the run.")

    def _message(self, at_best: RunState | None) -> bytes:
        """The status as it was at a new best, or else as it is now. One line of JSON."""
        with History.open(self._run) as history:
            if at_best:
                status = detailed_status(history, at_best, "running")
                event = "best"
            else:
                status = detailed_status(history, history.state())
                event = "ended" if status.state == "ended" else "paused"
        return f"{json.dumps({'event': event, **msgspec.to_builtins(status)})}\n".encode()
