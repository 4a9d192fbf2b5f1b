import email.utils
import json
import time

import pytest

from eventflow.models.client import Endpoint, Reply
from tests.endpoint import Scripted, error, raw, say, sse
from tests.models.calling import ASK, ask, attempts, bash_call, chunk, turn


def coded(status, message="No.", **fields):
    return error(status, {"error": {"message": message, **fields}})


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "37s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return error(429, [{"error": {"code": 429, "message": message, "details": details}}])


KINDS = [
    *[("transient", error(status)) for status in (408, 409, 500, 502, 503, 524, 529)],
    ("transient", coded(429, code="rate_limit_exceeded")),
    ("transient", gemini("GenerateRequestsPerMinutePerProjectPerModel")),
    ("transient", error(402, "In-flight requests hold your credit.", {"Retry-After": "3"})),
    ("transient", error(400, "Odd.", {"x-should-retry": "true"})),
    ("transient", raw("<html><h1>Bad gateway</h1></html>", 502)),
    ("transient", raw({"error": {"code": 502, "message": "Provider returned error"}})),
    ("transient", sse(chunk(content="Hi"), {"error": {"message": "Overloaded"}})),
    ("transient", sse({"error": {"type": "invalid_request_error", "code": "rate_limit_exceeded"}})),
    ("empty", coded(400, code="tool_use_failed")),
    ("refused", error(500, "Jinja Exception: Conversation roles must alternate user/assistant/...")),
    ("quota", coded(429, type="insufficient_quota")),
    ("quota", coded(429, code="credit_balance_exhausted")),
    ("quota", coded(429, code="project_spend_limit_exceeded")),
    ("quota", coded(429, code="organization_usage_limit_exceeded")),
    ("quota", gemini("GenerateRequestsPerDayPerProjectPerModel")),
    ("quota", error(402, "Insufficient Balance")),
    ("quota", error(400, "You have reached your specified API usage limits.")),
    ("quota", error(400, "Your credit balance is too low to access the API.")),
    ("quota", raw({"choices": [{"finish_reason": "error", "error": {"code": 402, "message": "No."}}]})),
    ("filtered", coded(400, code="content_filter")),
    ("refused", error(401)),
    ("refused", error(403)),
    ("refused", error(400, [{"error": {"message": "API key not valid."}}])),
    ("refused", coded(404, code="model_not_found")),
    ("refused", error(404, "model 'tiny' not found")),
    ("refused", error(400, "Something else.")),
    ("refused", error(500, "Failed to parse tool call arguments as JSON")),
    ("refused", error(500, "No.", {"x-should-retry": "false"})),
    ("refused", error(400, '"auto" tool choice requires --enable-auto-tool-choice')),
]


@pytest.mark.parametrize(("kind", "answer"), KINDS)
def test_an_error_is_classified_after_exactly_one_request(kind, answer):
    failure, _ = ask(answer)
    assert (failure.kind, failure.quirk) == (kind, None)
    assert failure.answered and not failure.guessed
    assert failure.body and "tiny at http://127.0.0.1" in failure.message and "\n" not in failure.message


OVERFLOWS = [
    (None, coded(400, code="context_length_exceeded")),
    (None, error(413)),
    (None, error(500, "no user query found in messages")),
    (30000, error(429, "Request too large for x on tokens per min (TPM): Limit 30000, Requested 41000.")),
    (16384, error(400, "This model's maximum context length is 16384 tokens; at least 16385, max_tokens.")),
    (8192, coded(400, type="exceed_context_size_error", n_prompt_tokens=12265, n_ctx=8192)),
    (200000, error(400, "prompt is too long: 210000 tokens > 200000 maximum")),
    (200000, error(400, "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000")),
    (1048576, error(400, "The count (1200000) exceeds the maximum number of tokens allowed (1048576).")),
    (None, coded(400, metadata={"error_type": "context_length_exceeded"})),
    (4096, coded(400, metadata={"raw": json.dumps({"type": "exceed_context_size_error", "n_ctx": 4096})})),
    (8192, error(400, {"detail": "The prompt has 9000 tokens, but the model takes at most 8192."})),
]


