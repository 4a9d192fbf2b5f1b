import html
import json
import re
import socket
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from msgspec.structs import replace

from eventflow.store.history import History
from eventflow.ui import activity, charts, history_index, pages
from eventflow.ui.history_index import HistoryIndex
from eventflow.ui.server import create_app
from tests.endpoint import Scripted, error
from tests.harness import answer, cli, column, playing, research, spawn, toy_task, wait_for, with_model
from tests.repository.repos import MEASURE, repository
from tests.ui.reading import admitted, commands_in, words_in


@pytest.fixture
def history(ended):
    with History.open(ended) as opened:
        yield opened


def test_only_the_token_at_a_loopback_name_is_let_in(history):
    client = create_app(HistoryIndex(history), "secret").test_client()
    for path in ("/", "/?token=wrong", "/?token=é", "/static/style.css", "/sql"):
        assert client.get(path).status_code == 403
    assert client.get("/?token=secret", headers={"Host": "localhost.example"}).status_code == 403
    welcome = client.get("/events?q=rate&token=secret")
    assert welcome.location == "/events?q=rate"
    assert "HttpOnly" in welcome.headers["Set-Cookie"]
    assert "default-src 'none'" in client.get("/").headers["Content-Security-Policy"]
    assert client.get("/").status_code == 200


def test_workspace_svg_and_html_are_never_served_as_pages(history):
    client, tree = admitted(history), history.state().stages[1].tree
    picture = client.get(f"/files/{tree}?path=plots/loss.svg&picture")
    assert picture.headers["Content-Security-Policy"].startswith("sandbox;")
    assert picture.headers["Content-Disposition"] == "attachment"
    assert "<script>window" not in client.get(f"/files/{tree}?path=notebook/plan.md&picture").text


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/stage/9", "its stages are 1 to 3"),
        ("/event/0", "its events are 1 to"),
        ("/event/5?worker=w7", "no worker"),
        ("/event/5?jump=far", "A jump is to"),
        ("/branch/9", "its branches are 1 to 2"),
        ("/attempt/1", "is no submission"),
        ("/step/0", "its events are 1 to"),
        ("/files/nonsense", "is not stored"),
    ],
)
def test_a_wrong_address_is_explained(history, path, cause):
    response = admitted(history).get(path)
    assert (response.status_code, cause in response.text) == (404, True)


def test_the_sql_box_only_reads(history):
    client = admitted(history)
    assert "The good idea" in client.get("/sql?q=SELECT summary FROM stages").text
    assert 'class="bad"' in client.get("/sql?q=DROP VIEW stages").text
    assert "The good idea" in client.get("/sql?q=SELECT summary FROM stages").text


def test_search_finds_stored_text_and_the_words_of_a_line_and_pages_lose_nothing(ended, history, monkeypatch):
    client = admitted(history)

    def listed(path):
        text = client.get(path).text
        older = re.search(r'href="([^"]+)">(?:Older|Newer)', text)
        found = [int(seq) for seq in re.findall(r'<li id="event-(\d+)', text)]
        return found + (listed(html.unescape(older[1])) if older else [])

    assert listed("/events?q=REJECTED") == column(ended, "SELECT seq FROM gate_decisions WHERE NOT accepted")
    assert (
        listed('/events?q=onload="top&type=model_replied')
        == column(ended, "SELECT seq FROM model_calls")[1:2]
    )
    monkeypatch.setattr("eventflow.ui.search.PAGE_ROWS", 30)
    every = column(ended, "SELECT seq FROM events WHERE type != 'heartbeat' ORDER BY seq")
    assert listed("/events?order=oldest") == every == listed("/events")[::-1]
    for words in ("failed", "exited with 3"):
        assert listed(f"/events?q={words}") == column(ended, "SELECT seq FROM commands")
    assert listed("/events?q=std_error") == []


def test_checkpoints_give_the_state_that_a_whole_fold_gives(history, monkeypatch):
    monkeypatch.setattr(history_index, "_CHECKPOINT_EVENTS", 7)
    past = HistoryIndex(history)
    for seq in [40, *range(history.log.head()[0], 0, -1)]:
        assert past.state_at(seq) == history.state(seq)


