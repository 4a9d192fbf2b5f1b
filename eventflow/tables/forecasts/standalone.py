"""Forecasts with the model in this folder. It needs what requirements.txt lists, bash, and no eventflow.

    python predict.py ROWS OUT.csv

ROWS has newer values, or the rows to forecast, or both. From Python, with the folder above this on the path:

    from model.predict import predict
    forecasts = predict(frame)

Given anything new, the code in members/ runs with your rights and no sandbox. A language model may have
written it.
"""

import json
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.tables.forecasts.saved import Forecaster
from eventflow.tables.submission import Array, Form, InvalidSubmission, average

FOLDER = Path(__file__).resolve().parent.parent


def _run_members(data: Path, form: Form) -> Array:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    weights = {}
    for member in json.loads((FOLDER / "model.json").read_bytes())["members"]:
        work = shutil.copytree(
            FOLDER / "members" / member["name"], data.parent / member["name"], symlinks=True
        )
        shutil.copytree(data, work / "data")
        (work / "submission.csv").unlink(missing_ok=True)
        if subprocess.call(["bash", "-c", member["command"]], cwd=work, env=os.environ | {"PATH": path}):
            raise EventflowError(f"The command of {member['name']} failed on these rows.")
        weights[work / "submission.csv"] = member["weight"]
    return average(list(weights), list(weights.values()), form)


def predict(frame: pd.DataFrame) -> pd.DataFrame:
    request, forecasts = Forecaster(FOLDER).forecast(frame, _run_members, warnings.warn)
    return request.frame(forecasts, frame)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    rows, out = map(Path, sys.argv[1:])
    try:
        if out.exists() and out.samefile(rows):
            raise EventflowError(f"{out} would overwrite your data. Give another name.")
        request, forecasts = Forecaster(FOLDER).forecast(rows, _run_members, _notify)
        request.write(forecasts, out)
    except (EventflowError, InvalidSubmission, OSError) as error:
        sys.exit(f"Error: {error}")


def _notify(notice: str) -> None:
    print(notice, file=sys.stderr)
