"""Ray's runtime: which actors a run has, and the API actor."""

import asyncio
import itertools
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, cast

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import WocError
from woc_ray.runtime import metrics
from woc_ray.runtime.collector import collect_less_often
from woc_ray.runtime.dispatcher import DispatcherActor
from woc_ray.runtime.failures import despite_a_restart, plain_errors
from woc_ray.runtime.reducing import ReducerActor, RemoteReducer, reducer_name
from woc_ray.runtime.startup import ARROW_SETTINGS
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.runtime import Backlog, Worker
from woc_ray.sampling.sampler import Readiness, Sampler, WorkerLost
from woc_ray.store.folder import Folder
from woc_ray.study import APIS
from woc_ray.types import Block, Failure, Image

_RESTARTS = 20


class ApiActor:
    """The one holder of an API model's rate limits: every request to that model goes through it."""

    # Its settings come with `ready`: Ray would keep constructor arguments, the key among them, in its control store.
    _starting: asyncio.Task[Sampler] | None = None

    async def ready(self, spec: ModelSpec, images: dict[str, Image], reducer: Reducer) -> Readiness:
        if self._starting is None:
            collect_less_often()
            self._starting = asyncio.create_task(Sampler.start(replace(spec, images=images), reducer))
        return await (await asyncio.shield(self._starting)).ready()

    async def draw(self, block: Block) -> Failure | None:
        if self._starting is None:
            raise WorkerLost("its process was restarted")
        return await (await asyncio.shield(self._starting)).draw(block)


class ApiWorker:
    replicas = 1

    def __init__(self, actor: Any, spec: ModelSpec, reducer: Reducer) -> None:
        self._actor, self._model = actor, spec.model.name
        # The key stays out of the object store, which can spill to disk.
        self._settings = replace(spec, images={}), ray.put(spec.images), reducer

    async def ready(self) -> Readiness:
        try:
            readiness: Readiness = await despite_a_restart(lambda: self._actor.ready.remote(*self._settings))
        except WorkerLost as loss:
            raise WocError(f"{self._model}: {loss}") from None
        return readiness

    async def draw(self, block: Block) -> Failure | None:
        try:
            with plain_errors():
                failure: Failure | None = await self._actor.draw.remote(block)
            return failure
        except WorkerLost:
            await self.ready()  # so that the block is not sent again before the actor is back
            raise


@asynccontextmanager
async def _api_worker(spec: ModelSpec, reducer: Reducer) -> AsyncIterator[Worker]:
    actor = _beside_the_driver(ApiActor)
    try:
        yield ApiWorker(actor, spec, reducer)
    finally:
        ray.kill(actor)


def _beside_the_driver(held: type, *arguments: object, **options: Any) -> Any:
    """There the folder is, a key stays on its machine, and no autoscaler takes the node away."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    options |= {"num_cpus": 0, "max_concurrency": 100_000, "max_restarts": _RESTARTS}
    return ray.remote(held).options(scheduling_strategy=here, **options).remote(*arguments)


class RayRuntime:
    def __init__(self, *, joined: bool, verbose: bool, note: Callable[[str], None]) -> None:
        self._joined, self._verbose, self._note = joined, verbose, note
        self._run, self._numbers = secrets.token_hex(4), itertools.count(1)
        self._dispatcher: Any = None

    @asynccontextmanager
    async def reducer(self, folder: Folder) -> AsyncIterator[Reducer]:
        settings = {"runtime_env": {"env_vars": ARROW_SETTINGS}} if self._joined else {}
        actor = _beside_the_driver(ReducerActor, name=reducer_name(self._run), max_task_retries=-1, **settings)
        holding = actor.hold.remote(folder)
        try:
            yield cast(Reducer, RemoteReducer(actor))
        finally:
            with suppress(RayError, TimeoutError):  # or Ray would print that the call failed
                await asyncio.wait_for(asyncio.gather(actor.release.remote(), holding), 5)
            ray.kill(actor)  # at which the dispatcher deletes what is left of the run, and then itself

    @asynccontextmanager
    async def worker(self, spec: ModelSpec, reducer: Reducer, backlog: Backlog) -> AsyncIterator[Worker]:
        is_api = spec.model.provider in APIS
        async with _api_worker(spec, reducer) if is_api else self._fleet(spec, backlog) as worker:
            yield metrics.Metered(worker, spec.model.name)

    def _fleet(self, spec: ModelSpec, backlog: Backlog) -> AbstractAsyncContextManager[Worker]:
        if self._dispatcher is None:  # before Serve is imported, so that the two overlap
            self._dispatcher = _beside_the_driver(DispatcherActor, self._run, lifetime="detached")
        from woc_ray.runtime.fleet import Site, fleet

        site = Site(self._run, self._joined, self._verbose, self._note)
        return fleet(spec, backlog, self._dispatcher, site, next(self._numbers))
