"""A worker's money: what its requests cost and, under a cap, their share of it.

Under a cap, a request is sent only when the most that it can cost has been reserved in the ledger. The reservation is
on disk first, so after a kill it still counts. Money is reserved for a few requests at a time, to spare the reducer.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from woc_ray.backends.base import ModelSpec, RequestFailed
from woc_ray.backends.hosted.prices import cost, highest_cost, prices_of
from woc_ray.backends.hosted.tokens import PromptSizes
from woc_ray.sampling.gates import Places, Result
from woc_ray.sampling.halt import Halt
from woc_ray.sampling.outbox import Outbox
from woc_ray.sampling.reducer import Reducer
from woc_ray.study import Prices
from woc_ray.types import Completion, Request

_REQUESTS_AHEAD, _SHARE_AHEAD = 64, 0.02
_POLL = 0.5


class Promise(NamedTuple):
    request: Request  # with fewer choices, if need be
    reserved: float | None  # the most that it can cost, under a cap


class Purse:
    def __init__(self, spec: ModelSpec, sizes: PromptSizes, reducer: Reducer, outbox: Outbox) -> None:
        self._model, self._cap, self._sizes = spec.model, spec.max_cost, sizes
        self._reducer, self._outbox = reducer, outbox
        self._held = 0.0  # reserved, and promised to no request
        self._enough = 0.0
        self._promises = 0
        self._overrun = 1.0
        self._turn, self._settled = Places(1), asyncio.Event()

    @cached_property
    def _prices(self) -> Prices | None:
        """Known under a cap. Without one, the price list can wait until a request has ended."""
        try:
            return prices_of(self._model)
        except Exception:  # a fault in the list must not lose a reply that is already paid for
            return None

    async def promise(self, request: Request, index: int, halt: Halt) -> Promise:
        """The lowest index is paid for first: samples count only up to the first gap, and the cap may leave one."""
        if self._cap is None:
            return Promise(request, None)
        async with halt.scope():
            while True:
                await self._turn.take(index, lambda: request)
                try:
                    await asyncio.sleep(0)  # for what is left of the request before this one to line up
                    await self._top_up(request, self._cap)
                    if not self._turn.is_wanted_before(index):
                        return self._set_aside(request)
                finally:
                    self._turn.give_back()

    def settle(self, promise: Promise, result: Result, *, sent: bool) -> dict[str, float]:
        """The ledger's money columns for a request that has ended."""
        if not (sent and self._prices) or (isinstance(result, RequestFailed) and not result.maybe_billed):
            columns = {}
        elif isinstance(result, Completion) and result.usage:
            columns = {"cost": cost(self._prices, result.usage)}
        else:
            columns = {"cost_at_risk": promise.reserved or self._worst(promise.request)}
        if promise.reserved is None:
            return columns
        spent = sum(columns.values())
        self._release(promise.reserved, spent)
        return columns | {"reserved": -spent}

    def give_back(self, keep: float = 0.0) -> None:
        if self._held != keep:
            self._outbox.add_request(event="reservation", reserved=keep - self._held)
            self._held = keep

    def _set_aside(self, request: Request) -> Promise:
        while request.n > 1 and self._worst(request) > self._held:
            request = replace(request, n=request.n - 1)
        self._held -= self._worst(request)
        self._promises += 1
        return Promise(request, self._worst(request))

    def _release(self, reserved: float, spent: float) -> None:
        self._promises -= 1
        if spent > reserved * 1.001 > 0:  # this server bills past the token cap, so trust its bills instead
            self._overrun = min(1000.0, 2 * self._overrun * spent / reserved)
        self._held += reserved - spent
        self._settled.set()
        if self._held > 3 * self._enough:
            self.give_back(keep=self._enough)

    async def _top_up(self, request: Request, cap: float) -> None:
        while self._held < (worst := self._worst(request)):
            least = self._worst(replace(request, n=1))
            self._enough = max(worst, min(_REQUESTS_AHEAD * worst, _SHARE_AHEAD * cap))
            self._settled.clear()
            # Shielded: a grant that is in the ledger has to reach the purse, or it could never be given back.
            others_may_return_some = await asyncio.shield(self._reserve(least, cap))
            if self._held >= least:
                return
            if self._held:  # what is no use here may complete another model's share
                self.give_back()
                await self._outbox.delivered(hurry=True)
            elif not (self._promises or others_may_return_some or self._settled.is_set()):
                await self._outbox.delivered(hurry=True)
                await asyncio.shield(self._reserve(least, cap))
                if self._held < least:
                    raise RequestFailed(
                        "fatal",
                        f"the cost cap is reached: the next request could cost up to ${least:.4f}, which no longer "
                        "fits. Raise --max-cost to go on.",
                    )
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), _POLL)

    async def _reserve(self, least: float, cap: float) -> bool:
        granted, others = await self._reducer.reserve(
            self._model.name, least - self._held, self._enough - self._held, cap
        )
        self._held += granted
        return others

    def _worst(self, request: Request) -> float:
        assert self._prices
        return self._overrun * highest_cost(self._prices, self._sizes.at_most(request), request.n * request.max_tokens)
