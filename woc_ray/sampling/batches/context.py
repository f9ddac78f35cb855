"""What the parts that handle one model's batches share."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from woc_ray.backends.base import ModelSpec
from woc_ray.backends.hosted.batches import CallFailed
from woc_ray.backends.hosted.client import ApiBackend
from woc_ray.sampling.halt import Halt
from woc_ray.sampling.session import Session
from woc_ray.store.tickets import Ticket
from woc_ray.types import Failure, digest

T = TypeVar("T")

FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0
# Seconds of nothing but faults after which the provider is left alone. A wrong address should fail soon.
PATIENCE_AT_FIRST, PATIENCE = 20.0, 3600.0


class Context:
    def __init__(
        self,
        session: Session,
        spec: ModelSpec,
        backend: ApiBackend,
        stop: Halt,
        note: Callable[[str], None],
        report: Callable[[Failure], None],
    ) -> None:
        self.session, self.spec, self.backend, self.stop, self.report = session, spec, backend, stop, report
        self.model, self.api = spec.model.name, backend.batches()
        self.crowds = {crowd.id: crowd for crowd in session.crowds_of(self.model)}
        self.failed = False  # nothing more is sent, but what is paid for is still collected
        self._note = note
        self.has_answered = False

    def note(self, message: str) -> None:
        self._note(f"{self.model}: {message}")

    def fail(self, message: str, *, bad_input: bool = False) -> None:
        self.failed = True
        self.report(Failure("model", f"{self.model}: {message}", bad_input))

    def key_check(self, token: str) -> str:
        return digest(token, self.spec.secret)[:4]

    def name_of(self, ticket: Ticket) -> str:
        return f"batch {self.backend.quoted(ticket.batch_id)}" if ticket.batch_id else f"the batch of {ticket.name}"

    async def save(self, ticket: Ticket) -> None:
        await asyncio.to_thread(ticket.save, self.session.folder)

    async def pause(self, times: int, at_least: float | None = None) -> None:
        """Wait the longer, the more `times` it has been waited for the same thing."""
        own = min(LONGEST_WAIT, FIRST_WAIT * 1.4 ** min(times, 50))
        await self.stop.sleep(max(own, at_least or 0) * random.uniform(1, 1.05))

    async def patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call that bears repeating, until it succeeds or that is pointless."""
        started, faults = time.monotonic(), 0
        while True:
            try:
                async with self.stop.scope():
                    result = await call()
            except CallFailed as failure:
                patience = PATIENCE if self.has_answered or failure.status == 429 else PATIENCE_AT_FIRST
                if not failure.may_pass(has_answered=self.has_answered) or time.monotonic() - started > patience:
                    raise
                if faults == 3:
                    self.note(f"still trying after {failure}")
                await self.pause(faults, failure.fault.retry_after if failure.fault else None)
                faults += 1
            else:
                self.has_answered |= result is not None  # `prepare` gives None also if it got no answer
                return result
