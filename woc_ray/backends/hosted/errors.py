"""Classify an API's error responses, and read its rate-limit headers.

The body matters as much as the status: an account without credit also gets a 429.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self

from woc_ray.backends.base import FailureKind
from woc_ray.types import Request

MAX_RETRY_AFTER = 600.0  # seconds; a server that asks for a longer wait is enforcing a daily limit

_ACCOUNT = re.compile(
    r"insufficient_quota|credit_balance|billing_(?:not_active|hard_limit|error)|(?:spend|usage)_limit|"
    r"invalid_api_key|model_not_found|authentication_error|account_deactivated"
)
_ACCOUNT_IN_WORDS = re.compile(
    r"credit balance|(?:usage|spend(?:ing)?) limits?|api key (?:not valid|is invalid)|"
    r"organization.{0,30}(?:disabled|hold)|"
    r"(?:invalid|unknown|not a valid) model|model.{0,80}(?:does not exist|not found)",
    re.I,
)
_TOO_LARGE = re.compile(r"request too large for|exceeds? .{0,30}per.request", re.I)
_MODERATION = re.compile(r"moderation|flagged|content.?(?:policy|filter)", re.I)

# These match a refusal of all images. "Unsupported image" or "does not support images over 5 MB" is about one question.
_IMAGES = (
    r"(?:images?(?:_url)?|vision|multi-?modal(?:ity)?)['\"`]?(?: (?:inputs?|content|data|messages?|parts?|modality))*"
)
_UNQUALIFIED = r"(?=\s*(?:$|[^\w\s/]|(?:for|by|on|with|in) (?:this|the|that|model|your)\b|yet\b|at this time))"
_NO_IMAGE_SUPPORT = re.compile(
    rf"(?<!this )(?<!the )(?<!of )(?<!ed )\b{_IMAGES} (?:is |are )?(?:currently )?"
    r"(?:not (?:currently |yet )?(?:supported|enabled)|unsupported)|"
    rf"(?:not|n't|cannot|no endpoints found that) (?:currently )?(?:support|accept)s? ['\"`]?{_IMAGES}{_UNQUALIFIED}|"
    r"not an? (?:multi-?modal|vision|VLM)\b|text-only model|model only supports text|"
    r"image_url is only supported by certain models|unknown variant .image_url|at most 0 image|"
    r"missing data required for image input",
    re.I,
)
_QUOTED_LENGTH = 20  # characters of a message by which we recognise that an error quotes it

# The headers of each rate limit; {} stands for limit, remaining or reset.
_RATE_HEADERS = {
    "requests": ("x-ratelimit-{}-requests", "anthropic-ratelimit-requests-{}"),
    "tokens": ("x-ratelimit-{}-tokens", "x-ratelimit-{}-project-tokens", "anthropic-ratelimit-tokens-{}"),
    "input_tokens": ("anthropic-ratelimit-input-tokens-{}",),
    "output_tokens": ("anthropic-ratelimit-output-tokens-{}",),
}
_LIMIT_HEADERS = {header.format("limit"): name for name, headers in _RATE_HEADERS.items() for header in headers}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class ErrorResponse:
    """An error that a server sent, in any of the shapes that providers and proxies use."""

    status: int
    message: str
    codes: str  # the body's type and codes, joined by spaces
    field: str | None  # the request field that it names
    is_json: bool
    headers: Mapping[str, str]

    @classmethod
    def from_response(cls, response: Any) -> Self:
        try:
            body = json.loads(response.content)
        except ValueError:
            page = re.sub(r"<[^<>]*>", " ", response.content[:4000].decode(errors="replace"))
            return cls(response.status_code, page.strip() or "(an empty body)", "", None, False, response.headers)
        return cls.from_body(response.status_code, body, response.headers)

    @classmethod
    def from_body(cls, status: int, body: Any, headers: Mapping[str, str] | None = None) -> Self:
        """Read decoded JSON: a response's body, or a line of a batch's results."""
        body = body[0] if isinstance(body, list) and body else body
        error = body.get("error", body) if isinstance(body, dict) else body
        if not isinstance(error, dict):
            error = {"message": error}
        details = error["details"] if isinstance(error.get("details"), dict) else {}
        codes = " ".join(map(str, filter(None, [error.get("type"), error.get("code"), details.get("error_code")])))
        if status == 200 and isinstance(error.get("code"), int):
            status = error["code"]  # routers pass an upstream error on inside a 200
        message = str(error.get("message") or error.get("detail") or json.dumps(body))
        return cls(status, message, codes, str(error["param"]) if error.get("param") else None, True, headers or {})

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asks us to wait, if it says."""
        asked = retry_after(self.headers)
        if asked is None and self.status == 429:
            return min(until_refilled(self.headers) or 0, 60) or None
        return asked

    @property
    def is_too_large_for_the_limit(self) -> bool:
        return self.status in (413, 429) and bool(_TOO_LARGE.search(self.message))

    def complaint(self, request: Request) -> str:
        """Return the message up to where it quotes the request or lists the valid fields.

        A field's name that appears after that point does not mean that the server refused the field.
        """
        complaint = re.split(r"""['"](?:input|messages|body)['"]: |expected one of""", self.message)[0]
        long_texts = [message.text for message in request.messages if len(message.text) >= _QUOTED_LENGTH]
        for text in filter(None, [request.prompt, *long_texts]):
            complaint = complaint.partition(text[:_QUOTED_LENGTH])[0]
        return complaint

    def names(self, field: str, request: Request) -> bool:
        """Return whether the error is about this field of the request."""
        return self.field == field or bool(re.search(rf"\b{re.escape(field)}\b", self.complaint(request)))

    def refuses_images(self, request: Request) -> bool:
        """Return whether the model takes no images at all. Servers say so under many statuses, including 500."""
        without_prompt = self.message.replace(request.prompt, " ")
        return self.status not in (401, 429) and bool(_NO_IMAGE_SUPPORT.search(without_prompt[:4000]))

    def kind(self, *, has_answered: bool) -> FailureKind:
        """Classify the error. `has_answered` says whether this server has ever sent a proper reply."""
        status, should_retry = self.status, self.headers.get("x-should-retry")
        if _ACCOUNT.search(self.codes) or (status in (400, 422) and _ACCOUNT_IN_WORDS.search(self.message)):
            return "fatal"
        if self.is_too_large_for_the_limit:
            return "rejected"
        if (self.retry_after or 0) > MAX_RETRY_AFTER:
            return "fatal"
        if status == 429:
            return "fatal" if should_retry == "false" else "throttled"
        if status == 403 and _MODERATION.search(self.message):
            return "rejected"
        if should_retry == "false" and status not in (401, 402, 403, 404):
            return "rejected"
        if status in (503, 529) or "overloaded" in self.codes:
            return "overloaded"
        if status >= 500 or status in (200, 408, 409, 425, 499) or should_retry == "true":
            return "transient"
        if has_answered and not self.is_json and status in (400, 403, 404):
            return "transient"  # a proxy's error page: the provider itself answers in JSON
        return "rejected" if status in (400, 413, 422) else "fatal"

    def advice(self) -> str:
        """Return what the user can do about an error that retrying will not fix."""
        if self.is_too_large_for_the_limit:
            return "Lower --max-tokens in a new run, or raise the account's limit."
        if (wait := self.retry_after or 0) > MAX_RETRY_AFTER:
            return f"The server asks for a wait of {wait / 60:,.0f} minutes; go on after that."
        if self.status == 404 or "model" in self.codes:
            return "Check the model's name and the base URL."
        if self.status == 401 or "key" in self.codes:
            return "Check the API key."
        return "Check the account's credit, limits and access."


def rate_limits(headers: Mapping[str, str]) -> dict[str, float]:
    """Return each limit that the headers state, per minute."""
    found: dict[str, float] = {}
    for header, text in headers.items():
        if (name := _LIMIT_HEADERS.get(header.lower())) and (limit := _number(text)):
            found[name] = min(limit, found.get(name, limit))
    return found


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    return _delay(headers.get("retry-after", ""))


def until_refilled(headers: Mapping[str, str]) -> float | None:
    """Return the seconds until every exhausted limit resets."""
    names = [header for group in _RATE_HEADERS.values() for header in group]
    exhausted = [name for name in names if headers.get(name.format("remaining")) == "0"]
    delays = [_delay(headers.get(name.format("reset"), "")) for name in exhausted]
    return max(filter(None, delays), default=None)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _delay(text: str) -> float | None:
    """Read seconds from a number, a duration such as 6m0s, an HTTP date or an RFC 3339 time."""
    if (seconds := _number(text)) is not None:
        return seconds
    if re.fullmatch(r"(?:\d+(?:\.\d+)?(?:ms|[smhd]))+", text):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(r"([\d.]+)(ms|[smhd])", text))
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            when = parse(text)
            return max(0.0, (when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    return None
