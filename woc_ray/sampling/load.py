"""The samples that a worker has yet to finish."""

import asyncio

from woc_ray.store.state import Key
from woc_ray.types import Block, Row


class Load:
    def __init__(self) -> None:
        self._unfinished: set[Key] = set()
        self._mark = -1
        self._reached = asyncio.Event()

    @property
    def size(self) -> int:
        return len(self._unfinished)

    def add(self, block: Block) -> None:
        self._unfinished.update(_keys(block))

    def finish(self, row: Row) -> None:
        self._unfinished.discard((row["crowd_id"], row["sample_index"]))
        self._check()

    def drop(self, block: Block) -> None:
        self._unfinished.difference_update(_keys(block))
        self._check()

    async def down_to(self, mark: int) -> None:
        """For one waiter at a time."""
        self._mark = mark
        self._reached.clear()
        self._check()
        await self._reached.wait()

    def _check(self) -> None:
        if len(self._unfinished) <= self._mark:
            self._reached.set()


def _keys(block: Block) -> list[Key]:
    return [(block.crowd.id, index) for index in (*block.indexes, *(row["sample_index"] for row in block.pending))]
