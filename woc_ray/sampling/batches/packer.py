"""Filling a batch, as far as the provider's limits, its queue and the cost cap allow."""

import secrets
from collections.abc import Collection

from woc_ray.sampling.batches.backlog import Backlog
from woc_ray.sampling.batches.books import Books
from woc_ray.sampling.batches.context import Context
from woc_ray.store.tickets import Item, Ticket

MOST_BYTES = 64_000_000  # well within both providers' limits, since a batch is built in memory
MOST_AWAITED = 500_000  # replies, which bounds the tickets in memory


class NoMoney(Exception):
    """Not one more request fits under the cost cap."""

    def __init__(self, least: float) -> None:
        self.least = least


class Packer:
    def __init__(self, context: Context, books: Books, backlog: Backlog) -> None:
        self._context, self._books, self._backlog = context, books, backlog
        self.max_requests = context.api.max_requests  # in one batch
        self.queue = MOST_AWAITED  # requests in all batches together
        self._said_capped = False

    async def pack(self, out: Collection[Ticket]) -> tuple[Ticket, list[bytes]] | None:
        """The next batch, with its ticket on disk and its money set aside. None if there is nothing, or no room."""
        context, token = self._context, secrets.token_hex(8)
        ways, key_check = context.backend.capabilities(), context.key_check(token)
        ticket = Ticket(token=token, model=context.model, key_check=key_check, ways=ways, items=[])
        lines = self._fill(ticket, out)
        if not lines:
            return None
        await context.save(ticket)
        least = self._priced(ticket.items[0]._replace(n=1)).worst
        budget = await self._books.open(ticket, least)
        if budget is None:
            context.session.folder.delete(ticket.name)
            raise NoMoney(least)
        if budget < sum(item.worst for item in ticket.items):
            self._trim(ticket, lines, budget)
        self._backlog.take(ticket.items)
        return ticket, lines

    def _fill(self, ticket: Ticket, out: Collection[Ticket]) -> list[bytes]:
        room = min(self.max_requests, self.queue - sum(len(each.items) for each in out))
        replies, size = sum(item.n for each in out for item in each.items), 0
        lines: list[bytes] = []
        for item in self._backlog.items():
            line = self._line(ticket, len(lines), item)
            size, replies = size + len(line), replies + item.n
            if len(lines) >= room or replies > MOST_AWAITED or (lines and size > MOST_BYTES):
                break
            lines.append(line)
            ticket.items.append(self._priced(item))
        return lines

    def _trim(self, ticket: Ticket, lines: list[bytes], budget: float) -> None:
        kept = 0
        while kept < len(lines) - 1 and ticket.items[kept].worst <= budget:
            budget -= ticket.items[kept].worst
            kept += 1
        last = ticket.items[kept]
        while last.n > 1 and last.worst > budget:
            last = self._priced(last._replace(n=last.n - 1))
        del ticket.items[kept:], lines[kept:]
        if last.worst <= budget:
            lines.append(self._line(ticket, kept, last))
            ticket.items.append(last)
        self._books.release_unpromised(ticket)
        if not self._said_capped:
            self._said_capped = True
            self._context.note(
                "--max-cost has room for only some of the requests if each ran to its token cap. "
                "More follow as money comes back, which can take several batches."
            )

    def _priced(self, item: Item) -> Item:
        return item._replace(worst=self._books.worst(self._backlog.request(item)))

    def _line(self, ticket: Ticket, position: int, item: Item) -> bytes:
        body = self._context.backend.body(self._backlog.request(item))
        return self._context.api.line(ticket.request_id(position), body)
