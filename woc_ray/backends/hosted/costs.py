"""Estimate how many tokens a request has, and work out what tokens cost."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from woc_ray.backends.base import request_args
from woc_ray.study import Model, Prices, Variant, public_url
from woc_ray.types import Completion, Request, Usage

BATCH_PRICE_FACTOR = 0.5  # of the price, at both providers
USUAL_REPLY_TOKENS = 300  # assumed until there are replies to measure
MIN_CACHEABLE_TOKENS = 512  # the lowest of the providers' minimums
_MILLION = 1_000_000
_PRICED_TOKENS = 1000  # few enough to stay below any higher tier for long prompts
_FRAMING_TOKENS = 8  # that a chat format adds around each message
_PIXELS_PER_TOKEN = 750

Tier = Mapping[str, str]  # the fields that choose a faster or slower service, as in {"service_tier": "priority"}

_TIER_FIELDS = ("service_tier", "speed")
_STANDARD_TIERS = ("auto", "default", "standard", "standard_only", "on_demand", "batch")
_UNLISTED_TIER_FACTOR = 2  # what the priority and fast tiers usually cost
_MAX_KNOWN_PROMPTS = 20_000
_LONGEST_REQUEST = 3600  # seconds
# Only their makers set these models' prices. An open model's differs several times over from host to host.
_CLOSED_MODEL = re.compile(r"gpt-(?!oss)|\bo\d|codex|claude|gemini")


def tier_in(fields: Mapping[str, object]) -> Tier:
    """Return the tier that a request's or a reply's fields name."""
    return {name: value for name in _TIER_FIELDS if isinstance(value := fields.get(name), str)}


def prices_of(model: Model, variants: Sequence[Variant] = ()) -> Prices | None:
    """Return a model's present prices in the dearest tier that it or a variant asks for, or None if one is unknown."""
    asked = [model.request_args | variant.request_args for variant in variants] or [model.request_args]
    found = [model.prices or _list_prices(model, tier_in(fields), time.time()) for fields in asked]
    return _dearest(found) if all(found) else None


def _dearest(prices: Iterable[Prices | None]) -> Prices | None:
    return max(filter(None, prices), key=lambda each: each.output, default=None)


def _list_prices(model: Model, tier: Tier, when: float) -> Prices | None:
    """Return the prices that ship with genai-prices, or None if they would be a guess. Nothing is fetched."""
    tier = {name: value for name, value in tier.items() if value not in _STANDARD_TIERS}
    url = public_url(model.base_url or os.environ.get(f"{model.provider.upper()}_BASE_URL", ""))
    for host in ({"provider_api_url": url}, {"provider_id": model.provider}):
        try:
            standard, is_hosts_own = _look_up(model, host, {}, when)
            in_tier = _look_up(model, host, tier, when)[0] if tier else standard
        except (LookupError, ValueError):
            continue
        if standard.output:  # the library also lists models whose price it does not know
            is_firm = (is_hosts_own and ("provider_api_url" in host or not url)) or _CLOSED_MODEL.search(model.path)
            # For a tier that it does not list, the library gives the standard price, which only flex stays below.
            knows_tier = in_tier != standard or set(tier.values()) <= {"flex"}
            return in_tier if is_firm and knows_tier else None
    return None


def _look_up(model: Model, host: Mapping[str, Any], tier: Tier, when: float) -> tuple[Prices, bool]:
    """Return a host's entry in the list, and whether the host sets that price itself."""
    import genai_prices

    options = {**host, "price_context": dict(tier), "genai_request_timestamp": datetime.fromtimestamp(when, UTC)}

    def price(*kinds: str) -> Any:
        usage = genai_prices.Usage(**dict.fromkeys(kinds, _PRICED_TOKENS))
        return genai_prices.calc_price(usage, model.path, **options)

    def per_million(*kinds: str) -> float:
        return float(price(*kinds).total_price * _MILLION / _PRICED_TOKENS)

    prices = Prices(
        input=per_million("input_tokens"),
        output=per_million("output_tokens"),
        cache_read=per_million("input_tokens", "cache_read_tokens"),
        cache_write=per_million("input_tokens", "cache_write_tokens"),
    )
    entry = price("input_tokens")
    return prices, entry.provider.id != "openrouter" and any(entry.model is each for each in entry.provider.models)


class Pricing:
    """Works out what one model's requests cost, by their tier and the time of day."""

    def __init__(self, model: Model, *, batch: bool = False, clock: Callable[[], float] = time.time) -> None:
        self._model, self._batch, self._clock = model, batch, clock
        self._factor = BATCH_PRICE_FACTOR if batch else 1.0
        self._served_tiers: list[Tier] = [{}]  # an account can have a dearer tier as its default
        self._markup = 1.0  # by how much the costs that the server reports have exceeded our prices
        self._prices = lru_cache(maxsize=64)(self._find_prices)

    def cost(self, request: Request, completion: Completion) -> float | None:
        """Return what a request cost: as the server reports it, or else by its tokens. None means unknown."""
        tier = {**self._asked_tier(request), **completion.tier}
        if tier not in self._served_tiers:
            self._served_tiers.append(tier)
        prices, usage = self._prices_at(tier, self._clock()), completion.usage
        counted = self._factor * cost(prices, usage) if prices and usage else None
        if completion.cost is None:
            return counted
        if counted:
            self._markup = max(self._markup, completion.cost / counted)
        return completion.cost

    def max_cost(self, request: Request, input_tokens: int) -> float:
        """Return the most that a request can cost if it is sent now, or 0 if the price is not known."""
        tiers, now = [self._asked_tier(request), *self._served_tiers], self._clock()
        prices = _dearest(self._prices_at(tier, when) for tier in tiers for when in (now, now + _LONGEST_REQUEST))
        if not prices:
            return 0.0
        return self._markup * self._factor * highest_cost(prices, input_tokens, request.n * request.params.max_tokens)

    def _asked_tier(self, request: Request) -> Tier:
        return tier_in(request_args(self._model, request))

    def _prices_at(self, tier: Tier, when: float) -> Prices | None:
        return self._model.prices or self._prices(() if self._batch else tuple(tier.items()), when // 60)

    def _find_prices(self, tier: tuple[tuple[str, str], ...], minute: float) -> Prices | None:
        with suppress(Exception):  # a fault in the list must not lose a reply that is already paid for
            if listed := _list_prices(self._model, dict(tier), 60 * minute):
                return listed
            if standard := _list_prices(self._model, {}, 60 * minute):
                return Prices(**{name: _UNLISTED_TIER_FACTOR * price for name, price in standard})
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
            if len(self._known) >= _MAX_KNOWN_PROMPTS:
                self._known.clear()  # with so many questions, most are finished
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
