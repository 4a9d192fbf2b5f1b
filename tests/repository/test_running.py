"""From one command on a repository to a branch."""

import json
import os
import subprocess
import sys
import venv

import pytest

from eventflow.core import events as ev
from tests.endpoint import Scripted, call, offered, text_of
from tests.harness import (
    assert_sound,
    cli,
    column,
    events_of,
    playing,
    research,
    state_of,
    toy_task,
    with_model,
)
from tests.repository.repos import MEASURE, TRAIN, attempt, bash, edit, git, repository
from tests.tasks.packages import write


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo")


def floor(repo, out, *options, code=0):
    """Run with no researcher, and measure once."""
    return cli("run", repo, "--out", out, "--repeats", 1, *options, code=code)


def test_a_run_becomes_a_branch_with_neither_rejected_changes_nor_scratch(repo, monkeypatch):
    monkeypatch.chdir(repo)
    scratch = (
        "mkdir notebook; echo n > notebook/a.md; echo 'print(1)' > try.py; echo l > log.txt; python train.py"
    )
    acts = [
        attempt(edit("SEED = 1", "SEED = 2"), summary="Another seed"),
        attempt(bash(scratch), edit("LR = 1", "LR = 2"), summary="Raise LR"),
        attempt(
            call("write_file", path="rate.py", content="LR = 5\n"), edit("LR = 2", "from rate import LRR")
        ),
        attempt(call("reapply"), edit("LRR", "LR"), summary="Move the rate; `$(touch x)` stays text"),
        attempt(bash("echo more >> notebook/a.md")),
    ]
    with Scripted(playing(acts)) as server:
        status = json.loads(cli("run", ".", *MEASURE, *with_model(server), "--max-calls", 5, "--json").stdout)
    run = repo / status["run"]
    heard = [text_of(request) for request in server.requests]
    assert "The code is back at stage 1: train.py" in heard[1]
    assert (
        "It wrote model.pt" in heard[2] and "Not measured, as they do not count as code: try.py" in heard[2]
    )
    assert "ImportError: cannot import name 'LRR'" in heard[3]
    assert "just that of stage 3" in column(run, "SELECT reason FROM gate_decisions")[-1]
    assert (status["claim"]["verdict"], status["claim"]["basis"]) == ("better", "self-reported")
    assert (run / "result/outputs/model.pt").read_text() == "trained at 5"
    assert (run / "workers/w0/.outputs/model.pt").read_text() == "trained at 5"
    report = (run / "result/report.html").read_text()
    assert "2 changed files" in report and "self-reported" in report
    assert "self-reported" in cli("stages").stdout

    index = (repo / ".git/index").read_bytes()
    cli("commit", "--branch", "better")
    assert (repo / ".git/index").read_bytes() == index and git(repo, "status", "--short") == ""
    assert git(repo, "log", "--format=%s", "main..better").splitlines() == [
        "Move the rate; `$(touch x)` stays text",
        "Raise LR",
    ]
    assert "val_loss, self-reported: 2, from 5." in git(repo, "log", "-1", "better")
    assert git(repo, "diff", "--name-only", "main", "better").split() == ["rate.py", "train.py"]
    assert "has a branch better already" in cli("commit", "--branch", "better", code=2).stderr
    cli("commit", "--branch", "first", "--at", "stage:2")
    assert git(repo, "rev-parse", "first^{tree}") == git(repo, "rev-parse", "better~^{tree}")
    git(repo, "merge", "better")
    assert (repo / "train.py").read_text() == TRAIN.replace("LR = 1", "from rate import LR")
    assert json.loads(cli("reproduce", "--json").stdout)["verdict"] == "identical"
    assert_sound(run)


def test_the_users_own_tests_pass_over_a_run_in_the_repository(repo):
    write(repo, {"test_model.py": "def test_model(): pass\n"})
    floor(repo, repo / "runs/one", *MEASURE)
    collect = [sys.executable, "-m", "pytest", "-q", "-p", "no:eventflow"]
    assert subprocess.run(collect, cwd=repo, capture_output=True).returncode == 0


