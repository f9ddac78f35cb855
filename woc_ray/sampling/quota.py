"""An API model's gate: one budget of requests and tokens, on which samples, retries and extractions all draw."""

import random
import time
from dataclasses import replace

from woc_ray.backends.base import ModelSpec, RequestFailed
from woc_ray.backends.hosted.client import ApiBackend
from woc_ray.backends.hosted.tokens import USUAL_REPLY_TOKENS, PromptSizes
from woc_ray.sampling.gates import Places, Result
from woc_ray.sampling.pace import FoundLimit, Meter
from woc_ray.types import Completion, Request

WINDOW = 8192
_AFTER_FIRST_ANSWER, _MOST_WITHOUT_LIMITS = 16, 256  # requests in flight
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_FAULTS_BEFORE_PAUSING = 6
# Seconds. Were the whole flight to go at once after a pause, all of it would be gone before a refusal could stop it.
_GAP_AFTER_PAUSE, _GAPS_LAST = 0.002, 0.5


class Quota:
    window = WINDOW

    def __init__(self, spec: ModelSpec, backend: ApiBackend, sizes: PromptSizes) -> None:
        model = spec.model
        self._model, self._backend, self._sizes = model, backend, sizes
        self._charges_the_cap = backend.info.counts_max_tokens
        self._given = {name: limit for name, limit in [("requests", model.rpm), ("tokens", model.tpm)] if limit}
        self._meters = {name: Meter(limit) for name, limit in self._given.items()}
        self._found = FoundLimit()
        # The first request goes alone where it has to show the limits or, under a cost cap, how the server bills.
        self._places = Places(backend.info.concurrency if model.rpm and spec.max_cost is None else 1, self._free_at)
        self._charged: dict[int, dict[str, float]] = {}
        self._answers = self._faults_in_a_row = self._pauses_in_a_row = 0
        self._paused_until = self._gap_until = self._slowed_at = self._slowest = 0.0
        self._mean_output: float | None = None

    async def enter(self, request: Request, priority: int) -> Request:
        return await self._places.take(priority, lambda: self._admit(request))

    def timeout(self, request: Request) -> float:
        return max(self._model.timeout or 20 + request.max_tokens / 20, 3 * self._slowest)

    def leave(self, request: Request, result: Result, sent_at: float) -> None:
        charged = self._charged.pop(id(request))
        if result:
            self._learn_limits(result.limits, charged, sent_at)
        if isinstance(result, Completion):
            self._answered(request, result, charged, sent_at)
        elif result and result.kind in ("throttled", "overloaded", "transient", "timeout"):
            self._slow_down(result, sent_at)
        self._places.give_back()

    def _free_at(self) -> float:
        paced = (meter.free_at for meter in self._meters.values())
        return max(self._paused_until, self._gap_until, self._found.free_at, *paced)

    def _admit(self, request: Request) -> Request:
        for name, meter in self._meters.items():
            require_fit(request, self._sizes, self._charges_the_cap, name, meter.per_minute)
        request = replace(request, n=self._choices(request))
        self._charge(request, time.monotonic())
        return request

    def _choices(self, request: Request) -> int:
        most = self._backend.info.max_choices if self._answers else min(2, self._backend.info.max_choices)
        if tokens := self._meters.get("tokens"):
            # A second's worth keeps the pace even. Up to the prompt's size, more choices are not charged at all.
            most = min(most, int(max(tokens.per_minute / 60, self._sizes.expected(request)) // request.max_tokens))
        return max(1, min(request.n, most))

    def _charge(self, request: Request, now: float) -> None:
        amounts = charges(request, self._sizes, self._charges_the_cap, self._mean_output)
        for name, meter in self._meters.items():
            meter.charge(amounts[name], now)
        self._found.charge(now)
        if now < self._paused_until + _GAPS_LAST:
            self._gap_until = now + _GAP_AFTER_PAUSE
        self._charged[id(request)] = amounts

    def _learn_limits(self, limits: dict[str, float], charged: dict[str, float], sent_at: float) -> None:
        for name, limit in limits.items():
            if name not in self._meters:
                self._meters[name] = Meter(limit)
                if charged[name] <= limit:  # else the news that no request fits would wait for minutes
                    self._meters[name].charge(charged[name], sent_at)
            self._meters[name].per_minute = min(limit, self._given.get(name, limit))

    def _answered(self, request: Request, completion: Completion, charged: dict[str, float], sent_at: float) -> None:
        self._found.accepted()
        self._slowest = max(self._slowest, time.monotonic() - sent_at)
        self._faults_in_a_row = self._pauses_in_a_row = 0
        self._answers += 1
        # Under a stated limit the pace alone holds requests back; without one, the flight doubles each round trip.
        most = self._backend.info.concurrency if self._meters or self._model.concurrency else _MOST_WITHOUT_LIMITS
        first = most if self._meters else _AFTER_FIRST_ANSWER
        self._places.size = min(most, first if self._answers == 1 else self._places.size + 1)
        if usage := completion.usage:
            self._sizes.learn(request, usage)
            if not self._charges_the_cap:
                mean = usage.output_tokens if self._mean_output is None else self._mean_output
                self._mean_output = mean + (usage.output_tokens - mean) / 10
                actual = _amounts(usage.input_tokens - usage.cache_read_tokens, usage.output_tokens)
                for name, meter in self._meters.items():
                    meter.correct(actual[name] - charged[name])

    def _slow_down(self, failure: RequestFailed, sent_at: float) -> None:
        now = time.monotonic()
        self._faults_in_a_row += 1
        if failure.kind == "throttled":
            self._found.refused(now)
        elif failure.kind == "transient" and self._faults_in_a_row < _FAULTS_BEFORE_PAUSING:
            return
        is_news = sent_at >= self._slowed_at  # what was already in flight says nothing about the new pace
        if is_news:
            self._slowed_at = now
            self._places.size = max(1, min(self._places.size, max(self._places.taken, _AFTER_FIRST_ANSWER)) * 0.7)
        if failure.kind == "throttled" or self._faults_in_a_row >= _FAULTS_BEFORE_PAUSING:
            own = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2.0 ** min(self._pauses_in_a_row, 10)) * is_news
            trusted = failure.retry_after is not None and self._pauses_in_a_row < 3
            pause = (failure.retry_after or 0) if trusted else max(own, failure.retry_after or 0)
            self._paused_until = max(self._paused_until, now + pause * random.uniform(1, 1.05))
            self._pauses_in_a_row += is_news


def charges(request: Request, sizes: PromptSizes, charges_the_cap: bool, output: float | None) -> dict[str, float]:
    """What the provider will count against each limit. `output` is the usual length of a reply, if known."""
    if charges_the_cap:
        prompt, cap = sizes.expected(request), request.n * request.max_tokens
        return _amounts(prompt, cap) | {"tokens": max(prompt, cap)}
    return _amounts(sizes.expected(request, uncached=True), min(request.max_tokens, output or USUAL_REPLY_TOKENS))


def require_fit(request: Request, sizes: PromptSizes, charges_the_cap: bool, meter: str, per_minute: float) -> None:
    if meter == "requests":
        return
    needed = charges(replace(request, n=1), sizes, charges_the_cap, output=1)[meter]
    if needed > per_minute:
        raise RequestFailed(
            "fatal" if charges_the_cap and needed == request.max_tokens else "rejected",
            f"one request counts as {needed:,.0f} tokens, and the limit is {per_minute:,.0f} a minute, so it can "
            "never be sent. Raise --tpm or the account's limit, or start a new run with a lower --max-tokens.",
        )


def _amounts(prompt: float, output: float) -> dict[str, float]:
    return {"requests": 1, "input_tokens": prompt, "output_tokens": output, "tokens": prompt + output}
