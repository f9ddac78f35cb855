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
from woc_ray.types import Ending, Request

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
_NO_PROVIDER = re.compile(r"no endpoints found that can handle", re.I)
_UPPER_BOUND = re.compile(r"(?:range \[1,|between 1 and|at most|less than or equal to|<=) ?([1-9]\d{0,5})\b")

# Some servers send an error in place of a reply that ran to the token cap, or that their filter stopped.
_CUT_OFF = re.compile(r"could not finish the message|max_(?:completion_)?tokens.{0,40} was reached", re.I)
_FILTERED = re.compile(
    r"\b(?:output|response|completion)(?: data)? (?:was |is |has been )?(?:blocked|filtered|may contain inappropriate)",
    re.I,
)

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
_MAX_MINUTE_RESET = 90.0  # seconds; a limit that takes longer to reset is not a minute's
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
            body = decode_json(response.content)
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
        details, metadata = mapping(error.get("details")), mapping(error.get("metadata"))
        labels = [error.get("type"), error.get("code"), details.get("error_code"), metadata.get("reason")]
        codes = " ".join(map(str, filter(None, labels)))
        if status == 200 and isinstance(error.get("code"), int):
            status = error["code"]  # routers pass an upstream error on inside a 200
        message = str(error.get("message") or error.get("detail") or json.dumps(body))
        if upstream := metadata.get("raw"):  # OpenRouter's own message only says that the provider failed
            message = f"{message}: {upstream}"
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

    @property
    def finds_no_provider(self) -> bool:
        """Whether a router has no provider that takes all of the request's fields."""
        return self.status == 404 and bool(_NO_PROVIDER.search(self.message))

    @property
    def upper_bound(self) -> int | None:
        """The largest value that the message allows for the field that it refuses, if it says."""
        found = _UPPER_BOUND.search(self.message)
        return int(found[1]) if found else None

    def ending(self, request: Request) -> Ending | None:
        """Return how a reply ended, if the error stands for a reply that the model made. A refused prompt has none."""
        if not self.is_json or self.status in (401, 402, 404, 429):
            return None
        complaint = self.complaint(request)
        if _CUT_OFF.search(complaint):
            return "cut_off"
        about_prompt = self.field == "prompt" or re.search(r"\b(?:prompt|input)\b", complaint, re.I)
        is_filtered = _FILTERED.search(complaint) or "content_filter" in self.codes.split()
        return "refused" if is_filtered and not about_prompt else None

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
        if self.is_too_large_for_the_limit or self.finds_no_provider:
            return "rejected"
        if (self.retry_after or 0) > MAX_RETRY_AFTER:
            return "fatal"
        if status == 429:
            return "fatal" if should_retry == "false" else "throttled"
        if status == 402 and ("in_flight_budget" in self.codes + self.message or self.retry_after is not None):
            return "throttled"  # OpenRouter holds credit for the requests in flight, and frees it as they end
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


def decode_json(content: bytes) -> Any:
    """Decode a body. A reply can end inside a character, and that must not cost the other replies in the body."""
    return json.loads(content.decode("utf-8-sig", errors="replace"), strict=False)


def mapping(value: object) -> dict[str, Any]:
    """Read a part of a body that should be an object, and that a server may give as null or as nonsense."""
    return value if isinstance(value, dict) else {}


def rate_limits(headers: Mapping[str, str]) -> dict[str, float]:
    """Return each limit per minute that the headers state."""
    found: dict[str, float] = {}
    for header, text in headers.items():
        if (name := _LIMIT_HEADERS.get(header.lower())) and (limit := _number(text)):
            found[name] = min(limit, found.get(name, limit))
    if "requests" in found and _counts_requests_by_the_day(headers, found["requests"]):
        del found["requests"]
    return found


def _counts_requests_by_the_day(headers: Mapping[str, str], limit: float) -> bool:
    """Return whether the header that usually holds a minute's requests holds a day's, as Groq's always does."""
    reset = _delay(headers.get("x-ratelimit-reset-requests", "")) or 0
    used = limit - (_number(headers.get("x-ratelimit-remaining-requests", "")) or 0)
    refills_in_a_day = used > 0 and math.isclose(reset * limit / used, _SECONDS["d"], rel_tol=0.05)
    return "x-groq-region" in headers or reset > _MAX_MINUTE_RESET or refills_in_a_day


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
