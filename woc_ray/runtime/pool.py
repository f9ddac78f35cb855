"""A self-hosted model's pool of replicas: one Ray Serve application, which follows the model's backlog."""

import asyncio
import logging
import math
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from tenacity import retry, stop_after_attempt, wait_fixed

from woc_ray.backends.base import ModelSpec
from woc_ray.errors import InputError, WocError
from woc_ray.runtime import metrics, private
from woc_ray.runtime.block_calls import BlockCalls, Outcome
from woc_ray.runtime.dispatcher import Dispatcher
from woc_ray.runtime.placement import CapacityWait, Placement
from woc_ray.runtime.remote import RayOptions, last_line, through_restarts
from woc_ray.runtime.replica import Replica
from woc_ray.runtime.work_queue import PoolStatus, WorkQueue
from woc_ray.sampling.cancellation import Cancellation, Stopped
from woc_ray.sampling.driver import Backlog, WorkerHandle
from woc_ray.sampling.planner import Block, RunContext
from woc_ray.sampling.worker import WorkerInfo, WorkerLost
from woc_ray.study import label_of
from woc_ray.types import Failure
from woc_ray.wording import counted

T = TypeVar("T")

log = logging.getLogger(__name__)

_STATUS_INTERVAL, _CLUSTER_INTERVAL = 0.5, 2.0  # seconds
_MAX_UNPLACED = 16  # replicas asked for beyond those that have a node
_MIN_SAMPLES_PER_REPLICA = 16  # with fewer, a replica is not worth starting even when the user asks for it
_MIN_SURPLUS_SECONDS = 2.0  # before a replica that is not needed is released
_MAX_RETIRING = 3600  # seconds for a released replica to finish its blocks, after which they go to another
_SERVE_THREAD = ThreadPoolExecutor(1, "woc-serve")  # Serve's calls block, and are not safe to make side by side
_SERVE_ERRORS = (RayError, RayServeException, RuntimeError, TimeoutError, ValueError)


@asynccontextmanager
async def open_pool(
    spec: ModelSpec, backlog: Backlog, dispatcher: Dispatcher, options: RayOptions
) -> AsyncIterator[WorkerHandle]:
    """Deploy a model's replicas, and delete them afterwards."""
    placement = await asyncio.to_thread(Placement.of, spec.model, can_grow=options.joined)
    if not (options.joined or placement.has_node()):
        raise placement.no_node_error("")
    application = Application(dispatcher.application_name(spec.model), placement)
    autoscaler = Autoscaler(
        spec.model.replicas, placement.autoscales, time.monotonic(), in_a_session=bool(options.shared)
    )
    pool = ReplicaPool(placement.applied_to(spec), application, dispatcher, options)
    await pool.open_queue()
    async with application.deployed(dispatcher, autoscaler.initial(backlog()), verbose=options.verbose):
        pool.tasks["autoscale"] = asyncio.create_task(pool.autoscale(autoscaler, backlog))
        try:
            yield pool
        finally:
            await pool.close()


