"""Defaults and prices that depend on a service's address. Nothing here opens a connection."""

import json

import pytest

from eventflow.core.values import Spend
from eventflow.models import prices, replies
from eventflow.models.client import Endpoint, ModelClient
from eventflow.models.failures import classify
from eventflow.models.prices import context_window, known_price
from eventflow.models.requests import build
from eventflow.models.services import service_of
from eventflow.models.wires import chat
from tests.models.calling import ASK, whole

AZURE = "https://mine.openai.azure.com/openai/v1/"
ROUTER = "https://openrouter.ai/api/v1"
LOCAL = "http://localhost:11434/v1"


def parameters(model, url, quirks=(), **options):
    body = build(Endpoint(model, url, options=options, cache_key="run"), ASK, [], quirks)
    return {key: value for key, value in body.items() if key not in ("model", "messages", "input", "stream")}


def spend_of(endpoint, usage, *more):
    return prices.spend_of(endpoint, chat.read_usage(usage), *more)


def test_openai_and_azure_default_to_responses():
    common = {"store": False, "include": ["reasoning.encrypted_content"], "max_output_tokens": 9}
    assert parameters("gpt-5", None, max_tokens=9) == {**common, "prompt_cache_key": "run"}
    assert parameters("mine", AZURE, max_tokens=9) == common


def test_a_deployment_without_responses_falls_back_to_chat():
    request = build(Endpoint("mine", AZURE), ASK, [], ())
    quirk = classify(
        400, '{"error": {"code": "OperationNotSupported"}}', {}, "responses", request, (), ""
    ).quirk
    assert "messages" in build(Endpoint("mine", AZURE), ASK, [], [quirk])


@pytest.mark.parametrize("given", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize(
    ("url", "name"),
    [(None, "max_completion_tokens"), (AZURE, "max_completion_tokens"), (LOCAL, "max_tokens")],
)
def test_the_output_cap_goes_under_the_name_that_the_service_knows(given, url, name):
    sent = parameters("m", url, api="chat", **{given: 9})
    assert [key for key in sent if key.startswith("max_")] == [name]


def test_openrouter_is_asked_to_cache_and_not_to_cut():
    claude, other = parameters("anthropic/claude-x", ROUTER), parameters("qwen/x", ROUTER)
    assert claude == {**other, "cache_control": {"type": "ephemeral", "ttl": "1h"}} != other
    assert other["session_id"] == "run" and other["plugins"] == [
        {"id": "context-compression", "enabled": False}
    ]
    assert parameters("anthropic/claude-x", ROUTER, cache_control=None) == other


@pytest.mark.parametrize("model", ["gpt-5.1", "gpt-5.2-2025-12-11", "gpt-5.4", "gpt-5.4-mini"])
def test_a_model_that_would_not_reason_is_asked_to(model):
    assert parameters(model, None)["reasoning"] == {"effort": "medium"}
    assert parameters(model, AZURE)["reasoning"] == {"effort": "medium"}
    assert parameters(f"openai/{model}", ROUTER)["reasoning_effort"] == "medium"


@pytest.mark.parametrize("model", ["gpt-4.1", "gpt-5", "gpt-5.1-chat-latest", "gpt-5.4-pro", "gpt-5.5"])
def test_other_models_keep_their_own_effort(model):
    assert "reasoning" not in parameters(model, None)


def test_the_users_effort_wins_and_a_refused_one_is_dropped():
    assert parameters("gpt-5.2", None, reasoning_effort="none")["reasoning"] == {"effort": "none"}
    assert "reasoning_effort" not in parameters("openai/gpt-5.2", ROUTER, reasoning={"effort": "low"})
    assert "reasoning" not in parameters("gpt-5.2", None, reasoning_effort=None)
    request = build(Endpoint("gpt-5.2", AZURE), ASK, [], ())
    quirk = classify(400, '{"error": {"param": "reasoning.effort"}}', {}, "responses", request, (), "").quirk
    assert "reasoning" not in parameters("gpt-5.2", AZURE, [quirk])


def test_only_anthropics_compatible_endpoint_comes_with_a_warning_about_caching():
    notices = service_of(Endpoint("claude", "https://api.anthropic.com/v1/")).notices
    assert notices.keys() == {"chat"} and "no prompt caching" in notices["chat"]


@pytest.mark.parametrize(
    ("endpoint", "priced", "windowed"),
    [
        (Endpoint("gpt-5"), True, True),
        (Endpoint("no-such-model"), False, False),
        (Endpoint("gpt-5", LOCAL), False, False),
        (Endpoint("gpt-5", "https://gateway.example/v1"), False, False),
        (Endpoint("gpt-5", AZURE), False, False),
        (Endpoint("gpt-5", LOCAL, price=(0, 0)), True, False),
        (Endpoint("no/such-model", ROUTER), True, False),
    ],
)
def test_a_name_is_priced_only_where_it_means_that_model(endpoint, priced, windowed):
    assert (known_price(endpoint), context_window(endpoint) is not None) == (priced, windowed)


USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 600}}


@pytest.mark.parametrize(
    ("price", "more", "cost"),
    [
        ((2, 10), {}, 0.003),
        ((2, 10, 0.5), {}, 0.0021),
        ((2, 10), {"total_tokens": 1300}, 0.005),
        ((2, 10), {"cost": 0.7}, 0.7),
        ((2, 10), {"cost": float("nan")}, 0.003),
        (None, {"cost": 0}, 0),
        (None, {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        (None, {"cost": 2, "is_byok": False, "cost_details": {"upstream_inference_cost": 1.9}}, 2),
        (None, {}, None),
    ],
)
def test_cost_is_the_reported_one_or_else_the_priced_one(price, more, cost):
    spend = spend_of(Endpoint("m", LOCAL, price=price), USAGE | more, 1, 1)
    assert spend.cost == pytest.approx(cost) and not spend.estimated


def test_listed_prices_count_cache_reads_and_writes():
    claude = Endpoint("claude-sonnet-4-5", "https://api.anthropic.com/v1")
    read, plain, written = (
        spend_of(claude, USAGE | {"prompt_tokens_details": details}, 1, 1).cost
        for details in ({"cached_tokens": 600}, None, {"cache_write_tokens": 600})
    )
    assert 0 < read < plain < written


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("asked", "served", "factor"),
    [
        ("flex", "flex", 0.5),
        ("priority", None, 2),
        ("priority", "default", 1),  # OpenAI downgrades a request when traffic grows too fast.
        (None, "priority", 2),  # A project's settings can choose the tier.
    ],
)
def test_the_price_is_that_of_the_tier_that_served_the_call(api, asked, served, factor):
    body = whole(content="Hi") if api == "chat" else {"status": "completed", "output": []}
    turn = replies.read(json.dumps({**body, "service_tier": served}), api, set())
    cost = spend_of(Endpoint("gpt-5", options={"service_tier": asked}), USAGE, 1, 1, turn.tier).cost
    assert cost == pytest.approx(factor * spend_of(Endpoint("gpt-5"), USAGE, 1, 1).cost)


def test_a_call_cut_off_by_a_crash_is_estimated_from_its_prompt():
    spend = ModelClient(Endpoint("m", LOCAL, price=(2, 10))).estimate(5000)
    assert spend == Spend(input_tokens=5000, cost=0.01, estimated=True)
