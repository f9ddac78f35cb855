"""One Ray Serve application per self-hosted model: deploying, scaling and deleting it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, cast

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from tenacity import retry, stop_after_attempt, wait_fixed

from woc_ray.errors import WocError
from woc_ray.runtime.failures import last_words
from woc_ray.runtime.placement import Placement
from woc_ray.runtime.replica import Replica

T = TypeVar("T")
_SERVE_THREAD = ThreadPoolExecutor(1, "woc-serve")  # Serve's calls block, and are not safe to make side by side
_SERVE_ERRORS = (RayError, RayServeException, RuntimeError, TimeoutError, ValueError)


class Application:
    def __init__(self, name: str, placement: Placement) -> None:
        self.name, self._placement = name, placement
        self._target = 0

    @asynccontextmanager
    async def deployed(self, dispatcher: Any, replicas: int, *, verbose: bool) -> AsyncIterator[None]:
        logging.getLogger("ray.serve").disabled = not verbose
        self._target = replicas
        deploying = _in_turn(self._deploy, dispatcher)
        try:
            await asyncio.shield(deploying)
            yield
        finally:
            with suppress(Exception):  # the run's results matter more than a tidy cluster
                await asyncio.wait([deploying])
                await _in_turn(serve.delete, self.name, _blocking=False)

    async def scale_to(self, replicas: int) -> None:
        if replicas != self._target:
            with suppress(*_SERVE_ERRORS):  # the next call tries again
                await _in_turn(self._scale, replicas)
                self._target = replicas

    async def why_it_failed(self, *, has_had_replicas: bool) -> str | None:
        """For what stops a replica before any code of ours runs in it."""
        with suppress(*_SERVE_ERRORS):
            application = (await _in_turn(serve.status)).applications.get(self.name)
            if application is None:
                return "its Serve application was deleted"
            # Serve also says this when a replica dies while others still wait for a place, and yet replaces it.
            if application.status == "DEPLOY_FAILED" and not has_had_replicas:
                messages = [deployment.message for deployment in application.deployments.values()]
                why = last_words(next(iter(messages), "") or application.message)
                return f"{why} (Every node needs woc-ray and the engine installed.)"
        return None

    def _deploy(self, dispatcher: Any) -> None:
        deployment = serve.deployment(
            Replica,
            num_replicas=self._target,
            max_constructor_retry_count=3,
            health_check_period_s=2,
            health_check_timeout_s=300,  # a busy machine is slow to answer
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=5,
            logging_config={"enable_access_log": False},
            **self._placement.options(),
        )
        replicas = deployment.bind(dispatcher, self.name)
        target = serve.RunTarget(replicas, name=self.name, route_prefix=None, external_scaler_enabled=True)
        try:
            _start_serve()
            serve.run_many([target], wait_for_applications_running=False)
        except _SERVE_ERRORS as error:
            raise WocError(f"Ray Serve could not deploy {self._placement.model.name}: {last_words(error)}") from None

    def _scale(self, replicas: int) -> None:
        # What Serve's external scaling endpoint calls. That endpoint needs the dashboard, which embedded Ray lacks.
        from ray.serve._private.common import DeploymentID
        from ray.serve.context import _get_global_client

        controller = cast(Any, _get_global_client())._controller
        ray.get(controller.update_deployment_replicas.remote(DeploymentID(Replica.__name__, self.name), replicas))


@retry(stop=stop_after_attempt(3), wait=wait_fixed(2), reraise=True)  # another job may be starting it too
def _start_serve() -> None:
    serve.start(proxy_location="Disabled")  # a proxy on each node would keep the autoscaler from removing it


def _in_turn(call: Callable[..., T], *arguments: object, **options: object) -> asyncio.Future[T]:
    return asyncio.wrap_future(_SERVE_THREAD.submit(call, *arguments, **options))
