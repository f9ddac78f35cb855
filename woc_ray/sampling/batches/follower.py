"""Asking the provider about a ticket's batch: where it is, how far it has got, and whether it is gone."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from woc_ray.backends.hosted.batches import CallFailed, Search, Status
from woc_ray.sampling.batches.context import Context
from woc_ray.store.tickets import Ticket
from woc_ray.wording import counted

T = TypeVar("T")

LISTING_DELAY = 10.0  # seconds that a new batch is given to show up in the provider's list
_NOT_FOUND_TRIES = 3
_NOTE_INTERVAL = 30.0


class Gone(Exception):
    """The batch or its results cannot be had."""

    def __init__(self, reason: str, *, other_key: bool = False) -> None:
        super().__init__(reason)
        self.other_key = other_key


class Follower:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._unanswered_at: dict[str, float] = {}
        self._said: dict[str, tuple[Status, float]] = {}
        self._said_undecided: set[str] = set()

    def expect(self, ticket: Ticket) -> None:
        """The call that created its batch, or did not, has just failed."""
        self._unanswered_at[ticket.token] = time.monotonic()

    async def find(self, ticket: Ticket) -> Search:
        context, sent_at = self._context, ticket.sent_at or 0
        # After a kill there is no telling how lately the call was still going on.
        is_early = time.monotonic() - self._unanswered_at.setdefault(ticket.token, time.monotonic()) < LISTING_DELAY
        search = await self.fetch(
            ticket, lambda: context.api.find(ticket.token, len(ticket.items), ticket.trail, sent_at)
        )
        if search.undecided and ticket.token not in self._said_undecided:
            self._said_undecided.add(ticket.token)
            context.note("a running batch may be the one whose id was lost. Only its results can tell, so waiting.")
        if search.found or search.undecided:
            return search
        if self._has_other_key(ticket):
            raise Gone("it is not listed", other_key=True)
        return Search(undecided=is_early)

    async def status(self, ticket: Ticket) -> Status:
        context = self._context
        status = await self.fetch(ticket, lambda: context.api.status(ticket.batch_id or ""))
        last, said_at = self._said.get(ticket.token, (None, 0.0))
        if not last or status.state != last.state or (status != last and time.monotonic() - said_at > _NOTE_INTERVAL):
            self._said[ticket.token] = status, time.monotonic()
            context.note(
                f"{context.name_of(ticket)}: {context.backend.quoted(status.state).replace('_', ' ')}; of "
                f"{counted(len(ticket.items), 'request')}, {status.succeeded:,} succeeded and {status.failed:,} failed."
            )
        return status

    async def fetch(self, ticket: Ticket, call: Callable[[], Awaitable[T]]) -> T:
        """Raises Gone if the provider insists that there is no such thing."""
        tries = 0
        while True:
            try:
                return await self._context.patiently(call)
            except CallFailed as failure:
                if failure.status in (400, 403, 404, 410) and self._has_other_key(ticket):
                    raise Gone(str(failure), other_key=True) from None
                # A 400 may be about the account, which says nothing of the batch.
                is_refused = failure.fault and failure.fault.kind(has_answered=False) == "rejected"
                if not (is_refused or failure.status in (404, 405, 410, 501)):
                    raise
                if (tries := tries + 1) >= _NOT_FOUND_TRIES:
                    raise Gone(str(failure)) from None
            await self._context.pause(0)

    def _has_other_key(self, ticket: Ticket) -> bool:
        return ticket.key_check != self._context.key_check(ticket.token)
