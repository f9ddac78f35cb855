"""Getting one request answered: its turn at the gate, its retries and its rows in the ledger."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tenacity import AsyncRetrying, retry_if_exception

from woc_ray.backends.base import Backend, ModelSpec, RequestFailed
from woc_ray.sampling.gates import Gate, Result
from woc_ray.sampling.halt import Halt, Halted
from woc_ray.sampling.health import Health
from woc_ray.sampling.outbox import Outbox
from woc_ray.sampling.purse import Purse
from woc_ray.sampling.stragglers import Stragglers
from woc_ray.types import Completion, Crowd, Request

GRACE = 10.0  # seconds that an orderly stop waits for what is in flight
MOST_TRIES = {"transient": 10, "overloaded": 15, "timeout": 4, "throttled": 60, "adapted": 20, "dropped": 20}
FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 10.0


@dataclass
class Job:
    """What one request is for. `indexes` shrinks if the gate admits fewer; `overflow` gets the rest."""

    crowd: Crowd
    indexes: range
    purpose: str
    request: Request
    overflow: Callable[[range], object] | None = None
    failures: Counter[str] = field(default_factory=Counter)
    request_id: str = ""

    @property
    def attempt(self) -> int:
        return self.failures.total() + 1

    def shrink_to(self, n: int) -> None:
        self.indexes, rest = self.indexes[:n], self.indexes[n:]
        if rest and self.overflow:
            self.overflow(rest)

    def ledger_columns(self) -> dict[str, object]:
        where = {"crowd_id": self.crowd.id, "first_index": self.indexes.start, "n": len(self.indexes)}
        return where | {"purpose": self.purpose, "attempt": self.attempt}


class Requester:
    def __init__(self, spec: ModelSpec, backend: Backend, gate: Gate, purse: Purse | None, outbox: Outbox) -> None:
        self._backend, self._gate, self._purse, self._outbox = backend, gate, purse, outbox
        self._served_model, self._has_own_timeout = spec.served_model, spec.model.timeout is not None
        self._jobs, self._stragglers = 0, Stragglers(lambda: self._jobs)
        self._no_new, self._abandon = Halt(), Halt()
        self._closed_crowds: set[str] = set()
        self._health = Health()

    def send_nothing_new(self) -> None:
        self._no_new.set()

    def stop(self) -> None:
        self._no_new.set()
        asyncio.get_running_loop().call_later(GRACE, self._abandon.set)

    def close_crowd(self, crowd: Crowd) -> None:
        self._closed_crowds.add(crowd.id)

    async def send(self, job: Job) -> Completion:
        """Raises RequestFailed once trying again is pointless, and Halted if the job is no longer wanted."""
        self._jobs += 1
        try:
            return await self._try(job)  # apart, since setting up the retries would add a twentieth to every request
        except RequestFailed as failure:
            if not _may_retry(job, failure):
                raise
            return await self._try_again(job, _backoff(job, failure))
        finally:
            self._jobs -= 1

    async def _try_again(self, job: Job, pause: float) -> Completion:
        await self._no_new.sleep(pause)
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: _may_retry(job, error)),
            wait=lambda state: _backoff(job, state.outcome and state.outcome.exception()),
            sleep=self._no_new.sleep,
        )
        return await retrying(self._try, job)

    async def _try(self, job: Job) -> Completion:
        self._require_wanted(job)
        request = replace(job.request, n=len(job.indexes), seed=job.crowd.seed(job.indexes.start))
        async with self._no_new.scope():
            admitted = await self._enter(job, request)
        result: Result = None
        promise, sent_at = None, None
        try:
            self._require_wanted(job)
            request = admitted
            if self._purse:
                promise = await self._purse.promise(admitted, job.indexes.start, self._no_new)
                request = promise.request
                self._require_wanted(job)
            job.shrink_to(request.n)
            sent_at = time.monotonic()
            result = await self._call(request, job.failures["timeout"])
            self._health.answered(job.crowd.id)
            self._require_same_revision(result)
            return result
        except RequestFailed as failure:
            result = result or failure
            verdict = self._health.failed(job.crowd.id, failure, job.failures["transient"] + 1)
            if verdict.kind == "fatal":
                self._no_new.set()  # before this request's place goes to another
            raise verdict from None
        finally:
            ended_at = time.monotonic()
            self._gate.leave(admitted, result if sent_at else None, sent_at or 0)
            money = self._purse.settle(promise, result, sent=bool(sent_at)) if self._purse and promise else {}
            if sent_at:
                self._record(job, result, money | {"seconds": ended_at - sent_at})

    async def _enter(self, job: Job, request: Request) -> Request:
        while recovery := self._health.recovery(job.crowd.id):
            with suppress(Halted):  # it lines up anew, or it would leave a gap in its crowd until the run's end
                async with recovery.scope():
                    return await self._gate.enter(request, self._health.priority(job.crowd.id, job.indexes.start))
        return await self._gate.enter(request, job.indexes.start)

    def _require_wanted(self, job: Job) -> None:
        if self._no_new.is_set or job.crowd.id in self._closed_crowds:
            raise Halted
        if job.request.temperature == 0 and self._backend.info.no_greedy:
            raise RequestFailed("unavailable", self._backend.info.no_greedy)

    def _require_same_revision(self, completion: Completion) -> None:
        self._served_model = self._served_model or completion.served_model
        if completion.served_model not in (None, self._served_model):
            raise RequestFailed(
                "fatal",
                f"the model revision was {self._served_model} and is now {completion.served_model}. Mixing them "
                "would bias the results. Choose another --out, and name a dated snapshot if there is one.",
            )

    async def _call(self, request: Request, timeouts: int) -> Completion:
        # The limit grows on retry, lest it weed out the long replies.
        limit = first_limit * 2**timeouts if (first_limit := self._gate.timeout(request)) else None
        deadline, sent_at = asyncio.timeout(limit), time.monotonic()
        try:
            async with self._abandon.scope(), deadline:
                if limit and not (timeouts or self._has_own_timeout):
                    self._stragglers.sent(request, deadline)
                completion = await self._backend.complete(request)
        except TimeoutError:
            waited = time.monotonic() - sent_at
            raise RequestFailed("timeout", f"no answer within {waited:.0f} s", maybe_billed=True) from None
        finally:
            self._stragglers.forget(deadline)
        self._stragglers.answered(completion, time.monotonic() - sent_at)
        return completion

    def _record(self, job: Job, result: Result, measured: dict[str, float]) -> None:
        columns = job.ledger_columns() | measured
        if isinstance(result, Completion):
            usage = vars(result.usage) if result.usage else {}
            job.request_id = self._outbox.add_request(event="ok", served_model=result.served_model, **columns, **usage)
        else:
            kind, message = (result.kind, str(result)) if result else ("abandoned", "the run stopped first")
            self._outbox.add_request(event="failed", error_kind=kind, error=message, **columns)
            job.failures[kind] += 1


def _may_retry(job: Job, error: BaseException) -> bool:
    return isinstance(error, RequestFailed) and job.failures[error.kind] < MOST_TRIES.get(error.kind, 0)


def _backoff(job: Job, failure: object) -> float:
    if not isinstance(failure, RequestFailed) or failure.kind in ("adapted", "dropped", "throttled"):
        return 0  # a throttled request waits at the gate, with all the others
    ceiling = min(LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** (job.failures.total() - 1))
    return (failure.retry_after or 0) + ceiling * random.uniform(0.5, 1)
