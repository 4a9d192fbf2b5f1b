"""Rendering a page about one run from its template."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup
from msgspec.structs import replace

from eventflow.audit import status
from eventflow.core import findings, units
from eventflow.core.claims import current_claim
from eventflow.core.state import RunState
from eventflow.models.values import text_in
from eventflow.runtime.result.summary import validation
from eventflow.ui import (
    activity,
    charts,
    dashboard,
    directions,
    event_lines,
    highlighting,
    lineage,
    offers,
    passages,
    phrases,
    review,
    submissions,
)
from eventflow.ui.escaping import printable, printable_value
from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.stored_content import listing, spelled_out, text_of
from eventflow.ui.trouble import needs_attention, troubles

STATIC = Path(__file__).with_name("static")


def _with_code(sentence: str) -> Markup:
    """What stands between backticks is set as code."""
    parts = re.split("`([^`]+)`", printable(sentence))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts)
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=printable_value,
    )
    environment.globals.update(phrases=phrases, charts=charts, lineage=lineage, dashboard=dashboard)
    environment.globals.update(
        activity=activity, directions=directions, offers=offers, submissions=submissions
    )
    environment.globals.update(validation=validation, listing=listing, text_of=text_of, text_in=text_in)
    environment.globals.update(troubles=troubles, needs_attention=needs_attention, spelled_out=spelled_out)
    environment.globals.update(worker_statuses=status.workers, findings=findings, review=review)
    environment.globals.update(current_claim=current_claim, SHELL=highlighting.SHELL, DIFF=highlighting.DIFF)
    environment.tests.update(failure=passages.is_failure)
    environment.filters.update(
        score=units.format_score,
        error=units.format_error,
        within=units.format_within,
        duration=units.format_duration,
        size=units.format_size,
        headline=units.headline,
        clip=units.clip,
        cost=phrases.format_cost,
        count=phrases.count,
        describe=event_lines.describe,
        highlight=highlighting.as_html,
        gate_words=phrases.gate_words,
        with_code=_with_code,
        sentence=lambda words: words[:1].upper() + words[1:],
        json=lambda value: msgspec.json.format(msgspec.json.encode(value)).decode(),
    )
    return environment


def render(page: str, index: HistoryIndex, state: RunState, now: status.RunCondition, **values: Any) -> str:
    silence_ms = activity.silence_ms(index.history, state) if now == "running" else 0
    state = replace(state, clock_ms=state.clock_ms + silence_ms)
    shared = {
        "page": page,
        "index": index,
        "history": index.history,
        "verdicts": [one for one in index.verdicts if one.seq <= state.seq],
        "state": state,
        "now": now,
        "board": dashboard.dashboard_of(state, now),
        "silence_ms": silence_ms,
        "online": status.networked_stages(index.history),
    }
    return _environment().get_template(f"{page}.html").render(shared | values)
