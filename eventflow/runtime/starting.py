"""Starting a new run."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.cleanup import remove
from eventflow.compute.input_links import input_links
from eventflow.compute.secrets import known_secrets
from eventflow.core import events as ev
from eventflow.core.evolve import evolve
from eventflow.core.options import DEFAULT_TIME_MS, Options
from eventflow.core.state import RunState
from eventflow.runtime.control import steering_event
from eventflow.runtime.controller import Controller, Listener
from eventflow.runtime.driving import Notify, drive
from eventflow.runtime.folders import claim_folder, clear_folder, hide_from_tools, no_empty_folders
from eventflow.runtime.inheritance import inheritance_from, lay_over_start
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import RunContext, prepare, with_absolute_paths
from eventflow.store import trees
from eventflow.store.database import LOG_FORMAT, Database
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.store.snapshots import Snapshotter
from eventflow.tasks.package import copy_start


def start(
    plugins: Plugins,
    source: str,
    out: Path,
    options: Options,
    *,
    guidance: Sequence[str] = (),
    from_run: Path | None = None,
    listener: Listener | None = None,
    notify: Notify = lambda _: None,
    began_s: float | None = None,
) -> RunState:
    """Run a task until it ends or pauses. Running time counts from `began_s`, on the monotonic clock."""
    began_s = began_s or time.monotonic()
    options = with_absolute_paths(options)
    folder = RunFolder(out.absolute())
    steering = list(map(steering_event, guidance))
    if not any((options.time_ms, options.max_cost, options.max_total_tokens, options.max_calls)):
        options = replace(options, time_ms=DEFAULT_TIME_MS)
    inheritance = inheritance_from(from_run) if from_run else None
    claim_folder(folder)
    with no_empty_folders(folder.path), folder.lock(), ExitStack() as stack:
        claim_folder(folder)  # Another run may have used the folder before we took the lock.
        try:
            clear_folder(folder)
            # The log comes first: it marks this folder as a run, in case it lies inside the task's data.
            history = stack.enter_context(History(Database.create(folder.database), folder))
            context = prepare(plugins, source, options, folder, inheritance=inheritance)
            folder.reserve()
            if context.task.info.origin or context.task.start in folder.path.resolve().parents:
                hide_from_tools(folder)
            tree = _first_tree(history, context)
        except BaseException:
            stack.close()
            clear_folder(folder, with_lock=True)
            raise
        clock_ms = round((time.monotonic() - began_s) * 1000)
        first = ev.RunStarted(format=LOG_FORMAT, setup=context.setup, tree=tree, clock_ms=clock_ms)
        state = evolve(None, first)
        history.append(first)
        if listener:
            listener(state, first)
        return drive(Controller(history, state, listener), context, steering, notify)


def _first_tree(history: History, context: RunContext) -> str:
    assert history.folder is not None
    staging = history.folder.cache / "start"
    copy_start(context.task, staging)
    secrets = [os.fsencode(secret) for secret in known_secrets()]
    snapshotter = Snapshotter(staging, history.blobs, ignore=context.task.info.ignore, secrets=secrets)
    captured = snapshotter.capture(None)
    tree = captured.tree
    if inheritance := context.setup.inheritance:
        lay_over_start(inheritance, staging, reserved=list(input_links(context.sandbox)))
        # What the earlier run changed in a file that is now protected is not taken over.
        tree = context.scorer.measured_code(history.blobs, tree, snapshotter.capture(None).tree, None)
        if context.task.info.measures_code:
            changed = tuple(change.path for change in trees.diff(history.blobs, captured.tree, tree))
            context.setup = replace(context.setup, inheritance=replace(inheritance, changed=changed))
    remove(staging)
    if captured.left_out:
        context.notices.append(
            f"Left out, as unreadable or holding a secret: {', '.join(captured.left_out[:10])}."
        )
    return tree
