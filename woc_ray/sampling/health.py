"""Telling stray faults from a question that always fails, and both from a server that is down."""

import time
from collections import Counter

from woc_ray.backends.base import RequestFailed
from woc_ray.sampling.halt import Halt

# Seconds of nothing but failures after which a model is given up. A wrong address should fail soon.
PATIENCE_AT_FIRST, PATIENCE, PATIENCE_WHEN_THROTTLED = 15.0, 120.0, 600.0
_OUTAGE_FAILURES = 4
_SUSPECT_STREAK, _HOPELESS_STREAK, _HOPELESS_TRIES = 3, 12, 5
_BEHIND_ALL_INDEXES = 1 << 40


class Health:
    def __init__(self) -> None:
        self._answers = self._outage_failures = 0
        self._outage_start = 0.0
        self._streaks: Counter[str] = Counter()  # of each crowd's faults
        self._answers_at_streak: dict[str, int] = {}
        self._recoveries: dict[str, Halt] = {}

    def priority(self, crowd_id: str, index: int) -> int:
        """A crowd that keeps failing waits behind the others, or its low indexes would shut them out."""
        return index + _BEHIND_ALL_INDEXES * (self._streaks[crowd_id] // _SUSPECT_STREAK)

    def recovery(self, crowd_id: str) -> Halt | None:
        """For a crowd that waits behind the others: a switch that is set when it is next answered."""
        return self._recoveries.get(crowd_id)

    def answered(self, crowd_id: str) -> None:
        self._answers += 1
        self._outage_failures = 0
        self._streaks.pop(crowd_id, None)
        if recovery := self._recoveries.pop(crowd_id, None):
            recovery.set()

    def failed(self, crowd_id: str, failure: RequestFailed, tries: int) -> RequestFailed:
        """The failure, or a graver one if it is one too many. `tries` counts the request's faults so far."""
        if failure.kind not in ("transient", "timeout", "overloaded", "throttled"):
            return failure
        if not self._outage_failures:
            self._outage_start = time.monotonic()
        self._outage_failures += 1
        if failure.kind == "transient":
            self._streaks[crowd_id] += 1
            if self._streaks[crowd_id] == _SUSPECT_STREAK:
                self._answers_at_streak[crowd_id] = self._answers
                self._recoveries[crowd_id] = Halt()
            hopeless = self._streaks[crowd_id] >= _HOPELESS_STREAK and tries >= _HOPELESS_TRIES
            if hopeless and self._answers > self._answers_at_streak[crowd_id]:
                return RequestFailed("rejected", f"it keeps failing while other questions are answered: {failure}")
        patience = PATIENCE if self._answers or failure.kind != "transient" else PATIENCE_AT_FIRST
        patience = PATIENCE_WHEN_THROTTLED if failure.kind == "throttled" else patience
        seconds = time.monotonic() - self._outage_start
        if self._outage_failures >= _OUTAGE_FAILURES and seconds > patience:
            return RequestFailed("fatal", f"every request has failed for {seconds:.0f} s, the last with: {failure}")
        return failure
