from pathlib import Path

import pytest

from eventflow.core import events as ev
from eventflow.store.history import History
from eventflow.ui import highlighting
from eventflow.ui.directions import directions
from eventflow.ui.transcript import Transcript
from tests.endpoint import Scripted, call, calls
from tests.harness import cli, research
from tests.ui.reading import admitted, words_in

REPLAY = Path(__file__).parents[2] / "replay"


def test_the_terminal_tells_each_branch_with_its_code_and_failures(ended):
    whole = cli("transcript", ended).stdout
    second = cli("transcript", ended, "--branch", 2).stdout
    assert "  write_file train.py\n    rate = 2\n" in whole and "✗ exited with 3" in whole
    assert "→ rejected: 0.950 does not beat 0.900" in whole
    assert second.startswith("Branch 2, w0: redirect from stage 1") and whole.endswith(second)
    assert "\x1b" not in whole and "[/bold][red]\\x1b]0;title" in whole
    assert "Write the toy number" in cli("transcript", ended, "--prompts").stdout
    assert "its branches are 1 to 2" in cli("transcript", ended, "--branch", 3, code=2).stderr


@pytest.mark.parametrize(
    "name", ["circle-packing", "crash", "estra", "folding", "format-1", "lab", "workers"]
)
def test_a_recording_has_every_tool_call_in_one_step_and_a_page_for_each_branch(name):
    with History.open(REPLAY / f"{name}.db") as history:
        state = history.state()
        branches = range(1, len(state.branches) + 1)
        told = [item.seq for n in branches for step in Transcript(history, state, n) for item in step.items]
        called = [seq for seq, event in enumerate(history.events(), 1) if isinstance(event, ev.ToolCalled)]
        assert sorted(seq for seq in told if seq in called) == called
        client = admitted(history)
        assert {client.get(f"/branch/{number}").status_code for number in branches} == {200}
        lineage = words_in(client.get("/lineage").text)
    assert all(branch.ended.lesson in lineage for branch in state.branches if branch.ended)
    assert " beats " not in lineage


def test_a_branch_that_the_blend_uses_is_no_dead_end():
    with History.open(REPLAY / "baseline.db") as history:
        assert [one.standing for one in directions(history.state())] == ["best", "dead end", "in the blend"]


def test_reasoning_is_found_in_each_services_field_and_long_branches_have_pages(toy, out, monkeypatch):
    fields = [
        {"reasoning_content": "idea 0"},
        {"reasoning": "idea 1", "reasoning_details": [{"type": "reasoning.text", "text": "idea 1"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "idea 2", "signature": "secret"}]},
    ]
    replies = [calls(call("read_file", path=f"{n}.txt"), fields=one) for n, one in enumerate(fields)]
    with Scripted(replies) as server:
        research(toy, out, server, "--max-calls", 3, code=1)
    printed = cli("transcript", out).stdout
    assert [printed.count(words) for words in ("idea 0", "idea 1", "idea 2", "secret")] == [1, 1, 1, 0]
    monkeypatch.setattr("eventflow.ui.server._PAGE_STEPS", 2)
    with History.open(out) as history:
        first, last = (
            admitted(history).get(f"/branch/1?step={n}", follow_redirects=True) for n in (0, "last")
        )
    assert "idea 1" in first.text and "idea 2" not in first.text and 'href="?step=3">Later' in first.text
    assert "idea 2" in last.text and "idea 1" not in last.text


@pytest.mark.parametrize(
    "name", ["a.py", "a.unknown", "Makefile", "a.json", highlighting.SHELL, highlighting.DIFF]
)
def test_highlighting_changes_no_character(name):
    for text in (
        "",
        "\n\n",
        "\tif x <b>\n  'open",
        "cat > a.py <<E\nimport os\nE",
        "cat <<E\nno end",
        "+é\n\n-",
    ):
        assert words_in(highlighting.as_html(text, name)) == text
