import shutil

import pytest

from eventflow.tasks import fingerprints
from eventflow.tasks.fingerprints import Fingerprinter, first_difference
from tests.tasks.packages import STRICT, load, make, score, write

FILES = {
    "data/train.csv": "1",
    "private/answers.csv": "2",
    "start/a.py": "",
    "lib/m.py": "3",
    "key.json": "4",
}


def take(task, tmp_path):
    return Fingerprinter(task, tmp_path / "cache").take()


@pytest.mark.parametrize(
    ("name", "difference"),
    [
        ("evaluate.py", "evaluate.py has changed"),
        ("lib/m.py", "lib/m.py has changed"),
        ("key.json", "key.json has changed"),
        ("data/train.csv", "data/train.csv has changed"),
        ("private/answers.csv", "private/answers.csv has changed"),
        ("data/more.csv", "data/more.csv is new"),
        ("notes.txt", None),
        ("start/a.py", None),
        ("private/__pycache__/m.pyc", None),
        ("runs/1/events.db", None),
    ],
)
def test_only_what_a_score_depends_on_counts(tmp_path, name, difference):
    task = make(tmp_path / "t", files=FILES)
    recorded = take(task, tmp_path)
    write(task.root, {name: "9"})
    assert first_difference(recorded, take(task, tmp_path)) == difference


def test_a_script_outside_the_package_counts_and_a_growing_log_does_not(tmp_path):
    write(tmp_path, {"grade.py": STRICT, "t/nohup.out": "started", "t/output.json": ""})
    task = make(tmp_path / "t", '[evaluator]\ncommand = ["python", "../grade.py"]')
    recorded = take(task, tmp_path)
    write(task.root, {"nohup.out": "started, stage 1", "output.json": "{}"})
    assert first_difference(recorded, take(task, tmp_path)) is None
    write(tmp_path, {"grade.py": ""})
    assert first_difference(recorded, take(task, tmp_path)) == "../grade.py has changed"


def test_linked_data_is_followed_and_a_loop_of_links_ends(tmp_path):
    task = make(tmp_path / "t", files=FILES)
    (task.data / "more").symlink_to(write(tmp_path / "disk", {"x": "1"}))
    for name, target in (("back", task.data), ("here", "."), ("self", "self"), ("broken", "nowhere")):
        (tmp_path / "disk" / name).symlink_to(target)
    assert [name for name in take(task, tmp_path) if "data/" in name] == ["data/more/x", "data/train.csv"]


def test_a_deleted_file_is_named(tmp_path):
    task = make(tmp_path / "t", files=FILES)
    recorded = take(task, tmp_path)
    (task.root / "key.json").unlink()
    assert first_difference(recorded, take(task, tmp_path)) == "key.json is missing"


def test_neither_the_place_nor_an_environment_or_run_inside_matters(tmp_path):
    recorded = take(make(tmp_path / "t", files=FILES), tmp_path)
    moved = shutil.copytree(tmp_path / "t", tmp_path / "moved")
    write(moved, {"env/pyvenv.cfg": "1", "env/x.py": "1", "out/events.db": "1", "out/workers/w0/a.py": "1"})
    assert take(load(moved), tmp_path) == recorded


def test_a_big_folder_is_summed_and_hashed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLED_NS", 0)
    task = make(tmp_path / "t", files=FILES | {f"data/images/{n}.jpg": str(n) for n in range(500)})
    recorded = take(task, tmp_path)
    assert [name for name in recorded if name.startswith("data")] == ["data/images/", "data/train.csv"]
    with monkeypatch.context() as patch:
        patch.setattr(fingerprints, "open", None, raising=False)
        assert take(task, tmp_path) == recorded
    write(task.root, {"data/images/7.jpg": "eight"})
    assert first_difference(recorded, take(task, tmp_path)) == "data/images/ has changed"


@pytest.mark.parametrize("there_before", [{}, {"calls.txt": "x", "tmp/last": "x"}])
def test_an_evaluators_own_scratch_files_do_not_count_even_after_a_resume(tmp_path, there_before):
    logs = "import os\nos.makedirs('tmp', exist_ok=True)\n"
    logs += "for f in 'calls.txt', 'tmp/last': open(f, 'a').write('x')"
    task = make(tmp_path / "t", evaluator=logs + STRICT, files=there_before)
    recorded = take(task, tmp_path)
    for _ in range(2):
        assert score(task, tmp_path).valid
        assert first_difference(recorded, take(task, tmp_path)) is None
    assert first_difference(recorded, take(load(task.root), tmp_path)) is None


def test_an_evaluator_cannot_excuse_a_change_to_its_code(tmp_path):
    task = make(tmp_path / "t", evaluator="open('evaluate.py', 'a').write('#')" + STRICT)
    recorded = take(task, tmp_path)
    score(task, tmp_path)
    assert first_difference(recorded, take(task, tmp_path)) == "evaluate.py has changed"


def test_a_table_is_known_by_its_source_and_view_and_not_by_eventflows_own_text(tmp_path):
    source = shutil.copytree(load("concrete", tmp_path / "a").source, tmp_path / "source")
    recorded = take(load(source, tmp_path / "b"), tmp_path)
    task = load("concrete", tmp_path / "a")
    write(task.root, {"evaluate.py": "# Reworded.", "task.md": "Reworded."})
    assert take(task, tmp_path) == recorded
    assert {"source/train.csv", "data/train.csv", "private/answers.csv"} <= recorded.keys()