class ReplicaPool:
    """The replicas as the driver sees them: one worker, whose blocks go through the dispatcher's queue."""

    def __init__(
        self, spec: ModelSpec, application: "Application", dispatcher: Dispatcher, options: RayOptions
    ) -> None:
        self.replicas = 1
        self._running = 1
        self._runs: dict[str, str] = {}  # the names of the runs that are drawing, by their ids
        self.tasks: dict[str, asyncio.Task[None]] = {}  # the autoscaling, and one for each run
        self._spec, self._label, self._application = spec, label_of(spec.model), application
        self._dispatcher, self._note, self._shared = dispatcher.actor.call, options.note, options.shared
        self._queue = dispatcher.actor.part(WorkQueue, application.name)
        self._calls = BlockCalls(self._draw_together, dispatcher.callers)
        self._info: WorkerInfo | None = None
        self._has_loaded = asyncio.Event()
        self._failed = Cancellation()
        self._error: Exception = WocError()
        self._capacity_wait: CapacityWait | None = None

    async def open_queue(self) -> None:
        """Make the model's queue in the dispatcher, which also forgets it when it restarts."""
        try:
            await through_restarts(lambda: self._dispatcher.open(self._application.name, self._spec, self._info))
        except WorkerLost:
            message = f"{self._label}: the process that hands out its work keeps dying. Run with --verbose."
            raise WocError(message) from None

    async def ready(self) -> WorkerInfo:
        async with self._unless_failed():
            await self._has_loaded.wait()
        assert self._info
        return self._info

    async def draw(self, block: Block) -> Failure | None:
        if block.run.id not in self.tasks:
            self._runs[block.run.id] = block.run.name
            self.tasks[block.run.id] = asyncio.create_task(self._stop_with(block.run))
        try:
            async with self._unless_failed():
                return await self._calls.draw(block)
        except WocError as error:
            return Failure("model", str(error))

    async def close(self) -> None:
        self._calls.close()
        for task in self.tasks.values():
            task.cancel()
        for run in self._runs.values():
            metrics.set_replicas(run, self._label, 0)
        with suppress(WorkerLost, TimeoutError):
            await asyncio.wait_for(self._queue.close(), 5)

    async def autoscale(self, autoscaler: "Autoscaler", backlog: Backlog) -> None:
        """Keep setting the number of replicas, and fail every call once no replica can be expected to answer it."""
        checked_at, has_node = 0.0, True
        try:
            while True:
                status = await self._status()
                self._update(status)
                if time.monotonic() - checked_at > _CLUSTER_INTERVAL:
                    has_node, checked_at = await self._check_cluster(status), time.monotonic()
                    await self._application.cancel_unwanted()
                await self._application.scale_to(
                    autoscaler.wanted(status, backlog(), time.monotonic(), has_node=has_node)
                )
                await asyncio.sleep(_STATUS_INTERVAL)
        except Exception as error:
            self._error = error
            self._failed.set()

    async def _draw_together(self, blocks: list[Block]) -> list[Outcome]:
        try:
            return await self._queue.draw_together(blocks)
        except WorkerLost:
            await self.open_queue()
            raise

    async def _stop_with(self, run: RunContext) -> None:
        with suppress(WocError):  # the reducer has died, which ends the run too
            await run.reducer.until_stopped()
        metrics.set_replicas(self._runs.pop(run.id), self._label, 0)
        with suppress(WorkerLost):  # the queue is gone, and the run's blocks with it
            await self._queue.stop_run(run.id)

    async def _status(self) -> PoolStatus:
        while True:
            with suppress(WorkerLost):
                return await self._queue.status()
            await self.open_queue()

    def _update(self, status: PoolStatus) -> None:
        if status.error:
            raise InputError(status.error)
        if not status.running and status.longest_load > (timeout := self._spec.model.start_timeout):
            raise InputError(
                f"{self._label} could not start: no replica was running after {timeout:g} s. "
                "If it needs longer, raise start_timeout in a study file."
            )
        if status.running and status.running != self._running:
            self._note(f"{self._label} is on {counted(status.running, 'replica')}.")
            self._running = status.running
        if status.running and status.info:  # the driver knows the first replica's size, and others may be larger
            self.replicas = math.ceil(status.capacity / status.info.concurrency)
        for run in self._runs.values():
            metrics.set_replicas(run, self._label, status.running)
        if status.info and not self._info:
            self._info = status.info
            self._has_loaded.set()

    async def _check_cluster(self, status: PoolStatus) -> bool:
        """Return whether some node could hold a replica. Raise InputError if no replica will ever start."""
        if status.running or status.loading:
            self._capacity_wait = None
            return True
        has_run = self._info is not None
        if why := await self._application.why_it_failed(has_had_replicas=status.arrivals > 0 or has_run):
            raise InputError(f"{self._label} could not start: {why}")
        if self._capacity_wait is None:
            self._capacity_wait = CapacityWait(self._application.placement, self._note, had_a_node=has_run)
        if self._shared and self._capacity_wait.is_waiting_for_busy_gpus:
            self._shared.free_gpus()
        return await asyncio.to_thread(self._capacity_wait.has_node)

    @asynccontextmanager
    async def _unless_failed(self) -> AsyncIterator[None]:
        try:
            async with self._failed.scope():
                yield
        except Stopped:
            raise self._error from None


class Autoscaler:
    """Decides how many replicas a backlog deserves."""

    def __init__(self, asked: int | None, grows: bool, now: float, *, in_a_session: bool = False) -> None:
        """`asked` replicas start at once, and a session keeps them. Otherwise one does, and more if it `grows`."""
        self._asked, self._grows = asked, grows
        self._kept = (asked or 1) if in_a_session else 1
        self._began = self._last = now
        self._start_seconds: float | None = None
        self._replica_seconds = 0.0
        self._recently_filled: deque[tuple[float, int]] = deque()  # times, and how many replicas the work would fill

    def initial(self, backlog: int) -> int:
        return max(1, min(self._asked or 1, math.ceil(backlog / _MIN_SAMPLES_PER_REPLICA)))

    def wanted(self, status: PoolStatus, backlog: int, now: float, *, has_node: bool) -> int:
        """Return the number to ask for: those placed or worth starting, but no more than the backlog fills."""
        placed = status.running + status.loading
        if backlog:  # a session's replicas are idle between its runs
            self._replica_seconds += status.running * (now - self._last)
        if has_node and not placed and self._start_seconds is None:
            self._began += now - self._last  # waiting for another model's GPU is no part of a start
        self._last = now
        if status.running and self._start_seconds is None:
            self._start_seconds = max(1.0, now - self._began)
        wanted = max(placed, self.initial(backlog))
        if self._grows and not self._asked and status.drawn and self._start_seconds:
            # Each replica should work for at least as long as it took to start.
            seconds_of_work = backlog * self._replica_seconds / status.drawn
            wanted = max(wanted, min(int(seconds_of_work / self._start_seconds), placed + _MAX_UNPLACED))
        return min(wanted, max(self._kept, self._most_filled(status, backlog, now))) if status.info else wanted

    def _most_filled(self, status: PoolStatus, backlog: int, now: float) -> int:
        """Return the most replicas that the work would have filled in the last tenth of a replica's starting time.

        A dip releases none, because under --until more work may follow, and a start is slow.
        """
        # The backlog includes crowds that were given up. With nothing in the queue, the leased blocks are all there is.
        work = min(backlog, status.leased) if status.leased and not status.queued else backlog
        assert status.info
        each = status.capacity / status.running if status.running else status.info.concurrency
        recent = self._recently_filled
        recent.append((now, math.ceil(work / each)))
        while now - recent[0][0] > max(_MIN_SURPLUS_SECONDS, (self._start_seconds or 0) / 10):
            recent.popleft()
        return max(filled for _, filled in recent)