def test_every_moment_has_a_page(history):
    client = admitted(history)
    assert {client.get(f"/event/{seq}").status_code for seq in range(1, history.log.head()[0] + 1)} == {200}


def test_the_prompt_shown_is_the_one_that_the_service_got(toy, out):
    with Scripted(playing([answer(2), answer(1)])) as server:
        research(toy, out, server, "--max-calls", 2)
    with History.open(out) as history:
        shown = admitted(history).get(f"/event/{history.log.head()[0]}").text
    whole = json.loads(html.unescape(re.search(r"offered</summary><pre>(.*?)</pre>", shown, re.DOTALL)[1]))
    assert whole == {name: server.requests[-1][name] for name in ("messages", "tools")}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_draft_ten_times_worse_is_left_off_the_scale(sign):
    low, high = charts.score_range([sign * score for score in (50, 5.4, 5.1, 5.0)], sign * 5.0, 0)
    assert low < sign * 5.4 < high and low < sign * 5.0 < high
    assert high - low < 0.5


def test_the_floor_is_on_the_scale_until_many_scores_need_the_room():
    assert charts.score_range([3.13, 2.24, 2.17], 2.17, 0.01, floor=3.13)[1] > 3.13
    assert charts.score_range([3.13, *(2 + n / 100 for n in range(20))], 2, 0.01, floor=3.13)[1] < 2.5


@pytest.mark.parametrize(
    "scores", [[0.0], [3, 3], [1.7e308, -1.7e308], [5e-324, 0], [1, 1 - 1e-16], [-5, -7]]
)
def test_any_finite_scores_can_be_drawn(history, scores):
    past = HistoryIndex(history)
    state, _ = past.present()
    state.stages, state.best_number = [replace(state.best, score=scores[-1])], 1
    one = past.verdicts[0]
    evidences = [replace(one.evaluated.evidence, score=score) for score in scores]
    verdicts = [one._replace(evaluated=replace(one.evaluated, evidence=each)) for each in evidences]
    for chart in charts.score_charts(state, verdicts):
        assert chart["ys"] and all(0 <= point["y"] <= 100 for point in chart["points"])


def test_the_report_gives_the_result_its_path_and_what_failed(ended):
    words = words_in((ended / "result" / "report.html").read_text())
    path, failed = words.partition("The path to it")[2].split("Everything that was tried")
    assert "Its best is stage 3, with size 0.5" in words
    assert "try 9" in path and "The good idea" in path and "Faster" not in path
    assert "0.950 does not beat 0.900" in failed


def test_an_export_is_read_like_its_run(ended, tmp_path):
    cli("export", ended, "--out", export := tmp_path / "run.db")
    for command in ("log", "stages"):
        assert cli(command, export).stdout == cli(command, ended).stdout
    assert "size 0.5" in cli("status", export).stdout
    cli("report", export, "--out", tmp_path / "report.html")
    with History.open(export) as history:
        client = admitted(history)
        assert {client.get(path).status_code for path in ("/", "/stage/2", "/event/60", "/sql")} == {200}


def test_a_run_that_never_got_going_has_pages_and_a_report(toy, out, tmp_path):
    with Scripted([error(401, "bad key")]) as server:
        cli("run", toy, "--out", out, *with_model(server), code=2)
    cli("report", out, "--out", tmp_path / "report.html")
    assert "bad key" in (tmp_path / "report.html").read_text()
    with History.open(out) as history:
        assert "eventflow</span> <span>resume" in admitted(history).get("/").text


@pytest.mark.parametrize("model_goes_on", [False, True])
def test_a_typo_in_the_baseline_is_shown_with_the_next_command(tmp_path, out, model_goes_on):
    task = toy_task(tmp_path / "toy", settings='baseline = "pyhton make.py"')
    if model_goes_on:
        with Scripted([answer(1)]) as server:
            research(task, out, server, "--max-calls", 1)
    else:
        cli("run", task, "--out", out, code=1)
    cli("report", out, "--out", tmp_path / "report.html")
    with History.open(out) as history:
        shown = [admitted(history).get("/").text, (tmp_path / "report.html").read_text()]
    for page in shown:
        assert "pyhton: command not found" in words_in(page).partition("What next")[0]
        assert f"eventflow task check {task}" in commands_in(page)


