"""The file operations behind a table run's final answer: blend, rerun, deliver and rebuild."""

import json
import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from eventflow.core.errors import EventflowError
from eventflow.core.estimates import standard_error
from eventflow.core.review import Holdout
from eventflow.tables import blending, submission
from eventflow.tables.charts import review_charts
from eventflow.tables.metrics import METRICS, mean_score
from eventflow.tables.scoring import Answers
from eventflow.tables.submission import Array, Form, InvalidSubmission
from eventflow.tasks.kind import Blend
from eventflow.tasks.listing import walk

# A rerun may move predictions by this share of their spread. Shuffled ones move by 1.4, constant ones by 1.
MAX_MOVE = 0.75
MAX_ERROR_GROWTH = 1.5
MAX_CHANGED_TEXTS = 0.2
MAX_KEPT_DATA_BYTES = 100 * 2**20
MAX_KEPT_DATA_FILES = 5000


class TablePackage:
    """A package that `build_package` wrote. Nothing here changes it."""

    def __init__(self, folder: Path) -> None:
        self._data = folder / "data"
        self._private = folder / "private"
        self._answers = Answers(self._private)
        self._form = self._answers.form

    def blend(self, candidates: Sequence[Path]) -> Blend:
        answers = self._answers
        form = self._form
        chosen = self.weigh(candidates)
        kept_back = self._average([candidates[i] for i in chosen], list(chosen.values()))[answers.places]
        return Blend(
            [chosen.get(place, 0.0) for place in range(len(candidates))],
            answers.score(kept_back, answers.is_search),
            self.holdout(kept_back),
            review_charts(form, answers.truth[~answers.is_search], kept_back[~answers.is_search]),
        )

    def weigh(self, candidates: Sequence[Path]) -> dict[int, float]:
        """The weight of each member, by its place. Only the search rows count."""
        answers = self._answers
        form = self._form
        sign = 1 if METRICS[form.metric].direction == "minimize" else -1
        places = answers.places[answers.is_search]
        truth = answers.truth[answers.is_search]
        return blending.choose(
            (_read(path, form)[places] for path in candidates),
            lambda predictions: sign * mean_score(form.metric, truth, form.by_target(predictions)),
            rounds=1 if form.kind == "label" else blending.ROUNDS,  # Free text cannot be averaged.
        )

    def holdout(self, kept_back: Array) -> Holdout:
        part = ~self._answers.is_search
        cases = self._answers.cases(kept_back, part) or ()
        return Holdout(
            score=self._answers.score(kept_back, part),
            std_error=standard_error(cases) if cases else self._answers.standard_error(kept_back),
            cases=tuple(cases),
            chance=self._answers.chance(kept_back, part),
        )

    def mix(self, members: Sequence[Path], weights: Sequence[float], out: Path) -> None:
        submission.write_predictions(self._average(members, weights), self._form, out)

    def _average(self, members: Sequence[Path], weights: Sequence[float]) -> Array:
        return submission.weighted((_read(path, self._form) for path in members), weights, self._form)

    def full_data(self, into: Path) -> None:
        """A data view with all labelled rows for training, and the same test rows and keys."""
        submission.write_full_view(self._data, self._private / "kept_back.csv", self._form, into)

    def disagreement(self, before: Path, after: Path) -> str | None:
        """Why a rerun's output cannot replace the scored one, or None if it can.

        The rerun has seen the kept-back rows' labels, so those rows can show only that it has gone wrong.
        """
        try:
            new = submission.read_predictions(after, self._form)
        except InvalidSubmission as error:
            return f"its output is invalid: {error}"
        users = np.delete(np.arange(len(new)), self._answers.places)
        if len(users) or self._form.kind == "label":
            return self.drift(before, users, new[users])
        for name, was, now in zip(
            self._form.outputs, self._errors(_read(before, self._form)), self._errors(new), strict=True
        ):
            if now > MAX_ERROR_GROWTH * was + 1e-9:
                return f"its error in {name!r} rose from {was:.3g} to {now:.3g}, on rows that it has learnt"
        return None

    def _errors(self, predictions: Array) -> list[float]:
        """For each target, on the search rows."""
        answers = self._answers
        blocks = self._form.by_target(predictions[answers.places[answers.is_search]])
        errors = []
        for truth, block in zip(answers.truth[answers.is_search].T, blocks, strict=True):
            errors.append(
                _rms(block - (np.eye(block.shape[1])[truth] if self._form.classes else truth[:, None]))
            )
        return errors

    def drift(self, scored: Path, rows: Array, new: Array) -> str | None:
        """How `new` differs from these rows of a scored output by more than training again explains."""
        earlier = _read(scored, self._form)
        old = earlier[rows]
        if not len(old):
            return None
        if self._form.kind == "label":
            changed = float(np.mean(old != new))
            return f"it changes {changed:.0%} of the predictions" if changed > MAX_CHANGED_TEXTS else None
        blocks = (self._form.by_target(matrix) for matrix in (earlier, old, new))
        for name, error_rms, whole, was, now in zip(
            self._form.outputs, self._errors(earlier), *blocks, strict=True
        ):
            spread = _rms(whole - whole.mean(axis=0))
            # More rows move a model by less than its own error, and by less than its predictions vary.
            limit = max(min(MAX_MOVE * spread, 1.5 * error_rms), 0.1 * spread, 0.05 * error_rms)
            if (move := _rms(now - was)) > limit:
                return (
                    f"its predictions of {name!r} moved by {move:.3g}, where up to {limit:.3g} is plausible"
                )
        return None

    def deliver(self, artifact: Path, out: Path) -> None:
        """The user's test rows in their order and form; with no test file, the kept-back rows."""
        _, *rows = submission.read_rows(self._private / "rows.csv")
        submission.deliver(_read(artifact, self._form), self._form, rows, out)

    def deliver_in_place(self, artifact: Path) -> None:
        keyed = artifact.rename(artifact.with_name("keyed.csv"))
        self.deliver(keyed, artifact)
        keyed.unlink()

    def write_rebuild(
        self, result: Path, members: Sequence[tuple[str, str, float]], refitted: Collection[str], home: Path
    ) -> None:
        """Make `python rebuild.py` work in `result`, whose `code/` holds the members' folders.

        `refitted` names the members that were run on all labelled rows. `result` will be moved to `home`.
        """
        notes = result / "rebuild"
        for name in ("form.json", "rows.csv", "kept_back.csv"):
            _copy(self._private / name, notes / name, home / "rebuild" / name)
        shutil.copyfile(submission.__file__, result / "rebuild.py")
        data = os.path.relpath(self._data.resolve(), home.resolve())
        if _is_small(self._data):
            data = "rebuild/data"
            for name, path in walk(self._data):
                _copy(Path(path), result / data / name, home / data / name)
        recipes = [
            {"folder": folder, "command": command, "weight": weight, "all_rows": folder in refitted}
            for folder, command, weight in members
        ]
        recipe = {"data": data, "members": recipes}
        (notes / "members.json").write_text(json.dumps(recipe, indent=1))


