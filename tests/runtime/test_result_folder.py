"""`result/` with many files: what a new best costs, and what a user's edits cannot do."""

import time

import pytest

from eventflow.runtime.result import publisher
from eventflow.store.restore import Restorer
from tests.audit.tampering import contents
from tests.endpoint import Scripted, call, calls
from tests.harness import answer, cli, research, wait_until

MANY = call(
    "bash", command="mkdir -p lib sub; echo x > sub/x; for n in $(seq 1200); do echo $n > lib/$n; done"
)


def published(out, score):
    """The answer is in place, and the spare copy is whole."""
    artifact = out / "result" / "answer.txt"
    spare = out / "cache" / "spare" / "code-0"
    wait_until(lambda: artifact.exists() and artifact.read_text() == str(score), seconds=30)
    wait_until(lambda: (spare / "sub" / "x").exists() and not (out / "cache" / "result").exists(), seconds=30)


@pytest.fixture
def written(monkeypatch):
    """The names of all files that are written from the store."""
    names = []
    create = Restorer._create

    def counting(self, fd, name, entry):
        names.append(entry.name.decode())
        create(self, fd, name, entry)

    monkeypatch.setattr(Restorer, "_create", counting)
    return names


def test_a_new_best_writes_only_what_changed(toy, out, written):
    def script(request):
        step = len(server.requests)
        if step == 1:
            return calls(MANY, answer(9))
        published(out, 11 - step)
        if step == 2:
            written.clear()
        return answer(10 - step)

    with Scripted(script) as server:
        research(toy, out, server, "--max-calls", 4)
    assert set(written) == {"answer.txt"}
    assert contents(out / "result" / "code") == contents(out / "workers" / "w0")
    assert {path.stat().st_nlink for path in (out / "result").rglob("*") if path.is_file()} == {1}
    cli("gc", out)
    assert not (out / "cache" / "spare").exists()


@pytest.mark.parametrize("whole_folder", [False, True])
def test_edits_in_a_result_never_reach_a_later_one(toy, out, tmp_path, whole_folder):
    code = out / "result" / "code"
    mine = tmp_path / "mine"

    def edit():
        if whole_folder:
            code.rename(mine)
            code.symlink_to(mine)
            return
        (code / "lib" / "1").write_text("7\n")
        (code / "lib" / "2").unlink()
        (code / "lib" / "3").chmod(0o777)
        (code / "data").mkdir()
        (code / "sub").rename(mine)
        (code / "sub").symlink_to(mine)

    def script(request):
        step = len(server.requests)
        if step == 1:
            return calls(MANY, answer(9))
        published(out, 11 - step)
        if step == 2:
            edit()
            (mine / "note").write_text("mine")
        return answer(10 - step)

    with Scripted(script) as server:
        research(toy, out, server, "--max-calls", 3)
    assert contents(code) == contents(out / "workers" / "w0")
    assert not (code / "data").exists() and not (code / "sub").is_symlink()
    assert (code / "lib" / "3").stat().st_mode == (code / "lib" / "4").stat().st_mode
    assert (mine / "note").read_text() == "mine"


def test_code_that_is_slow_to_copy_does_not_overrun_the_time_and_a_resume_completes_it(toy, out, monkeypatch):
    create = Restorer._create

    def slowly(*arguments):
        time.sleep(0.05)
        create(*arguments)

    def script(request):
        return calls(MANY, answer(9)) if len(server.requests) == 1 else call("bash", command="sleep 60")

    with Scripted(script) as server:
        with monkeypatch.context() as patch:
            patch.setattr(Restorer, "_create", slowly)
            patch.setattr(publisher, "OVERTIME_MS", 0)
            research(toy, out, server, "--time", "6s")
        assert (out / "result" / "answer.txt").read_text() == "9"
        assert not (out / "result" / "code").exists()
        assert "code is missing" in (out / "result" / "summary.md").read_text()
        cli("resume", out)
    assert contents(out / "result" / "code") == contents(out / "workers" / "w0")
    assert "code is missing" not in (out / "result" / "summary.md").read_text()


def test_a_link_that_leads_out_of_the_code_is_left_out(toy, out):
    inside = {"near": "sub/x", "sub/up": "..", "sub/far": "up/near", "dangling": "not-yet", "turned": "near"}
    outside = {
        "absolute": "$PWD/answer.txt",
        "log": "../../events.db",
        "sub/parent": "../..",
        "chained": "log",
        "detour": "sub/up/..",  # Read as text, this one stays inside.
        "later": "not-yet/../../summary.md",
        "loop": "loop",
    }
    links = "; ".join(f"ln -s {target} {name}" for name, target in (inside | outside).items())
    first = calls(call("bash", command=f"mkdir sub; echo x > sub/x; {links}"), answer(9))
    second = calls(call("bash", command="ln -sfn ../../workers turned"), answer(8))
    with Scripted([first, second]) as server:
        research(toy, out, server, "--max-calls", 2)
    code = out / "result" / "code"
    kept = {name for name in contents(code) if (code / name).is_symlink()}
    assert kept == inside.keys() - {"turned"}
    assert (code / "sub" / "far").read_text() == "x\n"
    assert all((out / "workers" / "w0" / name).is_symlink() for name in outside)
