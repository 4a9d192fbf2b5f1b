import os

import pytest

from eventflow.core.errors import EventflowError
from eventflow.plugins import PLUGINS
from eventflow.tasks.package import copy_start
from eventflow.tasks.sources import reopen_task
from tests.tasks.packages import TOML, load, make, repository, write

TABLE = "x,y\n" + "".join(f"{n},{n * 7 % 31 + n / 3}\n" for n in range(80))


def copied(task, into):
    copy_start(task, into)
    return sorted(str(path.relative_to(into)) for path in into.rglob("*") if not path.is_dir())


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (TOML.replace("direction", "directon"), "`directon`. Did you mean `direction`"),
        (TOML.replace('direction = "maximize"', ""), "`direction` is missing"),
        (TOML.replace("maximize", "higher"), "`direction` is 'higher'"),
        (TOML.replace('metric = "size"', ""), "`metric`"),
        (TOML + 'data = "nowhere"', "nowhere, which does not exist"),
        (TOML + 'start = "task.md"', "task.md, which is not a folder"),
        (TOML + 'data = "."', "private files"),
        (TOML + 'data = ".."', "private files"),
        (TOML + 'start = "."', "private files"),
        (TOML + 'start = "private"', "private files"),
        (TOML + '[rebuild]\ncommand = "x"\ninputs = "private"', "private files"),
        (TOML + '[rebuild]\ncommand = "x"\ninputs = "absent"', "`inputs`"),
        (TOML + '[evaluator]\ntimout = "1s"', "Did you mean `timeout`"),
        (TOML + '[evaluator]\nbaseline = "x"', "Move it above"),
        (TOML + '[evaluator]\ntimeout = "5"', "not a duration"),
        (TOML + "[evaluator]\ntimeout = 5", "evaluator.timeout"),
        (TOML + '[evaluator]\ncommand = ["python", "grade.py"]', "grade.py does not exist"),
        (TOML + '[evaluator]\npython = "env/bin/python"', "env/bin/python is missing"),
        (TOML + 'ignore = ["*.txt"]', "matches `ignore`"),
        (TOML.replace("out.txt", "out") + 'ignore = ["out/"]', "matches `ignore`"),
        (TOML.replace("out.txt", "/tmp/out"), "not inside the workspace"),
        (TOML.replace("out.txt", "a/../../out"), "not inside the workspace"),
        (TOML.replace("out.txt", "."), "not inside the workspace"),
        (TOML.replace("out.txt", "./data/out"), "under data/"),
        ("name = example", "line 1"),
        (TOML.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_wrong_task_file_is_refused_with_its_cause(tmp_path, toml, words):
    with pytest.raises(EventflowError, match=r"task\.toml") as caught:
        make(tmp_path / "t", files={"task.toml": toml, "private/answers": "1"})
    assert words in str(caught.value)


def test_a_bom_and_crlf_change_nothing(tmp_path):
    clean = make(tmp_path)
    assert make(tmp_path, files={"task.toml": "\ufeff" + TOML.replace("\n", "\r\n")}) == clean
    assert load(tmp_path / "task.toml") == clean


def test_a_private_folder_elsewhere_is_hidden_too(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/private").symlink_to(write(tmp_path / "vault", {"answers": "1"}))
    assert {tmp_path / "t", tmp_path / "vault"} <= set(make(tmp_path / "t").hidden)


def test_a_start_folder_may_hold_data_only_if_it_is_the_tasks(tmp_path):
    files = {"start/data/x.csv": "1", "start/train.py": ""}
    with pytest.raises(EventflowError, match="Set data ="):
        make(tmp_path / "t", files=files)
    assert copied(make(tmp_path / "t", 'data = "start/data"'), tmp_path / "w") == ["train.py"]


def test_a_repository_is_copied_without_what_is_ignored_or_not_its_own(tmp_path):
    files = {".gitignore": "*.ckpt\ndata/\n", "a b/é.py": "", "x.ckpt": "", "data/x": "", "go.sh": ""}
    files |= {"env/pyvenv.cfg": "", "runs/1/events.db": "", "runs/1/packs/0": ""}
    repo = repository(tmp_path / "repo", files)
    repository(repo / "vendor", {"lib.py": ""})
    (repo / "go.sh").chmod(0o555)
    (repo / "link").symlink_to("go.sh")
    task = make(repo / "task", 'start = ".."', files={"private/answers": "1"})
    assert copied(task, tmp_path / "w") == [".gitignore", "a b/é.py", "go.sh", "link", "vendor/lib.py"]
    assert os.readlink(tmp_path / "w/link") == "go.sh"
    assert (tmp_path / "w/go.sh").stat().st_mode & 0o777 == 0o755


def test_a_package_in_an_ignored_folder_keeps_its_start_files(tmp_path):
    repo = repository(tmp_path / "repo", {".gitignore": "installed/\n"})
    assert copied(make(repo / "installed/t", files={"start/a.py": ""}), tmp_path / "w") == ["a.py"]


def test_an_unknown_name_lists_the_built_in_tasks():
    with pytest.raises(EventflowError, match="circle-packing, concrete"):
        load("circle-pakcing")
    assert load("heilbronn").info.source == "heilbronn"


def test_table_options_are_refused_for_a_package():
    with pytest.raises(EventflowError, match="--time-column is for tables"):
        load("heilbronn", time_column="day")


def test_a_built_table_is_reopened_unless_its_build_was_cut_short(tmp_path):
    table = write(tmp_path, {"t.csv": TABLE}) / "t.csv"
    build = tmp_path / "build"
    first = load(table, build, target=("y",))
    assert (first.info.table, first.info.has_test_rows, first.info.source) == (True, False, str(table))
    assert table in first.hidden
    kind = PLUGINS.kind("table")
    assert reopen_task(kind, str(table), build) == first
    (build / "build.json").unlink()
    assert reopen_task(kind, str(table), build) is None
