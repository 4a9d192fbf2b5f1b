import asyncio
import os
import re
import shutil
from contextlib import suppress

import pytest

from eventflow.compute.interface import ToolError


def read(bench, path, offset=None, limit=None):
    return bench.call("read_file", path, offset, limit)


def test_no_file_tool_leaves_the_workspace(bench):
    answers = bench.top / "task/private/answers.csv"
    bench.call("write_file", "own", "x")
    tree = bench.call("snapshot", None).tree
    (bench.root / "link").symlink_to(answers)
    (bench.root / "folder").symlink_to(answers.parent)
    (bench.root / "dangling").symlink_to(answers.with_name("new"))
    (bench.data / "leak").symlink_to(answers)
    ways = [str(answers), "../w1/model.py", "link", "folder/answers.csv", "dangling", "data/leak"]
    for path in [*ways, "data/../log.txt", f"/proc/{os.getpid()}/environ", "../w0x/new"]:
        calls = {"read_file": (path, None, None), "write_file": (path, "x"), "edit_file": (path, "TREA", "x")}
        for method, args in (calls | {"copy_in": (tree, "own", path)}).items():
            with pytest.raises(ToolError, match="outside the workspace"):
                bench.call(method, *args)
        assert bench.call("mtimes_ns", [path]) == {}
    assert (os.listdir(answers.parent), answers.read_text()) == (["answers.csv"], "TREASURE\n")


def test_a_job_that_swaps_a_folder_for_a_link_never_leads_a_tool_out(bench):
    private = bench.top / "task/private"
    bench.call("write_file", "real/answers.csv", "mine")
    (bench.root / "link").symlink_to(private)
    swap = "for name in ('real', 'link') * 10**6: os.rename(name, 'x'); os.rename('x', name)"
    command = bench.script(f"import os\nopen('ready', 'w')\n{swap}")

    async def race():
        seen = set()
        job = bench.start(command)
        await bench.until((bench.root / "ready").exists)
        for _ in range(600):
            with suppress(ToolError):
                seen.add(await bench.workspace.read_file("x/answers.csv", None, None))
            with suppress(ToolError):
                await bench.workspace.edit_file("x/answers.csv", "TREASURE", "forged")
        await bench.workspace.close()
        await job
        return seen

    assert asyncio.run(race()) <= {"mine"}
    assert (private / "answers.csv").read_text() == "TREASURE\n"


def test_a_link_that_appears_after_a_path_was_judged_is_not_followed(bench, monkeypatch):
    (bench.root / "folder").symlink_to(bench.top / "task/private")
    (bench.root / "file").symlink_to(bench.top / "task/private/answers.csv")
    monkeypatch.setattr(os.path, "realpath", os.path.abspath)
    for path in ("folder/answers.csv", "file"):
        with pytest.raises(ToolError):
            read(bench, path)
        with pytest.raises(ToolError):
            bench.call("write_file", path, "forged")


def test_data_can_be_read_but_not_written_and_what_is_hidden_in_it_stays_so(bench):
    bench.configure(hidden=(str(bench.put("run/data/source.csv", "TREASURE")),))
    assert read(bench, "data/train.csv") == "x,y\n1,2\n"
    with pytest.raises(ToolError):
        read(bench, "data/source.csv")
    for path in ("data", "data/train.csv", "data/new/file", "./a/../data/train.csv"):
        with pytest.raises(ToolError, match="read-only"):
            bench.call("write_file", path, "x")


def test_what_is_no_text_file_is_refused_with_the_cause(bench):
    bench.run("mkfifo pipe; mkdir folder; printf 'a\\0b' > binary; ln -s loop loop")
    causes = {"pipe": "pipe", "folder": "folder", "binary": "binary", "loop": "link", "gone": "No such"}
    for path, cause in (causes | {"a\0b": "null", "x" * 5000: "too long", "binary/x": "Not a dir"}).items():
        with pytest.raises(ToolError, match=cause):
            read(bench, path)
    for path in ("pipe", "folder", "", "."):
        with pytest.raises(ToolError):
            bench.call("write_file", path, "x")
    assert sorted(os.listdir(bench.root)) == ["binary", "data", "folder", "loop", "pipe"]


def test_a_long_file_is_read_in_bounded_pages_that_add_up_to_it(bench):
    text = "".join(f"line {number} é\n" for number in range(5000))
    bench.call("write_file", "long.txt", text)
    pages = []
    offset = 1
    while more := re.search(r"\[Lines .* offset=(\d+)\.\]$", page := read(bench, "long.txt", offset)):
        pages.append(page[: more.start()])
        offset = int(more[1])
    assert "".join(pages) + page == text
    assert max(map(len, pages)) <= 16_000
    assert read(bench, "long.txt", 3, 1).startswith("line 2 é\n[")
    with pytest.raises(ToolError, match="5000 lines"):
        read(bench, "long.txt", 5001)
    bench.call("write_file", "wide.txt", "x" * 3_000_000 + "\nlast")
    assert len(read(bench, "wide.txt")) < 16_200
    assert read(bench, "wide.txt", 2) == "last"


def test_an_edit_keeps_the_mode_the_line_ends_and_bytes_that_are_not_utf8(bench):
    script = bench.root / "run.sh"
    script.write_bytes(b"# caf\xe9\r\none\r\ntwo\r\n")
    script.chmod(0o750)
    (bench.root / "alias").symlink_to("run.sh")
    assert bench.call("edit_file", "alias", "one\ntwo", "one\nand\ntwo") == "run.sh"
    assert script.read_bytes() == b"# caf\xe9\r\none\r\nand\r\ntwo\r\n"
    assert script.stat().st_mode & 0o777 == 0o750
    for old, cause in {"three": "not in", "o": "2 times", "": "empty"}.items():
        with pytest.raises(ToolError, match=cause):
            bench.call("edit_file", "run.sh", old, "x")


def test_a_stored_tree_is_restored_and_borrowed_from(bench):
    assert bench.call("write_file", str(bench.root / "src/deep/a.py"), "first") == "src/deep/a.py"
    tree = bench.call("snapshot", None).tree
    bench.run("echo second > src/deep/a.py; touch -d @2000000000 src/b.py")
    assert [change.path for change in bench.call("snapshot", tree).changes] == ["src/b.py", "src/deep/a.py"]
    assert bench.call("mtimes_ns", ["src", "gone"]) == {"src": 2 * 10**18}
    assert bench.call("copy_in", tree, "src/deep/a.py", "old/a.py") == "old/a.py"
    assert bench.call("copy_in", tree, "src/", "src") == "src"
    assert read(bench, "old/a.py") == read(bench, "src/deep/a.py") == "first"
    with pytest.raises(ToolError, match="no file or folder"):
        bench.call("copy_in", tree, "gone", "x")
    shutil.rmtree(bench.root)
    assert not bench.call("exists")
    bench.call("restore", tree)
    assert (bench.root / "data/train.csv").exists()
    assert bench.call("snapshot", tree).tree == tree
