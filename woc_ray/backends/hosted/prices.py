"""What tokens cost."""

import os

from woc_ray.study import Model, Prices, public_url
from woc_ray.types import Usage

BATCH_PRICE_FACTOR = 0.5  # of the price, at both providers
_MILLION = 1_000_000
_TRIAL_TOKENS = 1000


def prices_of(model: Model) -> Prices | None:
    """The study's own prices, or the list prices that ship with genai-prices. Nothing is fetched."""
    if model.prices:
        return model.prices
    import genai_prices

    def per_million(provider: dict[str, str], *kinds: str) -> float:
        usage = genai_prices.Usage(**dict.fromkeys(kinds, _TRIAL_TOKENS))
        total = genai_prices.calc_price(usage, model.path, **provider).total_price  # type: ignore[call-overload]
        return float(total * _MILLION / _TRIAL_TOKENS)

    url = public_url(model.base_url or os.environ.get(f"{model.provider.upper()}_BASE_URL", ""))
    for provider in ({"provider_api_url": url}, {"provider_id": model.provider}):
        try:
            found = Prices(
                input=per_million(provider, "input_tokens"),
                output=per_million(provider, "output_tokens"),
                cache_read=per_million(provider, "input_tokens", "cache_read_tokens"),
                cache_write=per_million(provider, "input_tokens", "cache_write_tokens"),
            )
        except (LookupError, ValueError):
            continue
        if found.output:  # the library also lists models whose price it does not know
            return found
    return None


def cost(prices: Prices, usage: Usage) -> float:
    fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
    read = prices.input if prices.cache_read is None else prices.cache_read
    return (
        fresh * prices.input
        + usage.cache_read_tokens * read
        + usage.cache_write_tokens * _write_price(prices)
        + usage.output_tokens * prices.output
    ) / _MILLION


def highest_cost(prices: Prices, input_tokens: int, output_tokens: int) -> float:
    return (input_tokens * max(prices.input, _write_price(prices)) + output_tokens * prices.output) / _MILLION


def _write_price(prices: Prices) -> float:
    return 1.25 * prices.input if prices.cache_write is None else prices.cache_write
