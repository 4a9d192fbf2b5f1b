import asyncio
import json
import subprocess
import sys
import venv

import pytest

from eventflow.core.errors import EventflowError
from eventflow.tasks.checks import quick_findings
from tests.tasks.packages import STRICT, cli, load, make, repository, score, write

ANSWERS = "id,y\n1,0\n2,1\n3,0\n4,1\n"


def findings(task, python=sys.executable):
    return [
        (finding.status == "failed", finding.message)
        for finding in asyncio.run(quick_findings(task, str(python)))
    ]


def checked(source, *options):
    result = cli("check", source, "--json", *options)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["ok"] else 1)
    return {check["name"]: check for check in report["checks"] if check["status"] != "passed"}


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("data/deep/labels.bin", ANSWERS, True),
        ("start/y.csv", "\ufeffid,y\r\n4,1\r\n2,1\r\n3,0\r\n1,0\r\n", True),
        ("data/sample.csv", ANSWERS.replace(",1", ",0"), False),
    ],
)
def test_a_copy_of_the_answers_is_named(tmp_path, name, content, named):
    found = findings(make(tmp_path, files={"private/answers.csv": ANSWERS, name: content}))
    expected = [f"{name} is a copy of private/answers.csv"] if named else []
    assert [message.split(",")[0] for _, message in found] == expected


@pytest.mark.parametrize(("label", "named"), [(lambda n: n % 3 + 0.0, True), (lambda n: n % 2, False)])
def test_answers_among_the_columns_of_a_visible_table_are_named(tmp_path, label, named):
    files = {
        "private/answers.csv": "id,value\n" + "".join(f"{n},{n % 3}\n" for n in range(30, 60)),
        "data/all.csv": "x,id,y\n" + "".join(f"{n * n},{n},{label(n)}\n" for n in range(99, 0, -1)),
    }
    found = [message.split(",")[0] for _, message in findings(make(tmp_path, files=files))]
    expected = ["data/all.csv holds the answers of private/answers.csv"] if named else []
    assert found == expected


def test_an_evaluator_that_scores_anything_is_named(tmp_path):
    task = make(tmp_path, evaluator="print('{\"score\": 0}')")
    assert [(fatal, "is missing" in message) for fatal, message in findings(task)] == [(False, True)]
    assert checked(tmp_path)["empty artifact"]["status"] == "failed"


def test_only_an_evaluator_that_can_never_work_stops_a_run(tmp_path):
    assert findings(make(tmp_path, evaluator="import sys; float(open(sys.argv[1]).read())")) == []
    parser = "import ast, sys; ast.literal_eval(open(sys.argv[1], errors='ignore').read(9))"
    assert findings(make(tmp_path, evaluator=parser)) == []
    ((fatal, message),) = findings(make(tmp_path, evaluator="import no_such_module"))
    assert fatal
    assert "no_such_module" in message


def test_an_editable_install_of_the_start_repository_is_named(tmp_path):
    repo = repository(tmp_path / "repo", {"src/net/__init__.py": ""})
    task = make(tmp_path / "t", 'start = "../repo"')
    python = tmp_path / "env/bin/python"
    venv.create(tmp_path / "env", symlinks=True)
    assert findings(task, python) == []
    write(next(tmp_path.glob("env/lib/*/site-packages")), {"net.pth": str(repo / "src")})
    assert f"editable install that points at {repo}/src" in findings(task, python)[0][1]
    assert checked(task.root, "--python", python)["editable installs"]["status"] == "failed"


@pytest.mark.parametrize(
    ("extra", "evaluator", "name", "status", "words"),
    [
        ("", "1 / 0", "valid artifact", "failed", "ZeroDivisionError"),
        ("", "import sys; int(open(sys.argv[1]).read())" + STRICT, "empty artifact", "warning", "ValueError"),
        (
            "",
            STRICT.replace("float(", "__import__('time').time() + float("),
            "determinism",
            "warning",
            "Seed",
        ),
        ("", "open('calls.log', 'a').write('x')" + STRICT, "package", "warning", "calls.log"),
        ("", "open('private/x', 'a').write('x')" + STRICT, "package", "failed", "private/x is new"),
        ('baseline = "echo oops; false"', STRICT, "baseline", "failed", "oops"),
        ('baseline = "true"\n[rebuild]\ncommand = "echo oops; false"', STRICT, "rebuild", "failed", "oops"),
    ],
    ids=range(7),
)
def test_check_names_each_fault(tmp_path, extra, evaluator, name, status, words):
    make(tmp_path, extra, evaluator, {"private/example.txt": "5"})
    check = checked(tmp_path)[name]
    assert check["status"] == status
    assert words in check["message"]


def test_check_lets_the_baseline_read_a_mount(tmp_path):
    write(tmp_path, {"cache/weights": "3"})
    make(tmp_path / "t", f'baseline = "cp {tmp_path}/cache/weights out.txt"')
    assert checked(tmp_path / "t", "--mount", tmp_path / "cache") == {}


def test_a_new_task_passes_as_it_is_and_is_never_overwritten(tmp_path):
    folder = tmp_path / 'my "task" é'
    assert cli("new", folder).exit_code == 0
    assert checked(folder) == {}
    with pytest.raises(EventflowError, match="already holds something"):
        cli("new", folder)


