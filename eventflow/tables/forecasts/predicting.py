"""`predict` for a forecast. With newer values the origin moves, so the members run again, in the sandbox."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from eventflow.core.errors import EventflowError
from eventflow.core.state import RunState
from eventflow.runtime.seams import Plugins
from eventflow.store import trees
from eventflow.store.history import History
from eventflow.store.restore import write_tree
from eventflow.tables.confinement import prediction_sandbox
from eventflow.tables.forecasts.saved import Forecaster, Request
from eventflow.tables.member_runner import MemberRunner
from eventflow.tables.scored_package import scored_package
from eventflow.tables.submission import Array, Form, InvalidSubmission, read_predictions, weighted


def forecast(
    plugins: Plugins,
    history: History,
    state: RunState,
    rows: Path | pd.DataFrame,
    source: str,
    notify: Callable[[str], None],
) -> tuple[Request, Array]:
    answer = state.answer
    assert answer is not None

    def run(data: Path, form: Form) -> Array:
        sandbox = prediction_sandbox(plugins, history, state, None, source, temp)
        runner = MemberRunner(history, state, sandbox, data.parent)
        forecasts = []
        weights = []
        for member, weight in answer.members:
            notify(f"Forecasting with {member.name}")
            output, problem = runner.run(member, data.name)
            try:
                if output:
                    forecasts.append(read_predictions(output, form))
                    weights.append(weight)
            except InvalidSubmission as error:
                problem = f"its output is invalid: {error}"
            if problem:
                notify(f"{member.name} is left out, as {problem}")
        if not forecasts:
            raise EventflowError("No member of the answer could forecast these rows. The reasons are above.")
        return weighted(forecasts, weights, form)

    with tempfile.TemporaryDirectory(prefix="eventflow-") as scratch:
        temp = Path(scratch).resolve()
        if answer.model and not trees.missing_under(history.blobs, answer.model):
            folder = temp / "model"
            write_tree(history.blobs, answer.model, folder)
        else:
            folder = scored_package(plugins, history, state, source, temp, notify) / "private"
        return Forecaster(folder).forecast(rows, run, notify)
