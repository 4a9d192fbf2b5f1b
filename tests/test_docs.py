"""Every command in a shell block of the manual runs, unless its comment says what it needs."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# `make` is how these very tests are run, and the web monitor has tests of its own.
NOT_RUN = re.compile(r"# .*(needs an? |serves until)|^make ")


def commands(page):
    blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    lines = [
        line.removeprefix("$ ")
        for block in blocks
        if "# All of this needs a" not in block
        for line in block.replace("\\\n", " ").splitlines()
    ]
    return [line for line in lines if line.strip() and not line.startswith("#") and not NOT_RUN.search(line)]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A user's folder, with the files that the manual speaks of. Runs are kept short."""
    rng = random.Random(0)
    months = [
        f"{year}-{month:02},{shop}" for year in range(2020, 2025) for month in range(1, 13) for shop in "ab"
    ]
    rows = [f"{size},{month},{size * 3 + rng.random():.2f}" for size, month in enumerate(months)]
    (tmp_path / "sales.csv").write_text("\n".join(["size,month,shop,revenue", *rows]))
    (tmp_path / "next-month.csv").write_text("month,shop\n2025-01,a\n")
    (tmp_path / "new-rows.csv").write_text("size,month,shop\n5,2020-03,a\n")
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "train.py").write_text("print(1)\n")
    (tmp_path / "replay").symlink_to(ROOT / "replay")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.setenv("EVENTFLOW_MAX_STAGES", "1")

    def run(line):
        done = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"

    return run


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_of_a_page_work_in_their_order(page, shell):
    lines = commands(page)
    assert not re.search(r"\bray\b", " ".join(lines)), "Ray may start only where tests/cluster isolates it"
    assert "--agent" not in " ".join(lines), "a coding agent may start only where tests/agents isolates it"
    if not re.match(r"eventflow (run|task|team|suite)|python -m bench", lines[0]):
        shell("eventflow run sales.csv --target revenue")
    for line in lines:
        if shutil.which(line.split()[0]) or os.environ.get("CI"):
            shell(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_broken(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
