"""What an error response means. The body decides as much as the status: an empty account is a 429 too."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from woc_ray.backends.base import FailureKind
from woc_ray.backends.hosted import headers as rate_headers

LONGEST_WAIT = 600.0  # seconds; a limit that asks for more is a daily one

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
_MODERATION = re.compile(r"moderation|flagged|content.?(?:policy|filter)", re.I)


@dataclass(frozen=True)
class Fault:
    status: int
    message: str
    codes: str  # the body's type and codes, run together
    field: str | None  # the request field that it names
    is_json: bool
    headers: Mapping[str, str]

    @classmethod
    def of(cls, status: int, content: bytes, headers: Mapping[str, str]) -> "Fault":
        try:
            body: Any = json.loads(content)
        except ValueError:
            page = re.sub(r"<[^<>]*>", " ", content[:4000].decode(errors="replace"))
            return cls(status, page.strip() or "(an empty body)", "", None, False, headers)
        body = body[0] if isinstance(body, list) and body else body
        error = body.get("error", body) if isinstance(body, dict) else body
        if not isinstance(error, dict):
            error = {"message": error}
        details = error["details"] if isinstance(error.get("details"), dict) else {}
        codes = " ".join(
            str(code) for code in (error.get("type"), error.get("code"), details.get("error_code")) if code
        )
        if status == 200 and isinstance(error.get("code"), int):
            status = error["code"]  # routers pass an upstream error on inside a 200
        message = str(error.get("message") or error.get("detail") or json.dumps(body))
        return cls(status, message, codes, str(error["param"]) if error.get("param") else None, True, headers)

    @property
    def retry_after(self) -> float | None:
        asked = rate_headers.retry_after(self.headers)
        if asked is None and self.status == 429:
            return min(rate_headers.until_refilled(self.headers) or 0, 60) or None
        return asked

    @property
    def is_too_large_for_the_limit(self) -> bool:
        return self.status in (413, 429) and bool(
            re.search(r"request too large for|exceeds? .{0,30}per.request", self.message, re.I)
        )

    def kind(self, *, has_answered: bool) -> FailureKind:
        status, should_retry = self.status, self.headers.get("x-should-retry")
        if _ACCOUNT.search(self.codes) or (status in (400, 422) and _ACCOUNT_IN_WORDS.search(self.message)):
            return "fatal"
        if self.is_too_large_for_the_limit:
            return "rejected"
        if (self.retry_after or 0) > LONGEST_WAIT:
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
            return "transient"  # a proxy's page, not the provider's word
        return "rejected" if status in (400, 413, 422) else "fatal"

    def advice(self) -> str:
        if self.is_too_large_for_the_limit:
            return "Lower --max-tokens in a new run, or raise the account's limit."
        if (wait := self.retry_after or 0) > LONGEST_WAIT:
            return f"The server asks for a wait of {wait / 60:,.0f} minutes; go on after that."
        if self.status == 404 or re.search(r"model", self.codes):
            return "Check the model's name and the base URL."
        if self.status == 401 or "key" in self.codes:
            return "Check the API key."
        return "Check the account's credit, limits and access."
