"""Events in the words that a researcher reads. The words themselves are in templates/."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from eventflow.core import events as ev
from eventflow.core.actions import ToolCall
from eventflow.core.units import (
    clip,
    format_duration,
    format_error,
    format_estimate,
    format_score,
    format_size,
    format_within,
    headline,
)
from eventflow.store import trees
from eventflow.store.history import History

_MAP_LINES = 40


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "clip": clip,
        "headline": headline,
        "duration": format_duration,
        "score": format_score,
        "error": format_error,
        "estimate": format_estimate,
        "size": format_size,
        "within": format_within,
    }
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values).strip()


def phrase(macro: str, *values: Any) -> str:
    return str(getattr(_environment().get_template("messages.md").module, macro)(*values)).strip()


def workspace_map(history: History, tree: str, lines: int = _MAP_LINES) -> list[str]:
    """Files with their sizes. A folder is opened only if it is the notebook, or small."""

    def listed(folder: str, prefix: str) -> Iterator[str]:
        for entry in trees.entries(history.blobs, folder):
            path = prefix + headline(trees.spell(entry.name), 80)
            if entry.kind != "dir":
                yield f"{path} ({format_size(entry.size)})"
                continue
            count = len(trees.entries(history.blobs, entry.hash))
            if path == "notebook" or (0 < count <= 10 and path.count("/") < 2 and not path.startswith(".")):
                yield from listed(entry.hash, f"{path}/")
            else:
                yield f"{path}/ ({count} entries, {format_size(entry.size)})"

    found = sorted(listed(tree, ""), key=lambda line: not line.startswith("notebook/"))
    if len(found) > lines:
        return [*found[:lines], f"and {len(found) - lines} more"]
    return found


def notebook(history: History, tree: str, limit_chars: int) -> str:
    """The text of the notebook's pages, each cut to its share of the limit."""
    folder = trees.lookup(history.blobs, tree, "notebook")
    entries = trees.entries(history.blobs, folder.hash) if folder and folder.kind == "dir" else []
    pages = [
        one for one in entries if one.kind == "file" and one.name.endswith(b".md") and one.size < 1 << 16
    ]
    texts = [
        f"## {trees.spell(page.name)}\n{history.blobs.get(page.hash).decode(errors='replace').strip()}"
        for page in pages[:8]
    ]
    return "\n".join(clip(text, limit_chars // len(texts)) for text in texts)


def tell(history: History, seq: int, *, answering: bool = False) -> str:
    """One event, as a note or as part of a tool's answer."""
    event = history.event(seq)
    match event:
        case ev.ToolAnswered():
            parts = [tell(history, result, answering=True) for result in event.results]
            if event.tool == "submit":
                parts.append(_against_the_best(history, event))
            if event.refusal:
                parts.append(phrase("refusal", event))
            return "\n".join(filter(None, parts)) or "Done."
        case ev.FindingNoted() if answering:
            return "Noted." if event.text else "Removed."
        case ev.CommandRequested():
            return phrase(event.type, event, seq)
        case ev.CommandFinished() if not answering:
            return phrase("job_finished", event)
        case ev.RoleReturned():
            return phrase(event.type, event, workspace_map(history, event.tree))
    return phrase(event.type, event)


def _against_the_best(history: History, answer: ev.ToolAnswered) -> str:
    """A word on a valid result that stays in the workspace, though it is not the best."""
    verdict = history.event(answer.results[-1]) if answer.results else None
    if not isinstance(verdict, ev.GateDecided) or verdict.trace[-1].name != "better":
        return ""  # Also where the attempt was taken back, which is told after the verdict.
    best = answer.budget_left.stage
    return phrase("not_the_best", best) if best and best != verdict.stage else ""


def format_call(call: ToolCall) -> str:
    arguments = [f"{name}={value}" for name, value in msgspec.structs.asdict(call.action).items() if value]
    return " ".join([call.action.tool, *arguments])


def digest(history: History, steps: Sequence[Sequence[int]], limit_chars: int) -> str:
    """Steps as plain text, each cut to its share of the limit."""
    share = max(limit_chars // max(len(steps), 1) - 80, 80)
    records = []
    for first, *answers in steps:
        reply = history.event(first)
        if isinstance(reply, ev.ModelReplied):
            asked = "\n".join(filter(None, [reply.text, *map(format_call, reply.calls)]))
            heard = "\n".join(tell(history, seq) for seq in answers)
            asked = headline(asked, min(max(share // 3, 60), 400))
            heard = clip(heard, share * 2 // 3)
            last = answers[-1] if answers else first
            records.append(f"event {last}: {asked}\n=> {heard}")
        else:
            records.append(f"event {first}: {clip(tell(history, first), share)}")
    return clip("\n".join(records), limit_chars)
