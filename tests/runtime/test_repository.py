import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from eventflow.compute.sandbox import choose_mode
from tests.endpoint import Scripted, call, calls, text_of
from tests.harness import EVALUATOR, answer, cli, playing, research, toy_task, with_model
from tests.tasks.packages import repository, write

SOLUTIONS = Path(__file__).parents[1] / "tasks/solutions"
TRAIN = """import sys
from lib.model import predict
assert sys.prefix.endswith("their env")
open("predictions.csv", "w").write("id,y\\n" + "".join(f"{x},{predict(x)}\\n" for x in range(6)))
"""


def shell(command):
    return calls(call("bash", command=command), call("submit", summary="try"))


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()
    }


def test_a_repository_goes_in_and_a_patch_with_the_recorded_score_comes_out(tmp_path, out):
    repo = repository(tmp_path / "repo", {"train.py": TRAIN, "lib/model.py": "predict = lambda x: x\n"})
    subprocess.run(["git", "add", "."], cwd=repo, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "their env"], check=True)
    task = tmp_path / "task"
    python = tmp_path / "their env/bin/python"
    before = contents(repo)
    cli("task", "new", task, "--from", repo)
    settings = (task / "task.toml").read_text().replace("# baseline", "baseline")
    truth = "id,y\n" + "".join(f"{x},{x * x + 1.25}\n" for x in range(6))
    write(task, {"task.toml": settings, "private/answers.csv": truth})
    edit = "sed -i 's/: x/: x * x/' lib/model.py; sed -i 's/(x)}/(x) + 1}/' train.py; python train.py"
    with Scripted([shell(edit)]) as server:
        status = research(task, out, server, "--python", python, "--max-calls", 1)
    assert status["best"]["score"] == 0.25 < status["baseline"]
    assert contents(repo) == before
    patch = cli("diff", out, "--from", "start", "--to", "best", "--patch").stdout_bytes
    subprocess.run(["git", "apply"], cwd=repo, input=patch, check=True)
    (repo / "predictions.csv").unlink(missing_ok=True)
    subprocess.run([python, "train.py"], cwd=repo, check=True)
    scored = subprocess.check_output([sys.executable, "evaluate.py", repo / "predictions.csv"], cwd=task)
    assert json.loads(scored)["score"] == 0.25


def test_an_artifact_may_be_a_folder(tmp_path, out):
    task = toy_task(tmp_path / "toy", evaluator=EVALUATOR.replace("argv[1]", "argv[1] + '/deep/n'"))
    write(task, {"task.toml": (task / "task.toml").read_text().replace("answer.txt", "model")})
    with Scripted([shell("mkdir -p model/deep; echo 7 > model/deep/n")]) as server:
        assert research(task, out, server, "--max-calls", 1)["best"]["score"] == 7
    assert (out / "result/model/deep/n").read_text() == "7\n"


def test_a_run_says_plainly_that_nothing_beat_the_floor(tmp_path, out):
    task = toy_task(tmp_path / "toy", settings='baseline = "echo 9 > answer.txt"')
    with Scripted([answer(10)]) as server:
        done = cli("run", task, "--out", out, *with_model(server), "--max-calls", 1)
    assert "nothing has improved on the floor" in done.stdout
    assert "nothing has improved on the floor" in (out / "result/summary.md").read_text()


def test_a_papers_claims_are_verified_on_inputs_that_never_reach_the_agent(out):
    acts = [
        shell("echo 'head inputs/*/*; echo SEEN$((6 * 7)); exit 1' > reproduce.sh"),
        calls(
            call("write_file", path="lars.py", content=(SOLUTIONS / "lars.py").read_text()),
            *[shell("echo 'python lars.py; touch left-behind' > reproduce.sh")],
        ),
        calls(call("bash", command="echo holds: $(ls) end"), call("recall", query="SEEN42")),
    ]
    with Scripted(playing(acts)) as server:
        assert research("lars-paper", out, server, "--max-calls", 4)["best"]["score"] == 9
    told = text_of(server.requests[-1])
    assert "holds: data lars.py reproduce.sh end" in told and "Nothing in the run's history" in told
    assert "withheld" in told and "==> inputs" not in told
    assert len(json.loads((out / "result/results.json").read_text())) == 4


