"""Where things go in the charts. Positions are percentages, so that a chart fits any width."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from eventflow.core.state import RunState
from eventflow.core.units import format_duration
from eventflow.core.values import gain
from eventflow.ui.history_index import GateRecord, HistoryIndex

_TIME_STEPS_MS = [
    1000 * s for s in (0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200)
]
_FEW_SCORES = 12
_FINEST = 0.15  # Of the width, in percent. Spans that are closer are drawn as one.


def ticks(low: float, high: float, steps: Iterable[float] = ()) -> list[float]:
    """At most eight round values."""
    least = (high - low) / 7
    power = 10.0 ** math.floor(math.log10(least))
    step = next(step for step in (*steps, power, 2 * power, 5 * power, 10 * power) if step >= least)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def axis_labels(end: float, unit: str) -> list[tuple[float, str]]:
    def label(value: float) -> str:
        if unit == "time":
            return format_duration(value).replace(".0s", "s").replace("m00s", "m").replace("h00m", "h")
        if unit == "cost":
            return f"${value:g}"
        return f"{value / 1e6:g}M" if end > 2e6 else f"{value / 1e3:g}k"

    steps = _TIME_STEPS_MS if unit == "time" else []
    return [(round(100 * at / end, 2), label(at)) for at in ticks(0, end, steps)]


def score_range(
    scores: list[float], best: float, error: float, floor: float | None = None
) -> tuple[float, float]:
    """The range of the score axis, without outliers such as a broken first draft.

    An outlier is over three times as far from the best as the upper quartile of the scores.
    Among few scores the floor is always shown, as the step from it may be most of the gain.
    """
    distances = sorted(abs(score - best) for score in set(scores))
    upper_quartile = distances[(len(distances) - 1) * 3 // 4]
    reach = 3 * max(upper_quartile, error) or math.inf
    kept = [score for score in scores if abs(score - best) <= reach]
    if floor is not None and len(distances) <= _FEW_SCORES:
        kept.append(_bounded(floor))
    low = min(kept) - abs(error)
    high = max(kept) + abs(error)
    margin = max((high - low) * 0.08, abs(best) * 1e-9) if high > low else abs(best) / 10
    if margin == 0:
        margin = 1
    return low - margin, high + margin


def score_charts(state: RunState, verdicts: list[GateRecord]) -> list[dict[str, Any]]:
    """Score over time and, once a model was called, over cost, or over tokens where no price is known."""
    axes: list[tuple[str, float, Callable[[GateRecord], float]]] = [
        ("time", state.clock_ms, lambda v: v.gate.clock_ms)
    ]
    if state.resources.cost:
        axes.append(("cost", state.resources.cost, lambda v: v.cost))
    elif state.resources.tokens:
        axes.append(("tokens", state.resources.tokens, lambda v: v.tokens))
    return [_score_chart(state, verdicts, *axis) for axis in axes] if state.best else []


def _score_chart(
    state: RunState, verdicts: list[GateRecord], unit: str, end: float, spent: Callable[[GateRecord], float]
) -> dict[str, Any]:
    assert state.best is not None
    # Scores near the largest float would overflow the arithmetic below.
    scored = [(v, _bounded(score)) for v in verdicts if (score := v.score) is not None]
    error = _bounded(state.best.std_error or 0)
    end = end or 1
    floor = state.floor_to_beat
    scores = [score for _, score in scored]
    low, high = score_range(scores, _bounded(state.best.score), error, floor.score if floor else None)

    def y(score: float) -> float:
        return round(100 * min(max((high - score) / (high - low), 0), 1), 2)

    points: dict[object, dict[str, Any]] = {}
    line = ""  # The SVG path of the best score so far.
    record: float | None = None
    for verdict, score in scored:
        x = round(100 * spent(verdict) / end, 2)
        error = verdict.gate.std_error or verdict.evaluated.evidence.std_error or 0
        kept = verdict.gate.accepted and verdict.gate.stage not in state.withdrawn
        leads = record is None or gain(state.task.direction, score, record) > 0
        if kept and leads and verdict.gate.best is not False:
            line += f"H{x}V{y(score)}" if line else f"M{x} {y(score)}"
            record = score
        point = {"x": x, "y": y(score), "score": score, "verdict": verdict, "kept": kept}
        # Rejections that would hide each other are drawn once.
        spot = verdict.gate.stage or (round(x), round(y(score) / 2))
        points[spot] = point | {"bar": (y(score + error), y(score - error)), "off": not low <= score <= high}
    return {
        "unit": unit,
        "points": sorted(points.values(), key=lambda point: point["verdict"].gate.accepted),
        "line": f"{line}H100",
        "xs": axis_labels(end, unit),
        "ys": [(y(tick), f"{tick:.10g}") for tick in ticks(low, high)],
        "floor": y(floor.score) if floor and low <= floor.score <= high else None,
        "off": sum(not low <= score <= high for score in scores),
    }


def _bounded(number: float) -> float:
    return round(min(max(number, -1e300), 1e300), 300)


def timeline(state: RunState, index: HistoryIndex) -> dict[str, Any]:
    """A lane for each worker, with its branches, its calls to the model and its leases."""
    end = state.clock_ms or 1

    def bars(spans: list[tuple[int, int]]) -> list[tuple[float, float]]:
        merged: list[list[float]] = []
        for left, right in ((100 * max(first, 0) / end, 100 * last / end) for first, last in sorted(spans)):
            if merged and left - merged[-1][1] < _FINEST:
                merged[-1][1] = max(merged[-1][1], right)
            else:
                merged.append([left, right])
        return [(round(left, 2), round(max(right - left, _FINEST), 2)) for left, right in merged]

    lanes = []
    held = [request.lease for request in state.lease_requests.values() if request.lease]
    for name in [*state.workers, None]:
        leases = index.spans[name, "lease"] + [(one.clock_ms, end) for one in held if one.worker == name]
        branches = []
        for branch in state.branches:
            if branch.opened.worker == name:
                ended_ms = closing.clock_ms if (closing := branch.ended or state.ending) else end
                left, width = bars([(branch.opened.clock_ms, ended_ms)])[0]
                branches.append((branch.opened, left, width))
        if branches or leases:
            calls = bars(index.spans[name, "model"])
            lanes.append(
                {"name": name or "final", "branches": branches, "model": calls, "lease": bars(leases)}
            )
    return {"lanes": lanes, "xs": axis_labels(end, "time")}