def test_no_training_runs_without_need(repo, out):
    """Three for the floor's noise, one for the attempt, and one look at the end."""
    with Scripted([attempt(edit("LR = 1", "LR = 2"))]) as server:
        research(repo, out, server, *MEASURE, "--max-calls", 1)
    assert [len(events_of(out, kind)) for kind in (ev.Evaluated, ev.Measured, ev.CommandFinished)] == [
        2,
        3,
        0,
    ]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("python -S train.py; echo acc=3", ["step 1", "names that it did print: val_loss, acc"]),
        ("python -S missing.py", ["can't open file", "exit code 2"]),
        ("echo loss: nan", ["not a finite number"]),
    ],
)
def test_a_floor_with_no_score_stops_the_run_before_any_model_call(repo, out, command, words):
    with Scripted([bash("true")]) as server:
        options = ["--command", command, "--metric", "loss", "--minimize", *with_model(server)]
        printed = cli("run", repo, "--out", out, *options, code=1).stdout
    assert server.requests == [] and all(word in printed for word in words)
    assert_sound(out)


def test_a_failed_floor_is_measured_again_once_the_mount_is_given(repo, out, tmp_path):
    write(tmp_path / "far", {"n": "loss: 3"})
    floor(repo, out, "--command", f"cat {tmp_path}/far/n", "--metric", "loss", "--minimize", code=1)
    cli("resume", out, "--mount", tmp_path / "far")
    assert state_of(out).best.score == 3


def test_with_no_researcher_the_noise_is_measured_and_a_resume_ignores_later_edits(repo, out):
    options = ["--command", "sh run.sh {seed}", "--metric", "n", "--maximize"]
    write(repo, {"run.sh": "echo n=$(($1 % 7))\n"})
    printed = cli("run", repo, "--out", out, *options).stdout
    assert "standard deviation" in printed and "--model NAME" in printed
    base = git(repo, "rev-parse", "HEAD")
    write(repo, {"run.sh": "exit 1", "train.py": ""})
    git(repo, "commit", "-qam", "Later work")
    with Scripted([attempt(edit("% 7", "% 7 + 100", "run.sh"))]) as server:
        cli("resume", out, *with_model(server), "--max-calls", 1)
    assert state_of(out).claim.gain == 100
    cli("commit", out, "--branch", "more")
    assert git(repo, "rev-parse", "more~2") == base and "95% interval" in git(repo, "log", "-1", "more")


def test_uncommitted_work_is_measured_and_becomes_a_commit_of_its_own(tmp_path, out):
    top = repository(tmp_path / "top", {"sub/train.py": TRAIN, "sub/old.py": "", "other.txt": "a"})
    dirty = {
        "train.py": TRAIN.replace("LR = 1", "from rate import LR"),
        "rate.py": "LR = 2\n",
        "todo.txt": "x",
    }
    write(top / "sub", dirty)
    write(top, {"other.txt": "b"})
    (top / "sub/old.py").unlink()
    with Scripted([attempt(edit("2", "4", "rate.py"))]) as server:
        research(top / "sub", out, server, *MEASURE, "--max-calls", 1)
    assert column(out, "SELECT score FROM stages") == [5, 2.5]
    assert state_of(out).task.origin.uncommitted == ("old.py", "train.py")
    moved = top.rename(tmp_path / "moved")
    assert "--repo" in cli("commit", out, "--branch", "b", code=2).stderr
    assert "untracked rate.py," in cli("commit", out, "--branch", "b", "--repo", moved).stdout
    first = git(moved, "diff", "--name-status", "main", "b~").split()
    assert first == ["D", "sub/old.py", "A", "sub/rate.py", "M", "sub/train.py"]
    assert git(moved, "show", "b:sub/rate.py") == "LR = 4"


def test_a_folder_with_no_git_gives_a_patch(tmp_path, out):
    folder = write(tmp_path / "plain", {"train.py": TRAIN})
    with Scripted([attempt(bash("echo x > junk.txt"), edit("LR = 1", "LR = 2"))]) as server:
        research(folder, out, server, *MEASURE, "--max-calls", 1)
    assert "--patch" in cli("commit", out, "--branch", "b", code=2).stderr
    patch = cli("diff", out, "--from", "start", "--to", "best", "--patch").stdout
    assert "+LR = 2" in patch and "junk" not in patch


