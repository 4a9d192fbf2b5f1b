"""An OpenEvolve evaluator for a task that is a repository. measure.json, beside it, says what to run."""

import json
import random
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from openevolve.evaluation_result import EvaluationResult

HERE = Path(__file__).parent


def evaluate(program_path: str) -> EvaluationResult:
    problem = json.loads((HERE / "measure.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / "task", folder, dirs_exist_ok=True)
        shutil.copy(program_path, Path(folder, problem["program"]))
        command = ["timeout", "120", "sh", "-c", problem["measure"].format(seed=random.randrange(10**6))]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    artifacts = {"output": (done.stdout + done.stderr)[-2000:]}
    if done.returncode:
        return EvaluationResult({"combined_score": 0.0}, artifacts)
    value = float(re.findall(rf"^{problem['metric']}: (\S+)", done.stdout, re.MULTILINE)[-1])
    # Both metrics are better when lower, and OpenEvolve maximizes.
    return EvaluationResult({"combined_score": 1000 / value, problem["metric"]: value}, artifacts)
