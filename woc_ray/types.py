"""The types that cross the layers: requests and replies, and the rows that a run stores with their schemas."""

import hashlib
import json
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict

import pyarrow as pa

GREEDY_INDEX = -1

Row = dict[str, Any]  # a row of a table that is only displayed
Purpose = Literal["sample", "greedy", "extraction"]
Status = Literal["ok", "unreadable", "cut_off", "refused", "pending"]
Ending = Literal["stop", "cut_off", "refused", "other"]
Extract = Literal["missing", "always", "never"]


def _column(name: str, kind: pa.DataType, meaning: str, *, required: bool = False) -> pa.Field:
    return pa.field(name, kind, nullable=not required, metadata={"meaning": meaning})


_TEXT, _INT, _FLOAT, _TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("ms", tz="UTC")

SAMPLES = pa.schema(
    [
        _column("crowd_id", _TEXT, "Hash of the next four columns", required=True),
        _column("model", _TEXT, "The model's alias, or else its name with its prefix", required=True),
        _column("question_id", _TEXT, "The question", required=True),
        _column("variant", _TEXT, "The named prompt", required=True),
        _column("condition", _TEXT, "`verbal` or `multimodal`", required=True),
        _column("sample_index", _INT, "0 to n-1; -1 for the greedy reply", required=True),
        _column("decoding", _TEXT, "`sample` or `greedy`", required=True),
        _column("seed", _INT, "The seed that was sent, if any"),
        _column("text", _TEXT, "The reply as it came, after the variant's `reply_start`", required=True),
        _column("reasoning", _TEXT, "Thinking that the server returned apart from the reply"),
        _column("finish_reason", _TEXT, "Why the reply ended, in the server's words"),
        _column("ending", _TEXT, "The same in ours: `stop`, `cut_off`, `refused` or `other`", required=True),
        _column("status", _TEXT, "`ok`, `unreadable`, `cut_off`, `refused` or `pending`", required=True),
        _column("value", _FLOAT, "The number read"),
        _column("label", _TEXT, "The answer, where it is not a number"),
        _column("source", _TEXT, "Where the answer was read: `reply` or `extraction`"),
        _column("extraction_text", _TEXT, "The reply to the extraction step, if that ran"),
        _column("extraction_ending", _TEXT, "How that reply ended"),
        _column("attempt", _INT, "1 if the first request succeeded", required=True),
        _column("request_id", _TEXT, "The request's row in the ledger", required=True),
        _column("created_at", _TIME, "When the reply arrived", required=True),
    ]
)

REQUESTS = pa.schema(
    [
        _column("request_id", _TEXT, "Unique in the run", required=True),
        _column("model", _TEXT, "The model's alias, or else its name with its prefix", required=True),
        _column(
            "event",
            _TEXT,
            "`ok`, `failed`, `given_up`, `unavailable`, `parser_error`, `reservation` or `batch_...`",
            required=True,
        ),
        _column("crowd_id", _TEXT, "The crowd that it was for"),
        _column("purpose", _TEXT, "`sample`, `greedy` or `extraction`"),
        _column("first_index", _INT, "The first sample index that it was for"),
        _column("n", _INT, "How many consecutive indexes it was for"),
        _column("attempt", _INT, "1 for a first try"),
        _column("input_tokens", _INT, "All input tokens, cached ones included"),
        _column("cache_read_tokens", _INT, "Input tokens read from the provider's cache"),
        _column("cache_write_tokens", _INT, "Input tokens written to it"),
        _column("output_tokens", _INT, "All output tokens, thinking included"),
        _column("reasoning_tokens", _INT, "Output tokens spent on thinking"),
        _column("cost", _FLOAT, "US dollars, where the price and the usage are known"),
        _column("cost_at_risk", _FLOAT, "The most that it can have cost, where no usage came back"),
        _column("reserved", _FLOAT, "Change in the money set aside under a cost cap"),
        _column("served_model", _TEXT, "The model that the server says answered"),
        _column("batch_id", _TEXT, "The provider's batch, if it was part of one"),
        _column("error_kind", _TEXT, "The kind of failure"),
        _column("error", _TEXT, "The failure's message"),
        _column("seconds", _FLOAT, "From sending to the reply"),
        _column("created_at", _TIME, "When it ended", required=True),
    ]
)


