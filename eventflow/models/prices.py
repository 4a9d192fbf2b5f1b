"""Tokens and what they cost. A cost that is not known is None, never zero."""

from typing import TYPE_CHECKING, Any

from eventflow.core.values import Spend
from eventflow.models.services import service_of
from eventflow.models.values import Endpoint, Json

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def known_price(endpoint: Endpoint) -> bool:
    return service_of(endpoint).reports_cost or cost_of(endpoint, 1000, 1000) is not None


def context_window(endpoint: Endpoint) -> int | None:
    listing = _look_up(endpoint, None, input_tokens=1)
    return listing.model.context_window if listing else None


def cost_of(
    endpoint: Endpoint, sent: int, written: int, cached: int = 0, stored: int = 0, tier: str | None = None
) -> float | None:
    """USD for a call. Of the `sent` tokens, `cached` were read from the cache and `stored` written to it.

    `tier` is the service tier that served the call, which need not be the one that was asked for.
    """
    if price := endpoint.price:
        cached_price = price[2] if len(price) > 2 else price[0]
        return ((sent - cached) * price[0] + cached * cached_price + written * price[1]) / 1e6
    listing = _look_up(
        endpoint,
        tier or endpoint.options.get("service_tier"),
        input_tokens=sent,
        output_tokens=written,
        cache_read_tokens=cached,
        cache_write_tokens=stored,
    )
    # Some models are listed with no price at all, which adds up to zero.
    return float(listing.total_price) if listing and listing.total_price else None


def spend_of(
    endpoint: Endpoint, usage: Json, sent_guess: int, written_guess: int, tier: str | None = None
) -> Spend:
    """Read the usage of either API. The guesses stand in for counts that the service left out."""
    sent = int(_number(usage, "prompt_tokens", "input_tokens") or 0)
    written = _number(usage, "completion_tokens", "output_tokens")
    estimated = not sent or written is None
    # Some services count hidden reasoning only in the total.
    rest = (_number(usage, "total_tokens") or 0) - sent if sent else 0
    sent = sent or sent_guess
    written = int(max(written_guess if written is None else written, rest))
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    cached = min(
        sent, int(_number(details, "cached_tokens") or _number(usage, "prompt_cache_hit_tokens") or 0)
    )
    stored = min(sent - cached, int(_number(details, "cache_write_tokens") or 0))
    cost = _number(usage, "cost")
    upstream = _number(usage.get("cost_details"), "upstream_inference_cost")
    if cost is None:
        cost = cost_of(endpoint, sent, written, cached, stored, tier)
    elif upstream and usage.get("is_byok", upstream != cost):
        cost += upstream  # With the user's own provider key, `cost` is only the gateway's fee.
    return Spend(
        input_tokens=sent, cached_tokens=cached, output_tokens=written, cost=cost, estimated=estimated
    )


def _number(source: Any, *keys: str) -> float | None:
    values = (source.get(key) for key in keys) if isinstance(source, dict) else ()
    return next((v for v in values if isinstance(v, int | float) and 0 <= v < 1e12), None)


def _look_up(endpoint: Endpoint, tier: str | None, **tokens: int) -> "PriceCalculation | None":
    if not service_of(endpoint).listed:
        return None
    import genai_prices

    try:
        return genai_prices.calc_price(
            genai_prices.Usage(**tokens),
            endpoint.model,
            provider_api_url=endpoint.url,
            price_context={"service_tier": tier} if tier else None,
        )
    except (LookupError, ValueError):
        return None
