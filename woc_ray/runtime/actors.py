"""The sampling classes, held in Ray actors."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, cast

import ray
from ray.exceptions import RayActorError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import WocError, one_line
from woc_ray.runtime.placement import Placer
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.runtime import Worker
from woc_ray.store.folder import Folder

_RESTARTS = 5


class ReducerActor(Reducer):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, restarted=ray.get_runtime_context().was_current_actor_reconstructed)


class RemoteReducer:
    """Has the reducer's async methods. Ray repeats a call whose actor died, and each of them bears repeating."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        if method.startswith("_"):
            raise AttributeError(method)

        async def call(*arguments: object) -> Any:
            try:
                return await getattr(self._actor, method).remote(*arguments)
            except RayActorError as error:
                raise WocError(f"The process that stores the samples died: {last_words(error)}") from None

        return call


class RayRuntime:
    def __init__(self, *, joined: bool, verbose: bool) -> None:
        self._joined, self._verbose = joined, verbose
        self._placer = Placer()

    @asynccontextmanager
    async def reducer(self, folder: Folder) -> AsyncIterator[Reducer]:
        # Beside the driver, where the folder is.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor: Any = (
            ray.remote(ReducerActor)
            .options(
                num_cpus=0,
                scheduling_strategy=here,
                max_concurrency=100_000,
                max_restarts=_RESTARTS,
                max_task_retries=-1,
            )
            .remote(folder)
        )
        try:
            yield cast(Reducer, RemoteReducer(actor))
        finally:
            ray.kill(actor)

    def worker(self, spec: ModelSpec, reducer: Reducer) -> AbstractAsyncContextManager[Worker]:
        from woc_ray.runtime.serving import deployed

        return deployed(spec, reducer, self._placer, verbose=self._verbose)


def last_words(error: BaseException | str) -> str:
    """The end of one of Ray's messages, which is where the cause stands, after any traceback."""
    lines = [line for line in str(error).splitlines() if line.strip()]
    return one_line(lines[-1] if lines else error, 300)
