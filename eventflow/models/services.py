"""What is known of a service from its address alone. The rest is learned from its errors."""

import re
from urllib.parse import urlsplit

import msgspec

from eventflow.models.values import Endpoint, Json


class Service(msgspec.Struct, frozen=True, kw_only=True):
    host: str  # A pattern for the whole host name.
    model: str = ""  # A pattern for the start of the model's name.
    api: str = "chat"
    cap: str = "max_tokens"  # What Chat Completions calls the output cap here.
    cache_key: str | None = None  # The parameter that keeps a run's requests on one cache.
    parameters: Json = {}
    listed: bool = True  # Whether a model's name here says anything about its price and window.
    reports_cost: bool = False
    may_list_window: bool = True  # Whether its list of models is worth asking for a window.
    takes_effort: bool = False  # Whether it is known to pass a reasoning effort on to OpenAI's models.
    notices: dict[str, str] = {}  # What to tell the user once, by wire format.


# These models do not reason unless asked to. Their chat, codex and pro variants have other defaults.
_NO_DEFAULT_EFFORT = re.compile(r"(openai/)?gpt-5\.[1-4](-mini|-nano)?(-\d{4}-\d\d-\d\d)?(:\w+)?")
# Earlier Claude models have no adaptive thinking, and later ones use it unasked.
_NO_DEFAULT_THINKING = re.compile(r"claude-(opus|sonnet)-4-[678]\b")
# The default of five minutes would expire during most training runs.
_HOUR_CACHE = {"type": "ephemeral", "ttl": "1h"}
_AZURE = r".*\.(openai|cognitiveservices|services\.ai)\.azure\.com"
_OPENROUTER = Service(
    host=r"(.*\.)?openrouter\.ai",
    cache_key="session_id",
    # The plugin would cut the middle out of a long prompt and not say so.
    parameters={"plugins": [{"id": "context-compression", "enabled": False}]},
    reports_cost=True,
    takes_effort=True,
)
ANTHROPIC = Service(
    host=r"api\.anthropic\.com",
    api="messages",
    notices={
        "chat": "Anthropic's OpenAI-compatible endpoint has no prompt caching, so every call pays in full. "
        "Leave out --model-option api to use the Messages API, which caches."
    },
)
LOOPBACK = Service(host=r"localhost|127\.[\d.]+|::1|0\.0\.0\.0", listed=False)
SERVICES = (
    Service(
        host=r"(.*\.)?api\.openai\.com",
        api="responses",
        cap="max_completion_tokens",
        cache_key="prompt_cache_key",
        may_list_window=False,
        takes_effort=True,
    ),
    Service(
        host=_AZURE,
        api="responses",
        cap="max_completion_tokens",
        listed=False,
        may_list_window=False,
        takes_effort=True,
    ),
    msgspec.structs.replace(
        _OPENROUTER,
        model="~?anthropic/",
        parameters={**_OPENROUTER.parameters, "cache_control": _HOUR_CACHE},
    ),
    _OPENROUTER,
    ANTHROPIC,
    LOOPBACK,
    Service(host=".*"),
)


def first_api(endpoint: Endpoint) -> str:
    """The wire format to use until an error asks for another."""
    return str(endpoint.options.get("api") or service_of(endpoint).api)


def default_parameters(endpoint: Endpoint) -> Json:
    """What every request has, unless the user's options say otherwise."""
    found = dict(service_of(endpoint).parameters)
    if first_api(endpoint) == "messages":
        found["cache_control"] = _HOUR_CACHE
        if _NO_DEFAULT_THINKING.match(endpoint.model):
            found["thinking"] = {"type": "adaptive"}
    return found


def default_effort(endpoint: Endpoint) -> str | None:
    """The reasoning effort to ask for if the user gave none. It is the default of OpenAI's other models."""
    if service_of(endpoint).takes_effort and _NO_DEFAULT_EFFORT.fullmatch(endpoint.model):
        return "medium"
    return None


def service_of(endpoint: Endpoint) -> Service:
    try:
        host = urlsplit(endpoint.url).hostname or ""
    except ValueError:
        host = ""  # The client refuses such an address, with the remedy.
    return next(s for s in SERVICES if re.fullmatch(s.host, host) and re.match(s.model, endpoint.model))
