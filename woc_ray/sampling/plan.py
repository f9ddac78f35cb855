"""Which blocks to draw next: lazily, and from whichever crowd is furthest behind."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence

from woc_ray.analysis.state import Key
from woc_ray.analysis.tally import Tally
from woc_ray.records import GREEDY_INDEX, Block, Crowd, Row

LARGEST_BLOCK = 128  # the most choices that OpenAI gives for one request
_FIRST_BLOCK = 8


def plan(
    crowds: Sequence[Crowd], n: int, tallies: Mapping[str, Tally], pending: Mapping[Key, Row], window: int
) -> Iterator[Block]:
    """All that these crowds lack. `window` is how many samples may be in flight, which the crowds have to share."""
    for crowd in crowds:
        if rows := tuple(row for (crowd_id, _), row in pending.items() if crowd_id == crowd.id):
            yield Block(crowd, pending=rows)
    fair_share = window // (2 * len(crowds))
    largest = min(LARGEST_BLOCK, max(1, fair_share, min(_FIRST_BLOCK, n // 16)))

    def blocks(crowd: Crowd) -> Iterator[Block]:
        missing = (index for index in tallies[crowd.id].missing(n) if (crowd.id, index) not in pending)
        return (Block(crowd, indexes) for indexes in runs(missing, largest))

    yield from heapq.merge(*map(blocks, crowds), key=lambda block: block.indexes.start)


def runs(indexes: Iterable[int], largest: int) -> Iterator[range]:
    """Consecutive indexes together. Early runs are short, so that a run stopped early has some of every crowd."""
    start = stop = None
    for index in indexes:
        if start is None or stop is None:
            start = index
        elif index != stop or start == GREEDY_INDEX or stop - start >= min(largest, max(_FIRST_BLOCK, start)):
            yield range(start, stop)
            start = index
        stop = index + 1
    if start is not None and stop is not None:
        yield range(start, stop)
