"""A run drawn for a terminal. All that a model or a command wrote goes in as `Text`, never as markup."""

import re
import time
from pathlib import Path

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from eventflow.audit.status import WorkerStatus, condition, storage_by_holder
from eventflow.core.state import RunState
from eventflow.core.units import format_size, format_within, headline
from eventflow.store.folder import RunFolder
from eventflow.store.history import History
from eventflow.ui import lineage
from eventflow.ui.dashboard import PHASE_LABELS, Dashboard, dashboard_of
from eventflow.ui.escaping import printable
from eventflow.ui.outcome import result_and_next_steps
from eventflow.ui.phrases import count, which_is_better

_STYLES = {"running": "cyan", "ended": "blue", "paused": "yellow", "crashed": "red"}
_VERDICT_STYLES = {"better": "bold green", "unclear": "bold", "worse": "bold red"}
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


def spark(trend: list[float]) -> str:
    """A sparkline. Its scale is not linear, so that a bad first draft does not flatten the rest."""
    if len(trend) < 2:
        return ""
    top = trend[-1]
    span = trend[-1] - trend[0]
    return "".join(_SPARKS[round(7 * (1 - min(1, (top - one) / span) ** 0.4))] for one in trend)


def draw_dashboard(run: Path, board: Dashboard, stored: str = "") -> RenderableType:
    grid = Table.grid(padding=(0, 2), expand=True)
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(ratio=1)
    grid.add_row("best", _line((board.best, "bold")))
    if len(board.trend) > 1:
        grid.add_row("trend", _line((spark(board.trend), "blue")))
    grid.add_row("cost", _line(board.cost))
    for name, share, words in board.budgets:
        cells = round(share * _BAR_CELLS)
        grid.add_row(name, _line(("━" * cells, "blue"), ("─" * (_BAR_CELLS - cells), "dim"), f"  {words}"))
    if stored:
        grid.add_row("stored", Text(stored))
    if board.now == "running":
        grid.add_row("leases", _line("; ".join(board.leases) or "none"))
    for worker in board.workers:
        _add_worker(grid, run, worker, output_lines=3 if len(board.workers) < 4 else 1)
    title = Text.assemble(
        ("● ", _STYLES[board.now]), (printable(board.task), "bold"), f"  {printable(board.status_sentence)}"
    )
    claim = Text(printable(board.claim), style=_VERDICT_STYLES[board.verdict])
    cautions = [Text(printable(line), style="yellow") for line in board.cautions]
    return Group(claim, *cautions, title, grid)


def _add_worker(grid: Table, run: Path, worker: WorkerStatus, *, output_lines: int) -> None:
    place = f"  {worker.role}, branch {worker.branch}" if worker.branch else ""
    grid.add_row(_line((worker.worker, "not dim bold")), _line(PHASE_LABELS[worker.phase], (place, "dim")))
    if worker.retrying:
        grid.add_row("", _line((f"retrying: {headline(worker.retrying, 400)}", "yellow")))
    for command in worker.commands:
        sign = "queued: " if command.queued else "$ "
        grid.add_row("", _line((sign + headline(command.command, 200), "cyan")))
        # Read here, on the drawing thread, so that the controller never waits for the file.
        output = RunFolder(run).latest_output(worker.worker, command.seq).splitlines()
        for line in output[-output_lines:]:
            grid.add_row("", _line((f"│ {line[:500]}", "dim")))


def tree(state: RunState, online: set[int]) -> list[Text]:
    rows = lineage.rows(state)
    width = max(2 * row.lane for row in rows) + len(str(len(rows))) + 8
    scores = {stage.number: format_within(stage.score, stage.std_error) for stage in state.stages}
    digits = max(map(len, scores.values()))
    better = which_is_better(state.task.direction)
    basis = ", self-reported" if state.task.basis == "self-reported" else ""
    lines = [_line((f"{'○ start':{width}}  {state.task.metric}{basis}, {better}", "dim"))]
    for stage, lane, forks, _ in rows:
        rails = "│ " * (lane - 1) + "├─" if forks else "│ " * lane
        marks = lineage.marks(state, stage, online)
        style = "bold blue" if "best" in marks else ""
        name = f"{f'● stage {stage.number}':{width - len(rails)}}  {scores[stage.number]:{digits}}  "
        tags = "".join(f"[{mark}] " for mark in marks)
        where = f"{stage.worker}  " if len(state.workers) > 1 else ""
        parts = [(rails, "dim"), (name, style), (where, "dim"), (tags, style or "yellow")]
        lines.append(_line(*parts, headline(stage.card.summary, 160)))
    return lines


def _storage_summary(history: History, state: RunState) -> str:
    total = f"{count(state.seq, 'event')}, {format_size(history.blobs.stored_bytes())}"
    if (shares := storage_by_holder(history, state)) is None:
        return f"{total}; `eventflow gc --dry-run` says what can be dropped"
    held = ", ".join(f"{name} {format_size(size)}" for name, size in shares.items() if size)
    return f"{total}\nuncompressed: {held}"


def show_status(history: History, state: RunState, *, watch: bool) -> None:
    console = Console()
    run = history.path
    if watch and console.is_interactive:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while condition(history, state) == "running":
                live.update(draw_dashboard(run, dashboard_of(state, "running")), refresh=True)
                time.sleep(0.5)
    while watch and condition(history, state) == "running":
        show(draw_dashboard(run, dashboard_of(state, "running")), "")
        time.sleep(2)
    now = condition(history, state)
    show(draw_dashboard(run, dashboard_of(state, now), _storage_summary(history, state)))
    if now != "running":
        print(printable(result_and_next_steps(history, state, now)))


def news_line(line: str) -> RenderableType:
    """An event's text wraps in a column beside its time and worker. A notice has neither."""
    if not (match := re.fullmatch(r"( *[\d.hms]+  (?:w\d+)? +)(.*)", line)):
        return Text(line)
    words = Text(match[2])
    grid = Table.grid()
    for pattern, style in (
        (r"^\$ .*", "dim"),
        (r"^stage \d+", "bold blue"),
        ("^rejected|^caution", "yellow"),
    ):
        words.highlight_regex(pattern, style)
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text(match[1]), words)
    return grid
