"""A worker's finished rows on their way to the reducer, in batches, since a call costs more than a request."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from contextlib import suppress

import pyarrow as pa

from woc_ray.sampling.reducer import Reducer
from woc_ray.types import REQUESTS, SAMPLES, Failure, Row, now

INTERVAL = 0.5  # seconds; the promise is a reply on disk within two
_FULL = 2000


class Outbox:
    def __init__(self, reducer: Reducer, model: str, on_failure: Callable[[Failure], None]) -> None:
        self._reducer, self._model, self._on_failure = reducer, model, on_failure
        self._samples: list[Row] = []
        self._requests: list[Row] = []
        self._sender, self._numbers = secrets.token_hex(4), itertools.count()
        self._hurry = asyncio.Event()
        self._gathering: asyncio.Task[None] | None = None
        self._latest: asyncio.Task[None] | None = None

    def add_sample(self, row: Row) -> None:
        self._samples.append(row)
        self._schedule()

    def add_request(self, **row: object) -> str:
        """Note an event in the ledger, and give its id."""
        request_id = f"{self._sender}-{next(self._numbers)}"
        self._requests.append(row | {"request_id": request_id, "model": self._model, "created_at": now()})
        self._schedule()
        return request_id

    async def delivered(self, *, hurry: bool = False) -> None:
        """Wait until all that was added so far is on disk."""
        if hurry and self._gathering:
            self._hurry.set()
        if self._latest:
            await asyncio.shield(self._latest)

    def _schedule(self) -> None:
        if self._gathering is None:
            self._gathering = self._latest = asyncio.create_task(self._send(after=self._latest))
        elif len(self._samples) >= _FULL:
            self._hurry.set()

    async def _send(self, after: asyncio.Task[None] | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hurry.wait(), INTERVAL)
        if after:
            await after
        samples, requests = self._samples, self._requests
        self._samples, self._requests, self._gathering = [], [], None
        self._hurry.clear()
        failure = await self._reducer.add(
            pa.RecordBatch.from_pylist(samples, SAMPLES), pa.RecordBatch.from_pylist(requests, REQUESTS)
        )
        if failure:
            self._on_failure(failure)
