import json
import os
import re
import signal
import threading
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import pytest
from playwright.sync_api import Page, expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from eventflow.core.units import format_duration
from eventflow.store.history import History
from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.server import create_app
from tests.harness import cli, column, query, spawn, state_of, wait_for
from tests.ui.conftest import HOSTILE_NAME
from tests.ui.story import REASONING, TRAINING, large_run, ticking_run

CONDITIONS = {"live": "running", "killed": "crashed", "large": "ended"}
GREEN = """() => [...document.querySelectorAll("body *")].filter((node) => {
    const style = getComputedStyle(node);
    return [style.color, style.backgroundColor, style.fill].some((colour) => {
        const [red, green, blue] = colour.match(/[\\d.]+/g) ?? [];
        return green > 1.2 * red && green > 1.2 * blue;
    });
}).length"""


@pytest.fixture
def page(browser):
    """The policy is bypassed, so that these tests show the escaping to hold by itself."""
    with browser.new_context(bypass_csp=True, permissions=["clipboard-read", "clipboard-write"]) as context:
        yield context.new_page()


@contextmanager
def served(run):
    """Under a prefix, so that a link or a request that forgets it fails."""
    with History.open(run) as history:
        apps = {"/run": create_app(HistoryIndex(history), "secret")}
        server = make_server("127.0.0.1", 0, DispatcherMiddleware(NotFound(), apps), threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.port}/run"
        finally:
            server.shutdown()


class Reader(NamedTuple):
    name: str
    run: Path
    page: Page
    root: str

    def open(self, path):
        self.page.goto(self.root + path)
        return self.page


@pytest.fixture(scope="module", params=CONDITIONS)
def reader(request, tmp_path_factory, browser):
    """A run is made only when its tests come up, as they may fall to different processes."""
    if request.param == "large":
        own = tmp_path_factory.getbasetemp()
        making = nullcontext(large_run(own.parent if "PYTEST_XDIST_WORKER" in os.environ else own))
    else:
        making = ticking_run(tmp_path_factory.mktemp(request.param), killed=request.param == "killed")
    with making as run, served(run) as root, browser.new_context() as context:
        one = Reader(request.param, run, context.new_page(), root)
        one.open("/pulse?token=secret")
        yield one


def visit(page, address, path):
    page.goto(address.replace("/?", path + ("&" if "?" in path else "?")))


def test_a_live_page_changes_in_place_and_outlasts_a_stalled_monitor(ticking, out, page):
    with ticking() as run:
        wait_for(out, "command_started")
        with spawn("ui", out) as ui:
            try:
                page.clock.install()
                page.goto(ui.stdout.readline().strip())
                expect(page.locator("#best")).to_have_text("0.75")
                expect(page.locator("#cost")).to_have_text("Unknown")
                page.locator("#latest a").first.focus()
                page.evaluate("window.focused = document.activeElement")
                place = page.locator("#scores").bounding_box()
                for changing in (page.locator("#now pre"), page.locator("#now .elapsed")):
                    expect(changing).not_to_have_text(changing.text_content())
                expect(page.locator("#now")).to_contain_text(re.compile(r"Running for \d.*tick \d+", re.S))
                assert page.locator("#scores").bounding_box() == place
                assert page.evaluate("window.focused === document.activeElement")

                ui.send_signal(signal.SIGSTOP)
                with page.expect_request("**/*"):
                    page.clock.fast_forward(10_000)
                page.clock.fast_forward(45_000)
                expect(page.locator("#condition")).to_have_text("monitor not answering")
                run.go_on()
                ui.send_signal(signal.SIGCONT)
                expect(page.locator("#best")).to_have_text("0.25")
                expect(page.locator("#condition")).to_have_text("ended")
                assert page.evaluate("window.focused.isConnected")
            finally:
                ui.kill()
        expect(page.locator("#condition")).to_have_text("monitor stopped")


def test_every_open_page_notices_a_kill_and_the_slider_stays_put_without_a_monitor(ticking, out, page):
    with ticking() as run:
        wait_for(out, "command_started")
        with served(out) as site:
            page.goto(f"{site}/?token=secret")
            page.locator("#claim p").first.dblclick(position={"x": 5, "y": 5})
            others = {path: page.context.new_page() for path in ("event/9", "events?q=tick", "sql", "branch")}
            for path, other in others.items():
                other.goto(f"{site}/{path}")
                expect(other.locator("#condition")).to_have_text("running")
            opened = others["branch"].locator("details.told").first
            opened.locator("summary").click()
            run.kill()
            expect(page.locator("#condition")).to_have_text("crashed")
            expect(page.locator("#status")).to_contain_text("its process is gone")
            assert page.evaluate("getSelection().toString()") == "No"
            for other in others.values():
                expect(other.locator("#condition")).to_have_text("crashed")
                expect(other.locator("#notice")).to_contain_text(f"eventflow resume {out}")
            expect(others["branch"].locator("#unfinished")).to_contain_text("When the run crashed")
            expect(opened).to_have_attribute("open", "")
    slider = others["event/9"]
    slider.locator("#slider").fill("3")
    expect(slider.locator("#slider")).to_have_value("9")
    expect(slider.locator("#condition")).to_have_text("monitor stopped")
    expect(slider).to_have_url(re.compile("/event/9$"))


