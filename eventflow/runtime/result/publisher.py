"""Keeping `result/` up to date beside a live run."""

import asyncio
import threading
from contextlib import suppress
from typing import NamedTuple

from eventflow.compute.threads import in_thread
from eventflow.core.budget import OVERTIME_MS
from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Answer
from eventflow.core.values import Claim
from eventflow.runtime.controller import Controller
from eventflow.runtime.result.folder import ResultFolder
from eventflow.runtime.result.summary import summarize
from eventflow.runtime.setup import RunContext
from eventflow.runtime.space import Space

_POLL_S = 0.05


class _Version(NamedTuple):
    """All that `result/` and its summary depend on."""

    answer: Answer | None
    claim: Claim | None
    cautions: int
    withdrawals: int


class Publisher:
    def __init__(self, controller: Controller, context: RunContext, space: Space) -> None:
        self._controller = controller
        self._state = controller.state
        self._space = space
        self._result = ResultFolder(controller.history, context.task, context.kind)
        self._published: _Version | None = None
        self._halted = threading.Event()
        self._out_of_time = threading.Event()
        self._first_seq = controller.state.seq

    def finish(self) -> None:
        """The run has halted, so `run` returns once the last answer is in place."""
        self._halted.set()
        time_ms = self._state.options.time_ms
        # Resuming a run that has ended writes its result in full, however long that takes.
        if time_ms is not None and self._state.seq > self._first_seq:
            left_ms = max(time_ms - self._state.clock_ms, 0) + OVERTIME_MS
            asyncio.get_running_loop().call_later(left_ms / 1000, self._out_of_time.set)

    async def run(self) -> None:
        while True:
            last_round = self._halted.is_set()
            if self._version() != self._published:
                try:
                    await self._space.with_room(self._publish, lambda: True)
                except EventflowError as error:
                    if last_round and self._state.status != "paused":
                        raise
                    self._space.pause_for(error)
                    while not self._halted.is_set():
                        await asyncio.sleep(_POLL_S)
            elif not last_round:
                await asyncio.sleep(_POLL_S)
            if last_round:
                return

    def _version(self) -> _Version:
        state = self._state
        return _Version(state.answer, state.claim, len(state.cautions), len(state.withdrawals))

    async def _publish(self) -> None:
        async with self._space.using_store():
            version = self._version()
            answer = version.answer
            if answer is None:
                await in_thread(self._result.withdraw)
                self._published = version
                return
            summary = summarize(self._state)
            seq = self._state.seq
            with_code = await in_thread(self._result.prepare, answer, self._out_of_time)
            if self._halted.is_set() and self._state.answer is not answer:
                return  # The last round builds on what has been prepared.
            await in_thread(self._result.publish, answer, summary, with_code)
            self._published = version
            self._controller.folder.note_published(seq)
            if not (self._halted.is_set() or self._space.is_low()):
                # The spare only saves time. If it cannot be written, the next answer's error says why.
                with suppress(EventflowError):
                    await in_thread(self._result.prepare_spare, answer, self._halted)
