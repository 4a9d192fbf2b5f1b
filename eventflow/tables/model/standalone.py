"""Predicts with the model in this folder. It needs what requirements.txt lists, and no eventflow.

    python predict.py ROWS OUT.csv

Or from Python, with the folder above this one on the path:

    from model.predict import predict
    predictions = predict(frame)

The code in members/ runs with your rights and no sandbox. A language model may have written it.
"""

import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.model.members import MemberError, Members
from eventflow.tables.model.saved import SavedModel

FOLDER = Path(__file__).resolve().parent.parent


@cache
def _load() -> tuple[SavedModel, object]:
    """The model, and its temporary folder, which is deleted once nothing refers to it."""
    temp = tempfile.TemporaryDirectory()
    data = Path(temp.name)
    return SavedModel(FOLDER, data, Members(FOLDER, data).predict), temp


def predict(frame: pd.DataFrame) -> pd.DataFrame:
    model, _ = _load()
    rows = model.intake.read(frame)
    for notice in rows.notices:
        warnings.warn(notice, stacklevel=2)
    return rows.frame(model.predict(rows), frame)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    source, out = map(Path, sys.argv[1:])
    try:
        if out.exists() and source.exists() and out.samefile(source):
            raise EventflowError(f"{out} would overwrite your data. Give another name.")
        model, _ = _load()
        rows = model.intake.read(source)
        for notice in rows.notices:
            print(notice, file=sys.stderr)
        rows.write(model.predict(rows), out)
    except (EventflowError, MemberError, OSError) as error:
        sys.exit(f"Error: {error}")
