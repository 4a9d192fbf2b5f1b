"""What OpenAI's two wire formats share."""

import re

from eventflow.models.values import Json, Progress, TokenUsage, number_in

# A stream event that carries output. Comments, pings and empty deltas only keep a connection open.
_TOKENS = re.compile(
    rb'data:.*"(?:content|arguments|refusal|delta|text|summary|thinking|reasoning\w*)": ?"[^"]'
)


def headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


def progress(line: bytes) -> Progress | None:
    return "writing" if _TOKENS.match(line) else None


def read_usage(usage: Json) -> TokenUsage:
    """Either format's names are accepted, so a gateway that translates between them is still counted."""
    output_tokens = number_in(usage, "completion_tokens", "output_tokens")
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    cached_tokens = number_in(details, "cached_tokens") or number_in(usage, "prompt_cache_hit_tokens")
    return TokenUsage(
        input_tokens=int(number_in(usage, "prompt_tokens", "input_tokens") or 0),
        output_tokens=None if output_tokens is None else int(output_tokens),
        total_tokens=int(number_in(usage, "total_tokens") or 0),
        cached_tokens=int(cached_tokens or 0),
        cache_write_tokens=int(number_in(details, "cache_write_tokens") or 0),
        cost=_reported_cost(usage),
    )


def _reported_cost(usage: Json) -> float | None:
    cost = number_in(usage, "cost")
    upstream = number_in(usage.get("cost_details"), "upstream_inference_cost")
    if cost is not None and upstream and usage.get("is_byok", upstream != cost):
        return cost + upstream  # With the user's own provider key, `cost` is only the gateway's fee.
    return cost
