"""The controller: the one writer of a log. It records inputs, takes decisions and runs their effects."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.budget import next_deadline_ms
from eventflow.core.decide import decide
from eventflow.core.effects import Effect, effects
from eventflow.core.evolve import evolve
from eventflow.core.state import RunState
from eventflow.runtime.requests import take_requests
from eventflow.store.database import DiskFullError
from eventflow.store.history import History

Listener = Callable[[RunState, ev.Event], None]
Perform = Callable[[Effect], Coroutine[Any, Any, None]]

_POLL_S = 0.1
_CANCEL_S = 1.0
_CACHE_EVERY = 2_000


class Controller:
    """Everything runs on one asyncio loop, and `record` never awaits, so no one sees a half-made state."""

    def __init__(self, history: History, state: RunState, listener: Listener | None = None) -> None:
        assert history.folder is not None
        self.history = history
        self.folder = history.folder
        self.state = state
        self._listener = listener
        self._origin_s = time.monotonic() - state.clock_ms / 1000
        self._perform: Perform | None = None
        self._running: dict[Effect, asyncio.Task[None]] = {}
        self._cancelled: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        self._error: BaseException | None = None
        self._background: list[asyncio.Task[None]] = []
        self.on_reserve_spent: Callable[[DiskFullError], None] = lambda _: None
        history.blobs.on_disk_full = self._spend_reserve

    def now_ms(self) -> int:
        """Running time, which stands still while the run is halted."""
        if self.state.halted:
            self._origin_s = time.monotonic() - self.state.clock_ms / 1000
        return max(round((time.monotonic() - self._origin_s) * 1000), self.state.clock_ms)

    def record(self, event: ev.Event) -> None:
        """Log an input and every decision that follows from it, and then act on them."""
        self._follow(replace(event, clock_ms=max(event.clock_ms, self.now_ms())))

    def pause(self, reason: ev.PauseReason, detail: str = "") -> None:
        if self.state.status in ("researching", "closing"):
            self.record(ev.PauseRequested(reason=reason, detail=detail))

    def settle(self) -> None:
        """Take the decisions that are due with no new input."""
        self._follow(decide(self.state))

    def _follow(self, event: ev.Event | None) -> None:
        while event:
            event = self._commit(event)
        if self._perform:
            self._reconcile(self._perform)
        if self.state.halted:
            self._wake.set()

    def run_in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Start work that no event asks for. It is cancelled when `run` ends."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._check)
        self._background.append(task)

    async def run(self, perform: Perform) -> None:
        """Until the run has halted. Nothing that it started is left when this returns or raises."""
        self._perform = perform
        try:
            self.settle()
            while self._error is None and (self._running or not self.state.halted):
                self._wake.clear()
                wait_s = (next_deadline_ms(self.state) - self.now_ms()) / 1000
                timer = asyncio.get_running_loop().call_later(min(wait_s, _POLL_S), self._wake.set)
                await self._wake.wait()
                timer.cancel()
                self._take_inputs()
            if self._error:
                raise self._error
        finally:
            self._perform = None
            for task in (*self._running.values(), *self._background):
                task.cancel()
            if leftovers := {*self._running.values(), *self._background, *self._cancelled}:
                await asyncio.wait(leftovers, timeout=_CANCEL_S)
        self.history.save_state(self.state)

    def _take_inputs(self) -> None:
        if self._error:
            return
        for request in take_requests(self.folder):
            if isinstance(request, ev.PauseRequested):
                self.pause(request.reason, request.detail)
            else:
                self.record(request)
        if not self.state.halted and self.now_ms() >= next_deadline_ms(self.state):
            self.record(ev.Heartbeat())

    def _commit(self, event: ev.Event) -> ev.Event | None:
        """Log one event, and return the decision that follows it.

        Each event is a commit of its own. The last of a chain syncs them all, before any effect starts.
        """
        if self._error:
            raise self._error
        try:
            following = decide(evolve(self.state, event))
            try:
                self.history.append(event, sync=following is None)
            except DiskFullError as error:
                self._spend_reserve(error)
                self.history.append(event)
        except BaseException as error:
            self._fail(error)  # The state may be ahead of the log, so nothing more can be appended.
            raise
        if self.state.seq % _CACHE_EVERY == 0:
            self.history.save_state(self.state)
        if self._listener:
            self._listener(self.state, event)
        return following

    def _spend_reserve(self, error: DiskFullError) -> None:
        self.folder.release_reserve()
        self.on_reserve_spent(error)

    def _reconcile(self, perform: Perform) -> None:
        """Start the effects that the state asks for, and cancel those that it no longer does."""
        wanted = effects(self.state)
        for effect in self._running.keys() - wanted:
            task = self._running.pop(effect)
            # The current task has just recorded its result, and is left to clear up.
            if task is not asyncio.current_task():
                task.cancel()
            self._cancelled.add(task)
            task.add_done_callback(self._cancelled.discard)
        for effect in wanted:
            if effect not in self._running:
                self._running[effect] = asyncio.create_task(perform(effect))
                self._running[effect].add_done_callback(self._check)

    def _check(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._wake.set()
