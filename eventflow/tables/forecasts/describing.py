"""Writes the texts of a forecast's task package, and the files that its workspace starts with."""

from importlib.resources import files
from pathlib import Path

from eventflow.tables import package_texts
from eventflow.tables.forecasts.origins import Origins
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.reading import listing
from eventflow.tables.sources import Source

REBUILD_SECTION = """
[rebuild]
command = "python train.py"
timeout = "24h"
"""

DATA_SECTION = """# The data and the submission

This section is exact. It overrides anything above about files, ids and the form of a submission.

Forecast {targets} for the next {horizon}. {score}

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
    section = DATA_SECTION.format(
        targets=listing(schema.targets),
        horizon=schema.calendar.count(schema.horizon),
        score=package_texts.score_sentence(schema.metric, schema.targets),
        time=schema.time,
        origin=schema.calendar.name(origins.search[0]),
        period=schema.period,
        key=schema.key,
        facts="\n".join(f"- {fact}" for fact in _facts(schema)),
        runs=len(origins.search) + len(origins.holdout) + 1,
        searches=len(origins.search),
        **floors,
    )
    package_texts.write_description(source, section, into)
    package_texts.write_manifest(source, schema.metric, into, REBUILD_SECTION)
    package_texts.write_evaluator(
        "eventflow.tables.forecasts.answers", "Scores the forecasts from all origins.", into
    )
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
