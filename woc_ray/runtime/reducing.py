"""The reducer in a Ray actor, and the handle by which the others call it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

import pyarrow as pa
import ray
from ray.exceptions import RayActorError, RayTaskError

from woc_ray.errors import WocError
from woc_ray.runtime import metrics
from woc_ray.runtime.failures import last_words
from woc_ray.sampling.reducer import Reducer
from woc_ray.store.folder import Folder
from woc_ray.types import REQUESTS, SAMPLES, Failure


class _MeteredReducer(Reducer):
    async def add_packed(self, samples: bytes, requests: bytes) -> Failure | None:
        return await self.add(pa.ipc.read_record_batch(samples, SAMPLES), pa.ipc.read_record_batch(requests, REQUESTS))

    def _count(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> None:
        super()._count(samples, requests)
        metrics.count_rows(samples, requests)


class ReducerActor:
    def __init__(self) -> None:
        self._reducer = asyncio.Future[Reducer]()
        self._released = asyncio.Event()

    async def hold(self, folder: Folder) -> None:
        """Lasts as long as the run, so Ray sends it again after a restart.

        A constructor's arguments would be kept in Ray's control store, a bucket's keys among them.
        """
        try:
            restarted = ray.get_runtime_context().was_current_actor_reconstructed
            self._reducer.set_result(_MeteredReducer(folder, restarted=restarted))
        except Exception as error:
            self._reducer.set_exception(error)
        await self._released.wait()

    async def release(self) -> None:
        self._released.set()

    async def call(self, method: str, *arguments: object) -> Any:
        return await getattr(await self._reducer, method)(*arguments)


class RemoteReducer:
    """Has the reducer's async methods. Ray repeats a call whose actor died, and each of them bears repeating."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    async def add(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> Any:
        # As bare buffers: Ray would pickle each column and the schema, which costs more than storing a few rows.
        return await self.add_packed(samples.serialize().to_pybytes(), requests.serialize().to_pybytes())

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        if method.startswith("_"):
            raise AttributeError(method)

        async def call(*arguments: object) -> Any:
            try:
                return await self._actor.call.remote(method, *arguments)
            except RayTaskError as error:
                if not isinstance(error.cause, WocError):
                    raise
                raise WocError(*error.cause.args) from None
            except RayActorError as error:
                raise WocError(f"The process that stores the samples died: {last_words(error)}") from None

        return call


def reducer_name(run: str) -> str:
    return f"woc-reducer-{run}"


def find_reducer(run: str) -> Reducer:
    try:
        return cast(Reducer, RemoteReducer(ray.get_actor(reducer_name(run))))
    except ValueError:
        raise WocError("The process that stores the samples has gone.") from None
