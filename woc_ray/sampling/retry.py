"""When to send a request again, when to stop waiting for one, and when to give a model up."""

import asyncio
import random
import time
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter
from statistics import median

from woc_ray.backends.base import RequestFailed
from woc_ray.sampling.cancellation import Cancellation
from woc_ray.types import Completion

SERVER_FAULTS = ("transient", "timeout", "overloaded", "throttled")
ADAPTATIONS = ("adapted", "dropped", "unavailable")  # the backend has learnt to ask differently


@dataclass(frozen=True)
class RetryPolicy:
    """How often and for how long to try. Times are in seconds."""

    max_faults: Mapping[str, int]  # of one request, by kind of failure. Other kinds are never retried
    max_attempts: int  # of one request, whatever came of them
    first_backoff: float
    max_backoff: float
    backoff_factor: float
    max_outage: float  # of nothing but failures, after which the model is given up
    max_first_outage: float  # the same before any answer, so that a wrong address fails soon
    max_throttled: float  # the same where the failures are rate limits
    min_overdue: float  # before a request that has not shown up can count as lost

    def allows(self, kind: str, faults: int, attempts: int) -> bool:
        """Return whether to try again after `faults` failures of this kind, in `attempts` tries."""
        return faults < self.max_faults.get(kind, 0) and attempts < self.max_attempts

    def backoff(self, earlier_waits: int) -> float:
        return min(self.max_backoff, self.first_backoff * self.backoff_factor ** min(earlier_waits, 50))

    def delay(self, failure: RequestFailed, earlier_waits: int) -> float:
        """Return how long a live request waits before it is sent again."""
        if failure.kind in ADAPTATIONS or failure.kind == "throttled":
            return 0  # a throttled request waits in the rate limiter, with all the others
        return (failure.retry_after or 0) + self.backoff(earlier_waits) * random.uniform(0.5, 1)

    def outage_limit(self, kind: str, *, has_answered: bool) -> float:
        if kind == "throttled":
            return self.max_throttled
        return self.max_outage if has_answered or kind != "transient" else self.max_first_outage


LIVE_POLICY = RetryPolicy(
    max_faults={"transient": 10, "overloaded": 15, "timeout": 4, "throttled": 60} | dict.fromkeys(ADAPTATIONS, 20),
    max_attempts=200,
    first_backoff=0.25,
    max_backoff=10,
    backoff_factor=2,
    max_outage=120,
    max_first_outage=15,
    max_throttled=600,
    min_overdue=10,
)
BATCH_POLICY = RetryPolicy(
    max_faults=dict.fromkeys(SERVER_FAULTS, 5) | dict.fromkeys(ADAPTATIONS, 20),  # each try can take a day
    max_attempts=20,
    first_backoff=1,
    max_backoff=60,
    backoff_factor=1.4,
    max_outage=3600,
    max_first_outage=20,
    max_throttled=3600,
    min_overdue=10,
)

_MIN_OUTAGE_FAILURES = 4
_DEMOTE_STREAK, _GIVE_UP_STREAK, _GIVE_UP_TRIES = 3, 12, 5
_BEHIND_ALL_INDEXES = 1 << 40


