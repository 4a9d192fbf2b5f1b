"""What each column of a forecast's table is for. It is stored in the package, to read new rows by."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from eventflow.tables.forecasts.periods import Calendar
from eventflow.tables.submission import Form


@dataclass(frozen=True, kw_only=True)
class Schema:
    horizon: int
    metric: str
    direction: str
    calendar: Calendar
    series: list[str]  # The columns that name a series. None at all if there is only one.
    time: str
    targets: list[str]
    id: str | None  # The user's own name for a row.
    # The other columns, each with its kind.
    static: dict[str, str]  # The same throughout each series.
    known: dict[str, str]  # Known for the periods to forecast.
    past: dict[str, str]  # Known only up to the origin.
    # Two columns that eventflow adds: the row's key and the number of its period.
    key: str
    period: str
    # How the training file was read.
    habits: dict[str, str]
    missing: list[str]
    separator: str

    @classmethod
    def load(cls, folder: Path) -> "Schema":
        fields = json.loads((folder / "schema.json").read_bytes())
        return cls(**fields | {"calendar": Calendar(**fields["calendar"])})

    def save(self, folder: Path) -> None:
        (folder / "schema.json").write_text(json.dumps(asdict(self)))

    @property
    def index(self) -> list[str]:
        """The columns that tell the rows apart."""
        return [*self.series, self.period]

    @property
    def others(self) -> dict[str, str]:
        return self.static | self.known | self.past

    @property
    def season(self) -> int:
        return next(iter(self.calendar.seasons), 1)

    def form(self, rows: int, copied: list[str]) -> Form:
        """That of a submission with so many rows. `copied` are delivered beside the forecasts."""
        return Form(
            id=self.key,
            kind="regression",
            metric=self.metric,
            classes={},
            outputs={name: [name] for name in self.targets},
            assets=[],
            test_rows=rows,
            delivered=[
                *((name, None, None) for name in copied),
                *((name, name, None) for name in self.targets),
            ],
            escapes_formulas=True,
        )
