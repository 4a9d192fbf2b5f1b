"""Writes the texts of a table's task package: task.toml, task.md and evaluate.py."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from eventflow.tables import package_texts
from eventflow.tables.metrics import METRICS
from eventflow.tables.reading import listing
from eventflow.tables.sources import Source

DATA_SECTION = """# The data and the submission

This section is exact. It overrides anything above about files, ids and the form of a submission.

Predict {targets}. {score}

- `data/train.csv`: {train_rows:,} labelled rows. `data/test.csv`: {test_rows:,} rows to predict.
- Both are UTF-8 with commas, decimal points and ISO dates. Only an empty cell is missing, so read them with
  `keep_default_na=False, na_values=[""]`.
- `{id}` is an arbitrary key, which says nothing about a row.
{facts}
- `data/columns.json` lists the targets, classes, submission columns and the kind of each feature.

Write `submission.csv` like `data/sample_submission.csv`: a row for each test row, with `{id}` and
{outputs}

The `command` that you give to `submit` must rebuild `submission.csv` from `data/` alone, training included,
for any test rows. It will run again with more training rows and with other test rows, perhaps only one, so
rely on no row count, key or cached prediction. Tuned settings may be written into the code.
"""

MODEL_SECTION = """
The user wants a model that predicts without training. So let the command also save what it has fitted, say
in `fitted/`, and write `predict.py` beside it:

    def predict(rows):  # A DataFrame like data/test.csv, with numbers as floats and all else as text.
        return ...      # A DataFrame or dict of the submission's columns, with a row for each row, in order.

Load the fitted files once, on import. It runs in the workspace, where `data/` then has neither train.csv nor
test.csv. At the end it must repeat the command's predictions, for a few rows and for one row alone.
"""


def write_texts(
    source: Source, columns: dict[str, Any], others: list[str], into: Path, saves_model: bool
) -> None:
    section = DATA_SECTION.format_map(
        columns
        | {
            "targets": listing(columns["targets"]),
            "score": package_texts.score_sentence(columns["metric"], columns["targets"]),
            "facts": "\n".join(f"- {fact}" for fact in _facts(columns, others)),
            "outputs": _outputs(columns),
        }
    )
    if saves_model:  # The packages of release 0.1.0 must come out as they were.
        section += MODEL_SECTION
    package_texts.write_description(source, section, into)
    package_texts.write_manifest(source, columns["metric"], into)
    package_texts.write_evaluator(
        "eventflow.tables.scoring", "Scores a submission on the rows that were kept back.", into
    )


def feature_kinds(features: dict[str, str], most: int) -> list[str]:
    by_kind = defaultdict(list)
    for name, kind in features.items():
        by_kind[kind].append(name)
    return [f"{kind.capitalize()} features: {listing(names, most)}." for kind, names in by_kind.items()]


def _facts(columns: dict[str, Any], others: list[str]) -> list[str]:
    facts = feature_kinds(columns["features"], 20)
    for pattern in columns["assets"]:
        note = ", where {split} is train or test" if "{split}" in pattern else ""
        facts.append(f"Files of each row: `data/{pattern}`{note}.")
    if others:
        facts.append(f"Also in `data/`: {listing(others)}.")
    if columns["group"]:
        facts.append(
            f"The scored rows share no `{columns['group']}` with the training rows. Validate by group."
        )
    if columns.get("duplicates"):
        facts.append(
            "Some rows have the same features, but no scored row has a copy in training. Validate so."
        )
    if columns["time"]:
        latest = "groups begin last" if columns["group"] else "rows are the latest"
        facts.append(f"The scored {latest} by `{columns['time']}`. Validate forward in time.")
    return facts


def _outputs(columns: dict[str, Any]) -> str:
    names = listing(name for names in columns["outputs"].values() for name in names)
    if not columns["classes"]:
        return f"the predicted {'text' if columns['kind'] == 'label' else 'number'} under {names}."
    text = f"probabilities, never labels, under {names}. A target's columns sum to 1 in each row."
    if any(len(outputs) == 1 for outputs in columns["outputs"].values()):
        text += " A target with one column takes the probability of its second class."
    if METRICS[columns["metric"]].scores_one_class and columns["kind"] == "binary":
        text += f" The scored class is {next(iter(columns['classes'].values()))[1]!r}."
    if METRICS[columns["metric"]].takes == "labels":
        rule = "class nearest to the mean class index" if columns["metric"] == "qwk" else "likeliest class"
        text += f" The metric takes the {rule}."
    return text