class Application:
    """A Serve application. Serve places, checks and replaces the replicas, but no request goes through it."""

    def __init__(self, name: str, placement: Placement) -> None:
        self.name, self.placement = name, placement
        self._replicas, self._has_shrunk = 0, False

    @asynccontextmanager
    async def deployed(self, dispatcher: Dispatcher, replicas: int, *, verbose: bool) -> AsyncIterator[None]:
        logging.getLogger("ray.serve").disabled = not verbose
        log.debug(
            "deploying %s with %s, each needing %s", self.name, counted(replicas, "replica"), self.placement.needs
        )
        self._replicas = replicas
        deploying = _on_serve_thread(lambda: self._deploy(dispatcher, verbose))
        try:
            await asyncio.shield(deploying)
            yield
        finally:
            with suppress(Exception):  # the run's results matter more than a tidy cluster
                await asyncio.wait([deploying])
                await _on_serve_thread(lambda: private.start_deleting(self.name))

    async def scale_to(self, replicas: int) -> None:
        if replicas != self._replicas:
            log.debug("scaling %s from %d to %d replicas", self.name, self._replicas, replicas)
            with suppress(*_SERVE_ERRORS):  # the next call tries again
                await _on_serve_thread(lambda: private.set_replicas(self.name, replicas))
                self._has_shrunk |= replicas < self._replicas
                self._replicas = replicas

    async def cancel_unwanted(self) -> None:
        """Withdraw the demand for nodes of any replicas that were released before they had one."""
        if self._has_shrunk:
            with suppress(*_SERVE_ERRORS):  # the next call tries again
                await _on_serve_thread(lambda: private.cancel_unplaced(self.name, only_stopping=True))

    async def why_it_failed(self, *, has_had_replicas: bool) -> str | None:
        """Return Serve's reason if replicas fail before any code of ours runs in them."""
        with suppress(*_SERVE_ERRORS):
            application = (await _on_serve_thread(serve.status)).applications.get(self.name)
            if application is None:
                return "its Serve application was deleted"
            # Serve also reports this when a replica dies while others still wait for a node, though it replaces it.
            if application.status == "DEPLOY_FAILED" and not has_had_replicas:
                messages = [deployment.message for deployment in application.deployments.values()]
                why = last_line(next(iter(messages), "") or application.message)
                return f"{why} (Every node needs woc-ray and the engine installed.)"
        return None

    def _deploy(self, dispatcher: Dispatcher, verbose: bool) -> None:
        deployment = serve.deployment(
            Replica,
            name=private.DEPLOYMENT,
            num_replicas=self._replicas,
            max_constructor_retry_count=3,
            health_check_period_s=2,
            health_check_timeout_s=300,  # a busy machine is slow to answer
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=_MAX_RETIRING,
            logging_config={"enable_access_log": False},
            request_router_config=_small_router(),
            **self.placement.deployment_options(),
        )
        replicas = deployment.bind(dispatcher.actor, self.name, verbose)
        target = serve.RunTarget(replicas, name=self.name, route_prefix=None, external_scaler_enabled=True)
        try:
            _start_serve()
            serve.run_many([target], wait_for_applications_running=False)
        except _SERVE_ERRORS as error:
            raise WocError(f"Ray Serve could not deploy {self.placement.model.name}: {last_line(error)}") from None


def _small_router() -> dict[str, str]:
    """Name a request router that is small when pickled. It is never used, since no request goes through Serve.

    The default one takes over 100 kB. Ray would then keep each replica's settings in its node's object store, and the
    autoscaler removes no node that still holds an object.
    """
    if os.environ.get("RAY_SERVE_ENABLE_HA_PROXY") == "1":  # Serve then accepts only its default
        return {}
    return {"request_router_class": "ray.serve.request_router:RequestRouter"}


@retry(stop=stop_after_attempt(3), wait=wait_fixed(2), reraise=True)  # another job may be starting it too
def _start_serve() -> None:
    serve.start(proxy_location="Disabled")  # a proxy on each node would keep the autoscaler from removing it


def _on_serve_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(_SERVE_THREAD.submit(call))
