"""Deciding when a request may be sent."""

import asyncio
import heapq
import itertools
from dataclasses import replace
from typing import Protocol

from woc_ray.backends.base import RequestFailed
from woc_ray.records import Completion, Request

Result = Completion | RequestFailed | None  # None: dropped before an answer came


class Gate(Protocol):
    window: int  # how many samples the driver should keep in flight

    async def enter(self, request: Request, priority: int) -> Request:
        """Wait for a turn, lowest priority first. Gives the request to send, which may be for fewer choices."""

    def timeout(self, request: Request) -> float | None:
        """Seconds that a first try may take."""

    def leave(self, request: Request, result: Result, sent_at: float) -> None: ...


class Places:
    """A semaphore whose size can change, and which serves the lowest priority first."""

    def __init__(self, size: float) -> None:
        self.size = size
        self.taken = 0
        self._waiters: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = itertools.count()

    async def take(self, priority: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, next(self._order), turn))
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back()
            raise

    def give_back(self) -> None:
        self.taken -= 1
        self._admit()

    def resize(self, size: float) -> None:
        self.size = size
        self._admit()

    def _admit(self) -> None:
        while self._waiters and self.taken + 1 <= self.size:
            _, _, turn = heapq.heappop(self._waiters)
            if not turn.done():
                self.taken += 1
                turn.set_result(None)


class EngineGate:
    """Keeps an engine full and no fuller, a sample a request, so that each reply is stored as soon as it ends."""

    def __init__(self, concurrency: int) -> None:
        self._places = Places(concurrency)
        # A block counts as in flight until its longest reply ends, when most of the others long have.
        self.window = 6 * concurrency

    async def enter(self, request: Request, priority: int) -> Request:
        await self._places.take(priority)
        return replace(request, n=1)

    def timeout(self, request: Request) -> None:
        return None  # the token cap ends every reply, however slow the machine

    def leave(self, request: Request, result: Result, sent_at: float) -> None:
        self._places.give_back()
