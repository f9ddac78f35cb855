"""Sending blocks to an actor in a bounded number of calls. This file needs no Ray.

A run of many small questions has thousands of blocks in flight, and Ray warns from 5,000 pending calls to one actor.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from woc_ray.errors import WocError, one_line
from woc_ray.sampling.planner import Block
from woc_ray.sampling.worker import WorkerLost
from woc_ray.types import Failure

Outcome = Failure | Exception | None  # what drawing a block returned or raised
_Waiting = tuple[Block, asyncio.Future[Outcome]]

MAX_CALLS = 1000


class BlockCalls:
    """Gives each block a call of its own, and puts several in one only when there would be too many calls."""

    def __init__(self, call: Callable[[list[Block]], Awaitable[Sequence[Outcome]]], peers: set["BlockCalls"]) -> None:
        """`peers` is shared by all that call the same actor. Those that have calls pending divide the limit."""
        self._call, self._peers = call, peers
        self._waiting: deque[_Waiting] = deque()
        self._calls: set[asyncio.Task[None]] = set()
        self._n_blocks = 0

    async def draw(self, block: Block) -> Failure | None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._send)  # by then, the blocks that were planned with this one have arrived too
        result: asyncio.Future[Outcome] = loop.create_future()
        self._waiting.append((block, result))
        self._n_blocks += 1
        try:
            outcome = await result
        finally:
            self._n_blocks -= 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        self._waiting.clear()
        for task in self._calls:
            task.cancel()

    def _send(self) -> None:
        self._peers.add(self)
        limit = math.ceil(MAX_CALLS / len(self._peers))
        size = max(1, math.ceil(self._n_blocks / limit))
        while self._waiting and len(self._calls) < limit:
            taken = [self._waiting.popleft() for _ in range(min(size, len(self._waiting)))]
            if group := [(block, result) for block, result in taken if not result.cancelled()]:
                self._calls.add(task := asyncio.create_task(self._call_with(group)))
                task.add_done_callback(self._call_ended)
        if not self._calls:
            self._peers.remove(self)

    async def _call_with(self, group: list[_Waiting]) -> None:
        try:
            outcomes = await self._call([block for block, _ in group])
        except Exception as error:
            outcomes = [error] * len(group)
        for (_, result), outcome in zip(group, outcomes, strict=True):
            if not result.cancelled():
                result.set_result(outcome)

    def _call_ended(self, task: asyncio.Task[None]) -> None:
        self._calls.remove(task)
        self._send()


async def draw_each(draw: Callable[[Block], Awaitable[Failure | None]], blocks: Sequence[Block]) -> list[Outcome]:
    """Draw the blocks of one call side by side, in the actor. An error in one leaves the others their results."""

    async def outcome_of(block: Block) -> Outcome:
        try:
            return await draw(block)
        except (WocError, WorkerLost) as error:
            return error
        except Exception as error:
            return WorkerLost(one_line(error))

    return await asyncio.gather(*map(outcome_of, blocks))
