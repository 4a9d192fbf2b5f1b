"""`diff`, for people and for `git apply`."""

import random
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from eventflow.audit.patch import patch
from eventflow.store.database import Database
from eventflow.store.history import History
from eventflow.store.snapshots import Snapshotter
from tests.audit.tampering import contents
from tests.endpoint import Scripted, call, calls
from tests.given import setup
from tests.harness import cli, column, research, toy_task

NAMES = ["a.py", "b c", 'q"\\', "tab\tnew\nline", "é", "\udcff", "-x", "d", "d/e", "d/f/g"]
BODIES = [
    b"",
    b"one\n",
    b"one\ntwo",
    b"one\r\ntwo\r\n",
    b"a\rb\x0cc\n",
    b"\xe9\n",
    b"\0\1\2",
    b"-- x\n++ y\n",
]


def apply(folder, text):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=text, cwd=folder, check=True)
    shutil.rmtree(folder / ".git")


def as_git_sees(folder):
    return {
        name: (mode & 0o170100, body) for name, (mode, body) in contents(folder).items() if body is not False
    }


def random_folder(rng, folder):
    folder.mkdir()
    for name in rng.sample(NAMES, 7):
        path = folder / name
        if path.is_dir() or any(parent.is_symlink() or parent.is_file() for parent in path.parents):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if rng.random() < 0.2:
            path.symlink_to(rng.choice(["nowhere", "else where"]))
        else:
            path.write_bytes(rng.choice([*BODIES, rng.randbytes(300), b"line\n" * 21_000]))
            path.chmod(rng.choice([0o644, 0o644, 0o600, 0o755]))
    return folder


@pytest.mark.parametrize("seed", range(40))
def test_git_applies_the_patch_between_any_two_folders(tmp_path, seed):
    rng = random.Random(seed)
    old, new = random_folder(rng, tmp_path / "old"), random_folder(rng, tmp_path / "new")
    with History(Database.create(tmp_path / "log.db"), None) as history:
        before, after = (Snapshotter(folder, history.blobs).capture(None).tree for folder in (old, new))
        task = setup().task
        text, left_out = patch(
            history, SimpleNamespace(task=task, start=SimpleNamespace(tree=before)), before, after
        )
    apply(old, text)
    assert as_git_sees(old) == as_git_sees(new) and left_out == []


def test_a_patch_holds_the_code_and_not_the_outputs_of_the_run(tmp_path, out):
    task = toy_task(tmp_path / "toy", settings='baseline = "bash make.sh"')
    start = {"make.sh": "echo 5 > answer.txt\n", ".gitignore": "*.log\n", "lib/.gitignore": "!keep.log\n"}
    for name, text in start.items():
        (task / "start" / name).parent.mkdir(parents=True, exist_ok=True)
        (task / "start" / name).write_text(text)
    work = "mkdir -p notebook .packages; touch notebook/plan.md .packages/x.py run.log lib/keep.log"
    steps = calls(
        call("bash", command=f"{work}; sed -i s/5/4/ make.sh; bash make.sh"), call("submit", summary="4")
    )
    with Scripted([steps]) as server:
        research(task, out, server, "--max-calls", 1)
    result = cli("diff", out, "--from", "start", "--to", "best", "--patch")
    apply(task / "start", result.stdout_bytes)
    assert sorted(as_git_sees(task / "start")) == [".gitignore", "lib/.gitignore", "lib/keep.log", "make.sh"]
    assert (task / "start" / "make.sh").read_text() == "echo 4 > answer.txt\n"
    assert ".packages/x.py, answer.txt, notebook/plan.md, run.log" in result.stderr


def test_a_patch_applies_in_the_subfolder_that_it_came_from_beside_the_baselines_files(tmp_path, out):
    project = tmp_path / "repo" / "nets" / "one"
    project.mkdir(parents=True)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path / "repo", check=True)
    (project / "make.sh").write_text("echo 5 | tee model.pkl > answer.txt\n")
    task = toy_task(tmp_path / "toy", settings=f'baseline = "bash make.sh"\nstart = "{project}"')
    steps = calls(call("bash", command="sed -i s/5/4/ make.sh; bash make.sh"), call("submit", summary="4"))
    with Scripted([steps]) as server:
        research(task, out, server, "--max-calls", 1)
    subprocess.run(["bash", "make.sh"], cwd=project, check=True)
    subprocess.run(["git", "apply"], input=cli("diff", out, "--patch").stdout_bytes, cwd=project, check=True)
    assert (project / "make.sh").read_text().startswith("echo 4")


def test_a_rejected_attempt_shows_its_code_evidence_and_resources_even_after_gc(run):
    seq = column(run, "SELECT evaluation_seq FROM gate_decisions WHERE NOT accepted")[0]
    cli("gc", run)
    printed = cli("diff", run, "--from", "stage:1", "--to", f"event:{seq}").stdout
    assert "-echo 5 > answer.txt\n+echo 7 > answer.txt" in printed
    assert "size 7; rejected: 7 does not beat 5" in printed and "model calls 2" in printed
    assert "modified weights.bin" in printed
    patched = cli("diff", run, "--to", f"event:{seq}", "--patch")
    assert "+echo 7 > answer.txt" in patched.stdout and "weights.bin" in patched.stderr
