"""Where the reducer and the workers live. `InProcess` is one answer; woc_ray.runtime has Ray's."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

from woc_ray.backends.base import ModelSpec
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.sampler import Readiness, Sampler
from woc_ray.store.folder import Folder
from woc_ray.types import Block, Failure

Backlog = Callable[[], int]  # how many samples a model has yet to draw


class Worker(Protocol):
    @property
    def replicas(self) -> int: ...

    async def ready(self) -> Readiness: ...

    async def draw(self, block: Block) -> Failure | None:
        """Raises WorkerLost if the worker dies first."""


class Runtime(Protocol):
    def reducer(self, folder: Folder) -> AbstractAsyncContextManager[Reducer]: ...

    def worker(self, spec: ModelSpec, reducer: Reducer, backlog: Backlog) -> AbstractAsyncContextManager[Worker]: ...


class InProcess:
    @asynccontextmanager
    async def reducer(self, folder: Folder) -> AsyncIterator[Reducer]:
        yield Reducer(folder)

    @asynccontextmanager
    async def worker(self, spec: ModelSpec, reducer: Reducer, backlog: Backlog) -> AsyncIterator[Worker]:
        sampler = await Sampler.start(spec, reducer)
        try:
            yield sampler
        finally:
            await sampler.close()
