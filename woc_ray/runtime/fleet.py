"""A self-hosted model's replicas, as the driver sees them: one worker, which grows with its backlog."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import ray

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, WocError
from woc_ray.runtime import capacity, metrics
from woc_ray.runtime.failures import despite_a_restart, plain_errors
from woc_ray.runtime.placement import Placement, placement_of
from woc_ray.runtime.serving import Application
from woc_ray.runtime.vacancy import Vacancy
from woc_ray.sampling.dispatch import Roll
from woc_ray.sampling.halt import Halt, Halted
from woc_ray.sampling.runtime import Backlog
from woc_ray.sampling.sampler import Readiness, WorkerLost
from woc_ray.sampling.scaling import Scaler
from woc_ray.study import slug
from woc_ray.types import Block, Failure

_ROLL_INTERVAL = 0.5
_CLUSTER_INTERVAL = 2.0


@dataclass(frozen=True)
class Site:
    """Where a run's fleets are."""

    run: str  # ends each application's name, so that jobs that share a cluster never touch each other's
    joined: bool
    verbose: bool
    note: Callable[[str], None]


@asynccontextmanager
async def fleet(spec: ModelSpec, backlog: Backlog, dispatcher: Any, site: Site, number: int) -> AsyncIterator["Fleet"]:
    placement = await asyncio.to_thread(placement_of, spec.model, can_grow=site.joined)
    if not (site.joined or capacity.has_node_for(placement.needs)):
        raise placement.impossible("")
    application = Application(f"woc-{slug(spec.model.path[-40:], 40)}-{number}-{site.run}", placement)
    scaler = Scaler(spec.model.replicas, placement.grows, time.monotonic())
    worker = Fleet(placement.applied_to(spec), placement, application, dispatcher, site)
    await worker.open()
    async with application.deployed(dispatcher, scaler.first(backlog()), verbose=site.verbose):
        tending = asyncio.create_task(worker.tend(scaler, backlog))
        try:
            yield worker
        finally:
            tending.cancel()
            metrics.replicas(spec.model.name, 0)


class Fleet:
    def __init__(
        self, spec: ModelSpec, placement: Placement, application: Application, dispatcher: Any, site: Site
    ) -> None:
        self._model, self._placement, self._application = spec.model, placement, application
        self._dispatcher, self._site = dispatcher, site
        self._settings = replace(spec, images={}), [ray.put(spec.images)]
        self._readiness: Readiness | None = None
        self._has_run = asyncio.Event()
        self._hopeless = Halt()
        self._why_not: Exception = WocError()
        self._vacancy: Vacancy | None = None
        self.replicas = 1

    async def open(self) -> None:
        try:
            await despite_a_restart(lambda: self._call("open", *self._settings, self._readiness))
        except WorkerLost:
            message = f"{self._model.name}: the process that hands out its work keeps dying. Run with --verbose."
            raise WocError(message) from None

    async def ready(self) -> Readiness:
        async with self._while_there_is_hope():
            await self._has_run.wait()
        assert self._readiness
        return self._readiness

    async def draw(self, block: Block) -> Failure | None:
        try:
            async with self._while_there_is_hope():
                failure: Failure | None = await self._call("draw", block)
            return failure
        except WorkerLost:
            await self.open()
            raise
        except WocError as error:
            return Failure("model", str(error))

    async def tend(self, scaler: Scaler, backlog: Backlog) -> None:
        """Scales the replicas, and ends every call once none can be expected to answer it."""
        looked_at, has_room = 0.0, True
        try:
            while True:
                roll = await self._roll()
                self._take_in(roll)
                if time.monotonic() - looked_at > _CLUSTER_INTERVAL:
                    has_room, looked_at = await self._check_cluster(roll), time.monotonic()
                await self._application.scale_to(scaler.wanted(roll, backlog(), time.monotonic(), has_room=has_room))
                await asyncio.sleep(_ROLL_INTERVAL)
        except Exception as error:
            self._why_not = error
            self._hopeless.set()

    async def _roll(self) -> Roll:
        while True:
            with suppress(WorkerLost):
                roll: Roll = await self._call("roll")
                return roll
            await self.open()

    def _take_in(self, roll: Roll) -> None:
        if roll.why_not:
            raise InputError(roll.why_not)
        if not roll.running and roll.longest_load > self._model.start_timeout:
            raise InputError(
                f"{self._model.name} could not start: no replica was running after {self._model.start_timeout:g} s. "
                "If it needs longer, raise start_timeout in a study file."
            )
        if roll.running and roll.running != self.replicas:
            self._site.note(f"{self._model.name} is on {roll.running} replica{'s' * (roll.running > 1)}.")
            self.replicas = roll.running
        metrics.replicas(self._model.name, roll.running)
        if roll.readiness and not self._readiness:
            self._readiness = roll.readiness
            self._has_run.set()

    async def _check_cluster(self, roll: Roll) -> bool:
        """Whether some node could hold a replica."""
        if roll.running or roll.loading:
            self._vacancy = None
            return True
        if why := await self._application.why_it_failed(has_had_replicas=roll.arrivals > 0 or bool(self._readiness)):
            raise InputError(f"{self._model.name} could not start: {why}")
        self._vacancy = self._vacancy or Vacancy(self._placement, self._site.note, had_a_node=bool(self._readiness))
        return await asyncio.to_thread(self._vacancy.has_room)

    async def _call(self, method: str, *arguments: object) -> Any:
        with plain_errors():
            return await getattr(self._dispatcher, method).remote(self._application.name, *arguments)

    @asynccontextmanager
    async def _while_there_is_hope(self) -> AsyncIterator[None]:
        try:
            async with self._hopeless.scope():
                yield
        except Halted:
            raise self._why_not from None
