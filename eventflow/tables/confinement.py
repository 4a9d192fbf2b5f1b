"""The sandbox in which a finished run's code predicts."""

from pathlib import Path

from msgspec.structs import replace

from eventflow.compute.hardware import probe_pool
from eventflow.compute.interface import Launch, Sandbox
from eventflow.core.options import Options
from eventflow.core.state import RunState
from eventflow.runtime.seams import Plugins
from eventflow.runtime.setup import make_sandbox
from eventflow.store.history import History
from eventflow.tables.salt import key_file
from eventflow.tables.sources import competition_folder
from eventflow.tasks.package import Task

_TIMEOUT_MS = 7 * 24 * 3_600_000  # In effect no limit: the user can interrupt it.


def prediction_launch(state: RunState) -> Launch:
    """The caller gives it a command."""
    pool = probe_pool(None, None)
    return Launch(
        id=1, command="", timeout_ms=_TIMEOUT_MS, cpus=pool.cpus, gpus=pool.gpus, seed=state.options.seed
    )


def prediction_sandbox(
    plugins: Plugins, history: History, state: RunState, task: Task | None, source: str, home: Path
) -> Sandbox:
    """Hides `home`, the run and the user's own tables."""
    # An export may come from anyone, so neither its sandbox options nor its word on who wrote it count.
    options = state.options if history.folder else Options()
    trusted = history.folder is not None and state.researcher.sets_floor
    sandbox = make_sandbox(plugins, task, options, home, [], trusted=trusted)
    origin = Path(source).absolute()
    hidden = [
        str(path.resolve()) for path in (history.path, competition_folder(origin) or origin, key_file())
    ]
    return replace(sandbox, hidden=(*sandbox.hidden, *hidden))
