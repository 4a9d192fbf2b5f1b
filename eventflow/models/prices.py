"""Tokens and what they cost. A cost that is not known is None, never zero."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from eventflow.core.values import Spend
from eventflow.models.services import default_parameters, first_api, service_of
from eventflow.models.values import Endpoint, TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# What Anthropic adds for writing to its cache, as a share of the input price.
_SURCHARGE_5M = 0.25
_SURCHARGE_1H = 1.0
_ANY_CALL = TokenUsage(input_tokens=1000, output_tokens=1000)


def known_price(endpoint: Endpoint) -> bool:
    return service_of(endpoint).reports_cost or cost_of(endpoint, _ANY_CALL) is not None


def context_window(endpoint: Endpoint) -> int | None:
    listing = _look_up(endpoint, None, input_tokens=1)
    return listing.model.context_window if listing else None


def cost_of(endpoint: Endpoint, usage: TokenUsage, tier: str | None = None) -> float | None:
    """USD for a call. `tier` is the service tier that served it, which need not be the one asked for."""
    written = usage.output_tokens or 0
    if price := endpoint.price:
        cached_price = price[2] if len(price) > 2 else price[0]
        uncached = usage.input_tokens - usage.cached_tokens
        surcharged = usage.cache_write_5m_tokens * _SURCHARGE_5M + usage.cache_write_1h_tokens * _SURCHARGE_1H
        input_cost = (uncached + surcharged) * price[0] + usage.cached_tokens * cached_price
        return (input_cost + written * price[1]) / 1e6
    listing = _look_up(
        endpoint,
        tier or endpoint.options.get("service_tier"),
        input_tokens=usage.input_tokens,
        output_tokens=written,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
    )
    # Some models are listed with no price at all, which adds up to zero.
    return float(listing.total_price) if listing and listing.total_price else None


def spend_of(
    endpoint: Endpoint, usage: TokenUsage, sent_guess: int, written_guess: int, tier: str | None = None
) -> Spend:
    """What a call used and cost. The guesses stand in for counts that the service left out."""
    sent = usage.input_tokens or sent_guess
    written = written_guess if usage.output_tokens is None else usage.output_tokens
    if usage.input_tokens:
        # Some services count hidden reasoning only in the total.
        written = max(written, usage.total_tokens - sent)
    cached = min(sent, usage.cached_tokens)
    stored = min(sent - cached, usage.cache_write_tokens)
    cost = usage.cost
    if cost is None:
        counted = replace(
            usage, input_tokens=sent, output_tokens=written, cached_tokens=cached, cache_write_tokens=stored
        )
        cost = cost_of(endpoint, counted, tier)
    estimated = not usage.input_tokens or usage.output_tokens is None
    return Spend(
        input_tokens=sent, cached_tokens=cached, output_tokens=written, cost=cost, estimated=estimated
    )


def estimate(endpoint: Endpoint, input_tokens: int) -> Spend:
    """The most that a prompt can cost: none of it is read from the cache, and all of it may be written."""
    cache_control = (default_parameters(endpoint) | endpoint.options).get("cache_control")
    usage = TokenUsage()
    if isinstance(cache_control, dict) and cache_control.get("ttl") == "1h":
        usage = TokenUsage(cache_write_tokens=input_tokens, cache_write_1h_tokens=input_tokens)
    elif cache_control:
        usage = TokenUsage(cache_write_tokens=input_tokens, cache_write_5m_tokens=input_tokens)
    return spend_of(endpoint, usage, input_tokens, 0)


def notice_for(endpoint: Endpoint, spend: Spend) -> str | None:
    """A warning if a call's cost was overstated for want of a price for cache reads."""
    if spend.cached_tokens and len(endpoint.price or ()) == 2 and first_api(endpoint) == "messages":
        return (
            "Cache reads are counted at the full input price, which overstates the cost. "
            "Give their price too, as in --price IN,OUT,CACHED."
        )
    return None


def _look_up(endpoint: Endpoint, tier: str | None, **tokens: int) -> "PriceCalculation | None":
    if not service_of(endpoint).listed:
        return None
    import genai_prices

    context = {"service_tier": tier, "speed": endpoint.options.get("speed")}
    try:
        return genai_prices.calc_price(
            genai_prices.Usage(**tokens),
            endpoint.model,
            provider_api_url=endpoint.url,
            price_context={name: value for name, value in context.items() if value} or None,
        )
    except (LookupError, ValueError):
        return None
