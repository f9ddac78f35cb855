"""Deciding when a request may be sent."""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from woc_ray.backends.base import RequestFailed
from woc_ray.types import Completion, Request

Result = Completion | RequestFailed | None  # None: dropped before an answer came
Admit = Callable[[], Request]  # gives the request to send, or raises RequestFailed


class Gate(Protocol):
    window: int  # how many samples the driver should keep in flight

    async def enter(self, request: Request, priority: int) -> Request:
        """Wait for a turn, lowest priority first. Gives the request to send, which may be for fewer choices."""

    def timeout(self, request: Request) -> float | None:
        """Seconds that a first try may take."""

    def leave(self, request: Request, result: Result, sent_at: float) -> None: ...


class Places:
    """A semaphore whose size can change, which serves the lowest priority first, and none before `free_at()`.

    All who may go are let in at once: requests that are sent one after another cost less CPU than interleaved ones.
    """

    def __init__(self, size: float, free_at: Callable[[], float] = lambda: 0) -> None:
        self.size, self._free_at = size, free_at
        self.taken = 0
        self._waiters: list[tuple[int, int, Admit, asyncio.Future[Request]]] = []
        self._order = itertools.count()
        self._alarm: asyncio.TimerHandle | None = None

    async def take(self, priority: int, admit: Admit) -> Request:
        """`admit` is called at the very moment of the turn, so it can put off the next one."""
        turn: asyncio.Future[Request] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, next(self._order), admit, turn))
        self._let_in()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self.give_back()
            raise

    def is_wanted_before(self, priority: int) -> bool:
        return bool(self._waiters) and self._waiters[0][0] < priority

    def give_back(self) -> None:
        """A new `size` takes effect here."""
        self.taken -= 1
        self._let_in()

    def _let_in(self) -> None:
        while self._waiters and self.taken + 1 <= self.size and not self._alarm:
            if (wait := self._free_at() - time.monotonic()) > 0:
                self._alarm = asyncio.get_running_loop().call_later(wait, self._wake)
                return
            _, _, admit, turn = heapq.heappop(self._waiters)
            if not turn.done():
                try:
                    turn.set_result(admit())
                    self.taken += 1
                except Exception as failure:  # it is this waiter's, not that of whoever freed the place
                    turn.set_exception(failure)

    def _wake(self) -> None:
        self._alarm = None
        self._let_in()


class EngineGate:
    """Keeps an engine full and no fuller, a sample a request, so that each reply is stored as soon as it ends."""

    def __init__(self, concurrency: int) -> None:
        self._places = Places(concurrency)
        # A block counts as in flight until its longest reply ends, when most of the others long have.
        self.window = 6 * concurrency

    async def enter(self, request: Request, priority: int) -> Request:
        return await self._places.take(priority, lambda: replace(request, n=1))

    def timeout(self, request: Request) -> None:
        return None  # the token cap ends every reply, however slow the machine

    def leave(self, request: Request, result: Result, sent_at: float) -> None:
        self._places.give_back()
