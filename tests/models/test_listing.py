import asyncio
import socket

import pytest

from eventflow.models import listing
from eventflow.models.client import Endpoint, ModelClient
from tests.endpoint import Scripted, error, raw


def listed(url, model="tiny"):
    async def run():
        client = ModelClient(Endpoint(model, url))
        window = await client.listed_window()
        assert await client.listed_window() == window
        await client.close()
        return window

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("models", "window"),
    [
        ([{"id": "big", "max_model_len": 9}, {"id": "tiny", "max_model_len": 4096}], 4096),
        ([{"id": "model.gguf", "meta": {"n_ctx": 8192, "n_ctx_train": 40960}}], 8192),
        ([{"id": "model.gguf", "meta": {"n_ctx_train": 40960}}], None),
        ([{"id": "a", "max_model_len": 9}, {"id": "b", "max_model_len": 9}], None),
        *[([{"id": "tiny", "max_model_len": odd}], None) for odd in (0, -1, True, "many", float("inf"))],
    ],
)
def test_the_window_is_read_from_one_request_for_the_list(models, window):
    with Scripted([]) as server:
        server.models = models
        assert listed(server.url) == window
    assert server.fetched == ["/v1/models"] and not server.requests


LOADED = {"id": "tiny", "max_context_length": 131072, "loaded_context_length": 4096}


@pytest.mark.parametrize(
    ("owner", "path", "page", "window"),
    [
        ("organization_owner", "/api/v0/models", {"data": [LOADED]}, 4096),
        ("organization_owner", "/api/v0/models", {"data": [{"id": "tiny", "max_context_length": 9}]}, None),
        ("library", "/api/ps", {"models": [{"name": "tiny:latest", "context_length": 4096}]}, 4096),
        ("library", "/api/ps", {"models": [{"name": "other", "context_length": 4096}]}, None),
    ],
)
def test_lm_studio_and_ollama_give_the_window_of_a_loaded_model(owner, path, page, window):
    with Scripted([]) as server:
        server.models = [{"id": "tiny", "owned_by": owner}]
        server.pages[path] = raw(page)
        assert listed(server.url) == window


@pytest.mark.parametrize("page", [error(404), error(500), raw("<html>"), raw([]), raw({"data": [3, 4]})])
def test_an_unusable_list_gives_no_window(page):
    with Scripted([]) as server:
        server.pages["/v1/models"] = page
        assert listed(server.url) is None


@pytest.mark.parametrize("listening", [False, True])
def test_a_server_that_is_down_or_silent_gives_no_window(listening, monkeypatch):
    monkeypatch.setattr(listing, "LISTING_S", 0.2)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        assert listed(f"http://127.0.0.1:{held.getsockname()[1]}/v1") is None


@pytest.mark.parametrize(
    ("model", "url"),
    [("gpt-5", None), ("no-such-model", None), ("openai/gpt-5", "https://openrouter.ai/api/v1")],
)
def test_a_hosted_service_is_not_asked(model, url, monkeypatch):
    monkeypatch.setattr(ModelClient, "_client", property(lambda _: pytest.fail("a request was begun")))
    assert listed(url, model) is None
