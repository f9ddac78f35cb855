"""One crowd's running counts, which depend on the samples and never on the order in which they arrive."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from woc_ray.stopping import Margin, Stopper
from woc_ray.types import GREEDY_INDEX


class Outcome(NamedTuple):
    value: float | None
    label: str | None
    status: str
    ending: str
    source: str | None


class Stretch(NamedTuple):
    """The outcomes at consecutive indexes, by column."""

    first_index: int
    values: list[float | None]
    labels: list[str | None]
    kinds: list[tuple[str, str, str | None]]

    @property
    def indexes(self) -> range:
        return range(self.first_index, self.first_index + len(self.kinds))


class Tally:
    """Counts the contiguous prefix of indexes. Short replies arrive first, so later indexes wait in `ahead`."""

    def __init__(self, until: Margin | None = None, until_from: int = 0) -> None:
        """With a margin, the prefix ends where it is first that well settled, but not before `until_from`."""
        self._stopper, self._until_from = Stopper(until) if until else None, until_from
        self.stopping_index: int | None = None
        self.frontier = 0  # every index below is counted or given up
        self.ahead: dict[int, Outcome] = {}
        self.given_up: set[int] = set()
        self.values: Counter[float] = Counter()
        self.labels: Counter[str] = Counter()
        self.kinds: Counter[tuple[str, str, str | None]] = Counter()
        self.greedy: Outcome | None = None
        self.greedy_unavailable: str | None = None

    @property
    def n(self) -> int:
        return self.kinds.total()

    @property
    def n_stored(self) -> int:
        return self.n + len(self.ahead) + bool(self.greedy)

    @property
    def horizon(self) -> int | None:
        """Under a margin, the index below which a sample is unlikely to be wasted."""
        if self._stopper is None or self.stopping_index is not None:
            return self.stopping_index
        wanted = self._stopper.samples_wanted()
        with_the_unreadable = wanted * (self.n + 1) // (self._stopper.n + 1)
        return max(self._until_from, self.frontier + max(1, wanted, min(with_the_unreadable, self.frontier)))

    def has(self, index: int) -> bool:
        if index == GREEDY_INDEX:
            return self.greedy is not None
        return index in self.ahead or (index < self.frontier and index not in self.given_up)

    def add(self, index: int, outcome: Outcome) -> None:
        if self.has(index):
            return
        self.given_up.discard(index)
        if index == GREEDY_INDEX:
            self.greedy = outcome
        elif index < self.frontier:
            self._count(outcome)
        else:
            self.ahead[index] = outcome
            self._advance()

    def add_stretch(self, stretch: Stretch) -> None:
        """The same as adding each outcome in turn, but far quicker where they simply extend the prefix."""
        indexes, (first_index, values, labels, kinds) = stretch.indexes, stretch
        is_next = first_index == self.frontier and not self._stopper
        if not (is_next and self.ahead.keys().isdisjoint(indexes) and self.given_up.isdisjoint(indexes)):
            for index, value, label, kind in zip(indexes, values, labels, kinds, strict=True):
                self.add(index, Outcome(value, label, *kind))
            return
        self.kinds.update(kinds)
        numbers = [value for value in values if value is not None]
        self.values.update(numbers)
        if len(numbers) < len(values):
            pairs = zip(values, labels, strict=True)
            self.labels.update([label for value, label in pairs if value is None and label is not None])
        self.frontier = indexes.stop
        self._advance()

    def give_up(self, index: int) -> None:
        if index != GREEDY_INDEX and not self.has(index):
            self.given_up.add(index)
            self._advance()

    def missing(self, n: int) -> Iterator[int]:
        """The indexes below n with no row, in order. Given-up ones are among them."""
        n = min(n, self.stopping_index or n)
        if self._lacks_greedy:
            yield GREEDY_INDEX
        yield from sorted(index for index in self.given_up if index < min(n, self.frontier))
        yield from (index for index in range(self.frontier, n) if index not in self.ahead)

    def n_missing(self, n: int) -> int:
        n = min(n, self.stopping_index or n)
        skipped = sum(index < min(n, self.frontier) for index in self.given_up)
        return self._lacks_greedy + skipped + max(0, n - self.frontier) - sum(index < n for index in self.ahead)

    def count(self, *, status: str | None = None, ending: str | None = None, source: str | None = None) -> int:
        wanted = (status, ending, source)
        return sum(
            count
            for kind, count in self.kinds.items()
            if all(want in (None, have) for want, have in zip(wanted, kind, strict=True))
        )

    @property
    def _lacks_greedy(self) -> bool:
        return self.greedy is None and self.greedy_unavailable is None

    def _advance(self) -> None:
        while self.stopping_index is None:
            if outcome := self.ahead.pop(self.frontier, None):
                self._count(outcome)
            elif self.frontier not in self.given_up:
                return
            self.frontier += 1
            if self._stopper and self._stopper.settled and self.frontier >= self._until_from:
                self.stopping_index = self.frontier

    def _count(self, outcome: Outcome) -> None:
        self.kinds[outcome[2:]] += 1
        if outcome.value is not None:
            self.values[outcome.value] += 1
            if self._stopper:
                self._stopper.add(outcome.value)
        elif outcome.label is not None:
            self.labels[outcome.label] += 1
