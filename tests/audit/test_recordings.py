"""The recordings in replay/ hold today's policy to its past decisions."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from eventflow.audit import check as checking
from eventflow.core import decide, gate, worker
from eventflow.core import events as ev
from eventflow.core.values import gain
from eventflow.researchers.model import rendering
from eventflow.researchers.model.team import copy_team
from eventflow.store.history import History
from tests.audit.tampering import forge, tamper
from tests.harness import cli, events_of

REPLAY = Path(__file__).parents[2] / "replay"
RECORDINGS = sorted(REPLAY.glob("*.db"))


def check(name):
    with History.open(REPLAY / f"{name}.db") as history:
        return checking.check(history)


def seqs(name, kind, test=lambda event: True):
    events = enumerate(events_of(REPLAY / f"{name}.db"), 1)
    return [seq for seq, event in events if isinstance(event, kind) and test(event)]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_a_recording_verifies_and_its_decisions_are_derived_again(path):
    cli("verify", path)
    result = json.loads(cli("replay", path, "--check", "--json").stdout)
    kept_for_good = path.stem.startswith("format-") or path.stem in ("circle-packing", "long")
    assert result["decisions"] or kept_for_good, "Record it anew: python replay/record.py"
    assert f"`{path.name}`" in (REPLAY / "README.md").read_text()


def test_the_recordings_hold_what_their_names_say():
    opened = events_of(REPLAY / "estra.db", ev.BranchOpened)[1:]
    assert len({(one.current, one.action) for one in opened if one.chosen_by == "model"}) == 4
    assert opened[-1].chosen_by == "rule"
    assert len(seqs("lab", ev.RoleReturned)) == 4 and seqs("lab", ev.WritesRefused)
    assert seqs("crash", ev.CrashNoticed) and seqs("crash", ev.RunResumed)
    assert seqs("outage", ev.RunPaused, lambda event: event.reason == "provider")
    assert seqs("folding", ev.PromptCompacted) and seqs("baseline", ev.Blended)
    assert len(seqs("long", ev.ModelReplied)) == 80 and len(seqs("long", ev.PromptCompacted)) == 8
    rewinds = [one for one in events_of(REPLAY / "long.db", ev.BranchOpened)[2:] if not one.current]
    assert [one.action for one in rewinds] == ["redirect", "combine", "continue", "combine"]
    assert seqs("format-1", ev.BlobsDropped)


def test_flipping_the_gates_comparison_fails_at_the_first_comparison(monkeypatch):
    monkeypatch.setattr("eventflow.core.gate.gain", lambda *figures: -gain(*figures))
    difference = check("estra").difference
    assert difference.seq == seqs("estra", ev.GateDecided)[1]
    assert (difference.recorded["accepted"], difference.derived["accepted"]) == (True, False)
    printed = cli("replay", REPLAY / "estra.db", "--check", code=1).stdout
    assert f"Event {difference.seq} differs" in printed and "does not beat" in printed


def test_changing_the_plateau_rule_fails_where_the_branch_ended(monkeypatch):
    trigger = worker.trigger
    monkeypatch.setattr(
        worker, "trigger", lambda *given: None if trigger(*given) == "plateau" else trigger(*given)
    )
    difference = check("plateau").difference
    assert [difference.seq] == seqs("plateau", ev.BranchEnded, lambda event: event.trigger == "plateau")
    assert difference.derived["type"] == "turn_requested"


def test_granting_a_core_twice_fails_at_the_first_grant_beside_another(monkeypatch):
    schedule = decide.schedule

    def forgetful(state):
        unheld = {
            seq: claim for seq, claim in state.lease_requests.items() if claim.lease is None or claim.done
        }
        return schedule(replace(state, lease_requests=unheld))

    monkeypatch.setattr(decide, "schedule", forgetful)
    difference = check("workers").difference
    assert difference.seq == seqs("workers", ev.CommandRequested)[1] + 1
    assert difference.derived["cpus"] == events_of(REPLAY / "workers.db", ev.LeaseGranted)[0].cpus


def test_rewording_a_verdict_changes_no_decision(monkeypatch):
    monkeypatch.setattr(gate, "format_within", lambda score, error: f"about {score:.1f}")
    assert check("plateau").ok and check("plateau").decisions > 50


def test_a_decision_that_nothing_called_for_is_a_difference(tmp_path):
    path, seq = shutil.copy(REPLAY / "estra.db", tmp_path), seqs("estra", ev.ToolFinished)[0]
    forge(Path(path), seq, lambda event: event.update(type="work_interrupted"))
    assert f"Event {seq} differs" in (printed := cli("replay", path, "--check", code=1).stdout)
    assert "derived:  no decision" in printed


def test_rewording_a_prompt_is_shown_apart_and_fails_only_when_strict(run, monkeypatch):
    assert "8 prompts match" in cli("replay", run, "--check", "--strict").stdout
    reworded = lambda name, **values: rendering.render(name, **values) + "\nBe brief."  # noqa: E731
    monkeypatch.setattr("eventflow.researchers.model.prompts.render", reworded)
    printed = cli("replay", run, "--check").stdout
    assert "8 of 8 prompts" in printed and "\n+Be brief." in printed
    cli("replay", run, "--check", "--strict", code=1)
    assert check("lab").ok and check("lab").drifted


def test_a_team_file_stands_in_for_the_recorded_team(tmp_path):
    team, recording = copy_team("solo", tmp_path / "team"), REPLAY / "plateau.db"
    (team.parent / "researcher.md").write_text("Think of triangles.")
    assert "Think of triangles." in cli("replay", recording, "--check", "--team", team).stdout
    team.write_text(team.read_text().replace("plateau = 5", "plateau = 2"))
    printed = cli("replay", recording, "--check", "--team", team, code=1).stdout
    assert f"Event {seqs('plateau', ev.GateDecided)[2] + 2} differs" in printed


def test_under_a_later_policy_a_log_is_folded_and_said_not_to_be_compared(monkeypatch):
    monkeypatch.setattr(checking, "POLICY_VERSION", checking.POLICY_VERSION + 1)
    result = check("format-1")
    assert (result.ok, result.decisions, result.events) == (True, 0, len(events_of(REPLAY / "format-1.db")))
    assert "were not compared" in cli("replay", REPLAY / "format-1.db", "--check").stdout


def test_the_plugin_makes_a_test_of_each_recording_in_a_users_project(tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    for name in ("good.db", "edited.db", "diverging.db"):
        shutil.copy(REPLAY / "estra.db", folder / name)
    (folder / "README.md").write_text("Notes.")
    (tmp_path / "test_own.py").write_text("def test_own(): pass")
    tamper(folder / "edited.db", "UPDATE events SET ts = '' WHERE seq = 3")
    forge(folder / "diverging.db", 2, lambda opened: opened.update(plan="other"))

    def pytest_on(name):
        words = [sys.executable, "-m", "pytest", "--eventflow-replay", name]
        return subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)

    printed = pytest_on("recordings").stdout
    assert "2 failed, 2 passed" in printed
    assert "event 3 does not match its hash" in printed and "Event 2 differs" in printed
    assert "holds no recording" in pytest_on("absent").stderr
