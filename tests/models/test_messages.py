"""Single calls to Anthropic's Messages API: what is sent, what is read, and what errors mean."""

import itertools
import json

import pytest
from anthropic.lib.streaming._messages import accumulate_event

from eventflow.models import keys, requests
from eventflow.models.client import Endpoint
from eventflow.models.transport import Silence
from eventflow.models.values import OUTPUT_ITEMS
from tests.endpoint import Scripted, call, calls, named_sse, raw, say
from tests.models.calling import ASK, after, attempts, bash_call, turn
from tests.models.messages_service import (
    KEY,
    STALE,
    MessagesService,
    api_error,
    blocks_of,
    events_of,
    message_of,
)
from tests.models.test_stalls import HEAD, NEVER_S, played

ANTHROPIC = "https://api.anthropic.com/v1"
LOCAL = "http://127.0.0.1/v1"
USAGE = {"input_tokens": 100, "output_tokens": 20}
INTERLEAVED = [
    {"type": "thinking", "thinking": "", "signature": "hidden"},
    {"type": "text", "text": "First a look."},
    {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {"z": "é\n", "a": [1.5]}},
    {"type": "redacted_thinking", "data": "sealed"},
    {"type": "thinking", "thinking": " Then more. \n", "signature": "signed"},
    {"type": "text", "text": "Then another."},
    {"type": "tool_use", "id": "toolu_2", "name": "submit", "input": {}, "caller": {"type": "direct"}},
]


def claude(url, model="scripted", key=KEY, **options):
    return Endpoint(model, url, key, {"api": "messages", **options}, price=(5, 25, 0.5))


def ask(answer, messages=ASK, **options):
    with MessagesService([answer]) as server:
        [result] = attempts(claude(server.url, **options), [messages])
    assert not server.refusals
    return result, server.requests[0]


# Requests


@pytest.mark.parametrize("streamed", [True, False])
def test_calls_and_their_results_make_a_round_trip(streamed):
    both = calls(call("bash", command="ls"), call("bash", command="pwd"), text="Two looks.")
    with MessagesService([both, say("Done.")]) as server:
        endpoint = claude(server.url, stream=streamed)
        [first] = attempts(endpoint, [ASK])
        [second] = attempts(endpoint, [after(first)])
    assert [json.loads(one.arguments)["command"] for one in first.calls] == ["ls", "pwd"]
    assert (first.text, second.text, server.refusals) == ("Two looks.", "Done.", [])
    request = server.requests[1]
    assert request.keys() == {"model", "stream", "max_tokens", "system", "messages", "tools"}
    assert request["system"][0]["text"] == "The task."
    assert blocks_of(request, "thinking") == server.thoughts[:1]
    assert "authorization" not in server.headers[0]


@pytest.mark.parametrize("streamed", [True, False])
def test_a_reply_goes_back_block_for_block_as_the_sdk_reads_it(streamed):
    message = message_of(INTERLEAVED, "tool_use", USAGE)
    snapshot, buffers = None, {}
    for event in events_of(message):
        snapshot = accumulate_event(event=event, current_snapshot=snapshot, json_bufs=buffers)
    reply, _ = ask(named_sse(events_of(message)) if streamed else raw(message))
    stored = json.loads(json.dumps(after(reply)))
    sent = requests.build(claude(LOCAL), stored, [], ())["messages"][1]["content"]
    assert sent == [block.to_dict(exclude_none=True) for block in snapshot.content] == INTERLEAVED
    assert list(sent[2]["input"]) == ["z", "a"]
    assert (reply.spend.input_tokens, reply.spend.output_tokens) == (100, 20)


def test_any_stored_history_is_put_in_a_form_that_the_api_takes():
    responses_turn = turn("b", **{OUTPUT_ITEMS: [{"type": "reasoning"}, {"type": "function_call"}]})
    history = [
        *ASK,
        {"role": "user", "content": "A note."},
        *turn("a", content=" \n", reasoning_content="Another model's."),
        {"role": "system", "content": "A late note."},
        *responses_turn,
        {"role": "assistant", "content": None, "tool_calls": [bash_call("c", "{broken")]},
        {"role": "tool", "tool_call_id": "c", "content": ""},
        {"role": "assistant", "content": None},
        {"role": "user", "content": " "},
    ]
    reply, request = ask(say("Fine."), history)
    assert reply.text == "Fine."
    assert [use["input"] for use in blocks_of(request, "tool_use")] == [{"command": "ls"}] * 2 + [{}]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_another_api_can_take_over_the_conversation(api):
    first, _ = ask(call("bash", command="ls"))
    with Scripted([say("Fine.")]) as server:
        [reply] = attempts(Endpoint("tiny", server.url, options={"api": api}), [after(first)])
    assert reply.text == "Fine." and "Thought" not in str(server.requests) and "ls" in str(server.requests)


