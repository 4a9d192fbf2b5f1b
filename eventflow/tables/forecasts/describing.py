"""Writes the texts of a forecast's task package, and the files that its workspace starts with."""

import json
from importlib.resources import files
from pathlib import Path

from eventflow.tables.forecasts.origins import Origins
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.metrics import METRICS
from eventflow.tables.reading import listing
from eventflow.tables.sources import Source

EVALUATOR = '''"""Scores the forecasts from all origins."""

from pathlib import Path

from eventflow.tables.forecasts.answers import main

main(Path(__file__).parent)
'''

MANIFEST = """name = {name}
metric = "{metric}"
direction = "{direction}"
artifact = "submission.csv"

[evaluator]
command = ["python", "evaluate.py"]
timeout = "30m"

[rebuild]
command = "python train.py"
timeout = "24h"
"""

DATA_SECTION = """# The data and the submission

This section is exact. It overrides anything above about files, ids and the form of a submission.

Forecast {targets} for the next {horizon}. The score is {metric} ({title}){averaged}; {better} is better.

- `data/train.csv`: all that is known at the first origin, `{time}` {origin}. Each series has a row for every
  period since its first value, with an empty target for a gap. `{period}` numbers the periods.
- `data/test.csv`: the {horizon} after the origin, series by series.
- Both are UTF-8 with commas, decimal points and ISO dates. Only an empty cell is missing, so read them with
  `keep_default_na=False, na_values=[""]`. `{key}` is an arbitrary key.
{facts}
- `data/columns.json` has the origin, the horizon, the seasons, and each column's role and kind.

Write `submission.csv` like `data/sample_submission.csv`: a row for each test row, with `{key}` and {targets}.

`submit` does not read your `submission.csv`. It runs the `command` that you give, such as `python train.py`,
{runs} times, so keep one run short. Each run is for one origin, in a clean copy of the workspace, with
`data/` as it stood then, and no network or GPU. The first {searches} give your score. The later ones give a
holdout score that you never see, and the real forecast. All must succeed, and you see only the first one's
errors. Rely on no date, key or row count. Later origins may have other series, with little history or none.

`train.py` starts as the seasonal naive forecast, which scores {seasonal:.5g}. The last value scores
{naive:.5g}. `solution/lags.py` reads the series as matrices, and makes rows of lags for any regressor; its
first lines show how. So few windows are easily overfitted: validate on earlier origins of your own too.
"""


def write_texts(
    source: Source, schema: Schema, origins: Origins, floors: dict[str, float], into: Path
) -> None:
    """`floors` has the search scores of the `naive` and `seasonal` forecasts."""
    metric = METRICS[schema.metric]
    section = DATA_SECTION.format(
        targets=listing(schema.targets),
        horizon=schema.calendar.count(schema.horizon),
        metric=schema.metric,
        title=metric.title,
        averaged=", averaged over the targets" if len(schema.targets) > 1 else "",
        better="lower" if metric.direction == "minimize" else "higher",
        time=schema.time,
        origin=schema.calendar.name(origins.search[0]),
        period=schema.period,
        key=schema.key,
        facts="\n".join(f"- {fact}" for fact in _facts(schema)),
        runs=len(origins.search) + len(origins.holdout) + 1,
        searches=len(origins.search),
        **floors,
    )
    name = json.dumps(source.name, ensure_ascii=False)
    manifest = MANIFEST.format(name=name, metric=schema.metric, direction=metric.direction)
    (into / "task.md").write_text(f"{source.description().strip()}\n\n{section}".lstrip(), encoding="utf-8")
    (into / "task.toml").write_text(manifest, encoding="utf-8")
    (into / "evaluate.py").write_text(EVALUATOR)
    # These are fingerprinted: after a change to one, an earlier run's package cannot be built again.
    (into / "start" / "solution").mkdir(parents=True)
    library = files("eventflow.tables.forecasts.solution")
    for file, place in (("naive.py", "train.py"), ("lags.py", "solution/lags.py")):
        (into / "start" / place).write_bytes((library / file).read_bytes())


def _facts(schema: Schema) -> list[str]:
    seasons = " and ".join(map(str, schema.calendar.seasons))
    facts = [
        f"A series is named by {listing(schema.series)}." if schema.series else "There is one series.",
        f"Likely seasons, in periods: {seasons}." if seasons else "The calendar suggests no season.",
    ]
    roles = {
        "The same throughout each series": schema.static,
        "Known ahead, and so in both files": schema.known,
        "Known only up to the origin": schema.past,
    }
    return facts + [f"{role}: {listing(names, 20)}." for role, names in roles.items() if names]
