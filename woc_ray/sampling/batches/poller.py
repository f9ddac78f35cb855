"""Asking a provider about a batch: where it is, how far it has got, and whether it is gone."""

import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from woc_ray.backends.hosted.batches import BatchBackend, BatchCallFailed, BatchLookup, BatchStatus
from woc_ray.sampling import retry
from woc_ray.sampling.cancellation import Control
from woc_ray.store.batches import BatchRecord
from woc_ray.types import digest
from woc_ray.wording import counted

T = TypeVar("T")

_NOT_FOUND_TRIES = 3
_NOTE_INTERVAL = 30.0  # seconds


class BatchGone(Exception):
    """The batch or its results cannot be had."""

    def __init__(self, reason: str, *, other_key: bool = False) -> None:
        super().__init__(reason)
        self.other_key = other_key  # it was sent with another API key, so it may well exist


class Poller:
    """Makes the calls to a Batch API that cost nothing, and so can be repeated."""

    def __init__(self, backend: BatchBackend, secret: str | None, control: Control) -> None:
        self.api = backend.batches()
        self.has_answered = False
        self._backend, self._secret, self._policy = backend, secret, retry.BATCH_POLICY
        self._stop, self._note = control.stop, control.note
        self._missed_since: dict[str, float] = {}
        self._last_noted: dict[str, tuple[BatchStatus, float]] = {}
        self._noted_undecided: set[str] = set()

    def key_check(self, token: str) -> str:
        return digest(token, self._secret)[:4]

    def name_of(self, record: BatchRecord) -> str:
        return f"batch {self._backend.redact(record.batch_id)}" if record.batch_id else f"the batch of {record.name}"

    async def pause(self, earlier_waits: int, at_least: float | None = None) -> None:
        await self._stop.sleep(max(self._policy.backoff(earlier_waits), at_least or 0) * random.uniform(1, 1.05))

    async def with_retry(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call until it succeeds, fails for good, or has failed for too long."""
        started, faults = time.monotonic(), 0
        while True:
            try:
                async with self._stop.scope():
                    result = await call()
            except BatchCallFailed as failure:
                kind = "throttled" if failure.status == 429 else "transient"
                too_long = time.monotonic() - started > self._policy.outage_limit(kind, has_answered=self.has_answered)
                if too_long or not failure.is_retryable(has_answered=self.has_answered):
                    raise
                if faults == 3:
                    self._note(f"still trying after {failure}")
                await self.pause(faults, failure.error.retry_after if failure.error else None)
                faults += 1
            else:
                self.has_answered |= result is not None  # `prepare` also returns None when it got no answer
                return result

    async def fetch(self, record: BatchRecord, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call about one batch. Raise BatchGone if the provider keeps saying that there is no such thing."""
        tries = 0
        while True:
            try:
                return await self.with_retry(call)
            except BatchCallFailed as failure:
                if failure.status in (400, 403, 404, 410) and self._has_other_key(record):
                    raise BatchGone(str(failure), other_key=True) from None
                # A 400 may be about the account, which says nothing of the batch.
                is_rejected = failure.error and failure.error.kind(has_answered=False) == "rejected"
                if not (is_rejected or failure.status in (404, 405, 410, 501)):
                    raise
                if (tries := tries + 1) >= _NOT_FOUND_TRIES:
                    raise BatchGone(str(failure)) from None
            await self.pause(0)

    async def status(self, record: BatchRecord) -> BatchStatus:
        """Return a batch's status, and tell the user now and then."""
        status = await self.fetch(record, lambda: self.api.status(record.batch_id or ""))
        last, noted_at = self._last_noted.get(record.token, (None, 0.0))
        if not last or status.state != last.state or (status != last and time.monotonic() - noted_at > _NOTE_INTERVAL):
            self._last_noted[record.token] = status, time.monotonic()
            self._note(
                f"{self.name_of(record)}: {self._backend.redact(status.state).replace('_', ' ')}; of "
                f"{counted(len(record.items), 'request')}, {status.succeeded:,} succeeded and {status.failed:,} failed."
            )
        return status

    async def find(self, record: BatchRecord) -> BatchLookup:
        """Look for a batch whose id never arrived. A new batch is given a while to show up in the provider's list."""
        missed_for = time.monotonic() - self._missed_since.setdefault(record.token, time.monotonic())
        size, sent_at = len(record.items), record.sent_at or 0
        lookup = await self.fetch(record, lambda: self.api.find(record.token, size, record.recovery_id, sent_at))
        if lookup.undecided and record.token not in self._noted_undecided:
            self._noted_undecided.add(record.token)
            self._note("a running batch may be the one whose id was lost. Only its results can tell, so waiting.")
        if lookup.found or lookup.undecided:
            return lookup
        if self._has_other_key(record):
            raise BatchGone("it is not listed", other_key=True)
        return BatchLookup(undecided=missed_for < self._policy.min_overdue)

    def _has_other_key(self, record: BatchRecord) -> bool:
        return record.key_check != self.key_check(record.token)
