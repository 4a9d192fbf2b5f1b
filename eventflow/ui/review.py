"""Where things go in the charts that review a final answer. Units are those of each picture's viewBox."""

from collections.abc import Sequence
from dataclasses import dataclass

from eventflow.core.review import Chart
from eventflow.ui.charts import ticks

WIDTH = 480
HEIGHT = 300
LEFT = 70
RIGHT = 464
TOP = 26
BOTTOM = 256


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float
    end: float

    def at(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self.at(value), short(value, 6)) for value in ticks(self.low, self.high)]


def short(value: float, digits: int = 3) -> str:
    if abs(value) >= 1e12:
        return f"{value:.3g}"
    for least, unit, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(value) >= least:
            return f"{value / unit:.{digits}g}{suffix}"
    return f"{float(f'{value:.{digits}g}'):g}"


def axes(chart: Chart) -> tuple[Axis, Axis]:
    """Lines of shares run from 0 to 1. All else fills the picture; an axis of errors has 0 in its middle."""
    xs = [x for series in chart.series for x in series.x]
    ys = [y for series in chart.series for y in series.y]
    if chart.kind == "lines" and all(0 <= value <= 1 for value in xs + ys):
        return Axis(0, 1, LEFT, RIGHT), Axis(0, 1, BOTTOM, TOP)
    if chart.guide == "zero":
        ys += [-y for y in ys]
    return Axis(*_span(xs), LEFT, RIGHT), Axis(*_span(ys), BOTTOM, TOP)


def _span(values: Sequence[float]) -> tuple[float, float]:
    low = min(values)
    high = max(values)
    margin = max((high - low) / 20, abs(high) * 1e-5) or 1
    return low - margin, high + margin
