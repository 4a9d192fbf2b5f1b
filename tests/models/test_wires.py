"""A new wire format is one module and one entry in `WIRES`."""

import json

import pytest

from eventflow.core.errors import EventflowError
from eventflow.core.values import Spend
from eventflow.models.client import Endpoint, ModelClient
from eventflow.models.values import TokenUsage
from eventflow.models.wires import WIRES
from tests.endpoint import Scripted, error, sse
from tests.models import toy_wire
from tests.models.calling import ASK, attempts

HELLO = sse({"word": "Hel"}, {"word": "lo"}, {"bill": {"heard": 1000, "said": 100}}, done=False)


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setitem(WIRES, "toy", toy_wire)


class ToyService(Scripted):
    """Plays its answers at any path, and does not check a request against OpenAI's formats."""

    def answer(self, path, headers, body):
        self.paths.append(path)
        self.headers.append({name.lower(): value for name, value in headers.items()})
        self.requests.append(body)
        return self.script.pop(0)


def endpoint(url, **options):
    return Endpoint("tiny", url, "made-up-key", {"api": "toy", **options}, price=(2, 10))


def test_a_wire_gives_the_path_headers_body_reply_and_usage():
    with ToyService([HELLO]) as server:
        [reply] = attempts(endpoint(server.url, max_tokens=9), [ASK])
    assert server.paths == ["/v1/talk"]
    assert server.headers[0]["x-toy-key"] == "made-up-key"
    assert "authorization" not in server.headers[0]
    assert json.loads(server.requests[0]) == {
        "model": "tiny",
        "stream": True,
        "word_limit": 9,
        "script_lines": ["The task.", "Go on."],
    }
    assert reply.message == {"role": "assistant", "content": "Hello"}
    assert reply.spend == Spend(input_tokens=1000, output_tokens=100, cost=0.003)


@pytest.mark.parametrize(
    ("said", "kind", "quirk"),
    [
        ("word_limit is not supported", "adjusted", "drop:word_limit"),
        ("script_lines is too odd", "refused", None),
    ],
)
def test_an_error_is_read_against_the_wire_that_was_used(said, kind, quirk):
    with ToyService([error(400, said)]) as server:
        [failure] = attempts(endpoint(server.url, word_limit=9), [ASK])
    assert (failure.kind, failure.quirk) == (kind, quirk)


def test_a_user_cannot_set_what_the_wire_fills_in():
    with pytest.raises(EventflowError, match="cannot set script_lines"):
        ModelClient(endpoint("http://127.0.0.1:1/v1", script_lines=[]))


def test_either_openai_wire_counts_usage_under_either_set_of_names():
    chat = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
    responses = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}
    found = {WIRES[api].read_usage(usage) for api in ("chat", "responses") for usage in (chat, responses)}
    assert found == {TokenUsage(input_tokens=9, output_tokens=2, cached_tokens=4)}
