import json
import random

import pytest

from eventflow.models import replies, requests
from eventflow.models.client import Endpoint, Failure, Reply
from tests.endpoint import Scripted, call, calls, offered, raw, say, sse, text_of
from tests.models.calling import ASK, WIRES, after, ask, attempts, bash_call, chunk, turn, whole


@pytest.mark.parametrize("then", WIRES)
@pytest.mark.parametrize("first", WIRES)
def test_a_reply_of_any_wire_can_be_replayed_on_any_other(first, then):
    answer = calls(call("bash", command="ls é"), call("bash", "{broken"), text="Look.", usage=(900, 40, 700))
    reply, request = ask(answer, options=first)
    assert offered(request) == ["bash"] and request["stream"] == first.get("stream", True)
    assert (reply.text, reply.finish) == ("Look.", "done")
    assert [c.arguments for c in reply.calls] == [json.dumps({"command": "ls é"}), "{broken"]
    assert (reply.spend.input_tokens, reply.spend.output_tokens, reply.spend.cached_tokens) == (900, 40, 700)
    assert reply.spend.cost is None and not reply.spend.estimated

    _, request = ask(say("Fine."), after(reply), options=then)
    assert "Look." in text_of(request) and "bash {}" in text_of(request)
    assert "{broken" in json.dumps(reply.message) and "{broken" not in json.dumps(request)
    assert "eventflow" not in json.dumps(request)
    assert ("sealed" in json.dumps(request)) == ("api" in first and "api" in then)


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("reason", "finish"), [("length", "cut"), ("content_filter", "filtered")])
def test_calls_of_an_unfinished_reply_are_logged_but_neither_run_nor_replayed(wire, reason, finish):
    reply, _ = ask(call("bash", '{"command": "rm').but(finish=reason), options=wire)
    assert (reply.finish, reply.calls) == (finish, []) and "rm" in json.dumps(reply.message)
    _, request = ask(say("Fine."), after(reply), options=wire)
    assert "bash" not in text_of(request)


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("text", [None, "", " \n"])
def test_an_empty_reply_is_a_failure_that_is_paid_for(wire, text):
    failure, _ = ask(say(text, usage=(900, 3)), options=wire)
    assert (failure.kind, failure.answered, failure.spend.input_tokens) == ("empty", True, 900)
    assert "finish reason" in failure.message and "--model" in failure.message


MALFORMED = "function_call_filter: MALFORMED_FUNCTION_CALL"


