"""A forecast's final answer. The best few are averaged, and saved with the history."""

import dataclasses
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from eventflow.core.budget import BLEND_MEMBERS
from eventflow.core.errors import EventflowError
from eventflow.core.final_answer import Candidate
from eventflow.core.review import Chart, Series
from eventflow.tables.blending import read_scored
from eventflow.tables.final import TablePackage
from eventflow.tables.forecasts import imports, standalone
from eventflow.tables.forecasts.saved import digest
from eventflow.tables.forecasts.schema import Schema
from eventflow.tables.forecasts.windows import load_windows, window_numbers, write_view
from eventflow.tables.model import bundling
from eventflow.tables.submission import Array, Form, average, read_predictions
from eventflow.tasks.kind import Blend, ModelWriter

SHARPNESS = 16  # An error 4.4% above the best halves a weight.
LEAST_SHARE = 0.02  # Of the best one's weight.


class ForecastPackage(TablePackage):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._schema = Schema.load(self._private)
        self._windows = load_windows(folder / "origins")

    def weigh(self, candidates: Sequence[Path]) -> dict[int, float]:
        """By each one's own error. Weights that are fitted to a few windows mostly learn their bias."""
        answers = self._answers
        errors = []
        for path in candidates:
            score = answers.score(read_scored(path, self._form)[answers.places], answers.is_search)
            errors.append(max(score if self._schema.direction == "minimize" else 1 - score, 1e-300))
        best = sorted(range(len(errors)), key=errors.__getitem__)[:BLEND_MEMBERS]
        shares = {place: (errors[best[0]] / errors[place]) ** SHARPNESS for place in best}
        shares = {place: share for place, share in shares.items() if share >= LEAST_SHARE}
        return {place: share / sum(shares.values()) for place, share in shares.items()}

    def blend(self, candidates: Sequence[Path]) -> Blend:
        """Its trivial reference is the seasonal naive forecast."""
        blend = super().blend(candidates)
        answers = self._answers
        seasonal = read_predictions(self._private / "seasonal.csv", self._form)[answers.places]
        assert blend.holdout is not None
        naive = "seasonal naive forecast" if self._schema.season > 1 else "naive forecast"
        holdout = replace(
            blend.holdout,
            chance=answers.score(seasonal, ~answers.is_search),
            reference=f"The {naive}",
        )
        blended = average(candidates, blend.weights, self._form)[answers.places]
        lines = {"true": answers.truth, "final answer": blended, naive: seasonal}
        return dataclasses.replace(blend, holdout=holdout, charts=(self._over_time(lines), *blend.charts))

    def _over_time(self, lines: dict[str, Array]) -> Chart:
        """Of the first target. Each line has a row for each kept-back row."""
        horizon = self._schema.horizon
        is_held = ~self._answers.is_search
        places = self._answers.places[is_held]
        windows = window_numbers(self._windows, places)
        steps, order = np.unique((windows - windows[0]) * horizon + places % horizon + 1, return_inverse=True)
        series = tuple(
            Series(name=name, x=tuple(steps.tolist()), y=tuple(np.bincount(order, rows[is_held, 0]).tolist()))
            for name, rows in lines.items()
        )
        return Chart(
            kind="lines",
            title="The holdout over time",
            caption="Summed over the series that have a value in the period.",
            series=series,
            x_label=f"periods after {self._windows[windows[0]].origin}",
            y_label=self._schema.targets[0],
        )


class ForecastModelWriter(ModelWriter):
    """Each member's command has already run from a clean copy at every origin, so the trial repeats none."""

    entry = None

    def __init__(self, package: Path, command: str) -> None:
        self._package = package
        self._command = command

    def write(self, members: Sequence[tuple[Candidate, float]], model: Path, trial: Path) -> str:
        self._weights = {member.name: weight for member, weight in members}
        self._libraries = bundling.bundle(model, standalone)
        recipes = [
            {"name": member.name, "command": member.command or self._command, "weight": weight}
            for member, weight in members
        ]
        (model / "model.json").write_text(json.dumps({"members": recipes}, indent=1))
        for name in ("schema.json", "given.csv"):
            shutil.copyfile(self._package / "private" / name, model / name)
        trial.mkdir()
        shutil.copyfile(imports.__file__, trial / "imports.py")
        return "python imports.py"

    def check(self, delivered: Mapping[str, Path], model: Path, trial: Path) -> tuple[Chart, ...]:
        if not (trial / "found.json").is_file():
            raise EventflowError("its requirements could not be listed")
        versions = self._libraries | json.loads((trial / "found.json").read_bytes())
        pins = {f"{name.lower()}=={version.partition('+')[0]}\n" for name, version in versions.items()}
        (model / "requirements.txt").write_text("".join(sorted(pins)))
        windows = load_windows(self._package / "origins")
        write_view(self._package / "origins", len(windows) - 1, trial / "view")
        paths = [delivered[name] for name in self._weights]
        forecasts = average(paths, list(self._weights.values()), Form.load(self._package / "private"))
        stored = {"view": digest(trial / "view"), "forecasts": forecasts[-windows[-1].rows :].tolist()}
        (model / "forecasts.json").write_text(json.dumps(stored))
        return ()
