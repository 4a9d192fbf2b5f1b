"""Where things go in a chart of several runs' best scores. Positions are percentages, as in `charts`."""

from typing import Literal, NamedTuple

from eventflow.ui.charts import axis_labels, score_range, ticks
from eventflow.ui.run_list import Row

Unit = Literal["time", "cost"]
_LARGEST = 1e300  # A score beyond it would overflow the arithmetic.


class Curve(NamedTuple):
    place: int  # Of its run in the group.
    row: Row
    path: str
    end: tuple[float, float]


class Chart(NamedTuple):
    unit: Unit
    curves: list[Curve]
    xs: list[tuple[float, str]]
    ys: list[tuple[float, str]]


def charts_of(rows: list[Row]) -> list[Chart]:
    """The best so far over time and, for the runs whose calls all had a price, over cost."""
    drawn = {
        place: row
        for place, row in enumerate(rows)
        if row.records and all(abs(record.score) < _LARGEST for record in row.records)
    }
    if not drawn:
        return []
    scale = _scale(list(drawn.values()))
    charts = [_chart("time", drawn, scale)]
    priced = {place: row for place, row in drawn.items() if row.cost is not None}
    if any(row.cost for row in priced.values()):
        charts.append(_chart("cost", priced, scale))
    return charts


def _scale(rows: list[Row]) -> tuple[float, float]:
    """A broken first draft may be off the scale, but no run's best is."""
    ranges: list[float] = []
    for row in rows:
        scores = [round(record.score, 300) for record in row.records]
        ranges += score_range(scores, scores[-1], 0, row.floor) if len(scores) > 1 else scores
    low = min(ranges)
    high = max(ranges)
    margin = abs(high) / 10 or 1
    if high > low:
        margin = max((high - low) / 20, abs(high) * 1e-9)
    return low - margin, high + margin


def _chart(unit: Unit, rows: dict[int, Row], scale: tuple[float, float]) -> Chart:
    low, high = scale
    totals = {place: row.clock_ms if unit == "time" else row.cost or 0 for place, row in rows.items()}
    end = max(totals.values()) or 1

    def x(spent: float) -> float:
        return round(100 * spent / end, 2)

    def y(score: float) -> float:
        return round(100 * min(max((high - score) / (high - low), -1), 2), 2)

    curves = []
    for place, row in rows.items():
        (left, top), *steps = [(x(getattr(record, unit)), y(record.score)) for record in row.records]
        path = "".join([f"M{left} {top}", *(f"H{at}V{height}" for at, height in steps)])
        last = x(totals[place]), y(row.records[-1].score)
        curves.append(Curve(place, row, f"{path}H{last[0]}", last))
    return Chart(
        unit, curves, axis_labels(end, unit), [(y(tick), f"{tick:.10g}") for tick in ticks(low, high)]
    )
