"""The file operations behind a table run's final answer: blend, rerun, deliver and rebuild."""

import json
import os
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from eventflow.core.budget import BLEND_MEMBERS
from eventflow.core.errors import EventflowError
from eventflow.tables import submission
from eventflow.tables.metrics import METRICS
from eventflow.tables.scoring import Answers
from eventflow.tables.submission import Array, Form, InvalidSubmission
from eventflow.tasks.kind import Blend
from eventflow.tasks.listing import walk

BLEND_ROUNDS = 20
SHORTLIST = 50
# A rerun may move predictions by this share of their spread. Shuffled ones move by 1.4, constant ones by 1.
MAX_MOVE = 0.75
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
        """Greedy selection with replacement, on the search and holdout rows pooled."""
        sign = 1 if METRICS[self._form.metric].direction == "minimize" else -1
        shortlist: list[tuple[float, int, Array]] = []
        for place, path in enumerate(candidates):
            kept_back = _read(path, self._form)[self._answers.places]
            shortlist.append((sign * self._answers.score(kept_back), place, kept_back))
            shortlist = sorted(shortlist, key=lambda entry: entry[:2])[:SHORTLIST]
        best_loss, first, total = shortlist[0]
        pool = {place: kept_back for _, place, kept_back in shortlist}
        chosen = [first]
        best = [first]
        rounds = 1 if self._form.kind == "label" else BLEND_ROUNDS  # Free text cannot be averaged.
        for size in range(2, rounds + 1):
            allowed = pool if len(set(chosen)) < BLEND_MEMBERS else set(chosen)
            loss, place = min((sign * self._answers.score((total + pool[i]) / size), i) for i in allowed)
            chosen.append(place)
            total = total + pool[place]
            if loss < best_loss - 1e-9 * abs(best_loss):
                best_loss = loss
                best = list(chosen)
        return Blend([best.count(place) / len(best) for place in range(len(candidates))], sign * best_loss)

    def mix(self, members: Sequence[Path], weights: Sequence[float], out: Path) -> None:
        try:
            submission.write_predictions(submission.average(members, weights, self._form), self._form, out)
        except InvalidSubmission as error:
            raise EventflowError(f"Cannot blend these predictions: {error}.") from error

    def full_data(self, into: Path) -> None:
        """A data view with all labelled rows for training, and the same test rows and keys."""
        submission.write_full_view(self._data, self._private / "kept_back.csv", self._form, into)

    def disagreement(self, before: Path, after: Path) -> str | None:
        """Why a rerun's output cannot replace the scored one, or None if it can.

        The kept-back rows are not compared, because the rerun has seen their labels.
        """
        try:
            new = submission.read_predictions(after, self._form)
        except InvalidSubmission as error:
            return f"its output is invalid: {error}"
        users = np.delete(np.arange(len(new)), self._answers.places)
        return self.drift(before, users, new[users])

    def drift(self, scored: Path, rows: Array, new: Array) -> str | None:
        """How `new` differs from these rows of a scored output by more than training again explains."""
        earlier = _read(scored, self._form)
        places = self._answers.places
        old = earlier[rows]
        if not len(old):
            return None
        if self._form.kind == "label":
            changed = float(np.mean(old != new))
            return f"it changes {changed:.0%} of the predictions" if changed > MAX_CHANGED_TEXTS else None
        blocks = (self._form.by_target(matrix) for matrix in (earlier, old, new))
        for name, truth, whole, was, now in zip(
            self._form.outputs, self._answers.truth.T, *blocks, strict=True
        ):
            perfect = np.eye(whole.shape[1])[truth] if self._form.classes else truth[:, None]
            error_rms = _rms(whole[places] - perfect)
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
        return submission.read_predictions(artifact, form)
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