@pytest.mark.parametrize(("window", "answer"), OVERFLOWS)
def test_overflow_is_recognised_with_the_window_if_told(window, answer):
    failure, _ = ask(answer, options={"max_tokens": 100})
    assert (failure.kind, failure.window_tokens, failure.quirk) == ("overflow", window, None)
    assert not failure.guessed


@pytest.mark.parametrize(
    "event",
    [
        {"type": "error", "code": "context_length_exceeded", "message": "No."},
        {"type": "error", "error": {"code": "context_length_exceeded"}},
        {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}},
    ],
)
def test_overflow_is_recognised_inside_a_responses_stream(event):
    start = {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    failure, _ = ask(sse(start, event), options={"api": "responses"})
    assert (failure.kind, failure.spend) == ("overflow", None)


def test_an_unexplained_400_on_a_large_prompt_is_each_time_a_guess_in_the_services_words():
    large = [*ASK, {"role": "user", "content": "word " * 5000}]
    with Scripted([error(400, "Backend hiccup 17.")]) as server:
        first, second, small = attempts(Endpoint("tiny", server.url), [large, large, ASK])
    assert (first.kind, first.guessed, first.quirk, first.window_tokens) == ("overflow", True, None, None)
    assert "Backend hiccup 17" in first.message and "--context" in first.message
    assert second == first
    assert (small.kind, small.guessed) == ("refused", False)


@pytest.mark.parametrize(
    ("answer", "wait_ms"),
    [
        (error(429, headers={"retry-after-ms": "250", "Retry-After": "9"}), 250),
        (error(429, headers={"Retry-After": "600"}), 600_000),
        (error(429, headers={"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}), 0),
        (error(429, headers={"Retry-After": "inf"}), None),
        (gemini("PerMinute"), 37_000),
        (error(429), None),
        (error(429, "Please try again in 1m2s. Visit the site."), 62_000),
        (error(429, "Please try again in 250ms."), 250),
        (error(429, "Please try again in 1h2m3.5s"), 3_723_500),
        (error(429, "Please retry after 20 seconds."), 20_000),
        (error(503, "Try again in 2 minutes"), 120_000),
        (error(503, "Try again in 2 months"), None),
        (error(429, "Please try again in 34.3s.", {"Retry-After": "1"}), 34_300),
        (coded(429, metadata={"retry_after_seconds": 7}), 7000),
        (sse(chunk(content="Hi"), {"error": {"code": 429, "message": "Please retry in 1.5s."}}), 1500),
    ],
)
def test_the_wait_that_a_service_asks_for_is_passed_on(answer, wait_ms):
    assert ask(answer)[0].retry_after_ms == wait_ms


@pytest.mark.parametrize("nested", [False, True])
def test_a_rate_limit_inside_a_responses_stream_gives_its_wait(nested):
    said = {"code": "rate_limit_exceeded", "message": "Rate limit reached. Please try again in 34.3s."}
    event = {"type": "response.failed", "response": {"error": said}} if nested else {"type": "error", **said}
    failure, _ = ask(sse(event, done=False), options={"api": "responses"})
    assert (failure.kind, failure.retry_after_ms, failure.answered) == ("transient", 34_300, True)


def test_a_wait_may_be_a_date():
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    assert 3_000_000 < ask(error(503, headers={"Retry-After": date}))[0].retry_after_ms <= 3_600_000


SIGNED = {"reasoning_details": [{"signature": "SIG"}], "thoughts": "Hm."}
ADJUSTMENTS = [
    # The options, the service's complaint, the quirk, and what makes a request acceptable.
    ({"temperature": 0, "top_p": 1}, "`temperature` is deprecated for this model.", "drop:temperature",
     lambda r: "temperature" not in r and "top_p" in r),
    ({"n": 1}, "Unsupported parameter: 'n'.", "drop:n", lambda r: "n" not in r),
    ({"stop": ["x"]}, "Unrecognized request argument supplied: stop", "drop:stop", lambda r: "stop" not in r),
    ({}, "Unknown field stream_options", "drop:stream_options",
     lambda r: "stream_options" not in r and r["stream"]),
    ({}, {"error": {"message": "Verify your organization.", "param": "stream"}}, "drop:stream",
     lambda r: not {"stream", "stream_options"} & r.keys()),
    ({"max_tokens": 9}, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.", "swap:cap",
     lambda r: r.get("max_completion_tokens") == 9 and "max_tokens" not in r),
    ({"reasoning_effort": "low"}, "Tools with reasoning_effort are not supported. Use /v1/responses.",
     "api:responses", lambda r: r.get("reasoning") == {"effort": "low"} and "input" in r),
    ({}, "The `reasoning_content` in the thinking mode must be passed back to the API.",
     "fill:reasoning_content", lambda r: r["messages"][2].get("reasoning_content") == ""),
    ({}, "Function call is missing a thought_signature in functionCall parts.", "fill:thought_signature",
     lambda r: "extra_content" in r["messages"][2]["tool_calls"][0]),
    ({}, "The thinking block is bound to a different conversation.", "unsign:call_first",
     lambda r: "SIG" not in json.dumps(r)),
    ({}, "Tool call id was call_first but must be a-z, A-Z, 0-9, with a length of 9.", "ids:short",
     lambda r: len(r["messages"][3]["tool_call_id"]) == 9),
    ({}, "'messages.2': property 'thoughts' is unsupported", "strip:fields",
     lambda r: r["messages"][2].keys() == {"role", "content", "tool_calls"}),
]  # fmt: skip


@pytest.mark.parametrize(("options", "complaint", "quirk", "acceptable"), ADJUSTMENTS)
def test_a_complaint_is_mended_by_its_quirk(options, complaint, quirk, acceptable):
    history = [*ASK, *turn("call_first", **SIGNED)]
    with Scripted(lambda request: say("Fine.") if acceptable(request) else error(400, complaint)) as server:
        failure, reply = attempts(Endpoint("tiny", server.url, options=options), [history] * 2)
    assert (failure.kind, failure.quirk) == ("adjusted", quirk)
    assert isinstance(reply, Reply)


@pytest.mark.parametrize(("options", "complaint"), [row[:2] for row in ADJUSTMENTS])
def test_a_complaint_that_no_quirk_mends_ends_in_a_refusal(options, complaint):
    with Scripted([error(400, complaint)]) as server:
        results = attempts(Endpoint("tiny", server.url, options=options), [ASK] * 3)
    assert results[-1].kind == "refused"


def test_common_words_in_an_error_do_not_drop_parameters():
    failure, _ = ask(error(400, "Please stop and include\nthe upstream id."), options={"stop": "x", "n": 1})
    assert failure.kind == "refused"


def test_an_api_that_the_user_chose_is_kept():
    failure, _ = ask(error(404, "This model is only supported in v1/responses."), options={"api": "chat"})
    assert failure.kind == "refused"


def test_reasoning_signed_after_a_refusal_is_still_sent():
    later = turn("b", **SIGNED, tool_calls=[bash_call("b", extra_content={"google": "SIG"})])
    _, request = ask(say("Fine."), [*ASK, *turn("a", **SIGNED), *later], quirks=["unsign:a"])
    assert "reasoning_details" not in request["messages"][2] and request["messages"][4] == later[0]


def test_a_failure_is_bounded_printable_and_free_of_the_key():
    key = "sk-0123456789abcdef"
    failure, _ = ask(error(401, f"Bad key {key} \x1b[2J" + f" {key}" * 5000), api_key=key)
    assert "sk-0" not in repr(failure) and "OPENAI_API_KEY" in failure.message
    assert len(failure.body) < 8100 and len(failure.message) < 450 and failure.message.isprintable()
