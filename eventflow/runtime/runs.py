"""Starting, resuming and commanding a run."""

import asyncio
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from eventflow.compute.files import remove
from eventflow.compute.secrets import known_secrets, redact
from eventflow.core import events as ev
from eventflow.core.budget import RAISE_TO_GO_ON
from eventflow.core.errors import EventflowError
from eventflow.core.evolve import evolve
from eventflow.core.options import DEFAULT_TIME_MS, Options
from eventflow.core.refs import worker_named
from eventflow.core.researchers import floor_pending, floor_researcher, researcher_for
from eventflow.core.state import RunState
from eventflow.core.units import format_duration
from eventflow.researchers.model.team import load_team
from eventflow.runtime.controller import Controller, Listener
from eventflow.runtime.effects import EffectRunner
from eventflow.runtime.recovery import recover
from eventflow.runtime.requests import Request, deliver
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import RunContext, drift, prepare, with_absolute_paths
from eventflow.store.database import LOG_FORMAT, Database, DiskFullError, disk_errors
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.store.snapshots import Snapshotter
from eventflow.tasks.package import copy_start

Notify = Callable[[str], None]
MAX_GUIDANCE_CHARS = 8_000
_REMAINS = re.compile(r"lock|reserve|task|cache|packs|requests|\.?events\.db.*")
_SIGNALS: dict[signal.Signals, ev.PauseReason] = {
    signal.SIGINT: "interrupt",
    signal.SIGTERM: "signal",
    signal.SIGHUP: "signal",
}


def new_run_path(source: str) -> Path:
    """A new, empty folder under ./runs."""
    name = re.sub(r"[^\w.-]+", "-", Path(os.path.abspath(source)).stem)[:40]
    stem = Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
    with disk_errors(stem):
        for path in (stem if n == 1 else Path(f"{stem}-{n}") for n in range(1, 10_000)):
            with suppress(FileExistsError):
                path.mkdir(parents=True)
                return path
    raise EventflowError(f"Cannot make a new folder like {stem}. Give --out DIR.")


@contextmanager
def new_run_folder(source: str) -> Iterator[Path]:
    """A new folder under ./runs, which is removed again if no run begins in it."""
    with no_empty_folders(Path("runs")):
        path = new_run_path(source)
        try:
            yield path
        finally:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def no_empty_folders(path: Path) -> Iterator[None]:
    """Afterwards, remove `path` and the folders above it, as far as they are new and still empty."""
    new = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
    try:
        yield
    finally:
        for folder in new:
            with suppress(OSError):
                folder.rmdir()


def start(
    plugins: Plugins,
    source: str,
    out: Path,
    options: Options,
    *,
    guidance: Sequence[str] = (),
    listener: Listener | None = None,
    notify: Notify = lambda _: None,
    began_s: float | None = None,
) -> RunState:
    """Run a task until it ends or pauses. Running time counts from `began_s`, on the monotonic clock."""
    began_s = began_s or time.monotonic()
    options = with_absolute_paths(options)
    folder = RunFolder(out.absolute())
    steering = list(map(_steering, guidance))
    if not any((options.time_ms, options.max_cost, options.max_total_tokens, options.max_calls)):
        options = replace(options, time_ms=DEFAULT_TIME_MS)
    _claim(folder)
    with no_empty_folders(folder.path), folder.lock(), ExitStack() as stack:
        _claim(folder)  # Another run may have come and gone before the lock was ours.
        try:
            _clear(folder)
            # The log comes first: it tells this folder from the user's data, should it lie among them.
            history = stack.enter_context(History(Database.create(folder.database), folder))
            context = prepare(plugins, source, options, folder)
            folder.reserve()
            tree = _first_tree(history, context)
        except BaseException:
            stack.close()
            _clear(folder, with_lock=True)
            raise
        clock_ms = round((time.monotonic() - began_s) * 1000)
        first = ev.RunStarted(format=LOG_FORMAT, setup=context.setup, tree=tree, clock_ms=clock_ms)
        state = evolve(None, first)
        history.append(first)
        if listener:
            listener(state, first)
        return _drive(Controller(history, state, listener), context, steering, notify)


