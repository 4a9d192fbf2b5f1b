"""`--detach`: the run goes on in a process of its own, once it is known to have started."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

OUTPUT_NAME = "output.txt"


def fork_detached(run: Path) -> Callable[[], None] | None:
    """Fork. The child gets a function that releases the terminal; the parent then gets None.

    Until then the child's messages reach the terminal, and if it exits, the parent exits in the same way.
    """
    read_end, write_end = os.pipe()
    if child := os.fork():
        os.close(write_end)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: os.kill(child, received))
        if not os.read(read_end, 1):
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        return None
    os.close(read_end)
    os.setsid()

    @cache
    def release_terminal() -> None:
        sys.stderr.flush()
        with (run / OUTPUT_NAME).open("ab") as output, open(os.devnull, "rb") as nothing:
            for source, target in ((nothing, 0), (output, 1), (output, 2)):
                os.dup2(source.fileno(), target)
        with open(write_end, "wb", buffering=0) as parent, suppress(BrokenPipeError):
            parent.write(b".")

    return release_terminal
