import asyncio
import contextlib
import socket
import subprocess
import sys
import threading
import time

import pytest

from eventflow.core.errors import EventflowError
from eventflow.models.client import Endpoint, ModelClient
from tests.endpoint import Scripted, say, sse
from tests.models.calling import ASK, ask, attempts, chunk, turn


def probe(url):
    async def run():
        async with contextlib.AsyncExitStack() as stack:
            client = ModelClient(Endpoint("tiny", url))
            stack.push_async_callback(client.close)
            return await client.unreachable(), client.window_tokens

    return asyncio.run(run())


def test_heavy_libraries_load_only_for_a_call():
    code = (
        "import sys, eventflow.researchers.model.tools; from eventflow.models.client import *\n"
        "ModelClient(Endpoint('gpt-5', 'http://127.0.0.1/v1')).estimate(5)\n"
        "assert not {'openai', 'genai_prices', 'httpx2'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("slash", ["", "/"])
def test_only_what_was_given_is_sent(slash, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "from-the-environment")
    with Scripted([say("Hi")]) as server, Scripted([say("Wrong")]) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        [reply] = attempts(Endpoint("qwen2:7b", server.url + slash, cache_key="run"), [ASK])
    assert reply.text == "Hi" and "from-the-environment" not in str(server.headers[0])
    assert server.requests[0].keys() == {"model", "messages", "tools", "stream", "stream_options"}


def test_a_pasted_key_is_sent_without_its_line_end():
    with Scripted([say("Hi")]) as server:
        attempts(Endpoint("tiny", server.url, "sk-key\n"), [ASK])
    assert server.headers[0]["Authorization"] == "Bearer sk-key"


def test_an_address_without_its_path_gets_a_hint():
    with Scripted([say("Hi")]) as server:
        [failure] = attempts(Endpoint("tiny", server.url.removesuffix("/v1")), [ASK])
    assert failure.kind == "refused" and "ends in /v1" in failure.message


def test_a_late_system_message_goes_as_a_user_message():
    _, request = ask(say("Hi"), [*ASK, *turn("a"), {"role": "system", "content": "Ten minutes left."}])
    assert [m["role"] for m in request["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"base_url": "localhost:11434"}, "--base-url"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "--base-url"),
        ({"base_url": "http://[::1/v1"}, "--base-url"),
        ({"api_key": "“sk-key”"}, "OPENAI_API_KEY"),
        ({"options": {"api": "grpc"}}, "api"),
        ({"options": {"stream": "no"}}, "stream"),
        ({"options": {"messages": []}}, "messages"),
    ],
)
def test_unusable_settings_are_refused_by_name(settings, named):
    with pytest.raises(EventflowError, match=named):
        ModelClient(Endpoint("tiny", **{"base_url": "http://127.0.0.1/v1", **settings}))


def test_a_closed_port_is_unreachable_and_a_call_to_it_may_be_retried():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{held.getsockname()[1]}/v1"
        message, _ = probe(url)
        [failure] = attempts(Endpoint("tiny", url), [ASK])
    assert "Cannot connect to http://127.0.0.1" in message and "--base-url" in message
    assert (failure.kind, failure.spend) == ("transient", None) and "secret" not in failure.message
    assert not failure.answered


@pytest.mark.parametrize(
    ("models", "window"),
    [
        ([{"id": "model.gguf", "meta": {"n_ctx": 8192}}], 8192),
        ([{"id": "big", "max_model_len": 9}, {"id": "tiny", "max_model_len": 4096}], 4096),
        ([{"id": "tiny"}], None),
        (None, None),
    ],
)
def test_the_probe_makes_no_model_call_and_learns_the_window(models, window):
    with Scripted([]) as server:
        server.models = models
        assert probe(server.url) == (None, window) and not server.requests


@pytest.mark.parametrize("start", [b"", sse(chunk(content="Hi"), done=False).body])
def test_the_time_limit_holds_against_a_trickle(start):
    def trickle():
        connection, _ = listener.accept()
        with connection, contextlib.suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + start)
            while True:
                connection.sendall(b": queued\n\n")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        endpoint = Endpoint("tiny", f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
        [failure] = attempts(endpoint, [ASK], timeout_s=1.5)
    assert failure.kind == "transient" and "within 1.5 s" in failure.message
    assert (failure.spend is not None) == bool(start)
