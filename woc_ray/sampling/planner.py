"""Blocks, the unit of work, and the order in which they are drawn."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from woc_ray.sampling.crowd import Crowd
from woc_ray.sampling.reducer import Reducer
from woc_ray.store.state import Pending
from woc_ray.store.tally import Tally
from woc_ray.types import GREEDY_INDEX, Images, SampleRow

MAX_BLOCK = 128  # the most choices that OpenAI gives for one request
_FIRST_BLOCK = 8


@dataclass(frozen=True)
class RunContext:
    """What a worker needs of the run that a block is for. It travels with the block, so a model can serve any run."""

    id: str
    reducer: Reducer  # where the results go
    load_images: Callable[[], Awaitable[Images]]
    max_cost: float | None = None  # of the whole run, less what the ledger cannot price
    served_model: str | None = None  # what answered to this model's name in the stored requests


@dataclass(frozen=True)
class Block:
    """Consecutive indexes of a crowd to draw, or stored replies that still need the extraction step."""

    run: RunContext
    crowd: Crowd
    indexes: range = range(0)
    pending: tuple[SampleRow, ...] = ()
    has_samples: bool = False  # whether the folder already holds samples of the crowd
    losses: int = 0  # how often a worker has died with it

    @property
    def size(self) -> int:
        return len(self.indexes) + len(self.pending)

    @property
    def all_indexes(self) -> list[int]:
        return [*self.indexes, *(sample["sample_index"] for sample in self.pending)]

    def __str__(self) -> str:
        crowd, what = self.crowd, f"#{self.indexes.start} to #{self.indexes.stop - 1}"
        if self.pending:
            what = f"{len(self.pending)} to extract"
        return f"{crowd.model} on {crowd.question_id!r} ({crowd.variant}), {what}"


class Planner:
    """Yields what one model's crowds lack, lazily, and always from the crowd that is furthest behind.

    A crowd that may stop early is planned only up to its sample limit, which moves as its samples come in.
    """

    def __init__(
        self, run: RunContext, crowds: Sequence[Crowd], tallies: Mapping[str, Tally], pending: Pending, max_size: int
    ) -> None:
        self._run, self._tallies = run, tallies
        self._crowds = {crowd.id: crowd for crowd in crowds}
        by_crowd = defaultdict(list)
        for (crowd_id, _), sample in pending.items():
            by_crowd[crowd_id].append(sample)
        self._extractions = [
            Block(run, crowd, pending=tuple(by_crowd[crowd.id])) for crowd in crowds if crowd.id in by_crowd
        ]
        self._limits = {crowd.id: tallies[crowd.id].sample_limit for crowd in crowds}
        self._ranges = {
            crowd.id: index_ranges(undrawn(crowd, tallies[crowd.id], pending), max_size) for crowd in crowds
        }
        self._queue: list[tuple[int, int, str, range]] = []  # each crowd's next range, the lowest first
        self._over_the_limit: dict[str, range] = {}
        self._order = itertools.count()
        for crowd in crowds:
            self._enqueue(crowd.id, range(0))

    def next_block(self) -> Block | None:
        """Return the next block, or None if there is none until a sample limit moves."""
        if self._extractions:
            return self._extractions.pop()
        while self._queue:
            _, _, crowd_id, indexes = heapq.heappop(self._queue)
            limit = self._limits[crowd_id]
            if allowed := indexes if limit is None else indexes[: max(0, limit - indexes.start)]:
                self._enqueue(crowd_id, indexes[len(allowed) :])
                has_samples = self._tallies[crowd_id].n_stored > 0
                return Block(self._run, self._crowds[crowd_id], allowed, has_samples=has_samples)
            self._over_the_limit[crowd_id] = indexes
        return None

    def has_sample_limit(self, crowd_id: str) -> bool:
        return self._limits[crowd_id] is not None

    def set_sample_limit(self, crowd_id: str, limit: int | None) -> None:
        self._limits[crowd_id] = limit
        if crowd_id in self._over_the_limit:
            self._enqueue(crowd_id, self._over_the_limit.pop(crowd_id))

    def _enqueue(self, crowd_id: str, rest: range) -> None:
        if indexes := rest or next(self._ranges[crowd_id], None):
            heapq.heappush(self._queue, (indexes.start, next(self._order), crowd_id, indexes))


def block_size(crowds: Sequence[Crowd], window: int) -> int:
    """Return a size that lets all the crowds share the `window` of samples in flight."""
    fair_share = window // (2 * len(crowds))
    return min(MAX_BLOCK, max(1, fair_share, min(_FIRST_BLOCK, crowds[0].n // 16)))


def undrawn(crowd: Crowd, tally: Tally, pending: Pending) -> Iterator[int]:
    """Yield the crowd's indexes that have no reply yet."""
    return (index for index in tally.missing(crowd.n) if (crowd.id, index) not in pending)


def index_ranges(indexes: Iterable[int], max_size: int = MAX_BLOCK) -> Iterator[range]:
    """Group consecutive indexes. The first ranges are short, so that a run stopped early has some of every crowd."""
    start = stop = None
    for index in indexes:
        if start is None or stop is None:
            start = index
        elif index != stop or start == GREEDY_INDEX or stop - start >= min(max_size, max(_FIRST_BLOCK, start)):
            yield range(start, stop)
            start = index
        stop = index + 1
    if start is not None and stop is not None:
        yield range(start, stop)
