"""Ending the wait for a stuck request when nothing else is left to do.

Giving up on slow requests favours short replies. So one counts as stuck only once it has taken several times as long as
a reply that fills the token cap would, at the speed of the longest replies so far, and only a few ever do.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from statistics import median

from woc_ray.types import Completion, Request

SHORTEST_WAIT = 10.0  # seconds
_TIMES_A_FULL_REPLY, _TIMES_THE_SLOWEST = 4, 3
_FEWEST_REPLIES, _REMEMBERED = 8, 500  # to take a speed from
_LARGEST_SHARE = 0.02  # of the requests, or else a single one


class Stragglers:
    def __init__(self, jobs: Callable[[], int]) -> None:
        """`jobs` counts the requests that are in flight or have yet to be sent."""
        self._jobs = jobs
        self._in_flight: dict[asyncio.Timeout, tuple[Request, float]] = {}
        self._answers = self._replies = self._ended = 0
        self._slowest = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)  # tokens a reply, and seconds
        self._next_look: asyncio.TimerHandle | None = None

    def sent(self, request: Request, deadline: asyncio.Timeout) -> None:
        self._in_flight[deadline] = request, time.monotonic()
        self._look_soon()

    def forget(self, deadline: asyncio.Timeout) -> None:
        self._in_flight.pop(deadline, None)

    def answered(self, completion: Completion, seconds: float) -> None:
        self._answers += 1
        self._slowest = max(self._slowest, seconds)
        if completion.usage and completion.usage.output_tokens:
            self._replies += len(completion.replies)  # which are made side by side
            self._recent.append((completion.usage.output_tokens / len(completion.replies), seconds))

    def patience(self, request: Request) -> float:
        # The longest replies show how fast tokens come. A short one's time is mostly a wait, which does not grow.
        longest = sorted(self._recent, key=itemgetter(0))[-max(_FEWEST_REPLIES, len(self._recent) // 10) :]
        full_reply = request.max_tokens * median(seconds / tokens for tokens, seconds in longest)
        return max(SHORTEST_WAIT, _TIMES_A_FULL_REPLY * full_reply, _TIMES_THE_SLOWEST * self._slowest)

    def _look_soon(self) -> None:
        if self._in_flight and self._next_look is None:
            self._next_look = asyncio.get_running_loop().call_later(SHORTEST_WAIT / 20, self._look)

    def _look(self) -> None:
        self._next_look = None
        are_few = self._ended + len(self._in_flight) <= max(1, _LARGEST_SHARE * self._answers)
        if are_few and self._jobs() == len(self._in_flight) and self._replies >= _FEWEST_REPLIES:
            for deadline, (request, sent_at) in list(self._in_flight.items()):
                if time.monotonic() - sent_at > self.patience(request) and not deadline.expired():
                    deadline.reschedule(0)
                    self.forget(deadline)
                    self._ended += 1
        self._look_soon()
