from tests.endpoint import Scripted, call, calls
from tests.harness import cli, playing, research
from tests.repository.repos import repository


def test_task_new_says_when_the_brief_is_still_to_be_written(tmp_path):
    repo = repository(tmp_path / "repo")
    options = ["--from", repo, "--command", "python train.py", "--metric", "runtime"]
    assert "task.md is empty" in cli("task", "new", "bare", *options).stdout
    (repo / "program.md").write_text("Mind the rate.")
    assert "task.md is the researcher's brief" in cli("task", "new", "briefed", *options).stdout


def test_reproduce_does_not_offer_to_list_no_differences(toy, out):
    command = "echo 9 > answer.txt"
    act = calls(call("bash", command=command), call("submit", summary="nine", command=command))
    with Scripted(playing([act])) as server:
        research(toy, out, server, "--max-calls", 1)
    assert cli("reproduce", out).stdout.splitlines()[-1].startswith("Score: recorded 9")
