"""Deciding when a request may be sent: when an engine has room, or when an API's rate limits allow it."""

import asyncio
import heapq
import itertools
import logging
import math
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from woc_ray.backends.base import BackendInfo, RequestFailed
from woc_ray.backends.hosted.costs import USUAL_REPLY_TOKENS, PromptSizes
from woc_ray.sampling.crowd import SMALL_CROWD
from woc_ray.sampling.retry import SERVER_FAULTS, RetryPolicy
from woc_ray.study import Model, label_of
from woc_ray.types import Completion, Request

log = logging.getLogger(__name__)

Result = Completion | RequestFailed | None  # None if the request was dropped before an answer came

# Providers may enforce a minute's limit by the second, and one refusal costs a pause, so a little is left unused.
SHARE_USED = 0.975
_MAX_SHARE_AT_ONCE = 0.2  # of a minute's tokens, for one request
FIRST_CHOICES = 2  # in the first request: enough to show what the server does with `n`
MAX_BURST = 32  # requests
_CATCH_UP = 0.02  # seconds of lateness that the next request may make up
_CONCURRENCY_AFTER_FIRST_ANSWER, _MAX_CONCURRENCY_WITHOUT_LIMITS = 16, 256
_FAULTS_BEFORE_PAUSING = 6


class Limiter(Protocol):
    window: int  # how many samples the driver should keep in flight

    async def acquire(self, request: Request, priority: int, *, first_alone: bool) -> Request:
        """Wait for a turn, the lowest priority first, and return the request to send, perhaps with a lower `n`.

        With `first_alone`, the first request goes alone even if the limits are known.
        """

    def timeout(self, request: Request) -> float | None:
        """Return how many seconds a first try may take."""

    def release(self, request: Request, result: Result, sent_at: float) -> None: ...


