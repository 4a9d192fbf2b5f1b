"""SIGTERM and SIGHUP end a command as Ctrl-C does: its temporary folders and processes go first."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_CLEAN_UP_S = 5


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """The process still dies of the signal, so that a shell or a scheduler sees the usual status."""
    received: int | None = None
    quiet_until_s = 0.0

    def unwind(number: int, _: object) -> None:
        nonlocal received, quiet_until_s
        # A signal often comes twice, to the process and to its group. The second must not stop the clean-up.
        if time.monotonic() >= quiet_until_s:
            received = number
            quiet_until_s = time.monotonic() + _CLEAN_UP_S
            raise SystemExit(128 + number)

    handled = []
    if threading.current_thread() is threading.main_thread():
        # One that is ignored, as under nohup, stays so.
        handled = [one for one in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(one) is signal.SIG_DFL]
    for number in handled:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received is not None:
            signal.raise_signal(received)
