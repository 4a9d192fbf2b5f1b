import asyncio
import json
import re

import pytest

from eventflow.plugins import PLUGINS
from eventflow.tasks.evaluator import evaluate
from eventflow.tasks.sources import builtin_tasks
from tests.tasks.packages import cli, load, rebuilt, score, write


def example(task, first):
    """The task's example, with this text in place of its first entry."""
    rest = json.loads((task.root / "private/example.json").read_text())[1:]
    return f"[{first}, {json.dumps(rest)[1:]}"


def rebuilt_evidence(task, folder):
    assert rebuilt(task, folder)[1] is None
    return asyncio.run(evaluate(task, folder / task.info.artifact))[0]


@pytest.mark.parametrize("name", [builtin.name for builtin in builtin_tasks(PLUGINS.task_kinds)])
def test_every_built_in_task_is_listed_and_passes_every_check(name):
    assert name in [entry["name"] for entry in json.loads(cli("list", "--json").stdout)]
    result = cli("check", name)
    assert result.exit_code == 0
    verdicts = {line.split()[0] for line in result.stdout.splitlines() if "self_reported" not in line}
    assert verdicts == {"passed"}


def test_circles_that_touch_are_accepted(tmp_path):
    task = load("circle-packing")
    assert score(task, tmp_path, example(task, "[0.1, 0.1, 1e-1]")).score == 2.54


@pytest.mark.parametrize(
    ("name", "first", "words"),
    [
        ("circle-packing", "[0.1, 0.100000000001, 0.1]", "circles 0 and 1 overlap by 1e-12"),
        ("circle-packing", "[0.1, 0.1000000000000000000001, 0.1]", "overlap by 1e-22"),
        ("circle-packing", "[0.099999999999, 0.1, 0.1]", "circle 0 leaves the unit square by 1e-12"),
        ("circle-packing", "[0.1, 0.1, 1e400]", "circle 0 leaves"),
        ("circle-packing", "[0.1, 0.1, -0.1]", "circle 0 needs a positive radius"),
        ("circle-packing", "[0.1, 0.1, 1e999999999]", "out of range"),
        ("circle-packing", "[0.1, 0.1, NaN]", "out of range"),
        ("circle-packing", '[0.1, true, "0.1"]', "circle 0 must be three numbers"),
        ("circle-packing", "[0, 0, 0], [0, 0, 0]", "has 27"),
        ("circle-packing", "[" * 50_000, "not a JSON list"),
        ("circle-packing", " " * 200_000, "at most"),
        ("heilbronn", "[0.5, 0.50000000000000000001]", "point 0 lies outside"),
        ("heilbronn", "[-1e-30, 0]", "point 0 lies outside"),
        ("heilbronn", "[1e-999999999, 0]", "out of range"),
        ("heilbronn", "[-Infinity, 0]", "out of range"),
    ],
    ids=lambda value: value[:30],
)
def test_an_open_problem_has_no_tolerance(tmp_path, name, first, words):
    task = load(name)
    evidence = score(task, tmp_path, example(task, first))
    assert (evidence.valid, evidence.fault) == (False, None)
    assert words in evidence.message


def test_heilbronns_score_is_the_smallest_share_of_the_triangle(tmp_path):
    # Neighbours on this parabola span an area of 1/20 * 1/200, and the whole triangle's is 1/2.
    points = [[n / 20, n * n / 200] for n in range(11)]
    assert score(load("heilbronn"), tmp_path, json.dumps(points)).score == 0.0005


def test_echoing_the_published_numbers_verifies_no_claim(tmp_path):
    task = load("lars-paper")
    published = {
        k: float(v) for k, v in re.findall(r"\| `(\w+)` \|.*\| (.+) \| .+ \|", task.info.description)
    }
    results = json.dumps(dict.fromkeys(["paper", *(path.name for path in task.inputs.iterdir())], published))
    evidence = rebuilt_evidence(
        task, write(tmp_path / "w", {"reproduce.sh": f"echo '{results}' >results.json"})
    )
    assert evidence.score == 0
    assert evidence.message.count("wrong on another input") == 9
