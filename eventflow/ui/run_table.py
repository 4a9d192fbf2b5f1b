"""The list of runs, drawn for a terminal."""

from rich.cells import cell_len, set_cell_size

from eventflow.core.units import format_duration
from eventflow.ui.escaping import printable
from eventflow.ui.phrases import count, format_cost
from eventflow.ui.run_list import Listing, Row, differences
from eventflow.ui.terminal import spark

_HEADINGS = ("run", "state", "best", "trend", "cost", "time", "researcher", "claim")
_TREND_BARS = 8


def run_table(listing: Listing) -> str:
    """Nothing is cut, so that a run's path can be copied into the next command."""
    blocks = []
    for goal, rows in listing.groups.items():
        table = [_HEADINGS, *map(_cells, rows)]
        widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
        lines = [_one_line(f"{goal.task}: {goal.measure}")]
        lines += ["  ".join(["", *map(set_cell_size, cells, widths)]).rstrip() for cells in table]
        if warning := differences(rows):
            lines.append(f"  {warning}")
        blocks.append("\n".join(lines))
    if listing.unread:
        lines = [_one_line(f"  {one.path}: {one.problem}") for one in listing.unread]
        blocks.append("\n".join(["Not read:", *lines]))
    return "\n\n".join(blocks)


def _cells(row: Row) -> tuple[str, ...]:
    cautions = f"; {count(len(row.board.cautions), 'caution')}" if row.board.cautions else ""
    cells = (
        str(row.path),
        row.now,
        row.best,
        spark(row.board.trend[-_TREND_BARS:]),
        format_cost(row.cost),
        format_duration(row.clock_ms),
        row.researcher,
        row.claim + cautions,
    )
    return tuple(map(_one_line, cells))


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
