"""How many replicas a backlog deserves."""

import math

from woc_ray.sampling.dispatch import Roll

_MOST_WAITING = 16  # replicas asked for beyond those that have a place
_LEAST_SHARE = 16  # samples, without which a replica is not worth starting even when asked for


class Scaler:
    def __init__(self, asked: int | None, grows: bool, now: float) -> None:
        """`asked` replicas start at once. Otherwise one does, and if the model `grows`, more follow."""
        self._asked, self._grows = asked, grows
        self._began = self._last = now
        self._start_seconds: float | None = None
        self._replica_seconds = 0.0

    def first(self, backlog: int) -> int:
        return max(1, min(self._asked or 1, math.ceil(backlog / _LEAST_SHARE)))

    def wanted(self, roll: Roll, backlog: int, now: float, *, has_room: bool) -> int:
        """Never fewer than have a place: Serve would choose which to stop, and it might be a busy one."""
        placed = roll.running + roll.loading
        self._replica_seconds += roll.running * (now - self._last)
        if has_room and not placed and self._start_seconds is None:
            self._began += now - self._last  # waiting for another model's GPU is no part of a start
        self._last = now
        if roll.running and self._start_seconds is None:
            self._start_seconds = max(1.0, now - self._began)
        if self._asked or not (self._grows and roll.drawn and self._start_seconds):
            return max(placed, self.first(backlog))
        # Each replica should work for at least as long as it took to start.
        seconds_of_work = backlog * self._replica_seconds / roll.drawn
        return max(1, placed, min(int(seconds_of_work / self._start_seconds), placed + _MOST_WAITING))