class CircuitBreaker:
    """Tells stray faults from a question that always fails, and both from a server that is down."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._answers = self._outage_failures = 0
        self._outage_start = 0.0
        self._streaks: Counter[str] = Counter()  # each crowd's faults since its last answer
        self._answers_when_demoted: dict[str, int] = {}
        self._recoveries: dict[str, Cancellation] = {}

    def priority(self, crowd_id: str, index: int) -> int:
        """Return a request's place in line. A crowd that keeps failing goes last, or it would shut the others out."""
        return index + _BEHIND_ALL_INDEXES * (self._streaks[crowd_id] // _DEMOTE_STREAK)

    def recovery(self, crowd_id: str) -> Cancellation | None:
        """If the crowd goes last, return a switch that is set when it is next answered."""
        return self._recoveries.get(crowd_id)

    def answered(self, crowd_id: str) -> None:
        self._answers += 1
        self._outage_failures = 0
        self._streaks.pop(crowd_id, None)
        if recovery := self._recoveries.pop(crowd_id, None):
            recovery.set()

    def failed(self, crowd_id: str, failure: RequestFailed, tries: int) -> RequestFailed:
        """Return the failure, or a final one if it is one too many. `tries` counts this request's faults."""
        if failure.kind not in SERVER_FAULTS:
            return failure
        if not self._outage_failures:
            self._outage_start = time.monotonic()
        self._outage_failures += 1
        if failure.kind == "transient":
            self._streaks[crowd_id] += 1
            if self._streaks[crowd_id] == _DEMOTE_STREAK:
                self._answers_when_demoted[crowd_id] = self._answers
                self._recoveries[crowd_id] = Cancellation()
            always_fails = self._streaks[crowd_id] >= _GIVE_UP_STREAK and tries >= _GIVE_UP_TRIES
            if always_fails and self._answers > self._answers_when_demoted[crowd_id]:
                return RequestFailed("rejected", f"it keeps failing while other questions are answered: {failure}")
        seconds = time.monotonic() - self._outage_start
        limit = self._policy.outage_limit(failure.kind, has_answered=self._answers > 0)
        if self._outage_failures >= _MIN_OUTAGE_FAILURES and seconds > limit:
            return RequestFailed("fatal", f"every request has failed for {seconds:.0f} s, the last with: {failure}")
        return failure


_TIMES_A_FULL_REPLY, _TIMES_THE_SLOWEST = 4, 3
_MIN_REPLIES, _RECENT_REPLIES = 8, 500  # from which to take a speed
_MAX_STRAGGLER_SHARE = 0.02  # of the requests, or else a single one


class Stragglers:
    """Times out the last few requests early if they are stuck, and nothing else is left to do.

    Giving up on slow requests would favour short replies. So a request counts as stuck only after several times as
    long as a reply that fills the token cap would take, at the speed of the longest replies so far.
    """

    def __init__(self, min_wait: float) -> None:
        self.jobs = 0  # the requests that are in flight or have yet to be sent
        self._min_wait = min_wait
        self._in_flight: dict[asyncio.Timeout, tuple[int, float]] = {}  # each one's token cap, and when it was sent
        self._answers = self._replies = self._timed_out = 0
        self._slowest = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_REPLIES)  # tokens a reply, and seconds
        self._next_check: asyncio.TimerHandle | None = None

    def watch(self, deadline: asyncio.Timeout, max_tokens: int) -> None:
        self._in_flight[deadline] = max_tokens, time.monotonic()
        self._check_soon()

    def forget(self, deadline: asyncio.Timeout) -> None:
        self._in_flight.pop(deadline, None)

    def answered(self, completion: Completion, seconds: float) -> None:
        self._answers += 1
        self._slowest = max(self._slowest, seconds)
        if completion.usage and completion.usage.output_tokens:
            self._replies += len(completion.replies)  # a request's choices are generated in parallel
            self._recent.append((completion.usage.output_tokens / len(completion.replies), seconds))

    def max_wait(self, max_tokens: int) -> float:
        # Only the longest replies show how fast tokens come. A short one's time is mostly a fixed wait.
        longest = sorted(self._recent, key=itemgetter(0))[-max(_MIN_REPLIES, len(self._recent) // 10) :]
        full_reply = max_tokens * median(seconds / tokens for tokens, seconds in longest)
        return max(self._min_wait, _TIMES_A_FULL_REPLY * full_reply, _TIMES_THE_SLOWEST * self._slowest)

    def _check_soon(self) -> None:
        if self._in_flight and self._next_check is None:
            self._next_check = asyncio.get_running_loop().call_later(self._min_wait / 20, self._check)

    def _check(self) -> None:
        self._next_check = None
        are_few = self._timed_out + len(self._in_flight) <= max(1, _MAX_STRAGGLER_SHARE * self._answers)
        if are_few and self.jobs == len(self._in_flight) and self._replies >= _MIN_REPLIES:
            for deadline, (max_tokens, sent_at) in list(self._in_flight.items()):
                if time.monotonic() - sent_at > self.max_wait(max_tokens) and not deadline.expired():
                    deadline.reschedule(0)
                    self.forget(deadline)
                    self._timed_out += 1
        self._check_soon()
