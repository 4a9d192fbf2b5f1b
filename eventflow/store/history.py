"""A run's log and blobs, read as events and state."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from blake3 import blake3

from eventflow import __version__, core
from eventflow.core import events as ev
from eventflow.core.errors import DamageError, EventflowError
from eventflow.core.evolve import fold
from eventflow.core.refs import anchor_of, parse_ref, seq_at, worker_named
from eventflow.core.state import RunState, Worker
from eventflow.store import lease, trees
from eventflow.store.atomic import write_atomically
from eventflow.store.blobs import BlobStore
from eventflow.store.database import Database
from eventflow.store.folder import RunFolder
from eventflow.store.log import Log
from eventflow.store.upgrades import WITH_SETUP, upgrade


class _Cached(msgspec.Struct):
    version: str  # The hash of the code that folded it.
    hash: str  # Of the last event that `state` has seen.
    state: RunState


def _core_hash() -> str:
    """A state depends on the events and on the code of `core`, which can change within one version."""
    digest = blake3(__version__.encode())
    for path in sorted(Path(core.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# Computed on import, because an upgrade during a long run changes the files but not the loaded code.
_CORE_HASH = _core_hash()


class History:
    """`path` is a run folder, or an exported log, which has no `folder`."""

    def __init__(self, db: Database, folder: RunFolder | None) -> None:
        self.db = db
        self.folder = folder
        self.log = Log(db)
        self.path = folder.path if folder else db.path
        self.blobs = BlobStore(db, folder.packs if folder else None)
        if lease.held:
            # SQLite calls this within every statement, so a writer that has lost its lease commits nothing.
            db.connection.set_progress_handler(lease.confirm, 1)

    @classmethod
    def open(cls, path: Path, *, writable: bool = False) -> Self:
        if path.name == "events.db":
            path = path.parent
        folder = RunFolder(path) if path.is_dir() else None
        history = cls(Database.open(folder.database if folder else path, writable=writable), folder)
        if history.log.head()[0] == 0:
            history.close()
            raise EventflowError(f"The run in {path} never started. Start it again with `eventflow run`.")
        return history

    def close(self) -> None:
        lease.confirm()  # Closing checkpoints the WAL.
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def append(self, event: ev.Event, *, sync: bool = True) -> int:
        return self.log.append(event.worker, event.type, ev.encode(event), sync=sync)

    def event(self, seq: int) -> ev.Event:
        for event in self.events(seq - 1, seq):
            return event
        raise DamageError(f"{self.path} has no event {seq}. Run `eventflow verify` on it.")

    def events(self, after: int = 0, upto: int | None = None) -> Iterator[ev.Event]:
        try:
            for event in map(ev.decode, self.log.payloads(after, upto)):
                yield upgrade(event) if isinstance(event, WITH_SETUP) else event
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise DamageError(
                f"{self.path} holds an event that eventflow {__version__} cannot read: {error}. If a later "
                "version wrote it, upgrade eventflow; otherwise `eventflow verify` names the damage."
            ) from None

    def state(self, upto: int | None = None) -> RunState:
        """The fold of the log up to an event, by default the last."""
        cached = self._cached_state()
        if cached is None or (upto is not None and cached.seq > upto):
            return fold(self.events(0, upto))
        return self.catch_up(cached, upto)

    def catch_up(self, state: RunState, upto: int | None = None) -> RunState:
        return fold(self.events(state.seq, upto), state)

    def moment(self, ref: str, worker: str | None = None) -> tuple[RunState, Worker]:
        """The state at a REF, and the worker named, or else the one whose event it is, or else the first."""
        kind, number = parse_ref(ref)
        if kind == "start":
            state = self.state(1)
        elif kind == "event" and number:
            state = self.state(number)
        else:
            state = self.state()
        seq = seq_at(state, ref)
        if seq < state.seq:
            state = self.state(seq)
        return state, worker_named(state, worker or self.event(seq).worker or "w0")

    def anchor(self, ref: str, worker: str) -> ev.Anchor:
        """Where `worker` would be rebuilt from: the workspace of the event's own worker, if it has one."""
        state, _ = self.moment(ref)
        owner = None if ref == "last" else self.event(state.seq).worker
        anchor = anchor_of(state, state.workers.get(owner or worker) or state.workers["w0"])
        self.require_whole(anchor.tree, ref)
        return anchor

    def lacking(self, tree: str) -> list[str]:
        """The paths in a tree whose content is not stored."""
        found = [(path, entry.hash) for path, entry in trees.walk(self.blobs, tree)]
        missing = set(self.blobs.missing({blob for _, blob in found}))
        return [path for path, blob in found if blob in missing]

    def require_whole(self, tree: str, ref: str) -> None:
        if paths := self.lacking(tree):
            more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
            cause = "dropped to save space" if self.folder else "dropped, or left out of this export"
            raise EventflowError(
                f"The workspace at {ref} cannot be rebuilt, as these files were {cause}: "
                f"{', '.join(paths[:5])}{more}. A run's own folder keeps every stage whole."
            )

    def save_state(self, state: RunState) -> None:
        """Cache the state, so that readers fold only later events. A failure to write it is ignored."""
        if self.folder:
            cached = _Cached(_CORE_HASH, self._hash(state.seq), state)
            with suppress(OSError, OverflowError):
                self.folder.cache.mkdir(exist_ok=True)
                write_atomically(self.folder.cache / "state", msgspec.msgpack.encode(cached))

    def _cached_state(self) -> RunState | None:
        if self.folder:
            with suppress(OSError, msgspec.DecodeError):
                cached = msgspec.msgpack.decode((self.folder.cache / "state").read_bytes(), type=_Cached)
                if (cached.version, cached.hash) == (_CORE_HASH, self._hash(cached.state.seq)):
                    return cached.state
        return None

    def _hash(self, seq: int) -> str:
        return next((row.hash for row in self.log.rows(seq - 1, seq)), "")

    def prompt(self, seq: int) -> list[str]:
        """The blobs of the messages that the `prompt_sent` event at `seq` sent.

        An event lists only its new messages. Before them come the first `kept` of the prompt at `after`.
        """
        sent = self._prompt_sent(seq)
        parts = [sent.messages]
        wanted = sent.kept  # How many messages at the start are still to be found.
        while wanted != 0:
            sent = self._prompt_sent(sent.after or 0)
            parts.append(sent.messages[: max(wanted - sent.kept, 0)])
            wanted = min(wanted, sent.kept)
        return [blob for part in reversed(parts) for blob in part]

    def _prompt_sent(self, seq: int) -> ev.PromptSent:
        sent = self.event(seq)
        if isinstance(sent, ev.PromptSent):
            follows_earlier_event = 0 < (sent.after or 0) < seq
            if not sent.kept or follows_earlier_event:
                return sent
        raise DamageError(f"Event {seq} of {self.path} is not a complete prompt. Run `eventflow verify`.")