def test_the_first_screen_and_the_report_give_the_claim_the_state_and_the_next_command(reader, tmp_path):
    cli("report", reader.run, "--out", report := tmp_path / "report.html")
    sentence = json.loads(cli("status", reader.run, "--json").stdout)["claim"]["sentence"]
    assert sentence.startswith("Unclear" if reader.name == "large" else "Not yet confirmed")
    command = {"live": "stop", "killed": "resume", "large": "resume"}[reader.name]
    page = reader.page
    for url in (report.as_uri(), f"{reader.root}/"):
        page.goto(url)
        expect(page.locator("main section").first).to_contain_text(sentence)
        expect(page.locator("#status")).to_contain_text(CONDITIONS[reader.name].capitalize())
        expect(page.locator("#next")).to_contain_text(f"eventflow {command} {reader.run}")
        assert page.evaluate(GREEN) == 0 and "beats" not in page.locator("body").text_content()
    if reader.name != "large":
        expect(page.locator("#now")).to_contain_text(re.compile(r"(Running|Had run) for \d.*tick \d+", re.S))


@pytest.mark.parametrize("reader", ["live"], indirect=True)
def test_a_click_that_spans_a_refresh_is_not_lost(reader):
    page = reader.open("/")
    page.locator("#cards").get_by_role("link", name="stage 3").hover()
    with page.expect_response(f"{reader.root}/") as refresh:
        page.mouse.down()
    refresh.value.finished()
    page.mouse.up()
    expect(page).to_have_url(f"{reader.root}/stage/3")


def test_the_transcript_has_what_was_told_thought_run_and_got_back(reader):
    page = reader.open("/stage/3")
    page.get_by_role("link", name="in the transcript").click()
    expect(page.locator("#step-1 .told", has_text="Write the toy number")).to_have_count(1)
    expect(page.locator("#step-1 pre .keyword")).to_have_text("import")
    step = page.locator(".step:target")
    expect(step.get_by_text(REASONING)).to_be_visible()
    expect(step.locator(".added")).to_have_text("+rate = 2")
    assert step.locator("pre", has_text="seq 250").text_content() == TRAINING
    expect(step.get_by_role("link", name="accepted as stage 3")).to_be_visible()
    failures = [re.compile("Matrix is singular.*exited with 1", re.S), re.compile("sleep 9.*timed out", re.S)]
    expect(page.locator(".call.failed")).to_have_text(failures)
    expect(step).to_contain_text("names this as its command: python train.py")
    if reader.name != "large":
        printed = cli("transcript", reader.run).stdout
        how = "Running for \\S+" if reader.name == "live" else "Cut short by the crash"
        assert re.search(rf"{how}: for n in .*(\n    │ tick \d+)+\s*$", printed)
        assert "Lesson: Annealing is far worse." in printed


def test_the_slider_moves_by_stage_and_by_step(reader):
    stages = column(reader.run, "SELECT seq FROM stages ORDER BY stage")
    page = reader.open("/event/1")
    page.get_by_label("Next stage").click(click_count=2)
    expect(page).to_have_url(f"{reader.root}/event/{stages[1]}")
    page.get_by_label("Next step").click()
    expect(page.locator(".step")).to_contain_text(REASONING)
    page.get_by_label("Previous stage").click()
    expect(page.locator("#slider")).to_have_value(str(stages[1]))
    expect(page.locator(".step")).to_contain_text("A first draft")


def test_the_lineage_has_every_branch_and_attempt_and_a_dead_end_looks_like_one(reader):
    state = state_of(reader.run)
    page = reader.open("/lineage")
    expect(page.locator(".direction")).to_have_count(len(state.branches))
    expect(page.locator(".attempts li")).to_have_count(len(query(reader.run, "SELECT 1 FROM gate_decisions")))
    dead_end = state.stage(4)
    for words in (dead_end.worker, "dead end", "Try annealing.", "Anneal instead", "Annealing is far worse."):
        expect(page.locator(f"#branch-{dead_end.branch}")).to_contain_text(words)
    expect(page.locator("#stage-4.aside")).to_contain_text("behind an earlier stage")
    ((cost, seconds),) = query(reader.run, "SELECT cost, seconds FROM stages WHERE stage = 3")
    figures = ["+5.04", f"${cost:.4f}", format_duration(seconds * 1000)]
    expect(page.locator("#stage-3 .figures > span + span")).to_have_text(figures)
    if reader.name == "large":
        assert len(state.stages) >= 100 and len({stage.worker for stage in state.stages}) == 3
        assert page.locator(".attempts a", has_text="rejected").count() > 50