def test_a_task_from_a_repository_passes_once_two_things_are_filled_in(tmp_path):
    repo = repository(tmp_path / "repo", {"go.sh": "cp data/guess.csv predictions.csv"})
    write(repo, {"data/guess.csv": "id,y\n1,2\n2,2\n3,2\n4,2\n"})
    cli("new", tmp_path / "t", "--from", repo)
    assert "private/answers.csv does not exist" in checked(tmp_path / "t")["evaluator"]["message"]
    toml = (
        (tmp_path / "t/task.toml")
        .read_text()
        .replace('# baseline = "python train.py"', 'baseline = "sh go.sh"')
    )
    write(tmp_path / "t", {"task.toml": toml, "private/answers.csv": ANSWERS})
    assert checked(tmp_path / "t") == {}
    assert sorted(path.name for path in repo.iterdir()) == [".git", "data", "go.sh"]


def test_a_competition_task_fails_until_its_split_and_evaluator_are_complete(tmp_path):
    files = {"public/description.md": "Find {{ masks }}.", "private/test.csv": "true answers"}
    write(tmp_path / "c/prepared", files | {f"public/masks/{n}": "1 2" for n in range(20)})
    folder = tmp_path / "t"
    cli("new", folder, "--from", tmp_path / "c")
    assert not any(b"prepared/private" in path.read_bytes() for path in folder.iterdir())
    assert checked(folder)["evaluator"]["status"] == "failed"

    def complete(file, function, code):
        lines = (folder / file).read_text().splitlines()
        write(folder, {file: "\n".join(f"    {code}" if f"Complete {function}" in x else x for x in lines)})

    complete("split.py", "read_labels", "return {f.name: f.read_text() for f in PUBLIC.glob('masks/*')}")
    rows = "'id,mask\\nreal,\\n' + ''.join(f'{key},1 2\\n' for key in held_out.values())"
    complete("split.py", "write_data", f"(DATA / 'sample_submission.csv').write_text({rows})")
    subprocess.run([sys.executable, folder / "split.py"], check=True)
    assert "Complete measure()" in checked(folder)["valid artifact"]["message"]
    complete("evaluate.py", "measure", "return float(prediction != [truth])")
    assert checked(folder) == {}
    sample = folder / "data/sample_submission.csv"
    entry = tmp_path / "entry.csv"
    subprocess.run([sys.executable, folder / "split.py", sample, entry], check=True)
    assert entry.read_text() == "id,mask\nreal,\n"


def test_a_claim_without_a_variant_is_only_reported(tmp_path):
    cli("new", tmp_path / "t", "--paper", write(tmp_path, {"p.md": "We got 4.7."}) / "p.md")
    assert "Fill in the table" in checked(tmp_path / "t")["evaluator"]["message"]
    rule = "| --- | --- | --- | --- |\n"
    rows = "| `error` | Error | 0.8 | 12.5% |\n|`size`|Size|10|0|\n"
    text = (tmp_path / "t/task.md").read_text().replace(rule, rule + rows)
    write(tmp_path / "t", {"task.md": text, "private/references/a.json": '{"size": 20}'})
    assert "private/inputs/a/" in checked(tmp_path / "t")["evaluator"]["message"]
    write(tmp_path / "t", {"private/inputs/a/rows.csv": "1"})
    assert checked(tmp_path / "t") == {}
    results = '{"paper": {"error": 0.7, "size": 10}, "a": {"size": 20}}'
    assert score(load(tmp_path / "t"), tmp_path, results).message == "error: reported; size: verified"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"task.md": "| `error` | Error | 4,7 | 0 |\n"}, "`error`"),
        ({"task.md": "| `a` | A | 1 | 0 |\n| size | Size | 4.7 | 2% |\n"}, "size needs its name in"),
        (
            {
                "task.md": "| `a` | A | 1 | 0 |\n",
                "private/references/v.json": '{"A": 2}',
                "private/inputs/v/x": "",
            },
            "names A, which is no claim",
        ),
    ],
)
def test_a_claim_that_cannot_be_read_is_named(tmp_path, files, words):
    cli("new", tmp_path / "t", "--paper", write(tmp_path, {"p.md": "We got 4.7."}) / "p.md")
    write(tmp_path / "t", files)
    assert words in checked(tmp_path / "t")["evaluator"]["message"]


def test_a_pdf_paper_becomes_text_and_a_broken_one_leaves_nothing(tmp_path):
    drawing = "BT /F1 12 Tf (We got 4.7) Tj ET"
    font = "<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    pdf = (
        "%PDF-1.4\n1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n"
        "2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n"
        f"3 0 obj <</Type/Page/Parent 2 0 R/Contents 4 0 R/Resources{font}>> endobj\n"
        f"4 0 obj <</Length {len(drawing)}>> stream\n{drawing}\nendstream endobj\n"
        "trailer <</Root 1 0 R>>\nstartxref\n0\n%%EOF\n"
    )
    write(tmp_path, {"good.pdf": pdf, "bad.pdf": "<html>"})
    cli("new", tmp_path / "good", "--paper", tmp_path / "good.pdf")
    assert (tmp_path / "good/data/paper.md").read_text() == "We got 4.7"
    with pytest.raises(EventflowError, match=r"Cannot read .*bad\.pdf"):
        cli("new", tmp_path / "bad", "--paper", tmp_path / "bad.pdf")
    assert not (tmp_path / "bad").exists()
