"""Histories that strict chat templates accept. The scripted service refuses any other order of roles."""

import itertools

import pytest

from eventflow.models.client import Endpoint, Reply
from eventflow.models.requests import build
from tests.endpoint import Scripted, error, say, strict_fault, text_of
from tests.models.calling import ASK, ask, attempts, bash_call, turn

LOCAL = Endpoint("tiny", "http://127.0.0.1/v1")
TALK = {"role": "assistant", "content": "Done?"}


def user(text):
    return {"role": "user", "content": text}


def sent(messages, quirks=()):
    return build(LOCAL, messages, [], quirks)["messages"]


def histories(length):
    """Every sequence of so many steps, each with words of its own."""
    for kinds in itertools.product(["user", "system", "assistant", "call"], repeat=length):
        steps = [
            turn(f"word{n}") if kind == "call" else [{"role": kind, "content": f"word{n}"}]
            for n, kind in enumerate(kinds)
        ]
        yield [ASK[0], *itertools.chain(*steps)]


@pytest.mark.parametrize("tail", [[*turn("a"), user("Continue.")], [user("Try trees."), user("Continue.")]])
def test_a_strict_server_takes_a_user_message_after_a_result_or_another(tail):
    assert strict_fault([*ASK, *tail])
    reply, request = ask(say("Fine."), [*ASK, *tail])
    assert isinstance(reply, Reply)
    assert request["messages"][-1]["role"] == "user" and text_of(request).endswith("Continue.")


def test_any_history_is_accepted_loses_nothing_and_stays_a_prefix_once_answered():
    for stored in histories(5):
        messages = sent(stored)
        assert strict_fault(messages) is None, stored
        assert all(f"word{n}" in str(messages) for n in range(5))
        for answer in ([TALK], turn("next")):
            assert sent([*stored, *answer, user("More.")])[: len(messages)] == messages


def test_a_history_that_already_alternates_is_sent_as_it_is():
    stored = [*ASK, *turn("a"), *turn("b"), TALK, user("No."), *turn("c")]
    assert sent(stored) == stored


def test_an_added_turn_gets_the_fields_that_the_service_demands():
    messages = sent([*ASK, *turn("a"), user("Continue.")], ["fill:reasoning_content"])
    assert [m["reasoning_content"] for m in messages if m["role"] == "assistant"] == ["", ""]


def test_a_template_that_wants_short_ids_and_single_calls_gets_them():
    def template(request):
        turns = [message.get("tool_calls", []) for message in request["messages"]]
        if any(len(call["id"]) != 9 for calls in turns for call in calls):
            return error(500, "Jinja Exception: Tool call IDs should be alphanumeric strings with length 9!")
        if any(len(calls) > 1 for calls in turns):
            return error(500, "Jinja Exception: This model only supports single tool-calls at once!")
        return say("Fine.")

    both = turn("a", tool_calls=[bash_call("a"), bash_call("b", '{"command": "pwd"}')])
    history = [*ASK, *both, {"role": "tool", "tool_call_id": "b", "content": "/home"}]
    with Scripted(template, strict=True) as server:
        ids, calls, reply = attempts(Endpoint("tiny", server.url), [history] * 3)
    assert (ids.quirk, calls.quirk, reply.text) == ("ids:short", "calls:single", "Fine.")
    assert text_of(server.requests[-1]).endswith('bash {"command": "pwd"}\n/home')
