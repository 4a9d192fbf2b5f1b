"""The one way to touch a workspace. Only plain values cross it, so the workspace can be remote."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from eventflow.core.values import Change, Enforcement, Environment, Outcome, Pool, SandboxMode, Usage, Value
from eventflow.core.values import Process as Process
from eventflow.store.blobs import BlobStore


class Sandbox(Value, frozen=True, kw_only=True):
    """What every command of a run may see, besides its workspace. Paths are absolute."""

    mode: SandboxMode
    python: str
    network: bool = False
    data: str | None = None  # Read-only, at data/ in the workspace.
    inputs: str | None = None  # Read-only, at inputs/ in the workspace; for a task's rebuild step.
    links: tuple[tuple[str, str], ...] = ()  # More such places in the workspace, each with what it shows.
    mounts: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # Folders to add to PATH.
    import_roots: tuple[str, ...] = ()  # Folders of the workspace that Python imports from.
    hidden: tuple[str, ...] = ()  # Unreadable even inside an allowed folder, except for the linked ones.
    pass_env: tuple[str, ...] = ()


class Launch(Value, frozen=True, kw_only=True):
    """One shell command and its limits."""

    id: int  # Unique in the run.
    command: str
    timeout_ms: int
    cpus: tuple[int, ...]
    shared: bool = False  # The cores are not its own: it runs on them with one thread, at low priority.
    gpus: tuple[str, ...] = ()
    seed: int = 0  # The command finds it in EVENTFLOW_SEED.
    stall_ms: int | None = None  # With no output, CPU, GPU or disk activity for this long, it is stalled.
    memory_bytes: int | None = None
    disk_bytes: int | None = None  # What the workspace and the command's temporary folder may hold.


class Completion(Value, frozen=True, kw_only=True):
    outcome: Outcome
    exit_code: int | None  # None unless the outcome is `exited`.
    output: str  # Head and tail, with progress bars at their last state and known secrets removed.
    usage: Usage
    detail: str = ""  # Which limit ended it, in words.
    wall_s: float = 0.0  # From its start to its exit, as its supervisor saw them.


class Snapshot(Value, frozen=True, kw_only=True):
    tree: str
    changes: tuple[Change, ...]
    size_bytes: int  # Of all the files in the tree.
    left_out: tuple[str, ...] = ()  # Files that could not be read, or that hold a known secret.


class ToolError(Exception):
    """A file tool cannot do what was asked. The message is for the researcher."""


class WorkspaceLostError(Exception):
    """The machine behind a workspace is gone."""


class Workspace(Protocol):
    """No method blocks the event loop, and each can be cancelled promptly."""

    async def exists(self) -> bool:
        """Whether the folder is there; it is not after a fork, or when someone has deleted it."""

    async def run(self, launch: Launch, started: Callable[[Process], None]) -> Completion:
        """Run a command to its end. No process of it is left when this returns or is cancelled."""

    async def stop(self, command: int) -> None:
        """Send a command SIGTERM and then SIGKILL, so that its `run` returns as interrupted."""

    async def tail(self, command: int) -> str:
        """A running command's output so far."""

    async def read_file(self, path: str, offset: int | None, limit: int | None) -> str: ...

    async def write_file(self, path: str, content: str) -> str:
        """Returns the path that was written, relative to the workspace and with links resolved."""

    async def edit_file(self, path: str, old: str, new: str) -> str:
        """Returns the path that was written, like `write_file`."""

    async def copy_in(self, tree: str, path: str, to: str) -> str:
        """Copy a file or folder out of a stored tree. Returns the path written, like `write_file`."""

    async def mtimes_ns(self, paths: Sequence[str]) -> dict[str, int]:
        """When each of the paths that exist was last written. For a folder, the newest file in it."""

    async def snapshot(self, previous: str, only: Sequence[str] | None = None) -> Snapshot:
        """Store the workspace, and list what differs from the tree `previous`.

        With `only`, just those paths are read, and all else is taken over from `previous`.
        """

    async def restore(self, tree: str, only: Sequence[str] | None = None) -> None:
        """Make the workspace, or just the paths in `only` (as `Change` spells them), equal to the tree."""

    async def close(self) -> None: ...


class Cluster(Protocol):
    """Other machines that workspaces are placed on. `environment` and `enforcement` describe their slots."""

    environment: Environment
    enforcement: Enforcement
    notices: list[str]

    async def place(
        self,
        store: BlobStore,
        tree: str,
        ignore: Sequence[str],
        data: Callable[[], dict[str, str]],
        scratch: Path,
    ) -> tuple[Workspace, Pool]:
        """Wait for a slot, and build the workspace there. `data` lists the task's files by name and path."""

    async def drop(self, hashes: Sequence[str]) -> None:
        """Delete from the nodes the blobs that the run has dropped."""