@pytest.mark.parametrize(
    ("answer", "reason", "advice"),
    [
        (sse(chunk(MALFORMED, role="assistant")), MALFORMED, "could not read"),
        (raw({"choices": [{"finish_reason": MALFORMED}]}), MALFORMED, "could not read"),
        (
            raw({"choices": [{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}),
            "MALFORMED_FUNCTION_CALL",
            "could not read",
        ),
        (sse(chunk("content_filter: RECITATION")), "content_filter: RECITATION", "content filter"),
        (sse(chunk("stop", reasoning_content="Hm.")), "stop", "tools turned on"),
        (sse(chunk(role="assistant")), "none", "tools turned on"),
        (raw({"choices": [], "usage": {"prompt_tokens": 9}}), "none", "tools turned on"),
    ],
)
def test_an_empty_reply_names_its_finish_reason_and_a_remedy(answer, reason, advice):
    failure, _ = ask(answer)
    assert failure.kind == "empty" and failure.spend
    assert f"(finish reason: {reason})" in failure.message and advice in failure.message


@pytest.mark.parametrize(("reason", "finish"), [(MALFORMED, "done"), ("content_filter: OTHER", "filtered")])
def test_only_a_content_filter_counts_as_one(reason, finish):
    assert ask(say("Let me", finish=reason))[0].finish == finish


@pytest.mark.parametrize("wire", WIRES)
def test_a_reply_cut_before_any_text_is_a_reply_and_can_be_sent_back(wire):
    reply, _ = ask(say(None, finish="length"), options=wire)
    assert (reply.finish, reply.text, reply.calls) == ("cut", "", [])
    assert "(no reply)" in text_of(ask(say("Fine."), after(reply))[1])


def test_a_stream_that_ends_properly_needs_no_finish_reason():
    reply, _ = ask(sse(chunk(content="Hi"), chunk(tool_calls=[bash_call("a")])))
    assert (reply.text, reply.finish, len(reply.calls)) == ("Hi", "done", 1)
    item = {"type": "message", "content": [{"text": "Hi"}]}
    reply, _ = ask(sse({"type": "response.output_item.done", "item": item}), options={"api": "responses"})
    assert (reply.text, reply.finish) == ("Hi", "done")


@pytest.mark.parametrize("reason", ["stop", "something_new", None])
def test_calls_count_whatever_the_reason_given(reason):
    reply, _ = ask(raw(whole(reason, tool_calls=[bash_call("a")])))  # Also plain JSON in place of a stream.
    assert (reply.finish, len(reply.calls)) == ("done", 1)


@pytest.mark.parametrize(
    ("arguments", "replayed"),
    [
        ("", "{}"),
        (None, "{}"),
        ({"command": "ls"}, '{"command":"ls"}'),
        ("[1]", "{}"),
        (7, "{}"),
        ("{ }", "{ }"),
    ],
)
def test_arguments_are_replayed_as_a_json_object(arguments, replayed):
    reply, _ = ask(raw(whole(tool_calls=[bash_call("a", arguments)])))
    assert reply.calls[0].arguments == arguments
    _, request = ask(say("Fine."), after(reply))
    assert request["messages"][2]["tool_calls"][0]["function"]["arguments"] == replayed


def test_only_empty_and_repeated_ids_are_replaced():
    history = [*ASK, *turn("old")]
    reply, _ = ask(
        raw(whole(tool_calls=[bash_call(id) for id in ("f.x:0", "", None, "old", "f.x:0")])), history
    )
    ids = [call.id for call in reply.calls]
    assert ids[0] == "f.x:0" and len({*ids, "old"}) == 6
    assert all(len(id) == 9 and id.isalnum() for id in ids[1:])
    assert isinstance(ask(say("Fine."), after(reply, history))[0], Reply)


def piece(arguments, name=None, **more):
    return chunk(role="assistant", tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


STREAMS = {
    "no index": [piece('{"a"', "bash", id="x"), piece(":1}"), piece('{"b":2}', "bash", id="y")],
    "one index": [piece('{"a":1}', "bash", id="x", index=0), piece('{"b":2}', "bash", id="y", index=0)],
    "no id": [piece('{"a":1}', "bash", id="", index=0), piece('{"b":2}', "bash", id="", index=0)],
    "one id": [piece('{"a":1}', "bash", id="x", index=0), piece('{"b":2}', "bash", id="x", index=1)],
    "all repeated": [
        piece('{"a"', "bash", id="x"),
        piece(":1}", "bash", id="x"),
        piece('{"b":2}', "bash", id="y"),
    ],
    "interleaved": [
        piece('{"a"', "bash", id="x", index=0),
        piece('{"b"', "bash", id="y", index=1),
        piece(":1}", index=0),
        piece(":2}", index=1),
    ],
}


@pytest.mark.parametrize("name", STREAMS)
def test_streamed_calls_are_put_together(name):
    reply, _ = ask(sse({"choices": []}, *STREAMS[name], chunk("stop")))
    assert [(call.name, call.arguments) for call in reply.calls] == [("bash", '{"a":1}'), ("bash", '{"b":2}')]
    assert reply.message["role"] == "assistant" and reply.calls[0].id != reply.calls[1].id


def test_reasoning_and_signatures_go_back_as_they_came():
    thought = {"type": "reasoning.text", "index": 0, "format": "v1"}
    blobs = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in ("AA", "BB")]
    signed = {"google": {"thought_signature": "SIG"}}
    stream = sse(
        chunk(reasoning="Hm", reasoning_content="", reasoning_details=[{**thought, "text": "Hm"}]),
        chunk(reasoning="m.", reasoning_content=None, reasoning_details=[{**thought, "text": "m."}]),
        chunk(reasoning_details=[{**thought, "signature": "S"}, *blobs]),
        chunk(reasoning_details=[], tool_calls=[bash_call("a", index=0, extra_content=signed)]),
        chunk("tool_calls", tool_calls=[bash_call("b", index=1)]),
    )
    _, request = ask(say("Fine."), after(ask(stream)[0]))
    assert request["messages"][2] == {
        "role": "assistant",
        "content": None,
        "reasoning": "Hmm.",
        "reasoning_content": "",
        "reasoning_details": [{**thought, "text": "Hmm.", "signature": "S"}, *blobs],
        "tool_calls": [bash_call("a", extra_content=signed), bash_call("b")],
    }


def test_content_may_come_as_parts_and_then_as_text():
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]
    reply, _ = ask(
        sse(chunk(content=""), chunk(content=thinking), chunk(content="Y"), chunk("stop", content="es"))
    )
    assert reply.text == "Yes" and reply.message["content"] == [*thinking, {"type": "text", "text": "Yes"}]


def test_comments_and_blank_lines_before_a_reply_are_skipped():
    stream = b": keep-alive\r\n\r\n" + sse(chunk("stop", content="a\u2028b")).body.replace(b"\n", b"\r\n")
    assert ask(raw(stream))[0].text == "a\u2028b"
    assert ask(raw("\n\n\n" + json.dumps(whole(content="Hi"))))[0].text == "Hi"


def test_no_lone_surrogate_goes_in_or_comes_out():
    stream = sse(chunk(content="\ud83d"), chunk("stop", content="\ude00 \ud800"))
    reply, request = ask(stream, [{"role": "user", "content": "file \udcff"}])
    assert reply.text == "😀 \ufffd" and text_of(request) == "file \ufffd"
    failure, _ = ask(raw({"error": {"message": "bad \ud800"}}))
    assert "bad \ufffd" in failure.message


def test_responses_items_are_replayed_in_order_with_their_whole_blobs():
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "WHOLE"},
        {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "phase": "commentary",
            "content": [{"text": "Hi"}],
        },
        {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "bash", "arguments": "{}"},
    ]
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    last = {"status": "completed", "output": [{**items[0], "encrypted_content": "WH"}, *items[1:]]}
    options = {"api": "responses"}
    reply, _ = ask(sse(*done, {"type": "response.completed", "response": last}), options=options)
    _, request = ask(say("Fine."), after(reply), options=options)
    assert request["input"][2:] == [*items, {"type": "function_call_output", "call_id": "c", "output": "ok"}]
    assert (request["store"], request["include"]) == (False, ["reasoning.encrypted_content"])
    assert "truncation" not in request and request["tools"][0]["strict"] is False

    del items[0]["encrypted_content"]
    reply, _ = ask(raw({"status": "completed", "output": items}), options=options)
    _, request = ask(say("Fine."), after(reply), options=options)
    assert [(i["type"], i.get("id")) for i in request["input"][2:4]] == [
        ("message", None),
        ("function_call", None),
    ]