def test_what_the_api_refuses_is_changed_and_tried_again():
    history = [*ASK, *turn("functions.bash:0")]
    with MessagesService([say("Fine.")]) as server:
        *failures, reply = attempts(claude(server.url, seed=1), [history] * 3)
    assert [failure.quirk for failure in failures] == ["drop:seed", "ids:short"] and reply.text == "Fine."


def test_thinking_is_left_out_only_where_the_prompt_before_it_has_changed():
    with MessagesService([call("bash", command="ls")]) as server:
        endpoint = claude(server.url)
        [first] = attempts(endpoint, [ASK])
        shortened = after(first, [ASK[0], {"role": "user", "content": "A summary."}])
        refusal, second = attempts(endpoint, [shortened] * 2)
        attempts(endpoint, [after(second, shortened)], [refusal.quirk])
    assert (refusal.kind, refusal.spend, server.refusals) == ("adjusted", None, [STALE])
    assert blocks_of(server.requests[-1], "thinking") == [server.thoughts[1]]


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("claude-opus-5", {}, {}),
        ("claude-haiku-4-5", {"max_completion_tokens": 9}, {"max_tokens": 9}),
        ("claude-sonnet-4-6", {}, {"thinking": {"type": "adaptive"}}),
        ("claude-sonnet-4-6", {"thinking": None, "max_tokens": None}, {}),
        ("claude-opus-5", {"reasoning_effort": "low"}, {"output_config": {"effort": "low"}}),
    ],
)
def test_options_go_under_the_names_that_the_api_knows(model, options, expected):
    _, request = ask(say("Hi"), model=model, **options)
    found = {key: request[key] for key in request.keys() - {"model", "stream", "system", "messages", "tools"}}
    assert found == {"max_tokens": 32_000, **expected}


# The address and the key


@pytest.mark.parametrize(
    ("endpoint", "url", "api"),
    [
        (Endpoint("claude-opus-5"), ANTHROPIC, "messages"),
        (Endpoint("any", options={"api": "messages"}), ANTHROPIC, "messages"),
        (Endpoint("any", ANTHROPIC + "/"), ANTHROPIC, "messages"),
        (Endpoint("any", ANTHROPIC, options={"api": "chat"}), ANTHROPIC, "chat"),
        (Endpoint("claude-opus-5", LOCAL), LOCAL, "chat"),
    ],
)
def test_the_messages_api_is_the_default_at_anthropics_address(endpoint, url, api):
    assert (endpoint.url, requests.api_of(endpoint, ())) == (url, api)