def test_a_stage_shows_its_code_first_and_the_command_that_really_ran(reader):
    page = reader.open("/stage/3")
    expect(page.locator("#diff h2")).to_contain_text("253 files changed")
    expect(page.locator("#diff summary code").first).to_have_text("train.py")
    expect(page.locator("#diff .added").first).to_be_in_viewport()
    assert page.locator("#really-ran").text_content() == TRAINING
    expect(page.locator("#named")).to_have_text("python train.py")
    page.locator("#files").get_by_role("link", name="train.log").click()
    page.get_by_role("link", name="Go to its end").click()
    assert page.locator("pre").text_content().endswith("100000\nthe last line\n")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text().split()[:-3] == [str(n) for n in range(1, 100_001)]


def test_search_finds_what_people_see_and_sql_offers_the_questions(reader):
    page = reader.open("/events")
    page.get_by_role("searchbox").fill("matrix is singular")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_contain_text("1 event with")
    expect(page.locator(".excerpt mark")).to_have_text("Matrix is singular")
    page.get_by_role("searchbox").fill("")
    page.get_by_label("Failures only").check()
    page.get_by_label("order").select_option("Oldest first")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".events li")).to_contain_text(["exited with 1", "timed out"])
    expect(page.locator("#count")).to_have_text("2 failures")
    page.get_by_role("link", name="SQL").click()
    page.get_by_role("link", name="Which commands failed").click()
    expect(page.locator("#answer")).to_contain_text("sleep 9")


def test_a_printed_page_has_its_closed_sections_and_its_tree(reader):
    page = reader.open("/lineage")
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = false))")
    attempt = page.locator(".attempts li", has_text="Triple the rate")
    expect(attempt).to_be_hidden()
    page.emulate_media(media="print")
    assert attempt.evaluate("(node) => node.checkVisibility()")
    expect(page.locator(".node").first).to_have_css("print-color-adjust", "exact")
    page.emulate_media(media="screen")


def test_the_slider_shows_the_state_workspace_and_prompt_of_a_moment(ended, address, page):
    first, second, _ = column(ended, "SELECT seq FROM stages")
    page.goto(address)
    page.get_by_role("link", name="Time travel").click()
    expect(page.locator("#state")).to_contain_text("size 0.5")

    page.locator("#slider").fill(str(second))
    expect(page).to_have_url(re.compile(f"/event/{second}$"))
    expect(page.locator("#state")).to_contain_text("size 0.9")
    expect(page.locator("#files")).to_contain_text("plots/loss.svg")
    expect(page.locator("#prompt")).to_contain_text("Accepted as stage 1")

    page.locator("#slider").fill(str(first + 1))
    page.get_by_label("Previous event").click()
    expect(page).to_have_url(re.compile(f"/event/{first}$"))
    expect(page.locator("#files")).not_to_contain_text("plots/loss.svg")
    expect(page.locator("#prompt")).not_to_contain_text("Accepted as stage 1")

    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    _, *words, _, _ = page.evaluate("navigator.clipboard.readText()").split()
    assert json.loads(cli(*words, "--json").stdout)["seq"] == first


def test_a_stage_opens_from_the_lineage_with_its_diff_gate_and_plots(address, page):
    visit(page, address, "/lineage")
    expect(page.locator("#stage-3")).to_contain_text("redirect from stage 1, chosen by the model")
    expect(page.locator("#stage-3")).to_contain_text("Too slow")
    page.locator("#tree").get_by_role("link", name="stage 2").click()
    diff = page.locator("#diff details", has_text="train.py")
    expect(diff.locator(".removed")).to_have_text("-rate = 1")
    expect(diff.locator(".added")).to_have_text("+rate = 2")
    expect(page.locator(".trace")).to_contain_text("0.900 is ahead of 9.000 from stage 1")
    expect(page.get_by_alt_text("plots/loss.svg")).to_have_js_property("naturalWidth", 9)


def test_script_in_a_summary_a_file_name_and_output_does_nothing(ended, address, page):
    def holds_it_as_text():
        assert "<img src=x onerror=" in page.locator("main").text_content(), page.url
        assert page.locator("main script, [onerror], [onload]").count() == 0
        assert page.evaluate("window.pwned") is None

    (output,) = column(ended, "SELECT seq FROM commands")
    for path in ("/", "/lineage", "/branch/1", f"/event/{output}", "/events?q=pwned", "/sql", "/stage/2"):
        visit(page, address, path)
        holds_it_as_text()
    page.locator("#files").get_by_role("link", name=HOSTILE_NAME).click()
    expect(page.locator("pre")).to_contain_text("<script>window.pwned=1</script>")
    holds_it_as_text()
    page.goto((ended / "result" / "report.html").as_uri())
    holds_it_as_text()


def test_every_view_fits_a_phone_obeys_its_policy_and_asks_no_other_host(ended, address, browser):
    with browser.new_context(viewport={"width": 380, "height": 700}) as context:
        page, complaints, asked = context.new_page(), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(address)
        site, report = page.url, (ended / "result" / "report.html").as_uri()
        for url in [
            *(site + path for path in ("", "lineage", "branch/1", "stage/2", "event/50", "events", "sql")),
            report,
        ]:
            page.goto(url)
            assert page.evaluate("document.documentElement.scrollWidth") <= 380, url
            expect(page.locator("body")).to_have_css("font-size", "14px")
    assert complaints == []
    assert {url for url in asked if not url.startswith(site)} == {report}
