"""Which blobs a log names, and which of them no stage, best candidate or live workspace needs."""

from dataclasses import dataclass, field

from eventflow.core import events as ev
from eventflow.core.errors import DamageError
from eventflow.core.stages import Stage
from eventflow.core.state import RunState
from eventflow.store import trees
from eventflow.store.blobs import BlobStore
from eventflow.store.history import History

KEPT_CANDIDATES = 10
_CODE_SUFFIXES = (".py", ".sh", ".md", ".toml", ".yaml", ".yml")
_CODE_BYTES = 64 << 10
_TINY_BYTES = 64  # Logging the drop of a file this small takes more room than the drop frees.


@dataclass
class Inventory:
    """The blobs that events name, directly or through a tree. One blob can be of several kinds."""

    folders: set[str] = field(default_factory=set)
    files: dict[str, str] = field(default_factory=dict)  # With one name that each has had.
    messages: set[str] = field(default_factory=set)
    code: set[str] = field(default_factory=set)  # Small source files, which show what a rejected attempt was.
    dropped: set[str] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)  # The error for each folder that cannot be read.

    @property
    def blobs(self) -> set[str]:
        return self.folders | self.messages | self.files.keys()


def inventory(history: History, upto: int | None = None) -> Inventory:
    found = Inventory()
    for event in history.events(0, upto):
        if isinstance(event, ev.Evaluated):
            found.folders.update(_made_by(event))
        if isinstance(event, ev.RerunFinished | ev.Saved) and event.tree:
            found.folders.add(event.tree)
        match event:
            case ev.RunStarted() | ev.WorkspaceRestored():
                found.folders.add(event.tree)
            case ev.SnapshotTaken():
                found.folders.add(event.tree)
                for change in event.changes:
                    found.dropped.discard(change.blob or "")
                    is_code = change.path.endswith(_CODE_SUFFIXES) and not change.path.startswith(".")
                    if change.blob and is_code and (change.size or 0) <= _CODE_BYTES:
                        found.code.add(change.blob)
            case ev.Evaluated(artifact=str(blob), artifact_kind="dir"):
                found.folders.add(blob)
            case ev.Evaluated() | ev.Blended() | ev.RerunFinished() | ev.Mixed() if event.artifact:
                found.files[event.artifact] = "an artifact"
            case ev.PromptSent():
                found.messages.update((event.tools, *event.messages))
            case ev.ModelReplied():
                found.messages.add(event.message)
            case ev.BlobsDropped():
                found.dropped.update(event.blobs)
    _add_contents(history.blobs, found)
    return found


def _made_by(result: ev.Evaluated | Stage) -> list[str]:
    """The trees that measuring a result gave."""
    return [tree for tree in (result.code, result.outputs) if tree]


def _add_contents(blobs: BlobStore, found: Inventory) -> None:
    """Add all that lies below the folders that were found so far."""

    def read(folder: str) -> list[trees.Entry]:
        try:
            return trees.entries(blobs, folder)
        except DamageError as error:
            found.unreadable.append(str(error))
            return []

    for entry in trees.walk_distinct(list(found.folders), read):
        if entry.kind == "dir":
            found.folders.add(entry.hash)
        else:
            found.files[entry.hash] = trees.spell(entry.name)


def live_trees(state: RunState) -> list[str]:
    """The trees that a workspace has now, or may be rebuilt from with no further check of the store."""
    live = [state.start.tree]
    for worker in state.workers.values():
        live.append(worker.workspace.tree)
        anchors = [worker.next_branch.rewind, worker.next_branch.located]
        if worker.phase == "restoring":
            anchors.append(state.branch(worker).opened.anchor)
        live += [anchor.tree for anchor in anchors if anchor]
        if worker.workspace.stray or worker.phase == "undoing":
            live.append(worker.workspace.previous_tree)
    return live


def needed(history: History, state: RunState, found: Inventory) -> dict[str, set[str]]:
    """The blobs that must stay, grouped by what they are kept for."""

    def below(roots: list[str], artifacts: list[str | None]) -> set[str]:
        named = {blob for blob in artifacts if blob}
        return trees.reachable(history.blobs, [*roots, *(named & found.folders)]) | named

    answer = state.answer
    members = [member for member, _ in answer.members] if answer else []
    answers = [answer.artifact, answer.model] if answer else []
    answers += [*state.final.reruns.values(), *(member.artifact for member in members)]
    if not state.final.saved:
        answers += state.final.trees.values()
    submissions = [worker.submission for worker in state.workers.values() if worker.submission]
    results: list[Stage | ev.Evaluated] = [
        *state.stages,
        *(one.evaluated for one in submissions if one.evaluated),
    ]
    result_trees = [tree for one in results for tree in (one.tree, *_made_by(one))]
    return {
        "stages": below(result_trees, [one.artifact for one in results]),
        "result": below([one.tree for one in members], answers),
        "candidates": below([one.tree for one in state.candidates[:KEPT_CANDIDATES]], []),
        "workspaces": below(live_trees(state), []),
        "messages": found.messages,
        # Every tree stays, so that any moment can still be listed, and a dropped file named.
        "history": found.folders | found.code,
    }


def droppable(history: History, state: RunState, *, unnamed: bool = False) -> ev.BlobsDropped:
    """With `unnamed`, also what a crash stored and never logged. A live run may be about to log that."""
    found = inventory(history, state.seq)
    if found.unreadable:
        raise DamageError(f"Nothing is dropped from a damaged run. {found.unreadable[0]}")
    held = {blob for blob, _ in history.blobs.sizes()} if unnamed else set(found.files)
    sizes = history.blobs.sizes_of(held.difference(*needed(history, state, found).values()))
    blobs = sorted(blob for blob, size in sizes.items() if size > _TINY_BYTES)
    return ev.BlobsDropped(blobs=tuple(blobs), size_bytes=sum(sizes[blob] for blob in blobs))
