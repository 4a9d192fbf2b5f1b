import asyncio
import sys

import msgspec
import pytest

from eventflow.compute.sandbox import choose_mode
from eventflow.tasks.evaluator import evaluate
from tests.tasks.packages import make, rebuilt, score, write

ECHO = "import sys; print('working'); print(open(sys.argv[1]).read().replace('PATH', sys.argv[1]))"


@pytest.mark.parametrize(
    "line",
    [
        '{"score": NaN}',
        '{"score": -Infinity}',
        '{"score": 1e999}',
        '{"score": 1' + "0" * 400 + "}",
        '{"score": true}',
        '{"score": "1"}',
        '{"score": null}',
        '{"score": 1, "valid": "false"}',
        '{"score": 1, "valid": false}',
        '{"score": 1, "holdout": NaN}',
        '{"score": 1, "std_error": -1}',
        '{"score": 1}\ndone',
        '{"score": 1, "message": "' + "x" * 3_000_000 + '"}',
        "[" * 10_000,
        "1.5",
        "",
    ],
    ids=lambda line: line[:40],
)
def test_an_unclear_result_gives_no_score(tmp_path, line):
    evidence = score(make(tmp_path / "t", evaluator=ECHO), tmp_path, line)
    assert (evidence.valid, evidence.score) == (False, None)
    assert evidence.message
    assert len(msgspec.json.encode(evidence)) < 10_000


def test_evidence_is_bounded_and_holds_nothing_that_the_agent_must_not_hear(tmp_path):
    metrics = '{"a": 2, "val_Holdout": 3, "b": NaN, "c": "x", "d": true, "e": {"holdout": 3}}'
    message = "PATH is \\ud800 fine" + "!" * 9000
    line = f'{{"score": 1, "holdout": 3, "std_error": 0.5, "metrics": {metrics}, "message": "{message}"}}'
    evidence = score(make(tmp_path / "t", evaluator=ECHO), tmp_path, line)
    assert (evidence.score, evidence.holdout, evidence.std_error, evidence.metrics) == (1, 3, 0.5, {"a": 2})
    assert evidence.message.startswith("out.txt is ? fine")
    assert len(evidence.message) < 4100


def test_much_output_before_the_result_is_fine(tmp_path):
    task = make(tmp_path / "t", evaluator="print('epoch\\n' * 10**6); print('{\"score\": 2}')")
    assert score(task, tmp_path).score == 2


def test_a_crash_after_a_score_is_for_the_user_alone(tmp_path):
    task = make(tmp_path / "t", evaluator="print('{\"score\": 1}'); raise KeyError('the label')")
    evidence = score(task, tmp_path)
    assert (evidence.valid, evidence.message) == (False, "the evaluator failed")
    assert "KeyError: 'the label'" in evidence.fault


def test_an_evaluator_that_ignores_sigterm_is_killed_at_its_time_out(tmp_path):
    loop = "import signal, time; signal.signal(15, signal.SIG_IGN); print('{\"score\": 1}'); time.sleep(99)"
    evidence = score(make(tmp_path / "t", '[evaluator]\ntimeout = "300ms"', loop), tmp_path)
    assert (evidence.score, evidence.message) == (None, "the evaluator failed: it did not finish in 300ms")


def test_the_evaluator_runs_under_its_own_python(tmp_path):
    write(tmp_path, {"t/env/python": f'#!/bin/sh\nMARK=7 exec {sys.executable} "$@"'})
    (tmp_path / "t/env/python").chmod(0o755)
    code = "import os; print('{\"score\": %s}' % os.environ['MARK'])"
    assert score(make(tmp_path / "t", '[evaluator]\npython = "env/python"', code), tmp_path).score == 7


def test_a_link_inside_a_folder_artifact_never_reaches_the_evaluator(tmp_path):
    task = make(tmp_path / "t", evaluator="print('{\"score\": 1}')", files={"private/answers": "1"})
    (tmp_path / "out").mkdir()
    assert asyncio.run(evaluate(task, tmp_path / "out"))[0].valid
    (tmp_path / "out/predictions").symlink_to(task.root / "private/answers")
    assert "symbolic link" in asyncio.run(evaluate(task, tmp_path / "out"))[0].message


def rebuilding(tmp_path, script, inputs='inputs = "private/inputs"'):
    files = {"private/inputs/x": "SECRET", "private/answers": "ANSWER"}
    task = make(tmp_path / "t", f'[rebuild]\ncommand = "bash go.sh"\n{inputs}', files=files)
    return rebuilt(task, write(tmp_path / "w", {"go.sh": script, "out.txt": "old", "inputs/x": "mine"}))


def test_a_rebuild_sees_the_inputs_but_no_other_private_file(tmp_path):
    if choose_mode("auto") is None:
        pytest.skip("no sandbox works here")
    _, failure = rebuilding(tmp_path, f"cat {tmp_path}/t/private/answers inputs/../answers inputs/x >out.txt")
    assert failure
    assert (tmp_path / "w/out.txt").read_text() == "SECRET"


def test_the_old_artifact_does_not_survive_a_rebuild(tmp_path):
    assert "did not write out.txt" in rebuilding(tmp_path, "true")[1]
    assert "symbolic link" in rebuilding(tmp_path, "ln -s go.sh out.txt")[1]
    assert rebuilding(tmp_path / "again", "echo 1 >out.txt")[1] is None


def test_a_failed_rebuild_shows_its_output_only_without_private_inputs(tmp_path):
    result, failure = rebuilding(tmp_path / "a", "cat inputs/x; exit 83")
    assert "SECRET" in result.completion.output
    assert "SECRET" not in failure
    assert "83" not in failure
    assert "oops" in rebuilding(tmp_path / "b", "echo oops; exit 1", inputs="")[1]


def test_clearing_the_artifact_follows_no_link_out_of_the_workspace(tmp_path):
    toml = 'name = "t"\nmetric = "m"\ndirection = "maximize"\nartifact = "out/x"\n[rebuild]\ncommand = "true"'
    task = make(tmp_path / "t", files={"task.toml": toml})
    (tmp_path / "w").mkdir()
    (tmp_path / "w/out").symlink_to(write(tmp_path / "mine", {"x": "keep"}))
    assert "did not write" in rebuilt(task, tmp_path / "w")[1]
    assert (tmp_path / "mine/x").read_text() == "keep"