def test_silent_truncation_is_noticed_once():
    long = [*ASK, {"role": "user", "content": "word " * 10_000}]
    with Scripted([say("a"), say("b", usage=(4000, 5))]) as server:
        results = attempts(Endpoint("tiny", server.url), [long] * 3)
    assert [result.notice is not None for result in results] == [False, True, False]
    assert "OLLAMA_CONTEXT_LENGTH" in results[1].notice


def test_missing_usage_is_estimated_and_flagged():
    reply, _ = ask(sse(chunk("stop", content="word " * 80)), price=(1, 1))
    assert reply.spend.estimated and reply.spend.cost > 0 and reply.usage == {}
    assert reply.spend.input_tokens > 50 and 100 <= reply.spend.output_tokens < 130


@pytest.mark.parametrize(
    ("answer", "billed"),
    [
        (raw("<html><body>Welcome</body></html>"), False),
        (raw(""), False),
        (raw('{"choices": [{"mess'), False),
        (raw([]), False),
        (raw(b"\xff\xfe\x00"), False),
        (raw({"choices": [{"message": "text"}]}), True),
        (sse(chunk(tool_calls=[bash_call("a")]), done=False), True),
        (
            raw(
                sse(chunk(content="Hi"), done=False).body,
                headers={"Content-Length": 9999, "Connection": "close"},
            ),
            True,
        ),
        (raw(whole("error", content="Hi")), True),
        (raw(whole("insufficient_system_resource", content="Hi")), True),
    ],
)
def test_a_body_that_is_no_whole_reply_is_a_passing_failure(answer, billed):
    failure, _ = ask(answer)
    assert isinstance(failure, Failure) and failure.kind == "transient"
    assert (failure.spend is not None) == billed


def damaged(value, rng):
    if rng.random() < 0.06:
        return rng.choice([None, 3, "x", "", [], {}, [None], {"a": 1}, True, float("nan")])
    if isinstance(value, dict):
        return {key: damaged(inner, rng) for key, inner in value.items() if rng.random() > 0.03}
    return [damaged(inner, rng) for inner in value] if isinstance(value, list) else value


def test_whatever_is_accepted_as_a_reply_can_be_sent_back():
    rng, accepted = random.Random(1), 0
    output = [
        {"type": "reasoning", "encrypted_content": "A"},
        {"type": "message", "content": [{"text": "Hi"}]},
        {"type": "function_call", "call_id": "c", "name": "bash", "arguments": "{}"},
    ]
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": "A"},
        {"type": "text", "text": "Hi"},
        {"type": "tool_use", "id": "c", "name": "bash", "input": {}},
    ]
    samples = [
        ("messages", {"type": "message", "content": blocks, "stop_reason": "tool_use", "usage": {}}),
        ("chat", whole(content=[{"text": "Hi"}], refusal=None, tool_calls=[bash_call("a")])),
        ("chat", chunk("stop", content="Hi", tool_calls=[bash_call("a", index=0)])),
        ("responses", {"status": "completed", "output": output}),
    ]
    for api, sample in samples * 1500:
        found = replies.read(json.dumps(damaged(sample, rng)), api, set())
        if found.reason and not found.error:
            accepted += 1
            for wire in [*WIRES, {"api": "messages"}]:
                assert requests.build(
                    Endpoint("tiny", "http://127.0.0.1/v1", options=wire), [found.message], [], ()
                )
    assert 1000 < accepted < 5000