class SampleRow(TypedDict):
    """A row of SAMPLES."""

    crowd_id: str
    model: str
    question_id: str
    variant: str
    condition: str
    sample_index: int
    decoding: Literal["sample", "greedy"]
    seed: int | None
    text: str
    reasoning: str | None
    finish_reason: str | None
    ending: Ending
    status: Status
    value: float | None
    label: str | None
    source: Literal["reply", "extraction"] | None
    extraction_text: str | None
    extraction_ending: Ending | None
    attempt: int
    request_id: str
    created_at: int
    parser_error: NotRequired[str]  # goes to the ledger, not to SAMPLES


class LedgerRow(TypedDict, total=False):
    """Some or all of a row of REQUESTS."""

    request_id: str
    model: str
    event: Literal[
        "ok", "failed", "given_up", "unavailable", "parser_error", "reservation", "batch_accepted", "batch_closed"
    ]
    crowd_id: str
    purpose: Purpose
    first_index: int
    n: int
    attempt: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost: float
    cost_at_risk: float | None
    reserved: float | None
    served_model: str | None
    batch_id: str | None
    error_kind: str
    error: str
    seconds: float
    created_at: int


def now() -> int:
    """Return the time in milliseconds, for `created_at`."""
    return time.time_ns() // 1_000_000


def digest(*parts: object) -> str:
    """Return a hash of JSON values that is the same in every process and release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


@dataclass(frozen=True)
class Image:
    """An encoded image, as it is sent to a model."""

    media_type: str
    data: bytes = field(repr=False)
    width: int
    height: int
    digest: str

    @cached_property
    def base64(self) -> str:
        return b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


@dataclass(frozen=True)
class Message:
    """One turn of a chat. Its images come before its text."""

    role: Literal["system", "user", "assistant"]
    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class SamplingParams:
    """How a reply is sampled. A field that is left at its default does not truncate or steer the reply."""

    temperature: float = 1.0
    max_tokens: int = 1024
    top_p: float | None = None
    top_k: int | None = None
    stop: tuple[str, ...] = ()
    thinking: bool | None = None  # None leaves it to the model
    request_args: Mapping[str, Any] = field(default_factory=dict)  # the variant's, which override the model's


@dataclass(frozen=True)
class Request:
    """All that a backend sees. If the last message is the assistant's, the reply continues it."""

    messages: tuple[Message, ...]
    params: SamplingParams
    seed: int = 0
    n: int = 1
    repeated: bool = False  # the same messages will be sent again, so they are worth caching

    @property
    def prompt(self) -> str:
        """The text of the user's last message."""
        return next(message.text for message in reversed(self.messages) if message.role == "user")

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(image for message in self.messages for image in message.images)

    @property
    def reply_start(self) -> str:
        """The text that the reply continues, if any."""
        return self.messages[-1].text if self.messages[-1].role == "assistant" else ""


@dataclass(frozen=True)
class Reply:
    """One choice of a completion."""

    text: str
    ending: Ending
    finish_reason: str | None = None
    reasoning: str | None = None


@dataclass(frozen=True)
class Usage:
    """The tokens of one request. The last three are parts of the first two."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(frozen=True)
class Completion:
    """A backend's answer to one request."""

    replies: Sequence[Reply | None]  # None for a choice that the server broke off
    usage: Usage | None
    seeded: bool = True
    served_model: str | None = None
    limits: dict[str, float] = field(default_factory=dict)  # per minute, as the server states them


@dataclass(frozen=True)
class Failure:
    """Why some samples are missing. `scope` says how much of the run the failure stops."""

    scope: Literal["block", "crowd", "model", "run"]
    message: str
    bad_input: bool = False
