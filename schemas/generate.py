"""Write the schemas and reference pages that are derived from the code: python -m schemas.generate"""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from eventflow.cli.main import main
from eventflow.core import events, machine
from eventflow.store.tables import schema_sql
from eventflow.tasks.evaluator import Verdict
from eventflow.tasks.package import TaskFile

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "Generated from the code by `python -m schemas.generate`."


def _json_schema(kind: Any) -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(kind)}
    for definition in schema["$defs"].values():
        if "description" in definition:  # Python versions differ in how they indent a docstring.
            definition["description"] = " ".join(definition["description"].split())
    return json.dumps(schema, indent=1, sort_keys=True) + "\n"


def _help_pages(command: click.Command, parent: click.Context | None = None) -> Iterator[str]:
    name = command.name if parent else "eventflow"
    context = click.Context(command, parent, name, terminal_width=108, max_content_width=108)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.commands.values():
            yield from _help_pages(child, context)


def _event_page() -> str:
    rows = []
    for kind in events.EVENT_TYPES:
        fields = ", ".join(
            name for name in kind.__struct_encode_fields__ if name not in ("worker", "clock_ms")
        )
        meaning = " ".join((inspect.getdoc(kind) or "").split())
        made = "decision" if kind.decided else "input"
        rows.append(f"| `{kind.__struct_config__.tag}` | {made} | {meaning} | {fields} |\n")
    return (
        f"# Events\n\n{NOTICE} [schemas/event.json](../schemas/event.json) has the types.\n\n"
        "Every payload also holds `type`, `worker` and `clock_ms`, the running time over all resumes. "
        "Only the core makes a decision. An input is a result, a timer or a request, though the core also "
        "makes some to close what was interrupted.\n\n"
        "| type | kind | meaning | fields |\n| --- | --- | --- | --- |\n"
    ) + "".join(rows)


def generated() -> dict[Path, str]:
    architecture = ROOT / "docs" / "architecture.md"
    diagram = f"```mermaid\n{machine.diagram()}\n```"
    return {
        ROOT / "schemas" / "event.json": _json_schema(events.AnyEvent),
        ROOT / "schemas" / "task.json": _json_schema(TaskFile),
        ROOT / "schemas" / "evidence.json": _json_schema(Verdict),
        ROOT / "schemas" / "log.sql": schema_sql(),
        ROOT / "docs" / "cli.md": "\n".join([f"# Commands\n\n{NOTICE}\n", *_help_pages(main)]),
        ROOT / "docs" / "events.md": _event_page(),
        architecture: re.sub(r"```mermaid\n.*?```", diagram, architecture.read_text("utf-8"), flags=re.S),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
