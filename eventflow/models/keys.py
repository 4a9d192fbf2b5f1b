"""Which variable holds a service's key. One maker's key is never offered to the other's service."""

from collections.abc import Mapping

from eventflow.models.services import ANTHROPIC, first_api, service_of
from eventflow.models.values import Endpoint


def variable_for(endpoint: Endpoint) -> str:
    if service_of(endpoint) is ANTHROPIC or first_api(endpoint) == "messages":
        return "ANTHROPIC_API_KEY"
    return "OPENAI_API_KEY"


def find(endpoint: Endpoint, environment: Mapping[str, str]) -> str | None:
    if key := environment.get(variable_for(endpoint)):
        return key
    # A setup made for Anthropic's OpenAI-compatible endpoint has Anthropic's key under OpenAI's name.
    other = environment.get("OPENAI_API_KEY", "")
    if service_of(endpoint) is ANTHROPIC and other.strip().startswith("sk-ant-"):
        return other
    return None
