"""The runtime on Ray: a reducer actor for each run, an actor for each API model, and a replica pool for each engine."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

import pyarrow as pa
import ray
from ray import cloudpickle
from ray.exceptions import RayActorError, RayError, RayTaskError

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, WocError, one_line
from woc_ray.runtime import metrics
from woc_ray.runtime.dispatcher import Dispatcher
from woc_ray.runtime.process import tune_gc
from woc_ray.runtime.remote import Actor, RayOptions, last_line, log_scheduling, through_restarts
from woc_ray.runtime.startup import ARROW_SETTINGS
from woc_ray.sampling.crowd import Crowd
from woc_ray.sampling.driver import Backlog, WorkerHandle
from woc_ray.sampling.planner import Block, RunContext
from woc_ray.sampling.prepare import PreparedRun
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.worker import Worker, WorkerInfo, WorkerLost
from woc_ray.store.folder import Folder
from woc_ray.study import APIS, label_of
from woc_ray.types import REQUESTS, SAMPLES, Failure, Images


class RayRuntime:
    """Runs reducers and workers on a Ray that is already started. Its models can serve any of its runs."""

    def __init__(self, options: RayOptions) -> None:
        self._options = options
        self._dispatcher: Dispatcher | None = None

    @asynccontextmanager
    async def open_run(self, run: PreparedRun) -> AsyncIterator[RunContext]:
        _check_parsers_travel(run.crowds)
        run_id = secrets.token_hex(4)
        name = f"woc-reducer-{run_id}"
        environment = {"runtime_env": {"env_vars": ARROW_SETTINGS}} if self._options.joined else {}
        actor = Actor.start(ReducerActor, name=name, max_task_retries=-1, **environment)
        holding = actor.handle.hold.remote(run.folder)
        reducer = cast(Reducer, RemoteReducer(name, ray.get_runtime_context().namespace, actor.handle))
        try:
            yield RunContext(run_id, reducer, partial(_fetch_images, ray.put(run.images) if run.images else None))
        finally:
            with suppress(RayError, WorkerLost, TimeoutError):  # end the call first, or Ray would print that it failed
                await asyncio.wait_for(asyncio.gather(actor.call.release(), holding), 5)
            actor.kill()

    @asynccontextmanager
    async def open_model(self, spec: ModelSpec, backlog: Backlog) -> AsyncIterator[WorkerHandle]:
        async with AsyncExitStack() as stack:
            worker: WorkerHandle
            if spec.model.provider in APIS:
                actor = Actor.start(ApiActor)
                stack.callback(actor.kill)
                worker = _ApiWorker(actor, spec, self._options.verbose)
            else:
                self._dispatcher = self._dispatcher or Dispatcher()  # first, so that it starts while Serve is imported
                from woc_ray.runtime.pool import open_pool

                worker = await stack.enter_async_context(open_pool(spec, backlog, self._dispatcher, self._options))
            yield metrics.MeteredWorker(worker, label_of(spec.model))

    def close(self) -> None:
        if self._dispatcher:
            self._dispatcher.close()


def _check_parsers_travel(crowds: Sequence[Crowd]) -> None:
    """Make the user's own parsers pickle by value, since a worker may not have their files."""
    for crowd in {id(crowd.answer_type): crowd for crowd in crowds}.values():
        for module in crowd.answer_type.user_modules():
            cloudpickle.register_pickle_by_value(module)
    for crowd in {crowd.answer_type.version: crowd for crowd in crowds}.values():
        try:
            cloudpickle.dumps(crowd.answer_type)
        except Exception as error:
            raise InputError(
                f"The parser of '{crowd.question_id}' cannot be sent to the workers ({one_line(error)}). "
                "Create open files, locks and connections inside it, not beside it."
            ) from None


async def _fetch_images(reference: Awaitable[Images] | None) -> Images:
    return await reference if reference else {}


class ApiActor:
    """Holds an API model's worker. Every request to the model goes through it, so that one limiter paces them all."""

    _starting: asyncio.Task[Worker] | None = None

    async def start(self, spec: ModelSpec, verbose: bool) -> WorkerInfo:
        if self._starting is None:
            tune_gc()
            if verbose:
                log_scheduling()
            self._starting = asyncio.create_task(Worker.start(spec))
        return (await asyncio.shield(self._starting)).info

    async def draw(self, block: Block) -> Failure | None:
        if self._starting is None:
            raise WorkerLost("its process was restarted")
        return await (await asyncio.shield(self._starting)).draw(block)


class _ApiWorker:
    replicas = 1

    def __init__(self, actor: Actor[ApiActor], spec: ModelSpec, verbose: bool) -> None:
        self._actor, self._spec, self._verbose = actor, spec, verbose

    async def ready(self) -> WorkerInfo:
        try:
            return await through_restarts(lambda: self._actor.call.start(self._spec, self._verbose))
        except WorkerLost as loss:
            raise WocError(f"{label_of(self._spec.model)}: {loss}") from None

    async def draw(self, block: Block) -> Failure | None:
        try:
            return await self._actor.call.draw(block)
        except WorkerLost:
            await self.ready()  # so that the block is not sent again before the actor is back
            raise


class ReducerActor:
    """Holds a run's reducer."""

    def __init__(self) -> None:
        self._reducer = asyncio.Future[Reducer]()
        self._released = asyncio.Event()

    async def hold(self, folder: Folder) -> None:
        """Open the reducer. This call lasts until `release`, so Ray sends it again if the actor restarts."""
        try:
            restarted = ray.get_runtime_context().was_current_actor_reconstructed
            self._reducer.set_result(metrics.MeteredReducer(folder, restarted=restarted))
        except Exception as error:
            self._reducer.set_exception(error)
        await self._released.wait()

    async def release(self) -> None:
        self._released.set()

    async def add(self, samples: bytes, requests: bytes) -> Failure | None:
        reducer = await self._reducer
        return await reducer.add(
            pa.ipc.read_record_batch(samples, SAMPLES), pa.ipc.read_record_batch(requests, REQUESTS)
        )

    async def forward(self, method: str, *arguments: object) -> Any:
        return await getattr(await self._reducer, method)(*arguments)


class RemoteReducer:
    """Has a Reducer's async methods, and calls them in its actor. Ray repeats a call if the actor restarts."""

    def __init__(self, name: str, namespace: str, handle: Any = None) -> None:
        self._name, self._namespace, self._handle = name, namespace, handle

    def __reduce__(self) -> tuple[Any, ...]:
        # Every block carries this. A name is cheaper to send than a handle, which Ray has to keep count of.
        return RemoteReducer, (self._name, self._namespace)

    async def add(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> Any:
        # Send bare buffers: Ray would pickle each column and the schema, which costs more than storing a few rows.
        return await self._call("add", samples.serialize().to_pybytes(), requests.serialize().to_pybytes())

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, "forward", method)

    async def _call(self, method: str, *arguments: object) -> Any:
        try:
            self._handle = self._handle or await asyncio.to_thread(ray.get_actor, self._name, self._namespace)
        except ValueError:
            raise WocError("The process that stores the samples has gone.") from None
        try:
            return await getattr(self._handle, method).remote(*arguments)
        except RayTaskError as error:
            if not isinstance(error.cause, WocError):
                raise
            raise WocError(*error.cause.args) from None
        except RayActorError as error:
            raise WocError(f"The process that stores the samples died: {last_line(error)}") from None
