"""Getting batches to the provider. A call that may have created one is never simply made again."""

import re
import secrets
import time
from collections.abc import Sequence

from woc_ray.backends.hosted.batches import CallFailed, Refusal, Search
from woc_ray.backends.hosted.faults import Fault
from woc_ray.sampling.batches.backlog import Backlog
from woc_ray.sampling.batches.books import Books
from woc_ray.sampling.batches.context import Context
from woc_ray.sampling.batches.follower import Follower, Gone
from woc_ray.sampling.batches.outstanding import Outstanding
from woc_ray.sampling.batches.packer import MOST_AWAITED, NoMoney, Packer
from woc_ray.sampling.batches.reader import Reader
from woc_ray.sampling.halt import Halted
from woc_ray.store.tickets import Ticket
from woc_ray.study import public_url
from woc_ray.types import GREEDY_INDEX
from woc_ray.wording import counted

MOST_SETBACKS = 8  # batches in a row that the provider did not take
_RATE_LIMIT_TRIES = 3  # before a 429 that gives no reason is taken for a full queue
_QUEUE_FULL = re.compile(r"token_limit_exceeded|request_limit_exceeded|queue", re.I)


class Sender:
    def __init__(self, context: Context, books: Books, backlog: Backlog, out: Outstanding, follower: Follower) -> None:
        self._context, self._books, self._backlog, self._out, self._follower = context, books, backlog, out, follower
        self._packer = Packer(context, books, backlog)
        self._waits = self._setbacks = self._shut_out = 0
        self._asked_to_wait: float | None = None
        self._turned_away: set[str] = set()  # tickets whose batch the server said it was too busy for

    @property
    def may_send(self) -> bool:
        return self._context.session.study.batch and not self._context.failed

    async def pause(self) -> None:
        """Briefly after a new batch, and then ever longer."""
        await self._context.pause(self._waits, self._asked_to_wait)
        self._waits, self._asked_to_wait = self._waits + 1, None

    def got_through(self) -> None:
        """A batch has been run, so the queue may take more than it last did."""
        self._shut_out, self._packer.queue = 0, min(MOST_AWAITED, 2 * self._packer.queue)

    async def send_what_fits(self) -> None:
        context = self._context
        while self.may_send and self._out.has_news:
            try:
                packed = await self._packer.pack(self._out.tickets.values())
            except NoMoney as lack:
                self._out.has_news = not self._out.tickets
                if not self._books.worth_waiting:
                    context.fail(
                        f"the cost cap is reached: the next request could cost up to ${lack.least:.4f}, which no "
                        "longer fits. Raise --max-cost to go on."
                    )
                return
            if packed is None:
                self._out.has_news = False
            elif not await self._send(*packed):
                return
            del packed  # before the next is built
            await self._record_no_greedy()

    async def _record_no_greedy(self) -> None:
        if reason := self._context.backend.info.no_greedy:
            for crowd in self._backlog.without_greedy():
                columns = {"crowd_id": crowd.id, "purpose": "greedy", "first_index": GREEDY_INDEX, "n": 1}
                self._books.add_event(
                    secrets.token_hex(8), event="unavailable", error_kind="unavailable", error=reason, **columns
                )
            await self._books.flush()

    async def _send(self, ticket: Ticket, lines: Sequence[bytes]) -> bool:
        context = self._context
        try:
            ticket.trail = await context.patiently(lambda: context.api.prepare(ticket.token, lines))
            await self._books.flush()
            ticket.sent_at = time.time()
            await context.save(ticket)
            self._out.tickets[ticket.token] = ticket
            ticket.batch_id = await context.api.create(ticket.token, lines, ticket.trail)
        except Halted:
            await self._out.close(ticket)
            raise
        except CallFailed as failure:
            await self._not_taken(ticket, failure)
            return False
        await self._accepted(ticket)
        replies = counted(sum(item.n for item in ticket.items), "reply", "replies")
        context.note(
            f"sent {context.name_of(ticket)}, for {replies}. It can take a day. "
            "You may stop now, and run the same command later."
        )
        return True

    async def _accepted(self, ticket: Ticket) -> None:
        self._context.has_answered = True
        await self._context.save(ticket)
        self._books.enter(ticket, "accepted", event="batch_accepted")
        await self._books.flush()
        self._waits, self._setbacks = self._shut_out, 0

    async def _not_taken(self, ticket: Ticket, failure: CallFailed) -> None:
        context, fault = self._context, failure.fault
        if failure.status in (404, 405, 501) and fault and "model" not in fault.codes:
            url = public_url(context.spec.model.base_url or "")
            context.fail(f"{url} has no Batch API ({failure}). Leave out --batch, or check the URL.", bad_input=True)
        elif ticket.sent_at and failure.maybe_done:
            context.note(f"no answer to a new batch ({failure}). Looking for it before anything is sent again.")
            self._follower.expect(ticket)
            if fault and fault.is_json and fault.status in (503, 529):
                self._turned_away.add(ticket.token)
            self._out.has_news = False
            return
        elif fault and not failure.maybe_done:
            return await self.refused(ticket, [context.api.refusal(fault)])
        elif not ticket.sent_at:
            context.fail(f"a batch could not be sent: {failure}")
        else:
            self._set_back(str(failure))
        await self._out.withdraw(ticket)

    async def refused(self, ticket: Ticket, refusals: Sequence[Refusal]) -> None:
        fault, size = refusals[0][1], len(ticket.items)
        is_crowded = fault.status == 429 or _QUEUE_FULL.search(fault.codes + fault.message)
        if is_crowded and fault.kind(has_answered=True) != "fatal":
            said = self._context.backend.said(fault)
            self._books.enter(ticket, "refused", event="failed", error_kind="throttled", error=said)
            await self._out.withdraw(ticket)
            self._make_way(fault, size)
        elif fault.status == 413 and size > 1:
            await self._out.withdraw(ticket)
            self._packer.max_requests = size // 2
        else:
            reader = Reader(self._context, self._books, self._backlog, ticket)
            reader.read_refusals([(0, fault)] if fault.status == 413 else refusals)
            await self._out.close(ticket)
            reader.conclude()

    def _make_way(self, fault: Fault, size: int) -> None:
        """The provider's queue is full: keep to what of ours it holds or, if it holds nothing, try half as much."""
        said = self._context.backend.said(fault)
        queued = sum(len(ticket.items) for ticket in self._out.tickets.values())
        self._asked_to_wait = fault.retry_after
        if not _QUEUE_FULL.search(fault.codes + fault.message):
            self._set_back(said)
            if self._setbacks <= _RATE_LIMIT_TRIES:
                return
        self._packer.queue = queued or max(1, size // 2)
        self._context.note(
            f"the provider's queue is full ({said}). Keeping to {counted(self._packer.queue, 'request')} at once."
        )
        self._shut_out += size == 1 and not queued
        if self._shut_out >= MOST_SETBACKS:
            self._context.fail(f"the provider's queue has no room for even one request ({said}). Go on when it has.")

    def _set_back(self, reason: str) -> None:
        self._setbacks += 1
        if self._setbacks >= MOST_SETBACKS:
            self._context.fail(f"the provider takes no batch at present: {reason}")

    async def look_for(self, ticket: Ticket) -> None:
        try:
            search = await self._follower.find(ticket)
        except Gone:
            if ticket.token not in self._turned_away:
                raise
            search = Search()  # with no list to check it against, the server's word stands
        if search.found:
            ticket.batch_id, self._out.has_news = search.found, True
            await self._accepted(ticket)
        elif not search.undecided:
            self._context.note("the provider never got that batch, so its requests are still to be sent.")
            self._set_back("no call to create one got through")
            await self._out.withdraw(ticket)
