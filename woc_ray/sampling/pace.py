"""Spacing requests evenly, under limits that are stated or have to be found. Time is passed in."""

import math
from collections import deque

# Providers may enforce a minute's limit by the second, and one refusal costs a pause, so a little is left unused.
SHARE_USED = 0.975
_CATCH_UP = 0.02  # seconds of lateness that the next request may make up

_SHORTEST_CYCLE, _LONG_CYCLE, _MEMORY, _GROWTH_TIME = 4.0, 30.0, 300.0, 40.0  # seconds
_FEWEST_IN_A_CYCLE = 100  # requests; a limit taken from fewer would mostly be luck


class Meter:
    """One stated limit. Each charge pushes back the time at which the next request may go."""

    def __init__(self, per_minute: float) -> None:
        self.per_minute = per_minute
        self.free_at = -math.inf
        self._correction = 0.0

    def charge(self, amount: float, now: float) -> None:
        settled = max(self._correction, -amount / 2)  # a refund is spread out, lest it cause a burst
        self._correction -= settled
        self.free_at = max(self.free_at, now - _CATCH_UP) + (amount + settled) * 60 / (self.per_minute * SHARE_USED)

    def correct(self, difference: float) -> None:
        self._correction += difference


class FoundLimit:
    """A request rate found by being refused.

    A server that refuses has no allowance left, so what it accepts from one refusal to a later one is its limit. The
    best such figure is kept, not the last: stray refusals would otherwise talk the rate down without end.
    """

    def __init__(self) -> None:
        self.free_at = -math.inf
        self._rate: float | None = None
        self._refused_at = 0.0
        self._cycle_start: float | None = None
        self._accepted = self._refused = 0
        self._cycles: deque[tuple[float, float]] = deque()

    def rate(self, now: float) -> float:
        """Creeps up, then faster, in case the limit was found too low or has been raised."""
        return self._rate * (1 + ((now - self._refused_at) / _GROWTH_TIME) ** 2) if self._rate else math.inf

    def charge(self, now: float) -> None:
        self.free_at = max(self.free_at, now - _CATCH_UP) + 1 / self.rate(now)

    def accepted(self) -> None:
        self._accepted += 1

    def refused(self, now: float) -> None:
        self._refused_at = now
        if self._cycle_start is not None:
            self._refused += 1
            needed = _SHORTEST_CYCLE if self._accepted + self._refused >= _FEWEST_IN_A_CYCLE else _LONG_CYCLE
            if now - self._cycle_start < needed or not self._accepted:
                return
            if self._refused > self._accepted:
                self._cycles.clear()  # the limit has fallen
            self._cycles.append((now, self._accepted / (now - self._cycle_start)))
            while now - self._cycles[0][0] > _MEMORY:
                self._cycles.popleft()
            if self._rate or self._refused > self._accepted / 100:
                self._rate = SHARE_USED * max(rate for _, rate in self._cycles)
        self._cycle_start, self._accepted, self._refused = now, 0, 0
