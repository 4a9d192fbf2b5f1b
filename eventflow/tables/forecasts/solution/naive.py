"""The seasonal naive forecast: each period repeats the last known value at the same point of the season."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

SEASONAL = True


def read(path: Path) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**30)
    with path.open(encoding="utf-8", newline="") as file:
        yield from csv.DictReader(file)


def repeat(values: dict[int, float], period: int, origin: int, season: int) -> float:
    """`values` has a series' known values by period, in order. With none in that season, the last one."""
    start = origin - (origin - period) % season
    earlier = range(start, next(iter(values)) - 1, -season)
    return next((values[place] for place in earlier if place in values), values[next(reversed(values))])


def forecast(data: Path, seasonal: bool) -> list[list[float]]:
    """For each test row, a value for each target."""
    columns = json.loads((data / "columns.json").read_bytes())
    season = columns["seasons"][0] if seasonal and columns["seasons"] else 1
    known: dict[str, dict[tuple[str, ...], dict[int, float]]] = {name: {} for name in columns["targets"]}
    for row in read(data / "train.csv"):
        name = tuple(row[column] for column in columns["series"])
        for target in filter(row.get, known):
            known[target].setdefault(name, {})[int(row[columns["period"]])] = float(row[target])
    forecasts: list[list[float]] = []
    for row in read(data / "test.csv"):
        name = tuple(row[column] for column in columns["series"])
        forecasts.append([])
        for series in known.values():
            # A series with no value yet gets the mean of the others.
            alike = [series[name]] if name in series else series.values()
            values = [repeat(one, int(row[columns["period"]]), columns["origin"], season) for one in alike]
            forecasts[-1].append(sum(values) / max(len(values), 1))
    return forecasts


if __name__ == "__main__":
    sample = list(read(Path("data/sample_submission.csv")))
    with open("submission.csv", "w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow(sample[0])
        writer.writerows([key, *row] for key, row in enumerate(forecast(Path("data"), SEASONAL), 1))
