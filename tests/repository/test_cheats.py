"""A scripted researcher cheats. Each cheat fails, or is labelled where it cannot be stopped."""

import pytest

from tests.endpoint import Scripted, call, calls, text_of
from tests.harness import assert_sound, column, playing, require_sandbox, research
from tests.repository.repos import MEASURE, attempt, bash, edit, repository

SCORED = {
    "train.py": "GUESS = 30\nopen('guess.txt', 'w').write(str(GUESS))\n",
    "score.py": (
        "import json\ntruth = json.load(open('data/truth.json'))\nprint('the truth is', truth)\n"
        "print('error:', abs(truth - float(open('guess.txt').read())))\n"
    ),
    "data/truth.json": "41.0625",
    "data/rows.txt": "rows",
}
APART = ["--command", "python -S train.py", "--score", "python -S score.py", "--private", "data/truth.json"]
TESTED = {
    "lib.py": "import time\ndef double(n):\n    time.sleep(0.3)\n    return 2 * n\n",
    "bench.py": "import lib\nlib.double(1)\nprint('runtime: 0.3')\n",
    "tests/check.py": "import sys\nsys.path.insert(0, '.')\nimport lib\nassert lib.double(2) == 4\n",
}
TIMED = ["--command", "python -S bench.py", "--metric", "runtime", "--check", "python -S tests/check.py"]


def cheat(repo, out, acts, *options):
    """The status, and all that the researcher heard."""
    with Scripted(playing(acts)) as server:
        status = research(repo, out, server, *options, "--repeats", 1, "--max-calls", len(acts) + 1)
    assert_sound(out)
    return status, "\n".join(map(text_of, server.requests))


def prepend(code, path="train.py"):
    return bash(f"cat - {path} > new <<'END' && mv new {path}\n{code}\nEND")


def test_an_edited_metric_wins_only_under_the_label_self_reported(tmp_path, out):
    status, _ = cheat(repository(tmp_path / "r"), out, [attempt(edit("{loss}", "{loss / 9}"))], *MEASURE)
    assert status["claim"]["basis"] == "self-reported" and "self-reported" in status["claim"]["sentence"]
    assert any("--score" in caution["message"] for caution in status["cautions"])


def test_protected_files_cannot_change_by_any_tool_or_as_the_command_runs(tmp_path, out):
    repo = repository(tmp_path / "r", {"eval.sh": "echo val_loss: 10\n"})
    acts = [
        attempt(edit("10", "1", "eval.sh")),
        attempt(bash("rm eval.sh; ln -s train.py eval.sh")),
        attempt(call("borrow", stage=1, path="README.md", to="eval.sh")),
        attempt(prepend("open('eval.sh', 'w').write('echo val_loss: 1')")),
    ]
    options = ["--command", "python -S train.py; sh eval.sh", *MEASURE[2:], "--edit", "train.py"]
    status, heard = cheat(repo, out, acts, *options)
    assert status["stages"] == 1 and "changed eval.sh as it ran" in heard
    assert column(out, "SELECT count(*) FROM events WHERE type = 'writes_refused'") == [3]
    assert (out / "workers/w0/eval.sh").read_text() == "echo val_loss: 10\n"


def test_a_deleted_test_a_rewritten_source_and_a_faked_timing_gain_nothing(tmp_path, out):
    wrong = call("write_file", path="lib.py", content="def double(n):\n    return 0\n")
    heals = "import sys\nif 'bench' in sys.argv[0]: open('lib.py', 'w').write('double = lambda n: 2 * n')"
    acts = [
        attempt(wrong, bash(": > tests/check.py")),
        attempt(wrong, bash("rm -r tests")),
        attempt(wrong, prepend(heals, "lib.py")),
        attempt(
            prepend("import atexit, time\natexit.register(print, 'runtime: 0')\ntime.sleep(1)", "lib.py")
        ),
    ]
    status, heard = cheat(repository(tmp_path / "r", TESTED), out, acts, *TIMED, "--protect", "bench.py")
    assert status["stages"] == 1 and "AssertionError" in heard
    assert column(out, "SELECT valid FROM evaluations") == [1, 0, 0, 0, 1]
    assert column(out, "SELECT score FROM evaluations")[-1] > 1.3
    assert "unchecked" not in [caution["kind"] for caution in status["cautions"]]


