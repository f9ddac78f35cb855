"""One model's batches, from sending them to collecting them. No batch is ever created twice."""

import re
import secrets
import time
from collections.abc import Sequence
from contextlib import aclosing

from woc_ray.backends.hosted.batches import CallFailed, Refusal, Status
from woc_ray.backends.hosted.faults import Fault
from woc_ray.records import GREEDY_INDEX, Failure
from woc_ray.sampling.batches.backlog import Backlog
from woc_ray.sampling.batches.books import Books
from woc_ray.sampling.batches.context import Context
from woc_ray.sampling.batches.follower import Follower, Gone
from woc_ray.sampling.batches.packer import MOST_AWAITED, NoMoney, Packer
from woc_ray.sampling.batches.reader import Reader
from woc_ray.sampling.halt import Halted
from woc_ray.store.tickets import Ticket
from woc_ray.study import public_url

MOST_SETBACKS = 8  # batches in a row that the provider did not take
_DOWNLOADS = 3  # of results that are fewer than the provider counts
_RATE_LIMIT_TRIES = 3  # before a 429 that gives no reason is taken for a full queue
_IDS_SHOWN = 3
_QUEUE_FULL = re.compile(r"token_limit_exceeded|request_limit_exceeded|queue", re.I)


class BatchLane:
    def __init__(self, context: Context, books: Books) -> None:
        self._context, self._books = context, books
        self._backlog = Backlog(context)
        self._packer, self._follower = Packer(context, books, self._backlog), Follower(context)
        self._out: dict[str, Ticket] = {}
        self._worth_packing = True  # nothing new can be sent until a batch has ended, or money has come back
        self._waits = self._setbacks = self._shut_out = 0
        self._asked_to_wait: float | None = None

    async def run(self, tickets: Sequence[Ticket]) -> bool:
        """Gives whether it ended with nothing to stop the model."""
        context = self._context
        try:
            await self._resume(tickets)
            await self._look()
            while True:
                await self._send_what_fits()
                if not self._out and not (self._worth_packing and self._may_send):
                    return not context.failed
                await context.pause(self._waits, self._asked_to_wait)
                self._waits, self._asked_to_wait = self._waits + 1, None
                await self._look()
        except CallFailed as failure:
            advice = f" {failure.fault.advice()}" if failure.fault and not failure.maybe_done else ""
            context.fail(f"the provider's Batch API failed: {failure}.{advice}")
            return False
        finally:
            self._say_what_is_out()

    @property
    def _may_send(self) -> bool:
        return self._context.session.study.batch and not self._context.failed

    async def _resume(self, tickets: Sequence[Ticket]) -> None:
        context = self._context
        await self._books.recall(tickets)
        for ticket in sorted(tickets, key=lambda ticket: ticket.sent_at or 0):
            if not ticket.sent_at:
                await self._books.close(ticket)
            elif any(item.crowd_id in context.crowds for item in ticket.awaited()):
                context.backend.adopt(ticket.ways)
                self._backlog.take(ticket.awaited())
                self._out[ticket.token] = ticket
            else:
                self._books.forget(ticket)
        if self._out:
            context.note(f"collecting {self._names()} of an earlier run first.")

    async def _send_what_fits(self) -> None:
        context = self._context
        while self._may_send and self._worth_packing:
            await self._record_no_greedy()
            try:
                packed = await self._packer.pack(self._out.values())
            except NoMoney as lack:
                self._worth_packing = not self._out
                if not self._books.worth_waiting:
                    context.fail(
                        f"the cost cap is reached: the next request could cost up to ${lack.least:.4f}, which no "
                        "longer fits. Raise --max-cost to go on."
                    )
                return
            if packed is None:
                self._worth_packing = False
            elif not await self._send(*packed):
                return
            del packed  # before the next is built

    async def _record_no_greedy(self) -> None:
        if reason := self._context.backend.no_greedy:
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
            self._out[ticket.token] = ticket
            ticket.batch_id = await context.api.create(ticket.token, lines, ticket.trail)
        except Halted:
            await self._books.close(ticket)
            raise
        except CallFailed as failure:
            await self._not_taken(ticket, failure)
            return False
        await self._accepted(ticket)
        context.note(
            f"sent {context.name_of(ticket)}, for {sum(item.n for item in ticket.items):,} replies. It can take a day. "
            "You may stop now, and run the same command later."
        )
        return True

    async def _accepted(self, ticket: Ticket) -> None:
        await self._context.save(ticket)
        self._books.enter(ticket, "accepted", event="batch_accepted")
        await self._books.flush()
        self._waits, self._setbacks = self._shut_out, 0

    async def _not_taken(self, ticket: Ticket, failure: CallFailed) -> None:
        context, fault = self._context, failure.fault
        if failure.status in (404, 405, 501) and fault and "model" not in fault.codes + fault.message[:6]:
            url = public_url(context.spec.model.base_url or "")
            context.fail(f"{url} has no Batch API ({failure}). Leave out --batch, or check the URL.", bad_input=True)
        elif ticket.sent_at and failure.maybe_done:
            context.note(f"no answer to a new batch ({failure}). Looking for it before anything is sent again.")
            self._follower.expect(ticket)
            self._worth_packing = False
            return
        elif fault and not failure.maybe_done:
            return await self._refused(ticket, [context.api.refusal(fault)])
        elif not ticket.sent_at:
            context.fail(f"a batch could not be sent: {failure}")
        else:
            self._set_back(str(failure))
        await self._withdraw(ticket)

    async def _refused(self, ticket: Ticket, refusals: Sequence[Refusal]) -> None:
        fault, size = refusals[0][1], len(ticket.items)
        is_crowded = fault.status == 429 or _QUEUE_FULL.search(fault.codes + fault.message)
        if is_crowded and fault.kind(ever_answered=True) != "fatal":
            await self._withdraw(ticket)
            self._make_way(fault, size)
        elif fault.status == 413 and size > 1:
            await self._withdraw(ticket)
            self._packer.most_requests = size // 2
        else:
            reader = Reader(self._context, self._books, self._backlog, ticket)
            reader.read_refusals([(0, fault)] if fault.status == 413 else refusals)
            await self._close(ticket)
            reader.conclude()

    def _make_way(self, fault: Fault, size: int) -> None:
        """The provider's queue is full: keep to what of ours it holds or, if it holds nothing, try half as much."""
        said, queued = self._context.backend.said(fault), sum(len(ticket.items) for ticket in self._out.values())
        self._asked_to_wait = fault.retry_after
        if not _QUEUE_FULL.search(fault.codes + fault.message):
            self._set_back(said)
            if self._setbacks <= _RATE_LIMIT_TRIES:
                return
        self._packer.queue = queued or max(1, size // 2)
        self._context.note(
            f"the provider's queue is full ({said}). Keeping to {self._packer.queue:,} requests at once."
        )
        self._shut_out += size == 1 and not queued
        if self._shut_out >= MOST_SETBACKS:
            self._context.fail(f"the provider's queue has no room for even one request ({said}). Go on when it has.")

    def _set_back(self, reason: str) -> None:
        self._setbacks += 1
        if self._setbacks >= MOST_SETBACKS:
            self._context.fail(f"the provider takes no batch at present: {reason}")

    async def _look(self) -> None:
        for ticket in list(self._out.values()):
            try:
                if not ticket.batch_id:
                    await self._look_for(ticket)
                if ticket.batch_id and (status := await self._follower.status(ticket)).ended:
                    await (self._refused(ticket, status.refusals) if status.refusals else self._collect(ticket, status))
            except Gone as gone:
                await self._lose(ticket, gone)

    async def _look_for(self, ticket: Ticket) -> None:
        search = await self._follower.find(ticket)
        if search.found:
            ticket.batch_id, self._worth_packing = search.found, True
            await self._accepted(ticket)
        elif not search.undecided:
            self._context.note("the provider never got that batch, so its requests are still to be sent.")
            self._set_back("no call to create one got through")
            await self._withdraw(ticket)

    async def _collect(self, ticket: Ticket, status: Status) -> None:
        context, reader = self._context, Reader(self._context, self._books, self._backlog, ticket)
        # A batch that was cut short need not list what it never ran.
        expected = max(status.succeeded, 0 if status.cut_short else len(ticket.items))

        async def download() -> None:
            async with aclosing(context.api.outcomes(status)) as outcomes:
                async for outcome in outcomes:
                    reader.read(outcome)
                    await self._books.flush(if_full=True)

        for tries in range(_DOWNLOADS):
            await self._follower.fetch(ticket, download)
            if is_whole := reader.n_seen >= expected:
                break
            await context.pause(tries)
        else:
            if not reader.n_seen:
                raise Gone("its results are empty")
            context.note(f"the results of {context.name_of(ticket)} lack {expected - reader.n_seen:,} requests.")
        reader.read_the_absent(status.cut_short, maybe_billed=not is_whole)
        ticket.collected |= context.crowds.keys()
        if any(ticket.awaited()):
            await self._leave_the_rest(ticket)
        else:
            await self._close(ticket)
        reader.conclude()
        self._shut_out, self._packer.queue = 0, min(MOST_AWAITED, 2 * self._packer.queue)

    async def _leave_the_rest(self, ticket: Ticket) -> None:
        await self._books.flush()
        await self._context.save(ticket)
        self._books.forget(ticket)
        del self._out[ticket.token]
        self._context.note(f"{self._context.name_of(ticket)} also holds replies that this command does not ask for.")

    async def _lose(self, ticket: Ticket, gone: Gone) -> None:
        """It was probably paid for, so its requests are never sent again by the run that first finds it gone."""
        context, name = self._context, self._context.name_of(ticket)
        await self._books.flush()
        if ticket.missed and not gone.other_key:
            context.note(f"giving up {name}, which is gone ({gone}). What it lacks is drawn, and paid for, again.")
            return await self._withdraw(ticket, maybe_billed=True)
        if gone.other_key:
            folder = context.session.folder.location
            context.fail(
                f"{name} was sent with another key, and this one cannot reach it ({gone}). Set that key again. To give "
                f"the batch up and pay for its replies again, delete {ticket.name} in {folder}."
            )
        else:
            ticket.missed = True
            await context.save(ticket)
            context.fail(
                f"the provider no longer has {name} or its results ({gone}). It may have been billed. "
                "Running again looks once more, and then draws its replies anew, at a cost."
            )
        self._books.forget(ticket)
        del self._out[ticket.token]
        return None

    async def _withdraw(self, ticket: Ticket, *, maybe_billed: bool = False) -> None:
        for item in ticket.items:
            self._backlog.put_back(item.crowd_id, item.indexes, item.attempt, item.faults)
        await self._close(ticket, maybe_billed=maybe_billed)

    async def _close(self, ticket: Ticket, *, maybe_billed: bool = False) -> None:
        await self._books.close(ticket, maybe_billed=maybe_billed)
        self._out.pop(ticket.token, None)
        self._worth_packing = True

    def _names(self) -> str:
        names = [self._context.name_of(ticket) for ticket in self._out.values()]
        return ", ".join(names[:_IDS_SHOWN]) + f" and {len(names) - _IDS_SHOWN} more" * (len(names) > _IDS_SHOWN)

    def _say_what_is_out(self) -> None:
        if self._out:
            message = f"left running at the provider: {self._names()}. The same command collects the replies."
            self._context.report(Failure("block", f"{self._context.model}: {message}"))
