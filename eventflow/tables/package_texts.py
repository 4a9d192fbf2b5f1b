"""What the task.toml, task.md and evaluate.py of a table and of a forecast have in common."""

import json
from pathlib import Path

from eventflow.tables.metrics import METRICS
from eventflow.tables.sources import Source

_EVALUATOR = '''"""{summary}"""

from pathlib import Path

from {module} import main

main(Path(__file__).parent)
'''

_MANIFEST = """name = {name}
metric = "{metric}"
direction = "{direction}"
artifact = "submission.csv"

[evaluator]
command = ["python", "evaluate.py"]
timeout = "30m"
"""


def score_sentence(metric: str, targets: list[str]) -> str:
    averaged = ", averaged over the targets" if len(targets) > 1 else ""
    better = "lower" if METRICS[metric].direction == "minimize" else "higher"
    return f"The score is {metric} ({METRICS[metric].title}){averaged}; {better} is better."


def write_description(source: Source, data_section: str, into: Path) -> None:
    text = f"{source.description().strip()}\n\n{data_section}".lstrip()
    (into / "task.md").write_text(text, encoding="utf-8")


def write_manifest(source: Source, metric: str, into: Path, more_sections: str = "") -> None:
    name = json.dumps(source.name, ensure_ascii=False)
    manifest = _MANIFEST.format(name=name, metric=metric, direction=METRICS[metric].direction)
    (into / "task.toml").write_text(manifest + more_sections, encoding="utf-8")


def write_evaluator(module: str, summary: str, into: Path) -> None:
    """A script that calls the module's `main`."""
    (into / "evaluate.py").write_text(_EVALUATOR.format(module=module, summary=summary))
