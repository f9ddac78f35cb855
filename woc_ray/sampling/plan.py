"""Which blocks to draw next: lazily, and from whichever crowd is furthest behind."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from woc_ray.store.state import Key
from woc_ray.store.tally import Tally
from woc_ray.types import GREEDY_INDEX, Block, Crowd, Row

LARGEST_BLOCK = 128  # the most choices that OpenAI gives for one request
_FIRST_BLOCK = 8


class Plan:
    """All that these crowds lack. A crowd that may stop early is planned only as far as its horizon."""

    def __init__(
        self, crowds: Sequence[Crowd], tallies: Mapping[str, Tally], pending: Mapping[Key, Row], largest: int
    ) -> None:
        self._crowds = {crowd.id: crowd for crowd in crowds}
        waiting = defaultdict(list)
        for (crowd_id, _), row in pending.items():
            waiting[crowd_id].append(row)
        self._extractions = [Block(crowd, pending=tuple(waiting[crowd.id])) for crowd in crowds if crowd.id in waiting]
        self._horizons = {crowd.id: tallies[crowd.id].horizon for crowd in crowds}
        self._runs = {crowd.id: runs(_undrawn(crowd, tallies[crowd.id], pending), largest) for crowd in crowds}
        self._next: list[tuple[int, int, str, range]] = []
        self._held_back: dict[str, range] = {}
        self._turns = itertools.count()
        for crowd in crowds:
            self._line_up(crowd.id, range(0))

    def next_block(self) -> Block | None:
        """None if nothing is to be drawn now, which `move_horizon` can change."""
        if self._extractions:
            return self._extractions.pop()
        while self._next:
            _, _, crowd_id, indexes = heapq.heappop(self._next)
            horizon = self._horizons[crowd_id]
            if allowed := indexes if horizon is None else indexes[: max(0, horizon - indexes.start)]:
                self._line_up(crowd_id, indexes[len(allowed) :])
                return Block(self._crowds[crowd_id], allowed)
            self._held_back[crowd_id] = indexes
        return None

    def has_horizon(self, crowd_id: str) -> bool:
        return self._horizons[crowd_id] is not None

    def move_horizon(self, crowd_id: str, horizon: int | None) -> None:
        self._horizons[crowd_id] = horizon
        if crowd_id in self._held_back:
            self._line_up(crowd_id, self._held_back.pop(crowd_id))

    def _line_up(self, crowd_id: str, rest: range) -> None:
        if indexes := rest or next(self._runs[crowd_id], None):
            heapq.heappush(self._next, (indexes.start, next(self._turns), crowd_id, indexes))


def block_size(crowds: Sequence[Crowd], window: int) -> int:
    """`window` is how many samples may be in flight, which the crowds have to share."""
    fair_share = window // (2 * len(crowds))
    return min(LARGEST_BLOCK, max(1, fair_share, min(_FIRST_BLOCK, crowds[0].n // 16)))


def _undrawn(crowd: Crowd, tally: Tally, pending: Mapping[Key, Row]) -> Iterator[int]:
    return (index for index in tally.missing(crowd.n) if (crowd.id, index) not in pending)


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
