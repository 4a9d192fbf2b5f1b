import os
import shutil
from contextlib import contextmanager

import pytest

from tests.endpoint import Scripted, call, calls
from tests.harness import answer, choose, playing, research, spawn, toy_task, with_model

# Markup, rich markup and a terminal's escape code.
HOSTILE = "<script>window.pwned=1</script><img src=x onerror=window.pwned=1>[/bold][red]\x1b]0;title\x07"
HOSTILE_NAME = "<img src=x onerror=window.pwned=1>.html"
HOSTILE_SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.pwned=1"/>'
FLAGS = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="session")
def ended(tmp_path_factory):
    """Scores 9, 0.9, 0.95 (rejected), a rewind to stage 1, and 0.5. Whatever a model can write is hostile."""
    folder = tmp_path_factory.mktemp("ended")
    acts = [
        calls(call("write_file", path="train.py", content="rate = 1\n"), answer(9)),
        calls(
            call("write_file", path="train.py", content="rate = 2\n"),
            call("write_file", path=HOSTILE_NAME, content=HOSTILE),
            call("write_file", path="plots/loss.svg", content=HOSTILE_SVG),
            call("write_file", path="notebook/plan.md", content=f"The plan. {HOSTILE}"),
            call("bash", command="cat ./*.html; exit 3"),
            answer("0.9 0.05", f"Faster {HOSTILE}"),
        ),
        answer(0.95, "A worse idea"),
        call("finish", reason="spent"),
        answer(0.5, "The good idea"),
    ]
    anchors = [choose("stage:1", "redirect", bottleneck=f"Too slow {HOSTILE}")]
    with Scripted(playing(acts, anchors)) as server:
        research(toy_task(folder / "toy"), folder / "run", server, "--max-stages", 3)
    return folder / "run"


@pytest.fixture
def ticking(toy, out):
    """A live run at stage 1, whose command prints for a minute. It scores 0.25 once `go_on` is called."""
    acts = [
        answer(0.75),
        call("bash", command="for n in $(seq 600); do [ -e go ] && break; echo tick $n; sleep 0.1; done"),
        answer(0.25),
    ]

    @contextmanager
    def start(**settings):
        with Scripted(playing(acts)) as server:
            options = ["--out", out, "--max-stages", 2, "--time", "10m", *with_model(server)]
            with spawn("run", toy, *options, **settings) as process:
                process.go_on = (out / "workers" / "w0" / "go").touch
                try:
                    yield process
                finally:
                    process.terminate()

    return start


@pytest.fixture(scope="module")
def browser(ended):
    """While Playwright has this thread's event loop, no run can be made in it. So `ended` comes first."""
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    flags = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS.split())]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=flags) as one,
    ):
        yield one


@contextmanager
def monitor(run):
    """The address that `eventflow ui` prints."""
    with spawn("ui", run) as process:
        try:
            yield process.stdout.readline().strip() or pytest.fail(process.stderr.read())
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def address(ended):
    with monitor(ended) as url:
        yield url
