"""The batches of one model that this run is waiting for."""

from woc_ray.sampling.batches.backlog import Backlog
from woc_ray.sampling.batches.books import Books
from woc_ray.sampling.batches.context import Context
from woc_ray.store.tickets import Ticket

_IDS_SHOWN = 3


class Outstanding:
    def __init__(self, context: Context, books: Books, backlog: Backlog) -> None:
        self._context, self._books, self._backlog = context, books, backlog
        self.tickets: dict[str, Ticket] = {}
        self.has_news = True  # whether there may be something to send, or room for it, that there was not before

    async def close(self, ticket: Ticket, *, maybe_billed: bool = False) -> None:
        await self._books.close(ticket, maybe_billed=maybe_billed)
        self.leave(ticket)

    async def withdraw(self, ticket: Ticket, *, maybe_billed: bool = False) -> None:
        """Close it with its requests still to be sent."""
        for item in ticket.items:
            self._backlog.put_back(item.crowd_id, item.indexes, item.attempt, item.faults)
        await self.close(ticket, maybe_billed=maybe_billed)

    def leave(self, ticket: Ticket) -> None:
        """Stop waiting for it. A ticket that is still on disk is a later run's to deal with."""
        self._books.forget(ticket)
        self.tickets.pop(ticket.token, None)
        self.has_news = True

    def names(self) -> str:
        names = [self._context.name_of(ticket) for ticket in self.tickets.values()]
        return ", ".join(names[:_IDS_SHOWN]) + f" and {len(names) - _IDS_SHOWN} more" * (len(names) > _IDS_SHOWN)