def resume(
    plugins: Plugins,
    path: Path,
    changes: dict[str, Any],
    *,
    source: str | None = None,
    guidance: Sequence[str] = (),
    stop: bool = False,
    listener: Listener | None = None,
    notify: Notify = lambda _: None,
) -> RunState:
    """Go on with the options in `changes` given anew. With `stop`, only make the final answer."""
    inputs: list[ev.Event] = list(map(_steering, guidance))
    if stop:
        inputs.append(ev.StopRequested())
    with _prepared(plugins, path, changes, source, listener, idle=stop) as (controller, context):
        state = controller.state
        earlier = state.setup
        options = with_absolute_paths(_changed(state.options, changes))
        before, now = (msgspec.structs.asdict(setup.options) for setup in (earlier, context.setup))
        changed = [f"{name}={now[name]}" for name in now if now[name] != before[name]]
        changed += ["the team file"] * (
            context.setup.team != earlier.team and options.team == earlier.options.team
        )
        if (
            state.ending
            and state.status == "ended"
            and (stop or not (changed or _has_news(controller, guidance)))
        ):
            flag = RAISE_TO_GO_ON.get(state.ending.reason)
            notify("This run has ended." + (f" To go on, give a larger {flag.split()[0]}." if flag else ""))
            return _drive(controller, context, [], notify)
        if options.time_ms and "time_ms" not in changes and any(name.startswith("max_") for name in changes):
            notify(f"--time {format_duration(options.time_ms)} still holds too, over all resumes.")
        if options.base_url and os.environ.get("OPENAI_BASE_URL", options.base_url) != options.base_url:
            notify("The run keeps its own --base-url, which is not today's OPENAI_BASE_URL.")
        differences = drift(earlier.environment, context.setup.environment)
        if differences:
            notify(f"The Python environment has changed: {'; '.join(differences[:10])}.")
        controller.folder.reserve()
        resumed = ev.RunResumed(setup=context.setup, changed=tuple(changed), drift=differences)
        return _drive(controller, context, [resumed, *inputs], notify)


def _changed(options: Options, changes: dict[str, Any]) -> Options:
    """What described the old model, or named a role of the old team, does not carry over."""
    if changes.get("model", options.model) != options.model:
        options = replace(options, price=None, context=None)
    if "team" in changes:
        roles = load_team(changes["team"]).roles
        options = replace(options, role_models={r: m for r, m in options.role_models.items() if r in roles})
    return replace(options, **changes)


def _has_news(controller: Controller, guidance: Sequence[str]) -> bool:
    """Whether an ended run has reason to go on with the options that it had."""
    state = controller.state
    if state.ending and state.ending.reason == "patience":
        return bool(guidance) or state.barren_branches == 0
    return bool(guidance) or (state.ending is not None and state.ending.reason == "stopped")


def steer(path: Path, text: str) -> None:
    request = _steering(text)
    if not deliver(run_folder(path), request):
        with take_over(path) as controller:
            controller.record(request)


def rewind(
    plugins: Plugins, path: Path, ref: str, worker: str | None, source: str | None = None
) -> ev.RewindRequested:
    folder = run_folder(path)
    with History.open(path) as history:
        state = history.state()
        if worker is None and state.options.workers > 1:
            raise EventflowError(
                f"The run has several workers. Name one with --worker: {', '.join(state.workers)}."
            )
        target = worker_named(state, worker or "w0")
        if target.index >= state.options.workers or not (target.branch or researcher_for(state, target)):
            raise EventflowError(f"{target.name} is not at work, so there is nothing to rewind.")
        request = ev.RewindRequested(worker=target.name, ref=ref, anchor=history.anchor(ref, target.name))
    if not deliver(folder, request):
        with _prepared(plugins, path, None, source, None, idle=True) as (controller, context):
            _drive(controller, context, [request], lambda _: None)
    return request


def ask_to_stop(path: Path, *, pause: bool) -> bool:
    """Ask a live controller, and wait until it has halted. False if none is alive."""
    folder = run_folder(path)
    request: Request = ev.PauseRequested(reason="user") if pause else ev.StopRequested()
    holder = folder.holder()
    if not deliver(folder, request):
        return False
    while folder.holder() == holder:
        time.sleep(0.05)
    return True


