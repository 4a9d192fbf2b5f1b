"""A run drawn for a terminal. All that a model or a command wrote goes in as `Text`, never as markup."""

import re
import time
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from eventflow.audit.status import condition
from eventflow.core.state import RunState
from eventflow.core.units import format_score, headline
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.ui import lineage
from eventflow.ui.glance import DOING, Glance, glance
from eventflow.ui.text import printable, stored, whereabouts

_STYLES = {"running": "green", "ended": "blue", "paused": "yellow", "crashed": "red"}
_BAR_CELLS = 20
_SPARKS = "▁▂▃▄▅▆▇█"


def show(*lines: RenderableType) -> None:
    """A terminal cuts a line that is too long. A pipe gets all of it."""
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    with console.capture() as captured:
        console.print(Group(*lines))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _line(*parts: str | tuple[str, str]) -> Text:
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    styled = ((printable(words), style) for words, style in pairs)
    return Text.assemble(*styled, no_wrap=True, overflow="ellipsis")


def _spark(trend: list[float]) -> str:
    """Heights go by the root of the distance from the best, so that a bad first draft flattens nothing."""
    if len(trend) < 2:
        return ""
    top, span = trend[-1], trend[-1] - trend[0]
    return "".join(_SPARKS[round(7 * (1 - min(1, (top - one) / span) ** 0.4))] for one in trend) + "  "


def dashboard(run: Path, seen: Glance, stored: str = "") -> RenderableType:
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(ratio=1)
    grid.add_row("best", _line((seen.best, "bold")))
    if seen.lead or len(seen.trend) > 1:
        grid.add_row("trend", _line((_spark(seen.trend), "green"), seen.lead))
    grid.add_row("cost", _line(seen.cost))
    for name, share, words in seen.budgets:
        cells = round(share * _BAR_CELLS)
        grid.add_row(name, _line(("━" * cells, "blue"), ("─" * (_BAR_CELLS - cells), "dim"), f"  {words}"))
    if stored:
        grid.add_row("stored", Text(stored))
    if seen.now == "running":
        grid.add_row("leases", _line("; ".join(seen.leases) or "none"))
    for worker in seen.workers:
        place = f"  {worker['role']}, branch {worker['branch']}" if worker["branch"] else ""
        grid.add_row(_line((worker["worker"], "not dim bold")), _line(DOING[worker["phase"]], (place, "dim")))
        if worker["retrying"]:
            grid.add_row("", _line((f"retrying: {headline(worker['retrying'], 400)}", "yellow")))
        for command in worker["commands"]:
            sign = "queued: " if command["queued"] else "$ "
            grid.add_row("", _line((sign + headline(command["command"], 200), "cyan")))
            output = RunFolder(run).latest_output(worker["worker"], command["seq"]).splitlines()
            for line in output[-3 if len(seen.workers) < 4 else -1 :]:
                grid.add_row("", _line((f"│ {line[:500]}", "dim")))
    title = Text.assemble(
        ("● ", _STYLES[seen.now]), (printable(seen.task), "bold"), f"  {printable(seen.standing)}"
    )
    return Group(title, grid)


def tree(state: RunState, online: set[int]) -> list[Text]:
    rows = lineage.rows(state)
    width = max(2 * row.lane for row in rows) + len(str(len(rows))) + 8
    digits = max(len(format_score(stage.score)) for stage in state.stages)
    better = "lower" if state.task.direction == "minimize" else "higher"
    lines = [_line((f"{'○ start':{width}}  {state.task.metric}, {better} is better", "dim"))]
    for stage, lane, forks, _ in rows:
        rails = "│ " * (lane - forks) + "├─" * forks
        marks = lineage.marks(state, stage, online)
        style = "bold green" if "best" in marks else ""
        name = f"{f'● stage {stage.number}':{width - len(rails)}}  {format_score(stage.score):{digits}}  "
        tags = "".join(f"[{mark}] " for mark in marks)
        where = f"{stage.worker}  " * (len(state.workers) > 1)
        parts = (rails, "dim"), (name, style), (where, "dim"), (tags, style or "yellow")
        lines.append(_line(*parts, headline(stage.card.summary, 160)))
    return lines


def show_status(history: History, state: RunState, *, watch: bool) -> None:
    console, run = Console(), history.path
    if watch and console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while condition(history, state) == "running":
                live.update(dashboard(run, glance(state, "running")), refresh=True)
                time.sleep(0.5)
    while watch and condition(history, state) == "running":
        show(dashboard(run, glance(state, "running")), "")
        time.sleep(2)
    now = condition(history, state)
    show(dashboard(run, glance(state, now), stored(history, state)))
    if now != "running":
        print(whereabouts(history, state, now))


def news_line(line: str) -> RenderableType:
    """An event's words wrap clear of its time and worker. A notice has neither."""
    if not (match := re.fullmatch(r"( *[\d.hms]+  (?:w\d+)? +)(.*)", line)):
        return Text(line)
    words, grid = Text(match[2]), Table.grid()
    for pattern, style in ((r"^\$ .*", "dim"), (r"^stage \d+", "bold green"), ("^rejected", "yellow")):
        words.highlight_regex(pattern, style)
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text(match[1]), words)
    return grid
