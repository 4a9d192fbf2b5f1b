"""What a conversation with Claude costs, against a service that keeps a prompt cache."""

import asyncio
import itertools

import pytest

from eventflow.models import prices
from eventflow.models.client import Endpoint, ModelClient
from eventflow.models.wires import messages
from eventflow.researchers.model.tools import definitions
from tests.endpoint import call, calls
from tests.models.calling import after
from tests.models.messages_service import KEY, MessagesService

PRICE = (5, 25, 0.5)
OPENING = [{"role": "system", "content": "task " * 4000}, {"role": "user", "content": "news " * 4000}]
STEP = call("bash", command="step " * 400)


def converse(count, *, answer=STEP, pause_s=1200, edit=None, price=PRICE, **options):
    """The replies of one conversation. A command runs for `pause_s` after each."""

    async def run(server):
        client = ModelClient(Endpoint("scripted", server.url, KEY, {"api": "messages", **options}, price))
        history, replies = OPENING, []
        for _ in range(count):
            replies.append(await client.complete(history, definitions(["bash"]), quirks=(), timeout_s=20))
            history = after(replies[-1], history)
            history = edit(history) if edit else history
            server.clock_s += pause_s
        await client.close()
        return replies

    with MessagesService([answer]) as server:
        replies = asyncio.run(run(server))
    assert not server.refusals
    return replies


def prompt_cost(replies):
    return sum(reply.spend.cost - reply.spend.output_tokens * PRICE[1] / 1e6 for reply in replies)


def assert_each_reads_the_last_prompt(replies):
    for earlier, later in itertools.pairwise(replies[1:]):
        assert later.spend.cached_tokens == earlier.spend.input_tokens


def test_a_long_conversation_with_slow_commands_pays_in_full_only_for_what_is_new():
    cached = converse(30)
    assert_each_reads_the_last_prompt(cached)
    sizes = [reply.spend.input_tokens for reply in cached]
    briefing = cached[0].usage["input_tokens"]
    written = sizes[-1]
    read = sum(sizes[:-1]) - briefing
    assert prompt_cost(cached) == pytest.approx((briefing * 5 + written * 10 + read * 0.5) / 1e6)

    uncached = converse(30, cache_control=None)
    assert prompt_cost(uncached) == pytest.approx(sum(sizes) * 5 / 1e6)
    assert prompt_cost(cached) < prompt_cost(uncached) / 4

    brief = converse(30, cache_control={"type": "ephemeral"})
    assert prompt_cost(brief) == pytest.approx((briefing * 5 + (sum(sizes) - briefing) * 6.25) / 1e6)


def test_after_an_hour_the_whole_prompt_is_written_again():
    last = converse(3, pause_s=3700)[-1]
    assert last.spend.cached_tokens == 0
    assert prompt_cost([last]) == pytest.approx(last.spend.input_tokens * 10 / 1e6)


@pytest.mark.parametrize("notes", [[], [{"role": "user", "content": "Guidance."}]])
def test_the_last_prompt_is_found_behind_many_calls_and_a_note(notes):
    many = calls(*[call("bash", command="ls")] * 25)
    assert_each_reads_the_last_prompt(converse(4, answer=many, edit=lambda history: history + notes))


def test_a_new_conversation_reads_the_system_prompt_and_a_lone_question_is_not_cached():
    first, second = converse(2, edit=lambda _: [OPENING[0], {"role": "user", "content": "else " * 4000}])
    assert second.usage["cache_read_input_tokens"] == first.usage["cache_creation_input_tokens"] > 5000
    assert second.usage["cache_creation_input_tokens"] == 0


def test_a_price_that_leaves_out_cache_reads_is_pointed_out_once():
    notices = [reply.notice for reply in converse(3, price=PRICE[:2]) if reply.notice]
    assert len(notices) == 1 and "--price IN,OUT,CACHED" in notices[0]


@pytest.mark.parametrize("price", [None, (1, 5, 0.1)])
def test_each_kind_of_token_has_anthropics_price(price):
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 10_000,
        "cache_creation_input_tokens": 1100,
        "cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 1000},
        "output_tokens": 7,
    }
    spend = prices.spend_of(Endpoint("claude-haiku-4-5", price=price), messages.read_usage(usage), 0, 0)
    assert (spend.input_tokens, spend.cached_tokens, spend.estimated) == (11_101, 10_000, False)
    assert spend.cost == pytest.approx((1 + 10_000 * 0.1 + 100 * 1.25 + 1000 * 2 + 7 * 5) / 1e6)


@pytest.mark.parametrize("price", [None, (5, 25, 0.5)])
@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({}, 10),
        ({"cache_control": {"type": "ephemeral"}}, 6.25),
        ({"cache_control": None}, 5),
        ({"api": "chat"}, 5),
    ],
)
def test_a_call_whose_reply_is_never_seen_is_charged_as_a_cache_write(options, rate, price):
    spend = prices.estimate(Endpoint("claude-opus-5", options=options, price=price), 10_000)
    assert spend.estimated and spend.cost == pytest.approx(10_000 * rate / 1e6)


def test_fast_mode_has_its_own_price():
    assert prices.estimate(Endpoint("claude-opus-5", options={"speed": "fast"}), 10_000).cost == 0.2
