"""A run as it stood at one moment."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.refs import anchor_of
from eventflow.core.state import RunState, Worker
from eventflow.core.units import format_duration, format_score, format_size, headline
from eventflow.store import trees
from eventflow.store.database import disk_errors
from eventflow.store.history import History
from eventflow.store.restore import write_tree

_FILES_SHOWN = 40
_LATEST = "SELECT max(seq) FROM events WHERE type = ? AND seq <= ? AND payload ->> ? = ?"


@dataclass(frozen=True)
class Moment:
    ref: str
    state: RunState
    worker: Worker
    tree: str
    evaluated: ev.Evaluated | None  # The latest evaluation of this very tree, accepted or not.
    verdict: ev.GateDecided | None
    network: bool  # Whether any command so far could reach the network.

    @property
    def evidence(self) -> str:
        if self.evaluated is None:
            return "this workspace was not scored"
        evidence = self.evaluated.evidence
        verdict = self.verdict
        figures = {self.state.task.metric: evidence.score, "standard error": evidence.std_error}
        figures |= {"holdout": evidence.holdout, **evidence.metrics}
        scores = ", ".join(f"{name} {format_score(n)}" for name, n in figures.items() if n is not None)
        outcome = evidence.message
        if verdict:
            label = f"stage {verdict.stage}" if verdict.accepted else "rejected"
            outcome = f"{label}: {verdict.reason}"
        return "; ".join(filter(None, [scores, headline(outcome, 200)]))

    @property
    def code(self) -> str:
        """Where the task measures code, the tree without the researcher's notes and scratch files."""
        measured = self.evaluated.code if self.evaluated and self.state.task.measures_code else None
        return measured or self.tree

    @property
    def resources(self) -> str:
        used = self.state.resources
        cost = "unknown" if used.cost is None else f"${used.cost:.2f}"
        return (
            f"{format_duration(self.state.clock_ms)}, model calls {used.calls}, tokens {used.tokens:,}, "
            f"cost {cost}, commands {used.commands}, CPU {format_duration(used.cpu_ms)}, "
            f"peak memory {format_size(used.peak_memory_bytes)}"
        )


def moment(history: History, ref: str, worker: str | None = None) -> Moment:
    state, who = history.moment(ref, worker)
    tree = anchor_of(state, who).tree

    def latest(kind: str, field: str, value: object, upto: int = state.seq) -> tuple[int | None, Any]:
        seq = history.db.query(_LATEST, (kind, upto, f"$.{field}", value))[0][0]
        return seq, history.event(seq) if seq else None

    seq, evaluated = latest("evaluated", "tree", tree)
    _, verdict = latest("gate_decided", "evaluation_seq", seq, history.log.head()[0])
    network = any(latest(kind, "setup.sandbox.network", 1)[0] for kind in ("run_started", "run_resumed"))
    return Moment(ref, state, who, tree, evaluated, verdict, network)


def require_empty(folder: Path) -> None:
    with disk_errors(folder):
        if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
            raise EventflowError(f"{folder} already holds something. Give a new or empty folder.")


def checkout(history: History, at: Moment, into: Path) -> None:
    """Write the workspace, without data/, to a new or empty folder."""
    require_empty(into)
    history.require_whole(at.tree, at.ref)
    write_tree(history.blobs, at.tree, into)


def data_note(history: History, state: RunState) -> str:
    if not any(name.startswith("data/") for name in state.setup.fingerprints):
        return ""
    if state.task.kind == "package":
        return f"data/ is not copied. It lies with the task, {state.task.source}."
    built = history.folder.path / "task" / "data" if history.folder else None
    if built and built.is_dir():
        return f"data/ is not copied. It lies in {built.absolute()}; link it in to run the code."
    return f"data/ is not copied. `reproduce` and `resume` make it anew from {state.task.source}."


def facts(history: History, at: Moment) -> dict[str, Any]:
    """What `replay --to --json` prints. `stage` is the one that the workspace is, or descends from."""
    state = at.state
    worker = at.worker
    lacking = set(history.lacking(at.tree))
    stage = state.stage(worker.stage)
    compactions = [history.event(summary.seq) for thread in worker.threads for summary in thread.summaries]
    return {
        "seq": state.seq,
        "worker": worker.name,
        "state": worker.phase,
        "branch": worker.branch,
        "stage": worker.stage,
        "score": stage.score if stage else None,
        "tree": at.tree,
        "settled": worker.workspace.unsettled is None and not state.commands_of(worker),
        "network": at.network,
        "evidence": msgspec.to_builtins(at.evaluated.evidence) if at.evaluated else None,
        "lineage": [
            {"stage": one.number, "score": one.score, **msgspec.to_builtins(one.card)}
            for one in state.lineage(worker.stage)
        ],
        "guidance": state.steering,
        "memory": [event.text for event in compactions if isinstance(event, ev.PromptCompacted)],
        "files": [
            {"path": path, "size": entry.size, "stored": path not in lacking}
            for path, entry in trees.walk(history.blobs, at.tree)
            if entry.kind != "dir"
        ],
        "resources": msgspec.to_builtins(state.resources) | {"cost": state.resources.cost},
    }


def describe(at: Moment, known: dict[str, Any]) -> str:
    """What `replay --to` prints. `known` is what `facts` returned."""
    evidence = [at.evidence]
    if at.network:
        evidence.append("It may depend on the network, which commands could reach.")
    lineage = [
        f"stage {one['stage']}  {format_score(one['score'])}  {one['summary']}" for one in known["lineage"]
    ]
    caveat = "" if known["settled"] else ", as last recorded"
    sections = {
        "Evidence": evidence,
        "Lineage": lineage,
        "Memory": _memory_lines(at.worker, known),
        f"Files (tree {at.tree[:12]}{caveat})": _file_lines(known["files"]),
        "Resources of the run so far": [at.resources],
    }
    lines = [f"At event {at.state.seq}, {at.worker.name} is {at.worker.phase} on branch {at.worker.branch}."]
    for title, items in sections.items():
        lines.append(title)
        lines += [f"  {item}" for item in items or ["none"]]
    return "\n".join(lines)


def _memory_lines(worker: Worker, known: dict[str, Any]) -> list[str]:
    lines = [f"guidance: {headline(text, 300)}" for text in known["guidance"]]
    lines += [f"summary: {headline(text, 300)}" for text in known["memory"]]
    for one in worker.draft.rejected:
        lines.append(f"rejected at event {one.evaluation_seq}: {one.summary} ({one.reason})")
    steps = sum(len(thread.exchanges) for thread in worker.threads)
    lines.append(f"recent steps, kept verbatim: {steps}")
    return lines


def _file_lines(files: list[dict[str, Any]]) -> list[str]:
    """Missing files come first, and installed packages last."""
    ordered = sorted(files, key=lambda file: (file["stored"], file["path"].startswith(".")))
    lines = []
    for file in ordered[:_FILES_SHOWN]:
        note = "" if file["stored"] else "  (not stored)"
        lines.append(f"{format_size(file['size']):>10}  {file['path']}{note}")
    if len(files) > _FILES_SHOWN:
        lines.append(f"and {len(files) - _FILES_SHOWN} more; --json lists all")
    return lines
