"""One model's batches: send what fits, wait, collect what has ended, and so on until nothing is left."""

from collections.abc import Sequence
from contextlib import aclosing

from woc_ray.backends.hosted.batches import CallFailed, Status
from woc_ray.sampling.batches.backlog import Backlog
from woc_ray.sampling.batches.books import Books
from woc_ray.sampling.batches.context import Context
from woc_ray.sampling.batches.follower import Follower, Gone
from woc_ray.sampling.batches.outstanding import Outstanding
from woc_ray.sampling.batches.reader import Reader
from woc_ray.sampling.batches.sender import Sender
from woc_ray.store.tickets import Ticket
from woc_ray.types import Failure

_DOWNLOADS, _DOWNLOADS_OF_NOTHING = 3, 6  # of results that are fewer than they should be


class BatchLane:
    def __init__(self, context: Context, books: Books) -> None:
        self._context, self._books, self._backlog, self._follower = context, books, Backlog(context), Follower(context)
        self._out = Outstanding(context, books, self._backlog)
        self._sender = Sender(context, books, self._backlog, self._out, self._follower)

    async def run(self, tickets: Sequence[Ticket]) -> bool:
        """Gives whether it ended with nothing to stop the model."""
        context = self._context
        try:
            await self._resume(tickets)
            await self._look()
            while True:
                await self._sender.send_what_fits()
                if not self._out.tickets and not (self._out.has_news and self._sender.may_send):
                    return not context.failed
                await self._sender.pause()
                await self._look()
        except CallFailed as failure:
            advice = f" {failure.fault.advice()}" if failure.fault and not failure.maybe_done else ""
            context.fail(f"the provider's Batch API failed: {failure}.{advice}")
            return False
        finally:
            self._say_what_is_out()

    async def _resume(self, tickets: Sequence[Ticket]) -> None:
        context = self._context
        await self._books.recall(tickets)
        for ticket in sorted(tickets, key=lambda ticket: ticket.sent_at or 0):
            if not ticket.sent_at:
                await self._out.close(ticket)
            elif any(item.crowd_id in context.crowds for item in ticket.awaited()):
                context.backend.restore(ticket.ways)
                self._backlog.take(ticket.awaited())
                self._out.tickets[ticket.token] = ticket
            else:
                self._books.forget(ticket)
        if self._out.tickets:
            context.note(f"collecting {self._out.names()} of an earlier run first.")

    async def _look(self) -> None:
        for ticket in list(self._out.tickets.values()):
            try:
                if not ticket.batch_id:
                    await self._sender.look_for(ticket)
                status = await self._follower.status(ticket) if ticket.batch_id else None
                if status and status.refusals:
                    await self._sender.refused(ticket, status.refusals)
                elif status and status.ended:
                    await self._collect(ticket, status)
            except Gone as gone:
                await self._lose(ticket, gone)

    async def _collect(self, ticket: Ticket, status: Status) -> None:
        context = self._context
        reader = Reader(context, self._books, self._backlog, ticket, any_succeeded=status.succeeded > 0)
        lacking = await self._download(ticket, status, reader)
        if lacking:
            context.note(f"the results of {context.name_of(ticket)} leave out {lacking:,} of its requests.")
        reader.read_the_absent(status.cut_short, maybe_billed=lacking > 0)
        ticket.collected |= context.crowds.keys()
        if any(ticket.awaited()):
            await self._leave_the_rest(ticket)
        else:
            await self._out.close(ticket)
        reader.conclude()
        self._sender.got_through()

    async def _download(self, ticket: Ticket, status: Status, reader: Reader) -> int:
        """Gives how many results are lacking. A batch that was cut short need not list what it never ran."""
        expected = status.succeeded if status.cut_short else len(ticket.items)

        async def read_through() -> None:
            async with aclosing(self._context.api.outcomes(status)) as outcomes:
                async for outcome in outcomes:
                    reader.read(outcome)
                    await self._books.flush(if_full=True)

        for tries in range(1, _DOWNLOADS_OF_NOTHING + 1):
            await self._follower.fetch(ticket, read_through)
            if reader.n_seen >= expected or (reader.n_seen and tries >= _DOWNLOADS):
                return max(0, expected - reader.n_seen)
            await self._context.pause(tries)
        raise Gone("nothing in them can be read")

    async def _leave_the_rest(self, ticket: Ticket) -> None:
        await self._books.flush()
        await self._context.save(ticket)
        self._out.leave(ticket)
        self._context.note(f"{self._context.name_of(ticket)} also holds replies that this command does not ask for.")

    async def _lose(self, ticket: Ticket, gone: Gone) -> None:
        """It was probably paid for, so its requests are never sent again by the run that first finds it gone."""
        context, name = self._context, self._context.name_of(ticket)
        await self._books.flush()
        if ticket.missed and not gone.other_key:
            context.note(
                f"giving up {name}, which cannot be found ({gone}). What it lacks is drawn, and paid for, again."
            )
            return await self._out.withdraw(ticket, maybe_billed=True)
        if gone.other_key:
            folder = context.session.folder.location
            context.fail(
                f"{name} was sent with another key, and this one cannot reach it ({gone}). Set that key again. To give "
                f"the batch up and pay for its replies again, delete {ticket.name} in {folder}."
            )
        else:
            ticket.missed = True
            await context.save(ticket)
            what = f"no longer has {name} or its results" if ticket.batch_id else f"does not list {name}"
            context.fail(
                f"the provider {what} ({gone}). It may have been billed. "
                "Running again looks once more, and then draws its replies anew, at a cost."
            )
        self._out.leave(ticket)
        return None

    def _say_what_is_out(self) -> None:
        if self._out.tickets:
            message = f"left running at the provider: {self._out.names()}. The same command collects the replies."
            self._context.report(Failure("block", f"{self._context.model}: {message}"))
