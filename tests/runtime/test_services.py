"""Model services that fail, cost money or answer oddly, in whole runs."""

import json
import socket

import pytest

from eventflow.core import events as ev
from tests.endpoint import Scripted, call, error, raw, say, text_of
from tests.harness import (
    answer,
    assert_sound,
    cli,
    events_of,
    playing,
    query,
    research,
    spawn,
    toy_task,
    wait_for,
    with_model,
)


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_local_model_needs_no_key_and_its_cost_is_unknown(toy, out, slash):
    with Scripted(playing([answer(1)])) as server:
        options = ["--model", "qwen2:7b", "--base-url", server.url + slash, "--max-calls", 1, "--json"]
        status = json.loads(cli("run", toy, "--out", out, *options, "--model-option", "stream=false").stdout)
    assert status["cost"] is None and status["tokens"] > 500
    assert not server.requests[0].get("stream")


def test_an_outage_is_retried_then_pauses_the_run_and_costs_nothing(toy, out):
    down = [error(503), error(503), error(503, headers={"Retry-After": "7200"})]
    with Scripted([answer(9), answer(8), *down, answer(7)]) as server:
        status = research(toy, out, server, "--max-calls", 3, code=3)
        assert (status["state"], status["stop_reason"], status["calls"]) == ("paused", "provider", 2)
        waits = [failure.wait_ms for failure in events_of(out, ev.ModelFailed)]
        assert len(waits) == len(server.requests) - 2 == 3 and waits == sorted(waits)
        assert json.loads(cli("resume", out, "--json").stdout)["best"]["score"] == 7
    assert_sound(out)


def test_a_wait_that_the_service_asks_for_is_kept(toy, out):
    with Scripted(playing([error(429, "slow down", {"retry-after": "1"}), answer(1)])) as server:
        research(toy, out, server, "--max-calls", 1)
    assert events_of(out, ev.PromptSent)[1].clock_ms >= events_of(out, ev.ModelFailed)[0].clock_ms + 1_000


def test_a_wrong_key_pauses_at_once_as_bad_input(toy, out):
    with Scripted([error(401, "Incorrect API key")]) as server:
        result = cli("run", toy, "--out", out, *with_model(server), code=2)
    assert len(server.requests) == 1 and "OPENAI_API_KEY" in result.stdout


@pytest.mark.parametrize("settings", ["", 'baseline = "sleep 600"'])
def test_an_unreachable_endpoint_is_named_even_before_a_long_floor(tmp_path, out, settings):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        task = toy_task(tmp_path / "toy", settings=settings)
        result = cli("run", task, "--out", out, "--model", "m", "--base-url", url, code=3)
    assert "127.0.0.1" in result.stdout and "--base-url" in result.stdout


def test_each_useless_reply_gets_a_correction(toy, out):
    steps = [
        say("Done, shall I continue?"),
        say(None),
        raw({"choices": []}),
        call("bash", "{broken"),
        call("fly", height=3),
        call("write_file", path="a", content="b").but(finish="length"),
        answer(1),
    ]
    with Scripted(playing(steps)) as server:
        assert research(toy, out, server, "--max-stages", 1)["best"]["score"] == 1
    heard = [request["messages"][-1]["content"] for request in server.requests]
    assert "called no tool" in heard[1] and "arrived empty" in heard[2]
    assert "JSON" in heard[4] and "fly" in heard[5] and "output limit" in heard[6]
    assert not (out / "workers" / "w0" / "a").exists()


def test_a_model_that_only_ever_talks_ends_the_run_with_no_claim_of_success(toy, out):
    with Scripted([say("All done! The score is 0.0.")]) as server:
        status = research(toy, out, server, code=1)
    assert (status["stop_reason"], status["best"]) == ("patience", None) and len(server.requests) < 50


def test_spending_carries_over_a_kill_and_no_call_starts_past_the_cap(toy, out):
    def script(request):
        number = len(server.requests)
        step = call("bash", command="sleep 600") if number == 2 else answer(10 - number)
        return step.but(usage=(100_000, 0))

    with Scripted(script) as server:
        process = spawn(
            "run",
            toy,
            "--out",
            out,
            *with_model(server),
            "--price",
            "4,4",
            "--max-cost",
            1,
            "--context",
            10**6,
        )
        wait_for(out, "command_started")
        process.kill()
        process.communicate()
        status = json.loads(cli("resume", out, "--json").stdout)
    assert (len(server.requests), status["cost"], status["stop_reason"]) == (3, 1.2, "cost")
    assert query(out, "SELECT round(sum(cost), 6) FROM model_calls") == [(1.2,)]


def test_reasoning_is_sent_back_and_a_refused_parameter_is_dropped_for_good(toy, out):
    def script(request):
        if "temperature" in request:
            return error(
                400, {"error": {"message": "Unsupported parameter: 'temperature'", "param": "temperature"}}
            )
        return answer(10 - len(server.requests)).but(fields={"reasoning_content": "I wonder"})

    with Scripted(script) as server:
        research(toy, out, server, "--max-calls", 2, "--model-option", "temperature=0.5")
    assert len(server.requests) == 3
    assert server.requests[2]["messages"][2]["reasoning_content"] == "I wonder"


def test_a_whole_run_works_over_the_responses_api(toy, out):
    with Scripted(playing([answer(9), answer(10), answer(8)])) as server:
        status = research(toy, out, server, "--max-calls", 3, "--model-option", "api=responses")
    assert status["best"]["score"] == 8 and "input" in server.requests[2]
    assert "does not beat" in text_of(server.requests[2])
