"""What the providers' Batch APIs have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from woc_ray.backends.hosted.client import PARSE_ERRORS, ApiBackend, Body
from woc_ray.backends.hosted.faults import Fault

CALL_TIMEOUT = 60.0
_SLOWEST_UPLOAD = 100_000  # bytes a second

Refusal = tuple[int | None, Fault]  # why a whole batch was not run, with the position of the request at fault


class CallFailed(Exception):
    """A call about a batch failed, which says nothing of the requests in it."""

    def __init__(self, message: str, fault: Fault | None = None, *, arrived: bool = True) -> None:
        super().__init__(message)
        self.fault, self.status, self.arrived = fault, fault.status if fault else None, arrived
        self.maybe_done = arrived and (self.status is None or self.status >= 500 or self.status in (408, 409, 499))

    def may_pass(self, *, has_answered: bool) -> bool:
        if self.fault is None:
            return True
        return self.status != 501 and self.fault.kind(has_answered=has_answered) not in ("fatal", "rejected")


@dataclass(frozen=True)
class Status:
    id: str
    state: str  # in the provider's words
    ended: bool
    succeeded: int
    failed: int
    files: Sequence[str] = ()  # where its results are
    cut_short: str | None = None  # why it ended before every request was run, if it did
    refusals: Sequence[Refusal] = ()


@dataclass(frozen=True)
class Outcome:
    """What came of one request: a reply, a fault, or the reason why it was never run."""

    custom_id: str
    reply: Body | None = None
    fault: Fault | None = None
    unrun: str | None = None


@dataclass(frozen=True)
class Search:
    found: str | None = None
    undecided: bool = False  # a batch that is still running may be the one


class BatchApi(ABC):
    max_requests: int

    def __init__(self, backend: ApiBackend) -> None:
        self._backend, self._client = backend, backend.client

    @abstractmethod
    def line(self, custom_id: str, body: Body) -> bytes: ...

    @abstractmethod
    async def prepare(self, token: str, lines: Sequence[bytes]) -> str | None:
        """The steps that cost nothing, and so bear repeating. Gives the recovery_id that `create` and `find` take."""

    @abstractmethod
    async def create(self, token: str, lines: Sequence[bytes], recovery_id: str | None) -> str:
        """Gives the batch's id. Each call that arrives is paid for."""

    @abstractmethod
    async def find(self, token: str, size: int, recovery_id: str | None, sent_at: float) -> Search:
        """Look for the batch of a `create` whose answer was lost."""

    @abstractmethod
    async def status(self, batch_id: str) -> Status: ...

    @abstractmethod
    def _outcome(self, line: Body) -> Outcome: ...

    def refusal(self, fault: Fault) -> Refusal:
        return None, fault

    async def outcomes(self, status: Status) -> AsyncGenerator[Outcome, None]:
        """Streamed. A line that cannot be read is left out, so count them."""
        for path in status.files:
            async with aclosing(self._lines(path)) as lines:
                async for line in lines:
                    try:
                        outcome = self._outcome(json.loads(line))
                    except PARSE_ERRORS:
                        continue
                    yield outcome

    async def _lines(self, path: str) -> AsyncGenerator[bytes, None]:
        async with self._calling():
            options = {"timeout": CALL_TIMEOUT, "headers": {"Accept": "application/binary"}}
            response = await self._client.get(path, cast_to=self._backend.response_class, options=options, stream=True)
            try:
                rest = b""
                # Not `aiter_lines`, which also breaks at the Unicode line separators that a reply may hold.
                async for chunk in response.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield line
                yield rest
            finally:
                await response.aclose()

    async def _get(self, path: str, **query: object) -> Any:
        options = {"timeout": CALL_TIMEOUT, "params": {name: value for name, value in query.items() if value}}
        return (await self._client.get(path, cast_to=self._backend.response_class, options=options)).json()

    @asynccontextmanager
    async def _calling(self) -> AsyncIterator[None]:
        backend = self._backend
        try:
            yield
        except CallFailed:
            raise
        except backend.sdk.APIStatusError as error:
            fault = Fault.of(error.response.status_code, error.response.content, error.response.headers)
            raise CallFailed(backend.said(fault), fault) from None
        except PARSE_ERRORS:
            raise CallFailed("the server's answer was not that of a Batch API") from None
        except Exception as error:
            failure = backend.connection_failure(error)
            raise CallFailed(str(failure), arrived=failure.maybe_billed) from None


def upload_timeout(lines: Sequence[bytes]) -> float:
    return CALL_TIMEOUT + sum(map(len, lines)) / _SLOWEST_UPLOAD


def fault_of(status: int, body: object) -> Fault:
    return Fault.of(status, json.dumps(body).encode(), {})


def identifier(value: object) -> str:
    if not (isinstance(value, str) and value):
        raise TypeError("not an id")
    return value
