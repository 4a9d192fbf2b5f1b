import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from eventflow.core.values import TableOptions
from eventflow.tables.build import build_package
from eventflow.tables.final import TablePackage
from eventflow.tables.new_rows import Views
from eventflow.tables.scoring import evaluate

NUMBERS = itertools.count()


@dataclass
class Built:
    folder: Path
    notices: str
    cautions: dict[str, str]

    def read(self, name):
        return pd.read_csv(self.folder / name, dtype=str, na_filter=False)

    @property
    def columns(self):
        return json.loads((self.folder / "data/columns.json").read_text())

    @property
    def package(self):
        return TablePackage(self.folder)

    @property
    def views(self):
        return Views(self.folder)

    @property
    def rows(self):
        """All labelled rows as a researcher would see them, with their part."""
        kept_back = self.read("private/kept_back.csv").assign(part=self.read("private/answers.csv").part)
        return pd.concat([self.read("data/train.csv").assign(part="train"), kept_back], ignore_index=True)

    def new_rows(self, content, name="new.csv"):
        """The cells that `predict` would give a model for a data frame or a file's text, and its notices."""
        scratch = self.folder.parent / f"new{next(NUMBERS)}"
        scratch.mkdir()
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (scratch / name).write_bytes(text.encode())
        notices = self.views.of_new_rows(scratch / name, scratch / "view").notices
        return pd.read_csv(scratch / "view/test.csv", dtype=str, na_filter=False), "\n".join(notices)

    def submit(self, **outputs):
        """A submission whose columns are these functions of data/test.csv."""
        test, key = pd.read_csv(self.folder / "data/test.csv"), self.columns["id"]
        path = self.folder.parent / f"submission{next(NUMBERS)}.csv"
        test.assign(**outputs)[[key, *outputs]].to_csv(path, index=False)
        return path

    def evaluate(self, submission):
        return evaluate(self.folder, submission)


@pytest.fixture
def build(tmp_path):
    """Builds a package from a path, a data frame, or a file's text."""

    def build(source, seed=0, **options):
        if not isinstance(source, Path):
            text = source if isinstance(source, str) else source.to_csv(index=False)
            source = tmp_path / "table.csv"
            source.write_bytes(text.encode())
        options |= {
            key: tuple(options[key].split()) for key in ("target", "drop", "missing") if key in options
        }
        into = tmp_path / f"package{next(NUMBERS)}"
        built = build_package(source, TableOptions(**options), seed, into)
        cautions = {caution.kind: caution.message for caution in built.cautions}
        return Built(into, "\n".join([*built.notices, *cautions.values()]), cautions)

    return build


@pytest.fixture
def sales():
    """`units` tells the rows apart, and `revenue` is about ten times `price`."""
    random = np.random.default_rng(0)
    price = random.uniform(1, 50, 100).round(2)
    return pd.DataFrame(
        {
            "id": [f"{number:04}" for number in range(100)],
            "day": pd.date_range("2024-01-01", periods=100).astype(str),
            "region": random.choice(["North", "NA", "São Paulo"], 100),
            "price": price,
            "units": np.arange(100) * 37,
            "revenue": (price * 10 + random.normal(0, 5, 100) + 900).round(2),
        }
    )


@pytest.fixture
def folder(tmp_path):
    """Writes files, given as data frames, text or bytes, into a folder with a space in its name."""

    def folder(files, name="my data"):
        for relative, content in files.items():
            path = tmp_path / name / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return folder
