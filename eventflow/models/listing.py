"""The context window that a server gives in its list of models."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from eventflow.models.values import Endpoint, Json

if TYPE_CHECKING:
    import openai

LISTING_S = 5
_WINDOW_FIELDS = (
    "n_ctx",
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
    "max_input_tokens",
)
# LM Studio and Ollama give the window that a model was loaded with only in their own APIs.
# Each is known by the owner that it lists. The values are a path, the list's key and the window's key.
_NATIVE = {
    "organization_owner": ("/api/v0/models", "data", "loaded_context_length"),
    "library": ("/api/ps", "models", "context_length"),
}


async def window(
    client: "openai.AsyncOpenAI", endpoint: Endpoint, options: "openai.RequestOptions"
) -> int | None:
    """None if the server is slow, is down or does not say."""
    import httpx2
    import openai

    unusable = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
    with contextlib.suppress(openai.OpenAIError, httpx2.HTTPError, OSError, *unusable):
        async with asyncio.timeout(LISTING_S):
            response = await client.get("/models", cast_to=httpx2.Response, options=options)
            models = response.json()["data"]
            # A server with one model, such as llama.cpp, answers to any name.
            entry = models[0] if len(models) == 1 else _named(models, endpoint.model)
            if entry.get("owned_by") not in _NATIVE:
                return _first_count({**entry, **(entry.get("meta") or {})}, _WINDOW_FIELDS)
            path, list_key, window_key = _NATIVE[entry["owned_by"]]
            response = await client.get(
                endpoint.url.removesuffix("/v1") + path, cast_to=httpx2.Response, options=options
            )
            return _first_count(_named(response.json()[list_key], endpoint.model), (window_key,))
    return None


def _named(models: list[Json], name: str) -> Json:
    for entry in models:
        if (entry.get("id") or entry.get("name")) in (name, f"{name}:latest"):
            return entry
    return {}


def _first_count(entry: Json, keys: tuple[str, ...]) -> int | None:
    for key in keys:
        value: Any = entry.get(key)
        if type(value) is int and 0 < value < 10**9:
            return value
    return None
