"""The batches' rows and money. A ledger row's id comes from its ticket, so that collecting twice books once."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import pyarrow as pa

from woc_ray.backends.hosted.prices import BATCH_PRICE_FACTOR, cost, highest_cost, prices_of
from woc_ray.backends.hosted.tokens import PromptSizes
from woc_ray.lazy import pc
from woc_ray.sampling.batches.context import Context
from woc_ray.sampling.halt import Halted
from woc_ray.sampling.reducer import Reducer
from woc_ray.store.log import REQUEST_LOG
from woc_ray.store.state import read_consistently
from woc_ray.store.tickets import Item, Ticket
from woc_ray.types import REQUESTS, SAMPLES, Request, Row, Usage, now

_FULL = 2000  # rows


class SharedCap:
    """Lets a model that finds the cap taken know whether to wait for another's batches."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.books: list[Books] = []

    @contextmanager
    def shared_with(self, books: "Books") -> Iterator["Books"]:
        self.books.append(books)
        try:
            yield books
        finally:
            self.books.remove(books)


class Books:
    def __init__(self, context: Context, reducer: Reducer, cap: SharedCap) -> None:
        self._context, self._reducer, self._cap = context, reducer, cap
        self._prices, self._sizes = prices_of(context.spec.model), PromptSizes(context.model)
        self._overrun = 1.0
        self._booked: dict[str, dict[str, float]] = {}  # for each open ticket, what each of its rows has reserved
        self._samples: list[Row] = []
        self._requests: list[Row] = []
        self.worth_waiting = False  # whether any money was still to come back when the cap last had no room

    async def recall(self, tickets: Collection[Ticket]) -> None:
        """Read what an earlier run booked for these."""
        self._booked = {ticket.token: {} for ticket in tickets}
        if tickets:
            await asyncio.to_thread(read_consistently, self._context.session.folder, self._read_booked)

    def worst(self, request: Request) -> float:
        if not self._prices:
            return 0.0
        most = highest_cost(self._prices, self._sizes.at_most(request), request.n * request.max_tokens)
        return self._overrun * BATCH_PRICE_FACTOR * most

    async def open(self, ticket: Ticket, least: float) -> float | None:
        """Set aside the most that the batch can cost, or what the cap has left. None if that is below `least`."""
        wanted, cap = sum(item.worst for item in ticket.items), self._context.spec.max_cost
        if cap is None or not wanted:
            self._booked[ticket.token] = {}
            if wanted:
                self.enter(ticket, "reserved", event="reservation", reserved=wanted)
            return wanted
        async with self._cap.turn:
            self.worth_waiting = any(books._booked for books in self._cap.books)
            share, request_id = max(least, min(wanted, cap / len(self._cap.books))), f"{ticket.token}-reserved"
            granted, _ = await self._reducer.reserve(ticket.model, least, share, cap, request_id)
            if granted:
                self._booked[ticket.token] = {request_id: granted}
        return granted or None

    def release_unpromised(self, ticket: Ticket) -> None:
        if (spare := self._held(ticket) - sum(item.worst for item in ticket.items)) > 1e-12:
            self.enter(ticket, "spare", event="reservation", reserved=-spare)

    def bill(self, item: Item, request: Request, usage: Usage | None) -> Row:
        """The ledger's columns for a request that was answered."""
        if usage is None:
            return {"cost_at_risk": item.worst or None}
        self._sizes.learn(request, usage)
        if not self._prices:
            return vars(usage)
        spent = BATCH_PRICE_FACTOR * cost(self._prices, usage)
        if spent > self.worst(request) * 1.001 > 0:  # this server bills past the token cap, so trust its bills instead
            self._overrun = min(1000.0, 2 * self._overrun * spent / self.worst(request))
        return vars(usage) | {"cost": spent}

    def enter(self, ticket: Ticket, suffix: object, **columns: object) -> None:
        """Add a row to the ledger, unless it is there."""
        row, booked = self._row(ticket, suffix, **columns), self._booked[ticket.token]
        if row["request_id"] not in booked:
            booked[row["request_id"]] = row.get("reserved") or 0.0
            self._requests.append(row)

    def add_event(self, request_id: str, **columns: object) -> None:
        self._requests.append(columns | {"request_id": request_id, "model": self._context.model, "created_at": now()})

    def add_sample(self, row: Row) -> None:
        self._samples.append(row)

    async def close(self, ticket: Ticket, *, maybe_billed: bool = False) -> None:
        """Release what the ticket still holds and, once every row is on disk, delete it."""
        held = self._held(ticket) or None
        risk = held if maybe_billed else None
        self.enter(ticket, "closed", event="batch_closed", reserved=held and -held, cost_at_risk=risk)
        await self.flush()
        await asyncio.to_thread(self._context.session.folder.delete, ticket.name)

    def forget(self, ticket: Ticket) -> None:
        self._booked.pop(ticket.token, None)

    async def flush(self, *, if_full: bool = False) -> None:
        waiting = max(len(self._samples), len(self._requests))
        if waiting < (_FULL if if_full else 1):
            return
        rows, session = self._samples, self._context.session
        samples, requests = (
            pa.RecordBatch.from_pylist(rows, SAMPLES),
            pa.RecordBatch.from_pylist(self._requests, REQUESTS),
        )
        self._samples, self._requests = [], []
        if failure := await self._reducer.add(samples, requests):
            self._context.report(failure)
            raise Halted
        session.state.add_requests(requests)
        session.state.add_samples(samples)
        for row in rows:
            if (key := (row["crowd_id"], row["sample_index"])) in session.state.pending:
                session.pending[key] = row
            else:
                session.pending.pop(key, None)

    def _held(self, ticket: Ticket) -> float:
        return sum(self._booked[ticket.token].values())

    def _row(self, ticket: Ticket, suffix: object, **columns: object) -> Row:
        where = {"request_id": f"{ticket.token}-{suffix}", "model": ticket.model, "batch_id": ticket.batch_id}
        return columns | where | {"created_at": now()}

    def _read_booked(self) -> None:
        for rows in REQUEST_LOG.scan(self._context.session.folder, ["request_id", "reserved"]):
            for token, booked in self._booked.items():
                mine = rows.filter(pc.starts_with(pc.field("request_id"), token))
                amounts = mine["reserved"].fill_null(0.0).to_pylist()
                booked.update(zip(mine["request_id"].to_pylist(), amounts, strict=True))
