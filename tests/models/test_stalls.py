"""The limits on a silent stream, shortened from minutes to fractions of a second."""

import contextlib
import itertools
import json
import socket
import threading

import pytest

from eventflow.models.client import Endpoint
from eventflow.models.transport import Silence
from tests.endpoint import sse
from tests.models.calling import ASK, attempts, chunk, whole

HEAD = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
NEVER_S = 60


def event(value):
    return sse(value, done=False).body


def played(pieces, silence, **options):
    """The result of a call to a server that sends each piece of bytes, and sleeps for each number."""
    over = threading.Event()

    def serve():
        connection, _ = listener.accept()
        with connection, contextlib.suppress(OSError):
            for piece in pieces:
                if isinstance(piece, bytes):
                    connection.sendall(piece)
                elif over.wait(piece):
                    return
            connection.shutdown(socket.SHUT_WR)
            over.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        endpoint = Endpoint("tiny", f"http://127.0.0.1:{listener.getsockname()[1]}/v1", options=options)
        try:
            return attempts(endpoint, [ASK], silence=silence)[0]
        finally:
            over.set()


@pytest.mark.parametrize(
    "filler", [b"", b": keep-alive\n\n", event(chunk(content="")), event({"type": "ping"})]
)
def test_a_stream_that_stops_writing_is_given_up_whatever_keeps_it_open(filler):
    pieces = itertools.chain([HEAD, event(chunk(content="Hi"))], itertools.cycle([filler, 0.02]))
    failure = played(pieces, Silence(thinking_s=NEVER_S, writing_s=0.2))
    assert (failure.kind, failure.answered) == ("transient", True) and failure.spend.estimated
    assert "sent no output for 0.2 s" in failure.message


@pytest.mark.parametrize("answered", [False, True])
def test_the_first_token_is_not_awaited_for_ever(answered):
    pieces = itertools.chain([HEAD], itertools.cycle([b": queued\n\n", 0.02])) if answered else [NEVER_S]
    failure = played(pieces, Silence(thinking_s=1, writing_s=NEVER_S))
    assert (failure.kind, failure.answered, failure.spend) == ("transient", answered, None)
    assert "sent no output for 1 s" in failure.message


def test_a_model_may_think_for_longer_than_it_may_pause():
    pieces = [HEAD, event(chunk(role="assistant", content="")), 0.4, event(chunk("stop", content="Hi"))]
    assert played(pieces, Silence(thinking_s=NEVER_S, writing_s=0.1)).text == "Hi"


def test_a_model_may_think_again_after_it_has_written():
    text = {"type": "response.output_text.delta", "delta": "Hi"}
    thought = {"type": "response.output_item.added", "item": {"type": "reasoning"}}
    last = {"status": "completed", "output": [{"type": "message", "content": [{"text": "Hi"}]}]}
    pieces = [
        HEAD,
        event(text) + event(thought),
        0.4,
        event({"type": "response.completed", "response": last}),
    ]
    assert played(pieces, Silence(thinking_s=NEVER_S, writing_s=0.1), api="responses").text == "Hi"


def test_a_slow_stream_lives_as_long_as_it_writes_even_in_split_lines():
    word = event(chunk(reasoning_content="Hm"))
    pieces = [HEAD, *[word[:50], 0.05, word[50:], 0.05] * 15, event(chunk("stop", content="Hi"))]
    assert played(pieces, Silence(thinking_s=1, writing_s=1)).text == "Hi"


def test_a_whole_reply_is_kept_though_its_stream_then_hangs():
    pieces = [HEAD, sse(chunk("stop", content="Hi")).body, NEVER_S]
    assert played(pieces, Silence(thinking_s=NEVER_S, writing_s=0.1)).text == "Hi"


def test_a_reply_that_is_not_streamed_may_be_silent_throughout():
    pieces = [0.4, HEAD, json.dumps(whole(content="Hi")).encode()]
    assert played(pieces, Silence(thinking_s=0.1, writing_s=0.1), stream=False).text == "Hi"
