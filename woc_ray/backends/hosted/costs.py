"""Estimate how many tokens a request has, and work out what tokens cost."""

import os

from woc_ray.study import Model, Prices, public_url
from woc_ray.types import Request, Usage

BATCH_PRICE_FACTOR = 0.5  # of the price, at both providers
USUAL_REPLY_TOKENS = 300  # assumed until there are replies to measure
MIN_CACHEABLE_TOKENS = 512  # the lowest of the providers' minimums
_MILLION = 1_000_000
_PRICED_TOKENS = 1000  # few enough to stay below any higher tier for long prompts
_FRAMING_TOKENS = 8  # that a chat format adds around each message
_PIXELS_PER_TOKEN = 750


def prices_of(model: Model) -> Prices | None:
    """Return the study's own prices, or the list prices that ship with genai-prices. Nothing is fetched."""
    if model.prices:
        return model.prices
    import genai_prices

    def per_million(provider: dict[str, str], *kinds: str) -> float:
        usage = genai_prices.Usage(**dict.fromkeys(kinds, _PRICED_TOKENS))
        total = genai_prices.calc_price(usage, model.path, **provider).total_price  # type: ignore[call-overload]
        return float(total * _MILLION / _PRICED_TOKENS)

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
    """Return what this usage costs, in US dollars."""
    fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
    read = prices.input if prices.cache_read is None else prices.cache_read
    return (
        fresh * prices.input
        + usage.cache_read_tokens * read
        + usage.cache_write_tokens * _write_price(prices)
        + usage.output_tokens * prices.output
    ) / _MILLION


def highest_cost(prices: Prices, input_tokens: int, output_tokens: int) -> float:
    """Return the cost if every input token is billed at the dearest rate, which may be that of a cache write."""
    return (input_tokens * max(prices.input, _write_price(prices)) + output_tokens * prices.output) / _MILLION


def _write_price(prices: Prices) -> float:
    return 1.25 * prices.input if prices.cache_write is None else prices.cache_write


def estimate_tokens(request: Request) -> int:
    """Estimate the prompt's tokens from its bytes and pixels."""
    images = sum(max(85, image.width * image.height // _PIXELS_PER_TOKEN) for image in request.images)
    return _framing(request) + _bytes(request) // 4 + images


def worth_caching(request: Request) -> bool:
    """Return whether the prompt will be sent again and is long enough for a provider to cache."""
    return request.repeated and (bool(request.images) or estimate_tokens(request) >= MIN_CACHEABLE_TOKENS)


class PromptSizes:
    """The number of tokens in each prompt: an estimate at first, and the provider's count once it has given one."""

    def __init__(self, model: str) -> None:
        # gpt-4o-mini counts an image as 33 times the tokens that other models do.
        self._max_per_image = 50_000 if "4o-mini" in model else 6_000
        self._known: dict[int, Usage] = {}

    def learn(self, request: Request, usage: Usage) -> None:
        if request.repeated and usage.input_tokens:
            self._known[_key(request)] = usage

    def expected(self, request: Request, *, uncached: bool = False) -> int:
        """Return the likely count. With `uncached`, leave out the tokens that the provider reads from its cache."""
        if known := self._known.get(_key(request)):
            return known.input_tokens - (known.cache_read_tokens if uncached else 0)
        return estimate_tokens(request)

    def at_most(self, request: Request) -> int:
        """Return an upper bound, which relies on no token being shorter than a byte."""
        if known := self._known.get(_key(request)):
            return known.input_tokens
        return 4 * _framing(request) + _bytes(request) + len(request.images) * self._max_per_image


def _framing(request: Request) -> int:
    return _FRAMING_TOKENS * max(2, len(request.messages))


def _bytes(request: Request) -> int:
    return sum([len(message.text.encode(errors="replace")) for message in request.messages])


def _key(request: Request) -> int:
    """Hash all that can change the count: `thinking` changes the template, and `request_args` can add tools."""
    return hash((request.messages, request.params.thinking, str(request.params.request_args)))
