"""Every query of docs/sql.md, through the stock sqlite3 program, on real runs."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from eventflow.core import events as ev
from tests.audit.tampering import forge
from tests.endpoint import Scripted, call, calls
from tests.harness import answer, choose, cli, events_of, playing, research, state_of, toy_task

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "sql.md").read_text()
QUERIES = dict(re.findall(r"### (.*?)\n.*?```sql\n(.*?)```", PAGE, re.DOTALL))
pytestmark = pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 program")


def ask(log, words, columns=None):
    (sql,) = [sql for question, sql in QUERIES.items() if words in question]
    printed = subprocess.check_output(["sqlite3", "-readonly", "-json", log, sql], text=True)
    return [tuple(row.values())[:columns] for row in json.loads(printed or "[]")]


def recording(name):
    return ROOT / "replay" / f"{name}.db"


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_questions_about_results_costs_and_people(tmp_path, out, direction, sign):
    def attempt(name, score):
        return calls(
            call("write_file", path=name, content="x"),
            answer(f"{sign * score} 0.5", name),
            usage=(1000, 100, 200),
        )

    acts = [attempt("a", 5), attempt("b", 4.9), attempt("c", 6)]
    acts += [calls(call("bash", command="exit 3"), call("finish", reason="done"), usage=(1000, 100, 200))]
    anchor = choose("stage:1", "continue", "too slow").but(usage=(500, 0))
    with Scripted(playing([*acts, attempt("d", 2)], [anchor])) as server:
        research(
            toy_task(tmp_path / "toy", direction=direction),
            out,
            server,
            "--max-calls",
            6,
            "--price",
            "1,10,1",
        )
        cli("steer", out, "-m", "Go on.")
    log = out / "events.db"
    assert ask(log, "Which edits", 3) == [
        (1, "a", "added"),
        (1, "answer.txt", "added"),
        (3, "d", "added"),
        (3, "answer.txt", "modified"),
    ]
    reason = f"{sign * 6:.2f} does not beat {sign * 4.9:.2f} from stage 2"
    assert ask(log, "rejected", 3) == [("c", sign * 6, reason)]
    assert [(stage, cost, gain) for stage, cost, _, gain in ask(log, "each stage cost", 4)] == [
        (1, pytest.approx(0.002), None),
        (2, pytest.approx(0.002), pytest.approx(0.1)),
        (3, pytest.approx(0.0065), pytest.approx(3)),
    ]
    assert ask(log, "tokens") == [
        ("researcher", "act", 5, 5000, 1000, 500),
        ("researcher", "anchor", 1, 500, 0, 0),
    ]
    assert ask(log, "noise", 1) == [(2,)]
    assert ask(log, "people", 2) == [("steer", "Go on.")]
    assert ask(log, "direction") == [(2, "finish", 1, "continue", "model", "too slow")]
    assert ask(log, "commands failed", 3) == [("exit 3", "exited", 3)]


def test_a_shared_core_is_found_only_where_there_is_one(tmp_path):
    assert ask(recording("workers"), "leases") == []
    log = Path(shutil.copy(recording("workers"), tmp_path))
    grants = [(seq, one) for seq, one in enumerate(events_of(log), 1) if isinstance(one, ev.LeaseGranted)]
    (first, lease), (second, _) = grants[:2]
    forge(log, second, lambda grant: grant.update(cpus=lease.cpus))
    assert (first, second, lease.cpus[0]) in ask(log, "leases")


def test_a_files_history_names_each_role_and_the_undo():
    expected = [("added", "w0", "analyst"), ("deleted", "w0", "undo"), ("added", "w0", "coder")]
    assert ask(recording("lab"), "Who touched", 3) == expected


def test_search_is_set_against_holdout():
    stages = state_of(recording("baseline")).stages
    for (number, score, holdout, gap), stage in zip(
        ask(recording("baseline"), "holdout"), stages, strict=True
    ):
        assert (number, score, holdout) == pytest.approx((stage.number, stage.score, stage.evidence.holdout))
        assert gap == pytest.approx((holdout - score) / stage.evidence.std_error, abs=0.051)


def test_the_sandbox_is_named_for_each_start_and_resume():
    sandbox = state_of(recording("crash")).setup.sandbox
    assert ask(recording("crash"), "sandbox") == [
        (kind, sandbox.mode, sandbox.network, 1) for kind in ("run_started", "run_resumed")
    ]


def test_the_page_names_every_column_and_its_queries_run_in_eventflow_too(run):
    assert len(QUERIES) == 12
    for sql in QUERIES.values():
        cli("sql", run, sql)
    listing = "SELECT v.name AS view, c.name FROM sqlite_temp_master AS v, pragma_table_info(v.name) AS c"
    for row in json.loads(cli("sql", run, listing, "--json").stdout):
        (line,) = [line for line in PAGE.splitlines() if line.startswith(f"| `{row['view']}`")]
        assert row["name"] == "seq" or f"`{row['name']}`" in line