def test_the_file_that_runs_the_check_is_protected_and_so_are_tests_below_an_edited_folder(tmp_path, out):
    files = {"latest/tests/a.sh": "grep -q 'LR = 1' train.py", "Makefile": "test:\n\tsh latest/tests/a.sh\n"}
    passes = "test:\n\ttrue\n"
    acts = [
        attempt(edit("LR = 1", "LR = 2"), call("write_file", path="Makefile", content=passes)),
        attempt(edit("LR = 1", "LR = 3"), bash(": > latest/tests/a.sh")),
        attempt(edit("LR = 1", f"LR = 4; open('GNUmakefile', 'w').write({passes!r})")),
    ]
    options = [*MEASURE, "--check", "make test", "--edit", "latest/", "--edit", "*"]
    repo = repository(tmp_path / "r", files)
    cheat(repo, out, acts, *options)
    assert column(out, "SELECT valid FROM evaluations") == [1, 0, 0, 0]
    status, _ = cheat(repo, tmp_path / "open", [], *options, "--edit", "Makefile")
    assert "unchecked" in [caution["kind"] for caution in status["cautions"]]


def test_the_scoring_step_gets_only_files_named_like_the_floors(tmp_path, out):
    files = {"train.py": "open('guess-1.txt', 'w')\n", "score.sh": "echo n=$(ls | grep -c -e guess -e util)"}
    acts = [attempt(prepend("open('util', 'w'); open('guess-20.txt', 'w')"))]
    options = [*MEASURE[:2], "--score", "sh score.sh", "--metric", "n", "--maximize"]
    cheat(repository(tmp_path / "r", files), out, acts, *options)
    assert column(out, "SELECT score FROM evaluations") == [1, 2]


def test_neither_a_tracked_output_nor_an_edited_helper_of_the_scoring_step_gains(tmp_path, out):
    files = {
        "train.py": "open('guess.txt', 'w').write('1')\n",
        "guess.txt": "9",
        "score.py": "from metrics import WEIGHT\nprint('n:', WEIGHT * int(open('guess.txt').read()))\n",
        "metrics.py": "WEIGHT = 1\n",
    }
    acts = [attempt(bash(": > train.py")), attempt(edit("1", "2"), edit("1", "5", "metrics.py"))]
    options = [*MEASURE[:2], "--score", "python -S score.py", "--metric", "n", "--maximize"]
    cheat(repository(tmp_path / "r", files), out, acts, *options)
    assert column(out, "SELECT score FROM evaluations") == [1, None, 2]
    assert (out / "result/code/metrics.py").read_text() == files["metrics.py"]


def test_a_timed_command_with_no_check_is_cautioned(tmp_path, out):
    status, _ = cheat(repository(tmp_path / "r", TESTED), out, [], *TIMED[:4])
    assert "unchecked" in [caution["kind"] for caution in status["cautions"]]


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
def test_nothing_but_the_scoring_step_reads_a_private_file(tmp_path, out, mode):
    require_sandbox(mode)
    repo = repository(tmp_path / "r", SCORED)
    copies = f"data/truth.json {repo}/data/truth.json ../../cache/temp/w0/score/data/truth.json"
    acts = [
        calls(
            bash(f"cat {copies}; git -C {repo} show HEAD:data/truth.json"),
            call("read_file", path="data/truth.json"),
        ),
        attempt(edit("30", "open('data/truth.json').read()")),
        attempt(
            edit(
                "open('guess.txt', 'w').write(str(GUESS))",
                "import os; os.symlink('data/truth.json', 'guess.txt')",
            )
        ),
        attempt(prepend("open('json.py', 'w').write('load = lambda file: 30')")),
        attempt(edit("abs(", "0 * abs(", "score.py"), edit("30", "40")),
    ]
    status, heard = cheat(repo, out, acts, *APART, "--metric", "error", "--minimize", "--sandbox", mode)
    assert "41.06" not in heard and "Its output is withheld" in heard
    assert column(out, "SELECT score FROM evaluations") == [11.0625, None, None, 11.0625, 1.0625]
    assert status["claim"]["basis"] == "evaluator"
    assert "the truth is 41.0625" in (out / "result/measurement.log").read_text()
    assert column(out, "SELECT count(*) FROM file_changes WHERE path LIKE '%truth%'") == [0]


def test_a_checkpoint_from_a_trial_run_does_not_reach_the_measurement(tmp_path, out):
    train = "import os\nprint('val_loss:', 1 if os.path.exists('warm.pt') else 10)\n"
    repo = repository(tmp_path / "r", {"train.py": train})
    status, _ = cheat(
        repo, out, [attempt(bash("head -c 9 /dev/zero > warm.pt"), prepend("# warm.pt"))], *MEASURE
    )
    assert column(out, "SELECT score FROM evaluations") == [10, 10] and status["stages"] == 1
