"""The worker: draws blocks from one backend, and hands each reply to the reducer as it ends."""

import asyncio
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from woc_ray.answers import visible
from woc_ray.backends import provider
from woc_ray.backends.base import Backend, EngineDied, ModelSpec, RequestFailed
from woc_ray.backends.hosted.client import ApiBackend
from woc_ray.backends.hosted.tokens import PromptSizes, worth_caching
from woc_ray.errors import InputError, WocError, one_line
from woc_ray.sampling.gates import EngineGate, Gate
from woc_ray.sampling.halt import Halted
from woc_ray.sampling.load import Load
from woc_ray.sampling.outbox import Outbox
from woc_ray.sampling.plan import LARGEST_BLOCK, runs
from woc_ray.sampling.purse import Purse
from woc_ray.sampling.quota import Quota
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.requester import Job, Requester
from woc_ray.sampling.rows import extraction_request, final_row, first_row
from woc_ray.types import GREEDY_INDEX, Block, Completion, Crowd, Failure, Reply, Row

GIVE_UPS_PER_CROWD = 3  # in a row, before the rest of a crowd is left undrawn


@dataclass(frozen=True)
class Readiness:
    served: dict[str, Any]
    window: int  # samples to keep in flight for each replica
    places: int  # how many of those it works on at once
    fragile: bool  # whether a block can be what kills it, as with an engine

    @property
    def largest_block(self) -> int:
        """A replica takes whole blocks, so they have to be small beside its room."""
        return max(1, min(LARGEST_BLOCK, self.places // 4)) if self.fragile else LARGEST_BLOCK


class WorkerLost(Exception):
    """The worker died with a block. Another may take its place."""


class Sampler:
    replicas = 1

    def __init__(self, spec: ModelSpec, backend: Backend, reducer: Reducer) -> None:
        name, sizes = spec.model.name, PromptSizes(spec.model.name)
        self._is_hosted = isinstance(backend, ApiBackend)
        gate: Gate = (
            Quota(spec, backend, sizes) if isinstance(backend, ApiBackend) else EngineGate(backend.info.concurrency)
        )
        self._backend, self._images, self._window = backend, spec.images, gate.window
        self._outbox = Outbox(reducer, name, self._fail)
        self._purse = Purse(spec, sizes, reducer, self._outbox) if self._is_hosted else None
        self._requester = Requester(spec, backend, gate, self._purse, self._outbox)
        self._cache_writes: dict[str, asyncio.Event] = {}
        self._failure: Failure | None = None
        self._crowd_failures: dict[str, Failure] = {}
        self._give_ups: Counter[str] = Counter()
        self._answered: set[str] = set()
        self._blocks, self.load = 0, Load()
        self._thinks = False  # unseen, so that the extraction step needs the whole token cap
        self._listener = asyncio.create_task(reducer.until_stopped())
        self._listener.add_done_callback(lambda _: self._requester.stop())

    @classmethod
    async def start(cls, spec: ModelSpec, reducer: Reducer) -> "Sampler":
        try:
            backend = await asyncio.to_thread(provider(spec.model).create, spec)
        except WocError:
            raise
        except Exception as error:
            reason = one_line(error)
            raise InputError(f"{spec.model.name} could not start: {reason} Run with --verbose for its log.") from error
        await reducer.write_off(spec.model.name)
        return cls(spec, backend, reducer)

    async def ready(self) -> Readiness:
        return Readiness(
            self._backend.info.served, self._window, self._backend.info.concurrency, fragile=not self._is_hosted
        )

    async def draw(self, block: Block) -> Failure | None:
        """Returns once all that came of the block is on disk."""
        self._blocks += 1
        self.load.add(block)
        try:
            async with asyncio.TaskGroup() as tasks:
                for row in block.pending:
                    tasks.create_task(self._extract(block.crowd, row))
                if block.indexes:
                    tasks.create_task(self._draw(block.crowd, block.indexes, tasks))
        except* EngineDied as errors:
            raise WorkerLost(str(errors.exceptions[0])) from None
        finally:
            self._blocks -= 1
            self.load.drop(block)
            if self._purse and not self._blocks:
                self._purse.give_back()
            await self._outbox.delivered(hurry=not self._blocks)
        return self._failure or self._crowd_failures.get(block.crowd.id)

    def check_health(self) -> None:
        self._backend.check_health()

    async def close(self) -> None:
        self._listener.cancel()
        await self._outbox.delivered(hurry=True)
        await self._backend.close()

    async def _draw(self, crowd: Crowd, indexes: range, tasks: asyncio.TaskGroup) -> None:
        def draw_apart(rest: range) -> None:
            tasks.create_task(self._draw(crowd, rest, tasks))

        greedy = indexes.start == GREEDY_INDEX
        job = Job(
            crowd, indexes, "greedy" if greedy else "sample", crowd.request(self._images, greedy=greedy), draw_apart
        )
        try:
            completion = await self._send_after_cache_write(job)
        except Halted:
            return
        except RequestFailed as failure:
            return self._give_up(job, failure)
        replies = {index: reply for index, reply in zip(job.indexes, completion.replies, strict=False) if reply}
        for index, reply in replies.items():
            row = first_row(
                crowd, index, reply, seeded=completion.seeded, attempt=job.attempt, request_id=job.request_id
            )
            self._keep(row)  # a pending one too: it is paid for, and extraction can take long
            if row["status"] == "pending":
                tasks.create_task(self._extract(crowd, row))
        for shortfall in runs((index for index in job.indexes if index not in replies), LARGEST_BLOCK):
            draw_apart(shortfall)

    async def _send_after_cache_write(self, job: Job) -> Completion:
        """A provider's cache can be read only once one request has written it, so a crowd's first goes alone."""
        is_never_sent = job.purpose == "greedy" and self._backend.info.no_greedy
        if is_never_sent or not (self._is_hosted and worth_caching(job.request)):
            return await self._send(job)
        if written := self._cache_writes.get(job.crowd.id):
            await written.wait()
            return await self._send(job)
        written = self._cache_writes[job.crowd.id] = asyncio.Event()
        try:
            return await self._send(job)
        finally:
            written.set()

    async def _extract(self, crowd: Crowd, row: Row) -> None:
        index = row["sample_index"]
        job = Job(crowd, range(index, index + 1), "extraction", extraction_request(crowd, row, thinks=self._thinks))
        try:
            reply = await self._extraction_reply(job)
            spent_on_thinking = reply and reply.ending == "cut_off" and not visible(reply.text).strip()
            if spent_on_thinking and job.request.max_tokens < crowd.max_tokens:
                self._thinks = True
                return await self._extract(crowd, row)
            self._keep(final_row(row, reply, crowd.form))
        except Halted:
            pass
        except RequestFailed as failure:
            if failure.kind == "rejected":
                self._keep(final_row(row, None, crowd.form))
            else:
                self._give_up(job, failure)

    def _keep(self, row: Row) -> None:
        self._outbox.add_sample(row)
        if row["status"] != "pending":
            self.load.finish(row)

    async def _extraction_reply(self, job: Job) -> Reply | None:
        try:
            return (await self._send(job)).replies[0]
        except RequestFailed as failure:
            if failure.kind != "unavailable":
                raise
        return (
            await self._send(
                replace(job, request=replace(job.request, params=replace(job.request.params, temperature=1)))
            )
        ).replies[0]

    async def _send(self, job: Job) -> Completion:
        completion = await self._requester.send(job)
        self._answered.add(job.crowd.id)
        self._give_ups.pop(job.crowd.id, None)
        return completion

    def _give_up(self, job: Job, failure: RequestFailed) -> None:
        crowd, columns = job.crowd, job.ledger_columns() | {"error_kind": failure.kind, "error": str(failure)}
        if failure.kind == "fatal":
            return self._fail(Failure("model", f"{crowd.model}: {failure}"))
        if failure.kind == "unavailable":
            self._outbox.add_request(event="unavailable", **columns)
            return
        self._give_ups[crowd.id] += 1
        never_accepted = failure.kind == "rejected" and crowd.id not in self._answered and job.purpose == "sample"
        hopeless = never_accepted or self._give_ups[crowd.id] >= GIVE_UPS_PER_CROWD
        if not never_accepted:
            self._outbox.add_request(event="given_up", **columns)
        if hopeless:
            self._requester.close_crowd(crowd)
        if hopeless or crowd.id not in self._crowd_failures:
            message = f"{crowd.model} on '{crowd.question_id}': {failure}"
            self._crowd_failures[crowd.id] = Failure("crowd" if hopeless else "block", message)

    def _fail(self, failure: Failure) -> None:
        self._failure = self._failure or failure
        self._requester.send_nothing_new()
