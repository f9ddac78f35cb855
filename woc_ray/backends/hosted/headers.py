"""What a response's headers say about rate limits."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

# For each of our meters, its headers; {} stands for limit, remaining or reset.
_METERS = {
    "requests": ("x-ratelimit-{}-requests", "anthropic-ratelimit-requests-{}"),
    "tokens": ("x-ratelimit-{}-tokens", "x-ratelimit-{}-project-tokens", "anthropic-ratelimit-tokens-{}"),
    "input_tokens": ("anthropic-ratelimit-input-tokens-{}",),
    "output_tokens": ("anthropic-ratelimit-output-tokens-{}",),
}
_LIMIT_HEADERS = {header.format("limit"): meter for meter, headers in _METERS.items() for header in headers}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def limits(headers: Mapping[str, str]) -> dict[str, float]:
    """Each meter's limit a minute."""
    found: dict[str, float] = {}
    for header, text in headers.items():
        if (meter := _LIMIT_HEADERS.get(header.lower())) and (limit := _number(text)):
            found[meter] = min(limit, found.get(meter, limit))
    return found


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    return _delay(headers.get("retry-after"))


def until_refilled(headers: Mapping[str, str]) -> float | None:
    """Seconds until the meters that are at zero reset."""
    names = [header for group in _METERS.values() for header in group]
    delays = (
        _delay(headers.get(name.format("reset"))) for name in names if headers.get(name.format("remaining")) == "0"
    )
    return max(filter(None, delays), default=None)


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _delay(text: str | None) -> float | None:
    """Seconds, from a number, a duration such as 6m0s, an HTTP date or an RFC 3339 time."""
    if not text or (seconds := _number(text)) is not None:
        return seconds if text else None
    if re.fullmatch(r"(?:\d+(?:\.\d+)?(?:ms|[smhd]))+", text):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(r"([\d.]+)(ms|[smhd])", text))
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            when = parse(text)
            return max(0.0, (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    return None
