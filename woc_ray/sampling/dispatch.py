"""One model's queue of blocks. Replicas take from it as they have room, so none idles while another has a queue."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from woc_ray.sampling.sampler import Readiness, WorkerLost
from woc_ray.types import Block, Failure

_MOST_FAILED_STARTS = 3  # in a row; one or two may be spot nodes taken away


@dataclass(frozen=True)
class Handout:
    blocks: dict[int, Block]
    ask_again_at: int  # samples left in the replica


@dataclass(frozen=True)
class Roll:
    """How a model's replicas are doing."""

    running: int
    loading: int
    longest_load: float  # seconds, of those that are loading
    drawn: int
    readiness: Readiness | None  # of the first to run
    why_not: str | None  # why no replica will draw for this model
    arrivals: int = 0


@dataclass
class _Ticket:
    block: Block
    outcome: asyncio.Future[Failure | None]


@dataclass
class _Seat:
    arrived_at: float = field(default_factory=time.monotonic)
    readiness: Readiness | None = None
    held: dict[int, _Ticket] = field(default_factory=dict)


class Dispatch:
    def __init__(self, model: str, first: Readiness | None = None) -> None:
        """`first` is given when this replaces a dispatch that has died."""
        self._model, self._first = model, first
        self._queue: deque[_Ticket] = deque()
        self._queued = self._drawn = self._arrivals = self._failed_starts = 0
        self._seats: dict[str, _Seat] = {}
        self._numbers = itertools.count()
        self._stocked = asyncio.Event()
        self._why_not: str | None = None
        self._stopped = False

    async def draw(self, block: Block) -> Failure | None:
        """Raises WorkerLost if the replica that took the block dies with it."""
        if self._stopped:
            return None
        self._queue.append(ticket := _Ticket(block, asyncio.get_running_loop().create_future()))
        self._queued += block.size
        self._stocked.set()
        return await asyncio.shield(ticket.outcome)

    def stop(self) -> None:
        """What no replica has taken yet stays missing."""
        self._stopped = True
        while self._queue:
            self._queue.popleft().outcome.set_result(None)

    def roll(self) -> Roll:
        loads = [time.monotonic() - seat.arrived_at for seat in self._seats.values() if not seat.readiness]
        running = len(self._seats) - len(loads)
        return Roll(running, len(loads), max(loads, default=0), self._drawn, self._first, self._why_not, self._arrivals)

    def arrive(self, replica: str) -> None:
        self._seats[replica] = _Seat()
        self._arrivals += 1

    def begin(self, replica: str, readiness: Readiness) -> None:
        self._first = self._first or readiness
        for name, value in readiness.served.items():
            if value != (first := self._first.served.get(name)):
                self._why_not = (
                    f"Two replicas of {self._model} differ: the {name} is {first} on one and {value} on another. "
                    "Mixing them would bias the results. Fix it with --engine-arg dtype=, or name one accelerator."
                )
                raise WorkerLost(self._why_not)
        self._seat(replica).readiness, self._failed_starts = readiness, 0

    def leave(self, replica: str, why: str, *, refused: bool = False) -> None:
        """`refused` says that the engine itself would not load, which trying again will not change."""
        if (seat := self._seats.pop(replica, None)) is None:
            return
        for ticket in seat.held.values():
            ticket.outcome.set_exception(WorkerLost(why))
        if not (seat.readiness or self.roll().running):
            self._failed_starts += 1
            if (refused and not self._first) or self._failed_starts >= _MOST_FAILED_STARTS:
                self._why_not = self._why_not or (why if refused else self._died_loading(why))

    async def take(self, replica: str, load: int) -> Handout:
        """Waits for at least one block. `load` is how many samples the replica has yet to finish."""
        while not self._queue:
            self._stocked.clear()
            await self._stocked.wait()
        seat, blocks = self._seat(replica), dict[int, Block]()
        assert seat.readiness
        places = seat.readiness.places
        others = sum(other.readiness.places for other in self._seats.values() if other.readiness) - places
        # Work in hand hides the wait for the next handout, but only what no other replica could use is given for that.
        while self._queue and (not blocks or load + self._queue[0].block.size <= self._limit(places, others)):
            seat.held[number := next(self._numbers)] = ticket = self._queue.popleft()
            blocks[number] = ticket.block
            load += ticket.block.size
            self._queued -= ticket.block.size
        return Handout(blocks, places if self._queued >= others else places - seat.readiness.largest_block)

    def finish(self, replica: str, outcomes: Mapping[int, Failure | None]) -> None:
        for number, failure in outcomes.items():
            ticket = self._seat(replica).held.pop(number)
            self._drawn += ticket.block.size
            ticket.outcome.set_result(failure)

    def _limit(self, places: int, others: int) -> int:
        return 2 * places if self._queued >= others + places else places

    def _seat(self, replica: str) -> _Seat:
        if replica not in self._seats:
            raise WorkerLost("it was taken for dead, and its blocks have gone to others")
        return self._seats[replica]

    def _died_loading(self, why: str) -> str:
        return f"{self._model} could not start: it died while loading, most often for want of memory. Ray says: {why}"