def has_test_rows(package: Path) -> bool:
    """Whether the user gave unlabelled rows to predict."""
    try:
        return bool(json.loads((package / "private" / "inputs.json").read_bytes())["has_test_rows"])
    except (OSError, ValueError) as error:
        raise EventflowError(f"{package} is damaged: {error}.") from error


def _copy(source: Path, target: Path, previous: Path) -> None:
    """Give the result a copy of its own, since an edit through a link would change the run.

    `previous` is the copy in the result that is about to be replaced. If nobody has edited or linked it, the
    new result takes it over, so the data is copied once and not at each new best.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    original = source.stat()
    with suppress(OSError):
        old = previous.lstat()
        is_unedited = (old.st_size, old.st_mtime_ns) == (original.st_size, original.st_mtime_ns)
        if is_unedited and old.st_nlink == 1 and not os.path.samefile(previous, source):
            os.link(previous, target)
            return
    shutil.copy2(source, target)


def _read(artifact: Path, form: Form) -> Array:
    try:
        return blending.read_scored(artifact, form)
    except InvalidSubmission as error:
        raise EventflowError(f"The model's predictions are invalid: {error}.") from error


def _rms(differences: Array) -> float:
    return float(np.sqrt(np.mean(differences**2)))


def _is_small(folder: Path) -> bool:
    size_bytes = 0
    for count, path in enumerate(folder.rglob("*")):
        size_bytes += path.stat().st_size
        if count > MAX_KEPT_DATA_FILES or size_bytes > MAX_KEPT_DATA_BYTES:
            return False
    return True
