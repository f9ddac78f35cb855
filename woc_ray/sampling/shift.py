"""A replica's work: taking blocks from its model's dispatch whenever its engine has room."""

import asyncio
from collections.abc import Mapping
from typing import Protocol

from woc_ray.sampling.dispatch import Handout
from woc_ray.sampling.sampler import Sampler
from woc_ray.types import Block, Failure


class Source(Protocol):
    """The dispatch, as one replica sees it."""

    async def take(self, load: int) -> Handout: ...

    async def finish(self, outcomes: Mapping[int, Failure | None]) -> None: ...


class Shift:
    def __init__(self, sampler: Sampler, source: Source) -> None:
        self._sampler, self._source = sampler, source
        self._finished: dict[int, Failure | None] = {}
        self._news = asyncio.Event()

    async def work(self) -> None:
        """Until it is cancelled, or raises a group that holds WorkerLost."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._report())
            while True:
                handout = await self._source.take(self._sampler.load.size)
                for number, block in handout.blocks.items():
                    tasks.create_task(self._draw(number, block))
                await asyncio.sleep(0)  # for them to join the load
                await self._sampler.load.down_to(handout.ask_again_at)

    async def _draw(self, number: int, block: Block) -> None:
        failure = await self._sampler.draw(block)
        self._finished[number] = failure
        self._news.set()

    async def _report(self) -> None:
        while await self._news.wait():
            self._news.clear()
            finished, self._finished = self._finished, {}
            await self._source.finish(finished)
