"""One Ray Serve application per self-hosted model, from the driver's side."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, WocError
from woc_ray.records import Block, Failure
from woc_ray.runtime.failures import last_words, plain_errors
from woc_ray.runtime.placement import Placer
from woc_ray.runtime.replica import EXIT_DELAY, Replica
from woc_ray.sampling.halt import Halt, Halted
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.sampler import Readiness, WorkerLost
from woc_ray.study import Model, slug

T = TypeVar("T")
_STATUS_INTERVAL = 5.0
_SERVE_THREAD = ThreadPoolExecutor(1, "woc-serve")  # Serve's calls block, and are not safe to make side by side


@asynccontextmanager
async def deployed(
    spec: ModelSpec, reducer: Reducer, placer: Placer, *, verbose: bool
) -> AsyncIterator["ServedWorker"]:
    # The name is this run's own, so that jobs that share a cluster never touch each other's.
    name = f"woc-{slug(spec.model.path, 40)}-{secrets.token_hex(4)}"
    async with placer.placed(spec.model) as placement:
        deploying = _in_turn(_deploy, name, spec, reducer, placement, verbose)
        watcher = None
        try:
            worker = ServedWorker(await asyncio.shield(deploying), spec.model)
            watcher = asyncio.create_task(worker.watch(name))
            yield worker
        finally:
            if watcher:
                watcher.cancel()
            with suppress(Exception):  # the run's results matter more than a tidy cluster
                await deploying
                await _in_turn(serve.delete, name, _blocking=False)


def _in_turn(call: Callable[..., T], *arguments: object, **options: object) -> asyncio.Future[T]:
    return asyncio.wrap_future(_SERVE_THREAD.submit(call, *arguments, **options))


def _deploy(name: str, spec: ModelSpec, reducer: Reducer, placement: dict[str, Any], verbose: bool) -> Any:
    logging.getLogger("ray.serve").disabled = not verbose
    deployment = serve.deployment(
        Replica,
        max_ongoing_requests=10_000,  # Serve's default of 5 would starve the engine; the driver bounds the flight
        max_constructor_retry_count=2,
        health_check_timeout_s=300,  # a busy machine is slow to answer
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=15,
        logging_config={"enable_access_log": False},
        **placement,
    )
    try:
        serve.start(proxy_location="Disabled")
        target = serve.RunTarget(deployment.bind(spec, reducer), name=name, route_prefix=None)
        return serve.run_many([target], wait_for_applications_running=False)[0]
    except (RayError, RayServeException, RuntimeError, TimeoutError) as error:
        raise WocError(f"Ray Serve could not deploy {spec.model.name}: {last_words(error)}") from None


class ServedWorker:
    def __init__(self, handle: Any, model: Model) -> None:
        self._handle, self._model = handle, model
        self._hopeless = Halt()
        self._why = ""

    async def ready(self) -> Readiness:
        try:
            readiness: Readiness = await self._call("ready")
        except WorkerLost as loss:
            raise InputError(f"{self._model.name} could not start: {loss}") from None
        return readiness

    async def draw(self, block: Block) -> Failure | None:
        try:
            failure: Failure | None = await self._call("draw", block)
        except WorkerLost:
            await asyncio.sleep(3 * EXIT_DELAY)  # so that the block does not go back to the dying replica
            raise
        return failure

    async def watch(self, name: str) -> None:
        """Ends every call once no replica can be expected to answer it."""
        last_alive = time.monotonic()
        while not self._why:
            await asyncio.sleep(_STATUS_INTERVAL)
            try:
                application = (await _in_turn(serve.status)).applications.get(name)
            except (RayError, RayServeException):
                application = None
            status = next(iter(application.deployments.values()), None) if application else None
            if status and any(state == "RUNNING" for state in status.replica_states):
                last_alive = time.monotonic()
            elif application and application.status == "DEPLOY_FAILED":
                self._why = (
                    f"its process died while loading, most often for want of memory. Ray says: "
                    f"{last_words(status.message if status else application.message)}"
                )
            elif time.monotonic() - last_alive > self._model.start_timeout:
                self._why = (
                    f"no replica was running after {self._model.start_timeout:g} s. If it needs longer, raise "
                    f"start_timeout in a study file. {last_words(status.message) if status and status.message else ''}"
                )
        self._hopeless.set()

    async def _call(self, method: str, *arguments: object) -> Any:
        try:
            async with self._hopeless.scope():
                with plain_errors(RayServeException):
                    return await getattr(self._handle, method).remote(*arguments)
        except Halted:
            raise InputError(f"{self._model.name} could not start: {self._why}".strip()) from None
