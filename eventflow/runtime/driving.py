"""Becoming a run's controller, and driving the run until it halts."""

import asyncio
import shlex
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from eventflow.compute.cleanup import remove
from eventflow.core import events as ev
from eventflow.core.options import Options
from eventflow.core.researchers import floor_pending, floor_researcher
from eventflow.core.state import RunState
from eventflow.runtime.controller import Controller, Listener
from eventflow.runtime.effects import EffectRunner
from eventflow.runtime.folders import run_folder
from eventflow.runtime.recovery import recover
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import RunContext, prepare
from eventflow.runtime.tasks import ChangedTaskError
from eventflow.store.database import DiskFullError
from eventflow.store.folder import RunFolder
from eventflow.store.history import History

Notify = Callable[[str], None]
_SIGNALS: dict[signal.Signals, ev.PauseReason] = {
    signal.SIGINT: "interrupt",
    signal.SIGTERM: "signal",
    signal.SIGHUP: "signal",
}


@contextmanager
def take_over(path: Path, listener: Listener | None = None) -> Iterator[Controller]:
    """Become the writer of a run that has none. After a crash, what was under way is closed first."""
    folder = run_folder(path)
    with folder.lock(), _recovered(folder, listener) as controller:
        yield controller


@contextmanager
def take_over_prepared(
    plugins: Plugins,
    path: Path,
    options_for: Callable[[Options], Options],
    source: str | None,
    listener: Listener | None,
    *,
    idle: bool,
) -> Iterator[tuple[Controller, RunContext]]:
    """Take over a run only once its task and options are accepted, so that a refusal changes nothing.

    `options_for` turns the recorded options into those to go on with.
    """
    folder = run_folder(path)
    with folder.lock():
        with History.open(folder.path) as history:
            state = history.state()
        earlier = state.setup
        options = options_for(earlier.options)
        package = folder.path / "task"
        had_package = package.exists()  # A fork has none until it is first resumed.
        try:
            context = prepare(plugins, source or earlier.task.source, options, folder, earlier, idle=idle)
        except BaseException as error:
            if not had_package:
                remove(package)
            if isinstance(error, ChangedTaskError) and state.best:
                raise _with_offer(error, source or earlier.task.source, path) from None
            raise
        with _recovered(folder, listener) as controller:
            yield controller, context


def _with_offer(error: ChangedTaskError, source: str, run: Path) -> ChangedTaskError:
    command = shlex.join(["eventflow", "run", source, "--from", str(run)])
    return ChangedTaskError(f"{error} To carry this run's work over to the task as it is now: {command}")


@contextmanager
def _recovered(folder: RunFolder, listener: Listener | None) -> Iterator[Controller]:
    """The controller of a run whose lock is held."""
    with History.open(folder.path, writable=True) as history:
        controller = Controller(history, history.state(), listener)
        if not controller.state.halted:
            recover(controller)
        controller.settle()
        remove(folder.cache / "temp")
        yield controller


def drive(
    controller: Controller, context: RunContext, inputs: Sequence[ev.Event], notify: Notify
) -> RunState:
    """Log the `inputs`, and carry out effects until the run has halted."""

    async def main() -> None:
        _pause_on_signals(controller)
        runner = EffectRunner(controller, context)
        controller.settle()
        for event in inputs:
            controller.record(event)
        state = controller.state
        # The floor may take an hour, and a wrong address should not be found only after it.
        if state.status == "researching" and floor_researcher(state) and floor_pending(state):
            problem = await context.researchers[state.researcher.name].unreachable()
            if problem:
                controller.pause("provider", problem)
        await runner.run()

    for notice in context.notices:
        notify(notice)
    try:
        asyncio.run(main())
    except DiskFullError as error:
        error.exit_code = 3  # Even the reserve was not enough, but the log is intact and resumable.
        raise
    return controller.state


def _pause_on_signals(controller: Controller) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    loop = asyncio.get_running_loop()
    for number, reason in _SIGNALS.items():
        if signal.getsignal(number) is not signal.SIG_IGN:  # An ignored one, as under nohup, stays ignored.
            loop.add_signal_handler(number, controller.pause, reason, number.name)
