"""What `run` and `resume` show on stderr as they go.

The controller only leaves lines and a dashboard here. A thread does all the writing, so that a slow, stopped
or vanished terminal costs the run nothing.
"""

import asyncio
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self, TextIO

from msgspec.structs import replace

from eventflow.core import events as ev
from eventflow.core.state import RunState
from eventflow.ui.dashboard import Dashboard, dashboard_of
from eventflow.ui.escaping import printable
from eventflow.ui.event_lines import news

_FRAME_S = 0.25
_DRAIN_TIMEOUT_S = 2.0
_BACKLOG_LINES = 5_000


class Progress:
    def __init__(self, run: Path, *, plain: bool) -> None:
        self._run = run
        self._out = sys.stderr
        if sys.stderr is sys.__stderr__:
            # Python aborts at exit if a blocked thread holds the lock of sys.stderr, so this is another file.
            self._out = open(2, "w", errors="replace", closefd=False)  # noqa: SIM115
        self._live = not plain and _in_foreground(self._out)
        self._lines: deque[str] = deque(maxlen=_BACKLOG_LINES)
        self._dashboard: Dashboard | None = None
        self._refreshing = False
        self._closing = False
        self._last_event_s = 0.0
        self._last_fault = ""
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._write, name="progress", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(_DRAIN_TIMEOUT_S)

    def notice(self, text: str) -> None:
        self._lines.append(printable(text))
        if not self._live:
            self._wake.set()

    def event(self, state: RunState, event: ev.Event) -> None:
        if line := news(event):
            self.notice(line)
        if isinstance(event, ev.Evaluated) and (fault := event.evidence.fault) and fault != self._last_fault:
            self._last_fault = fault
            self.notice(fault)
        self._last_event_s = time.monotonic()
        if self._live and not self._refreshing:
            with suppress(RuntimeError):  # The first events come before there is a loop.
                asyncio.get_running_loop().call_soon(self._refresh_dashboard, state)
                self._refreshing = True

    def flush(self) -> None:
        """Wait briefly for the pending lines to be written, as stderr is about to be redirected."""
        deadline = time.monotonic() + _DRAIN_TIMEOUT_S
        while self._lines and self._thread.is_alive() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _refresh_dashboard(self, state: RunState) -> None:
        """Runs on the controller's loop, where the state is consistent. The clock runs between events too."""
        clock_ms = state.clock_ms + round((time.monotonic() - self._last_event_s) * 1000)
        self._dashboard = dashboard_of(replace(state, clock_ms=clock_ms), "running")
        asyncio.get_running_loop().call_later(_FRAME_S, self._refresh_dashboard, state)

    def _write(self) -> None:
        with suppress(OSError, ValueError):  # The terminal may have gone; the run goes on.
            if self._live:
                self._draw()
                return
            for lines in self._frames():
                if lines:
                    print(*lines, sep="\n", file=self._out, flush=True)

    def _draw(self) -> None:
        from rich.console import Console, Group
        from rich.live import Live

        from eventflow.ui.terminal import draw_dashboard, news_line

        console = Console(file=self._out)
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        ) as live:
            console.show_cursor()  # A run that is killed must not leave the cursor hidden.
            for lines in self._frames():
                if self._dashboard:
                    live.update(Group("", draw_dashboard(self._run, self._dashboard)))
                if lines:
                    console.print(Group(*map(news_line, lines)))
                else:
                    live.refresh()

    def _frames(self) -> Iterator[list[str]]:
        """The new lines of each frame. They leave the backlog only once they are written."""
        closing = False
        while not closing:
            self._wake.wait(_FRAME_S)
            self._wake.clear()
            closing = self._closing
            lines = list(self._lines.copy())
            yield lines
            for _ in lines:
                self._lines.popleft()


def _in_foreground(out: TextIO) -> bool:
    """A job in the background would draw over the shell's prompt."""
    if not out.isatty() or os.environ.get("TERM") == "dumb":
        return False
    with suppress(OSError):
        return os.tcgetpgrp(out.fileno()) == os.getpgrp()
    return True
