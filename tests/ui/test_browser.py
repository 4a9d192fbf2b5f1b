import json
import re

import pytest
from playwright.sync_api import expect

from tests.harness import cli, column, wait_for
from tests.ui.conftest import HOSTILE_NAME, monitor


@pytest.fixture
def page(browser):
    """The policy is bypassed, so that these tests show the escaping to hold by itself."""
    with browser.new_context(bypass_csp=True, permissions=["clipboard-read", "clipboard-write"]) as context:
        yield context.new_page()


def visit(page, address, path):
    page.goto(address.replace("/?", path + ("&" if "?" in path else "?")))


def test_the_first_screen_follows_a_live_run(ticking, out, page):
    with ticking() as run:
        wait_for(out, "command_started")
        with monitor(out) as address:
            page.goto(address)
            page.evaluate("window.neverReloaded = true")
            expect(page.locator("#best")).to_have_text("0.75")
            expect(page.locator("#cost")).to_have_text("Unknown")
            expect(page.locator("#now")).to_contain_text(re.compile(r"tick \d+"))
            run.go_on()
            expect(page.locator("#best")).to_have_text("0.25")
            expect(page.locator("#condition")).to_have_text("ended")
            assert page.evaluate("window.neverReloaded")
        expect(page.locator("#condition")).to_have_text("monitor stopped")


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
    page.get_by_role("link", name="stage 2").click()
    diff = page.locator("#diff details", has_text="train.py")
    expect(diff.locator(".removed")).to_have_text("-rate = 1")
    expect(diff.locator(".added")).to_have_text("+rate = 2")
    expect(page.locator(".trace")).to_contain_text("0.9 is ahead of 9 from stage 1")
    expect(page.get_by_alt_text("plots/loss.svg")).to_have_js_property("naturalWidth", 9)


def test_script_in_a_summary_a_file_name_and_output_does_nothing(ended, address, page):
    def holds_it_as_text():
        assert "<img src=x onerror=" in page.locator("main").text_content(), page.url
        assert page.locator("main script, [onerror], [onload]").count() == 0
        assert page.evaluate("window.pwned") is None

    (output,) = column(ended, "SELECT seq FROM commands")
    for path in ("/", "/lineage", f"/event/{output}", "/events?q=pwned", "/sql", "/stage/2"):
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
            *(site + path for path in ("", "lineage", "stage/2", "event/50", "events", "sql")),
            report,
        ]:
            page.goto(url)
            assert page.evaluate("document.documentElement.scrollWidth") <= 380, url
            expect(page.locator("body")).to_have_css("font-size", "14px")
    assert complaints == []
    assert {url for url in asked if not url.startswith(site)} == {report}