def test_data_and_large_ignored_folders_are_read_in_place_and_outputs_can_be_written(tmp_path, out):
    repo = repository(tmp_path / "repo", {".gitignore": "data/\nweights/\nout/\n.env\nkeys/\n*.pt\n"})
    big = "x" * (2 << 20)
    ignored = {
        "data/a.txt": "1",
        "weights/w": big,
        "out/old": big,
        ".env": "K=1",
        "keys/k": "k",
        "model.pt": big,
    }
    write(repo, ignored)
    with (repo / "huge.bin").open("wb") as file:
        file.truncate(5 << 30)
    reads = "test -s weights/w -a -s huge.bin -a ! -e .env -a ! -e keys/k -a ! -e out/old"
    command = f"{reads} && echo new > out/old && python -S train.py && echo n=$(cat data/a.txt)"
    done = floor(repo, out, "--command", command, "--metric", "n", "--minimize")
    assert "with no copy made: data, huge.bin, weights." in done.stderr
    assert state_of(out).disk.stored_bytes < 1 << 20 and (repo / "out/old").read_text() == big
    assert (out / "result/outputs/out/old").read_text() == "new\n"


def test_too_much_to_copy_is_refused_with_the_way_out(repo, out):
    (repo / "shards").mkdir()
    for number in range(20):
        with (repo / f"shards/{number}").open("wb") as file:
            file.truncate(60 << 20)
    assert f"--mount {repo}/shards" in floor(repo, out, *MEASURE, code=2).stderr
    floor(repo, out, *MEASURE, "--mount", repo / "shards")


@pytest.mark.parametrize("layout", ["editable", "installed"])
def test_the_repositorys_environment_is_used_and_imports_the_edited_code(tmp_path, out, layout):
    repo = repository(tmp_path / "repo", {"src/lib/__init__.py": "N = 5\n", ".gitignore": ".venv\n"})
    venv.create(repo / ".venv", symlinks=True)
    (site,) = (repo / ".venv").glob("lib/*/site-packages")
    install = {"lib.pth": str(repo / "src")} if layout == "editable" else {"lib/__init__.py": "N = 5\n"}
    write(site, {"only_here.py": "", **install})
    options = [
        "--command",
        ".venv/bin/python -c 'import only_here, lib; print(f\"n={lib.N}\")'",
        "--metric",
        "n",
    ]
    with Scripted([attempt(edit("5", "3", "src/lib/__init__.py"))]) as server:
        done = cli("run", repo, "--out", out, *options, "--minimize", *with_model(server), "--max-calls", 1)
    assert f"{repo}/.venv/bin/python, the repository's own" in done.stderr
    assert column(out, "SELECT score FROM stages") == [5, 3]


def test_a_program_that_only_the_users_path_finds_is_found(repo, out, tmp_path, monkeypatch):
    tool = write(
        tmp_path / "tool", {"bin/mylang": '#!/bin/sh\ncat "$(dirname "$0")/../lib/n"', "lib/n": "n=4"}
    )
    (tool / "bin/mylang").chmod(0o755)
    monkeypatch.setenv("PATH", str(tool / "bin"), prepend=os.pathsep)
    floor(repo, out, "--command", "mylang run", "--metric", "n", "--maximize")
    assert state_of(out).best.score == 4

    write(repo, {"run.sh": "mylang run"})
    printed = floor(repo, tmp_path / "next", "--command", "sh run.sh", "--metric", "n", "--maximize", code=1)
    assert f"add --mount {tool}/bin --mount {tool}/lib" in printed.stdout
    cli("resume", tmp_path / "next", "--mount", tool / "bin", "--mount", tool / "lib")
    assert state_of(tmp_path / "next").best.score == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--command x", "--metric NAME"),
        ("--command x --metric loss", "--minimize or --maximize"),
        ("--command x --metric loss --minimize --maximize", "one of"),
        ("--command x --metric runtime --maximize", "minimizes it"),
        ("--edit train.py", "--command"),
        ("--command x --metric runtime --edit trian.py", "--edit trian.py matches no file"),
        ("--command x --metric runtime --protect tests/", "--protect tests/ matches no file"),
        ("--command x --metric runtime --protect *", "may be changed"),
        ("--command x --metric runtime --private README.md", "--score"),
        ("--command x --metric n --minimize --score y --private nowhere", "does not exist"),
        ("--command x --metric runtime --brief nowhere.md", "Cannot read the brief"),
        ("--command x --metric runtime --target y", "is for tables"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(repo, out, options, words):
    assert words in cli("run", repo, "--out", out, *options.split(), code=2).stderr
    assert not out.exists() and git(repo, "status", "--short") == ""


def test_task_new_writes_the_options_down(repo, out, tmp_path):
    write(repo, {"program.md": "Mind the rate.", "tests/test_a.py": ""})
    cli(
        "task",
        "new",
        tmp_path / "t",
        "--from",
        repo,
        *MEASURE,
        "--edit",
        "./train.py",
        "--check",
        "true",
        "--repeats",
        3,
    )
    assert "repeats = 3" in (tmp_path / "t/task.toml").read_text()
    assert "val_loss 10" in cli("task", "check", tmp_path / "t").stdout
    with Scripted([attempt(edit("LR = 1", "LR = 2"))]) as server:
        research(tmp_path / "t", out, server, "--max-calls", 1)
    assert "Mind the rate." in text_of(server.requests[0]) and "reapply" in offered(server.requests[0])
    cli("commit", out, "--branch", "b")
    assert "LR = 2" in git(repo, "show", "b:train.py")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('```toml\ncommand = "true"', "not valid TOML"),
        ('edit = ["train.py"]\nmetric = "n"', "how to run one experiment"),
        ('command = "true"\ndirection = "min"', 'direction = "minimize"'),
    ],
)
def test_a_slip_in_task_toml_is_named(tmp_path, out, text, words):
    write(tmp_path / "t", {"task.toml": text})
    assert words in cli("run", tmp_path / "t", "--out", out, "--check", "true", code=2).stderr


