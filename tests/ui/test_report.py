"""A colleague gets the report, the log and the task, and types the commands as they are printed."""

import random
import shlex
import shutil

import pytest

from eventflow.core.units import format_score
from eventflow.store.history import History
from eventflow.ui import charts
from eventflow.ui.history_index import HistoryIndex
from tests.endpoint import Scripted, call
from tests.harness import cli, column, playing, research
from tests.repository.repos import MEASURE, TRAIN, attempt, edit, git, repository
from tests.ui.reading import admitted, commands_in, words_in

NOISY = "import os\n" + TRAIN.replace("10 / LR", "10 / LR + int(os.environ['EVENTFLOW_SEED']) % 97 / 1000")


@pytest.fixture
def owner(tmp_path):
    (tmp_path / "the owner").mkdir()
    return tmp_path / "the owner"


@pytest.fixture
def colleague(tmp_path, monkeypatch):
    (tmp_path / "colleague").mkdir()
    monkeypatch.chdir(tmp_path / "colleague")
    return tmp_path / "colleague"


def check_without_the_owner(report, owner, monkeypatch):
    """Returns what `reproduce` printed."""
    section = report.partition("How to check it")[2].partition("What it ran on")[0]
    export, *commands = (shlex.split(line)[1:] for line in commands_in(section))
    cli(*export)
    shutil.rmtree(owner)
    monkeypatch.setenv("XDG_STATE_HOME", str(owner.with_name("another machine")))
    assert [words[0] for words in commands] == ["verify", "replay", "reproduce"]
    return [cli(*words).stdout for words in commands][-1]


def test_a_result_on_a_users_table(owner, colleague, monkeypatch):
    rng = random.Random(0)
    rows = [f"{size},{size * 3 + rng.random():.2f}" for size in range(120)]
    for folder in (owner, colleague):
        (folder / "my sales.csv").write_text("\n".join(["size,revenue", *rows]))
    cli("run", owner / "my sales.csv", "--target", "revenue", "--max-stages", 1, "--out", owner / "run")
    report = (owner / "run/result/report.html").read_text()
    assert "my sales.csv, an unchanged copy of the data" in words_in(report)
    assert "identical" in check_without_the_owner(report, owner, monkeypatch).lower()


def test_a_result_in_a_folder_of_a_repository_with_a_brief_and_private_files(owner, colleague, monkeypatch):
    score = "print('val_loss:', float(open('labels.txt').read()) / int(open('model.pt').read()[-1]))\n"
    repo = repository(owner / "all", {"net/train.py": TRAIN, "net/score.py": score, "net/labels.txt": "8"})
    (owner / "brief.md").write_text("Lower the loss.")
    options = ["--score", "python -S score.py", "--private", repo / "net/labels.txt", "--repeats", 1]
    cli("run", repo / "net", *MEASURE, *options, "--brief", owner / "brief.md", "--out", owner / "run")
    git(colleague, "clone", "-q", repo)
    report = (owner / "run/result/report.html").read_text()
    assert "recorded 8, now 8" in check_without_the_owner(report, owner, monkeypatch)


def test_a_result_on_a_users_repository_lists_every_file_and_says_who_reported_it(
    owner, colleague, monkeypatch
):
    modules = {f"layers/layer{n}.py": "width = 1\n" for n in range(210)}
    repo = repository(owner / "net", modules | {"train.py": NOISY})
    widen = call("bash", command="sed -i s/1/2/ layers/*.py")
    with Scripted(playing([attempt(edit("LR = 1", "LR = 2"), widen)])) as server:
        research(repo, owner / "run", server, *MEASURE, "--repeats", 3, "--max-calls", 1)
    report = (owner / "run/result/report.html").read_text()
    words = words_in(report)
    assert "211 changed files" in words and all(f"{path} modified" in words for path in modules)
    assert "+LR = 2" in words
    closing = column(owner / "run", "SELECT score FROM measurements WHERE purpose = 'claim'")
    assert len(closing) == 6 and all(f"<td>{format_score(score)}</td>" in report for score in closing)
    with History.open(owner / "run") as history:
        latest = words_in(admitted(history).get("/").text).rpartition("Latest")[2]
        index = HistoryIndex(history)
        lane, final = charts.timeline(index.present()[0], index)["lanes"]
    assert "stage 2" in latest and "for the claim" not in latest
    assert sum(lane["branches"][-1][1:]) < sum(final["lease"][-1]) - 1
    assert "A call had no price" in words
    assert "Best val_loss self-reported" in words and "Score over time val_loss self-reported" in words
    assert f"net, a copy of the repository at commit {git(repo, 'rev-parse', 'HEAD')[:12]}" in words
    git(colleague, "clone", "-q", repo)
    assert "identical" in check_without_the_owner(report, owner, monkeypatch).lower()
    assert "LR = 2" in (colleague / "run-stage-2/train.py").read_text()
