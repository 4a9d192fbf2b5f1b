"""Whole runs against the Messages API."""

import threading

import pytest

from eventflow.core import events as ev
from eventflow.core.errors import EventflowError
from eventflow.core.options import Options
from eventflow.researchers.model.clients import model_clients
from eventflow.researchers.model.team import load_team
from eventflow.runtime.setup import with_absolute_paths
from eventflow.store.history import History
from tests.endpoint import call, say
from tests.harness import answer, assert_sound, choose, cli, events_of, playing, spawn, state_of, with_model
from tests.models.messages_service import KEY, STALE, MessagesService, api_error, blocks_of

OPTIONS = ["--model-option", 'api="messages"', "--price", "5,25,0.5"]


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def billed(server):
    rates = {
        "input_tokens": 5,
        "cache_creation_input_tokens": 10,
        "cache_read_input_tokens": 0.5,
        "output_tokens": 25,
    }
    return sum(usage[name] * rate for usage in server.usages for name, rate in rates.items()) / 1e6


def test_a_run_goes_through_compactions_and_a_rewind_and_records_what_was_billed(toy, out):
    steps = [call("bash", command=f"seq {n} 900") for n in range(8)]
    acts = [call("bash", command="env"), answer(5), *steps, call("finish", reason="Go back."), answer(3)]
    with MessagesService(playing(acts, [choose("start", "redirect")])) as server:
        cli("run", toy, "--out", out, *with_model(server), *OPTIONS, "--context", 9000, "--max-stages", 2)
    state = state_of(out)
    assert (state.best.score, len(state.branches)) == (3, 2)
    assert state.resources.cost == pytest.approx(billed(server)) and state.resources.cached_tokens
    compactions = events_of(out, ev.PromptCompacted)
    assert set(server.refusals) == {STALE} and len(server.refusals) <= len(compactions)
    assert blocks_of(server.requests[2], "thinking") == server.thoughts[:2]

    assert "PATH=" in str(server.requests) and "ANTHROPIC_API_KEY" not in str(server.requests)
    with History.open(out) as history:
        stored = [history.blobs.get(reply.message) for reply in events_of(out, ev.ModelReplied)]
    assert KEY not in str([stored, events_of(out)])
    assert_sound(out)


@pytest.mark.parametrize("binds", [False, True])
def test_thinking_is_sent_back_after_a_crash_unless_the_service_refuses_it(toy, out, binds):
    asked, killed = threading.Event(), threading.Event()
    play = playing([answer(5), call("bash", command="true"), answer(3)])

    def script(request):
        if server.thoughts and not asked.is_set():
            asked.set()
            killed.wait(60)
            return api_error(500, "api_error", "Never heard.")
        return play(request)

    with MessagesService(script, binds=binds) as server:
        with spawn("run", toy, "--out", out, *with_model(server), *OPTIONS, "--max-stages", 2) as process:
            reached = asked.wait(60)
            process.kill()
        killed.set()
        assert reached
        cli("resume", out)
    assert state_of(out).best.score == 3
    assert blocks_of(server.requests[2], "thinking") == server.thoughts[:1]
    assert server.refusals == ([STALE] if binds else [])
    kept = [server.thoughts[-2]] if binds else [server.thoughts[0], server.thoughts[-2]]
    assert blocks_of(server.requests[-1], "thinking") == kept
    [lost] = [failure for failure in events_of(out, ev.ModelFailed) if failure.kind == "interrupted"]
    assert lost.spend.cost == pytest.approx(lost.spend.input_tokens * 10 / 1e6)


def test_repeated_refusals_pause_the_run_with_the_services_reason(toy, out):
    details = {"type": "refusal", "category": "cyber", "explanation": "Not this."}
    with MessagesService([say(None, finish="refusal", fields={"stop_details": details})]) as server:
        result = cli("run", toy, "--out", out, *with_model(server), *OPTIONS, code=2)
    assert "cyber: Not this." in result.output and state_of(out).status == "paused"
    assert len(server.requests) <= 4


def test_claude_without_a_key_is_refused(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-for-openai")
    with pytest.raises(EventflowError, match="Set ANTHROPIC_API_KEY"):
        model_clients(Options(model="claude-opus-5"), load_team("solo"), "run")


def test_openais_base_url_does_not_apply_to_the_messages_api(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1/v1")
    assert with_absolute_paths(Options(model="any", model_options={"api": "messages"})).base_url is None