def test_a_run_from_another_takes_no_change_to_what_is_now_protected(tmp_path, out):
    files = {"train.py": "LR = 1\n", "eval.py": "from train import LR\nprint(f'n={8 / LR}')\n"}
    repo = repository(tmp_path / "repo", files)
    options = ["--command", "python -S eval.py", "--metric", "n", "--minimize", "--max-calls", 1]
    with Scripted([attempt(edit("1", "2"), edit("8", "1", "eval.py")), attempt(edit("2", "4"))]) as server:
        research(repo, out, server, *options)
        research(repo, tmp_path / "next", server, *options, "--protect", "eval.py", "--from", out)
    assert column(tmp_path / "next", "SELECT score FROM stages") == [4, 2]
    cli("commit", tmp_path / "next", "--branch", "b")
    assert git(repo, "diff", "--name-only", "main", "b") == "train.py"


def test_an_earlier_runs_work_is_a_commit_of_its_own_with_its_deletions(tmp_path, out):
    repo = repository(tmp_path / "repo", {"old.py": ""})
    with Scripted(
        [attempt(bash("rm old.py"), edit("LR = 1", "LR = 2")), attempt(edit("= 2", "= 4"))]
    ) as server:
        research(repo, out, server, *MEASURE, "--max-calls", 1)
        research(repo, tmp_path / "next", server, *MEASURE, "--max-calls", 1, "--from", out)
    assert "stash" not in cli("commit", tmp_path / "next", "--branch", "b").stdout
    assert "an earlier run" in git(repo, "log", "-1", "--format=%s", "b~")
    assert git(repo, "diff", "--name-status", "main", "b~").split() == ["D", "old.py", "M", "train.py"]
    seeds = [{one.seed for one in events_of(run, ev.Measured)} for run in (out, tmp_path / "next")]
    assert seeds[0].isdisjoint(seeds[1])
    assert "Name a later stage" in cli("reject", out, "--at", "stage:1", "-m", "no", code=2).stderr


def test_settings_count_as_code_even_if_the_command_saves_them_again_or_finds_them_itself(tmp_path, out):
    train = (
        "import glob, json\nrate = json.load(open('rate.json'))\njson.dump(rate, open('rate.json', 'w'))\n"
        "print('val_loss:', 8 / rate / len(glob.glob('conf/*')))\n"
    )
    repo = repository(tmp_path / "repo", {"train.py": train, "rate.json": "1", "conf/a.yaml": ""})
    with Scripted([attempt(edit("1", "2", "rate.json")), attempt(bash("touch conf/b.yaml"))]) as server:
        research(repo, out, server, *MEASURE, "--max-calls", 2, "--repeats", 1)
    assert column(out, "SELECT score FROM stages") == [8, 4, 2]


def test_another_fixed_seed_is_not_claimed_where_runs_jitter(tmp_path, out):
    train = (
        "import os, random\nrandom.seed(0)\nprint('val_loss:', random.random() + os.urandom(1)[0] / 1e5)\n"
    )
    with Scripted([attempt(edit("seed(0)", "seed(1)"))]) as server:
        status = research(
            repository(tmp_path / "r", {"train.py": train}), out, server, *MEASURE, "--max-calls", 1
        )
    assert status["stages"] == 2 and status["claim"]["verdict"] == "unclear"
    assert "fixed_seed" in [caution["kind"] for caution in status["cautions"]]