@pytest.mark.parametrize(
    ("endpoint", "environment", "found"),
    [
        (Endpoint("claude-opus-5"), {"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "o"}, "a"),
        (Endpoint("claude-opus-5"), {"OPENAI_API_KEY": "o"}, None),
        (Endpoint("any", ANTHROPIC), {"OPENAI_API_KEY": KEY}, KEY),
        (claude(LOCAL), {"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "o"}, "a"),
        (claude(LOCAL), {"OPENAI_API_KEY": KEY}, None),
        (Endpoint("claude-opus-5", LOCAL), {"ANTHROPIC_API_KEY": "a"}, None),
        (Endpoint("gpt-5"), {"ANTHROPIC_API_KEY": "a"}, None),
    ],
)
def test_a_key_goes_only_to_its_own_kind_of_service(endpoint, environment, found):
    assert keys.find(endpoint, environment) == found


def test_a_wrong_key_is_named_by_its_variable_and_never_shown():
    failure, _ = ask(say("Hi"), key="sk-ant-wrong")
    assert failure.kind == "refused" and "Set ANTHROPIC_API_KEY" in failure.message
    assert "sk-ant-wrong" not in repr(failure)


def test_the_key_does_not_follow_a_redirect():
    with MessagesService([say("Hi")]) as other:
        failure, _ = ask(raw("", 307, {"Location": f"{other.url}/messages"}))
    assert (failure.kind, other.requests) == ("refused", [])


# Errors and stop reasons


def invalid(message):
    return api_error(400, "invalid_request_error", message)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (api_error(529, "overloaded_error", "Overloaded"), {"kind": "transient"}),
        (api_error(500, "api_error", "Internal server error"), {"kind": "transient"}),
        (
            api_error(429, "rate_limit_error", "30,000 input tokens per minute", {"retry-after": "17"}),
            {"kind": "transient", "retry_after_ms": 17_000},
        ),
        (
            api_error(429, "rate_limit_error", "No.", details={"error_code": "enforced_spend_limit_reached"}),
            {"kind": "quota"},
        ),
        (api_error(402, "billing_error", "Check your payment details."), {"kind": "quota"}),
        (invalid("Your credit balance is too low to access the Anthropic API."), {"kind": "quota"}),
        (invalid("You have reached your specified workspace API usage limits."), {"kind": "quota"}),
        (
            invalid("prompt is too long: 210000 tokens > 200000 maximum"),
            {"kind": "overflow", "window_tokens": 200_000},
        ),
        (
            invalid("input length and `max_tokens` exceed context limit: 188240 + 32000 > 200000"),
            {"kind": "overflow", "window_tokens": 200_000},
        ),
        (api_error(413, "request_too_large", "Request exceeds the maximum size"), {"kind": "overflow"}),
        (invalid("Output blocked by content filtering policy"), {"kind": "filtered"}),
        (invalid("This model does not support the effort parameter."), {"quirk": "drop:output_config"}),
        (
            invalid("`thinking` or `redacted_thinking` blocks in the latest message cannot be modified."),
            {"quirk": "unsign:"},
        ),
    ],
)
def test_an_error_is_told_from_its_status_and_words(answer, expected):
    failure, _ = ask(answer)
    assert {name: getattr(failure, name) for name in expected} == expected and failure.spend is None


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (api_error(404, "not_found_error", "model: claude-opsu"), "Check the name given to --model"),
        (invalid("max_tokens: 32000 > 8192, which is the maximum allowed"), "--model-option max_tokens=N"),
        (invalid("messages.0.content.0.cache_control: Extra inputs are not permitted"), "cache_control=null"),
    ],
)
def test_a_refused_request_names_its_remedy(answer, remedy):
    failure, _ = ask(answer)
    assert failure.kind == "refused" and remedy in failure.message


@pytest.mark.parametrize("ending", [[], [{"type": "error", "error": {"type": "overloaded_error"}}]])
def test_a_stream_that_breaks_off_is_paid_for_and_tried_again(ending):
    usage = {**USAGE, "cache_creation_input_tokens": 10_000}
    events = events_of(message_of([{"type": "text", "text": "word " * 400}], "end_turn", usage))
    failure, _ = ask(named_sse(events[:-2] + ending))
    spend = failure.spend
    assert (failure.kind, spend.input_tokens, spend.estimated) == ("transient", 10_100, True)
    assert 500 <= spend.output_tokens < 550
    assert spend.cost == pytest.approx((100 * 5 + 10_000 * 10 + spend.output_tokens * 25) / 1e6)


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded"])
def test_the_calls_of_a_cut_reply_are_not_run_and_the_conversation_goes_on(reason):
    cut, _ = ask(call("bash", command="rm").but(finish=reason))
    assert (cut.finish, cut.calls) == ("cut", [])
    reply, request = ask(say("Fine."), after(cut))
    assert reply.text == "Fine." and not blocks_of(request, "thinking", "tool_use")


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("begun", [say(None), call("bash", command="ls")])
def test_a_refusal_gives_its_reason_and_nothing_of_it_is_run(begun, streamed):
    details = {"type": "refusal", "category": "frontier_llm", "explanation": "Not this."}
    failure, _ = ask(begun.but(finish="refusal", fields={"stop_details": details}), stream=streamed)
    assert failure.kind == "filtered" and failure.spend.cost > 0
    assert "declined to answer: frontier_llm: Not this." in failure.message


def test_a_reply_of_thinking_alone_is_empty():
    failure, _ = ask(say(None))
    assert failure.kind == "empty" and "end_turn" in failure.message


def test_hidden_thinking_may_be_silent_for_longer_than_text():
    pieces = [named_sse([event]).body for event in events_of(message_of(INTERLEAVED[:2], "end_turn", USAGE))]
    silence = Silence(thinking_s=NEVER_S, writing_s=0.1)
    reply = played([HEAD, b"".join(pieces[:2]), 0.3, b"".join(pieces[2:])], silence, api="messages")
    assert reply.text == "First a look."
    pings = itertools.cycle([named_sse([{"type": "ping"}]).body, 0.02])
    failure = played(itertools.chain([HEAD, b"".join(pieces[:-3])], pings), silence, api="messages")
    assert "sent no output for 0.1 s" in failure.message
