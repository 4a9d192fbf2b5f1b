"""Calls an OpenEvolve task's `evaluate` on a program, and prints the metrics.

It runs in the sandbox, in the user's Python, which need not have OpenEvolve or eventflow.
"""

from __future__ import annotations

import asyncio
import importlib
import importlib.util
import inspect
import numbers
import os
import sys
import types
from typing import Any


class EvaluationResult:
    """Stands in for OpenEvolve's class of that name."""

    def __init__(self, metrics: dict[str, Any], artifacts: dict[str, Any] | None = None) -> None:
        self.metrics = metrics
        self.artifacts = artifacts or {}

    @classmethod
    def from_dict(cls, metrics: dict[str, Any]) -> EvaluationResult:
        return cls(metrics)

    def to_dict(self) -> dict[str, Any]:
        return self.metrics


def main(program: str) -> None:
    sys.path[0] = os.getcwd()
    if importlib.util.find_spec("openevolve") is None:
        for name in ("openevolve", "openevolve.evaluation_result"):
            sys.modules[name] = types.ModuleType(name)
            vars(sys.modules[name])["EvaluationResult"] = EvaluationResult
    result = importlib.import_module("evaluator").evaluate(os.path.abspath(program))
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    for name, artifact in getattr(result, "artifacts", {}).items():
        print(f"{name}: {str(artifact)[:2000]}")
    metrics = dict(getattr(result, "metrics", result))
    figures = [one for one in metrics.values() if isinstance(one, numbers.Real) and not isinstance(one, bool)]
    if figures:  # Without a combined score, OpenEvolve ranks by the mean.
        metrics.setdefault("combined_score", sum(map(float, figures)) / len(figures))
    print()
    for name in sorted(metrics, key=lambda name: name == "combined_score"):
        print(f"{name}: {metrics[name]}")
    # Evaluators catch a failure, and return it beside a score of zero.
    if isinstance(metrics.get("error"), str) and metrics["error"] and not metrics.get("combined_score"):
        sys.exit(f"The evaluator reported an error: {metrics['error']}")


if __name__ == "__main__":
    main(sys.argv[1])