def test_neither_a_trials_output_nor_a_file_that_a_comment_names_is_code(repo, out):
    logs = edit("LR = 1", "LR = 2; open('history.csv', 'a').write('1')  # See NOTES.md")
    acts = [attempt(logs, bash("echo n > NOTES.md; python -S train.py")), attempt(logs)]
    with Scripted(acts) as server:
        research(repo, out, server, *MEASURE, "--max-calls", 2, "--repeats", 1)
    assert "a trial of yours" in text_of(server.requests[1])
    cli("commit", out, "--branch", "b")
    assert git(repo, "diff", "--name-only", "main", "b") == "train.py"


def test_a_command_that_names_the_original_is_refused(repo, out):
    options = ["--command", f"cd {repo} && python train.py", *MEASURE[2:]]
    assert "as a relative path" in floor(repo, out, *options, code=2).stderr


def test_the_remedy_for_a_read_only_folder_works(tmp_path, out):
    repo = repository(tmp_path / "repo", {".gitignore": "models/\n"})
    write(repo, {"models/m.pt": "x" * (2 << 20)})
    options = ["--command", "echo new > models/m.pt && python -S train.py", *MEASURE[2:]]
    assert "With --edit models/" in floor(repo, tmp_path / "first", *options, code=1).stdout
    assert "may change 3 files" in floor(repo, out, *options, "--edit", "models/").stderr


def test_an_autoresearch_repository_runs_as_it_is(tmp_path, out):
    orders = "Get the lowest val_bpb. git commit each try. LOOP FOREVER."
    files = {"train.py": TRAIN.replace("val_loss", "val_bpb"), "prepare.py": "", "program.md": orders}
    repo = repository(tmp_path / "auto", files)
    with Scripted([attempt(bash("echo x > prepare.py"), edit("LR = 1", "LR = 2"))]) as server:
        status = research(repo, out, server, "--max-calls", 1)
    system = server.requests[0]["messages"][0]["content"]
    assert system.index(orders) < system.index("do not apply")
    assert status["claim"]["gain"] == 5 and events_of(out, ev.WritesRefused)[0].paths == ("prepare.py",)


def test_an_openevolve_folder_runs_as_it_is_in_the_sandbox(tmp_path, out):
    evaluator = (
        "import runpy\nfrom openevolve.evaluation_result import EvaluationResult\n"
        "def evaluate(path):\n"
        "    value = runpy.run_path(path)['VALUE']\n"
        "    return EvaluationResult(metrics={'combined_score': value / 8, 'value': value})\n"
    )
    config = "prompt:\n  system_message: |\n    Make the value large.\nevaluator:\n  timeout: 60\n"
    files = {"initial_program.py": "VALUE = 2\n", "evaluator.py": evaluator, "config.yaml": config}
    folder = write(tmp_path / "evolve", files)
    with Scripted([attempt(edit("2", "6", "initial_program.py"))]) as server:
        claim = research(folder, out, server, "--max-calls", 1)["claim"]
    assert "Make the value large." in text_of(server.requests[0])
    assert (claim["gain"], claim["basis"]) == (0.5, "self-reported")
    assert sorted(os.listdir(folder)) == sorted(files)

    write(folder, {"evaluator.py": "def evaluate(path): return {'combined_score': 0.0, 'error': 'no data'}"})
    assert "reported an error: no data" in floor(folder, tmp_path / "next", code=1).stdout


def test_the_built_in_example_improves_with_its_learning_rate(out):
    with Scripted([attempt(edit("RATE = 0.05", "RATE = 0.5"))]) as server:
        status = research("spirals", out, server, "--max-calls", 1, "--repeats", 3)
    assert status["claim"]["verdict"] == "better"


def test_a_package_delivers_the_outputs_of_the_winning_rebuild(tmp_path, out):
    step = "python -S train.py"
    task = toy_task(tmp_path / "toy", settings=f'baseline = "{step}"\n[rebuild]\ncommand = "{step}"\n')
    write(task, {"start/train.py": f"{TRAIN}open('answer.txt', 'w').write(str(loss))\n"})
    with Scripted([attempt(bash(step), edit("LR = 1", "LR = 2"))]) as server:
        research(task, out, server, "--max-calls", 1)
    assert [path.read_text() for path in (out / "result").rglob("model.pt")] == ["trained at 2"] * 2
    assert len(events_of(out, ev.CommandFinished)) == 1  # The model's own. The floor was trained once.
    cli("gc", out)
    assert_sound(out)
