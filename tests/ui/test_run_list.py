"""`list`, and `ui` on a folder."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from eventflow.store.database import Database
from eventflow.store.folder import RunFolder
from eventflow.ui import run_curves, run_list
from eventflow.ui.run_list_server import create_app
from tests.endpoint import Scripted, call
from tests.harness import answer, cli, playing, research, toy_task, wait_for
from tests.released.test_released import unpack
from tests.ui.conftest import monitor

REPLAY = Path(__file__).parents[2] / "replay"
ODD_NAME = "<img src=x onerror=window.pwned=1> #1?%20é"


@pytest.fixture(scope="module")
def claimed(tmp_path_factory):
    """Its floor is 9. Calls of $0.50 each score 5, 7 (rejected) and 2, and then one finds nothing."""
    folder = tmp_path_factory.mktemp("claimed")
    task = toy_task(folder / "toy", settings='baseline = "echo 9 > answer.txt"')
    acts = [answer(5), answer(7), answer(2), call("bash", command="true")]
    with Scripted(playing([act.but(usage=(500, 0)) for act in acts])) as server:
        research(task, folder / "run", server, "--max-calls", 4, "--price", "1000,0")
    return folder / "run"


def rewrite(run, sql):
    with closing(sqlite3.connect(run / "events.db")) as log:
        for (trigger,) in log.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            log.execute(f"DROP TRIGGER {trigger}")
        log.executescript(sql)


@pytest.fixture
def runs(claimed, tmp_path, monkeypatch):
    """Five runs that can be read, three that cannot, and things that are no runs."""
    monkeypatch.chdir(tmp_path)
    runs = Path("runs")
    for name in ("suite/toy/seed-0", ODD_NAME, "crashed", "garbled", "cut", ".hidden"):
        shutil.copytree(claimed, runs / name, symlinks=True)
    rewrite(runs / "crashed", "DELETE FROM events WHERE seq > (SELECT seq FROM stages WHERE stage = 2)")
    rewrite(runs / "garbled", "UPDATE events SET payload = '{}' WHERE seq = 5")
    shutil.rmtree(runs / "garbled" / "cache")
    os.truncate(runs / "cut" / "events.db", 5000)
    Database.create(runs / "empty" / "events.db").close()
    (unpack("paused", tmp_path) / "run").rename(runs / "released")
    shutil.copy(REPLAY / "format-1.db", runs)
    shutil.copy(REPLAY / "lab.db", runs / "crashed" / "workers")
    (runs / "notes.db").write_text("not a log")
    (runs / "again").symlink_to("crashed")
    (runs / "loop").symlink_to(".")
    return runs


def test_the_list_shows_every_run_and_names_those_it_cannot_read(runs):
    readable, _, unread = cli("list").stdout.partition("Not read:\n")
    rows = {line.split("  ")[1]: " ".join(line.split()) for line in readable.splitlines() if "runs/" in line}
    names = ["suite/toy/seed-0", ODD_NAME, "crashed", "released", "format-1.db"]
    assert sorted(rows) == sorted(f"runs/{name}" for name in names)
    assert "toy: size, lower is better" in readable
    assert " ended 2 ▁▃█ $2.00 " in rows["runs/suite/toy/seed-0"]
    assert rows["runs/suite/toy/seed-0"].endswith("scripted better, gain 7")
    assert " crashed 5 ▁█ $0.50 " in rows["runs/crashed"]
    assert rows["runs/crashed"].endswith("not yet confirmed")
    assert [line.split(":")[0].strip() for line in unread.splitlines()] == [
        "runs/cut",
        "runs/empty",
        "runs/garbled",
    ]
    with RunFolder(runs / "empty").lock():
        assert "runs/empty: It is starting" in cli("list").stdout


def test_the_json_is_the_status_of_each_run_with_the_newest_first(runs):
    result = cli("list", runs, "--json")
    listed = json.loads(result.stdout)
    assert listed == [json.loads(cli("status", one["run"], "--json").stdout) for one in listed]
    assert {Path(one["run"]).name for one in listed[:3]} == {"seed-0", ODD_NAME, "crashed"}
    assert (len(listed), result.stderr.count("Left out")) == (5, 3)


def test_a_folder_without_runs_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert f"There is no run under {tmp_path}/runs." in cli("list").stdout
    assert json.loads(cli("list", "--json").stdout) == []
    assert "typo is not a folder" in cli("list", "typo", code=2).stderr
    assert "There is no run under" in cli("ui", ".", code=2).stderr


def test_a_curve_steps_at_what_each_best_had_cost_and_drops_what_is_withdrawn(runs):
    def row():
        return run_list.attempt(runs / ODD_NAME, run_list.read_row)

    assert [(one.score, one.cost) for one in row().records] == [(9, 0), (5, 0.5), (2, 1.5)]
    _, over_cost = run_curves.charts_of([row()])
    height = {label: y for y, label in over_cost.ys}
    (curve,) = over_cost.curves
    assert curve.path.endswith(f"H75.0V{height['2']}H100.0") and "H25.0V" in curve.path

    cli("reject", runs / ODD_NAME, "--at", "stage:3", "-m", "It cheats.")
    assert [one.score for one in row().records] == [9, 5]


@pytest.mark.parametrize(
    "scores", [[0.0], [1e308, -1e308], [5e-324, 0.0], [1.0, 1.0 - 1e-16], [1e9, 2.0, 1.0]]
)
def test_no_score_breaks_a_chart(claimed, scores):
    row = run_list.attempt(claimed, run_list.read_row)
    odd = row._replace(records=[run_list.Record(score, 0, 0) for score in scores])
    for rows in ([odd], [odd, row]):
        for chart in run_curves.charts_of(rows):
            assert all(0 <= curve.end[1] <= 100 for curve in chart.curves)


def test_every_page_needs_the_token_and_only_listed_runs_are_served(runs):
    client = create_app(runs, "key").test_client()
    for path in ("/", "/runs/crashed/", "/runs/crashed/sql", "/runs/absent/"):
        assert client.get(path).status_code == 403
    assert client.get("/runs/crashed/stage/2?token=key").location == "/runs/crashed/stage/2"
    for name in ("crashed", "released", "format-1.db"):
        page = client.get(f"/runs/{name}/lineage")
        assert f'href="/runs/{name}/stage/1"' in page.text and f"<b>{name}</b>" in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    for name, cause in {".hidden": "no run called", "..": "no run called", "garbled": "cannot read"}.items():
        page = client.get(f"/runs/{name}/")
        assert page.status_code == 404 and cause in page.text


def test_the_page_follows_its_runs_and_leads_to_each(claimed, runs, ticking, out, browser):
    (runs / "live").symlink_to(out)
    with monitor(runs) as address, browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(address)
        page.evaluate("window.neverReloaded = true")
        row = page.get_by_role("row").filter(has_text="suite/toy/seed-0")
        expect(row.locator(".run-claim")).to_have_text("better, gain 7")
        expect(row.locator(".run-cost")).to_have_text("$2.00")
        expect(page.locator("#run-crashed")).to_contain_text("its process is gone")
        expect(page.locator("#unread p")).to_have_count(3)

        with ticking() as run:
            wait_for(out, "command_started")
            expect(page.locator("#run-live")).to_contain_text("0.75")
            expect(page.locator("#condition")).to_have_text("1 running")
            group = page.locator("section", has=page.locator("#run-live"))
            expect(group).to_contain_text("their scores may not compare")
            timed = group.get_by_role("img", name="size over time").locator(".curve")
            priced = group.get_by_role("img", name="size over cost").locator(".curve")
            expect(timed.filter(has_text="live: 0.75")).to_have_count(1)
            expect(priced.filter(has_text="seed-0: 2")).to_have_count(1)
            expect(priced.filter(has_text="live")).to_have_count(0)  # Its price is unknown.
            run.kill()
            expect(page.locator("#run-live .pill")).to_have_text("crashed")
        assert page.evaluate("window.neverReloaded && !window.pwned")

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("row").get_by_role("link", name=ODD_NAME).click()
        expect(page.locator("#best")).to_have_text("2")
        page.get_by_role("link", name="All runs").click()
        expect(page.locator("#totals")).to_contain_text("6 runs")