class PrioritySemaphore:
    """A semaphore whose size can change. It serves the lowest priority first, and nobody before `free_at()`."""

    def __init__(self, size: float, free_at: Callable[[], float] = lambda: 0) -> None:
        self.size, self._free_at = size, free_at
        self.in_use = 0
        self._waiters: list[tuple[int, int, Callable[[], Request], asyncio.Future[Request]]] = []
        self._order = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._in_burst = 0  # admitted during this turn of the event loop

    async def acquire(self, priority: int, admit: Callable[[], Request]) -> Request:
        """Wait for a turn and return `admit()`. It is called before the next waiter's turn, so it can delay that."""
        turn: asyncio.Future[Request] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (priority, next(self._order), admit, turn))
        self._admit_waiters()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self.release()
            raise

    def release(self) -> None:
        """Free a place. A new `size` takes effect here."""
        self.in_use -= 1
        self._admit_waiters()

    def has_waiter_before(self, priority: int) -> bool:
        return bool(self._waiters) and self._waiters[0][0] < priority

    def _admit_waiters(self) -> None:
        # Requests that are sent back to back cost less CPU than interleaved ones. But storing a reply takes several
        # turns of the event loop, so a turn has to stay short even if the server answers at once.
        while self._waiters and self.in_use + 1 <= self.size and not self._timer and self._in_burst < MAX_BURST:
            if (wait := self._free_at() - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(wait, self._wake)
                return
            _, _, admit, turn = heapq.heappop(self._waiters)
            if not turn.done():
                if not self._in_burst:
                    asyncio.get_running_loop().call_soon(self._end_burst)
                self._in_burst += 1
                try:
                    turn.set_result(admit())
                    self.in_use += 1
                except Exception as failure:  # it belongs to this waiter, not to whoever freed the place
                    turn.set_exception(failure)

    def _end_burst(self) -> None:
        self._in_burst = 0
        self._admit_waiters()

    def _wake(self) -> None:
        self._timer = None
        self._admit_waiters()


class EngineLimiter:
    """Keeps an engine just full, with one sample a request so that each reply is stored as soon as it ends."""

    def __init__(self, concurrency: int) -> None:
        self._semaphore = PrioritySemaphore(concurrency)
        # A block counts as in flight until its longest reply ends, long after most of the others.
        self.window = 6 * concurrency

    async def acquire(self, request: Request, priority: int, *, first_alone: bool) -> Request:
        return await self._semaphore.acquire(priority, lambda: replace(request, n=1))

    def timeout(self, request: Request) -> None:
        return None  # the token cap ends every reply, however slow the machine

    def release(self, request: Request, result: Result, sent_at: float) -> None:
        self._semaphore.release()


class RateLimiter:
    """Paces an API model's requests. Samples, retries and extraction steps all count against the same limits."""

    window = 8192
    # For half a second after a pause, space requests 2 ms apart, so that a new 429 arrives before all are sent.
    gap_after_pause, gaps_last = 0.002, 0.5

    def __init__(self, model: Model, info: BackendInfo, sizes: PromptSizes, policy: RetryPolicy) -> None:
        self._model, self._info, self._sizes, self._policy = model, info, sizes, policy
        self._given = {name: limit for name, limit in [("requests", model.rpm), ("tokens", model.tpm)] if limit}
        self._meters = {name: Meter(limit) for name, limit in self._given.items()}
        self._stated: dict[str, float] = {}
        self._inferred = InferredLimit()
        # The first request goes alone, because its answer states the limits.
        self._semaphore = PrioritySemaphore(1, self._free_at)
        self._charged: dict[int, dict[str, float]] = {}
        self._answers = self._faults_in_a_row = self._pauses_in_a_row = 0
        self._paused_until = self._gap_until = self._slowed_at = self._slowest = 0.0
        self._mean_output: float | None = None

    def apply_settings(self, model: Model) -> None:
        """Take over the limits that a later run of a session gives. Those that it leaves out stay as they are."""
        settings = model.model_dump(include={"rpm", "tpm", "concurrency", "timeout"}, exclude_none=True)
        self._model = self._model.model_copy(update=settings)
        for name, limit in [("requests", model.rpm), ("tokens", model.tpm)]:
            if limit and limit != self._given.get(name):
                self._given[name] = limit
                self._meters.setdefault(name, Meter(limit)).per_minute = min(limit, self._stated.get(name, limit))
        if model.concurrency:
            self._info.concurrency = model.concurrency
            self._semaphore.size = min(self._semaphore.size, model.concurrency)

    async def acquire(self, request: Request, priority: int, *, first_alone: bool) -> Request:
        if self._model.rpm and not (first_alone or self._answers or self._slowed_at):
            self._semaphore.size = self._info.concurrency
        return await self._semaphore.acquire(priority, lambda: self._admit(request))

    def timeout(self, request: Request) -> float:
        return max(first_timeout(self._model, request), 3 * self._slowest)

    def release(self, request: Request, result: Result, sent_at: float) -> None:
        charged = self._charged.pop(id(request))
        if result:
            self._learn_limits(result.limits, charged, sent_at)
        if isinstance(result, Completion):
            self._speed_up(sent_at)
            self._correct_charges(request, result, charged)
        elif result and result.kind in SERVER_FAULTS:
            self._slow_down(result, sent_at)
        self._semaphore.release()

    def _free_at(self) -> float:
        paced = (meter.free_at for meter in self._meters.values())
        return max(self._paused_until, self._gap_until, self._inferred.free_at, *paced)

    def _admit(self, request: Request) -> Request:
        for name, meter in self._meters.items():
            require_fit(request, self._sizes, self._info, name, meter.per_minute)
        request, now = replace(request, n=self._choices(request)), time.monotonic()
        amounts = self._charged[id(request)] = charges(request, self._sizes, self._info, self._mean_output)
        for name, meter in self._meters.items():
            meter.charge(amounts[name], now)
        self._inferred.charge(now)
        if now < self._paused_until + self.gaps_last:
            self._gap_until = now + self.gap_after_pause
        return request

    def _choices(self, request: Request) -> int:
        is_first = not (self._answers or self._semaphore.in_use)
        most = min(FIRST_CHOICES, self._info.max_choices) if is_first else self._info.max_choices
        if tokens := self._meters.get("tokens"):
            # A second's worth of tokens keeps the pace even. Choices up to the prompt's size are not charged at all.
            allowance = max(tokens.per_minute / 60, self._sizes.expected(request))
            if request.n <= SMALL_CROWD:  # an uneven pace is better than paying for its prompt again
                allowance = max(allowance, tokens.per_minute * _MAX_SHARE_AT_ONCE)
            most = min(most, int(allowance // request.params.max_tokens))
        return max(1, min(request.n, most))

    def _learn_limits(self, limits: dict[str, float], charged: dict[str, float], sent_at: float) -> None:
        self._stated |= limits
        for name, limit in limits.items():
            if name not in self._meters:
                log.debug("%s: the server allows %g %s a minute", label_of(self._model), limit, name)
                self._meters[name] = Meter(limit)
                # A request above the whole limit is not charged, or the error for the next would wait for minutes.
                if charged[name] <= limit:
                    self._meters[name].charge(charged[name], sent_at)
            self._meters[name].per_minute = min(limit, self._given.get(name, limit))

    def _speed_up(self, sent_at: float) -> None:
        self._inferred.accepted()
        self._slowest = max(self._slowest, time.monotonic() - sent_at)
        self._faults_in_a_row = self._pauses_in_a_row = 0
        self._answers += 1
        # Under a stated limit, the pace alone holds requests back. Without one, concurrency doubles each round trip.
        most = self._info.concurrency if self._meters or self._model.concurrency else _MAX_CONCURRENCY_WITHOUT_LIMITS
        first = most if self._meters else _CONCURRENCY_AFTER_FIRST_ANSWER
        self._semaphore.size = min(most, first if self._answers == 1 else self._semaphore.size + 1)

    def _correct_charges(self, request: Request, completion: Completion, charged: dict[str, float]) -> None:
        """Replace our estimate of a request's tokens with the server's count, where its limit goes by that."""
        if usage := completion.usage:
            self._sizes.learn(request, usage)
            if not self._info.counts_max_tokens:
                mean = usage.output_tokens if self._mean_output is None else self._mean_output
                self._mean_output = mean + (usage.output_tokens - mean) / 10
                actual = _amounts(usage.input_tokens - usage.cache_read_tokens, usage.output_tokens)
                for name, meter in self._meters.items():
                    meter.correct(actual[name] - charged[name])

    def _slow_down(self, failure: RequestFailed, sent_at: float) -> None:
        now, semaphore = time.monotonic(), self._semaphore
        self._faults_in_a_row += 1
        if failure.kind == "throttled":
            self._inferred.refused(now)
        elif failure.kind == "transient" and self._faults_in_a_row < _FAULTS_BEFORE_PAUSING:
            return
        is_news = sent_at >= self._slowed_at  # what was already in flight says nothing about the new pace
        if is_news:
            self._slowed_at = now
            semaphore.size = max(1, min(semaphore.size, max(semaphore.in_use, _CONCURRENCY_AFTER_FIRST_ANSWER)) * 0.7)
            log.debug(
                "%s: slowing down to %d requests at once (%s)", label_of(self._model), semaphore.size, failure.kind
            )
        if failure.kind == "throttled" or self._faults_in_a_row >= _FAULTS_BEFORE_PAUSING:
            pause = failure.retry_after or 0
            if is_news and (failure.retry_after is None or self._pauses_in_a_row >= 3):  # the server's is too short
                pause = max(pause, self._policy.backoff(self._pauses_in_a_row))
            self._paused_until = max(self._paused_until, now + pause * random.uniform(1, 1.05))
            if is_news:
                self._pauses_in_a_row += 1
                log.debug("%s: pausing for %.2f s", label_of(self._model), pause)


class Meter:
    """One stated limit. Each charge pushes back the time at which the next request may go."""

    def __init__(self, per_minute: float) -> None:
        self.per_minute = per_minute
        self.free_at = -math.inf
        self._correction = 0.0

    def charge(self, amount: float, now: float) -> None:
        correction = max(self._correction, -amount / 2)  # spread a refund out, or it would cause a burst
        self._correction -= correction
        self.free_at = max(self.free_at, now - _CATCH_UP) + (amount + correction) * 60 / (self.per_minute * SHARE_USED)

    def correct(self, difference: float) -> None:
        self._correction += difference


_SHORT_CYCLE, _LONG_CYCLE, _MEMORY, _GROWTH_TIME = 4.0, 30.0, 300.0, 40.0  # seconds
_MIN_REQUESTS_IN_A_CYCLE = 100  # a limit taken from fewer would mostly be luck


class InferredLimit:
    """A request rate that the server does not state, inferred from its refusals.

    A server that refuses has no allowance left, so what it accepts from one refusal to a later one is its limit. The
    best such figure is kept, not the last: stray refusals would otherwise lower the rate without end.
    """

    def __init__(self) -> None:
        self.free_at = -math.inf
        self._rate: float | None = None
        self._refused_at = 0.0
        self._cycle_start: float | None = None
        self._accepted = self._refused = 0
        self._cycles: deque[tuple[float, float]] = deque()

    def rate(self, now: float) -> float:
        """Return the requests a second. It rises ever faster, in case the limit was set too low or has been raised."""
        return self._rate * (1 + ((now - self._refused_at) / _GROWTH_TIME) ** 2) if self._rate else math.inf

    def charge(self, now: float) -> None:
        self.free_at = max(self.free_at, now - _CATCH_UP) + 1 / self.rate(now)

    def accepted(self) -> None:
        self._accepted += 1

    def refused(self, now: float) -> None:
        self._refused_at = now
        if self._cycle_start is not None:
            self._refused += 1
            needed = _SHORT_CYCLE if self._accepted + self._refused >= _MIN_REQUESTS_IN_A_CYCLE else _LONG_CYCLE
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


def first_timeout(model: Model, request: Request) -> float:
    """Return how many seconds a request may take while the server's speed is not known."""
    return model.timeout or 20 + request.params.max_tokens / 20


def charges(request: Request, sizes: PromptSizes, info: BackendInfo, usual_output: float | None) -> dict[str, float]:
    """Return what the provider will count against each of its limits."""
    max_tokens = request.params.max_tokens
    if info.counts_max_tokens:
        prompt, output = sizes.expected(request), request.n * max_tokens
        return _amounts(prompt, output) | {"tokens": max(prompt, output)}
    return _amounts(sizes.expected(request, uncached=True), min(max_tokens, usual_output or USUAL_REPLY_TOKENS))


def require_fit(request: Request, sizes: PromptSizes, info: BackendInfo, meter: str, per_minute: float) -> None:
    """Raise RequestFailed if even one choice of the request counts as more than a whole minute's limit."""
    if meter == "requests":
        return
    needed = charges(replace(request, n=1), sizes, info, usual_output=1)[meter]
    if needed > per_minute:
        raise RequestFailed(
            "fatal" if info.counts_max_tokens and needed == request.params.max_tokens else "rejected",
            f"one request counts as {needed:,.0f} tokens, and the limit is {per_minute:,.0f} a minute, so it can "
            "never be sent. Raise --tpm or the account's limit, or start a new run with a lower --max-tokens.",
        )


def _amounts(prompt: float, output: float) -> dict[str, float]:
    return {"requests": 1, "input_tokens": prompt, "output_tokens": output, "tokens": prompt + output}