def run_folder(path: Path) -> RunFolder:
    """The folder of a run that is to be changed."""
    with History.open(path) as history:
        if history.folder is None:
            raise EventflowError(
                f"{path} is an export, which is only read. `eventflow fork` makes a run of it."
            )
        return RunFolder(history.folder.path.absolute())


@contextmanager
def take_over(path: Path, listener: Listener | None = None) -> Iterator[Controller]:
    """Become the writer of a run that has none. After a crash, what was under way is closed first."""
    folder = run_folder(path)
    with folder.lock(), _recovered(folder, listener) as controller:
        yield controller


@contextmanager
def _prepared(
    plugins: Plugins,
    path: Path,
    changes: dict[str, Any] | None,
    source: str | None,
    listener: Listener | None,
    *,
    idle: bool,
) -> Iterator[tuple[Controller, RunContext]]:
    """Take over a run only once its task and options are accepted, so that a refusal changes nothing."""
    folder = run_folder(path)
    with folder.lock():
        with History.open(folder.path) as history:
            earlier = history.state().setup
        options = (
            earlier.options if changes is None else with_absolute_paths(_changed(earlier.options, changes))
        )
        package = folder.path / "task"
        had_package = package.exists()  # A fork has none until it is first resumed.
        try:
            context = prepare(plugins, source or earlier.task.source, options, folder, earlier, idle=idle)
        except BaseException:
            if not had_package:
                remove(package)
            raise
        with _recovered(folder, listener) as controller:
            yield controller, context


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


def _drive(
    controller: Controller, context: RunContext, inputs: Sequence[ev.Event], notify: Notify
) -> RunState:
    async def drive() -> None:
        if threading.current_thread() is threading.main_thread():
            for number, reason in _SIGNALS.items():
                if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                    asyncio.get_running_loop().add_signal_handler(
                        number, controller.pause, reason, number.name
                    )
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
        asyncio.run(drive())
    except DiskFullError as error:
        error.exit_code = 3  # Even the reserve was not enough, but the log is whole and resumable.
        raise
    return controller.state


def _steering(text: str) -> ev.Steered:
    if not 0 < len(text.strip()) <= MAX_GUIDANCE_CHARS:
        raise EventflowError(
            f"Guidance stays in every prompt, so it must have 1 to {MAX_GUIDANCE_CHARS} characters, "
            f"not {len(text.strip())}."
        )
    return ev.Steered(text=redact(text.strip()).encode(errors="replace").decode())


def _claim(folder: RunFolder) -> None:
    """Refuse a folder that holds anything but the remains of a run that never started."""
    path = folder.path
    with disk_errors(path):
        names = set(os.listdir(path)) if path.is_dir() else {""} if os.path.lexists(path) else set()
    if "events.db" in names:
        with History(Database.open(folder.database, writable=False), folder) as history:
            if history.log.head()[0]:
                raise EventflowError(
                    f"{path} already holds a run. Go on with `eventflow resume {path}`, or give a new --out."
                )
    if names and not ("lock" in names and all(map(_REMAINS.fullmatch, names))):
        raise EventflowError(f"{path} already holds something else. Give a new or empty folder as --out.")


def _clear(folder: RunFolder, *, with_lock: bool = False) -> None:
    for path in list(folder.path.iterdir()):
        if _REMAINS.fullmatch(path.name) and (with_lock or path.name != "lock"):
            remove(path)


def _first_tree(history: History, context: RunContext) -> str:
    assert history.folder is not None
    staging = history.folder.cache / "start"
    copy_start(context.task, staging)
    secrets = [os.fsencode(secret) for secret in known_secrets()]
    captured = Snapshotter(staging, history.blobs, ignore=context.task.info.ignore, secrets=secrets).capture(
        None
    )
    remove(staging)
    if captured.left_out:
        context.notices.append(
            f"Left out, as unreadable or holding a secret: {', '.join(captured.left_out[:10])}."
        )
    return captured.tree