def test_a_running_measurement_shows_its_command_and_output(tmp_path, out):
    repo = repository(
        tmp_path / "net", {"train.py": "import time\nprint('epoch', 1, flush=True)\ntime.sleep(60)"}
    )
    with spawn("run", repo, *MEASURE, "--out", out) as run:
        try:
            wait_for(out, "lease_granted")
            with History.open(out) as history:
                client, deadline = admitted(history), time.monotonic() + 60
                while "epoch 1" not in (words := words_in(client.get("/").text)):
                    assert time.monotonic() < deadline
                    time.sleep(0.05)
        finally:
            run.kill()
    assert re.search(
        r"Running for \S+ · measuring: The untouched code\s+\$ python -S train.py\s+epoch 1", words
    )


def test_the_commands_that_the_pages_offer_all_work_in_one_folder(history, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = admitted(history)
    rejected = history.state().branches[0].rejected[0].evaluation_seq
    paths = ("/stage/1", "/stage/2", f"/attempt/{rejected}", "/event/40")
    offered = [
        line for path in paths for line in commands_in(client.get(path).text) if " rewind " not in line
    ]
    for line in offered:
        cli(*line.split()[1:])
    assert len(list(tmp_path.iterdir())) == len(offered) == 8
    assert (tmp_path / f"run-event-{rejected}" / "answer.txt").read_text() == "0.95"


def test_the_questions_of_the_sql_page_are_those_of_the_manual(history):
    manual = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
    links = re.findall(r'<li><a href="(/sql[^"]+)">(.*?)</a>', admitted(history).get("/sql").text)
    offered = [(title, parse_qs(urlsplit(link).query)["q"][0]) for link, title in links]
    assert offered == re.findall(r"### (.*?)\n.*?```sql\n(.*?)\n```", manual, re.S)


def test_a_report_replaces_only_a_report(ended, tmp_path):
    for _ in range(2):
        cli("report", ended, "--out", tmp_path / "report.html")
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds something else" in cli("report", ended, "--out", tmp_path / "notes.txt", code=2).stderr
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert "directory" in cli("report", ended, "--out", tmp_path, code=2).stderr


def test_a_failed_report_does_not_fail_the_run(toy, out, monkeypatch):
    monkeypatch.setattr(pages, "render", None)
    with Scripted([answer(1)]) as server:
        result = cli("run", toy, "--out", out, *with_model(server), "--max-calls", 1)
    assert "The report was not written" in result.stderr
    assert "Report:" not in result.stdout


def test_a_port_in_use_is_explained(ended):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another --port" in cli("ui", ended, "--port", taken.getsockname()[1], code=2).stderr


def test_the_rewind_that_a_moment_offers_restores_the_workspace_that_it_shows(toy, out):
    with Scripted(playing([answer(2), answer(1)])) as server:
        research(toy, out, server, "--workers", 2, "--max-calls", 2)
    with History.open(out) as history:
        stage = history.state().stages[-1]
        other = "w1" if stage.worker == "w0" else "w0"
        page = admitted(history).get(f"/event/{stage.seq}?worker={other}").text
        ref = re.search(r"eventflow rewind \S+ --to (\S+) --worker", re.sub("</?span>", "", page))[1]
        assert (
            history.anchor(ref, other).tree
            == history.state(stage.seq).workers[other].workspace.tree
            != stage.tree
        )


def test_an_export_of_a_live_run_is_no_crash_and_a_silent_run_is_pointed_out(
    ticking, out, tmp_path, monkeypatch
):
    with ticking():
        wait_for(out, "command_started")
        with History.open(out) as history:
            assert "may be suspended" not in admitted(history).get("/pulse").text
            monkeypatch.setattr(activity, "LONG_SILENCE_MS", -1)
            assert "may be suspended" in admitted(history).get("/pulse").text
        cli("export", out, "--out", tmp_path / "live.db")
    assert "before it had ended" in cli("status", tmp_path / "live.db").stdout
    assert json.loads(cli("status", tmp_path / "live.db", "--json").stdout)["state"] == "paused"
