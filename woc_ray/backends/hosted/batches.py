"""The interface of a provider's Batch API, and the HTTP calls that its implementations share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from woc_ray.backends.hosted.client import PARSE_ERRORS, ApiBackend, Body, identifier
from woc_ray.backends.hosted.errors import ErrorResponse, decode_json

NO_SUCH_ENDPOINT = (404, 405, 501)
_CALL_TIMEOUT = 60.0
_MIN_UPLOAD_SPEED = 100_000  # bytes a second

# Why a whole batch was not run: the position of the request to blame, if the provider names one, and the error.
BatchRejection = tuple[int | None, ErrorResponse]


class BatchCallFailed(Exception):
    """A call to the Batch API failed. That says nothing about the requests in the batch."""

    def __init__(self, message: str, error: ErrorResponse | None = None, *, arrived: bool = True) -> None:
        super().__init__(message)
        self.error, self.status, self.arrived = error, error.status if error else None, arrived
        # The provider may have carried out the call even so.
        self.maybe_done = arrived and (self.status is None or self.status >= 500 or self.status in (408, 409, 499))

    def is_retryable(self, *, has_answered: bool) -> bool:
        if self.error is None:
            return True
        return self.status != 501 and self.error.kind(has_answered=has_answered) not in ("fatal", "rejected")


@dataclass(frozen=True)
class BatchStatus:
    """How far the provider has got with a batch."""

    id: str
    state: str  # in the provider's words
    ended: bool
    succeeded: int
    failed: int
    files: Sequence[str] = ()  # where its results are
    ended_early: str | None = None  # why it ended before every request was run, if it did
    rejections: Sequence[BatchRejection] = ()


@dataclass(frozen=True)
class BatchResult:
    """The result of one request: a reply, an error, or the reason why it was never run."""

    custom_id: str
    reply: Body | None = None
    error: ErrorResponse | None = None
    not_run: str | None = None


@dataclass(frozen=True)
class BatchLookup:
    """The result of looking for a batch whose id was lost."""

    found: str | None = None  # its id
    undecided: bool = False  # a batch that is still running may be the one


class BatchApi(ABC):
    """One provider's Batch API. A `token` is our own name for a batch, with which each of its custom ids begins."""

    path: str  # of the endpoint that creates and lists batches
    max_requests: int  # in one batch

    def __init__(self, backend: ApiBackend) -> None:
        self._backend, self._client, self._raw = backend, backend.client, backend.response_class

    @abstractmethod
    def line(self, custom_id: str, body: Body) -> bytes:
        """Encode one request of a batch."""

    @abstractmethod
    async def prepare(self, token: str, lines: Sequence[bytes]) -> str | None:
        """Do the steps that are free and safe to repeat. Return the `recovery_id` for `create` and `find`."""

    @abstractmethod
    async def create(self, token: str, lines: Sequence[bytes], recovery_id: str | None) -> str:
        """Create the batch and return its id. Every call that reaches the provider is paid for."""

    @abstractmethod
    async def find(self, token: str, size: int, recovery_id: str | None, sent_at: float) -> BatchLookup:
        """Look for the batch that a call to `create` may have made, after the response to that call was lost."""

    @abstractmethod
    async def status(self, batch_id: str) -> BatchStatus: ...

    @abstractmethod
    def _result(self, line: Body) -> BatchResult: ...

    async def seems_absent(self) -> bool:
        """Return whether the server lacks the list of batches, and so may have no Batch API at all."""
        try:
            async with self._calling():
                await self._get(self.path, limit=1)
        except BatchCallFailed as failure:
            return failure.status in NO_SUCH_ENDPOINT
        return False

    def rejection(self, error: ErrorResponse) -> BatchRejection:
        """Return an error from `create`, with the position of the request that it blames, if any."""
        return None, error

    async def results(self, status: BatchStatus) -> AsyncGenerator[BatchResult, None]:
        """Stream the batch's results. An unreadable line is skipped, so the caller has to notice missing ones."""
        options = {"timeout": _CALL_TIMEOUT, "headers": {"Accept": "application/binary"}}
        for path in status.files:
            download = self._client.get(path, cast_to=self._raw, options=options, stream=True)
            async with self._calling(), aclosing(await download) as response, aclosing(_lines(response)) as lines:
                async for line in lines:
                    with suppress(*PARSE_ERRORS):
                        yield self._result(decode_json(line))

    async def _get(self, path: str, **query: object) -> Any:
        options = {"timeout": _CALL_TIMEOUT, "params": {name: value for name, value in query.items() if value}}
        return (await self._client.get(path, cast_to=self._raw, options=options)).json()

    async def _post_batch(self, path: str, content: bytes) -> str:
        async with self._calling():
            options = {"timeout": upload_timeout(content)}
            response = await self._client.post(path, content=content, cast_to=self._raw, options=options)
            return identifier(response.json()["id"])

    @asynccontextmanager
    async def _calling(self) -> AsyncIterator[None]:
        """Turn whatever goes wrong in a call into BatchCallFailed."""
        backend = self._backend
        try:
            yield
        except BatchCallFailed:
            raise
        except backend.sdk.APIStatusError as error:
            response = ErrorResponse.from_response(error.response)
            raise BatchCallFailed(backend.describe(response), response) from None
        except PARSE_ERRORS:
            raise BatchCallFailed("the server's answer was not that of a Batch API") from None
        except Exception as error:
            failure = backend.connection_failure(error)
            raise BatchCallFailed(str(failure), arrived=failure.maybe_billed) from None


class BatchBackend(ApiBackend):
    """An API backend whose provider also has a Batch API."""

    has_fields_to_learn = False  # `adapt` can change its bodies, so a live request should go before the first batch

    @abstractmethod
    def batches(self) -> BatchApi: ...

    def capabilities(self) -> Body:
        """Return what has been learnt about the server, as JSON to save with a batch."""
        return {}

    def restore(self, saved: Body) -> None:
        """Go back to the server capabilities that `capabilities` once returned."""

    def with_capabilities(self, saved: Body) -> Self:
        """Return a copy that builds bodies as they were built when `saved` was taken. It shares the connections."""
        backend = copy.copy(self)
        backend.info = replace(self.info)
        backend.restore(saved)
        return backend


def upload_timeout(content: bytes) -> float:
    return _CALL_TIMEOUT + len(content) / _MIN_UPLOAD_SPEED


async def _lines(response: Any) -> AsyncGenerator[bytes, None]:
    """Split at newlines only. `aiter_lines` also splits at the Unicode line separators that a reply may hold."""
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
    yield rest