def test_a_trained_model_is_scored_by_inference_in_a_clean_sandbox(out):
    features = call("write_file", path="features.py", content=(SOLUTIONS / "features.py").read_text())
    with Scripted([calls(features, shell("python train.py"))]) as server:
        status = research("vibration", out, server, "--max-calls", 1)
    assert status["best"]["score"] > 0.7 > status["baseline"]
    assert (out / "result/predictions.txt").exists() and not (out / "workers/w0/predictions.txt").exists()


@pytest.mark.parametrize("name", ["circle-packing", "heilbronn", "vibration", "lars-paper"])
def test_a_built_in_task_that_needs_a_model_gives_the_command_to_type(name, out):
    assert f"eventflow run {name} --model NAME" in cli("run", name, "--out", out, code=2).stderr
    assert not out.exists()


@pytest.mark.parametrize(
    ("line", "words"), [('directon = "minimize"', "directon"), ('data = "gone"', "gone")]
)
def test_a_wrong_task_file_is_refused_before_the_first_call(tmp_path, out, line, words):
    with Scripted([answer(1)]) as server:
        done = cli("run", toy_task(tmp_path / "t", settings=line), "--out", out, *with_model(server), code=2)
    assert words in done.stderr and server.requests == []


def test_a_copy_of_the_answers_is_named_before_the_first_call(toy, out):
    write(toy, {"data/extra.txt": (toy / "private/answers.txt").read_text()})
    with Scripted([answer(1)]) as server:
        told = cli("run", toy, "--out", out, *with_model(server), "--max-calls", 1).stderr
    assert told.index("data/extra.txt is a copy of private/answers.txt") < told.index("branch 1")


@pytest.mark.skipif(not (choose_mode("auto") or os.environ.get("CI")), reason="a draft needs a sandbox")
def test_a_model_drafts_a_competitions_package_whose_runs_give_an_entry(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"public/description.md": "Find the masks.", "private/test.csv": "true answers"}
    write(tmp_path / "masks/prepared", files | {f"public/masks/{n}": "1 2" for n in range(20)})

    def complete(file, function, code):
        return call("bash", command=f'sed -i "s|raise NotImpl.*Complete {function}.*|{code}|" package/{file}')

    rows = "chr(10).join(['id,mask', 'real,', *(key + ',1 2' for key in held_out.values())])"
    acts = [
        call("submit", summary="the skeleton"),
        calls(
            complete(
                "split.py", "read_labels", "return {f.name: f.read_text() for f in PUBLIC.glob('masks/*')}"
            ),
            complete("split.py", "write_data", f"(DATA / 'sample_submission.csv').write_text({rows})"),
            complete("evaluate.py", "measure", "return float(prediction != [truth])"),
            call("submit", summary="complete"),
        ),
        shell("cat data/sample_submission.csv > submission.csv"),
    ]
    with Scripted(playing(acts)) as server:
        done = cli("task", "new", "t", "--from", "masks", *with_model(server), "--max-calls", 2)
        assert "Complete read_labels()" in text_of(server.requests[1]) and "read split.py" in done.stdout
        assert not Path("t/data").exists()  # The draft has not run outside the sandbox.
        subprocess.run([sys.executable, "t/split.py"], check=True)
        cli("task", "check", "t")
        research("t", out, server, "--max-calls", 1)
    assert "mlebench grade" in cli("grade", out, "--jsonl", "runs.jsonl").stdout
    line = json.loads(Path("runs.jsonl").read_text())
    assert (
        line["competition_id"] == "masks" and Path(line["submission_path"]).read_text() == "id,mask\nreal,\n"
    )
