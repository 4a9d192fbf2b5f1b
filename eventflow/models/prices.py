"""Tokens and what they cost. A cost that is not known is None, never zero."""

from typing import TYPE_CHECKING

from eventflow.core.values import Spend
from eventflow.models.services import service_of
from eventflow.models.values import Endpoint, TokenUsage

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
        cost = cost_of(endpoint, sent, written, cached, stored, tier)
    estimated = not usage.input_tokens or usage.output_tokens is None
    return Spend(
        input_tokens=sent, cached_tokens=cached, output_tokens=written, cost=cost, estimated=estimated
    )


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
